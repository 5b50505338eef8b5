"""The distribution of an outcome that has bounds, and is modelled on a transformed scale."""

from functools import cached_property
from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array
from heldout.distributions.discrete import Jittered, compute_ranked_score, convert_log_tails
from heldout.distributions.mixture import Mixture
from heldout.distributions.outcome_scale import OutcomeScale
from heldout.distributions.predictive import Distribution, declare_shared, to_float_array
from heldout.stats.quadrature import compute_log_normal_mass

_MAX_Z = 5.0  # the mean and the CRPS neglect the tails beyond this z-score
_NODE_COUNT = 20
_MAX_EXACT_CRPS_WIDTH = 200


@attrs.frozen(eq=False)
class Bounded(Jittered):
    """`latent`, mapped back to the outcome's units. What lies beyond a bound is a point mass there.

    An outcome beyond a bound keeps the z-score and density of `latent`, so its scores are finite.
    Its z-score is at least as extreme as the bound's.

    Attributes:
        latent: The continuous distribution of the transformed outcome.
        scale: The bounds and the transform, which all rows share.
        jitter: Each row's position within a point mass, as in `Discrete`.
    """

    latent: Distribution
    scale: OutcomeScale = declare_shared()

    @cached_property
    def mean(self) -> Array:
        """The expected outcome, by quadrature over z-scores within ±5, shape (rows,)."""
        if isinstance(mixture := self.latent, Mixture):
            flat = mixture.components.combine([mixture.components], lambda f: f[0].ravel())
            means = Bounded(flat, self.scale).mean.reshape(mixture.shares.shape)
            return to_float_array((means * mixture.shares).sum(axis=1))
        z = self._compute_end_z(self.scale.apply(self.scale.limits)[:, None]).clip(-_MAX_Z, _MAX_Z)
        if self.scale.transform != "identity":
            return self._integrate_mean(z)
        means, reaches_bound = self.latent.mean.copy(), z[1] - z[0] < 2 * _MAX_Z
        means[reaches_bound] = self.take(reaches_bound)._integrate_mean(z[:, reaches_bound])
        return means

    @cached_property
    def point(self) -> Array:
        """The median, shape (rows,)."""
        return self.at(0.0)

    def quantile(self, q: float | Array) -> Array:
        """Evaluate the quantile function.

        Args:
            q: Probabilities in [0, 1], scalar or shape (rows,).

        Returns:
            Outcome values within the bounds, shape (rows,).
        """
        return self.at(to_float_array(scipy.special.ndtri(q)))

    def cdf(self, y: float | Array) -> Array:
        """Evaluate the cumulative distribution function.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            P(Y <= y), shape (rows,).
        """
        return scipy.special.ndtr(self._compute_upper_z(y))

    def log_density(self, y: float | Array) -> Array:
        """Evaluate the log density, with the Jacobian of the transform.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            Natural logarithms, shape (rows,). A point mass is divided by `scale.mass_width`.
        """
        y = np.broadcast_to(to_float_array(y), len(self))
        logs = self.latent.log_density(self.scale.apply(y)) + np.log(self.scale.compute_slope(y))
        is_interval, ends = self.scale.find_intervals(y)
        if is_interval.any():
            log_mass = compute_log_normal_mass(*self.take(is_interval)._compute_end_z(ends))
            logs[is_interval] = log_mass - np.log(self.scale.mass_width)
        return logs

    def z(self, y: float | Array) -> Array:
        """Convert outcomes to z-scores.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            The normal quantile of P(Y < y) + `jitter` P(Y = y), shape (rows,).
        """
        y = np.broadcast_to(to_float_array(y), len(self))
        z = self.latent.z(self.scale.apply(y))
        is_interval, ends = self.scale.find_intervals(y)
        if is_interval.any():
            rows = self.take(is_interval)
            end_z, log_weights = rows._compute_end_z(ends), np.log([1 - rows.jitter, rows.jitter])
            with np.errstate(invalid="ignore"):  # a row without a prediction is NaN
                lower, upper = (
                    np.logaddexp(*(scipy.special.log_ndtr(sign * end_z) + log_weights))
                    for sign in (1, -1)
                )
            z[is_interval] = convert_log_tails(lower, upper)
        # A bound's z-score lies within its tie, so it is more extreme than that of `latent`.
        for bound, is_beyond, select in (
            (self.scale.lower, y < self.scale.lower, np.minimum),
            (self.scale.upper, y > self.scale.upper, np.maximum),
        ):
            if is_beyond.any():
                z[is_beyond] = select(z[is_beyond], self.take(is_beyond).z(bound))
        return z

    def at(self, z: float | Array) -> Array:
        """Convert z-scores to outcomes.

        Args:
            z: Standard normal quantiles, scalar or shape (rows,).

        Returns:
            Outcome values within the bounds, shape (rows,).
        """
        return self._convert_latent(self.latent.at(z))

    def landmarks(self, z: float | Array) -> Array:
        """Locate the integration range of `crps`.

        Args:
            z: Standard normal quantiles, scalar or shape (rows,).

        Returns:
            Outcome values within the bounds, shape (rows,).
        """
        return self._convert_latent(self.latent.landmarks(z))

    def crps(self, y: Array) -> Array:
        """Compute the continuous ranked probability score, as a sum if the outcome is rounded.

        Args:
            y: Observed outcomes, shape (rows,).

        Returns:
            Scores in the outcome's units, shape (rows,). Lower is better.
        """
        if not self.scale.is_rounded:
            return Distribution.crps(self, y)
        low, high = self.landmarks(-_MAX_Z), self.landmarks(_MAX_Z)
        return compute_ranked_score(self, y, low, high, _MAX_EXACT_CRPS_WIDTH)

    def mix_copies(self, proportions: Array) -> Self:
        latent = self.latent.mix_copies(proportions)
        return attrs.evolve(self.average_copies(proportions), latent=latent)

    def _convert_latent(self, latent: Array) -> Array:
        y = self.scale.invert(latent)
        y = np.ceil(y - 0.5) + 0.0 if self.scale.is_rounded else y  # the sum turns -0.0 into 0.0
        return y.clip(self.scale.lower, self.scale.upper)

    def _compute_upper_z(self, y: float | Array) -> Array:
        y = to_float_array(y)
        z = self.latent.z(self.scale.apply(np.floor(y) + 0.5 if self.scale.is_rounded else y))
        conditions = [np.isnan(z), y < self.scale.lower, y >= self.scale.upper]
        return np.select(conditions, [np.nan, -np.inf, np.inf], z)

    def _compute_end_z(self, ends: Array) -> Array:
        """Return the z-scores of the latent values `ends`, shape (2, rows) or (2, 1)."""
        z = np.array([self.latent.z(end) for end in np.where(np.isinf(ends), 0, ends)])
        return np.where(np.isinf(ends) & ~np.isnan(z), ends, z)

    def _integrate_mean(self, z: Array) -> Array:
        """Add the point masses beyond `z`, shape (2, rows), to the integral between them."""
        total, weight_sum = np.zeros(len(self)), np.zeros(len(self))
        for point, weight in zip(*np.polynomial.legendre.leggauss(_NODE_COUNT), strict=True):
            node = z[0] + (z[1] - z[0]) * (point + 1) / 2
            node_weight = weight * np.exp(-(node**2) / 2)
            y = self.scale.invert(self.latent.at(node)).clip(self.scale.lower, self.scale.upper)
            total, weight_sum = total + node_weight * y, weight_sum + node_weight
        interior = total / weight_sum
        mean, scale = interior.copy(), self.scale
        for sign, bound, limit, end_z in zip(
            (1, -1), (scale.lower, scale.upper), scale.limits, z, strict=True
        ):
            if np.isfinite(bound):
                mass = np.where(sign * end_z > -_MAX_Z, scipy.special.ndtr(sign * end_z), 0)
                mean += mass * (bound - interior)
                if scale.is_rounded:  # the Euler-Maclaurin correction for rounding the interior
                    density = np.exp(self.latent.log_density(scale.apply(limit)))
                    mean += sign * density * scale.compute_slope(limit) / 12
        return mean.clip(scale.lower, scale.upper)
