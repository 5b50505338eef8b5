"""Internal validation on all the rows: the apparent scores, corrected by refitting."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

import attrs
import pandas as pd

from heldout.analyses.context import AnalysisContext
from heldout.analyses.contract import Analysis
from heldout.analyses.optimism.calibration import BinnedCurve
from heldout.analyses.optimism.correction import Correction, FinalScores
from heldout.analyses.output import AnalysisOutput, concatenate_tables, stack_by_key
from heldout.analyses.refits import RefitPlan
from heldout.analyses.scopes import get_prediction_scope
from heldout.analyses.view import ResultView
from heldout.contracts.outcome_type import View
from heldout.errors import SettingsError, format_list
from heldout.execution.tasks import limit_threads
from heldout.imputation.multiple import complete_groups, impute_cohort, impute_sample, list_tables
from heldout.messages import join_notes
from heldout.registry.descriptions import describe_plugin
from heldout.registry.resolution import Spec
from heldout.reporting.blocks import (
    Block,
    FigureBlock,
    Heading,
    format_number,
)
from heldout.reporting.grids import (
    build_footnotes,
    build_grid,
)
from heldout.reporting.section import Plot, Section
from heldout.reporting.titles import format_resampler
from heldout.scoring.evaluation import ScoreSet
from heldout.scoring.evaluator import Evaluator, Thresholds
from heldout.scoring.score_intervals import compute_interval
from heldout.scoring.scores import Score
from heldout.scoring.tables import tabulate_intervals
from heldout.splitting.partition import TestSet
lazy from heldout.analyses.optimism.plots import plot_corrected_calibration

OPTIMISM_COLUMNS = [
    *("learner", "metric", "apparent", "optimism", "estimate", "method", "note", "monte_carlo_se"),
    *("se", "lower", "upper"),
]
_CAPTION = (
    "Calibration of the final model on all the analysed rows, from the 1st to the 99th percentile "
    "of its predictions: as fitted, and corrected for optimism with a pointwise 95% band."
)
_METHODS = {
    "Harrell": "the apparent score less the mean optimism (Harrell's method)",
    "out-of-bag": "the mean score in the rows that each resample left out",
    "none": "the apparent score, since nothing was fitted",
}


@attrs.frozen(eq=False)
class Optimism(Analysis):
    """With `optimism_resampler`, the final fits' scores on all the rows, corrected by refitting.

    Tables:
        optimism: The apparent score, the optimism and the corrected `estimate`, with 95% limits.
        corrected_calibration: In a development study, the smooth calibration curve.
    """

    name = "optimism"
    columns: ClassVar = {
        "optimism": " ".join(OPTIMISM_COLUMNS),
        "corrected_calibration": "learner predicted apparent corrected lower upper",
    }

    metrics: Spec | Sequence[Spec] | None
    threshold: Thresholds

    def validate(self, context: AnalysisContext) -> None:
        context.compute_once(self._create_evaluator)
        replicates = context._run.bind_refit_resampler()
        labels = [
            repr(learner.label)
            for learner in context._run.learners
            if not (learner.plugin.is_regression or learner.plugin.is_fixed)
        ]
        draws = (replicates.draw(range(index, index + 1)) for index in range(len(replicates)))
        if labels and all(counts.all() for counts in draws):
            raise SettingsError(
                f"The optimism of {format_list(labels)} is corrected out of bag, but the resampler "
                f"{replicates.resampler.label!r} leaves no row out. Set `optimism_resampler` to "
                "'bootstrap'. A learner that is a regression with few parameters can instead "
                "declare is_regression = True, for Harrell's correction."
            )

    def plan_refits(self, context: AnalysisContext, learner: str) -> RefitPlan:
        measure = context.compute_once(self._score_final_model, learner).build_measure()
        return RefitPlan(measure, measure.value_count)

    def run(self, context: AnalysisContext) -> AnalysisOutput:
        run = context._run
        corrections = {
            learner: context.compute_once(self._score_final_model, learner).correct(values)
            for learner, values in context.refit_values.items()
        }
        if run.is_development:
            run.scores = _collect_scores(corrections, context.compute_once(self._create_evaluator))
        tables = {k: concatenate_tables(_build_tables(part)) for k, part in corrections.items()}
        resampler = describe_plugin(run.bind_refit_resampler().resampler)
        return AnalysisOutput(
            tables=stack_by_key("learner", tables), settings={"optimism_resampler": resampler}
        )

    @classmethod
    def present(cls, view: ResultView) -> Section | None:
        if (table := view.tables["optimism"]).empty:
            return None
        learners = table.groupby("method", sort=False)["learner"].unique()
        methods = "; ".join(
            f"{_METHODS[str(k)]}, for {format_list(v)}" for k, v in learners.items()
        )
        plot = Plot(_CAPTION, lambda: plot_corrected_calibration(view))
        return Section(
            figures={"corrected_calibration": plot}
            if len(view.tables["corrected_calibration"])
            else {},
            findings=(text for part in view.split_by_horizon() for text in _describe_scores(part)),
            blocks=itertools.chain(
                [Heading("Optimism")],
                ["Scores of the model fitted to all analysed rows, corrected by refitting it."],
                view.build_by_horizon(_build_blocks),
                [FigureBlock("corrected_calibration")],
            ),
            methods=[
                "For internal validation on all the analysed rows, every step of fitting was "
                f"repeated in {format_resampler(view.study['optimism_resampler'])}. The corrected "
                f"score is {methods}. Its 95% interval is based on the spread of those refits."
            ],
        )

    def _create_evaluator(self, context: AnalysisContext) -> Evaluator:
        """Return the evaluator of all the rows, as one model predicts them."""
        run = context._run
        cohort, seed = run.refit_cohort, run.evaluator.context.seed
        test_set = TestSet.from_single_model(
            cohort, cohort.sample.outcome.fit_baseline(cohort.sample)
        )
        if run.is_development:  # the scores replace the run's, so they need its views and groups
            evaluator, groups = run.evaluator, run.evaluator.observed_groups
            if imputations := impute_sample(cohort.sample, seed, 1, groups, "the analysed rows"):
                groups = complete_groups(groups, imputations, 0)
            return attrs.evolve(
                evaluator,
                repeats=test_set.repeats,
                imputations=imputations,
                groups=groups,
                cluster_column=None,  # the refits resample whole clusters for every group
            )
        evaluator = Evaluator.create(
            attrs.evolve(test_set, imputations=impute_cohort(cohort, (), seed)),
            run.evaluator.context,
            by=[],
            metrics=self.metrics,
            resampler=None,
            threshold=self.threshold,
        )
        return attrs.evolve(evaluator, views=[view for view in evaluator.views if view.is_primary])

    def _score_final_model(self, context: AnalysisContext, learner: str) -> FinalScores:
        run, evaluator = context._run, context.compute_once(self._create_evaluator)
        plugin, model = run.final_models[learner]
        curves = {
            view: BinnedCurve.from_predictions(scored[learner][0].prediction.mean)
            for view, scored in run.evaluation.scored.items()
            if run.is_development and view.is_tested and view.has_rows
        }
        with limit_threads():
            predict = model.select_uncertainty(run.uncertainty).predict
            predictions = list(map(predict, list_tables(evaluator.sample.x, evaluator.imputations)))
            return FinalScores.create(plugin.plugin, predictions, evaluator, curves)


def _collect_scores(corrections: Mapping[str, Correction], evaluator: Evaluator) -> ScoreSet:
    """Rearrange the scores by group, view and learner."""
    groups: list[dict[View, dict[str, list[Score]]]] = [
        {} for _ in range(1 + len(evaluator.groups))
    ]
    for learner, correction in corrections.items():
        for view, by_group in correction.scores.items():
            for by_view, scores in zip(groups, by_group, strict=False):
                by_view.setdefault(view, {})[learner] = list(scores)
    return ScoreSet(groups[0], dict(zip(evaluator.groups, groups[1:], strict=True)))


def _build_tables(correction: Correction) -> Iterator[dict[str, pd.DataFrame]]:
    for view, (scores, *_) in correction.scores.items():
        if view.is_primary:
            rows = [
                (interval := compute_interval(score)).to_row()
                | {"metric": score.metric.label, "method": correction.method}
                | {"note": join_notes(score.note, interval.note)}
                | {"apparent": score.apparent.estimate, "estimate": score.estimate}
                | {"optimism": score.apparent.estimate - score.estimate}
                | {"monte_carlo_se": score.monte_carlo_se}
                for score in scores
            ]
            yield view.label_tables({"optimism": tabulate_intervals(rows, OPTIMISM_COLUMNS[1:])})
    yield from ({"corrected_calibration": curve} for curve in correction.curves)


def _describe_scores(view: ResultView) -> Iterator[str]:
    rows = view.select_metrics("optimism", view.ranked_metrics[:1]).dropna(subset="estimate")
    if rows.empty:
        return
    metric = rows["metric"].iloc[0] + view.suffix
    if get_prediction_scope(view.study):  # the performance finding gives the corrected score
        values = format_list(
            f"{format_number(apparent)} for {learner}"
            for learner, apparent in rows[["learner", "apparent"]].to_numpy()
        )
        yield f"Before the correction for optimism, {metric} is {values}."
    else:
        values = format_list(
            f"{format_number(estimate)} for {learner} (apparent {format_number(apparent)})"
            for learner, estimate, apparent in rows[["learner", "estimate", "apparent"]].to_numpy()
        )
        yield f"On all the rows, corrected for optimism, {metric} is {values}."


def _build_blocks(view: ResultView) -> Iterator[Block]:
    rows = view.select_metrics("optimism", view.headline)
    columns = ["metric", "learner", "method", "apparent", "optimism", "estimate"]
    yield build_grid(rows[columns].rename(columns={"estimate": "corrected"}), view.titles, 3)
    yield from build_footnotes(rows, "learner", "metric")
