"""The 95% interval of a score or of a difference, by the method that the metric declares."""

import attrs
import numpy as np
import scipy

from heldout.arrays import Array
from heldout.contracts.metric import Metric
from heldout.messages import join_notes
from heldout.scoring.limits import (
    MeanShape,
    compute_bounded_interval,
    compute_newcombe_interval,
    compute_proportion_interval,
    compute_skewed_interval,
)
from heldout.scoring.scores import MIN_EVENT_COUNT, EffectiveSize, Score
from heldout.stats.intervals import (
    Interval,
    compute_bootstrap_interval,
    compute_t_interval,
    describe_undefined,
)
from heldout.stats.rubin import widen_interval

# The covariance between folds is at most the variance, but both are estimated with noise. The
# products' signs, and a limit of 1, would each leave a difference with 92% coverage.
_MAX_COVARIANCE_RATIO = 1.5
# With fewer effective successes or failures, a proportion's replicates understate its error.
_MIN_SUCCESS_COUNT = 5
# The corrections for skewness and degrees of freedom routinely move a limit by this much.
_MIN_NOTED_SE_FACTOR = 1.15


def compute_interval(score: Score, reference: Score | None = None) -> Interval:
    """Return the interval of `score` or, with its p-value, of `score` minus `reference`.

    Both must have been resampled together. They may be of different subgroups.
    """
    estimate, estimates = score.estimate, score.imputed_estimates
    if reference is None:
        interval = _correct_limits(score, _compute_single_interval(score))
    else:
        interval = _compute_difference_interval(score, reference)
    if estimates is not None:
        if reference is not None:
            with np.errstate(invalid="ignore"):
                estimates = estimates - np.asarray(reference.imputed_estimates)
            estimate -= reference.estimate
        df = score.repeats[0].design.cluster_df or max(score.row_count - 1, 1)
        interval = widen_interval(interval, estimate, estimates, df)
    if np.isnan(interval.lower):
        return interval
    minimum, maximum = _compute_bounds(score)
    if reference is None:
        interval = attrs.evolve(interval, p_value=np.nan)
    else:
        reference_minimum, reference_maximum = _compute_bounds(reference)
        minimum, maximum = minimum - reference_maximum, maximum - reference_minimum
    lower, upper = np.clip([interval.lower, interval.upper], minimum, maximum).tolist()
    return attrs.evolve(interval, lower=lower, upper=upper)


def _compute_bounds(score: Score) -> tuple[float, float]:
    minima, maxima = zip(*map(score.metric.plugin.compute_bounds, score.repeats), strict=True)
    return min(minima), max(maxima)


def _correct_limits(score: Score, interval: Interval) -> Interval:
    if np.isnan(interval.lower):
        return interval
    defined, limits = (
        score.replicates[np.isfinite(score.replicates)],
        (interval.lower, interval.upper),
    )
    lower, upper = score.metric.plugin.correct_limits(limits, score.estimate, defined)
    return attrs.evolve(interval, lower=lower, upper=upper)


@attrs.frozen(eq=False)
class _Statistic:
    """A score or a difference of two. The fields are those of `Score`."""

    estimate: float
    replicates: Array
    fold_changes: Array | None
    cluster_df: int | None

    def compute_bootstrap_interval(self) -> Interval:
        """Return the interval with the models held fixed, or the reason that there is none."""
        return compute_bootstrap_interval(self.estimate, self.replicates, self.cluster_df)

    def compute_fold_factor(self, se: float) -> tuple[float, str]:
        """Return the factor by which the covariance between folds raises `se`, and a note."""
        if self.fold_changes is None or not se > 0:
            return 1.0, ""
        products = self.fold_changes.prod(axis=1)
        if not (is_defined := np.isfinite(products)).any():
            return 2**0.5, "variance doubled: the covariance between folds cannot be estimated"
        ratio = float(np.abs(products[is_defined]).mean()) / se**2
        return (1 + min(ratio, _MAX_COVARIANCE_RATIO)) ** 0.5, ""


