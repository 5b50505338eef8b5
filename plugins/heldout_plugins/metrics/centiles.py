"""Calibration of a predictive distribution: normality of z-scores and uniformity of centiles."""

from typing import ClassVar

import attrs
import numpy as np
import scipy

import heldout
from heldout import Array, Scored, Weights
from heldout_plugins.metrics.errors import ProbabilityDistance, divide_or_nan, square_deviations

_CENTILES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
_MAX_SHAPIRO_ROWS = 5000


class _ZScoreMetric(heldout.Metric):
    outcomes = ("continuous",)
    needs = ("distribution",)
    table = "marginal"

    def why_undefined(self, rows: Scored) -> str:
        if np.isinf(rows.z).any():
            return "a z-score is infinite"
        return "needs more rows, with z-scores that differ"


@attrs.frozen
class MeanZ(_ZScoreMetric):
    """The mean z-score. Positive means that predictions are too low."""

    name = "mean_z"
    title = "Mean of z"
    better = 0.0

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.mean(rows.z)

    def linearize(self, rows: Scored) -> Array:
        return rows.z


@attrs.frozen
class VarianceZ(_ZScoreMetric):
    """The variance of the z-scores. Above 1, predictions are too narrow."""

    name = "var_z"
    title = "Variance of z"
    better = 1.0
    bounds = (0, np.inf)

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.variance(rows.z)

    def linearize(self, rows: Scored) -> Array:
        return square_deviations(rows, rows.z)


@attrs.frozen
class SkewZ(_ZScoreMetric):
    """The skewness of the z-scores."""

    name = "skew_z"
    title = "Skewness of z"
    better = 0.0

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.compute_once(_compute_moments, rows)[0]


@attrs.frozen
class ExcessKurtosisZ(_ZScoreMetric):
    """The excess kurtosis of the z-scores. Above 0, the outcome's tails are heavier."""

    name = "excess_kurtosis_z"
    title = "Excess kurtosis of z"
    better = 0.0

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.compute_once(_compute_moments, rows)[1] - 3


@attrs.frozen
class ShapiroW(_ZScoreMetric):
    """Shapiro and Wilk's W of the z-scores, or of a fixed subsample of 5,000."""

    name = "shapiro_w"
    title = "Shapiro-Wilk W"
    better = "higher"
    bounds = (0, 1)
    takes_weights = resampled = False  # ties in a resample would bias W downwards

    def score(self, rows: Scored, weights: Weights) -> Array:
        samples = (rows.z.repeat(counts.astype(np.intp)) for counts in weights.counts)
        return np.array([_compute_shapiro_w(z) for z in samples])


@attrs.frozen
class MeanAbsoluteCentileError(_ZScoreMetric, ProbabilityDistance):
    """The mean distance between five centiles and the share of outcomes below each."""

    name = "mace"
    title = "Mean absolute centile error"

    def score(self, rows: Scored, weights: Weights) -> Array:
        cdf = np.array([weights.mean(flags) for flags in rows.compute_once(_flag_below_centiles)])
        return np.asarray(np.abs(cdf.T - _CENTILES).mean(axis=1))


class _Coverage(_ZScoreMetric):
    better: ClassVar[float]
    bounds = (0, 1)

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.mean(rows.compute_once(_flag_covered, self.better))

    def count_trials(self, rows: Scored) -> Array:
        return np.ones(len(rows))


@attrs.frozen
class Cover50(_Coverage):
    """The share of outcomes inside the central 50% prediction interval."""

    name = "cover_50"
    title = "50% coverage"
    better = 0.5


@attrs.frozen
class Cover80(_Coverage):
    """The share of outcomes inside the central 80% prediction interval."""

    name = "cover_80"
    title = "80% coverage"
    better = 0.8


@attrs.frozen
class Cover90(_Coverage):
    """The share of outcomes inside the central 90% prediction interval."""

    name = "cover_90"
    title = "90% coverage"
    better = 0.9


@attrs.frozen
class Cover95(_Coverage):
    """The share of outcomes inside the central 95% prediction interval."""

    name = "cover_95"
    title = "95% coverage"
    better = 0.95
    headline = True


@attrs.frozen
class Cover99(_Coverage):
    """The share of outcomes inside the central 99% prediction interval."""

    name = "cover_99"
    title = "99% coverage"
    better = 0.99


def _flag_covered(rows: Scored, level: float) -> Array:
    return (np.abs(rows.z) <= scipy.special.ndtri(0.5 + level / 2)).astype(np.float64)


def _flag_below_centiles(rows: Scored) -> Array:
    return (rows.z <= scipy.special.ndtri(_CENTILES)[:, None]).astype(np.float64)


def _compute_powers(rows: Scored) -> Array:
    return np.cumprod([rows.z - np.median(rows.z)] * 4, axis=0, dtype=np.float64)


def _compute_moments(weights: Weights, rows: Scored) -> tuple[Array, Array]:
    """Return the third and fourth standardised moments of the z-scores."""
    m1, m2, m3, m4 = (weights.mean(power) for power in rows.compute_once(_compute_powers))
    variance = weights.variance(rows.z)
    third = m3 - 3 * m1 * m2 + 2 * m1**3
    fourth = m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4
    return divide_or_nan(third, variance**1.5), divide_or_nan(fourth, variance**2)


def _compute_shapiro_w(z: Array) -> float:
    if len(z) < 3 or not np.isfinite(z).all() or np.ptp(z) == 0:
        return np.nan
    if len(z) > _MAX_SHAPIRO_ROWS:
        z = np.random.default_rng(0).choice(np.sort(z), _MAX_SHAPIRO_ROWS, replace=False)
    return float(scipy.stats.shapiro(z).statistic)
