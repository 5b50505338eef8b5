"""Distributions with a mass at 0 and a density above it: Tweedie's, and its recalibration."""

import abc
from collections.abc import Callable
from functools import cached_property
from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Index
from heldout.distributions.continuous import compute_normal_log_density, mix_scales
from heldout.distributions.discrete import Jittered
from heldout.distributions.gamma import Gamma
from heldout.distributions.predictive import to_float_array
from heldout.distributions.shash import Shash

_MAX_ITERATIONS = 100
_LOG_SERIES_TOLERANCE = -28.0
# Beyond this index the terms of a series are so smooth that a subset of them gives its sum.
_MIN_STRIDED_INDEX = 100


@attrs.frozen(eq=False)
class Semicontinuous(Jittered):
    """A subclass implements `mean`, `_compute_upper_z`, its inverse `at`, and `log_density`."""

    @abc.abstractmethod
    def _compute_upper_z(self, y: float | Array) -> Array:
        """Return the normal quantile of `cdf(y)`, which at 0 is the upper end of the step."""

    @cached_property
    def point(self) -> Array:
        """The median, shape (rows,)."""
        return self.at(0.0)

    def cdf(self, y: float | Array) -> Array:
        return scipy.special.ndtr(self._compute_upper_z(y))

    def quantile(self, q: float | Array) -> Array:
        return self.at(to_float_array(scipy.special.ndtri(q)))

    def z(self, y: float | Array) -> Array:
        upper = self._compute_upper_z(y)
        within_step = scipy.special.ndtri_exp(np.log(self.jitter) + scipy.special.log_ndtr(upper))
        return np.where(np.equal(y, 0), within_step, upper)


