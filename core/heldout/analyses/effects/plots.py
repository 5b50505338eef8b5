"""The effects, and the overlap of the exposure groups."""

import numpy as np
from matplotlib.figure import Figure

from heldout.analyses.effects.outcome_regression import ESTIMATORS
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


def plot_effects(view: ResultView) -> Figure:
    estimands, estimators = view.study["estimands"], view.study["estimators"]
    estimands = [entry for entry in estimands if entry["declares"]["contrast"]] or estimands
    declarations = {entry["label"]: entry["declares"] for entry in estimands}
    parts = {
        (label, facet): table[table["estimand"] == label]
        for label in declarations
        for facet, table in facets.split_facets(view.tables["effects"]).items()
    }
    height = 0.8 + 0.19 * len(view.learners) * (0.5 + len(estimators))
    figure, panels = facets.create_facets(parts, 2, size=(4.4, height), sharex=False)
    offsets = compute_offsets(estimators)
    for panel, (label, _), table in panels:
        for estimator, offset in offsets.items():
            rows, marker = table[table["estimator"] == estimator], ESTIMATORS[estimator].marker
            draw_intervals(panel, rows, view.learners, offset=offset, marker=marker)
        positions = table["learner"].map(view.learners.index) + table["estimator"].map(offsets)
        draw_numbers(panel, positions.tolist(), table)
        if declarations[label]["contrast"]:
            canvas.draw_reference_line(panel, x=float(declarations[label]["ratio"]))
    add_marker_legend(figure, {view.titles.get(e): ESTIMATORS[e].marker for e in estimators})
    return figure


def plot_overlap(view: ResultView) -> Figure:
    balance = view.tables["balance"]
    imbalance = balance[["unweighted", "weighted"]].abs().max(axis="columns")
    balance = balance.loc[imbalance.nlargest(_MAX_ROWS).index]
    titles = [""] * (2 if len(balance) else 1)
    figure, axes = create_panels(titles, 2, (4.3, 3.3), sharex=False, sharey=False)
    groups = view.tables["propensities"].groupby("group", sort=False)
    for sign, (_, rows) in zip((-1, 1), groups, strict=True):
        percentages, edges = 100 * sign * rows["share"], np.append(rows["lower"], 1)
        axes[0].stairs(percentages, edges, fill=True, color=GREY, alpha=0.7 + sign / 4)
    axes[0].yaxis.set_major_formatter(lambda value, _: f"{abs(value):g}")
    axes[0].set_xlabel("Propensity", fontsize=9)
    axes[0].set_ylabel("% of unexposed (down), of exposed (up)", fontsize=9)
    if len(balance):
        styles = {"unweighted": {"mfc": "none", "color": GREY}, "weighted": {"color": "black"}}
        for name, style in styles.items():
            axes[1].plot(balance[name], range(len(balance)), "o", ms=4, label=name, **style)  # type: ignore[arg-type]
        set_row_labels(axes[1], balance["term"].tolist())
        canvas.draw_reference_line(axes[1], x=0)
        axes[1].set_xlabel("Standardized difference", fontsize=9)
        axes[1].legend(
            fontsize=8, frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1)
        )
    if len(balance) < len(imbalance):
        canvas.add_note(figure, f"The {len(balance)} least balanced of {len(imbalance):,} terms.")
    return figure
