"""Restricted maximum likelihood (REML) for a normal outcome with a random intercept.

Given the ratio of the two variances, everything else has a closed form in the groups' means.
"""

import numpy as np
import scipy

from heldout import Array
from heldout.stats import compute_weighted_gram
from heldout_plugins.learners.mixed.groups import Groups, Solution

_LOG_RATIOS = np.arange(-16.0, 21.0)


def fit_normal(columns: Array, y: Array, groups: Groups) -> Solution:
    """Fit `y`, from which any offset is subtracted, on orthonormal `columns`."""
    weights, sizes = groups.counts * groups.copies[groups.codes], groups.sizes
    # Removing the least squares fit first keeps a large mean from cancelling the sums of squares.
    start = weights * y @ columns / weights.sum()
    values = np.column_stack([columns, y - columns @ start])
    means = groups.compute_means(values)
    deviations = values - means[groups.codes]
    within, df = compute_weighted_gram(deviations, weights), weights.sum() - len(start)

    def solve(ratio: float) -> tuple[Array, Array, float]:
        """Return the information at a unit variance, the coefficients and the residual variance."""
        gram = within + compute_weighted_gram(means, groups.copies * sizes / (1 + sizes * ratio))
        shift = np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
        return gram[:-1, :-1], shift, max((gram[-1, -1] - gram[-1, :-1] @ shift) / df, 1e-300)

    def compute_deviance(ratio: float) -> float:
        information, _, variance = solve(ratio)
        log_determinants = (
            groups.copies @ np.log1p(sizes * ratio) + np.linalg.slogdet(information)[1]
        )
        return float(df * np.log(variance) + log_determinants)

    best = min(_LOG_RATIOS, key=lambda value: compute_deviance(np.exp(value)))
    result = scipy.optimize.minimize_scalar(
        lambda change: compute_deviance(np.exp(best + change)),
        bounds=(-1, 1),
        options={"xatol": 1e-8},
    )
    ratio = float(np.exp(best + result.x)) if result.fun < compute_deviance(0) - 1e-9 else 0.0
    information, shift, variance = solve(ratio)
    inverse, contrast = np.linalg.inv(information), np.append(-shift, 1)
    precisions, mean_residuals = sizes / (1 + sizes * ratio), means @ contrast
    scores = groups.sum_rows(deviations[:, :-1] * (deviations @ contrast)[:, None])
    scores += means[:, :-1] * (precisions * mean_residuals)[:, None]
    return Solution(
        start + shift,
        variance * inverse,
        scores @ inverse,
        ratio * variance,
        variance,
        ratio * precisions * mean_residuals,
        ratio * variance * precisions / sizes,
        ratio * precisions[:, None] * means[:, :-1],
        bool(best < _LOG_RATIOS[-1]),
    )
