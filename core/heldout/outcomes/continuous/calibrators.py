"""The calibrator of a predicted continuous distribution."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Index
from heldout.contracts.calibrator import Calibrator
from heldout.contracts.equation import Equation
from heldout.contracts.scored import Scored
from heldout.distributions.bounded import Bounded
from heldout.distributions.discrete import Discrete, DiscreteTransformed
from heldout.distributions.predictive import Concatenation, Distribution
from heldout.distributions.shash import Shash, ShashTransformed
from heldout.distributions.tweedie import Semicontinuous, SemicontinuousTransformed
from heldout.errors import DataError
from heldout.state import savable
from heldout.stats.quadrature import compute_normal_nodes
from heldout.stats.quantiles import compute_weighted_quantiles
from heldout.stats.significance import compute_effective_size

# The priors, which are centred on no change.
_SHIFT_PRIOR_ODDS = 4  # that there is any shift
_SHIFT_PRIOR_VARIANCE = 0.5
_SCALE_PRIOR_ROWS, _MIN_SCALE_PRIOR_ROWS = 20, 3
_SHAPE_PRIOR_SD = 0.1
_SHIFT_BRACKETS = (1, 4, 16)  # in standard deviations


@savable("shash_calibrator")
@attrs.frozen
class ShashCalibrator(Calibrator):
    """The SHASH distribution that the z-scores follow."""

    min_unit_count = 10
    mu: float
    sigma: float
    epsilon: float
    delta: float

    @classmethod
    def fit(cls, z: Array, weights: Array, cluster: Index | None = None) -> Self:
        """Estimate the shift, then the scale, then the shape, each shrunk towards no change."""
        n, weights = compute_effective_size(weights), weights / weights.sum()
        z = _clip_outliers(z, weights, n)
        mean = weights @ z
        n, scale_n = (n, n) if cluster is None else _compute_clustered_sizes(z, weights, cluster)
        sample_variance = float(n * weights @ (z - mean) ** 2) / max(n - 1, 1)
        sum_of_squares = sample_variance * max(scale_n - 1, 1)
        # A large variance weakens its own prior, since too narrow a spread does the most harm.
        prior_rows = max(_SCALE_PRIOR_ROWS / max(sample_variance, 1), _MIN_SCALE_PRIOR_ROWS)
        df = prior_rows + scale_n - 1
        variance = (prior_rows + sum_of_squares) / df
        # A large shift widens its own prior, so that it is hardly shrunk.
        prior_variance = _SHIFT_PRIOR_VARIANCE + mean**2
        reliability = prior_variance / (prior_variance + variance / n)
        odds_against = np.exp(-reliability * mean**2 * n / variance / 2) / np.sqrt(1 - reliability)
        probability = 1 / (1 + odds_against / _SHIFT_PRIOR_ODDS)
        shift = probability * reliability * mean
        # The posterior predictive variance includes the errors of the shift and of the scale.
        shift_variance = probability * reliability * variance / n + shift * (
            reliability * mean - shift
        )
        scale = np.sqrt((variance + shift_variance) * df / (df - 2))
        standardized = (z - mean) / scale

        def compute_loss(shape: Array) -> float:
            candidate = cls._from_moments(0, 1, shape[0], np.exp(shape[1]))._build_distribution(1)
            penalty = shape @ shape / (2 * _SHAPE_PRIOR_SD**2 * scale_n)
            return float(penalty - weights @ candidate.log_density(standardized))

        shape = scipy.optimize.minimize(compute_loss, np.zeros(2), bounds=[(-2, 2), (-1, 1)]).x
        return cls._from_moments(float(shift), float(scale), shape[0], np.exp(shape[1]))

    @classmethod
    def fit_shift(cls, rows: Scored, group: str) -> Self:
        """Shift the z-scores so that the weighted means of predictions and outcomes are equal."""

        def compute_bias(shift: float) -> float:
            assert rows.distribution is not None
            means = cls(shift, 1.0, 0.0, 1.0).apply(rows.distribution).mean
            return float(rows.weights.mean(means - rows.y)[0])

        for limit in _SHIFT_BRACKETS:
            if compute_bias(-limit) < 0 < compute_bias(limit):
                return cls(
                    scipy.optimize.brentq(compute_bias, -limit, limit, xtol=1e-9), 1.0, 0.0, 1.0
                )
        raise DataError(
            f"With method='intercept', no shift within {_SHIFT_BRACKETS[-1]} sd gives the mean "
            f"outcome of the rows{group}. Check the outcome's units, or use the default `method`."
        )

    @classmethod
    def _from_moments(cls, mean: float, sd: float, epsilon: float, delta: float) -> Self:
        unit_mean, unit_sd = _compute_unit_moments(epsilon, delta)
        sigma = sd / unit_sd
        return cls(*map(float, (mean - sigma * unit_mean, sigma, epsilon, delta)))

    def format_equation(self, outputs: Sequence[str]) -> list[str]:
        shape = f"sinh((asinh(z) {Equation.format_summand(self.epsilon)}) / {self.delta:.8g})"
        term = "z" if self._is_shift else f"{self.sigma * self.delta:.8g} * {shape}"
        return [
            "# On the right, quantile is the preceding definition.",
            f"quantile(z) = quantile({self.mu:.8g} + {term})",
        ]

    def apply(self, prediction: Distribution) -> Distribution:
        if isinstance(prediction, Concatenation):
            return attrs.evolve(prediction, parts=tuple(map(self.apply, prediction.parts)))
        if isinstance(prediction, Bounded):
            return attrs.evolve(prediction, latent=self.apply(prediction.latent))
        shape = self._build_distribution(len(prediction))
        if isinstance(prediction, Discrete):
            return DiscreteTransformed(prediction, shape)
        if isinstance(prediction, Semicontinuous):
            return SemicontinuousTransformed(prediction, shape)
        return ShashTransformed(prediction, shape)

    def describe(self) -> str:
        if self._is_shift:
            return f"moved the predictions by {self.mu:+z.2f} sd"
        unit_mean, unit_sd = _compute_unit_moments(self.epsilon, self.delta)
        return (
            f"moved the predictions by {self.mu + self.sigma * unit_mean:+z.2f} sd, multiplied "
            f"their spread by {self.sigma * unit_sd:.2f}, and gave them a skew of "
            f"{self.epsilon:+z.2f} (0 is no change) and a tail weight of {self.delta:.2f} (1 is no "
            "change)"
        )

    @property
    def _is_shift(self) -> bool:
        return (self.sigma, self.epsilon, self.delta) == (1, 0, 1)

    def _build_distribution(self, row_count: int) -> Shash:
        return Shash(*(np.full(row_count, value) for value in attrs.astuple(self)))


def _compute_unit_moments(epsilon: float, delta: float) -> tuple[float, float]:
    """Return the mean and sd of the SHASH distribution with mu = 0 and sigma = 1."""
    nodes, weights = compute_normal_nodes(48)
    values = delta * np.sinh((np.arcsinh(nodes) + epsilon) / delta)
    mean = float(weights @ values)
    return mean, float(np.sqrt(weights @ (values - mean) ** 2))


def _compute_clustered_sizes(z: Array, weights: Array, cluster: Index) -> tuple[float, float]:
    """Return the effective sizes for the mean and the variance of `z`. The `weights` sum to 1.

    Within a cluster, z-scores have the intraclass correlation, and their squares have its square.
    """
    n, codes = compute_effective_size(weights), np.unique(cluster, return_inverse=True)[1]
    totals = np.bincount(codes, weights)
    if len(totals) == len(z):
        return n, n
    residuals = z - (np.bincount(codes, weights * z) / totals)[codes]
    within = weights @ residuals**2 / (weights @ (1 - weights / totals[codes]))
    # Few clusters say little about the total variance, so it is shrunk towards 1.
    cluster_count = compute_effective_size(totals)
    total = (cluster_count * weights @ (z - weights @ z) ** 2 + _MIN_SCALE_PRIOR_ROWS) / (
        cluster_count - 1 + _MIN_SCALE_PRIOR_ROWS
    )
    correlation, other_rows = max(1 - float(within / total), 0), n / cluster_count - 1
    return n / (1 + other_rows * correlation), n / (1 + other_rows * correlation**2)


def _clip_outliers(z: Array, weights: Array, n: float) -> Array:
    """Winsorize, so that one extreme row cannot determine a small group's calibration."""
    z = z.clip(-1e3, 1e3)  # an outcome beyond a bounded support has an infinite z-score
    lower, median, upper = compute_weighted_quantiles(
        z, weights * len(z), np.array([0.25, 0.5, 0.75])
    ).ravel()
    limit = (2.5 + np.log(n) / 2) * max((upper - lower) / 1.349, 1)
    # A second extreme row is evidence of a wide distribution, and not of an error.
    if len(z) > 1:
        limit = max(limit, min(np.sort(np.abs(z - median))[-2], 2 * limit))
    return z.clip(median - limit, median + limit)