def _compute_single_interval(score: Score) -> Interval:
    metric, cluster_df = score.metric.plugin, score.repeats[0].design.cluster_df
    statistic = _Statistic(score.estimate, score.replicates, score.fold_changes, cluster_df)
    if not np.isfinite(score.estimate) or len(score.replicates) == 0 or cluster_df == 0:
        return statistic.compute_bootstrap_interval()
    trial_count, values = score.count_trials(), score.linearize()
    if score.failure:
        return Interval()
    if trial_count and (interval := _compute_proportion_interval(statistic, trial_count)):
        return interval
    fixed = statistic.compute_bootstrap_interval()
    if np.isnan(fixed.se):
        return fixed
    factor, note = statistic.compute_fold_factor(fixed.se)
    df, interval = _get_size(score).df, None
    if values is not None and not _has_unstable_se(score, fixed):
        powers = score.replicates[np.isfinite(score.replicates)] ** metric.exponent
        bounds = metric.bounds[0] ** metric.exponent, metric.bounds[1] ** metric.exponent
        estimate, se = score.estimate**metric.exponent, float(powers.std(ddof=1)) * factor
        raised = _compute_mean_interval(estimate, se, values, score, bounds)
        lower, upper = raised.lower, raised.upper
        # A sample that lacks the tail hides the skewness of a ratio, which the bounds still imply.
        if not _get_size(score).has_classes and (
            scaled := compute_bounded_interval(estimate, se, df, bounds)
        ):
            lower, upper = min(lower, scaled.lower), max(upper, scaled.upper)
        root = 1 / metric.exponent
        interval = Interval(lower=lower**root, upper=upper**root, note=raised.note)
    elif type(metric).correct_limits is Metric.correct_limits:
        interval = compute_bounded_interval(score.estimate, fixed.se * factor, df, metric.bounds)
    interval = interval or _compute_generic_interval(statistic, fixed.se, factor, df)
    note = join_notes(fixed.note, note, interval.note)
    return attrs.evolve(interval, se=fixed.se * factor, note=note)


def _has_unstable_se(score: Score, fixed: Interval) -> bool:
    """Return whether a few replicates, with a ratio's denominator near 0, dominate `fixed.se`."""
    return _get_size(score).has_classes and fixed.se > fixed.upper - fixed.lower


def _compute_difference_interval(score: Score, reference: Score) -> Interval:
    is_paired = score.size is reference.size
    a, b = (score.linearize(), reference.linearize()) if is_paired else (None, None)
    if not np.isfinite(estimate := score.estimate - reference.estimate):
        undefined = reference if np.isfinite(score.estimate) else score
        return Interval(note=undefined.note or "a score is infinite")
    if not score.metric.plugin.resampled:
        return Interval(note=score.note)
    if not is_paired and (interval := _compute_sparse_group_interval(score, reference)):
        return interval
    cluster_dfs = [s.repeats[0].design.cluster_df for s in (score, reference)]
    with np.errstate(invalid="ignore"):
        statistic = _Statistic(
            estimate,
            score.replicates - reference.replicates,
            _subtract_fold_changes(score.fold_changes, reference.fold_changes),
            min((df for df in cluster_dfs if df is not None), default=None),
        )
        values = None if a is None or b is None else a - b
    fixed = statistic.compute_bootstrap_interval()
    if np.isnan(fixed.se):
        return fixed
    factor, note = statistic.compute_fold_factor(fixed.se)
    if values is None or _has_unstable_se(score, fixed):
        df = min(_get_size(score).df, _get_size(reference).df)
        interval = _compute_generic_interval(statistic, fixed.se, factor, df)
    else:
        interval = _compute_mean_interval(estimate, fixed.se * factor, values, score)
    note = join_notes(fixed.note, note, interval.note)
    return attrs.evolve(interval, se=fixed.se * factor, note=note)


