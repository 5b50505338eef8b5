"""Low-rank smooths along a numeric covariate, and their significance tests."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Index
from heldout.stats.batches import compute_stacked_products
from heldout.stats.multiplicity import combine_simes
from heldout.stats.rows import Rows
from heldout.stats.significance import (
    TestResult,
    add_wald_tests,
    adjust_terms,
    run_score_tests,
    whiten_terms,
)
from heldout.stats.splines import build_curvature_penalty, build_natural_spline

_KNOT_RANKS = np.linspace(0, 1, 5)
_GRID_SIZE = 41
_PENALTIES = np.logspace(-3, 4, 29)[:, None]
# Tests of a line, of one bend and of all terms are combined by Simes's rule.
_TERM_COUNTS = (1, 2, 4)


class DriftCurve(NamedTuple):
    """A smooth on the grid of its `Smoother`, and the p-value of the test that it is flat."""

    fitted: Array
    se: Array
    p: float

    def find_peak(self) -> TestResult:
        index = np.abs(self.fitted).argmax()
        return TestResult(abs(self.fitted[index]), self.se[index], self.p)


@attrs.frozen(eq=False)
class _RankBasis:
    """The part of a `Smoother` that depends only on the `proportions` of the distinct values."""

    proportions: Array
    grid: Index
    terms: Array
    roughness: Array

    @classmethod
    def from_proportions(cls, proportions: Array) -> Self:
        rank = np.cumsum(proportions) - proportions / 2
        rank = (rank - rank[0]) / (rank[-1] - rank[0])
        # Ties leave gaps in the ranks, and knots within a gap would make the basis singular.
        knots = np.unique([rank[np.abs(rank - target).argmin()] for target in _KNOT_RANKS])
        basis, penalty = build_natural_spline(rank, knots), build_curvature_penalty(knots)
        curves = np.linalg.eigh(penalty)[1][:, 2:]
        rotation = np.column_stack([np.ones(len(knots)), knots, curves])
        triangle = np.linalg.qr(basis @ rotation * np.sqrt(proportions)[:, None], "r")
        rotation = rotation @ np.linalg.inv(triangle)
        roughness = np.diag(rotation.T @ penalty @ rotation).clip(0)
        grid = np.unique(np.searchsorted(rank, np.linspace(0, 1, _GRID_SIZE)))
        return cls(proportions, grid, basis @ rotation, roughness / roughness[2])


@attrs.frozen(eq=False)
class Smoother:
    """Splines of covariates' ranks, so that an outlying value cannot dominate a test.

    The first axis of each field is the covariate, and each method returns a curve for each.

    Attributes:
        grid: Values of the covariate, from its minimum to its maximum.
        cumulative: The proportion of the weight at or below each value of `grid`.
        terms: Shape (covariates, rows, 3 to 5): a constant, a line, then curves of increasing
            roughness. They are orthonormal under the rows' normalized weights. Heavy ties leave
            fewer curves.
        grid_terms: The same terms at the grid.
        roughness: The penalty on each term.
    """

    grid: Array
    cumulative: Array
    terms: Array
    grid_terms: Array
    roughness: Array

    @classmethod
    def from_covariates(
        cls, covariates: Sequence[Array], weights: Array
    ) -> list[tuple[list[int], Self]]:
        """Return a smoother for each shape of basis, with the indices of its `covariates`."""
        by_shape, basis = defaultdict(list), None
        for index, x in enumerate(covariates):
            values, inverse = np.unique(x, return_inverse=True)
            proportions = np.bincount(inverse, weights) / weights.sum()
            # Without ties or weights, all covariates have the same ranks.
            if basis is None or not np.array_equal(proportions, basis.proportions):
                basis = _RankBasis.from_proportions(proportions)
            grid, terms = basis.grid, basis.terms
            fields = values[grid], proportions.cumsum()[grid], terms.T.take(inverse, axis=1)
            by_shape[len(grid), terms.shape[1]].append(
                (index, *fields, terms[grid], basis.roughness)
            )
        smoothers = []
        for members in by_shape.values():
            indices, grids, cumulative, transposed, *rest = map(
                np.array, zip(*members, strict=True)
            )
            smoothers.append((indices.tolist(), cls(grids, cumulative, transposed.mT, *rest)))
        return smoothers

    def smooth_values(self, rows: Rows, values: Array) -> list[DriftCurve]:
        """Smooth one value a row, with F tests."""
        p_values = [_run_f_tests(rows, terms, values) for terms in _list_tested_terms(self.terms)]
        return _list_curves(*self._fit_penalized(rows, values), p_values)

    def smooth_risk_errors(self, rows: Rows, p: Array) -> list[DriftCurve]:
        """Smooth y - p, with score tests. `p` is the prediction after intercept recalibration."""
        p_values = _test_log_odds_terms(rows, self.terms, p, self.terms[..., :1])
        return _list_curves(*self._fit_penalized(rows, rows.error), p_values)

    def smooth_slope(
        self, rows: Rows, log_odds: Array, p: Array, slope_drift: float
    ) -> list[DriftCurve]:
        """Smooth the calibration slope minus 1, by one scoring step from the overall line.

        Args:
            log_odds: The centred predicted log odds.
            p: The overall line's fitted values.
            slope_drift: Its slope minus 1.
        """
        count, weights = self.terms.shape[2], rows.weights.matrix[0]
        terms = np.concatenate([self.terms.mT, self.terms.mT * log_odds], axis=1).mT
        # The first term is constant, so the first slope term is the overall slope's.
        p_values = _test_log_odds_terms(rows, terms[..., count:], p, terms[..., : count + 1])
        information = compute_stacked_products(terms, weights * p * (1 - p), terms)
        penalties = information * np.eye(2 * count) * np.tile(self.roughness, 2)[:, None]
        inverse = np.linalg.pinv(information + penalties, hermitian=True)
        errors = weights * (rows.y - p)
        covariance = information if rows.independent else _estimate_covariances(rows, terms, errors)
        to_grid = self.grid_terms @ inverse[:, count:]
        fitted = slope_drift + np.matvec(to_grid, errors @ terms)
        return _list_curves(fitted, _compute_se(to_grid, covariance), p_values)

    def _fit_penalized(self, rows: Rows, values: Array) -> tuple[Array, Array]:
        """Return each fit and its se, with the penalty that maximises the marginal likelihood."""
        proportions = rows.weights.matrix[0] / rows.weights.total[0]
        coefficients = (proportions * values) @ self.terms
        residuals = proportions * (values - np.matvec(self.terms, coefficients))
        covariance = _estimate_covariances(rows, self.terms, residuals)
        candidates = _PENALTIES * self.roughness[:, None, 2:]
        shrinkage = candidates / (1 + candidates)
        signal = coefficients**2 / np.maximum(np.linalg.diagonal(covariance), 1e-300)
        criteria = (signal[:, None, 2:] * shrinkage - np.log(shrinkage)).sum(axis=2)
        penalties = _PENALTIES[criteria.argmin(axis=1)] * self.roughness
        to_grid = self.grid_terms / (1 + penalties[:, None])
        return np.matvec(to_grid, coefficients), _compute_se(to_grid, covariance)


def _list_curves(fitted: Array, se: Array, p_values: Sequence[Array]) -> list[DriftCurve]:
    combined = combine_simes(np.column_stack(p_values)).tolist()
    return list(map(DriftCurve, fitted, se, combined, strict=True))


def _estimate_covariances(rows: Rows, terms: Array, errors: Array) -> Array:
    return np.array(list(map(rows.design.estimate_covariance, terms * errors[..., None])))


def _list_tested_terms(terms: Array) -> list[Array]:
    """Return the nested sets of terms, without the constant, that Simes's rule combines."""
    counts = sorted({min(k, terms.shape[2] - 1) for k in _TERM_COUNTS})
    return [terms[..., 1 : k + 1] for k in counts]


