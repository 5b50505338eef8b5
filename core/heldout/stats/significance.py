"""Goodness-of-fit tests on held-out rows.

Each test is exact, or nearly so, for independent rows, and uses the effective sample size under
sampling or censoring weights. With weights or clusters a design-based test is also run, and the
larger p-value is reported: the first test ignores clusters, and the second is unreliable for
small counts.
"""

from typing import NamedTuple

import numpy as np
import scipy

from heldout.arrays import Array
from heldout.stats import linalg
from heldout.stats.rows import Rows

# A count with a smaller variance is tested against its exact distribution.
_MAX_EXACT_COUNT_VARIANCE = 100


class TestResult(NamedTuple):
    """The deviation from the value under a correct model, its standard error and p-value."""

    drift: float = np.nan
    se: float = np.nan
    p: float = np.nan


def compute_effective_size(weights: Array) -> float:
    """Compute Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights))


def run_mean_test(rows: Rows) -> TestResult:
    """Test that the mean z-score is 0, by a t test."""
    n, variance = _compute_size_and_variance(rows)
    if not variance > 0:
        return TestResult(float(rows.weights.mean(rows.z)[0]))
    mean, se = float(rows.weights.mean(rows.z)[0]), (variance / n) ** 0.5
    p = 2 * float(scipy.special.stdtr(n - 1, -abs(mean) / se))
    return _adjust_for_design(rows, rows.z, TestResult(mean, se, p))


def run_variance_test(rows: Rows) -> TestResult:
    """Test that the variance of the z-scores is 1, by a two-sided chi-square test."""
    n, variance = _compute_size_and_variance(rows)
    if not variance >= 0:
        return TestResult()
    upper = float(scipy.special.chdtrc(n - 1, (n - 1) * variance))
    lower = float(scipy.special.chdtr(n - 1, (n - 1) * variance))
    result = TestResult(variance - 1, variance * (2 / (n - 1)) ** 0.5, 2 * min(upper, lower))
    return _adjust_for_design(rows, (rows.z - rows.weights.mean(rows.z)) ** 2, result)


def run_count_test(rows: Rows, indicators: Array, probabilities: Array) -> TestResult:
    """Test the weighted mean of the 0/1 `indicators` against that of their `probabilities`."""
    weights = rows.weights.matrix[0] / rows.weights.total[0]
    observed, expected = float(weights @ indicators), float(weights @ probabilities)
    variances = _compute_null_variances(rows, probabilities, probabilities * (1 - probabilities))
    variance = float(variances.sum() / rows.weights.total[0] ** 2)
    if variance <= 0 or not 0 < expected < 1:
        return TestResult(observed - expected, 0.0, float(np.isclose(observed, expected)))
    is_small_count = variance * len(rows) ** 2 < _MAX_EXACT_COUNT_VARIANCE
    is_unweighted = rows.weights.sampling is None and np.ptp(weights) == 0
    if is_unweighted and np.ptp(probabilities) and is_small_count:
        pmf, count = _compute_poisson_binomial_pmf(probabilities), int(indicators.sum())
        tail = max(min(pmf[: count + 1].sum(), pmf[count:].sum()), 1e-15)
    else:  # the binomial with this mean and variance
        n = expected * (1 - expected) / variance
        successes, failures = n * observed, n * max(1 - observed, 0)
        upper = scipy.special.betainc(successes, failures + 1, expected) if successes else 1.0
        lower = scipy.special.betainc(failures, successes + 1, 1 - expected) if failures else 1.0
        tail = float(min(upper, lower))
    result = TestResult(observed - expected, variance**0.5, min(2 * float(tail), 1.0))
    return _adjust_for_design(rows, indicators - probabilities, result)


def run_score_test(rows: Rows, terms: Array, p: Array, nuisance: Array | None = None) -> float:
    """Run a score test for adding terms to the log odds of a binary prediction.

    With few events the statistic has a heavier tail than chi-square, so a scaled chi-square with
    the exact variance is also used. With weights or clusters, so is a design-based Wald test.

    Args:
        rows: The binary outcomes, their weights and the sampling design.
        terms: The terms to test, shape (rows, k).
        p: Probabilities under the null hypothesis, shape (rows,).
        nuisance: Terms already fitted in `p`, shape (rows, m), or None.

    Returns:
        The largest of the p-values. NaN if `terms` has rank zero after adjustment for `nuisance`,
        or if the design has fewer degrees of freedom than that rank.
    """
    weights, variance = rows.weights.matrix[0], np.maximum(p * (1 - p), 1e-7)
    if nuisance is not None:
        basis = orthonormal(nuisance, weights * variance)
        terms = terms - basis @ linalg.compute_weighted_product(basis, weights * variance, terms)
    directions = orthonormal(terms, _compute_null_variances(rows, p, variance)) * weights[:, None]
    k = directions.shape[1]
    if k == 0:
        return np.nan
    statistic = float(np.sum(((rows.y - p) @ directions) ** 2))
    leverage = linalg.compute_row_products(directions, np.eye(k), directions)
    inflation = max(1 + float(variance * (1 - 6 * variance) @ leverage**2) / (2 * k), 1.0)
    tails = [scipy.special.chdtrc(k / scale, statistic / scale) for scale in (1, inflation)]
    if not rows.independent:
        tails.append(run_wald_test(rows, directions * (rows.y - p)[:, None]))
    return float(np.max(tails))


def run_wald_test(rows: Rows, contributions: Array) -> float:
    """Return the design-based p-value for zero column totals of `contributions` (rows, k)."""
    k, df = contributions.shape[1], rows.design.df
    if df < k:
        return np.nan
    total, weights = contributions.sum(axis=0), rows.weights.matrix[0]
    covariance = rows.design.estimate_covariance(
        contributions - np.outer(weights / weights.sum(), total)
    )
    statistic = total @ np.linalg.pinv(covariance, hermitian=True) @ total
    return float(scipy.special.fdtrc(k, df - k + 1, max(statistic, 0) * (df - k + 1) / (df * k)))


def orthonormal(terms: Array, weights: Array) -> Array:
    """Return a basis for the column space of `terms` that is orthonormal under `weights`."""
    variances, directions = np.linalg.eigh(linalg.compute_weighted_gram(terms, weights))
    retained = variances > 1e-10 * max(variances[-1], weights.sum())
    return np.asarray(terms @ (directions[:, retained] / np.sqrt(variances[retained])))


def _compute_null_variances(rows: Rows, p: Array, variance: Array) -> Array:
    """Return the variance of each row's weight times y - p, where y has the variance `variance`.

    A censoring weight depends on the outcome, so it is replaced by its mean in each class.
    """
    if rows.follow_up is None:
        return np.asarray(rows.weights.matrix[0] ** 2 * variance)
    weights, unadjusted = rows.weights.matrix[0], rows.weights.unadjusted.matrix[0]
    factors = weights / unadjusted
    event, non_event = (
        np.average(factors, weights=members) if members.any() else factors.max()
        for members in (weights * rows.y, weights * (1 - rows.y))
    )
    return np.asarray(unadjusted**2 * variance * ((1 - p) * event + p * non_event))


def _compute_size_and_variance(rows: Rows) -> tuple[float, float]:
    with np.errstate(invalid="ignore"):
        variance = float(rows.weights.variance(rows.z)[0])
    return compute_effective_size(rows.weights.matrix[0]), variance


def _adjust_for_design(rows: Rows, values: Array, result: TestResult) -> TestResult:
    """Combine `result`, a test of the mean of `values`, with the design-based t test."""
    if rows.independent:
        return result
    if (df := rows.design.df) < 1:
        return TestResult(result.drift)
    weights = rows.weights.matrix[0] / rows.weights.total[0]
    se = rows.design.estimate_variance(weights * (values - weights @ values)) ** 0.5
    p = 2 * float(scipy.special.stdtr(df, -abs(result.drift) / max(se, 1e-300)))
    return TestResult(result.drift, max(result.se, se), max(result.p, p))


def _compute_poisson_binomial_pmf(p: Array) -> Array:
    """Compute the probability of each event count by pairwise FFT convolution."""
    padded = np.pad(p, (0, 2 ** (len(p) - 1).bit_length() - len(p)))
    pmfs = np.column_stack([1 - padded, padded])
    while len(pmfs) > 1:
        width = 2 * pmfs.shape[1] - 1
        spectra = np.fft.rfft(pmfs, 2 * width - 2)
        pmfs = np.fft.irfft(spectra[::2] * spectra[1::2])[:, :width]
    return np.asarray(pmfs[0].clip(0))
