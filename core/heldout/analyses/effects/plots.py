"""The effects, and the overlap of the exposure groups."""

from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from heldout.analyses.effects.outcome_regression import ESTIMATORS
from heldout.analyses.effects.sentences import describe_comparison, get_population_title
from heldout.analyses.effects.weighting import MAX_UNREPRESENTED
from heldout.analyses.view import ResultView
from heldout.reporting import canvas, facets
from heldout.reporting.canvas import GREY, create_panels
from heldout.reporting.forest import (
    add_marker_legend,
    compute_offsets,
    draw_intervals,
    draw_numbers,
    set_row_labels,
)

_MAX_ROWS = 15
_BALANCE_STYLES: dict[str, dict[str, Any]] = {
    "unweighted": {"marker": "o", "ls": "", "ms": 4, "mfc": "none", "color": GREY},
    "weighted": {"marker": "o", "ls": "", "ms": 4, "color": "black"},
}


def plot_effects(view: ResultView) -> Figure:
    estimands, estimators = view.study["estimands"], view.study["estimators"]
    estimands = [entry for entry in estimands if entry["declares"]["contrast"]] or estimands
    declarations = {entry["label"]: entry["declares"] for entry in estimands}
    parts = {
        (label, _format_level(view, str(level)), facet): rows[rows["estimand"] == label]
        for label in declarations
        for facet, table in facets.split_facets(view.tables["effects"]).items()
        for level, rows in table.groupby("level", sort=False)
    }
    height = 0.8 + 0.19 * len(view.learners) * (0.5 + len(estimators))
    figure, panels = facets.create_facets(parts, 2, size=(4.4, height), sharex=False)
    offsets = compute_offsets(estimators)
    for panel, (label, *_), table in panels:
        for estimator, offset in offsets.items():
            rows, marker = table[table["estimator"] == estimator], ESTIMATORS[estimator].marker
            draw_intervals(panel, rows, view.learners, offset=offset, marker=marker)
        positions = table["learner"].map(view.learners.index) + table["estimator"].map(offsets)
        draw_numbers(panel, positions.tolist(), table)
        if table["estimate"].isna().all():
            is_withheld = (table["unrepresented"] > MAX_UNREPRESENTED).any()
            text = "Withheld for poor overlap" if is_withheld else "Not estimable"
            panel.text(0.5, 0.5, text, transform=panel.transAxes, ha="center", size=9)
            panel.set_xticks([])
        elif declarations[label]["contrast"]:
            canvas.draw_reference_line(panel, x=float(declarations[label]["ratio"]))
    add_marker_legend(figure, {view.titles.get(e): ESTIMATORS[e].marker for e in estimators})
    canvas.add_note(figure, f"Population: {get_population_title(view.study)}.")
    return figure


def plot_overlap(view: ResultView) -> Figure:
    balance, histograms = view.tables["balance"], view.tables["propensities"]
    levels, column_count = histograms["level"].unique(), 2 if len(balance) else 1
    titles = [_format_level(view, level) for level in levels for _ in range(column_count)]
    figure, axes = create_panels(titles, 2, (4.3, 3.3), sharex=False, sharey=False)
    for level, panels in zip(levels, batched(axes, column_count, strict=True), strict=True):
        _draw_propensities(panels[0], histograms[histograms["level"] == level])
        condition = ", given one of these two levels" * (len(levels) > 1)
        panels[0].set_xlabel(f"Propensity{condition}", fontsize=9)
        if len(balance):
            _draw_balance(panels[1], balance[balance["level"] == level])
    if (term_count := len(balance) // len(levels)) > _MAX_ROWS:
        canvas.add_note(figure, f"The {_MAX_ROWS} least balanced of {term_count:,} terms.")
    if len(balance):
        canvas.add_legend(figure, _BALANCE_STYLES)
    return figure


def _format_level(view: ResultView, level: str) -> str:
    """Return a panel's title for `level`, which is empty if the exposure has only two."""
    return describe_comparison(view.study, level) if view.study["exposed"] is None else ""


def _draw_propensities(axes: Axes, histograms: pd.DataFrame) -> None:
    for sign, (_, rows) in zip((-1, 1), histograms.groupby("group", sort=False), strict=True):
        percentages, edges = 100 * sign * rows["share"], np.append(rows["lower"], 1)
        axes.stairs(percentages, edges, fill=True, color=GREY, alpha=0.7 + sign / 4)
    axes.yaxis.set_major_formatter(lambda value, _: f"{abs(value):g}")
    axes.set_ylabel("% of unexposed (down), of exposed (up)", fontsize=9)


def _draw_balance(axes: Axes, balance: pd.DataFrame) -> None:
    imbalance = balance[["unweighted", "weighted"]].abs().max(axis="columns")
    balance = balance.loc[imbalance.nlargest(_MAX_ROWS).index]
    for name, style in _BALANCE_STYLES.items():
        axes.plot(balance[name], range(len(balance)), **style)
    set_row_labels(axes, balance["term"].tolist())
    for threshold in (-0.1, 0.1):
        canvas.draw_reference_line(axes, x=threshold)
    axes.set_xlabel("Standardized difference", fontsize=9)
