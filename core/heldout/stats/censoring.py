"""Inverse-probability-of-censoring weights, estimated for a block of weight vectors at once."""

import hashlib
from functools import cached_property
from typing import Any, Protocol, Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Index, Mask
from heldout.stats.buckets import BucketWeights, CensoredBucketWeights, RowCountsNeeded
from heldout.stats.linalg import compute_weighted_gram
from heldout.stats.significance import compute_effective_size, orthonormal
from heldout.stats.weights import Weights


class _Curves(Protocol):
    """Each row's risk by any time, as a `Distribution` gives it."""

    def cdf(self, values: Any, /) -> Array: ...
    def take(self, rows: Any, /) -> Self: ...


# Bounds the influence of one row whose modelled chance of staying uncensored is near 0.
_MAX_WEIGHT_RATIO = 20.0
# With fewer censored rows the test of censoring does not hold its level.
MIN_CENSORED_COUNT = 20
# From this effective count of sampling units, a replicate may be approximated to first order.
MIN_LINEAR_UNIT_COUNT = 250
_COARSE_STEP_COUNT = 128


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
        is_proportional: Whether `censoring` supplies only hazard ratios. The baseline hazard is
            then estimated from these rows, so a subgroup may have its own length of follow-up.
    """

    time: Array
    status: Array
    horizon: float
    observed: Weights
    censoring: _Curves | None = None
    is_proportional: bool = False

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
        """A mask of the rows that are censored before the horizon. One at it is event-free."""
        return np.asarray((self.status == 0) & (self.time < self.horizon))

    @cached_property
    def weights(self) -> Weights:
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

    def compute_weights(self, weights: Weights) -> Weights:
        """Estimate the censoring weights under each weight vector.

        A censoring model is not refitted: its weights change as the Kaplan-Meier weights do.

        Args:
            weights: Weight vectors over these rows, without censoring weights.

        Returns:
            The vectors with the censoring weights. A vector is 0 throughout if it has censored
                rows and no row that is followed to the horizon.
        """
        if isinstance(weights, BucketWeights):
            return self._compute_bucket_weights(weights)
        factors = self._estimate_factors(weights)
        if self.censoring is not None:
            factors *= self._model_ratios[:, None]
        factors *= weights.counts.T
        # A new object, so that caching the result on `weights` makes no reference cycle.
        source = Weights(weights.counts, weights.sampling)
        return CensoringWeights(factors.T, weights.sampling, source=source)

    def count_effective_units(self, rows: Mask, units: Index | None) -> float:
        """Count the sampling units among some rows, allowing for their unequal weights.

        Args:
            rows: A mask of the rows.
            units: Each row's cluster code, or None if the units are rows.

        Returns:
            Kish's effective size of the units' totals of `weights` over those rows.
        """
        weights = self.weights.matrix[0] * rows
        totals = weights if units is None else np.bincount(units, weights)
        return compute_effective_size(totals) if totals.any() else 0.0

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
        means, step = self._average_at_risk(values), self._steps[0]
        observed = self.is_censored * (values - np.r_[means, 0][step])
        expected = values * self._accumulate(self._hazards) - self._accumulate(
            self._hazards * means
        )
        return np.asarray(self.observed.matrix[0] * (observed - expected))

    def test_censoring(self, terms: Array) -> float:
        """Run the score test of a Cox model of censoring, with the rows taken as independent.

        Args:
            terms: The model's terms, shape (rows, k).

        Returns:
            The larger of the p-values under the model-based and the robust variance, either of
                which alone is too small for a rare level. NaN if fewer than 20 rows are censored,
                or if the terms are constant.
        """
        if self.is_censored.sum() < MIN_CENSORED_COUNT:
            return np.nan
        variances = self.observed.matrix[0] ** 2 * self._accumulate(self._hazards)
        centred = terms - np.average(terms, axis=0, weights=variances)
        scales = np.where(np.ptp(terms, axis=0) > 0, np.ptp(terms, axis=0), np.inf)
        if (basis := orthonormal(centred / scales, variances)).shape[1] == 0:
            return np.nan
        scores = np.array([self.compute_censoring_scores(column) for column in basis.T]).T
        total, robust = scores.sum(axis=0), compute_weighted_gram(scores, np.ones(len(scores)))
        statistic = min(total @ total, total @ np.linalg.pinv(robust, hermitian=True) @ total)
        return float(scipy.special.chdtrc(len(total), statistic))

    @cached_property
    def _at_risk(self) -> Array:
        """The weight at risk at each censoring time."""
        return _sum_from_end(self._steps[1] @ self.observed.matrix[0])[1::2]

    @cached_property
    def _hazards(self) -> Array:
        """The proportion of the weight at risk that is censored at each censoring time."""
        return np.asarray((self._steps[1] @ self.observed.matrix[0])[1::2] / self._at_risk)

    def _average_at_risk(self, values: Array) -> Array:
        """Return the mean of `values` among the rows at risk at each censoring time."""
        totals = self._steps[1] @ (self.observed.matrix[0] * values)
        return _sum_from_end(totals)[1::2] / self._at_risk

    def _accumulate(self, increments: Array) -> Array:
        """For each row, sum `increments` over the censoring times at which it is at risk."""
        return np.asarray(np.r_[0, increments.cumsum()][self._steps[0] + self.is_censored])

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
        times, row_count = np.unique(self.time[self.is_censored]), len(self.time)
        # This takes linear time for rows that are in the order of their times, as a curve's are.
        order, step = self.time.argsort(kind="stable"), np.empty(row_count, np.intp)
        stops = self.time[order].searchsorted(times, "right")
        step[order] = np.arange(len(times) + 1).repeat(np.diff(stops, prepend=0, append=row_count))
        entries = np.ones(row_count), 2 * step + self.is_censored, np.arange(row_count + 1)
        return step, scipy.sparse.csc_array(entries, (2 * len(times) + 1, row_count))

    @cached_property
    def _model_ratios(self) -> Array:
        """Each row's modelled censoring weight over its Kaplan-Meier weight."""
        assert self.censoring is not None
        if self.is_proportional:
            risks = self.censoring.cdf(np.nextafter(self.horizon, 0))
            ratios = -np.log1p(-risks.clip(1e-12, 1 - 1e-16))
            # With equal ratios, these increments give the Kaplan-Meier estimate exactly.
            increments = -np.log1p(-self._hazards.clip(max=1 - 1e-16))
            baseline = self._accumulate(increments / self._average_at_risk(ratios))
            uncensored = np.exp(-ratios * baseline)
        else:
            last_time = np.nextafter(np.minimum(self.time, self.horizon), -np.inf)
            uncensored = 1 - self.censoring.cdf(last_time)
        kaplan_meier = self._estimate_factors(self.observed)[:, 0]
        return np.asarray(1 / np.maximum(uncensored * kaplan_meier, 1 / _MAX_WEIGHT_RATIO))

    @cached_property
    def _coarse(self) -> Self:
        """These rows with the censoring times rounded down to even steps of cumulative hazard."""
        hazards = -np.log1p(-self._hazards.clip(max=1 - 1e-16)).cumsum()
        levels = np.floor(hazards / hazards[-1:] * _COARSE_STEP_COUNT)
        times, time = np.unique(self.time[self.is_censored]), self.time.copy()
        steps = self._steps[0][self.is_censored]
        time[self.is_censored] = times[np.searchsorted(levels, levels)][steps]
        return attrs.evolve(self, time=time, censoring=None)

    def _compute_bucket_weights(self, weights: BucketWeights) -> Weights:
        """Change the observed censoring weights as those of the coarse times change."""
        unit_count = self.count_effective_units(self.time >= self.horizon, weights.buckets)
        if unit_count < MIN_LINEAR_UNIT_COUNT:
            raise RowCountsNeeded
        coarse = self._coarse
        replicated, observed = map(coarse._estimate_step_factors, (weights, self.observed))
        factors = self.weights.counts[0] / self.observed.counts[0]
        ratios = replicated[:-1] / observed[:-1]
        return CensoredBucketWeights(weights, factors, ratios, coarse._steps[0])

    def _estimate_factors(self, weights: Weights) -> Array:
        """Return the Kaplan-Meier censoring weights, shape (rows, vectors)."""
        indices = np.where(self.is_censored, -1, self._steps[0])
        return self._estimate_step_factors(weights).take(indices, axis=0)

    def _estimate_step_factors(self, weights: Weights) -> Array:
        """Return the weight after each count of censoring times, and last a censored row's 0."""
        totals = weights.project(self._steps[1])
        remaining = _sum_from_end(totals)
        before, after = remaining[1::2], remaining[2::2]
        inverse = np.ones((len(after) + 2, len(weights)))
        np.divide(before, after, out=inverse[1:-1], where=after > 0)
        np.cumprod(inverse, axis=0, out=inverse)
        inverse[-1] = 0
        followed = weights.sum((self.time >= self.horizon).astype(np.float64))
        inverse *= (followed > 0) | ~totals[1::2].any(axis=0)
        return inverse


def _sum_from_end(values: Array) -> Array:
    return values[::-1].cumsum(axis=0)[::-1]
