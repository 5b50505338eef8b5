"""Internal validation on all the rows: the apparent scores, corrected by refitting."""

import contextlib
import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
import pandas as pd

from heldout.analyses.context import AnalysisContext
from heldout.analyses.contract import Analysis
from heldout.analyses.output import AnalysisOutput, concatenate_tables
from heldout.analyses.refits import Refit, RefitPlan
from heldout.analyses.view import ResultView
from heldout.arrays import Array
from heldout.contracts.metric import Metric
from heldout.contracts.outcome_type import View
from heldout.contracts.repeat import Repeat
from heldout.data.features import Features
from heldout.data.imputer_spec import MultipleImputer
from heldout.data.sample import Sample
from heldout.distributions.predictive import Predictive
from heldout.errors import DataError, format_list
from heldout.execution.tasks import limit_threads
from heldout.fitted.outcome_model import OutcomeModel
from heldout.imputation.imputations import Imputations
from heldout.imputation.multiple import impute_cohort, impute_sample, list_tables
from heldout.messages import join_notes
from heldout.registry.descriptions import describe_plugin
from heldout.registry.resolution import Spec
from heldout.reporting.blocks import (
    Block,
    Heading,
    format_number,
)
from heldout.reporting.grids import (
    build_footnotes,
    build_grid,
)
from heldout.reporting.section import Section
from heldout.reporting.titles import format_resampler
from heldout.scoring.evaluator import Evaluator, Thresholds
from heldout.scoring.pooled_scores import PooledScore
from heldout.scoring.scores import Score, score_block
from heldout.splitting.partition import TestSet
from heldout.stats.intervals import describe_undefined
from heldout.stats.weights import Weights
from heldout.training.trained import Uncertainty

OPTIMISM_COLUMNS = [
    *("learner", "metric", "apparent", "optimism", "estimate", "method", "note", "monte_carlo_se")
]
# Beyond this proportion, the replicates in which a score is defined are not representative.
_MAX_UNDEFINED_PROPORTION = 0.5
_METHODS = {
    "Harrell": "the apparent score less the mean optimism (Harrell's method)",
    "out-of-bag": "the mean score in the rows that each resample left out",
}


@attrs.frozen(eq=False)
class Optimism(Analysis):
    """With `optimism_resampler`, the final fits' scores on all the rows, corrected by refitting.

    Tables:
        optimism: The apparent score, the optimism and the corrected `estimate`.
    """

    name = "optimism"
    columns: ClassVar = {"optimism": " ".join(OPTIMISM_COLUMNS)}

    metrics: Spec | Sequence[Spec] | None
    threshold: Thresholds

    def validate(self, context: AnalysisContext) -> None:
        context.compute_once(self._create_evaluator)
        context._run.bind_refit_resampler()

    def plan_refits(self, context: AnalysisContext, learner: str) -> RefitPlan:
        measure = context.compute_once(self._score_final_fit, learner).build_measure()
        return RefitPlan(measure, 3 * (1 + sum(len(metrics) for _, metrics in measure.metrics)))

    def run(self, context: AnalysisContext) -> AnalysisOutput:
        parts = (
            {"optimism": table}
            for learner, values in context.refit_values.items()
            for table in context.compute_once(self._score_final_fit, learner).build_tables(values)
        )
        resampler = describe_plugin(context._run.bind_refit_resampler().resampler)
        return AnalysisOutput(
            tables=concatenate_tables(parts), settings={"optimism_resampler": resampler}
        )

    @classmethod
    def present(cls, view: ResultView) -> Section | None:
        if (table := view.tables["optimism"]).empty:
            return None
        learners = table.groupby("method", sort=False)["learner"].unique()
        methods = "; ".join(
            f"{_METHODS[str(k)]}, for {format_list(v)}" for k, v in learners.items()
        )
        return Section(
            findings=(text for part in view.split_by_horizon() for text in _describe_scores(part)),
            blocks=itertools.chain(
                [Heading("Optimism")],
                ["Scores of the model fitted to all analysed rows, corrected by refitting it."],
                view.build_by_horizon(_build_blocks),
            ),
            methods=[
                "For internal validation on all the analysed rows, every step of fitting was "
                f"repeated in {format_resampler(view.study['optimism_resampler'])}. The corrected "
                f"score is {methods}."
            ],
        )

    def _create_evaluator(self, context: AnalysisContext) -> Evaluator:
        cohort = context._run.refit_cohort
        baseline = cohort.sample.outcome.fit_baseline(cohort.sample)
        imputations = impute_cohort(cohort, (), context._run.evaluator.context.seed)
        return Evaluator.create(
            attrs.evolve(TestSet.from_single_model(cohort, baseline), imputations=imputations),
            context._run.evaluator.context,
            by=[],
            metrics=self.metrics,
            resampler=None,
            threshold=self.threshold,
        )

    def _score_final_fit(self, context: AnalysisContext, learner: str) -> _Validation:
        (model,) = context.fits[learner].fitted.values()
        evaluator = context.compute_once(self._create_evaluator)
        return _Validation.create(model, evaluator, context._run.uncertainty)


