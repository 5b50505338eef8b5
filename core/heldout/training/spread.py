"""The distribution of the outcome given a point prediction, from out-of-fold predictions.

It is a SHASH distribution whose parameters are piecewise linear in the normal score of the
prediction's rank. BIC chooses the number of knots, or else one normal distribution of errors.
"""

from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Index, Mask
from heldout.data.sample import Sample
from heldout.distributions.continuous import compute_normal_log_density
from heldout.distributions.normal import Normal
from heldout.distributions.predictive import Distribution
from heldout.distributions.shash import Shash
from heldout.distributions.spread import NonNegativeSpread, PointWithSpread
from heldout.state import savable
from heldout.stats.significance import compute_effective_size

_MIN_ROWS_PER_KNOT = 30
_MIN_BLOCK_SIZE = 10  # a stored prediction is the mean of at least this many rows
_MAX_ROW_COUNT = 20_000
_MIN_BOUNDARY_ROWS = 5
_MAX_BOUNDARY_Z = 5.0  # zero is ignored if it is further than this below every prediction
_BLOCK_LIMITS = scipy.special.ndtr(np.linspace(-2.5, 2.5, 16))
_KNOT_COUNTS = (1, 2, 3, 5, 9, 17)
# For the shift, log scale, skewness and log tail parameter. Tails are never lighter than normal,
# since one new extreme outcome would then dominate the log score.
_BOUNDS = np.array([(-20, 20), (-7, 4), (-1.5, 1.5), (-1, 0)])
_PRIOR_SDS = np.array([[5], [5], [0.5], [0.3]])
_INCREMENT_PRIOR_SDS = np.array([[2], [2], [0.3], [0.2]])
_INTERVAL_Z = 1.645
_FINE_POSITIONS = np.linspace(0, 1, 257)  # they include every knot


@savable("spread")
@attrs.frozen(eq=False)
class Spread:
    """Turns point predictions into distributions.

    Attributes:
        sd: The root mean squared residual.
        predictions: The ascending mean predictions of blocks of rows.
        positions: Their normal scores, scaled to [0, 1].
        curves: The shift in units of the scale, the log of the scale over `sd`, the skewness and
            the log tail parameter, at evenly spaced positions: shape (4, knots). None for normal
            errors of constant `sd`.
        zero_width: As in `NonNegativeSpread`, or None if the outcome has no bound at 0.
        is_shifted: Whether the distribution's mean may differ from the prediction.
    """

    sd: float
    predictions: Array | None = None
    positions: Array | None = None
    curves: Array | None = None
    zero_width: float | None = None
    is_shifted: bool = False

    @classmethod
    def fit(cls, sample: Sample, predicted: Array, seed: int, *, may_shift: bool) -> Spread:
        """Fit to the out-of-fold predictions `predicted`. See `_centre_curves` for `may_shift`."""
        y, weights = sample.y, sample.case_weights
        mean = np.average(y, weights=weights)
        outcome_sd = float(np.sqrt(np.average((y - mean) ** 2, weights=weights)))
        sd = float(np.sqrt(np.average((y - predicted) ** 2, weights=weights)))
        normal = cls(max(sd, 1e-12 * outcome_sd))
        is_whole = bool((y % 1 == 0).all())
        zero_width = None if y.min() < 0 else 1.0 if is_whole else outcome_sd / 10
        if predicted.min() < _MAX_BOUNDARY_Z * sd:
            normal = attrs.evolve(normal, zero_width=zero_width)
        if not 0 < 1e-6 * outcome_sd < sd:  # a constant outcome, or residuals of rounding errors
            return normal
        is_at_boundary = max((y == 0).sum(), (predicted <= 0).sum()) >= _MIN_BOUNDARY_ROWS
        is_shifted = may_shift and zero_width is not None and bool(is_at_boundary)
        rows = _Rows.from_sample(sample, predicted, seed)
        return _select_spread(
            normal, attrs.evolve(normal, zero_width=zero_width, is_shifted=is_shifted), rows
        )

    def apply(self, value: Array) -> Distribution:
        """Return the distributions for the point predictions `value`."""
        ones = np.ones(len(value))
        if self.curves is not None:
            curves = self.curves if self.is_shifted else _centre_curves(self.curves)
            parameters = _interpolate_curves(curves, self._compute_positions(value))
            shift, log_scale, epsilon, log_delta = parameters
            scale = self.sd * np.exp(log_scale)
            latent = Shash(value + scale * shift, scale, epsilon, np.exp(log_delta))
        elif self.zero_width is None:
            return Normal(value, self.sd * ones)
        else:
            latent = Shash(value, self.sd * ones, 0 * ones, ones)
        if self.zero_width is None:
            return PointWithSpread(value, latent)
        return NonNegativeSpread(value, latent, self.zero_width * ones, ones / 2)

    def _compute_positions(self, value: Array) -> Array:
        assert self.predictions is not None
        assert self.positions is not None
        return np.asarray(np.interp(value, self.predictions, self.positions))


