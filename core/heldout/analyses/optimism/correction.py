"""From a final model's apparent scores and its refits to corrected scores, with replicates."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import attrs
import numpy as np
import pandas as pd
import scipy

from heldout.analyses.optimism.calibration import BinnedCurve
from heldout.analyses.optimism.refit_scores import RefitScores, ViewPlan
from heldout.arrays import Array
from heldout.contracts.learner import Learner
from heldout.contracts.outcome_type import View
from heldout.data.sample import Sample
from heldout.distributions.predictive import Predictive
from heldout.messages import join_notes
from heldout.scoring.evaluation import Evaluation
from heldout.scoring.evaluator import Evaluator
from heldout.scoring.scores import Score
from heldout.stats.intervals import describe_undefined
from heldout.training.held_out import HeldOut

# Beyond this proportion, the replicates in which a score is defined are not representative.
_MAX_UNDEFINED_PROPORTION = 0.5
# A sample that flatters the model also understates its optimism, so the refits' spread covers too
# little. By simulation, it is widened with the root of the share of the gain that is optimism.
_WIDENING, _MAX_OPTIMISM_RATIO, _FLEXIBLE_WIDENING = 0.65, 1.5, 0.25


@attrs.define(eq=False)
class CorrectedScore(Score):
    """Its replicates spread as the estimate's error about the final model's true score does."""

    apparent: Score = attrs.field(kw_only=True)
    monte_carlo_se: float = np.nan

    @property
    def imputed_estimates(self) -> Array | None:
        return self.apparent.imputed_estimates

    @property
    def row_count(self) -> int:
        return self.apparent.row_count

    def compute_influence(self) -> None:
        """An analytic variance would be that of the apparent score."""


@attrs.frozen(eq=False)
class Correction:
    """One learner's results. `scores` has, for each view, all the rows and then each group."""

    method: str
    scores: Mapping[View, Sequence[list[CorrectedScore]]]
    curves: Sequence[pd.DataFrame]


@attrs.frozen(eq=False)
class FinalScores:
    """A final model's apparent scores, in the layout of `Correction.scores`.

    Attributes:
        gain: The reduction in squared error from that of the baseline.
        curves: Each calibration curve, with its apparent values.
    """

    learner: Learner
    evaluator: Evaluator
    scores: Mapping[View, Sequence[list[Score]]]
    gain: float
    curves: Mapping[View, tuple[BinnedCurve, Array]]

    @classmethod
    def create(
        cls,
        learner: Learner,
        predictions: Sequence[Predictive],
        evaluator: Evaluator,
        curves: Mapping[View, BinnedCurve],
    ) -> Self:
        """`predictions` are of all the rows, in each imputation."""
        evaluation = Evaluation(evaluator, {"": HeldOut.from_imputed(predictions)})
        found, sample = evaluation.compute_scores(evaluator.metrics), evaluator.sample
        groups = [found.overall, *found.by_group.values()]
        scores = {view: [g[view][""] for g in groups if view in g] for view in evaluator.views}
        apparent = {}
        for view, curve in curves.items():
            parts = (part.scored[view][""][0] for part in evaluation.iterate_imputations())
            sums = np.sum([curve.sum_bins(rows, rows.weights)[:, 0] for rows in parts], axis=0)
            apparent[view] = curve, curve.evaluate(sums)
        (repeat,) = evaluator.repeats
        assert repeat.baseline is not None
        error = np.mean([_compute_mean_error(sample, prediction) for prediction in predictions])
        gain = _compute_mean_error(sample, repeat.baseline) - float(error)
        return cls(learner, evaluator, scores, gain, apparent)

    def build_measure(self) -> RefitScores:
        plans = [
            ViewPlan(
                view,
                [[s.metric.plugin for s in scores if _is_refitted(s)] for scores in by_group],
                self.curves[view][0] if view in self.curves else None,
            )
            for view, by_group in self.scores.items()
        ]
        evaluator = self.evaluator
        inputs = evaluator.threshold, evaluator.sample.columns, evaluator.imputations
        return RefitScores(plans, evaluator.observed_groups, *inputs)

    def correct(self, refit_values: Array) -> Correction:
        """`refit_values` holds what `build_measure` measured, with a row for each replicate."""
        shares, errors, *rest = refit_values.reshape(len(refit_values), -1, 3).transpose(1, 2, 0)
        # Harrell's correction understates the optimism of a flexible learner, whose refit has
        # memorised the rows that it is tested on, and of any model that has found only noise.
        optimism = (errors[1] - errors[0])[is_fitted := np.isfinite(errors[0])]
        is_harrell = self.learner.is_fixed or (
            self.learner.is_regression and optimism.sum() < self.gain * len(optimism)
        )
        share = float(shares[2, is_fitted].mean()) if is_fitted.any() else np.nan
        widening = _FLEXIBLE_WIDENING * (not self.learner.is_fixed)
        if self.learner.is_regression and is_fitted.any():
            ratio = optimism.mean() / self.gain if self.gain > 0 else np.inf
            widening = _WIDENING * float(np.clip(ratio, 0, _MAX_OPTIMISM_RATIO)) ** 0.5
        rule, values = _Rule(is_harrell, share, 1 + widening, self.learner.is_fixed), iter(rest)
        scores, curves = {}, []
        for view, by_group in self.scores.items():
            scores[view] = [[rule.correct_score(s, values) for s in row] for row in by_group]
            if view in self.curves:
                curve, apparent = self.curves[view]
                sums = np.stack([next(values) for _ in range(curve.value_count)], axis=-1)
                table = rule.correct_curve(curve.grid, apparent, curve.evaluate(sums))
                bounds = (0, 1) if view.outcome.has_classes else (None, None)
                curves.append(view.label_table(table.clip(*bounds)))
        method = "none" if rule.is_fixed else "Harrell" if is_harrell else "out-of-bag"
        return Correction(method, scores, curves)


