"""The loss of each outcome kind, as a function of scores on its link scale.

Scores have shape (fits, outputs, rows) and weights (fits, 1, rows), so one call serves the fits of
all the inner folds. A fit ignores the rows to which it gives weight 0.
"""

import abc
import copy
from typing import Self

import numpy as np
import scipy

from heldout import Array, Index, Sample
from heldout_plugins.learners.adaptive.models import HazardLink, Link
from heldout_plugins.learners.hazards import (
    ProportionalHazards,
    describe_absent_events,
    list_causes,
)
from heldout_plugins.learners.output_link import OutputLink
from heldout_plugins.learners.risk_sets import RiskSets, compute_hazard_ratios

_TINY = 1e-12


class Likelihood(abc.ABC):
    """A negative log likelihood.

    Attributes:
        null_scores: The scores of the model without predictors, shape (outputs, 1).
    """

    null_scores: Array

    @abc.abstractmethod
    def compute_loss(self, scores: Array, weights: Array) -> Array:
        """Return each fit's total loss."""

    @abc.abstractmethod
    def differentiate(self, scores: Array, weights: Array) -> tuple[Array, Array]:
        """Return the gradient, and a diagonal approximation to the Hessian."""

    @abc.abstractmethod
    def take(self, rows: Index) -> Self:
        """Return the likelihood of some rows, with the same outputs and scale."""

    @abc.abstractmethod
    def build_link(self, scores: Array) -> Link:
        """Return the map from scores to predictions, given scores of shape (outputs, rows)."""

    def estimate_dispersion[T: (float, Array)](self, mean_loss: T) -> T | float:
        """Return the factor by which the loss exceeds the negative log likelihood."""
        return 1.0


class _IndependentLikelihood(Likelihood):
    """A sum of one term for each row."""

    def __init__(self, sample: Sample) -> None:
        self._link, y = OutputLink.learn(sample)
        self._targets = y[None]
        if self._link.labels:
            self._targets = 1.0 * (y == np.arange(len(self._link.labels))[:, None])
        means = np.average(self._targets, axis=1, weights=sample.case_weights, keepdims=True)
        self.null_scores = self._apply_link(means)

    @abc.abstractmethod
    def _apply_link(self, means: Array) -> Array: ...

    def take(self, rows: Index) -> Self:
        part = copy.copy(self)
        part._targets = self._targets.take(rows, 1)
        return part

    def build_link(self, scores: Array) -> Link:
        return self._link


class _SquaredError(_IndependentLikelihood):
    """Half the squared error of the standardized outcome."""

    def _apply_link(self, means: Array) -> Array:
        return means

    def compute_loss(self, scores: Array, weights: Array) -> Array:
        return _sum_by_fit((scores - self._targets) ** 2, weights) / 2

    def differentiate(self, scores: Array, weights: Array) -> tuple[Array, Array]:
        return weights * (scores - self._targets), weights

    def estimate_dispersion[T: (float, Array)](self, mean_loss: T) -> T | float:
        return 2 * mean_loss + _TINY


class _Bernoulli(_IndependentLikelihood):
    def _apply_link(self, means: Array) -> Array:
        return np.asarray(scipy.special.logit(means.clip(_TINY, 1 - _TINY)))

    def compute_loss(self, scores: Array, weights: Array) -> Array:
        softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
        return _sum_by_fit(softplus - self._targets * scores, weights)

    def differentiate(self, scores: Array, weights: Array) -> tuple[Array, Array]:
        p = (1 + np.tanh(scores / 2)) / 2
        return weights * (p - self._targets), weights * p * (1 - p)


class _Multinomial(_IndependentLikelihood):
    def _apply_link(self, means: Array) -> Array:
        return np.log(means)

    def compute_loss(self, scores: Array, weights: Array) -> Array:
        return -_sum_by_fit(self._targets * scipy.special.log_softmax(scores, axis=1), weights)

    def differentiate(self, scores: Array, weights: Array) -> tuple[Array, Array]:
        p = scipy.special.softmax(scores, axis=1)
        return weights * (p - self._targets), weights * p * (1 - p)


class _PartialLikelihood(Likelihood):
    """Cox's, with one output for each cause. Breslow's rule for ties lets all fits share a sum."""

    def __init__(self, sample: Sample, causes: list[int] | None = None) -> None:
        assert sample.time is not None
        self._sample, self._causes = sample, causes or list_causes(sample)
        self._is_event = sample.y == np.array(self._causes)[:, None]
        self._order, sorted_times = np.argsort(sample.time), np.sort(sample.time)
        self._first = np.searchsorted(sorted_times, sample.time, side="left")
        self._last = np.searchsorted(sorted_times, sample.time, side="right") - 1
        self.null_scores = np.zeros((len(self._causes), 1))

    def compute_loss(self, scores: Array, weights: Array) -> Array:
        at_risk = self._sum_risk_sets(weights * compute_hazard_ratios(scores))
        return _sum_by_fit(self._is_event * (np.log(at_risk) - scores), weights)

    def differentiate(self, scores: Array, weights: Array) -> tuple[Array, Array]:
        risks, observed = weights * compute_hazard_ratios(scores), weights * self._is_event
        increments = observed / self._sum_risk_sets(risks)
        expected = risks * increments.take(self._order, -1).cumsum(-1).take(self._last, -1)
        return expected - observed, expected

    def take(self, rows: Index) -> Self:
        return type(self)(self._sample.take(rows), self._causes)

    def _sum_risk_sets(self, risks: Array) -> Array:
        totals = risks.take(self._order[::-1], -1).cumsum(-1).take(-1 - self._first, -1)
        return np.where(totals > 0, totals, 1.0)

    def build_link(self, scores: Array) -> Link:
        baselines = []
        for cause, log_ratios in zip(self._causes, scores, strict=True):
            risk_sets = RiskSets(self._sample, cause)
            likelihood = risk_sets.evaluate_likelihood(log_ratios[risk_sets.order])
            baselines.append(risk_sets.compute_baseline(likelihood))
        return HazardLink(
            ProportionalHazards.from_baselines(baselines),
            self._sample.outcome.horizons[0],
            describe_absent_events(self._sample),
        )


def create_likelihood(sample: Sample) -> Likelihood:
    """Return the likelihood of the sample's outcome kind."""
    classes: dict[str, type[_IndependentLikelihood | _PartialLikelihood]] = {
        "binary": _Bernoulli,
        "continuous": _SquaredError,
        "multiclass": _Multinomial,
        "survival": _PartialLikelihood,
    }
    return classes[sample.kind](sample)


def _sum_by_fit(losses: Array, weights: Array) -> Array:
    return np.asarray(np.vecdot(losses, weights).sum(axis=1))