def _run_f_tests(rows: Rows, terms: Array, values: Array) -> Array:
    """Test the regression of `values` on each set of centred `terms`, by its largest p-value.

    If few rows determine a term, heavy-tailed values such as squared z-scores give the statistic a
    heavier tail than F. So it is also referred to the degrees of freedom that match its variance.
    With weights or clusters, a design-based Wald test is made too.
    """
    weights = rows.weights.matrix[0] * len(rows) / rows.weights.total[0]
    centred = values - rows.weights.mean(values)
    if not (variance := float(rows.weights.mean(centred**2)[0])) > 0:
        return np.full(len(terms), np.nan)
    directions, retained = whiten_terms(terms, weights**2)
    directions *= weights[:, None]
    k = np.where(retained.any(axis=1), retained.sum(axis=1), np.nan)
    df, explained = len(rows) - k - 1, np.square(centred @ directions).sum(axis=1)
    unexplained = np.maximum(len(rows) * variance - explained, 1e-12 * variance)
    statistics = explained / k / (unexplained / df)
    leverage = np.square(directions).sum(axis=2)
    excess_kurtosis = float(rows.weights.mean((centred**2 / variance) ** 2)[0]) - 3
    excess = excess_kurtosis * (np.vecdot(leverage, leverage) - k**2 / len(rows))
    scales = 1, np.maximum(1 + excess / (2 * k), 1.0)
    p_values = np.maximum(*(scipy.special.fdtrc(k / s, df / s, statistics) for s in scales))
    return add_wald_tests(p_values, [rows], directions, retained, centred[None])


def _test_log_odds_terms(rows: Rows, terms: Array, p: Array, nuisance: Array) -> list[Array]:
    adjusted = adjust_terms(terms, nuisance, rows.weights.matrix[0], p)
    return [run_score_tests([rows], [p], tested) for tested in _list_tested_terms(adjusted)]


def _compute_se(to_grid: Array, covariance: Array) -> Array:
    return np.asarray(np.sqrt(np.maximum(np.vecdot(to_grid @ covariance, to_grid), 0)))
