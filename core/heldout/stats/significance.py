"""Goodness-of-fit tests on held-out rows.

Each test is exact, or nearly so, for independent rows, and uses the effective sample size under
sampling or censoring weights. With weights or clusters a design-based test is also run, and the
larger p-value is reported: the first test ignores clusters, and the second is unreliable for
small counts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from heldout.arrays import Array, Mask
from heldout.stats.batches import compute_stacked_products, stack_padded
from heldout.stats.rows import Rows

# A count with a smaller variance is tested against its exact distribution.
_MAX_EXACT_COUNT_VARIANCE = 100
_MIN_VARIANCE = 1e-7
_MAX_SPECTRUM_CELLS = 2**12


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
    if nuisance is not None:
        terms = adjust_terms(terms, nuisance, rows.weights.matrix[0], p)
    return float(run_score_tests([rows], [p], terms[None])[0])


def adjust_terms(terms: Array, nuisance: Array, weights: Array, p: Array) -> Array:
    """Remove from `terms` what `nuisance` explains in a logistic model. Each may be a stack."""
    information = weights * np.maximum(p * (1 - p), _MIN_VARIANCE)
    basis, _ = whiten_terms(nuisance, information)
    return np.asarray(terms.mT - compute_stacked_products(terms, information, basis) @ basis.mT).mT


def run_score_tests(parts: Sequence[Rows], probabilities: Sequence[Array], terms: Array) -> Array:
    """Apply `run_score_test` to a stack of adjusted `terms`, shape (tests, rows, k).

    `parts` and their `probabilities` have one entry for each test, or one for all tests. The terms
    of a shorter part are padded with finite values.
    """
    weights = stack_padded([rows.weights.matrix[0] for rows in parts])
    p = stack_padded(probabilities)
    variance = np.maximum(p * (1 - p), _MIN_VARIANCE)
    null_variances = [
        _compute_null_variances(rows, p[index, : len(rows)], variance[index, : len(rows)])
        for index, rows in enumerate(parts)
    ]
    directions, retained = whiten_terms(terms, stack_padded(null_variances))
    directions *= weights[..., None]
    errors = stack_padded([rows.y for rows in parts]) - p
    k = np.where(retained.any(axis=1), retained.sum(axis=1), np.nan)
    statistics = np.square(np.vecmat(errors, directions)).sum(axis=1)
    leverage = np.square(directions).sum(axis=2)
    excess = np.vecdot(variance * (1 - 6 * variance), leverage**2)
    scales = 1, np.maximum(1 + excess / (2 * k), 1.0)
    p_values = np.maximum(*(scipy.special.chdtrc(k / s, statistics / s) for s in scales))
    return add_wald_tests(p_values, parts, directions, retained, errors)


def add_wald_tests(
    p_values: Array, parts: Sequence[Rows], directions: Array, retained: Mask, errors: Array
) -> Array:
    """Raise each of `p_values` to that of its design-based test, unless its rows are independent.

    `directions` and `retained` are as from `whiten_terms`. `parts` and their `errors` have one
    entry for each test, or one for all tests.
    """
    has_design = [not rows.independent for rows in parts]
    for index in np.flatnonzero(~np.isnan(p_values) & has_design).tolist():
        rows, part_errors = parts[index % len(parts)], errors[index % len(parts)]
        contributions = (directions[index][:, retained[index]] * part_errors[:, None])[: len(rows)]
        p_values[index] = np.maximum(p_values[index], run_wald_test(rows, contributions))
    return p_values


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
    basis, retained = whiten_terms(terms, weights)
    return basis[:, retained]


def whiten_terms(terms: Array, weights: Array) -> tuple[Array, Mask]:
    """As `orthonormal`, for a stack of `terms`. Return the bases, and their nonzero columns."""
    variances, directions = np.linalg.eigh(compute_stacked_products(terms, weights, terms))
    retained = variances > 1e-10 * np.maximum(variances[..., -1], weights.sum(axis=-1))[..., None]
    rotation = directions / np.sqrt(np.where(retained, variances, np.inf))[..., None, :]
    return (rotation.mT @ terms.mT).mT, retained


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
    """Compute the probability of each event count by FFT convolution, pairwise for many rows."""
    pmfs = np.zeros((size := 2 ** (len(p) - 1).bit_length(), 2))
    pmfs[: len(p), 1] = p
    pmfs[:, 0] = 1 - pmfs[:, 1]
    while len(pmfs) > 1:
        count = len(pmfs) if len(pmfs) * size <= _MAX_SPECTRUM_CELLS else 2
        degree = count * (pmfs.shape[1] - 1)
        length = scipy.fft.next_fast_len(degree + 1, real=True)
        spectra = np.fft.rfft(pmfs, length).reshape(-1, count, length // 2 + 1)
        pmfs = np.fft.irfft(spectra.prod(axis=1), length)[:, : degree + 1]
    return np.asarray(np.maximum(pmfs[0], 0))
