"""The pattern of missing values, and observed against imputed values."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from heldout.reporting import canvas

_COLOURS = {"observed": canvas.GREY, "imputed": "#D55E00"}
_MAX_VARIABLE_COUNT, _MAX_PANEL_COUNT, _MAX_LEVEL_COUNT = 30, 12, 8


def plot_patterns(table: pd.DataFrame) -> Figure:
    patterns = table.drop_duplicates("pattern")
    totals = table[table["variable"] != ""].groupby("variable", sort=False)["rows"].sum()
    names = totals.nlargest(_MAX_VARIABLE_COUNT).index.tolist()
    size = (1.2 + 0.2 * len(names), 0.6 + 0.14 * len(patterns))
    figure, (axes,) = canvas.create_panels([""], size=size)
    is_missing = pd.crosstab(table["pattern"], table["variable"])[names].to_numpy()
    axes.pcolormesh(is_missing, cmap="Oranges", vmin=-0.1, vmax=1.4, edgecolors="white")
    labels = list(map(canvas.format_label, names))
    axes.set_xticks(np.arange(len(names)) + 0.5, labels, rotation=45, ha="right")
    counts = [
        f"{n:,} ({p:.0%})" for n, p in zip(patterns["rows"], patterns["proportion"], strict=True)
    ]
    axes.set_yticks(np.arange(len(patterns)) + 0.5, counts)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    canvas.set_axis_labels(figure, "", "Rows")
    return figure


def plot_values(table: pd.DataFrame) -> Figure:
    counts = table[table["source"] == "imputed"].groupby("variable", sort=False)["n"].first()
    shown = counts.nlargest(_MAX_PANEL_COUNT)
    titles = [(str(name), f"{count:,} imputed") for name, count in shown.items()]
    figure, panels = canvas.create_panels(titles, 3, (2.8, 1.6), sharex=False, sharey=False)
    for axes, name in zip(panels, shown.index, strict=True):
        summaries = table[table["variable"] == name]
        levels = summaries.dropna(subset="proportion").groupby("level", sort=False)["proportion"]
        labels = [
            label for label in levels.groups if label in levels.max().nlargest(_MAX_LEVEL_COUNT)
        ]
        for offset, (source, colour) in zip((-0.17, 0.17), _COLOURS.items(), strict=True):
            rows = summaries[summaries["source"] == source].set_index("level")
            if labels:
                percentages = 100 * rows["proportion"].reindex(labels)
                axes.barh(np.arange(len(labels)) + offset, percentages, 0.32, color=colour)
            else:
                axes.hlines(offset, rows["q25"], rows["q75"], colour, linewidth=3)
                axes.plot(rows["median"], offset, "o", color=colour)
        axes.set_yticks(range(len(labels)), list(map(canvas.format_label, labels)))
        axes.set_ylim(max(len(labels), 1) - 0.5, -0.5)
        if labels:
            axes.xaxis.set_major_formatter("{x:g}%")
    styles = {
        source.title(): {"color": colour, "linewidth": 3} for source, colour in _COLOURS.items()
    }
    canvas.add_legend(figure, styles)
    if table.loc[table["variable"].isin(shown.index), "median"].notna().any():
        canvas.add_note(figure, "Medians and interquartile ranges.")
    if len(shown) < len(counts):
        canvas.add_note(figure, f"The {len(shown)} most incomplete of {len(counts):,} predictors.")
    return figure
