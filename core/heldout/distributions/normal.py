"""The normal and Student's t distributions."""

from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array
from heldout.distributions.continuous import Continuous, compute_normal_log_density, mix_scales
from heldout.distributions.predictive import to_float_array
from heldout.state import savable


@attrs.frozen(eq=False)
class _Symmetric(Continuous):
    mu: Array = attrs.field(converter=to_float_array)
    sigma: Array = attrs.field(converter=to_float_array)

    @property
    def mean(self) -> Array:
        """`mu`, shape (rows,)."""
        return self.mu

    def mix_copies(self, proportions: Array) -> Self:
        sigma = mix_scales(self.mean, self.sigma, proportions)
        return attrs.evolve(self.average_copies(proportions), sigma=sigma)

    def problem(self) -> str | None:
        """Check that all parameters are finite and `sigma` is positive.

        Returns:
            A description of the first violation, or None if there is none.
        """
        return super().problem() or ("`sigma` is not positive" if (self.sigma <= 0).any() else None)


@savable("normal")
@attrs.frozen(eq=False)
class Normal(_Symmetric):
    """The normal distribution.

    Attributes:
        mu: The mean, shape (rows,).
        sigma: The positive standard deviation, shape (rows,).
    """

    def z(self, y: float | Array) -> Array:
        """Convert outcomes to z-scores.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            The standard normal quantiles of `cdf(y)`, shape (rows,).
        """
        return (y - self.mu) / self.sigma

    def at(self, z: float | Array) -> Array:
        """Convert z-scores to outcomes: the inverse of `z`.

        Args:
            z: Standard normal quantiles, scalar or shape (rows,).

        Returns:
            Outcome values, shape (rows,).
        """
        return self.mu + self.sigma * z

    def log_density(self, y: float | Array) -> Array:
        """Evaluate the log density.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            Natural logarithms, shape (rows,).
        """
        return compute_normal_log_density(self.z(y)) - np.log(self.sigma)

    def crps(self, y: Array) -> Array:
        """Compute the continuous ranked probability score in closed form.

        Args:
            y: Observed outcomes, shape (rows,).

        Returns:
            Scores in the outcome's units, shape (rows,). Lower is better.
        """
        z = self.z(y)
        distance = z * scipy.special.erf(z / 2**0.5) + 2 * np.exp(compute_normal_log_density(z))
        return to_float_array(self.sigma * (distance - np.pi**-0.5))


@attrs.frozen(eq=False)
class StudentT(_Symmetric):
    """The distribution of `mu + sigma * T`, where T follows Student's t distribution.

    Attributes:
        mu: The location, shape (rows,).
        sigma: The positive scale, shape (rows,).
        df: The degrees of freedom, shape (rows,).
    """

    df: Array = attrs.field(converter=to_float_array)

    def cdf(self, y: float | Array) -> Array:
        """Evaluate the cumulative distribution function.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            P(Y <= y), shape (rows,).
        """
        return scipy.special.stdtr(self.df, (y - self.mu) / self.sigma)

    def z(self, y: float | Array) -> Array:
        """Convert outcomes to z-scores.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            The standard normal quantiles of `cdf(y)`, shape (rows,).
        """
        t = (y - self.mu) / self.sigma
        tail = scipy.special.stdtr(self.df, -np.abs(t))
        with np.errstate(divide="ignore"):
            # Where the tail underflows, approximate it by the density times Mills' ratio.
            mills_ratio = self.sigma * (self.df + t**2) / ((self.df + 1) * np.abs(t))
            asymptote = self.log_density(y) + np.log(mills_ratio)
            log_tail = np.where(tail > 1e-290, np.log(tail), asymptote)
        return to_float_array(-np.sign(t) * scipy.special.ndtri_exp(log_tail))

    def at(self, z: float | Array) -> Array:
        """Convert z-scores to outcomes: the inverse of `z`.

        Args:
            z: Standard normal quantiles, scalar or shape (rows,).

        Returns:
            Outcome values, shape (rows,).
        """
        tail = scipy.special.ndtr(-np.abs(z))
        with np.errstate(over="ignore"):
            # Where the tail underflows, match the leading terms of the two log tails.
            asymptote = np.sqrt(self.df * np.expm1(np.square(z) / self.df))
        t = np.where(tail > 1e-290, -scipy.special.stdtrit(self.df, tail), asymptote)
        return to_float_array(self.mu + self.sigma * np.sign(z) * t)

    def log_density(self, y: float | Array) -> Array:
        """Evaluate the log density.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            Natural logarithms, shape (rows,).
        """
        t = (y - self.mu) / self.sigma
        log_normalizer = -scipy.special.betaln(0.5, self.df / 2) - np.log(self.sigma * self.df**0.5)
        return to_float_array(log_normalizer - (self.df + 1) / 2 * np.log1p(t**2 / self.df))