@attrs.frozen(eq=False)
class _Rows:
    """The rows in ascending order of prediction. `weights` sum to the effective sample size."""

    y: Array
    predicted: Array
    weights: Array
    cluster: Index

    @classmethod
    def from_sample(cls, sample: Sample, predicted: Array, seed: int) -> Self:
        order = np.argsort(predicted, kind="stable")
        order = order[sample.case_weights[order] > 0][:: (len(order) - 1) // _MAX_ROW_COUNT + 1]
        y, weights = sample.y[order], sample.case_weights[order]
        # Undo rounding, or else the density could collapse onto a frequent value.
        resolution = np.diff(np.unique(sample.y)).min()
        noise = np.random.default_rng(seed).uniform(-resolution / 2, resolution / 2, len(y))
        weights = weights * compute_effective_size(weights) / weights.sum()
        cluster = order if sample.cluster is None else sample.cluster[order]
        return cls(y + noise * (y != 0 if y.min() >= 0 else 1), predicted[order], weights, cluster)

    def summarize_ranks(self) -> tuple[Array, Array]:
        """Return the fields `predictions` and `positions` of a `Spread`."""
        ranks = (self.weights.cumsum() - self.weights / 2) / self.weights.sum()
        starts = [0]
        for start in ranks.searchsorted(_BLOCK_LIMITS):
            # Equal predictions stay in one block, so that the blocks' means are distinct.
            start = int(self.predicted.searchsorted(self.predicted[min(start, len(ranks) - 1)]))
            if min(start - starts[-1], len(ranks) - start) >= _MIN_BLOCK_SIZE:
                starts.append(start)
        predictions, scores = (
            np.add.reduceat(self.weights * values, starts) / np.add.reduceat(self.weights, starts)
            for values in (self.predicted, scipy.special.ndtri(ranks))
        )
        return predictions, (scores - scores[0]) / (np.ptp(scores) or 1)

    def compute_design_effect(self, values: Array) -> float:
        """Return the factor by which clusters multiply the variance of the mean of `values`."""
        terms = self.weights * (values - np.average(values, weights=self.weights))
        totals = np.bincount(self.cluster, terms)
        return max(float(totals @ totals / (terms @ terms or 1)), 1)


def _select_spread(normal: Spread, template: Spread, rows: _Rows) -> Spread:
    """Add knots to `template`, up to about four times as many as BIC has so far preferred."""
    size = rows.weights.sum()
    predictions, positions = rows.summarize_ranks()
    template = attrs.evolve(template, predictions=predictions, positions=positions)
    likelihood = _Likelihood(
        (rows.y - rows.predicted) / normal.sd,
        template._compute_positions(rows.predicted),
        rows.weights,
        (rows.y == 0) & (template.zero_width is not None),
    )
    reference = normal.apply(rows.predicted).log_density(rows.y)
    best, best_score, best_knot_count, curves = normal, 0.0, 1, np.zeros((4, 1))
    for knot_count in _KNOT_COUNTS:
        max_knot_count = min(size / _MIN_ROWS_PER_KNOT, 4 * best_knot_count + 1, len(positions))
        if knot_count > max_knot_count:
            break
        curves = likelihood.maximize(_interpolate_curves(curves, np.linspace(0, 1, knot_count)))
        candidate = attrs.evolve(template, curves=curves)
        gains = candidate.apply(rows.predicted).log_density(rows.y) - reference
        # The prior ties neighbouring knots' shapes, so that a knot costs about two parameters.
        penalty = knot_count * np.log(size) * rows.compute_design_effect(gains)
        if (score := rows.weights @ gains - penalty) > best_score:
            best, best_score, best_knot_count = candidate, score, knot_count
    return best


@attrs.frozen(eq=False)
class _Likelihood:
    """The penalized likelihood of `Spread.curves`. A row that `is_censored` has outcome 0."""

    residuals: Array
    positions: Array
    weights: Array
    is_censored: Mask

    def maximize(self, start: Array) -> Array:
        basis = _interpolate_curves(np.eye(start.shape[1]), self.positions)
        # Each knot's information is about its total weight, which scales the search.
        units = np.broadcast_to((basis @ self.weights + 1) ** -0.5, start.shape)

        def compute_loss(scaled: Array) -> tuple[float, Array]:
            curves = scaled.reshape(start.shape) * units
            log_likelihoods, derivatives = self._differentiate(curves @ basis)
            increments = np.diff(curves) / _INCREMENT_PRIOR_SDS**2
            levels = curves / _PRIOR_SDS**2 / curves.shape[1]
            penalty = (np.sum(increments * np.diff(curves)) + np.sum(levels * curves)) / 2
            gradient = levels - (derivatives * self.weights) @ basis.T
            gradient[:, 1:] += increments
            gradient[:, :-1] -= increments
            return float(penalty - self.weights @ log_likelihoods), (gradient * units).ravel()

        solution = scipy.optimize.minimize(
            compute_loss,
            (start / units).ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=(_BOUNDS[:, None] / units[..., None]).reshape(-1, 2),
            options={"gtol": 0.02, "maxiter": 200},
        )
        return np.asarray(solution.x.reshape(start.shape) * units)

    def _differentiate(self, parameters: Array) -> tuple[Array, Array]:
        """Return each row's log likelihood, and its derivatives by the four `parameters`."""
        shift, log_scale, epsilon, log_delta = parameters
        delta, standardized = np.exp(log_delta), self.residuals * np.exp(-log_scale)
        u = (standardized - shift) / delta
        root, stretched = np.sqrt(1 + u**2), delta * np.arcsinh(u)
        z = np.sinh(stretched - epsilon)
        cosh, is_observed = np.sqrt(1 + z**2), ~self.is_censored
        values = np.log(cosh / root) - z**2 / 2 - log_scale
        by_angle = z / cosh - z * cosh
        censored_z = z[self.is_censored]
        values[self.is_censored] = log_mass = scipy.special.log_ndtr(censored_z)
        hazard = np.exp(compute_normal_log_density(censored_z) - log_mass)
        by_angle[self.is_censored] = hazard * cosh[self.is_censored]
        by_u = (by_angle * delta - is_observed * u / root) / root
        by_log_scale = -by_u * standardized / delta - is_observed
        by_log_delta = by_angle * stretched - by_u * u
        return values, np.array([-by_u / delta, by_log_scale, -by_angle, by_log_delta])


def _interpolate_curves(curves: Array, positions: Array) -> Array:
    knots = np.linspace(0, 1, curves.shape[1])
    return np.array([np.interp(positions, knots, curve) for curve in curves])


def _centre_curves(curves: Array) -> Array:
    """Move the mean to the prediction, and add the squared bias to the variance.

    A learner's bias then still shows in the z-scores. Only a bound at 0 overrides this, since a
    prediction at or below the bound cannot be the mean.
    """
    shift, log_scale, epsilon, log_delta = _interpolate_curves(curves, _FINE_POSITIONS)
    errors = Shash(shift, np.ones(len(shift)), epsilon, np.exp(log_delta))
    sd = (errors.at(_INTERVAL_Z) - errors.at(-_INTERVAL_Z)) / (2 * _INTERVAL_Z)
    log_inflation = np.log(np.hypot(1, errors.mean / sd))
    return np.array([shift - errors.mean, log_scale + log_inflation, epsilon, log_delta])