@attrs.frozen
class _Rule:
    """How one learner is corrected. `share` is the mean proportion of the rows out of bag."""

    is_harrell: bool
    share: float
    widening: float
    is_fixed: bool

    def correct_score(self, apparent: Score, values: Iterator[Array]) -> CorrectedScore:
        score = CorrectedScore(
            apparent.metric,
            apparent.repeats,
            size=apparent.size,
            failure=apparent.failure,
            apparent=apparent,
        )
        if not _is_refitted(apparent):
            score.note = apparent.note or "resampling does not suit it"
            return score
        estimates = self._list_estimates(apparent.estimate, measured := next(values))
        if not self.is_harrell and self.share == 0:
            score.note = "it is corrected out of bag, but `optimism_resampler` leaves no row out"
            return score
        # No refit changes a quantity such as the event rate, so it has no optimism.
        on_all_rows = measured[1][np.isfinite(measured[1])]
        is_constant = len(on_all_rows) > 1 and np.allclose(on_all_rows, apparent.estimate, 1e-12, 0)
        is_exact = self.is_fixed or is_constant
        defined, score.note = estimates[np.isfinite(estimates)], describe_undefined(estimates)
        if len(defined) == 0 and np.isnan(apparent.estimate):  # the refits are not the cause
            score.note = apparent.note or score.note
        if len(defined) > max((1 - _MAX_UNDEFINED_PROPORTION) * len(estimates), 1):
            score.estimate = apparent.estimate if is_exact else float(defined.mean())
            score.monte_carlo_se = 0.0 if is_exact else defined.std(ddof=1) / len(defined) ** 0.5
            score.replicates = score.estimate + self._get_scale(len(defined)) * (
                estimates - defined.mean()
            )
            score.note = join_notes(
                "" if np.isfinite(apparent.estimate) else "no apparent score", score.note
            )
        return score

    def correct_curve(self, grid: Array, apparent: Array, values: Array) -> pd.DataFrame:
        estimates = pd.DataFrame(self._list_estimates(apparent, values))
        corrected = apparent if self.is_fixed else estimates.mean()
        margin = 1.96 * self._get_scale(len(estimates)) * estimates.std()
        columns = {"predicted": grid, "apparent": apparent, "corrected": corrected}
        return pd.DataFrame(columns | {"lower": corrected - margin, "upper": corrected + margin})

    def _list_estimates(self, apparent: float | Array, values: Array) -> Array:
        """`values` holds the results on the resample, on all the rows and out of bag."""
        with np.errstate(invalid="ignore"):
            return np.asarray(apparent - (values[0] - values[1]) if self.is_harrell else values[2])

    def _get_scale(self, replicate_count: int) -> float:
        """The optimism varies as the error does, and a score out of bag as a subsample's does."""
        ratio = self.widening * scipy.special.stdtrit(max(replicate_count - 1, 1), 0.975) / 1.96
        return float(ratio if self.is_harrell else ratio * np.sqrt(self.share / (1 - self.share)))


def _is_refitted(score: Score) -> bool:
    """An apparent score may be undefined where the held-out one is not, as under separation."""
    plugin, rows = score.metric.plugin, score.repeats[0]
    is_supported = plugin.takes_weights or rows.weights.sampling is None
    has_inputs = all(getattr(rows, need) is not None for need in plugin.needs)
    return plugin.resampled and is_supported and has_inputs and score.failure is None


def _compute_mean_error(sample: Sample, prediction: Predictive) -> float:
    errors = sample.outcome.compute_squared_errors(sample, prediction)
    return float(np.average(errors, weights=sample.case_weights))