@attrs.frozen(eq=False)
class Tweedie(Semicontinuous):
    """A Poisson number of gamma amounts, whose sum has the variance `dispersion * mu**power`.

    At 0, `log_density` is the log probability, and `z` is that of the mid-p centile.

    Attributes:
        mu: The positive mean, shape (rows,).
        dispersion: The positive factor of the variance, shape (rows,).
        power: The exponent of the variance, above 1 and below 2, shape (rows,).
    """

    mu: Array = attrs.field(converter=to_float_array)
    dispersion: Array = attrs.field(converter=to_float_array)
    power: Array = attrs.field(converter=to_float_array)

    @property
    def mean(self) -> Array:
        """`mu`, shape (rows,)."""
        return self.mu

    def log_density(self, y: float | Array) -> Array:
        y = np.broadcast_to(to_float_array(y), len(self))

        def compute_term(shape: Array, x: Array, rows: Index) -> Array:
            return to_float_array(
                shape * np.log(x) - x - scipy.special.gammaln(shape) - np.log(y[rows])
            )

        return np.where(y == 0, -self._compute_index(self.mu), self._sum_series(y, compute_term))

    def _compute_upper_z(self, y: float | Array) -> Array:
        y = np.broadcast_to(to_float_array(y), len(self))
        is_lower = y <= self.mu

        def compute_term(shape: Array, x: Array, rows: Index) -> Array:
            tails, mask = np.empty(len(rows)), is_lower[rows]
            tails[mask] = scipy.special.gammainc(shape[mask], x[mask])
            tails[~mask] = scipy.special.gammaincc(shape[~mask], x[~mask])
            return np.log(tails)

        log_mass = np.where(is_lower & (y >= 0), -self._compute_index(self.mu), -np.inf)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_tail = np.logaddexp(self._sum_series(y, compute_term), log_mass)
        if len(rows := np.flatnonzero(np.isneginf(log_tail) & ~is_lower)):  # the tail underflows
            log_tail[rows] = (part := self.take(rows)).log_density(y[rows]) + np.log(part._scale)
        return to_float_array(
            np.where(is_lower, 1, -1) * scipy.special.ndtri_exp(log_tail.clip(max=0))
        )

    def at(self, z: float | Array) -> Array:
        target, rate = np.broadcast_to(to_float_array(z), len(self)), self._compute_index(self.mu)
        with np.errstate(all="ignore"):
            # The start is the quantile of the gamma approximation to the positive part.
            log_tail = scipy.special.log_ndtr(-target) - np.log(-np.expm1(-rate))
            start = self._approximate_amounts().at(-scipy.special.ndtri_exp(log_tail))
            y = np.where(log_tail >= 0, 0, start)
            low, high = np.zeros(len(self)), np.full(len(self), np.inf)
            rows = np.flatnonzero((y > 0) & (y < np.inf))
            for _ in range(_MAX_ITERATIONS):  # Newton's method in log(y), within a bracket
                if not len(rows):
                    break
                part, current = self.take(rows), y[rows]
                residual = (upper := part._compute_upper_z(current)) - target[rows]
                low[rows[residual < 0]], high[rows[residual > 0]] = (
                    current[residual < 0],
                    current[residual > 0],
                )
                slope = np.exp(part.log_density(current) - compute_normal_log_density(upper))
                proposal = current * np.exp((-residual / slope / current).clip(-3, 1))
                is_inside = (low[rows] <= proposal) & (proposal <= high[rows])
                middle = np.minimum((low[rows] + high[rows]) / 2, 2 * current)
                y[rows] = np.where(is_inside, proposal, middle)
                rows = rows[np.abs(residual) > 1e-6]  # the last step squares the residual
        return y

    def landmarks(self, z: float | Array) -> Array:
        is_zero = z <= np.minimum(scipy.special.ndtri_exp(-self._compute_index(self.mu)), -1)
        return np.where(is_zero, 0, self._approximate_amounts().at(z))

    def mix_copies(self, proportions: Array) -> Self:
        mean = self.average_copies(proportions)
        sd = mix_scales(self.mu, np.sqrt(self.dispersion * self.mu**self.power), proportions)
        return attrs.evolve(mean, dispersion=sd**2 / mean.mu**mean.power)

    def problem(self) -> str | None:
        """Check that `mu` and `dispersion` are finite and positive, and `power` is within (1, 2).

        Returns:
            A description of the first violation, or None if there is none.
        """
        if problem := super().problem():
            return problem
        if ((self.mu <= 0) | (self.dispersion <= 0)).any():
            return "`mu` or `dispersion` is not positive"
        return "`power` is outside (1, 2)" if (np.abs(self.power - 1.5) >= 0.5).any() else None

    @property
    def _scale(self) -> Array:
        """The scale parameter of one amount."""
        return to_float_array(self.dispersion * (self.power - 1) * self.mu ** (self.power - 1))

    def _compute_index(self, y: Array) -> Array:
        """Return about the likeliest number of amounts that sum to `y`; at `mu`, their mean."""
        return to_float_array(y ** (2 - self.power) / (self.dispersion * (2 - self.power)))

    def _approximate_amounts(self) -> Gamma:
        """Return the gamma distribution with the mean and variance of the positive outcomes."""
        probability = -np.expm1(-self._compute_index(self.mu))
        relative_square = probability * (1 + self.dispersion * self.mu ** (self.power - 2))
        return Gamma(self.mu / probability, 1 / (relative_square - 1))

    def _sum_series(self, y: Array, compute_term: Callable[[Array, Array, Index], Array]) -> Array:
        """Sum over the number of amounts, outward from the likeliest (Dunn and Smyth, 2005).

        `compute_term` maps the gamma shape of their sum, `y` over its scale, and the row indices to
        a logarithm. The result is the log of the terms' sum under Poisson weights, for y > 0.
        """
        rate, shape = self._compute_index(self.mu), (2 - self.power) / (self.power - 1)
        x, peak = y / self._scale, np.rint(self._compute_index(y.clip(0))).clip(1)
        stride = np.floor(0.7 * np.sqrt(peak / (1 + shape)) * (peak > _MIN_STRIDED_INDEX)).clip(1)
        total = np.where(np.isnan(x), np.nan, -np.inf)
        for step, direction in ((0, 1), (-1, -1)):
            rows = np.flatnonzero((x > 0) & (x < np.inf))
            while len(rows := rows[peak[rows] + step * stride[rows] >= 1]):
                count = peak[rows] + step * stride[rows]
                terms = count * np.log(rate[rows]) - rate[rows] - scipy.special.gammaln(count + 1)
                terms += compute_term(count * shape[rows], x[rows], rows)
                total[rows] = np.logaddexp(total[rows], terms)
                with np.errstate(invalid="ignore"):
                    rows, step = rows[terms - total[rows] > _LOG_SERIES_TOLERANCE], step + direction
        return to_float_array(total + np.log(stride))


@attrs.frozen(eq=False)
class SemicontinuousTransformed(Semicontinuous):
    """`base`, recalibrated for z-scores that follow `shape` instead of the standard normal."""

    base: Semicontinuous
    shape: Shash

    @cached_property
    def mean(self) -> Array:
        """The integral of the upper tail, with the nodes dense where the density may diverge."""
        low, high = self.landmarks(-5.0), self.landmarks(5.0)
        points, weights = np.polynomial.legendre.leggauss(32)
        tails = (
            weight * t * (1 - self.cdf(low + (high - low) * t**2))
            for t, weight in zip((points + 1) / 2, weights, strict=True)
        )
        return to_float_array(low + (high - low) * sum(tails))

    def _compute_upper_z(self, y: float | Array) -> Array:
        return self.shape.z(self.base._compute_upper_z(y))

    def at(self, z: float | Array) -> Array:
        return self.base.at(self.shape.at(z))

    def log_density(self, y: float | Array) -> Array:
        z = self.base._compute_upper_z(y)
        with np.errstate(invalid="ignore"):
            ratio = self.shape.log_density(z) - compute_normal_log_density(z)
        log_mass = scipy.special.log_ndtr(self.shape.z(z))
        return np.where(np.equal(y, 0), log_mass, self.base.log_density(y) + ratio)

    def landmarks(self, z: float | Array) -> Array:
        is_zero = z <= np.minimum(self._compute_upper_z(0.0), -1)
        return np.where(is_zero, 0, self.base.landmarks(np.maximum(self.shape.at(z), -37)))
