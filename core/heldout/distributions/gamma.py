"""The gamma distribution."""

from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array
from heldout.distributions.continuous import Continuous, mix_scales
from heldout.distributions.predictive import to_float_array

_MIN_TAIL = 1e-290


@attrs.frozen(eq=False)
class Gamma(Continuous):
    """The gamma distribution, with variance `mu**2 / shape`.

    Attributes:
        mu: The positive mean, shape (rows,).
        shape: The positive shape parameter, shape (rows,).
    """

    mu: Array = attrs.field(converter=to_float_array)
    shape: Array = attrs.field(converter=to_float_array)

    @property
    def mean(self) -> Array:
        """`mu`, shape (rows,)."""
        return self.mu

    def z(self, y: float | Array) -> Array:
        x = np.maximum(y, 0) * self.shape / self.mu
        lower, upper = scipy.special.gammainc(self.shape, x), scipy.special.gammaincc(self.shape, x)
        tail = np.minimum(lower, upper)
        with np.errstate(divide="ignore", invalid="ignore"):
            # Where the tail underflows, approximate it by the density times Mills' ratio.
            asymptote = self.log_density(y) + np.log(y / np.abs(self.shape - x))
            log_tail = np.where((tail > _MIN_TAIL) | (x == 0), np.log(tail), asymptote)
            log_tail = np.where(np.isposinf(x), -np.inf, log_tail)
        return to_float_array(np.where(lower < upper, 1, -1) * scipy.special.ndtri_exp(log_tail))

    def at(self, z: float | Array) -> Array:
        tail = scipy.special.ndtr(-np.abs(z))
        lower = scipy.special.gammaincinv(self.shape, tail)
        x = np.where(np.less(z, 0), lower, scipy.special.gammainccinv(self.shape, tail))
        return to_float_array(x * self.mu / self.shape)

    def log_density(self, y: float | Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            x = y * self.shape / self.mu
            values = self.shape * np.log(x) - x - scipy.special.gammaln(self.shape) - np.log(y)
        return np.where(x <= 0, -np.inf, values)

    def crps(self, y: Array) -> Array:
        """Compute the continuous ranked probability score in closed form.

        Args:
            y: Observed outcomes, shape (rows,).

        Returns:
            Scores in the outcome's units, shape (rows,). Lower is better.
        """
        x = np.maximum(y, 0) * self.shape / self.mu
        first, second = (2 * scipy.special.gammainc(self.shape + k, x) - 1 for k in (0, 1))
        spread = self.mu / self.shape / scipy.special.beta(0.5, self.shape)
        return to_float_array(y * first - self.mu * second - spread)

    def mix_copies(self, proportions: Array) -> Self:
        mean = self.average_copies(proportions).mu
        sd = mix_scales(self.mu, self.mu / np.sqrt(self.shape), proportions)
        return type(self)(mean, (mean / sd) ** 2)

    def problem(self) -> str | None:
        """Check that all parameters are finite and positive.

        Returns:
            A description of the first violation, or None if there is none.
        """
        is_positive = (self.mu > 0).all() and (self.shape > 0).all()
        return super().problem() or (None if is_positive else "`mu` or `shape` is not positive")
