"""Formulas for 95% limits from an estimate and its standard error."""

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Index
from heldout.stats.intervals import Interval
from heldout.stats.significance import compute_effective_size

# Cornish and Fisher's (2z² + 1) / (3z²) at z = 1.96.
_SKEWNESS_COEFFICIENT = 0.75
# A sample's skewness is noisy, so it may shorten one side of an interval only this much.
_MAX_CONTRACTION = 0.15
# Satterthwaite's value is 0.5. A sample from a heavy tail understates the kurtosis.
_KURTOSIS_COEFFICIENT = 0.75
# A long tail towards a bound is that of a ratio's denominator, such as the variance in R². An
# unseen row there moves the ratio by less than its linearization implies.
_MIN_BOUNDED_TAIL_DF = 5
# With this many effective successes or failures, the replicates and the binomial variance get
# equal weight.
_EQUAL_WEIGHT_COUNT = 10


@attrs.frozen
class MeanShape:
    """How the sampling distribution of a weighted mean departs from the normal.

    Attributes:
        skewness: The skewness of the mean.
        excess_kurtosis: Its excess kurtosis, or 0 if that is negative.
        variance_factor: At least 1. Under uneven weights a sample usually lacks the rows that have
            both a large weight and a large value, and so understates the variance.
    """

    skewness: float
    excess_kurtosis: float
    variance_factor: float

    @classmethod
    def from_values(cls, values: Array, weights: Array, cluster: Index | None) -> MeanShape:
        weights = weights / weights.sum()
        values = np.where(weights > 0, values, 0.0)
        values = values - weights @ values
        if not 0 < (scale := np.abs(values).max()) < np.inf:
            return cls(0.0, 0.0, 1.0)
        values /= scale
        terms = weights * values
        factor = _compute_variance_factor(values * values, weights)
        if cluster is not None:
            terms = np.bincount(cluster, terms)[np.bincount(cluster) > 0]
        squares = terms * terms
        variance = max(float(squares.sum()), 1e-100)
        kurtosis = squares @ squares / variance**2 - 3 / len(terms)
        return cls(squares @ terms / variance**1.5, max(float(kurtosis), 0.0), factor)

    def reduce_df(self, df: float, bounds: tuple[float, float]) -> float:
        """Return degrees of freedom that allow for the noise in a heavy-tailed variance."""
        reduced = 1 / (1 / df + _KURTOSIS_COEFFICIENT * self.excess_kurtosis)
        is_tail_bounded = np.isfinite(bounds[int(self.skewness > 0)])
        return max(reduced, min(df, _MIN_BOUNDED_TAIL_DF)) if is_tail_bounded else reduced


def compute_skewed_interval(
    estimate: float, se: float, df: float, skewness: float, bounds: tuple[float, float]
) -> Interval:
    """Return t limits that are extended on the side of the long tail and shortened on the other."""
    t = float(scipy.special.stdtrit(df, 0.975))
    extension = max(_SKEWNESS_COEFFICIENT * abs(skewness), 1e-9)
    contraction = min(extension, _MAX_CONTRACTION)
    long, short = t * (1 + extension * t / 2), np.log1p(contraction * t) / contraction
    below, above = (short, long) if skewness > 0 else (long, short)
    distance = abs(estimate) / se
    if skewness * estimate < 0:  # zero lies on the long side
        statistic = 2 * distance / (1 + np.sqrt(1 + 2 * extension * distance))
    else:
        statistic = np.expm1(min(contraction * distance, 100)) / contraction
    return Interval(
        se,
        estimate - _limit_margin(below * se, estimate - bounds[0], skewness <= 0),
        estimate + _limit_margin(above * se, bounds[1] - estimate, skewness > 0),
        2 * float(scipy.special.stdtr(df, -statistic)),
    )


