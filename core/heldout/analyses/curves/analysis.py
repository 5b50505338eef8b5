"""The tables and figures of each learner's predictions, as the outcome type chooses them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

import pandas as pd

from heldout.analyses.context import AnalysisContext
from heldout.analyses.contract import Analysis
from heldout.analyses.curves.precision_recall import build_precision_recall_curve
from heldout.analyses.imputed_tables import pool_tables
from heldout.analyses.output import AnalysisOutput, concatenate_tables, stack_by_key
from heldout.analyses.view import ResultView
from heldout.errors import format_list
from heldout.execution.tasks import limit_threads
from heldout.reporting.blocks import (
    Block,
    FigureBlock,
    Heading,
)
from heldout.reporting.section import Plot, Section
from heldout.scoring.evaluation import Evaluation
from heldout.scoring.scores import MIN_ROWS_PER_THREAD
from heldout.threads import allow_threads, map_in_threads
lazy from heldout.analyses.curves import plots, time_plots

# Each figure's table, function and caption.
_FIGURES: dict[str, tuple[str, Callable[[ResultView], Any], str]] = {
    "roc": (
        "roc",
        lambda view: plots.plot_roc(view),
        "ROC curves.",
    ),
    "precision_recall": (
        "precision_recall",
        lambda view: plots.plot_precision_recall(view),
        "Precision (positive predictive value) against recall (sensitivity) at each threshold. "
        "The dashed line is the event rate, which is the precision of a guess.",
    ),
    "risks": (
        "decision_curve",
        lambda view: plots.plot_risks(view),
        "Predicted risks of the people with the event (up) and without it (down).",
    ),
    "decision_curve": (
        "decision_curve",
        lambda view: plots.plot_decision_curve(view),
        "Decision curves, with pointwise 95% bands. A model is of use at the thresholds where it "
        "lies above both treating all and treating none.",
    ),
    "incidence": (
        "incidence",
        lambda view: time_plots.plot_incidence(view),
        "Observed (solid) and predicted (dashed) cumulative incidence in each quartile of "
        "predicted risk, with the numbers at risk.",
    ),
    "over_time": (
        "over_time",
        lambda view: time_plots.plot_over_time(view),
        "Scores for the event by each time.",
    ),
    "confusion": (
        "confusion",
        lambda view: plots.plot_confusion(view),
        "The most probable class, as a percentage of each observed class.",
    ),
    "predictions": (
        "predictions",
        lambda view: plots.plot_predictions(view),
        "Outcomes against their predictions, for up to 2,000 rows.",
    ),
}


class Curves(Analysis):
    """Discrimination, calibration and net benefit across thresholds and over time.

    Tables:
        calibration: Observed against predicted risk, in up to ten groups. `is_final` is false
            if a group's follow-up ends before the horizon, so that its risk may be higher.
        roc: The ROC curve.
        precision_recall: The precision-recall curve, and the event rate.
        decision_curve: Net benefit by threshold, with pointwise 95% limits.
        over_time: For a time to event, the AUC and the Brier score up to each horizon.
        incidence: The observed incidence in each risk group, with the numbers at risk.
        confusion: For a multiclass outcome, the most probable class against the observed one.
    """

    name = "curves"
    columns: ClassVar = {
        "calibration": "learner group n events predicted observed se is_final",
        "roc": "learner threshold false_positive_rate sensitivity",
        "precision_recall": "learner threshold recall precision event_rate",
        "decision_curve": "learner threshold net_benefit treat_all treat_none se lower upper note",
        "over_time": "learner time auc brier",
        "incidence": "learner group time observed predicted at_risk",
        "confusion": "learner observed predicted n proportion",
    }

    def run(self, context: AnalysisContext) -> AnalysisOutput:
        evaluations = list(context._run.evaluation.iterate_imputations())
        evaluator, labels = evaluations[0].evaluator, list(context.learners)
        with limit_threads(), allow_threads(evaluator.context.worker_count):
            tables = map_in_threads(
                lambda label: concatenate_tables(_build_curves(evaluations, label)),
                labels,
                len(evaluator.sample) // MIN_ROWS_PER_THREAD,
            )
        parts = dict(zip(labels, tables, strict=True))
        return AnalysisOutput(tables=stack_by_key("learner", parts))

    @classmethod
    def present(cls, view: ResultView) -> Section:
        figures, contents = {}, list[Block]()
        for title, names in view.outcome.report_sections.items():
            contents += [Heading(title), *map(FigureBlock, names)]
            for name in filter(_FIGURES.__contains__, names):
                table, draw, caption = _FIGURES[name]
                if len(view.tables[table]):
                    figures[name] = Plot(
                        caption + _describe_folds(view, name) + _describe_absent_curves(view, name),
                        partial(draw, view),
                    )
        return Section(figures=figures, blocks=contents)


def _describe_folds(view: ResultView, figure: str) -> str:
    predictions = view.tables["predictions"]
    is_averaged = figure == "roc" and "fold" in predictions and predictions["fold"].nunique() > 1
    return " Each is the average of the folds' curves." * is_averaged


def _describe_absent_curves(view: ResultView, figure: str) -> str:
    """Return a caption's sentence on the learners that have no risk at some plotted times."""
    if figure not in ("incidence", "over_time"):
        return ""
    incidence, scored = view.tables["incidence"], set(view.tables["over_time"]["learner"])
    if not (labels := [label for label in incidence["learner"].unique() if label not in scored]):
        return ""
    if figure == "incidence":
        return f" Circles mark the risks of {format_list(labels)}, known only at some times."
    return f" It omits {format_list(labels)}, whose risks are known only at some times."


def _build_curves(
    evaluations: Sequence[Evaluation], label: str
) -> Iterator[dict[str, pd.DataFrame]]:
    """`evaluations` has one entry for each imputation."""
    marker = evaluations[0].evaluator.markers.get(label)
    for view in evaluations[0].evaluator.views:
        if view.has_rows:
            scored = [evaluation.scored[view][label][0] for evaluation in evaluations]
            tables = pool_tables(list(map(view.outcome.build_curves, scored)))
            if "roc" in tables:
                tables["precision_recall"] = build_precision_recall_curve(tables["roc"], scored[0])
            yield view.label_tables(marker.restore_tables(tables) if marker else tables)
