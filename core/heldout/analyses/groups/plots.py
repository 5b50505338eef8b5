"""The forest plot of the groups and their pooled estimate."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from heldout.analyses.groups.pooling import select_sites
from heldout.analyses.view import ResultView
from heldout.data.groups import MISSING_LABEL
from heldout.reporting import canvas, facets
from heldout.reporting.canvas import GREY, get_colour
from heldout.reporting.forest import draw_numbers, set_row_labels

_MAX_POOLED_METRICS = 2
_MAX_POOLED_GROUPS = 40


def plot_pooled(view: ResultView) -> Figure:
    """Plot a forest for each grouping column, learner and leading metric."""
    pooled, subgroups = view.tables["pooled"], view.tables["subgroups"]
    subgroups = subgroups[subgroups["group"] != MISSING_LABEL]
    names_by_direction: dict[object, str] = {}  # such as discrimination, then calibration
    for name in dict.fromkeys([*view.headline, *pooled["metric"]]):
        if pooled.loc[pooled["metric"] == name, "estimate"].notna().any():
            names_by_direction.setdefault(view.declarations[name]["better"], name)
    names = list(names_by_direction.values())[:_MAX_POOLED_METRICS]
    parts: dict[tuple[str, ...], tuple[pd.DataFrame, pd.DataFrame]] = {}
    for facet, table in facets.split_facets(pooled).items():
        for (by, learner), rows in table.groupby(["by", "learner"], sort=False):
            groups = facets.select_facet(subgroups, facet)
            groups = groups[(groups["by"] == by) & (groups["learner"] == learner)]
            for name in names or list(pooled["metric"][:1]):
                parts[f"{name} by {by}", str(learner), facet] = (
                    groups[groups["metric"] == name],
                    rows[rows["metric"] == name],
                )
    group_count = max(len(groups) for groups, _ in parts.values())
    height = 1.2 + 0.19 * min(group_count, _MAX_POOLED_GROUPS)
    figure, panels = facets.create_facets(parts, 2, size=(4.6, height), sharex=False, sharey=False)
    for panel, (_, learner, _), (groups, summary) in panels:
        groups = groups[groups["n"].rank(method="first", ascending=False) <= _MAX_POOLED_GROUPS]
        is_site = len(select_sites(summary, view.study["sites"])) > 0
        _draw_forest(panel, groups, summary, get_colour(learner, view.learners), is_site)
        for name in summary["metric"]:
            if isinstance(ideal_value := view.declarations[name]["better"], int | float):
                canvas.draw_reference_line(panel, x=ideal_value)
    if group_count > _MAX_POOLED_GROUPS:
        canvas.add_note(figure, f"The {_MAX_POOLED_GROUPS} largest of {group_count:,} groups.")
    return figure


def _draw_forest(
    axes: Axes, groups: pd.DataFrame, summary: pd.DataFrame, colour: str, is_site: bool
) -> None:
    """Draw a row for each group, the one row of `summary` and, for sites, a new site's."""
    positions, row = range(len(groups)), len(groups)
    axes.hlines(positions, groups["lower"], groups["upper"], colors=colour, lw=1.2)
    sizes = 8 + 30 * groups["n"] / groups["n"].max()
    axes.scatter(groups["estimate"], positions, sizes, colour, marker="s")
    for estimate, lower, upper in summary[["estimate", "lower", "upper"]].to_numpy():
        axes.fill([lower, estimate, upper, estimate], [row, row - 0.35, row, row + 0.35], "black")
    prediction = pd.DataFrame(
        {
            "estimate": np.nan,
            "lower": summary["prediction_lower"],
            "upper": summary["prediction_upper"],
        }
    ).head(int(is_site))
    axes.hlines([row + 1] * len(prediction), prediction["lower"], prediction["upper"], GREY, lw=4)
    heterogeneity = "".join(f" (I\u00b2 {i2:.0%})" for i2 in summary["i2"].dropna())
    set_row_labels(axes, [*groups["group"], f"Pooled{heterogeneity}", *["New site"] * is_site])
    rows = pd.concat([groups, summary, prediction])
    draw_numbers(axes, range(len(rows)), rows)
