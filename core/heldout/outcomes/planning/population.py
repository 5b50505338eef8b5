"""The population that a plan assumes for a binary or censored outcome, on a quadrature grid."""

import math

import numpy as np
import scipy

from heldout.arrays import Array, Mask
from heldout.errors import SettingsError

_NODE_COUNT = 10_000
_TIME_COUNT = 32
_MAX_CENSORING_RATE = 10.0


class Population:
    """Calibrated risks whose log odds are normal, with equal variances, in each class.

    The horizon is at time 1. Each row has a constant hazard, and censoring is exponential and
    independent of it. An array of shape (2, nodes) has a value for each class and log odds.
    """

    def __init__(self, prevalence: float, auc: float, censored_fraction: float = 0) -> None:
        separation = math.sqrt(2) * scipy.special.ndtri(auc)
        grid = np.linspace(-1, 1, _NODE_COUNT) * (8 + separation / 2)
        self.y = np.array([[0.0], [1.0]])
        self.log_odds = scipy.special.logit(prevalence) + separation * grid
        self.risk = scipy.special.expit(self.log_odds)
        self.z_scores = grid - separation * (self.y - 0.5)
        self.class_shares = np.array([[1 - prevalence], [prevalence]])
        density = np.exp(-(self.z_scores**2) / 2)
        self.mass = self.class_shares * density / density.sum(axis=1, keepdims=True)

        times, time_weights = scipy.special.roots_sh_legendre(_TIME_COUNT)
        survival = np.exp(np.outer(times, scipy.special.log_expit(-self.log_odds)))
        at_risk = survival * self.mass.sum(axis=0)
        non_events = np.broadcast_to(self.mass[0], at_risk.shape)
        self._at_risk = np.stack([non_events, np.maximum(at_risk - non_events, 0)], axis=1)

        def compute_excess(rate: float) -> float:
            censoring_mass = time_weights * rate * np.exp(-rate * times)
            return float(censoring_mass @ at_risk.sum(axis=1)) - censored_fraction

        if compute_excess(_MAX_CENSORING_RATE) < 0:
            raise SettingsError(
                f"With risk={prevalence:g} and censored_fraction={censored_fraction:g}, almost no "
                "row is followed to the horizon. Plan for an earlier horizon."
            )
        rate = scipy.optimize.brentq(compute_excess, 0, _MAX_CENSORING_RATE)
        self._weight_increments = time_weights * rate * np.exp(rate * times)
        followed_fraction = (1 - prevalence) * math.exp(-rate)
        self.event_fraction = 1 - censored_fraction - followed_fraction if rate else prevalence

    def compute_mean(self, values: Array) -> float:
        return float(np.sum(self.mass * values))

    def compute_censoring_variance(self, influence: Array, group: Mask | bool = True) -> float:
        """Return the variance that Kaplan-Meier weights, estimated within `group`, add to a mean.

        It integrates the sum of squares of `influence` among the rows at risk against 1/G(t),
        where G is the probability of remaining uncensored.
        """
        total, first, second = (
            np.sum(self._at_risk * (group * influence**power), axis=(1, 2)) for power in range(3)
        )
        return float(self._weight_increments @ (second - first**2 / np.where(total > 0, total, 1)))
