"""Cross-fitted AIPW and TMLE, with intervals from the influence function."""

import abc
from typing import NamedTuple

import numpy as np
import scipy

from heldout.analyses.effects.estimator import EffectProblem, Estimator, ScenarioMeans
from heldout.analyses.effects.nuisance import (
    CrossFitRepeat,
    NuisanceFit,
    Propensity,
    fit_nuisance_models,
)
from heldout.analyses.effects.observed import ObservedOutcomes, observe_outcomes
from heldout.analyses.effects.overlap import build_overlap_tables
from heldout.analyses.effects.targets import Target
from heldout.analyses.output import AnalysisOutput
from heldout.arrays import Array
from heldout.data.sample import Sample
from heldout.stats.logistic import LogisticProblem


class _RepeatEstimate(NamedTuple):
    """The scenario means of one repeat, and the terms of their covariance.

    Attributes:
        means: Shape (2,).
        initial: The out-of-fold predictions, shape (2, rows).
        predicted: The same after the estimator's update.
        inverse_weights: The inverse propensities, without censoring weights, shape (2, rows).
        corrections: The weighted residuals, shape (2, rows).
        model_covariance: What training the outcome model adds to the covariance of `means`.
    """

    means: Array
    initial: Array
    predicted: Array
    inverse_weights: Array
    corrections: Array
    model_covariance: Array


class _DoublyRobust(Estimator):
    needs_propensities = True

    def estimate(self, problem: EffectProblem, record: AnalysisOutput) -> list[list[ScenarioMeans]]:
        fits = problem.compute_once(fit_nuisance_models)
        if fit := next((fit for fit in fits if isinstance(fit, NuisanceFit)), None):
            covariates = problem.exposure.build_propensity_sample(problem.cohort.sample)
            propensity = Propensity.average([repeat.propensity for repeat in fit.repeats])
            record.tables |= build_overlap_tables(covariates, propensity)
        return [
            [
                self._estimate_means(problem, target, fit) if isinstance(fit, NuisanceFit) else fit
                for target in problem.targets
            ]
            for fit in fits
        ]

    def _estimate_means(
        self, problem: EffectProblem, target: Target, fit: NuisanceFit
    ) -> ScenarioMeans:
        sample, observed = problem.cohort.sample, problem.compute_once(observe_outcomes, target)
        if reason := observed.describe_undefined():
            return ScenarioMeans(notes=(reason,))
        weights = sample.case_weights[target.indices]
        proportions = weights / weights.sum()
        estimates = [
            self._estimate_repeat(repeat, target, observed, proportions) for repeat in fit.repeats
        ]
        # The estimate is the repeats' average, so its influence values are their average too.
        average = _RepeatEstimate(
            *(np.mean(terms, axis=0) for terms in zip(*estimates, strict=True))
        )
        spread = np.cov([estimate.means for estimate in estimates], rowvar=False, ddof=0)
        covariance = (
            _estimate_sampling_covariance(average, observed, proportions, sample, target)
            + average.model_covariance
            + spread / max(len(estimates) - 1, 1)
        )
        return ScenarioMeans(average.means, fit.notes, covariance=covariance)

    def _estimate_repeat(
        self, repeat: CrossFitRepeat, target: Target, observed: ObservedOutcomes, proportions: Array
    ) -> _RepeatEstimate:
        rows = target.indices
        by_model = np.array([p[target.horizon_index][:, rows] for p in repeat.predictions])
        inverse_weights = repeat.propensity.inverse_weights[:, rows]
        weights = inverse_weights * observed.censoring_weights
        initial = by_model[repeat.fold[rows], :, np.arange(len(rows))].T
        predicted = self._update_predictions(observed.y, initial, weights * proportions)
        corrections = weights * (observed.y - predicted)
        means = self._select_terms(predicted, predicted + corrections) @ proportions
        # The estimate depends on the outcome model through this sum, which is near 0 for any model
        # only if the propensities are right. The folds' models give its jackknife covariance.
        sums = (by_model * (1 - weights)) @ proportions
        model_covariance = (len(sums) - 1) * np.cov(sums, rowvar=False, ddof=0)
        return _RepeatEstimate(
            means, initial, predicted, inverse_weights, corrections, model_covariance
        )

    @abc.abstractmethod
    def _update_predictions(self, y: Array, predicted: Array, weights: Array) -> Array: ...

    @abc.abstractmethod
    def _select_terms(self, predicted: Array, corrected: Array) -> Array:
        """Return the values whose weighted averages are the estimates."""


class Aipw(_DoublyRobust):
    """Adds the inverse-probability-weighted residuals to the predictions."""

    name = "aipw"
    description = "cross-fitted augmented inverse probability weighting"
    marker = "s"

    def _update_predictions(self, y: Array, predicted: Array, weights: Array) -> Array:
        return predicted

    def _select_terms(self, predicted: Array, corrected: Array) -> Array:
        return corrected


class Tmle(_DoublyRobust):
    """Shifts each scenario's log odds until its weighted residuals sum to zero."""

    name = "tmle"
    description = "cross-fitted targeted maximum likelihood"
    marker = "^"

    def _update_predictions(self, y: Array, predicted: Array, weights: Array) -> Array:
        low, span = y.min(), np.ptp(y)
        if span == 0:  # a subgroup with no events
            return np.full_like(predicted, low)
        offsets = scipy.special.logit(((predicted - low) / span).clip(1e-4, 1 - 1e-4))
        targeted = []
        for offset, scenario_weights in zip(offsets, weights, strict=True):
            problem = LogisticProblem(np.ones((1, len(y))), offset, (y - low) / span)
            targeted.append(problem.predict_probabilities(problem.fit(scenario_weights[None]))[0])
        return np.asarray(low + span * np.array(targeted))

    def _select_terms(self, predicted: Array, corrected: Array) -> Array:
        return predicted


def _estimate_sampling_covariance(
    average: _RepeatEstimate,
    observed: ObservedOutcomes,
    proportions: Array,
    sample: Sample,
    target: Target,
) -> Array:
    """Return the covariance of the influence values, with a model-based floor on each variance.

    With poor overlap or few events, a few rows carry the variance, and their residuals are
    usually smaller than expected. The floor replaces each squared residual by its expectation.
    """
    contributions = average.corrections * proportions
    influence = (average.predicted - average.means[:, None]) * proportions + contributions
    censoring = observed.compute_censoring_influence(contributions)
    covariance = sample.design.take(target.indices).estimate_covariance((influence + censoring).T)
    if sample.outcome.event is None:
        is_member = average.inverse_weights > 0
        squares = is_member * (observed.y - average.initial) ** 2
        variances = (squares @ proportions / (is_member @ proportions))[:, None]
    else:
        variances = average.initial * (1 - average.initial)
    expected = ((average.inverse_weights * proportions) ** 2 * variances).sum(axis=1)
    shortfall = expected - ((contributions + censoring) ** 2).sum(axis=1)
    return np.asarray(covariance + np.diag(shortfall.clip(0)))