def _describe_scores(view: ResultView) -> Iterator[str]:
    rows = view.select_metrics("optimism", view.ranked_metrics[:1]).dropna(subset="estimate")
    if len(rows):
        values = format_list(
            f"{format_number(estimate)} for {learner} (apparent {format_number(apparent)})"
            for learner, estimate, apparent in rows[["learner", "estimate", "apparent"]].to_numpy()
        )
        metric = rows["metric"].iloc[0] + view.suffix
        yield f"On all the rows, corrected for optimism, {metric} is {values}."


def _build_blocks(view: ResultView) -> Iterator[Block]:
    rows = view.select_metrics("optimism", view.headline)
    columns = ["metric", "learner", "method", "apparent", "optimism", "estimate"]
    yield build_grid(rows[columns].rename(columns={"estimate": "corrected"}), view.titles, 3)
    yield from build_footnotes(rows, "learner", "metric")


@attrs.frozen(eq=False)
class _RefitScores:
    """The squared error and then each metric: on the resample, on all rows and out of bag."""

    metrics: Sequence[tuple[View, Sequence[Metric]]]
    threshold: float | None
    columns: Mapping[str, Any]
    imputations: Imputations | None

    def __call__(self, refit: Refit) -> Array:
        if self.imputations is None:
            return self._score_table(refit, refit.sample.x)
        seed = zlib.crc32(refit.counts.tobytes())
        values = self._score_table(refit, _impute_apart(refit, seed))
        original = self.imputations.complete(seed % len(self.imputations))
        values[1::3] = self._score_table(refit, original)[1::3]
        return values

    def _score_table(self, refit: Refit, x: Features) -> Array:
        sample = attrs.evolve(refit.sample, columns=self.columns)
        counts, prediction = refit.counts, refit.model.predict(x)
        repeat = Repeat.from_single_model(len(sample), sample.outcome.fit_baseline(refit.resample))
        # Scaled to the full size, so that a count out of bag estimates the count in all the rows.
        out_of_bag = (counts == 0) * (len(sample) / max(int(np.count_nonzero(counts == 0)), 1))
        weights = Weights(np.array([counts, sample.counts, out_of_bag]), sample.weights)
        with np.errstate(invalid="ignore"):
            values = [weights.mean(sample.outcome.compute_squared_errors(sample, prediction))]
        for view, metrics in self.metrics:
            rows = view.pair(sample, prediction, repeat, self.threshold)
            values += [score_block(m, rows, rows.adjust_weights(weights)) for m in metrics]
        return np.concatenate(values)


def _impute_apart(refit: Refit, seed: int) -> Features:
    """Impute the resample, and the rows that it left out, each from its own rows."""
    values, is_drawn = refit.sample.x.values.copy(), refit.counts > 0
    for mask, rows in ((is_drawn, refit.resample), (~is_drawn, refit.sample.take(~is_drawn))):
        # If the rows have no value of a predictor, the model fills the gaps.
        with contextlib.suppress(DataError):
            imputations = impute_sample(attrs.evolve(rows, imputer=MultipleImputer(1)), seed)
            values[mask] = list_tables(rows.x, imputations)[0].values
    return attrs.evolve(refit.sample.x, values=values)


