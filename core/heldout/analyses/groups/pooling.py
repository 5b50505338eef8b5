"""Random-effects pooling of a score over groups, such as sites."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np
import pandas as pd
import scipy

from heldout.arrays import Array, Mask
from heldout.contracts.metric import Metric
from heldout.messages import join_notes

POOLED_COLUMNS = [
    *("learner", "by", "metric", "estimate", "lower", "upper", "prediction_lower"),
    *("prediction_upper", "tau2", "i2", "group_count", "p_value", "note"),
]
# A `by` column with fewer groups is a set of fixed categories, and not a sample of sites.
MIN_POOLED_GROUP_COUNT = 5
# On a log or logit scale, weights that depend on the estimates bias their mean by about half a
# variance. That matters beside its se once the group count times the variance exceeds this.
_MAX_TOTAL_VARIANCE = 1.5
# Noise in the groups' variances raises Cochran's Q by about twice their sum, on a log or logit
# scale. Up to this sum, over the root of Q's degrees of freedom, its size stays below 7%.
_MAX_Q_BIAS = 0.06
# Beyond this proportion, the groups in which a score is defined are not representative.
_MAX_EXCLUDED_PROPORTION = 0.25
_MIN_ROW_COUNT = 5
# One event gives a log or logit an se of about 1. A far larger one comes from replicates whose
# denominator is near 0, and would dominate the variance that the groups share.
_MAX_SCALED_SE = 10
_SIZE_WEIGHT_NOTE = (
    "some groups have few rows or events, so each weight is 1 / (tau2 + a constant / the group's "
    "rows), and a larger tau2 makes the weights more equal"
)


class PooledEstimate(NamedTuple):
    """`tau2` is on the scale of pooling. `q` is Cochran's statistic."""

    estimate: float
    lower: float
    upper: float
    prediction_lower: float
    prediction_upper: float
    tau2: float
    q: float


@attrs.frozen
class _Scale:
    """The logit between two finite bounds, the log above one, or else the identity."""

    low: float
    high: float

    def transform(self, values: Array, se: Array) -> tuple[Array, Array]:
        """Return the transformed values, with their standard errors by the delta method."""
        if np.isinf(self.low):
            return values, se
        below, above = values - self.low, self.high - values
        with np.errstate(divide="ignore", invalid="ignore"):
            odds = below if np.isinf(self.high) else below / above
            return np.log(odds), se / below + se / above

    def linearize(
        self, values: Array, se: Array, sizes: Array, is_usable: Mask
    ) -> tuple[Array, Array]:
        """As `transform`, but by the tangent at the mean, with variances inverse to `sizes`.

        No weight then depends on its own estimate, and an estimate at a bound stays finite. An
        `se` may be NaN.
        """
        mean = np.average(values[is_usable], weights=sizes[is_usable], keepdims=True)
        centre, slope = self.transform(mean, np.ones(1))
        has_se = is_usable & np.isfinite(se)
        row_variance = np.average((se**2 * sizes)[has_se], weights=sizes[has_se])
        return centre + slope * (values - mean), slope * np.sqrt(row_variance / sizes)

    def invert(self, values: Array) -> Array:
        if np.isinf(self.low):
            return values
        if np.isinf(self.high):
            with np.errstate(over="ignore"):  # an upper limit from two groups can be infinite
                return np.asarray(self.low + np.exp(values))
        return np.asarray(self.low + (self.high - self.low) * scipy.special.expit(values))


def select_sites(pooled: pd.DataFrame, site_columns: Sequence[str]) -> pd.DataFrame:
    """Return the rows of `pooled` that have enough sites to predict the score in a new one."""
    return pooled[
        pooled["by"].isin(site_columns) & (pooled["group_count"] >= MIN_POOLED_GROUP_COUNT)
    ]


def is_poolable(metric: Metric) -> bool:
    """A metric that corrects its limits is biased in small groups, and pooling keeps the bias."""
    is_unbiased = getattr(metric.correct_limits, "__func__", None) is Metric.correct_limits
    return metric.better is not None and metric.resampled and is_unbiased


