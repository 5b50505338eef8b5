"""Predictive mean matching of type 1, from a Bayesian linear model with random intercepts."""

import numpy as np
import scipy

from heldout.arrays import Array, Index
from heldout.imputation.regression import PRIOR_PRECISION, Regression

_DONOR_COUNT = 5
_MIN_RESOLUTION = 1e-6
_MAX_MEAN = 2**28  # leaves room in a 64-bit key for the donor's index


def draw_donors(
    regression: Regression, gram: Array, target: int, rng: np.random.Generator
) -> Index:
    """Return a donor's index for each recipient of term `target`, shape (chains, recipients).

    `gram` is the Gram matrix of the donors, shape (chains, terms, terms).
    """
    donor_means, recipient_means, sigma = _predict_means(regression, gram, target, rng)
    # Means within about a standard error are tied. Otherwise, if the predictors explain nothing,
    # the draw moves every recipient beyond the donors' range, and all share the same five donors.
    resolution = np.maximum(sigma / np.sqrt(donor_means.shape[1]), _MIN_RESOLUTION)
    return match_means(
        _round_means(donor_means / resolution), _round_means(recipient_means / resolution), rng
    )


def match_means(donor_means: Index, recipient_means: Index, rng: np.random.Generator) -> Index:
    """Draw one of the nearest donors for each recipient. Both arrays have a row for each chain.

    Donors have Bayesian bootstrap weights. A draw of the coefficients alone leaves out the
    uncertainty about the donors' distribution, above all where their means are tied or sparse.
    """
    chain_count, donor_count = donor_means.shape
    window, index_bits = min(_DONOR_COUNT, donor_count), donor_count.bit_length()
    # Sorting keys that end in the donor's index is stable, and much faster than argsort.
    keys = (donor_means << index_bits) | np.arange(donor_count)
    keys.sort(axis=1)
    means = keys >> index_bits
    # The window of nearest donors advances where a mean passes the midpoint of its two ends.
    end_sums = means[:, window:] + means[:, :-window]
    # A recipient exactly at a midpoint goes either way at random.
    doubled = 2 * recipient_means + rng.integers(2, size=recipient_means.shape)
    pairs = zip(end_sums, doubled, strict=True)
    starts = np.array([boundaries.searchsorted(targets) for boundaries, targets in pairs])
    starts += donor_count * np.arange(chain_count)[:, None]
    cumulative_weights = np.append(0, rng.standard_exponential(means.size).cumsum())
    ranks = _draw_ranks(cumulative_weights, starts.ravel(), starts.ravel() + window, rng)
    # The window is arbitrary among donors with equal means, so the draw is repeated among them all.
    is_first = np.ones(means.shape, bool)
    np.not_equal(means[:, 1:], means[:, :-1], out=is_first[:, 1:])
    edges, runs = np.append(np.flatnonzero(is_first), means.size), is_first.cumsum()[ranks]
    tied = np.flatnonzero(edges[runs] - edges[runs - 1] > 1)
    ranks[tied] = _draw_ranks(cumulative_weights, edges[runs[tied] - 1], edges[runs[tied]], rng)
    return np.asarray(keys.take(ranks).reshape(starts.shape) & ((1 << index_bits) - 1))


def _round_means(means: Array) -> Index:
    return np.rint(means.clip(-_MAX_MEAN, _MAX_MEAN)).astype(np.intp)


def _draw_ranks(
    cumulative_weights: Array, starts: Index, stops: Index, rng: np.random.Generator
) -> Index:
    """Draw an index from each range, with probability proportional to its weight."""
    low, high = cumulative_weights[starts], cumulative_weights[stops]
    thresholds = low + (high - low) * rng.random(len(starts))
    return np.minimum(cumulative_weights.searchsorted(thresholds, side="right"), stops) - 1


