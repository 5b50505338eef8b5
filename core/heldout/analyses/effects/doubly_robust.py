"""Cross-fitted AIPW and TMLE."""

import abc
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import attrs
import numpy as np
import scipy

from heldout.analyses.effects.estimator import EffectProblem, Estimator, ScenarioMeans
from heldout.analyses.effects.influence import Solution, estimate_weighted_means
from heldout.analyses.effects.nuisance import NuisanceFit, fit_nuisance_models
from heldout.analyses.effects.observed import ObservedOutcomes
from heldout.analyses.effects.targets import Target
from heldout.analyses.effects.weighting import build_weighting
from heldout.analyses.output import AnalysisOutput
from heldout.arrays import Array
from heldout.contracts.learner import Learner
from heldout.stats.logistic import LogisticProblem


class _RepeatEstimate(NamedTuple):
    """The scenario means of one repeat, and their terms in the target's rows.

    Attributes:
        means: Shape (2,).
        centred: As in `Solution`.
        corrections: As in `Solution`.
        jackknife: The deviations whose outer products sum to the covariance that training the
            outcome model adds, shape (folds, 2).
        initial: The out-of-fold predictions, shape (2, rows).
        predicted: The same after the estimator's update.
        weights: As in `Weighting`.
        tilt: As in `Weighting`.
        scales: The sampling weights, scaled so that the memberships sum to 1.
        propensities: Those of the compared level.
    """

    means: Array
    centred: Array
    corrections: Array
    jackknife: Array
    initial: Array
    predicted: Array
    weights: Array
    tilt: Array
    scales: Array
    propensities: Array


class _DoublyRobust(Estimator):
    def estimate(self, problem: EffectProblem, record: AnalysisOutput) -> list[list[ScenarioMeans]]:
        return [
            estimate_weighted_means(problem, partial(self._solve, problem, fit), fit.notes)
            if isinstance(fit, NuisanceFit)
            else [fit] * len(problem.targets)
            for fit in problem.compute_once(fit_nuisance_models)
        ]

    def _solve(
        self, problem: EffectProblem, fit: NuisanceFit, target: Target, observed: ObservedOutcomes
    ) -> Solution:
        count = len(fit.repeats)
        estimates = [self._solve_repeat(problem, fit, target, observed, i) for i in range(count)]
        # The estimate is the repeats' average, so its influence values are their average too.
        average = _RepeatEstimate(
            *(np.mean(terms, axis=0) for terms in zip(*estimates, strict=True))
        )
        spread = np.array([estimate.means for estimate in estimates]) - average.means
        deviations = [spread / max(count - 1, 1) ** 0.5, *(e.jackknife for e in estimates)]
        return Solution(
            average.means,
            average.centred,
            average.corrections,
            np.vstack(deviations) / count**0.5,
            _compute_expected_variances(average, observed, problem.is_risk),
            {
                "propensity": average.propensities,
                "weight": average.weights.sum(axis=0) * observed.censoring_weights,
                "predicted_unexposed": average.initial[0],
                "predicted_exposed": average.initial[1],
            },
        )

    def _solve_repeat(
        self,
        problem: EffectProblem,
        fit: NuisanceFit,
        target: Target,
        observed: ObservedOutcomes,
        index: int,
    ) -> _RepeatEstimate:
        repeat, rows = fit.repeats[index], target.indices
        weighting = problem.compute_once(build_weighting, fit.propensities, target.level, index)
        by_model = np.array(
            [p[target.horizon_index, target.scenarios].take(rows, 1) for p in repeat.predictions]
        )
        initial = by_model[repeat.fold[rows], :, np.arange(len(rows))].T
        row_weights, inverse_weights = weighting.row_weights[rows], weighting.weights[:, rows]
        scales = row_weights / (row_weights @ weighting.membership[rows])
        membership = weighting.membership[rows] * scales
        weights = inverse_weights * observed.censoring_weights * scales
        predicted = self._update_predictions(observed.y, initial, weights)
        corrections = weights * (observed.y - predicted)
        means = self._compute_means(predicted @ membership, corrections.sum(axis=1))
        # The estimate depends on the outcome model through this sum, which is near 0 for any model
        # only if the propensities are right. The folds' models give its jackknife covariance.
        sums = np.vecdot(by_model, membership - weights)
        return _RepeatEstimate(
            means,
            membership * (predicted - means[:, None]),
            corrections,
            (sums - sums.mean(axis=0)) * (1 - 1 / len(sums)) ** 0.5,
            initial,
            predicted,
            inverse_weights,
            weighting.tilt[rows],
            scales,
            fit.propensities.repeats[index].exposure[target.level, rows],
        )

    @abc.abstractmethod
    def _update_predictions(self, y: Array, predicted: Array, weights: Array) -> Array: ...

    @abc.abstractmethod
    def _compute_means(self, plug_in: Array, correction: Array) -> Array:
        """Return the estimates, from the mean predictions and the totals of the corrections."""


