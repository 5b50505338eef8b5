"""Inverse-probability-of-censoring weights, estimated for a block of weight vectors at once."""

import hashlib
from functools import cached_property
from typing import TYPE_CHECKING, Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Index, Mask
from heldout.stats.weights import Weights

if TYPE_CHECKING:
    from heldout.distributions.predictive import Distribution

type _Curves = Distribution

# Bounds the influence of one row whose modelled chance of staying uncensored is near 0.
_MAX_WEIGHT_RATIO = 20.0


@attrs.frozen(eq=False, slots=False)
class CensoringWeights(Weights):
    """Weight vectors whose `counts` are multiplied by the censoring weights.

    Attributes:
        source: The vectors without the censoring weights.
    """

    source: Weights = attrs.field(kw_only=True)

    @property
    def unadjusted(self) -> Weights:
        return self.source

    @cached_property
    def n(self) -> Array:
        """The row count including repeats and censored rows, shape (vectors,)."""
        return self.source.n

    @cached_property
    def total(self) -> Array:
        """The sum of the weights, shape (vectors,)."""
        return self.matrix @ np.ones(self.matrix.shape[1])


@attrs.frozen(eq=False, slots=False)
class FollowUp:
    """Follow-up times and statuses up to a horizon. Instances with equal values compare equal.

    Attributes:
        time: The follow-up time, shape (rows,).
        status: 0 for censored, 1 for the event and 2 for a competing event, shape (rows,).
        horizon: The time by which the risk is predicted.
        observed: The rows' counts and sampling weights: a block of one vector.
        censoring: A model's curve of each row's risk of censoring. If None, the censoring weights
            come from the Kaplan-Meier estimate.
    """

    time: Array
    status: Array
    horizon: float
    observed: Weights
    censoring: _Curves | None = None

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FollowUp) and self._digest == other._digest

    @cached_property
    def y(self) -> Array:
        """1 where the event occurs by the horizon, and otherwise 0."""
        return np.asarray((self.status == 1) & (self.time <= self.horizon), np.float64)

    @cached_property
    def is_censored(self) -> Mask:
        """A mask of the rows that are censored at or before the horizon."""
        return np.asarray((self.status == 0) & (self.time <= self.horizon))

    @cached_property
    def weights(self) -> CensoringWeights:
        """`observed` with the censoring weights."""
        return self.compute_weights(self.observed)

    @property
    def undefined_reason(self) -> str:
        """Why the risk by the horizon cannot be estimated, or an empty string."""
        if self.weights.total[0] > 0:
            return ""
        return f"no row is followed to the horizon {self.horizon:g}"

    def take(self, rows: Index | Mask) -> Self:
        """Select rows.

        Args:
            rows: Their indices, or a mask.

        Returns:
            Those rows, whose censoring weights are estimated again.
        """
        indices = np.flatnonzero(rows) if rows.dtype == bool else np.asarray(rows, np.intp)
        return attrs.evolve(
            self,
            time=self.time[rows],
            status=self.status[rows],
            observed=self.observed.take(indices),
            censoring=None if self.censoring is None else self.censoring.take(rows),
        )

    def compute_weights(self, weights: Weights) -> CensoringWeights:
        """Estimate the censoring weights under each weight vector.

        A censoring model is not refitted: its weights change as the Kaplan-Meier weights do.

        Args:
            weights: Weight vectors over these rows, without censoring weights.

        Returns:
            The vectors with the censoring weights. A vector is 0 throughout if it has censored
                rows and no row that is followed to the horizon.
        """
        factors = self._estimate_factors(weights)
        if self.censoring is not None:
            factors *= self._model_ratios[:, None]
        factors *= weights.counts.T
        # A new object, so that caching the result on `weights` makes no reference cycle.
        source = Weights(weights.counts, weights.sampling)
        return CensoringWeights(factors.T, weights.sampling, source=source)

    def estimate_event_rate(self, weights: Weights) -> Array:
        """Estimate the Aalen-Johansen risk of the event by the horizon.

        Args:
            weights: Weight vectors over these rows, without censoring weights.

        Returns:
            The risks, shape (vectors,). NaN where no row is followed to the horizon.
        """
        with np.errstate(invalid="ignore"):
            return self.compute_weights(weights).mean(self.y)

    def compute_pseudo_values(self, values: Array) -> Array:
        """Linearize the censoring-weighted mean of `values`, with the estimation of the weights.

        Args:
            values: Shape (rows,). Those of censored rows are ignored.

        Returns:
            Values whose mean under `observed` is that mean, and whose mean under a replicate is
                its first-order approximation. Shape (rows,); NaN if the mean is undefined.
        """
        if self.undefined_reason:
            return np.full(len(values), np.nan)
        row_weights, (step, summation) = self.observed.matrix[0], self._steps
        mean = self.weights.mean(values)[0]
        contributions = self.weights.matrix[0] * (values - mean)
        remaining, later = (_sum_from_end(summation @ v) for v in (row_weights, contributions))
        # The derivative of the later rows' total with respect to the weight of a row at risk.
        rises, is_defined = np.zeros(len(remaining)), remaining[2::2] > 0
        np.divide(later[2::2], remaining[1::2], out=rises[1::2], where=is_defined)
        np.divide(-later[2::2], remaining[2::2], out=rises[2::2], where=is_defined)
        influence = contributions / row_weights + rises.cumsum()[2 * step + self.is_censored]
        return np.asarray(mean + influence * self.observed.total / self.weights.total)

    def compute_censoring_scores(self, values: Array) -> Array:
        """Compute the score residuals of a log-rank test that censoring depends on `values`.

        Args:
            values: Shape (rows,).

        Returns:
            Each row's weighted contribution to the score, shape (rows,).
        """
        row_weights, (step, summation) = self.observed.matrix[0], self._steps
        totals = summation @ row_weights
        at_risk = _sum_from_end(totals)[1::2]
        means = _sum_from_end(summation @ (row_weights * values))[1::2] / at_risk
        hazards, exposure = totals[1::2] / at_risk, step + self.is_censored
        hazard, mean_hazard = (np.r_[0, v.cumsum()][exposure] for v in (hazards, hazards * means))
        observed = self.is_censored * (values - np.r_[means, 0][step])
        return np.asarray(row_weights * (observed - values * hazard + mean_hazard))

    @cached_property
    def _digest(self) -> bytes:
        digest = hashlib.sha256(repr(self.horizon).encode())
        ratios = None if self.censoring is None else self._model_ratios
        for values in (self.time, self.status, self.observed.matrix, ratios):
            digest.update(b"-" if values is None else np.ascontiguousarray(values).data)
        return digest.digest()

    @cached_property
    def _steps(self) -> tuple[Index, scipy.sparse.csc_array]:
        """Each row's count of earlier censoring times, and a matrix that sums rows by interval.

        Interval 2k + 1 is censoring time k. Interval 2k ends with the events tied with it.
        """
        times = np.unique(self.time[self.is_censored])
        step, row_count = np.searchsorted(times, self.time), len(self.time)
        entries = np.ones(row_count), 2 * step + self.is_censored, np.arange(row_count + 1)
        return step, scipy.sparse.csc_array(entries, (2 * len(times) + 1, row_count))

    @cached_property
    def _model_ratios(self) -> Array:
        """Each row's modelled censoring weight over its Kaplan-Meier weight."""
        assert self.censoring is not None
        last_time = np.minimum(np.nextafter(self.time, -np.inf), self.horizon)
        uncensored = 1 - self.censoring.cdf(last_time)
        kaplan_meier = self._estimate_factors(self.observed)[:, 0]
        return np.asarray(1 / np.maximum(uncensored * kaplan_meier, 1 / _MAX_WEIGHT_RATIO))

    def _estimate_factors(self, weights: Weights) -> Array:
        """Return the Kaplan-Meier censoring weights, shape (rows, vectors)."""
        step, summation = self._steps
        remaining = _sum_from_end(summation @ weights.matrix.T)
        before, after = remaining[1::2], remaining[2::2]
        inverse = np.ones((len(after) + 2, len(weights)))
        np.divide(before, after, out=inverse[1:-1], where=after > 0)
        np.cumprod(inverse, axis=0, out=inverse)
        inverse[-1] = 0
        is_followed = self.time >= self.horizon
        inverse *= (weights.matrix @ is_followed > 0) | (weights.matrix @ self.is_censored == 0)
        factors = inverse.take(np.where(self.is_censored, -1, step), axis=0)
        # If follow-up ends at the horizon, the rows censored there stand for the event-free.
        factors[self.is_censored & is_followed] = inverse[-2] * (remaining[-1] == 0)
        return factors


def _sum_from_end(values: Array) -> Array:
    return values[::-1].cumsum(axis=0)[::-1]
