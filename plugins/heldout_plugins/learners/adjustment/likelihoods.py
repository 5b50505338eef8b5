"""Log likelihoods with their derivatives, for a batch of bootstrap replicates at once."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heldout import Array, Index, Sample
from heldout_plugins.learners.risk_sets import RiskSets, compute_hazard_ratios, split_strata


class Evaluation(NamedTuple):
    """The log likelihood, score and information of each replicate."""

    values: Array
    scores: Array
    information: Array


class BatchLikelihood(abc.ABC):
    """The likelihood of one linear predictor, in a sample whose counts are all 1.

    Attributes:
        order: The sample's row indices, in the order of every per-row argument.
        has_intercept: Whether the likelihood depends on a constant in the linear predictor.
        strata: The indices in `order` of each stratum's rows. Empty if there is one stratum.
    """

    has_intercept = True
    strata: Sequence[Index] = ()

    def __init__(self, sample: Sample, offset: Array, order: Index | None = None) -> None:
        self.order = np.arange(len(sample)) if order is None else order
        self._offset = offset[self.order]
        self._y, self._weights = sample.y[self.order], sample.case_weights[self.order]

    @abc.abstractmethod
    def evaluate(self, predictors: Array, counts: Index, columns: Array) -> Evaluation:
        """Evaluate the likelihood, and its derivatives in the coefficients of `columns`.

        Args:
            predictors: The linear predictors without the offset, shape (replicates, rows).
            counts: How many times each replicate holds each row, in the same shape.
            columns: The transposed design, shape (1 or replicates, k, rows).
        """


def _evaluate_rows(values: Array, residuals: Array, variances: Array, columns: Array) -> Evaluation:
    information = (columns * variances[:, None]) @ columns.mT
    return Evaluation(values, np.matvec(columns, residuals), information)


class BinomialLikelihood(BatchLikelihood):
    def evaluate(self, predictors: Array, counts: Index, columns: Array) -> Evaluation:
        odds = compute_hazard_ratios(predictors + self._offset)
        weights, totals = counts * self._weights, 1 + odds
        p = odds / totals
        values = np.vecdot(weights, np.log(np.where(self._y == 1, p, 1 / totals)))
        return _evaluate_rows(values, weights * (self._y - p), weights * p / totals, columns)


class NormalLikelihood(BatchLikelihood):
    """The variance is profiled out. The derivatives hold it fixed, so one Newton step suffices."""

    def evaluate(self, predictors: Array, counts: Index, columns: Array) -> Evaluation:
        weights, residuals = counts * self._weights, self._y - self._offset - predictors
        totals = weights.sum(axis=1)
        variances = (np.vecdot(weights, residuals**2) / totals).clip(1e-16 * self._y.var() + 1e-99)
        weights /= variances[:, None]
        values = -totals / 2 * np.log(variances)
        return _evaluate_rows(values, weights * residuals, weights, columns)


class PartialLikelihood(BatchLikelihood):
    """The likelihood of `RiskSets`, in which each replicate has its own numbers of tied events."""

    has_intercept = False

    def __init__(
        self, sample: Sample, offset: Array, cause: int, rows: Index | None = None
    ) -> None:
        self._sets = RiskSets(sample, cause, rows)
        super().__init__(sample, offset, self._sets.order)
        self._is_event = self._y == cause

    def evaluate(self, predictors: Array, counts: Index, columns: Array) -> Evaluation:
        ratios, weights = compute_hazard_ratios(predictors + self._offset), counts * self._weights
        risks, observed = weights * ratios, weights * self._is_event
        # Efron's method has a term for each event. `cells` is its replicate and time, flattened.
        tie_counts = self._sum_rows(counts)[1].ravel()
        cells = np.arange(len(tie_counts)).repeat(tie_counts)
        ranks = np.arange(len(cells)) - (tie_counts.cumsum() - tie_counts)[cells]
        fractions = ranks / tie_counts[cells]
        term_weights = self._sum_rows(weights)[1].ravel()[cells] / tie_counts[cells]
        at_risk, tied = self._sum_rows(risks)
        denominators = at_risk.ravel()[cells] - fractions * tied.ravel()[cells]

        def sum_terms(terms: Array) -> Array:
            return np.bincount(cells, terms, at_risk.size).reshape(at_risk.shape)

        values = np.vecdot(observed, np.log(ratios))
        values -= sum_terms(term_weights * np.log(denominators)).sum(axis=1)
        hazards, groups = term_weights / denominators, self._sets.row_groups
        totals = np.cumulative_sum(sum_terms(hazards)[:, ::-1], axis=1, include_initial=True)
        expected = totals[:, ::-1][:, groups].astype(np.float64, copy=False)
        expected[:, self._is_event] -= sum_terms(hazards * fractions)[:, groups[self._is_event]]
        expected *= risks
        result = _evaluate_rows(values, observed - expected, expected, columns)
        # A term's mean is (whole - fraction * part) / denominator. Its square is expanded.
        whole, part = self._sum_rows(columns * risks[:, None])
        a, b, c = (sum_terms(hazards / denominators * fractions**p)[:, None] for p in range(3))
        squared_means = (a * whole - b * part) @ whole.mT + (c * part - b * whole) @ part.mT
        return result._replace(information=result.information - squared_means)

    def _sum_rows[T: (Array, Index)](self, values: T) -> tuple[T, T]:
        """Sum the last axis over each event time's risk set, and over its events."""
        sums = np.cumulative_sum(values, axis=-1, include_initial=True)
        whole = sums.take(self._sets.stops, axis=-1)
        return whole, whole - sums.take(self._sets.starts, axis=-1)


class _SummedLikelihood(BatchLikelihood):
    """The sum of the strata's partial likelihoods. Its `order` does not depend on the strata."""

    has_intercept = False

    def __init__(self, sample: Sample, offset: Array, cause: int, strata: Sequence[Index]) -> None:
        super().__init__(sample, offset)
        self._parts = [PartialLikelihood(sample, offset, cause, rows) for rows in strata]
        self.strata = strata

    def evaluate(self, predictors: Array, counts: Index, columns: Array) -> Evaluation:
        parts = (
            part.evaluate(
                predictors[:, part.order], counts[:, part.order], columns[..., part.order]
            )
            for part in self._parts
        )
        return Evaluation(*(np.sum(values, axis=0) for values in zip(*parts, strict=True)))


def build_partial_likelihood(
    sample: Sample, offset: Array, cause: int, strata: Index
) -> BatchLikelihood:
    """Return Cox's likelihood of `cause`, where `strata` has a code for each row."""
    if len(groups := split_strata(strata)) == 1:
        return PartialLikelihood(sample, offset, cause)
    return _SummedLikelihood(sample, offset, cause, groups)