class Aipw(_DoublyRobust):
    """Adds the inverse-probability-weighted residuals to the predictions."""

    name = "aipw"
    description = "cross-fitted augmented inverse probability weighting"
    marker = "s"

    def _update_predictions(self, y: Array, predicted: Array, weights: Array) -> Array:
        return predicted

    def _compute_means(self, plug_in: Array, correction: Array) -> Array:
        return plug_in + correction


class Tmle(_DoublyRobust):
    """Shifts each scenario's log odds until its weighted residuals sum to zero."""

    name = "tmle"
    description = "cross-fitted targeted maximum likelihood"
    marker = "^"

    def _update_predictions(self, y: Array, predicted: Array, weights: Array) -> Array:
        low, span = y.min(), np.ptp(y)
        if span == 0:  # no events by the horizon
            return np.full_like(predicted, low)
        offsets = scipy.special.logit(((predicted - low) / span).clip(1e-4, 1 - 1e-4))
        targeted = []
        for offset, scenario_weights in zip(offsets, weights, strict=True):
            problem = LogisticProblem(np.ones((1, len(y))), offset, (y - low) / span)
            targeted.append(problem.predict_probabilities(problem.fit(scenario_weights[None]))[0])
        return np.asarray(low + span * np.array(targeted))

    def _compute_means(self, plug_in: Array, correction: Array) -> Array:
        return plug_in


def attach_debiased_means(
    problem: EffectProblem,
    means: list[list[ScenarioMeans]],
    is_biased: Callable[[Learner, Target], bool],
) -> list[list[ScenarioMeans]]:
    """Give each of `means` the aipw means of the same learner and target."""
    debiased = Aipw().estimate(problem, AnalysisOutput())
    return [
        [
            attrs.evolve(
                own,
                debiased=attrs.evolve(aipw, row_values={}),
                is_biased=is_biased(learner.plugin, target),
                failure=own.failure or aipw.failure,
            )
            for target, own, aipw in zip(problem.targets, *pair, strict=True)
        ]
        for learner, *pair in zip(problem.learners, means, debiased, strict=True)
    ]


def _compute_expected_variances(
    average: _RepeatEstimate, observed: ObservedOutcomes, is_risk: bool
) -> Array:
    """Return the variance of the corrections, with each squared residual at its expectation.

    With poor overlap or few events, a few rows carry the variance, and their residuals are
    usually smaller than expected.

    The outcome model describes the population, and a survey may sample by outcome. So the
    expected squares are totalled over the population, and then multiplied by the sampling weight
    that the observed residuals have on average.
    """
    weights = (average.weights > 0) * average.scales
    squares = (observed.y - average.predicted) ** 2
    if is_risk:
        variances = average.initial * (1 - average.initial)
    else:
        variances = np.average(squares, axis=1, weights=weights * average.tilt, keepdims=True)
    # The constant makes a scenario's rows count alike if all its residuals are 0.
    contributions = weights * observed.censoring_weights * (squares + 1e-100)
    mean_scales = contributions @ average.scales / contributions.sum(axis=1).clip(1e-300)
    return np.asarray((average.weights**2 * variances) @ average.scales * mean_scales)