def compute_proportion_interval(
    estimate: float, variance: float, trial_count: float, df: float
) -> Interval:
    """Return Wilson's score limits at the effective sample size that `variance` implies.

    With few successes or failures `variance` is unreliable, and is raised towards the binomial
    variance of `trial_count` trials.
    """
    p = min(max(estimate, 0.0), 1.0)
    size = trial_count
    if variance > 0 and 0 < p < 1:
        size = p * (1 - p) / variance
        count = min(size * min(p, 1 - p), trial_count / 4)
        binomial_weight = 1 / (1 + (count / _EQUAL_WEIGHT_COUNT) ** 3)
        size /= 1 + binomial_weight * max(size / trial_count - 1, 0)
    size *= (scipy.special.ndtri(0.975) / scipy.special.stdtrit(df, 0.975)) ** 2
    se = variance**0.5 or np.nan
    return Interval(se, _compute_wilson_lower(p, size), 1 - _compute_wilson_lower(1 - p, size))


def compute_newcombe_interval(estimates: tuple[float, float], a: Interval, b: Interval) -> Interval:
    """Return Newcombe's limits of the difference of two independent estimates, from their own."""
    first, second = estimates
    below = float(np.hypot(first - a.lower, b.upper - second))
    above = float(np.hypot(a.upper - first, second - b.lower))
    difference, z = first - second, scipy.special.ndtri(0.975)
    statistic = z * abs(difference) / (below if difference > 0 else above) if difference else 0
    p_value = 2 * float(scipy.special.ndtr(-statistic))
    return Interval(float(np.hypot(a.se, b.se)), difference - below, difference + above, p_value)


def compute_bounded_interval(
    estimate: float, se: float, df: float, bounds: tuple[float, float]
) -> Interval | None:
    """Return t limits on the logit scale or, with one finite bound, the log scale.

    None if there is no finite bound, or the estimate is within about one `se` of a bound.
    """
    below, above = estimate - bounds[0], bounds[1] - estimate
    if min(below, above) <= 0 or not 0 < (scaled_se := se / below + se / above) < 1:
        return None
    ratios = np.exp(scipy.special.stdtrit(df, 0.975) * scaled_se * np.array([-1, 1]))
    if np.isinf(above):
        limits = bounds[0] + below * ratios
    else:
        limits = bounds[1] - above * (1 + above / below) / (ratios + above / below)
    return Interval(se, *limits)


def _compute_variance_factor(squares: Array, weights: Array) -> float:
    """Move the variance up to halfway towards that of weights independent of the values."""
    if weights.min() == weights.max():
        return 1.0
    variance, squared_weights = float(weights @ squares), weights * weights
    ratio = variance * squared_weights.sum() / (squared_weights @ squares)
    concentration = 1 / compute_effective_size(squared_weights) - 1 / np.count_nonzero(weights)
    # The part of the variance estimate's squared relative error that is due to the weights.
    noise = concentration * (weights @ squares**2) / variance**2
    return float(1 + min(float(noise), 1) / 2 * max(float(ratio) - 1, 0))


def _compute_wilson_lower(p: float, size: float) -> float:
    """Wilson's lower limit, which is too high for a few successes, or the exact 90% one."""
    if p * size < 1e-9:
        return 0.0
    shift = scipy.special.ndtri(0.975) ** 2 / (2 * size)
    wilson = p**2 / (p + shift + np.sqrt(shift * (2 * p * (1 - p) + shift)))
    return float(min(wilson, scipy.special.betaincinv(p * size, (1 - p) * size + 1, 0.05)))


def _limit_margin(margin: float, maximum: float, is_long_tail: bool) -> float:
    """Keep a margin below `maximum`, while a much smaller one stays almost unchanged.

    A long tail is that of a denominator, so the distance that remains falls as a reciprocal.
    """
    if not 0 < maximum < np.inf:
        return margin
    ratio = margin / maximum
    return float(maximum * min(np.tanh(ratio), 2 * ratio / (1 + 2 * ratio) if is_long_tail else 1))
