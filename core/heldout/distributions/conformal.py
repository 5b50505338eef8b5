"""Split conformal limits around another distribution."""

import attrs
import numpy as np
import scipy

from heldout.arrays import Array
from heldout.distributions.predictive import Distribution, declare_shared, to_float_array
from heldout.state import savable

# Levels such as 19 / 20 must survive a round trip through a z-score.
_LEVEL_TOLERANCE = 1e-12


@savable("conformal_tail")
@attrs.frozen(eq=False)
class ConformalTail:
    """Upper limits of a new row's score. For the lower tail, the scores are negated.

    Attributes:
        limits: Ascending scores.
        levels: For each, a lower bound on the probability that a new score does not exceed it.
    """

    limits: Array
    levels: Array

    def find_limits(self, levels: Array) -> Array:
        """Return the least limits that guarantee `levels`: infinite where none does."""
        indices = self.levels.searchsorted(levels - _LEVEL_TOLERANCE)
        return np.asarray(np.append(self.limits, np.inf)[indices])

    def compute_z(self, scores: Array) -> Array:
        """Return the normal quantile of the least level whose limit covers each score, or 0."""
        exceeded = np.append(0, self.levels)[self.limits.searchsorted(scores)]
        levels: Array = np.maximum(exceeded + 100 * _LEVEL_TOLERANCE, 0.5)
        return scipy.special.ndtri(levels)


@attrs.frozen(eq=False)
class Conformal(Distribution):
    """Its quantiles, centiles and z-scores are conformal. All else is that of `base`."""

    base: Distribution
    lower: ConformalTail = declare_shared()
    upper: ConformalTail = declare_shared()

    @property
    def mean(self) -> Array:
        return self.base.mean

    @property
    def point(self) -> Array:
        return self.base.point

    @property
    def median(self) -> Array:
        return self.base.median

    def log_density(self, y: float | Array) -> Array:
        return self.base.log_density(y)

    def crps(self, y: Array) -> Array:
        return self.base.crps(y)

    def z(self, y: float | Array) -> Array:
        return self._convert_scores(compute_conformal_scores(self.base, y))

    def cdf(self, y: float | Array) -> Array:
        return scipy.special.ndtr(self._convert_scores(self.base._compute_upper_z(y)))

    def quantile(self, q: float | Array) -> Array:
        q = to_float_array(q)
        scores = np.where(q < 0.5, -self.lower.find_limits(1 - q), self.upper.find_limits(q))
        is_infinite = np.isinf(scores)
        values = self.base.at(np.where(is_infinite, 0, scores))
        return np.where(np.isnan(values + q), np.nan, np.where(is_infinite, scores, values))

    def _convert_scores(self, scores: Array) -> Array:
        z = self.upper.compute_z(scores) - self.lower.compute_z(-scores)
        return np.where(np.isnan(scores), np.nan, z)


def compute_conformal_scores(base: Distribution, y: float | Array) -> Array:
    """Return z-scores. No quantile reaches an outcome below a bound at 0, so that gets -inf."""
    scores = base.z(y)
    if np.any(is_negative := np.less(y, 0)):
        return np.where(is_negative & (base.at(scores) >= 0), -np.inf, scores)
    return scores
