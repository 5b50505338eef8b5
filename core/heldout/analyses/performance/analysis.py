"""The analysis that every run has: scores with intervals, and the predictions."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import pandas as pd

from heldout.analyses.context import AnalysisContext
from heldout.analyses.contract import Analysis
from heldout.analyses.imputed_tables import stack_imputations
from heldout.analyses.output import AnalysisOutput, concatenate_tables, stack_by_key
from heldout.analyses.performance import blocks
from heldout.analyses.performance.sentences import (
    describe_methods,
    describe_rankings,
    find_default_thresholds,
    list_caveats,
)
from heldout.analyses.view import ResultView
from heldout.contracts.metric import Metric
from heldout.contracts.plugin import LabelledPlugin
from heldout.messages import Failure
from heldout.registry.descriptions import describe_plugin
from heldout.reporting.blocks import (
    Block,
    Bullets,
    FigureBlock,
    Heading,
)
from heldout.reporting.section import Plot, Section
from heldout.scoring.evaluation import Evaluation
from heldout.scoring.evaluator import Evaluator
from heldout.scoring.tables import (
    CONTRAST_COLUMNS,
    METRIC_COLUMNS,
    build_contrasts_table,
    build_metrics_table,
    compute_influences,
)
lazy from heldout.analyses.performance.plots import plot_performance


class Performance(Analysis):
    """Each learner's scores on the held-out rows.

    Tables:
        metrics: The scores, with 95% intervals. For AUC, `analytic_se` is DeLong's.
        contrasts: Paired differences: learner minus reference. `p_adjusted` is Holm's, over the
            pairs of learners. For AUC, `analytic_p` is DeLong's paired test. Under multiple
            imputation, both tables have `fmi`, the fraction of missing information.
        classes: For a multiclass outcome, the binary metrics of each class against the rest. For
            an ordinal one, those at each cut.
        predictions: The held-out predictions. `row` is the index in the table, from 0. Under
            multiple imputation, a row appears once for each `imputation`.
    """

    name = "performance"
    columns: ClassVar = {
        "metrics": " ".join(METRIC_COLUMNS),
        "contrasts": " ".join(CONTRAST_COLUMNS),
        "classes": " ".join(["class", *METRIC_COLUMNS]),
        "predictions": "learner row fold observed predicted",
    }

    def run(self, context: AnalysisContext) -> AnalysisOutput:
        run, parts = context._run, []
        evaluation, evaluator = run.evaluation, run.evaluator
        for view, scores in run.scores.overall.items():
            influences = compute_influences(scores)
            metrics = build_metrics_table(evaluation, scores, influences)
            tables = {"classes": metrics}
            if view.is_primary:
                tables = {
                    "metrics": metrics,
                    "contrasts": build_contrasts_table(scores, influences),
                }
            parts.append(view.label_tables(tables))
            for rows in itertools.chain.from_iterable(evaluation.scored[view].values()):
                rows.clear_cache()
        evaluations = list(evaluation.iterate_imputations())
        predictions = {
            label: stack_imputations([_tabulate_predictions(e, label) for e in evaluations])
            for label in context.learners
        }
        views = [view for view in evaluator.views if view.is_primary and view.has_rows]
        return AnalysisOutput(
            tables=concatenate_tables(parts) | stack_by_key("learner", predictions),
            notes=[
                *list_caveats(evaluation, context.settings.get("has_training_baseline", True)),
                *(
                    n
                    for held_out in evaluation.successes.values()
                    for n in held_out.notes
                    if n.learner
                ),
            ],
            failures=[
                *(value for value in run.held_out.values() if isinstance(value, Failure)),
                *run.scores.list_failures(),
            ],
            settings={
                **describe_scoring(evaluator, evaluator.metrics),
                "default_thresholds": find_default_thresholds(evaluation),
                "scored_rows": context.row_count,
                "scored_events": [view.count_events(context.sample) for view in views],
            },
        )

    @classmethod
    def present(cls, view: ResultView) -> Section:
        caption = "The main scores, with any 95% intervals. A dashed line marks an ideal value."
        has_intervals = view.tables["metrics"]["lower"].notna().any()
        return Section(
            figures={"performance": Plot(caption, lambda: plot_performance(view))},
            leading_findings=view.get_notes("scoring", "missing"),
            findings=describe_rankings(view),
            blocks=_build_blocks(view),
            methods=describe_methods(view),
            checklist=["12e", "15", *["23a"] * int(has_intervals)],
        )


def _tabulate_predictions(evaluation: Evaluation, label: str) -> dict[str, pd.DataFrame]:
    evaluator, parts = evaluation.evaluator, []
    for view, scored in evaluation.scored.items():
        for number, rows in enumerate(
            scored[label] if view.is_primary and view.has_rows else (), 1
        ):
            columns: dict[str, Any] = {"row": evaluator.rows, "fold": rows.fold + 1}
            columns |= view.outcome.describe_predictions(rows)
            if evaluator.sample.weights is not None:
                columns["weight"] = evaluator.sample.weights
            repeat = {"repeat": number} if len(evaluator.repeats) > 1 else {}
            table = pd.DataFrame(columns | repeat, copy=False)
            parts.append(view.label_tables({"predictions": table}))
    tables = concatenate_tables(parts)
    return evaluator.markers[label].restore_tables(tables) if label in evaluator.markers else tables


def describe_scoring(
    evaluator: Evaluator, metrics: Sequence[LabelledPlugin[Metric]]
) -> dict[str, Any]:
    """Return the settings of the scores, for `study`."""
    replicates = evaluator.replicates
    return {
        "metrics": list(map(describe_plugin, metrics)),
        "resampler": describe_plugin(replicates.resampler if replicates else None),
        "threshold": evaluator.threshold or list(evaluator.thresholds) or None,
        "clustered": evaluator.sample.cluster is not None,
    }


def _build_blocks(view: ResultView) -> Iterator[Block]:
    yield Heading("Performance")
    if view.tables["metrics"]["lower"].notna().any():
        yield "Estimates with 95% intervals."
    yield from view.build_by_horizon(blocks.build_performance_blocks)
    yield Bullets(blocks.list_fit_notes(view), is_footnote=True)
    if set(view.headline) & set(view.threshold_metrics):
        yield from view.get_notes("scoring", "threshold")
    if len(view.learners) > 1:
        yield FigureBlock("performance")
    yield Bullets(view.get_notes("scoring", "caveat", "censoring", "uncertainty"), is_footnote=True)
    for part in view.split_by_horizon():
        yield from blocks.build_further_blocks(part)
    if len(view.tables["classes"]):
        yield Heading("Classes")
        yield view.outcome.class_caption
        yield from blocks.build_class_blocks(view)
    if len(view.tables["contrasts"]):
        yield Heading("Paired differences")
        yield (
            "Each row is the first model minus the second, on the same people and the same "
            "resamples. The p-values have Holm's adjustment for the number of pairs."
        )
        yield from view.build_by_horizon(blocks.build_contrast_blocks)