def _compute_sparse_group_interval(score: Score, reference: Score) -> Interval | None:
    """Return the interval of a difference, if either group's replicates understate its error.

    The replicates of the difference would then have the other group's variance alone.
    """
    if len(score.replicates) == 0:
        return None
    groups = {"the group": score, "the reference group": reference}
    counts = [
        trial_count * min(s.estimate, 1 - s.estimate)
        for s in groups.values()
        if (trial_count := s.count_trials())
    ]
    is_proportion = len(counts) == len(groups)
    if is_proportion and min(counts) < _MIN_SUCCESS_COUNT:
        a, b = map(_compute_single_interval, groups.values())
        if np.isnan(a.lower + b.lower):
            return Interval(note=a.note if np.isnan(a.lower) else b.note)
        return compute_newcombe_interval((score.estimate, reference.estimate), a, b)
    for name, group in groups.items():
        if not is_proportion and _get_size(group).has_few_events and not group.is_outcome_free():
            return Interval(
                note=f"no interval: {name} has under {MIN_EVENT_COUNT} events or non-events"
            )
        own = compute_bootstrap_interval(group.estimate, group.replicates, None)
        if np.isnan(own.se):
            return Interval(note=f"{own.note} in {name}")
    return None


def _subtract_fold_changes(first: Array | None, second: Array | None) -> Array | None:
    if first is None or second is None:
        return first if second is None else second  # only products of two changes are used
    return first - second if first.shape == second.shape else np.empty((0, 2))


def _compute_proportion_interval(statistic: _Statistic, trial_count: float) -> Interval | None:
    """Return score limits, or None for a proportion that the design has fixed."""
    defined = statistic.replicates[np.isfinite(statistic.replicates)]
    se = float(defined.std(ddof=1)) if len(defined) > 1 else 0.0
    if se < 1e-12:
        if 1e-12 < statistic.estimate < 1 - 1e-12:
            return None
        se = 0.0
        if statistic.cluster_df is not None:  # the correlation within clusters is unknown
            trial_count = min(trial_count, statistic.cluster_df + 1)
    factor, note = statistic.compute_fold_factor(se)
    interval = compute_proportion_interval(
        statistic.estimate, (se * factor) ** 2, trial_count, statistic.cluster_df or np.inf
    )
    return attrs.evolve(interval, note=join_notes(describe_undefined(statistic.replicates), note))


def _compute_mean_interval(
    estimate: float,
    se: float,
    values: Array,
    score: Score,
    bounds: tuple[float, float] = (-np.inf, np.inf),
) -> Interval:
    """Return limits that allow for the skewness and the kurtosis of `values`."""
    rows = score.repeats[0]
    shape = MeanShape.from_values(values, rows.weights.matrix[0], rows.design.cluster)
    df = rows.design.cluster_df or max(len(rows) - 1, 1)
    se_factor = shape.variance_factor**0.5
    interval = compute_skewed_interval(
        estimate,
        se * se_factor,
        # The kurtosis of a class outcome's losses reflects a rare class, not an unseen tail.
        df if _get_size(score).has_classes else shape.reduce_df(df, bounds),
        shape.skewness,
        bounds,
    )
    if se_factor < _MIN_NOTED_SE_FACTOR:
        return interval
    note = (
        f"inference uses {se_factor:.1f} times `se`, since under weights this uneven a sample may "
        "lack the rows with both a large weight and an extreme value"
    )
    return attrs.evolve(interval, note=note)


def _compute_generic_interval(
    statistic: _Statistic, se: float, factor: float, df: float
) -> Interval:
    """Return percentile limits, widened by `factor` and from z to t; with clusters, t limits."""
    if statistic.cluster_df is not None:
        return compute_t_interval(statistic.estimate, se * factor, df)
    defined = statistic.replicates[np.isfinite(statistic.replicates)]
    scale = factor * scipy.special.stdtrit(df, 0.975) / scipy.special.ndtri(0.975)
    widened = np.median(defined) + scale * (defined - np.median(defined))
    return compute_bootstrap_interval(statistic.estimate, widened, None)


def _get_size(score: Score) -> EffectiveSize:
    assert score.size is not None
    return score.size
