"""The calibration plot of predicted risks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from heldout.analyses.view import Tables
from heldout.arrays import Array
from heldout.reporting import canvas, facets
from heldout.reporting.blocks import format_estimate

# The default statistics of a panel: their abbreviations, by metric name.
_STATISTICS = {
    "oe_ratio": "O:E",
    "citl": "In the large",
    "calibration_slope": "Slope",
    "ici": "ICI",
}
# The tallest bar of the histogram, as a proportion of the axis.
_HISTOGRAM_HEIGHT = 0.12


def plot_calibration(reports: Mapping[str, Tables], labels: Sequence[str]) -> Figure:
    titles = dict.fromkeys(
        title for tables in reports.values() for title in facets.split_facets(tables["calibration"])
    )
    parts: dict[tuple[str, ...], Tables] = {
        (name, title): {
            key: facets.select_facet(tables[key], title)
            for key in ("calibration", "calibration_curve", "metrics", "marginal")
        }
        for title in titles
        for name, tables in reports.items()
    }
    is_grid = len(parts) > 1  # its panels are too small to hold the statistics
    column_count = facets.count_columns(len(reports), len(parts))
    figure, panels = facets.create_facets(
        parts, column_count, size=(3.0, 3.5 if is_grid else 3.0), sharex=False, sharey=False
    )
    limits = dict.fromkeys(titles, 0.0)
    for panel, (name, title), tables in panels:
        extent = _draw_estimates(panel, tables, canvas.get_colour(name, labels))
        limits[title] = max(limits[title], extent)
    for panel, (_, title), tables in panels:
        limit = min(limits[title] * 1.05, 1.0) or 1.0
        panel.set(xlim=(-limit / 50, limit * 1.02), ylim=(-limit / 50, limit * 1.02))
        canvas.draw_reference_line(panel)
        _draw_histogram(panel, tables["calibration_curve"], limit)
        _draw_statistics(panel, tables, is_grid)
    canvas.set_axis_labels(figure, "Predicted risk", "Observed risk")
    return figure


def _draw_estimates(panel: Axes, tables: Tables, colour: str) -> float:
    """Draw the curve and the groups, and return the largest risk that must be visible."""
    groups, curve = tables["calibration"], tables["calibration_curve"]
    if len(curve):
        x = curve["predicted"]
        panel.fill_between(x, curve["lower"], curve["upper"], color=colour, alpha=0.15, lw=0)
        panel.plot(x, curve["observed"], color=colour)
    lower, upper = _compute_group_limits(groups)
    panel.vlines(groups["predicted"], lower, upper, lw=0.9, color=colour)
    for is_final, rows in groups.groupby("is_final"):
        style: Any = {"marker": "o"} if is_final else {"marker": "^", "mfc": "white"}
        panel.plot(rows["predicted"], rows["observed"], ls="", ms=3.5, color=colour, **style)
    return float(
        np.nanmax([0, *groups["predicted"], *upper, *curve["predicted"], *curve["observed"]])
    )


def _compute_group_limits(groups: pd.DataFrame) -> tuple[Array, Array]:
    """Return Wilson limits at the sample size that `se` implies. They stay within [0, 1]."""
    p, se, n = (groups[name].to_numpy(float) for name in ("observed", "se", "n"))
    variance = (p * (1 - p)).clip(0)
    size = np.divide(variance, se**2, out=n.copy(), where=(se > 0) & (variance > 0))
    k = 1.96**2 / size
    margin = np.sqrt(k * variance + k**2 / 4)
    return (p + k / 2 - margin) / (1 + k), (p + k / 2 + margin) / (1 + k)


def _draw_histogram(panel: Axes, curve: pd.DataFrame, limit: float) -> None:
    if len(curve) > 1 and (tallest := curve["share"].max()) > 0:
        heights = _HISTOGRAM_HEIGHT * limit * curve["share"] / tallest
        x = curve["predicted"].to_numpy()
        edges = np.append(x, 2 * x[-1] - x[-2]) - (x[1] - x[0]) / 2
        panel.stairs(heights, edges, fill=True, color=canvas.GREY, alpha=0.5, zorder=0)


def _draw_statistics(panel: Axes, tables: Tables, is_below: bool) -> None:
    scores, marginal, lines = tables["metrics"], tables["marginal"], []
    marginal = marginal[marginal["by"] == ""]
    for name, abbreviation in _STATISTICS.items():
        values = scores.loc[scores["metric"] == name, ["estimate", "lower", "upper"]].to_numpy()
        estimates = [*values, *((value, np.nan, np.nan) for value in marginal.get(name, ()))]
        if estimates and np.isfinite(estimates[0][0]):
            estimate, lower, upper = estimates[0]
            text = format_estimate(estimate, lower, upper, decimals=3 if name == "ici" else 2)
            lines.append(f"{abbreviation} {text}")
    if not tables["calibration"]["is_final"].all():
        lines.append("\u25b3 Follow-up ends before the horizon")
    if tables["calibration_curve"].empty:
        lines.append("No smooth curve could be fitted")
    text = "\n".join(lines)
    if is_below:
        style: Any = {"xycoords": "axes fraction", "textcoords": "offset points", "size": 7.5}
        panel.annotate(text, (0, 0), (0, -20), va="top", **style)
    else:
        box = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1}
        panel.text(0.03, 0.99, text, transform=panel.transAxes, va="top", size=7.5, bbox=box)
