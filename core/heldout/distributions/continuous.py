"""Continuous distributions defined by their z-score transformation."""

import abc
from functools import cached_property

import attrs
import numpy as np
import scipy

from heldout.arrays import Array
from heldout.distributions.predictive import Distribution, to_float_array
from heldout.stats.quadrature import compute_normal_nodes


@attrs.frozen(eq=False)
class Continuous(Distribution):
    """The base class of continuous distributions.

    A subclass implements `z`, its inverse `at`, and `log_density`. Z-scores keep their precision
    in the tails, where `cdf` rounds to 0 or 1.
    """

    @abc.abstractmethod
    def z(self, y: float | Array) -> Array:
        """Convert outcomes to z-scores.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            The standard normal quantiles of `cdf(y)`, shape (rows,).
        """

    @abc.abstractmethod
    def at(self, z: float | Array) -> Array:
        """Convert z-scores to outcomes: the inverse of `z`.

        Args:
            z: Standard normal quantiles, scalar or shape (rows,).

        Returns:
            Outcome values, shape (rows,).
        """

    @cached_property
    def mean(self) -> Array:
        """The expected outcome by 48-node Gauss-Hermite quadrature, shape (rows,)."""
        nodes, weights = compute_normal_nodes(48)
        return to_float_array(
            sum(weight * self.at(z) for z, weight in zip(nodes, weights, strict=True))
        )

    @cached_property
    def point(self) -> Array:
        """The median, shape (rows,)."""
        return self.at(0.0)

    def cdf(self, y: float | Array) -> Array:
        """Evaluate the cumulative distribution function.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            P(Y <= y), shape (rows,).
        """
        return scipy.special.ndtr(self._compute_upper_z(y))

    def quantile(self, q: float | Array) -> Array:
        """Evaluate the quantile function.

        Args:
            q: Probabilities in [0, 1], scalar or shape (rows,).

        Returns:
            Outcome values, shape (rows,).
        """
        return self.at(to_float_array(scipy.special.ndtri(q)))


def compute_normal_log_density(z: Array) -> Array:
    """Evaluate the standard normal log density at `z`."""
    return to_float_array(-0.5 * (z**2 + np.log(2 * np.pi)))


def mix_scales(mean: Array, sigma: Array, proportions: Array) -> Array:
    """Return the scale of each group of consecutive rows, with the variance of their means."""
    means, scales = mean.reshape(-1, len(proportions)), sigma.reshape(-1, len(proportions))
    deviations = means - (means @ proportions)[:, None]
    return np.asarray(np.sqrt((scales**2 + deviations**2) @ proportions))
