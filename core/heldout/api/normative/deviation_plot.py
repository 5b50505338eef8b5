"""The figure of each group's shares of extreme z-scores."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from heldout.analyses.suppression import MIN_GROUP_SIZE
from heldout.errors import DataError
from heldout.reporting import canvas

_MAX_OUTCOME_COUNT = 30
_SIDES = {"below": -1, "above": 1}


def plot_deviations(groups: pd.DataFrame) -> Figure:
    """Draw a panel for each group, with bars of low extremes to the left and high to the right."""
    if not len(groups := groups[groups["n"] >= MIN_GROUP_SIZE]):
        raise DataError(f"The figure needs a group of at least {MIN_GROUP_SIZE} people.")
    ranking = groups.groupby("outcome", sort=False)["p_value"].min().sort_values(kind="stable")
    names = ranking.index[:_MAX_OUTCOME_COUNT]
    panels = {
        f"{by} = {label}" if by else "": table.set_index("outcome").reindex(names)
        for (by, label), table in groups.groupby(["by", "group"], sort=False)
    }
    figure, axes = canvas.create_panels(panels, size=(3.6, 1.4 + 0.15 * len(names)))
    colours = {side: canvas.get_colour(side, list(_SIDES)) for side in _SIDES}
    positions = np.arange(len(names))
    for panel, table in zip(axes, panels.values(), strict=True):
        for side, sign in _SIDES.items():
            bars = panel.barh(positions, sign * table[side], color=colours[side])
            for bar, deviates in zip(bars, table[f"deviates_{side}"].eq(True), strict=True):
                bar.set_alpha(1 if deviates else 0.3)
            expected = sign * table[f"expected_{side}"]
            panel.vlines(expected, positions - 0.5, positions + 0.5, color="black", linewidth=1)
        panel.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * abs(share):g}%"))
    axes[0].set_yticks(positions, list(map(canvas.format_label, names)))
    axes[0].set_ylim(len(names) - 0.5, -0.5)
    canvas.set_axis_labels(figure, "People with an extreme z-score; lines mark the expected shares")
    canvas.add_legend(
        figure, {f"{side} the normal range": {"color": c, "lw": 6} for side, c in colours.items()}
    )
    shown = f" {len(names)} of {len(ranking):,} outcomes are shown." * (len(names) < len(ranking))
    canvas.add_note(figure, f"Solid bars have too many extremes (q < 0.05).{shown}")
    return figure
