"""Low-rank smooths along a numeric covariate, and their significance tests."""

from typing import NamedTuple, Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array
from heldout.stats.linalg import compute_row_products, compute_weighted_gram
from heldout.stats.multiplicity import combine_simes
from heldout.stats.rows import Rows
from heldout.stats.significance import TestResult, orthonormal, run_score_test, run_wald_test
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
class Smoother:
    """Splines of a covariate's rank, so that an outlying value cannot dominate a test.

    Attributes:
        grid: Values of the covariate, from its minimum to its maximum.
        cumulative: The proportion of the weight at or below each value of `grid`.
        terms: Shape (rows, 3 to 5): a constant, a line, then curves of increasing roughness. They
            are orthonormal under the rows' normalized weights. Heavy ties leave fewer curves.
        grid_terms: The same terms at the grid.
        roughness: The penalty on each term.
    """

    grid: Array
    cumulative: Array
    terms: Array
    grid_terms: Array
    roughness: Array

    @classmethod
    def from_covariate(cls, x: Array, weights: Array) -> Self:
        values, inverse = np.unique(x, return_inverse=True)
        proportions = np.bincount(inverse, weights) / weights.sum()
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
        terms = basis @ rotation
        return cls(
            values[grid],
            np.cumsum(proportions)[grid],
            terms[inverse],
            terms[grid],
            roughness / roughness[2],
        )

    def smooth_values(self, rows: Rows, values: Array) -> DriftCurve:
        """Smooth one value a row, with F tests."""
        p_values = [_run_f_test(rows, terms, values) for terms in _list_tested_terms(self.terms)]
        return DriftCurve(*self._fit_penalized(rows, values), combine_simes(np.array(p_values)))

    def smooth_risk_errors(self, rows: Rows, p: Array) -> DriftCurve:
        """Smooth y - p, with score tests. `p` is the prediction after intercept recalibration."""
        p_value = _test_log_odds_terms(rows, self.terms, p, self.terms[:, :1])
        return DriftCurve(*self._fit_penalized(rows, rows.error), p_value)

    def smooth_slope(self, rows: Rows, log_odds: Array, p: Array, tilt: float) -> DriftCurve:
        """Smooth the calibration slope minus 1, by one scoring step from the overall line.

        Args:
            log_odds: The centred predicted log odds.
            p: The overall line's fitted values.
            tilt: Its slope minus 1.
        """
        slope_terms = self.terms * log_odds[:, None]
        p_value = _test_log_odds_terms(
            rows, slope_terms, p, np.column_stack([self.terms, log_odds])
        )
        weights, terms = rows.weights.matrix[0], np.hstack([self.terms, slope_terms])
        information = compute_weighted_gram(terms, weights * p * (1 - p))
        penalty = np.tile(self.roughness, 2) * np.diag(information)
        inverse = np.linalg.pinv(information + np.diag(penalty), hermitian=True)
        scores = terms * (weights * (rows.y - p))[:, None]
        covariance = information if rows.independent else rows.design.estimate_covariance(scores)
        to_grid = self.grid_terms @ inverse[len(self.roughness) :]
        fitted = tilt + to_grid @ scores.sum(axis=0)
        return DriftCurve(fitted, _compute_se(to_grid, covariance), p_value)

    def _fit_penalized(self, rows: Rows, values: Array) -> tuple[Array, Array]:
        """Return the fit and its se, with the penalty that maximises the marginal likelihood."""
        proportions = rows.weights.matrix[0] / rows.weights.total[0]
        coefficients = (proportions * values) @ self.terms
        residuals = proportions * (values - self.terms @ coefficients)
        covariance = rows.design.estimate_covariance(self.terms * residuals[:, None])
        shrinkage = (_PENALTIES * self.roughness / (1 + _PENALTIES * self.roughness))[:, 2:]
        signal = (coefficients**2 / np.maximum(np.diag(covariance), 1e-300))[2:]
        penalty = _PENALTIES[(signal * shrinkage - np.log(shrinkage)).sum(axis=1).argmin()]
        to_grid = self.grid_terms / (1 + penalty * self.roughness)
        return to_grid @ coefficients, _compute_se(to_grid, covariance)


def _list_tested_terms(terms: Array) -> list[Array]:
    """Return the nested sets of terms, without the constant, that Simes's rule combines."""
    return [terms[:, 1 : k + 1] for k in sorted({min(k, terms.shape[1] - 1) for k in _TERM_COUNTS})]


def _run_f_test(rows: Rows, terms: Array, values: Array) -> float:
    """Test the regression of `values` on the centred `terms`, and return the largest p-value.

    If few rows determine a term, heavy-tailed values such as squared z-scores give the statistic a
    heavier tail than F. So it is also referred to the degrees of freedom that match its variance.
    With weights or clusters, a design-based Wald test is made too.
    """
    weights = rows.weights.matrix[0] * len(rows) / rows.weights.total[0]
    centred = values - rows.weights.mean(values)
    directions = orthonormal(terms, weights**2) * weights[:, None]
    k, squares = directions.shape[1], centred**2
    df, variance = len(rows) - k - 1, float(rows.weights.mean(squares)[0])
    if k == 0 or not variance > 0:
        return np.nan
    explained = float(np.sum((centred @ directions) ** 2))
    statistic = explained / k / (max(len(rows) * variance - explained, 1e-12 * variance) / df)
    leverage = compute_row_products(directions, np.eye(k), directions)
    excess_kurtosis = float(rows.weights.mean((squares / variance) ** 2)[0]) - 3
    inflation = max(1 + excess_kurtosis * (leverage @ leverage - k**2 / len(rows)) / (2 * k), 1.0)
    tails = [scipy.special.fdtrc(k / scale, df / scale, statistic) for scale in (1, inflation)]
    if not rows.independent:
        tails.append(run_wald_test(rows, directions * centred[:, None]))
    return float(np.max(tails))


def _test_log_odds_terms(rows: Rows, terms: Array, p: Array, nuisance: Array) -> float:
    p_values = [run_score_test(rows, tested, p, nuisance) for tested in _list_tested_terms(terms)]
    return combine_simes(np.array(p_values))


def _compute_se(to_grid: Array, covariance: Array) -> Array:
    return np.sqrt(compute_row_products(to_grid, covariance, to_grid).clip(0))