@attrs.frozen(eq=False)
class _Validation:
    """One learner's apparent scores, by view."""

    model: OutcomeModel
    evaluator: Evaluator
    scores: Mapping[View, Sequence[Score]]
    apparent_gain: float  # the reduction in squared error from that of the baseline

    @classmethod
    def create(
        cls, model: OutcomeModel, evaluator: Evaluator, uncertainty: Uncertainty
    ) -> _Validation:
        sample, (repeat,), scores = evaluator.sample, evaluator.repeats, {}
        predict = model.model.select_uncertainty(uncertainty).predict
        with limit_threads():
            predictions = list(map(predict, list_tables(sample.x, evaluator.imputations)))
            for view in evaluator.views:
                if view.is_primary:
                    parts = [view.pair(sample, p, repeat, evaluator.threshold) for p in predictions]
                    scores[view] = [
                        PooledScore.from_parts([Score.compute(metric, [rows]) for rows in parts])
                        for metric in view.select_metrics(evaluator.metrics)
                    ]
        assert repeat.baseline is not None
        error = np.mean([_compute_mean_error(sample, prediction) for prediction in predictions])
        gain = _compute_mean_error(sample, repeat.baseline) - float(error)
        return cls(model, evaluator, scores, gain)

    def build_measure(self) -> _RefitScores:
        metrics = [
            (view, [score.metric.plugin for score in scores if _is_refitted(score)])
            for view, scores in self.scores.items()
        ]
        evaluator = self.evaluator
        return _RefitScores(
            metrics, evaluator.threshold, evaluator.sample.columns, evaluator.imputations
        )

    def build_tables(self, refit_values: Array) -> Iterator[pd.DataFrame]:
        """Yield the rows of each view."""
        errors, *by_metric = refit_values.reshape(len(refit_values), -1, 3).transpose(1, 2, 0)
        # Harrell's correction understates the optimism of a flexible learner, whose refit has
        # memorised the rows that it is tested on, and of any model that has found only noise.
        optimism = (errors[1] - errors[0])[np.isfinite(errors[0])]
        is_harrell = self.model.learner.plugin.parametric and (
            optimism.sum() < self.apparent_gain * len(optimism)
        )
        keys = {"learner": self.model.learner.label}
        keys["method"] = "Harrell" if is_harrell else "out-of-bag"
        values = iter(by_metric)
        for view, scores in self.scores.items():
            rows = [
                keys
                | {"metric": score.metric.label, "apparent": score.estimate}
                | (
                    _correct_score(score.estimate, next(values), is_harrell)
                    if _is_refitted(score)
                    else {"note": score.note or "resampling does not suit it"}
                )
                for score in scores
            ]
            yield view.label_table(pd.DataFrame(rows, columns=OPTIMISM_COLUMNS))


def _is_refitted(score: Score) -> bool:
    """An apparent score may be undefined where the held-out one is not, as under separation."""
    plugin, rows = score.metric.plugin, score.repeats[0]
    is_supported = plugin.takes_weights or rows.weights.sampling is None
    has_inputs = all(getattr(rows, need) is not None for need in plugin.needs)
    return plugin.resampled and is_supported and has_inputs and score.failure is None


def _compute_mean_error(sample: Sample, prediction: Predictive) -> float:
    errors = sample.outcome.compute_squared_errors(sample, prediction)
    return float(np.average(errors, weights=sample.case_weights))


def _correct_score(apparent: float, values: Array, is_harrell: bool) -> dict[str, object]:
    """`values` holds the scores on the resample, on all rows and out of bag, (3, replicates)."""
    estimates = apparent - (values[0] - values[1]) if is_harrell else values[2]
    defined, note = estimates[np.isfinite(estimates)], describe_undefined(estimates)
    if len(defined) <= max((1 - _MAX_UNDEFINED_PROPORTION) * len(estimates), 1):
        return {"note": note}
    return {
        "optimism": apparent - defined.mean(),
        "estimate": defined.mean(),
        "monte_carlo_se": defined.std(ddof=1) / len(defined) ** 0.5,
        "note": join_notes("" if np.isfinite(apparent) else "no apparent score", note),
    }