def pool_estimates(
    groups: Array, bounds: tuple[float, float], is_sparse: Mask | None = None
) -> dict[str, object]:
    """Return a row of `pooled`: tau^2 by REML, and Hartung-Knapp limits truncated at the usual.

    `groups` has a column for each group: its estimate, se, lower and upper limit, and row count.
    `is_sparse` marks the groups with too few rows or events for their own se to be a weight.
    """
    is_kept, scale, notes = groups[-1] >= _MIN_ROW_COUNT, _Scale(*bounds), []
    if omitted_count := np.count_nonzero(~is_kept):
        notes.append(
            f"{omitted_count} of {len(is_kept)} groups have under {_MIN_ROW_COUNT} rows, and are "
            "not pooled"
        )
    estimates, se, lower, upper, sizes = groups = groups[:, is_kept]
    values, scaled_se = scale.transform(estimates, se)
    if np.isfinite(scale.low):
        is_unstable = np.isfinite(values) & (scaled_se > _MAX_SCALED_SE)
        se[is_unstable] = lower[is_unstable] = upper[is_unstable] = scaled_se[is_unstable] = np.nan
    is_usable = np.isfinite(values) & np.isfinite(scaled_se) & (scaled_se > 0)
    has_small_groups = False
    if is_usable.sum() > 1:
        is_at_bound = np.isin(estimates, bounds) & np.isfinite(scale.low)
        is_small = is_at_bound if is_sparse is None else is_at_bound | is_sparse[is_kept]
        is_small = is_small & np.isfinite(estimates)
        has_small_groups = needs_size_weights = bool(is_small.any())
        if np.isfinite(scale.low):
            variances = scaled_se[is_usable] ** 2
            has_small_groups |= variances.sum() / np.sqrt(len(variances) - 1) > _MAX_Q_BIAS
            needs_size_weights |= len(values) > _MAX_TOTAL_VARIANCE * float(np.mean(1 / variances))
        if needs_size_weights:
            is_usable |= is_small
            # With few events the replicates understate the error, which the limits allow for.
            errors = np.fmax(se, (upper - lower) / 3.92)
            errors[is_at_bound & np.isnan(errors)] = 0
            values, scaled_se = scale.linearize(estimates, errors, sizes, is_usable)
            notes.append(_SIZE_WEIGHT_NOTE)
    count = int(is_usable.sum())
    if count < len(values):
        notes.append(f"{len(values) - count} of {len(values)} groups have too few events or no se")
    if count < max(2, (1 - _MAX_EXCLUDED_PROPORTION) * len(values)):
        return {"group_count": count, "note": join_notes("too few groups to pool", *notes)}
    pooled = _fit_random_effects(values[is_usable], scaled_se[is_usable] ** 2)
    q, df = pooled.q, count - 1
    if has_small_groups:
        tested = groups[:, is_usable & (upper > lower)]
        q, df = _compute_q_from_limits(tested), tested.shape[1] - 1
    limits = dict(zip(pooled._fields, scale.invert(np.array(pooled[:5])), strict=False))
    return limits | {
        "tau2": pooled.tau2,
        "i2": 0.0 if q <= df else 1 - df / q,  # from the test's statistic, so that they agree
        "p_value": float(scipy.special.chdtrc(df, q)),
        "group_count": count,
        "note": join_notes(*notes),
    }


def _fit_random_effects(values: Array, variances: Array) -> PooledEstimate:
    df, tau2 = len(values) - 1, _estimate_tau2(values, variances)
    weights, fixed_weights = 1 / (variances + tau2), 1 / variances
    mean = float(np.average(values, weights=weights))
    variance = max(float(weights @ (values - mean) ** 2) / df, 1.0) / weights.sum()
    margins = scipy.special.stdtrit(df, 0.975) * np.sqrt([variance, tau2 + variance])
    q = fixed_weights @ (values - np.average(values, weights=fixed_weights)) ** 2
    lower, upper, *prediction = mean + np.outer(margins, [-1, 1]).ravel()
    return PooledEstimate(mean, lower, upper, prediction[0], prediction[1], tau2, float(q))


def _compute_q_from_limits(groups: Array) -> float:
    """Return Cochran's Q, with each se from the limit towards the common value.

    Unlike the se of a small group, its limits allow for skewness and for a score at a bound. They
    can still be narrow by chance, so they are widened to the mean width at the group's size.
    """
    estimates, _, lower, upper, sizes = groups
    if len(estimates) < 2:
        return np.nan
    row_variances = (upper - lower) ** 2 * sizes
    factors = np.sqrt(np.maximum(np.average(row_variances, weights=sizes) / row_variances, 1))
    margins = factors * np.maximum([estimates - lower, upper - estimates], 1e-6 * (upper - lower))

    def compute_q(common: float) -> float:
        se = np.where(common < estimates, *margins) / scipy.special.ndtri(0.975)
        return float(np.sum(((estimates - common) / se) ** 2))

    search = scipy.optimize.minimize_scalar(
        compute_q,
        bounds=(estimates.min(), estimates.max()),
        options={"xatol": 1e-6 * float(np.min(upper - lower))},
    )
    return float(search.fun)


def _estimate_tau2(values: Array, variances: Array) -> float:
    """Maximise the restricted likelihood on finer and finer grids: it can have two modes."""
    grid = np.r_[0, np.geomspace(1e-6, 1, 200) * (np.ptp(values) ** 2 + variances.max())]
    for _ in range(5):
        weights = 1 / (variances + grid[:, None])
        total = weights.sum(axis=1)
        residuals = values - (weights @ values / total)[:, None]
        deviance = np.log(total) + (weights * residuals**2 - np.log(weights)).sum(axis=1)
        index = int(deviance.argmin())
        best = float(grid[index])
        grid = np.linspace(grid[max(index - 1, 0)], grid[min(index + 1, len(grid) - 1)], 41)
    return best
