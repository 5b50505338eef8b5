"""The outcome as the solver fits it: transformed, standardized, and perhaps censored."""

from typing import Self

import attrs
import numpy as np

from heldout import Array, Mask, OutcomeScale, Scaling
from heldout.stats import compute_log_normal_mass
from heldout_plugins.learners.additive import likelihood

_MAX_Z = 5.0
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)


@attrs.frozen(eq=False)
class Response:
    """Latent outcomes with unit sd. Each method takes `parameters`, shape (parameters, rows).

    Attributes:
        is_interval: The rows that are known only to lie between `ends`, shape (2, intervals).
        limits: The values beyond which a row would be censored, or None if no row is.
        log_jacobian: What converts each row's log likelihood to the outcome's units.
    """

    scale: OutcomeScale
    scaling: Scaling
    y: Array
    is_interval: Mask
    ends: Array
    limits: Array | None
    log_jacobian: Array

    @classmethod
    def from_outcome(cls, y: Array, weights: Array, scale: OutcomeScale) -> Self:
        latent, (is_interval, ends) = scale.apply(y), scale.find_intervals(y)
        scaling = Scaling.learn(latent, weights)
        limits = scaling.apply(scale.apply(scale.limits)) if np.isinf(ends).any() else None
        log_jacobian = np.where(is_interval, 0, np.log(scale.compute_slope(y) / scaling.sd))
        standardized = scaling.apply(latent), is_interval, scaling.apply(ends), limits
        return cls(scale, scaling, *standardized, log_jacobian)

    def compute_log_likelihoods(self, parameters: Array) -> Array:
        logs = likelihood.build_distribution(parameters).log_density(self.y)
        if self.ends.size:
            z = _compute_end_z(parameters[:, self.is_interval], self.ends)
            logs[self.is_interval] = compute_log_normal_mass(*z)
        return logs

    def compute_scores(self, parameters: Array) -> Array:
        z = likelihood.build_distribution(parameters).z(self.y)
        scores = likelihood.compute_scores(parameters, z)
        if self.ends.size:
            subset = parameters[:, self.is_interval]
            end_z = _compute_end_z(subset, self.ends)
            scores[:, self.is_interval] = likelihood.compute_interval_scores(subset, end_z)
        return scores

    def compute_information(self, parameters: Array) -> Array:
        """Return the expected information. It allows for censoring, but not for rounding."""
        if self.limits is None:
            return likelihood.compute_information(parameters)
        low, high = _compute_end_z(parameters, self.limits[:, None]).clip(-_MAX_Z, _MAX_Z)
        total = np.zeros((len(parameters), *parameters.shape))
        for node, weight in zip(_NODES, _NODE_WEIGHTS, strict=True):
            z = low + (high - low) * (node + 1) / 2
            scores = likelihood.compute_scores(parameters, z)
            probability = weight * (high - low) / 2 * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
            total += probability * scores * scores[:, None]
        infinite = np.full(len(low), np.inf)
        for tail in (np.array([-infinite, low]), np.array([high, infinite])):
            scores = likelihood.compute_interval_scores(parameters, tail)
            total += np.exp(compute_log_normal_mass(*tail)) * scores * scores[:, None]
        return total


def _compute_end_z(parameters: Array, ends: Array) -> Array:
    return np.where(np.isinf(ends), ends, likelihood.build_distribution(parameters).z(ends))
