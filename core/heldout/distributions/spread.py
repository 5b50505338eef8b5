"""A point prediction with a distribution of outcomes around it."""

from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Mask
from heldout.distributions.predictive import Distribution, to_float_array
from heldout.distributions.shash import Shash

# If 0 has a lower z-score, the point mass changes the CRPS by less than 1e-9 of the scale.
_MIN_CENSORED_Z = -4.0


@attrs.frozen(eq=False)
class PointWithSpread(Distribution):
    """`mean` and `point` are the learner's own prediction, and the rest describes `latent`."""

    value: Array
    latent: Shash

    @property
    def mean(self) -> Array:
        return self.value

    @property
    def point(self) -> Array:
        return self.value

    @property
    def median(self) -> Array:
        return self.at(0.0)

    def z(self, y: float | Array) -> Array:
        return self.latent.z(y)

    def at(self, z: float | Array) -> Array:
        return self.latent.at(z)

    def cdf(self, y: float | Array) -> Array:
        return scipy.special.ndtr(self._compute_upper_z(y))

    def quantile(self, q: float | Array) -> Array:
        return self.at(to_float_array(scipy.special.ndtri(q)))

    def log_density(self, y: float | Array) -> Array:
        return self.latent.log_density(y)

    def crps(self, y: Array) -> Array:
        return self.latent.crps(y)

    def mix_copies(self, proportions: Array) -> Self:
        latent = self.latent.mix_copies(proportions)
        return attrs.evolve(self.average_copies(proportions), latent=latent)


@attrs.frozen(eq=False)
class NonNegativeSpread(PointWithSpread):
    """The negative part of `latent` is a point mass at 0.

    A negative outcome keeps the z-score and density of `latent`, so that its scores are finite.

    Attributes:
        zero_width: The density at 0 is the point mass divided by this width.
        jitter: The position of an outcome of 0 within the point mass, as in `Discrete`.
    """

    zero_width: Array
    jitter: Array

    def z(self, y: float | Array) -> Array:
        z = self.latent.z(y)
        is_zero = self._find_zeros(y)
        log_cdf = scipy.special.log_ndtr(z[is_zero]) + np.log(self.jitter[is_zero])
        z[is_zero] = scipy.special.ndtri_exp(log_cdf)
        return z

    def at(self, z: float | Array) -> Array:
        return np.maximum(self.latent.at(z), 0)

    def log_density(self, y: float | Array) -> Array:
        log_density, is_zero = self.latent.log_density(y), self._find_zeros(y)
        log_mass = scipy.special.log_ndtr(self.latent.take(is_zero).z(0.0))
        log_density[is_zero] = log_mass - np.log(self.zero_width[is_zero])
        return log_density

    def crps(self, y: Array) -> Array:
        scores = self.latent.crps(np.maximum(y, 0)) + np.maximum(-y, 0)
        is_censored = self.latent.z(0.0) > _MIN_CENSORED_Z
        scores[is_censored] -= self.latent.take(is_censored).integrate_squared_cdf(0.0)
        return np.maximum(scores, 0)

    def _compute_upper_z(self, y: float | Array) -> Array:
        return np.where(np.less(y, 0) & ~np.isnan(self.value), -np.inf, self.latent.z(y))

    def _find_zeros(self, y: float | Array) -> Mask:
        return np.broadcast_to(np.equal(y, 0), len(self))
