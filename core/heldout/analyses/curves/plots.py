"""Plots of held-out predictions."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from heldout.analyses.scopes import get_prediction_scope
from heldout.analyses.view import ResultView
from heldout.reporting import canvas, facets
from heldout.reporting.blocks import format_threshold
from heldout.reporting.canvas import GREY, format_label, get_colour, get_style

_MAX_POINTS = 2000
_MAX_ANNOTATED_CLASSES = 12


def plot_roc(view: ResultView) -> Figure:
    figure, panels = _plot_unit_curves(view, "roc", "false_positive_rate", "sensitivity")
    scores = view.tables["classes" if len(view.tables["classes"]) else "metrics"]
    scores = scores[scores["metric"].isin(view.find_metrics("auc")[:1])].dropna(subset="estimate")
    for panel, title, table in panels:
        canvas.draw_reference_line(panel)
        rows = facets.select_facet(scores, title)[["learner", "estimate"]].to_numpy()[::-1]
        for index, (learner, estimate) in enumerate(rows):
            if get_prediction_scope(view.study):  # the corrected score is not this curve's area
                curve = table[table["learner"] == learner]
                estimate = np.trapezoid(curve["sensitivity"], curve["false_positive_rate"])
            panel.annotate(
                f"AUC {estimate:.3f}",
                (1, 0),
                (-3, 5 + 10 * index),
                textcoords="offset points",
                ha="right",
                fontsize=8,
                color=get_colour(learner, view.learners),
            )
    canvas.set_axis_labels(figure, "1 \u2212 specificity", "Sensitivity")
    return figure


def plot_precision_recall(view: ResultView) -> Figure:
    figure, panels = _plot_unit_curves(view, "precision_recall", "recall", "precision")
    for panel, _, table in panels:
        for event_rate in table["event_rate"].dropna()[:1]:
            canvas.draw_reference_line(panel, y=event_rate)
    canvas.set_axis_labels(figure, "Recall", "Precision")
    return figure


def plot_risks(view: ResultView) -> Figure:
    predictions = _select_first_repeat(view.tables["predictions"])
    # A marker has no decision curve, and is not a risk.
    predictions = predictions[predictions["learner"].isin(view.tables["decision_curve"]["learner"])]
    parts = facets.split_by_facet_and_learner(predictions)
    figure, panels = facets.create_facets(parts, size=(3.0, 2.2))
    edges = np.linspace(0, predictions["predicted"].max() or 1, 31)
    for panel, (name, _), table in panels:
        for outcome, colour in enumerate((GREY, get_colour(name, view.learners))):
            rows = table[table["observed"] == outcome]
            counts = np.histogram(rows["predicted"], edges, weights=rows.get("weight"))[0]
            percentages = (2 * outcome - 1) * 100 * counts / (counts.sum() or 1)
            panel.stairs(percentages, edges, fill=True, color=colour, alpha=0.8)
        panel.yaxis.set_major_formatter(lambda value, _: f"{abs(value):g}")
    canvas.set_axis_labels(figure, "Predicted risk", "% of non-events (down), of events (up)")
    return figure


def plot_decision_curve(view: ResultView) -> Figure:
    parts = facets.split_facets(view.tables["decision_curve"])
    size = (4.0, 2.5) if len(parts) < 3 else (3.0, 2.4)
    figure, panels = facets.create_facets(parts, size=size, sharex=False, sharey=False)
    styles = {}
    for panel, _, table in panels:
        curves = facets.split_by_learner(table)
        for name, curve in curves.items():
            styles[name], x = get_style(name, view.learners), curve["threshold"]
            panel.plot(x, curve["net_benefit"], lw=1.3, **styles[name])
            band = {"color": styles[name]["color"], "alpha": 0.2 / np.sqrt(len(curves))}
            panel.fill_between(x, curve["lower"], curve["upper"], lw=0, **band)
        for name, line_style in (("treat_all", "--"), ("treat_none", ":")):
            panel.plot(x, curve[name], color=GREY, ls=line_style, lw=1.1)
            styles[view.titles.get(name)] = {"color": GREY, "ls": line_style}
        y_max = max(table["net_benefit"].max(), table["treat_all"].max(), 0.01)
        useful = table.loc[table["net_benefit"] > y_max / 50, "threshold"]
        thresholds = _list_thresholds(view)
        x_max = max([0, *useful, *thresholds])
        panel.set(xlim=(0, min(x_max + 0.1, 1)), ylim=(-y_max / 5, y_max * 1.2))
        for threshold in thresholds:
            panel.axvline(threshold, color="black", lw=0.6)
            label, position = format_threshold(threshold), (threshold, y_max * 1.12)
            panel.annotate(label, position, (2, 0), textcoords="offset points", size=8)
        panel.xaxis.set_major_formatter(lambda value, _: format_threshold(value))
    canvas.set_axis_labels(figure, "Threshold of risk", "Net benefit")
    canvas.add_legend(figure, styles)
    return figure


def plot_confusion(view: ResultView) -> Figure:
    tables = facets.split_by_learner(view.tables["confusion"])
    labels = [format_label(label) for label in view.tables["confusion"]["observed"].unique()]
    side = min(2.2 + 0.25 * len(labels), 7)
    figure, panels = facets.create_facets(tables, 2, size=(side + 0.4, side))
    for panel, _, table in panels:
        percentages = 100 * table["proportion"].to_numpy(float).reshape(len(labels), -1)
        edges = np.arange(len(labels) + 1) - 0.5
        panel.pcolormesh(edges, edges, percentages, cmap="Blues", vmin=0, vmax=100)
        panel.set_xticks(range(len(labels)), labels, rotation=40, ha="right")
        panel.set_yticks(range(len(labels)), labels)
        panel.set_ylim(edges[-1], edges[0])
        for (row, column), value in np.ndenumerate(percentages):
            if np.isfinite(value) and len(labels) <= _MAX_ANNOTATED_CLASSES:
                colour = "white" if value > 55 else "black"
                panel.text(column, row, f"{value:.0f}%", ha="center", va="center", size=8, c=colour)
    canvas.set_axis_labels(
        figure, "Most probable class, as % of the observed class", "Observed class"
    )
    return figure


def plot_predictions(view: ResultView) -> Figure:
    centre = "mean" if "mean" in view.tables["predictions"] else "predicted"  # stored before 0.3
    predictions = _select_first_repeat(view.tables["predictions"])
    figure, panels = facets.create_facets(facets.split_by_learner(predictions))
    for panel, name, table in panels:
        rows, colour = _downsample_rows(table), get_colour(name, view.learners)
        panel.scatter(
            rows[centre], rows["observed"], s=6, color=colour, alpha=0.4, lw=0, rasterized=True
        )
    panel.set(xlim=panel.get_xlim(), ylim=panel.get_ylim())
    for panel, _, _ in panels:
        canvas.draw_reference_line(panel)
    canvas.set_axis_labels(
        figure,
        f"Predicted {'mean' if centre == 'mean' else 'median'}",
        f"Observed {format_label(view.outcome.name)}",
    )
    return figure


def _plot_unit_curves(
    view: ResultView, table_name: str, x: str, y: str
) -> tuple[Figure, list[tuple[Axes, str, pd.DataFrame]]]:
    """Draw each learner's curve on the unit square, with a panel for each horizon or class."""
    parts, styles = facets.split_facets(view.tables[table_name]), {}
    figure, panels = facets.create_facets(parts, size=(3.0, 2.9))
    for panel, _, table in panels:
        for name, curve in facets.split_by_learner(table).items():
            rows, styles[name] = _downsample_rows(curve), get_style(name, view.learners)
            panel.plot(rows[x], rows[y], lw=1.3, **styles[name])
        panel.set(xlim=(0, 1), ylim=(0, 1.01))
    canvas.add_legend(figure, styles)
    return figure, panels


def _list_thresholds(view: ResultView) -> list[float]:
    """Return the given thresholds, or else the default one, if all folds and horizons share it."""
    if (given := view.study["threshold"]) is not None:
        return list(np.atleast_1d(given))
    limits = view.study["default_thresholds"]
    return [float(np.mean(limits))] if limits and np.ptp(limits) < 0.005 else []


def _select_first_repeat(predictions: pd.DataFrame) -> pd.DataFrame:
    return predictions[predictions["repeat"] == 1] if "repeat" in predictions else predictions


def _downsample_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[np.unique(np.linspace(0, len(table) - 1, _MAX_POINTS).astype(np.intp))]