def _predict_means(
    regression: Regression, gram: Array, target: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Return the donors' estimated means, and a draw of the recipients' and of the residual SD."""
    donors = regression.donors
    outcome = donors[:, :, target, None]
    estimate, draw, sigma = _fit_linear_model(regression, gram, target, rng)
    if regression.groupings:
        whitened = _whiten_groups(regression, outcome - donors @ estimate)
        estimate, draw, sigma = _fit_linear_model(regression, whitened.mT @ whitened, target, rng)
    donor_means, recipient_means = donors @ estimate, regression.recipients @ draw
    if regression.groupings:
        # The intercepts are estimated under both sets of coefficients, which they partly offset.
        residuals = outcome - donors @ np.concatenate([estimate, draw], axis=2)
        for grouping in regression.groupings:
            prior_size = 1 / grouping.estimate_correlation(residuals[:, :, :1]) - 1
            sizes, sums = grouping.sizes[:, :, None], grouping.sum_levels(residuals)
            # A donor's own residual is left out, or its mean would be more accurate than a
            # recipient's, and matching would exaggerate the differences between levels.
            other_sums = grouping.expand_to_donors(sums[:, :, :1]) - residuals[:, :, :1]
            donor_means += other_sums / (grouping.expand_to_donors(sizes) - 1 + prior_size)
            noise = sigma * np.sqrt(sizes) * rng.standard_normal(sizes.shape)
            intercepts = (sums[:, :, 1:] + noise) / (sizes + prior_size)
            recipient_means += grouping.expand_to_recipients(intercepts)
            residuals -= grouping.expand_to_donors(sums / (sizes + prior_size))
    return donor_means[:, :, 0], recipient_means[:, :, 0], sigma[:, 0]


def _whiten_groups(regression: Regression, residuals: Array) -> Array:
    """Subtract the share of each level's mean that makes least squares generalized."""
    whitened = regression.donors
    for grouping in regression.groupings:
        prior_size = 1 / grouping.estimate_correlation(residuals) - 1
        sizes = np.maximum(grouping.sizes, 1)[:, :, None]
        shares = 1 - np.sqrt(prior_size / (sizes + prior_size))
        shifts = grouping.sum_levels(whitened) * (shares / sizes)
        whitened = whitened - grouping.expand_to_donors(shifts)
        intercepts = grouping.sum_levels(residuals) / (sizes + prior_size)
        residuals = residuals - grouping.expand_to_donors(intercepts)
    return whitened


def _fit_linear_model(
    regression: Regression, gram: Array, target: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Return the coefficients' posterior mean, a draw of them, and a draw of the residual SD.

    Coefficients have shape (chains, terms, 1), and are 0 for other terms.
    """
    (chain_count, row_count, term_count), predictors = (
        regression.donors.shape,
        regression.predictors,
    )
    order, diagonal = np.append(predictors, target), np.arange(len(predictors) + 1)
    precision = gram.take(order, axis=1).take(order, axis=2)
    precision[:, diagonal, diagonal] += PRIOR_PRECISION
    # With the target last, the factor's last row holds the projection and the residual norm.
    factor = np.linalg.cholesky(precision)
    projection = factor[:, -1, :-1, None]
    squared_error = np.maximum(factor[:, -1:, -1:] ** 2 - PRIOR_PRECISION, 0)
    # The prior is weak, so each term costs a degree of freedom, until the prior dominates the fit.
    degrees = max(row_count - len(predictors), row_count / 2)
    sigma = np.sqrt(squared_error / rng.chisquare(degrees, (chain_count, 1, 1)))
    perturbed = projection + sigma * rng.standard_normal(projection.shape)
    solutions = scipy.linalg.solve(
        factor[:, :-1, :-1].mT,
        np.concatenate([projection, perturbed], 2),
        assume_a="upper triangular",
        check_finite=False,
    )
    coefficients = np.zeros((2, chain_count, term_count, 1))
    coefficients[:, :, predictors, 0] = solutions.transpose(2, 0, 1)
    return coefficients[0], coefficients[1], sigma
