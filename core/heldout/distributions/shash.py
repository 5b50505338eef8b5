"""The sinh-arcsinh distribution of Jones and Pewsey, and distributions transformed by it."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array
from heldout.distributions.continuous import Continuous, compute_normal_log_density, mix_scales
from heldout.distributions.predictive import Distribution, to_float_array
from heldout.stats.quadrature import compute_normal_nodes

# The square of sinh overflows near 355; the density underflows to zero well before this bound.
_SINH_LIMIT = 300.0
_MAX_NODE = 5.0
# The arcsinh of the z-score beyond which `crps` takes the CDF to be 0 or 1.
_MAX_ANGLE = 2.5
_CRPS_NODES, _CRPS_WEIGHTS = np.polynomial.legendre.leggauss(12)


@attrs.frozen(eq=False)
class Shash(Continuous):
    """The sinh-arcsinh distribution.

    F(y) = Phi(sinh(delta asinh((y - mu) / (sigma delta)) - epsilon)).

    Attributes:
        mu: The location, shape (rows,).
        sigma: The positive scale, shape (rows,).
        epsilon: The skewness parameter, shape (rows,). Positive values skew to the right.
        delta: The positive tail parameter, shape (rows,). Values below 1 give heavy tails.
    """

    mu: Array = attrs.field(converter=to_float_array)
    sigma: Array = attrs.field(converter=to_float_array)
    epsilon: Array = attrs.field(converter=to_float_array)
    delta: Array = attrs.field(converter=to_float_array)

    @cached_property
    def mean(self) -> Array:
        """The expected outcome in closed form, shape (rows,)."""
        bessel = sum(scipy.special.kv((1 / self.delta + sign) / 2, 0.25) for sign in (1, -1))
        unit_mean = np.sinh(self.epsilon / self.delta) * bessel * np.exp(0.25) / np.sqrt(8 * np.pi)
        return to_float_array(self.mu + self.sigma * self.delta * unit_mean)

    def mix_copies(self, proportions: Array) -> Self:
        sigma = mix_scales(self.mean, self.sigma, proportions)
        return attrs.evolve(self.average_copies(proportions), sigma=sigma)

    def z(self, y: float | Array) -> Array:
        """Convert outcomes to z-scores.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            The standard normal quantiles of `cdf(y)`, shape (rows,).
        """
        return np.sinh(self._transform_outcome(y)[1])

    def at(self, z: float | Array) -> Array:
        """Convert z-scores to outcomes: the inverse of `z`.

        Args:
            z: Standard normal quantiles, scalar or shape (rows,).

        Returns:
            Outcome values, shape (rows,).
        """
        u = np.sinh((np.arcsinh(z) + self.epsilon) / self.delta)
        return to_float_array(self.mu + self.sigma * self.delta * u)

    def log_density(self, y: float | Array) -> Array:
        """Evaluate the log density.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            Natural logarithms, shape (rows,).
        """
        u, s = self._transform_outcome(y)
        jacobian = np.cosh(s) / (np.sqrt(1 + u**2) * self.sigma)
        return to_float_array(compute_normal_log_density(np.sinh(s)) + np.log(jacobian))

    def crps(self, y: Array) -> Array:
        """Compute the continuous ranked probability score.

        It is the score of the median, plus the integral of 2 F(t) - 1 from the median to `y`.

        Args:
            y: Observed outcomes, shape (rows,).

        Returns:
            Scores in the outcome's units, shape (rows,). Lower is better.
        """
        # Both sides of the median have the same nodes, so their sum factorizes.
        sides = _integrate(
            lambda s: scipy.special.ndtr(-np.sinh(s)) ** 2 * np.cosh(s / self.delta), 0, _MAX_ANGLE
        )
        at_median = 2 * self.sigma * np.cosh(self.epsilon / self.delta) * sides
        return at_median + self._integrate_cdf(lambda cdf: 2 * cdf - 1, 0, y)

    def integrate_squared_cdf(self, end: float) -> Array:
        """Integrate F(t)^2 up to `end`: what censoring at `end` subtracts from `crps`.

        Args:
            end: The upper limit of integration.

        Returns:
            The integrals, shape (rows,).
        """
        at_median = self._integrate_cdf(np.square, -_MAX_ANGLE, self.point)
        return at_median + self._integrate_cdf(np.square, 0, end)

    def problem(self) -> str | None:
        """Check that all parameters are finite and `sigma` and `delta` are positive.

        Returns:
            A description of the first violation, or None if there is none.
        """
        positive = (self.sigma > 0).all() and (self.delta > 0).all()
        return super().problem() or (None if positive else "`sigma` or `delta` is not positive")

    def _integrate_cdf(
        self, function: Callable[[Array], Array], start_angle: float, y: float | Array
    ) -> Array:
        """Integrate `function(F(t))` from where the arcsinh of z is `start_angle`, up to `y`."""

        def compute_integrand(angle: Array) -> Array:
            slope = np.cosh((angle + self.epsilon) / self.delta)
            return function(scipy.special.ndtr(np.sinh(angle))) * slope

        end = self._transform_outcome(y)[1].clip(-_MAX_ANGLE, _MAX_ANGLE)
        beyond = (y - self.at(np.sinh(end))) * function(to_float_array(end > 0))
        return to_float_array(self.sigma * _integrate(compute_integrand, start_angle, end) + beyond)

    def _transform_outcome(self, y: float | Array) -> tuple[Array, Array]:
        u = (y - self.mu) / (self.sigma * self.delta)
        return u, np.clip(self.delta * np.arcsinh(u) - self.epsilon, -_SINH_LIMIT, _SINH_LIMIT)


def _integrate(function: Callable[[Array], Array], start: float, end: float | Array) -> Array:
    half_width = to_float_array((end - start) / 2)
    terms = (
        weight * function(start + half_width * (node + 1))
        for node, weight in zip(_CRPS_NODES, _CRPS_WEIGHTS, strict=True)
    )
    return to_float_array(half_width * sum(terms))


@attrs.frozen(eq=False)
class ShashTransformed(Continuous):
    """`base`, recalibrated for z-scores that follow `shape` instead of the standard normal."""

    base: Distribution
    shape: Shash

    @cached_property
    def mean(self) -> Array:
        """The mean within z = +-5. With a heavy-tailed `base`, the whole integral may diverge."""
        nodes, weights = compute_normal_nodes(48)
        is_used = np.abs(nodes) < _MAX_NODE
        terms = (w * self.at(z) for z, w in zip(nodes[is_used], weights[is_used], strict=True))
        return to_float_array(sum(terms) / weights[is_used].sum())

    def z(self, y: float | Array) -> Array:
        return self.shape.z(self.base.z(y))

    def at(self, z: float | Array) -> Array:
        return self.base.at(self.shape.at(z))

    def log_density(self, y: float | Array) -> Array:
        z = self.base.z(y)
        return self.base.log_density(y) - compute_normal_log_density(z) + self.shape.log_density(z)

    def landmarks(self, z: float | Array) -> Array:
        return self.base.landmarks(self.shape.at(z))

    def _compute_upper_z(self, y: float | Array) -> Array:
        return self.shape.z(self.base._compute_upper_z(y))
