"""Distributions of counts, and their mid-p and randomized z-scores."""

import abc
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import cast

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Index, Mask
from heldout.distributions.conformal import Conformal
from heldout.distributions.predictive import (
    Concatenation,
    Distribution,
    Predictive,
    to_float_array,
)
from heldout.distributions.shash import Shash, ShashTransformed
from heldout.distributions.spread import NonNegativeSpread
from heldout.errors import DataError, format_count, format_list

_TAIL_PROBABILITY = 1e-9  # sums over the support omit this much at each end
_MAX_EXACT_CRPS_WIDTH = 2000
_MAX_COUNT = 2.0**52
_BLOCK_GROWTH_DIVISOR = 128  # a mean's relative error is about 1e-5


@attrs.frozen(eq=False)
class Jittered(Distribution):
    """A distribution whose cdf has steps, within which `jitter` positions a z-score."""

    jitter: Array = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.jitter is None:
            parameter = next(
                field for field in self._get_row_fields().values() if field is not None
            )
            object.__setattr__(self, "jitter", np.full(len(parameter), 0.5))


@attrs.frozen(eq=False)
class Discrete(Jittered):
    """The base class of distributions on 0, 1, 2, ...

    A subclass implements `mean`, `cdf` and `log_density`, and may override `survival`.

    Attributes:
        jitter: Each row's position, from 0 to 1, in the step of the cdf at its count. It is 0.5 by
            default, and a uniform draw in the rows that metrics and calibration tests receive.
    """

    @cached_property
    def point(self) -> Array:
        """The median, shape (rows,)."""
        return self.quantile(0.5)

    def survival(self, y: float | Array) -> Array:
        """Evaluate the upper tail. Override it to keep precision where `cdf` rounds to 1.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            P(Y > y), shape (rows,).
        """
        return 1 - self.cdf(y)

    def quantile(self, q: float | Array) -> Array:
        """Find the least count whose `cdf` reaches `q`.

        Args:
            q: Probabilities in [0, 1], scalar or shape (rows,).

        Returns:
            Counts, shape (rows,).
        """
        return self._find_least_count(lambda counts: self.cdf(counts) - q)

    def at(self, z: float | Array) -> Array:
        """Find the quantiles at z-scores, also where their probabilities round to 1.

        Args:
            z: Standard normal quantiles, scalar or shape (rows,).

        Returns:
            Counts, shape (rows,). Infinite where the upper tail's probability underflows.
        """
        tail, is_upper = scipy.special.ndtr(-np.abs(z)), np.greater(z, 0)
        counts = self._find_least_count(
            lambda y: np.where(is_upper, tail - self.survival(y), self.cdf(y) - tail)
        )
        return counts + np.where(is_upper & (tail == 0), np.inf, 0)

    def z(self, y: float | Array) -> Array:
        """Convert counts to z-scores, which by default are those of the mid-p centiles.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            The normal quantile of P(Y < y) + `jitter` P(Y = y), shape (rows,).
        """
        log_mass = self.log_density(y)
        with np.errstate(divide="ignore", invalid="ignore"):
            lower = np.logaddexp(np.log(self.cdf(np.ceil(y) - 1)), np.log(self.jitter) + log_mass)
            upper = np.logaddexp(np.log(self.survival(y)), np.log1p(-self.jitter) + log_mass)
        return convert_log_tails(lower, upper)

    def crps(self, y: Array) -> Array:
        """Compute the ranked probability score, by quadrature if the support is very wide.

        Args:
            y: Observed outcomes, shape (rows,).

        Returns:
            Scores in the outcome's units, shape (rows,). Lower is better.
        """
        return compute_ranked_score(self, y, *self._find_support(), _MAX_EXACT_CRPS_WIDTH)

    def _compute_upper_z(self, y: float | Array) -> Array:
        with np.errstate(divide="ignore"):
            return convert_log_tails(np.log(self.cdf(y)), np.log(self.survival(y)))

    def _find_least_count(self, compute_excess: Callable[[Array], Array]) -> Array:
        """Return the least count at which the increasing `compute_excess` is not negative."""
        low, high = np.full(len(self), -1.0), np.ones(len(self))
        while (is_below := (compute_excess(high) < 0) & (high < _MAX_COUNT)).any():
            low, high = np.where(is_below, high, low), np.where(is_below, 4 * high, high)
        while (is_open := high - low > 1).any():
            middle = np.where(is_open, (low + high) // 2, high)
            is_below = is_open & (compute_excess(middle) < 0)
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return np.where(np.isnan(compute_excess(high)), np.nan, high)

    def _find_support(self) -> tuple[Array, Array]:
        return self.quantile(_TAIL_PROBABILITY), self.quantile(1 - _TAIL_PROBABILITY)


@attrs.frozen(eq=False)
class _Count(Discrete):
    mu: Array = attrs.field(converter=to_float_array)

    @property
    def mean(self) -> Array:
        """`mu`, shape (rows,)."""
        return self.mu

    def cdf(self, y: float | Array) -> Array:
        """Evaluate the cumulative distribution function.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            P(Y <= y), shape (rows,).
        """
        return self._evaluate("cdf", y)

    def survival(self, y: float | Array) -> Array:
        """Evaluate the upper tail.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            P(Y > y), shape (rows,).
        """
        return self._evaluate("sf", y)

    def log_density(self, y: float | Array) -> Array:
        """Evaluate the log probability.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            Natural logarithms, shape (rows,). Minus infinity where `y` is not a count.
        """
        return self._evaluate("logpmf", y)

    def problem(self) -> str | None:
        """Check that all parameters are finite and positive.

        Returns:
            A description of the first violation, or None if there is none.
        """
        names = [name for name, values in self._get_row_fields().items() if (values <= 0).any()]
        return super().problem() or (f"`{names[0]}` is not positive" if names else None)

    @abc.abstractmethod
    def _evaluate(self, method: str, y: float | Array) -> Array:
        """Call that method of the family's scipy distribution."""


@attrs.frozen(eq=False)
class Poisson(_Count):
    """The Poisson distribution.

    Attributes:
        mu: The positive mean, shape (rows,).
    """

    def _evaluate(self, method: str, y: float | Array) -> Array:
        return to_float_array(getattr(scipy.stats.poisson, method)(y, self.mu))


@attrs.frozen(eq=False)
class NegativeBinomial(_Count):
    """The negative binomial distribution, with variance `mu + mu**2 / size`.

    Attributes:
        mu: The positive mean, shape (rows,).
        size: The positive shape, shape (rows,). The Poisson distribution is its limit at infinity.
    """

    size: Array = attrs.field(converter=to_float_array)

    def _evaluate(self, method: str, y: float | Array) -> Array:
        # Beyond this size, p would round to 1.
        size = np.minimum(self.size, 1e8 * self.mu)
        return to_float_array(getattr(scipy.stats.nbinom, method)(y, size, size / (size + self.mu)))


@attrs.frozen(eq=False)
class DiscreteTransformed(Discrete):
    """`base`, recalibrated for z-scores that follow `shape` instead of the standard normal."""

    base: Discrete
    shape: Shash

    @cached_property
    def mean(self) -> Array:
        """The sum of `survival` over the support, in blocks that widen with their offset."""
        low, high = self._find_support()
        total, offset = low.copy(), 0
        while len(rows := np.flatnonzero(low + offset < high)):
            width = offset // _BLOCK_GROWTH_DIVISOR * 2 + 1  # odd, so that its centre is a count
            total[rows] += width * self.take(rows).survival(low[rows] + offset + width // 2)
            offset += width
        return total

    def cdf(self, y: float | Array) -> Array:
        return scipy.special.ndtr(self._compute_upper_z(y))

    def survival(self, y: float | Array) -> Array:
        return scipy.special.ndtr(-self._compute_upper_z(y))

    def log_density(self, y: float | Array) -> Array:
        lower, upper = self._compute_upper_z(np.ceil(y) - 1), self._compute_upper_z(y)
        sign = np.where(lower > 0, -1.0, 1.0)  # use the smaller tail
        with np.errstate(divide="ignore"):
            tails = scipy.special.ndtr(sign * upper) - scipy.special.ndtr(sign * lower)
            return to_float_array(np.log(np.abs(tails)))

    def _compute_upper_z(self, y: float | Array) -> Array:
        return self.shape.z(self.base._compute_upper_z(y))


def compute_ranked_score(
    prediction: Distribution, y: Array, low: Array, high: Array, max_exact_width: int
) -> Array:
    """Return the CRPS of a distribution on the whole numbers from `low` to `high`."""
    total = np.abs(y - np.clip(y, low, high))
    if (is_wide := high - low > max_exact_width).any():
        total[is_wide] = Distribution.crps(prediction.take(is_wide), y[is_wide])
    for rows, counts in _iterate_counts(low, np.where(is_wide, low, high)):
        cdf, below = prediction.take(rows).cdf(counts), np.clip(y[rows] - counts, 0, 1)
        total[rows] += below * cdf**2 + (1 - below) * (1 - cdf) ** 2
    return to_float_array(total)


def randomize_jitter[T: Predictive](prediction: T) -> T:
    """Give counts the z-scores of Dunn and Smyth (1996), which are normal under a true model."""
    return _replace_jitter(prediction, _draw_jitter)


def find_impossible_counts(prediction: Predictive, y: Array) -> Mask:
    """Return the rows whose outcome is negative or fractional, if `prediction` is of counts."""
    return np.asarray((y < 0) | (y % 1 > 0)) if _is_discrete(prediction) else np.zeros(len(y), bool)


def check_counts(prediction: Predictive, y: Array, name: str) -> None:
    """Raise `DataError` if `prediction` is of counts, and the outcome `name` is not one."""
    if len(invalid := y[find_impossible_counts(prediction, y)]):
        values = format_list(f"{value:g}" for value in np.unique(invalid))
        raise DataError(
            f"The model predicts counts (0, 1, 2, ...), but {name!r} holds {values} in "
            f"{format_count(len(invalid))}. Correct the values or, for a missing-value code, list "
            "it in a file's `missing` or leave those cells empty."
        )


def _is_discrete(prediction: Predictive) -> bool:
    if isinstance(prediction, Concatenation):
        return all(map(_is_discrete, prediction.parts))
    if isinstance(prediction, Conformal):
        return _is_discrete(prediction.base)
    return isinstance(prediction, Discrete)


def reset_jitter[T: Predictive](prediction: T) -> T:
    """Give counts their mid-p z-scores, each of which depends on its own row alone."""
    return _replace_jitter(prediction, lambda counts: np.full(len(counts), 0.5))


def _replace_jitter[T: Predictive](prediction: T, make_jitter: Callable[[Predictive], Array]) -> T:
    """Return `prediction` itself if it has no point masses."""
    if isinstance(prediction, Concatenation):
        parts = tuple(_replace_jitter(part, make_jitter) for part in prediction.parts)
        if parts != prediction.parts:
            return cast(T, attrs.evolve(prediction, parts=parts))
    if isinstance(prediction, ShashTransformed | Conformal):
        base = _replace_jitter(prediction.base, make_jitter)
        if base is not prediction.base:
            return cast(T, attrs.evolve(prediction, base=base))
    if isinstance(prediction, Jittered | NonNegativeSpread):
        return cast(T, attrs.evolve(prediction, jitter=make_jitter(prediction)))
    return prediction


def _draw_jitter(counts: Predictive) -> Array:
    """The seed is the means, in single precision so that it is insensitive to rounding errors."""
    seed = zlib.crc32(np.asarray(counts.mean, "<f4").tobytes())
    return np.random.default_rng(seed).uniform(1e-12, 1, len(counts))


def convert_log_tails(lower: Array, upper: Array) -> Array:
    """Return z-scores from the log of the smaller tail."""
    return to_float_array(
        np.where(lower < upper, 1, -1) * scipy.special.ndtri_exp(np.minimum(lower, upper))
    )


def _iterate_counts(low: Array, high: Array) -> Iterator[tuple[Index, Array]]:
    """Step through each row's counts from `low` to below `high`: yield the rows, and theirs."""
    for offset in range(int(np.nan_to_num(high - low).max(initial=0))):
        rows = np.flatnonzero(low + offset < high)
        yield rows, low[rows] + offset
