"""The nomogram's figure."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import heldout
from heldout import Array, reporting
from heldout_plugins.analyses import targets
from heldout_plugins.analyses.nomogram.points import select_round_step

_WIDTH, _ROW_HEIGHT, _CONTOUR_HEIGHT = 7.2, 0.44, 2.8  # inches
_CHARACTER_WIDTH = 1.2  # of a tick's label, in points of the top scale
_RISKS = np.array([0.001, 0.01, 0.05, *np.arange(1, 10) / 10, 0.95, 0.99])
_MIN_RUN_POINTS = 1
_INK = "#1f2937"


class _Scale(NamedTuple):
    """One row of the figure. `positions` are on the top scale, from 0 to 100."""

    title: str
    positions: Array
    labels: Sequence[str]


def plot_nomogram(
    points: pd.DataFrame, totals: pd.DataFrame, outcome: heldout.OutcomeType
) -> Figure:
    facets = {k[1]: rows for k, rows in reporting.split_by_facet_and_learner(totals).items()}
    if "competing_points" in totals:
        causes = {"event": "Event of interest", "competing": "Competing events"}
        groups = {v: _list_scales(points[points["cause"] == k]) for k, v in causes.items()}
        contours = facets
    else:
        groups, contours = {"": _list_scales(points) + _list_total_scales(facets, outcome)}, {}
    heights = [_ROW_HEIGHT * len(scales) + 0.3 for scales in groups.values()]
    heights += [_CONTOUR_HEIGHT] * len(contours)
    figure, panels = reporting.create_panels([*groups, *contours], 1, sharex=False, sharey=False)
    figure.set_size_inches(_WIDTH, sum(heights))
    grid = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    for index, axes in enumerate(panels):
        axes.set_subplotspec(grid[index])
    for axes, scales in zip(panels, groups.values(), strict=False):
        _draw_scales(axes, scales)
    for axes, rows in zip(panels[len(groups) :], contours.values(), strict=True):
        _draw_contours(axes, rows)
    return figure


def _list_scales(points: pd.DataFrame) -> list[_Scale]:
    """Return the scale of points, then one for each predictor's run of rising or falling points."""
    ticks = np.arange(0.0, 101, 10)
    scales = [_Scale("Points", ticks, [f"{tick:g}" for tick in ticks])]
    for name, rows in points.groupby("predictor", sort=False):
        positions, labels = rows["points"].to_numpy(), rows["value"].tolist()
        if is_numeric := "number" in rows and rows["number"].notna().all():
            positions, labels = _merge_flat_runs(positions, labels)
        signs = np.sign(np.diff(positions))
        turns = np.flatnonzero((signs[1:] * signs[:-1] < 0) & is_numeric) + 1
        for start, stop in zip([0, *turns], [*turns, len(labels) - 1], strict=True):
            span = abs(positions[stop] - positions[start])
            if (
                len(turns) and span < _MIN_RUN_POINTS
            ):  # too short to read, so one tick stands for it
                label = f"{labels[start]} to {labels[stop]}"
                middle = positions[[start, stop]].mean(keepdims=True)
                scales.append(_Scale(f"{name}, {label}", middle, [label]))
                continue
            title = f"{name}, {labels[start]} to {labels[stop]}" if len(turns) else str(name)
            scales.append(_Scale(title, positions[start : stop + 1], labels[start : stop + 1]))
    return scales


def _merge_flat_runs(positions: Array, labels: list[str]) -> tuple[Array, list[str]]:
    """Give consecutive values with equal points one tick, labelled by their range."""
    starts = np.flatnonzero(np.abs(np.diff(positions, prepend=np.inf)) > 1e-9)
    runs = zip(starts, [*(starts[1:] - 1), len(labels) - 1], strict=True)
    return positions[starts], [labels[i] + f" to {labels[j]}" * int(j > i) for i, j in runs]


def _list_total_scales(
    facets: dict[str, pd.DataFrame], outcome: heldout.OutcomeType
) -> list[_Scale]:
    """Return the scale of total points, then that of the prediction at each horizon."""
    totals = next(iter(facets.values()))["points"].to_numpy()
    step = select_round_step(totals[-1] / 12)
    ticks, factor = np.arange(0, totals[-1] + step, step), 100 / (np.ceil(totals[-1] / step) * step)
    scales = [_Scale("Total points", ticks * factor, [f"{tick:g}" for tick in ticks])]
    for rows in facets.values():
        estimates = rows["estimate"].to_numpy()
        values = _select_levels(estimates, outcome.has_classes)
        title = targets.describe_quantity(outcome) + targets.describe_target(rows.iloc[0].to_dict())
        positions = np.interp(values, estimates, totals) * factor
        scales.append(_Scale(title.capitalize(), positions, [f"{v:z.6g}" for v in values]))
    return scales


def _select_levels(estimates: Array, is_risk: bool) -> Array:
    """Return round values within the range of `estimates`."""
    low, high = estimates.min(), estimates.max()
    if is_risk and len(risks := _RISKS[(low <= _RISKS) & (high >= _RISKS)]) >= 5:
        return np.asarray(risks)
    if low == high:
        return estimates[:1]
    step = select_round_step((high - low) / 10)
    return np.asarray(step * np.arange(np.ceil(low / step), np.floor(high / step) + 1))


def _draw_scales(axes: Axes, scales: Sequence[_Scale]) -> None:
    for row, scale in enumerate(scales):
        axes.hlines(row, scale.positions.min(), scale.positions.max(), color=_INK, linewidth=0.8)
        # The ends are labelled first. A label goes below the line, or above it if that is taken.
        taken: dict[int, list[tuple[float, float]]] = {1: [], -1: []}
        count = len(scale.labels)
        for index in dict.fromkeys([0, count - 1, *range(count)]):
            x, label = scale.positions[index], reporting.format_label(scale.labels[index])
            half = _CHARACTER_WIDTH * (len(label) + 0.6) / 2
            for side, spans in taken.items():
                if all(abs(x - centre) >= half + width for centre, width in spans):
                    spans.append((x, half))
                    axes.vlines(x, row, row + 0.1 * side, color=_INK, linewidth=0.8)
                    axes.text(x, row + 0.28 * side, label, ha="center", va="center", size=7.5)
                    break
    axes.set_yticks(range(len(scales)), [reporting.format_label(scale.title) for scale in scales])
    axes.set(xlim=(-7, 107), ylim=(len(scales) - 0.4, -0.6), xticks=[])
    axes.tick_params(left=False, labelsize=8.5)
    axes.spines[:].set_visible(False)


def _draw_contours(axes: Axes, rows: pd.DataFrame) -> None:
    risks = rows.pivot_table("estimate", "competing_points", "points")
    levels = _select_levels(risks.to_numpy(), is_risk=True)
    lines = axes.contour(risks.columns, risks.index, risks, levels, colors=_INK, linewidths=0.8)
    axes.clabel(lines, fmt="%g", fontsize=7.5)
    axes.set_xlabel("Total points for the event", fontsize=9)
    axes.set_ylabel("Total points for competing events", fontsize=9)
    axes.locator_params(nbins=10)
    axes.grid(color="#e5e7eb", linewidth=0.5)
