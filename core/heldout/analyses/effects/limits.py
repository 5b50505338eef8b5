"""From two scenario means to an estimand's estimate and 95% interval."""

import attrs
import numpy as np

from heldout.analyses.effects.estimator import ScenarioMeans
from heldout.arrays import Array
from heldout.contracts.estimand import Estimand
from heldout.messages import join_notes
from heldout.stats.intervals import Interval, compute_bootstrap_interval, compute_t_interval
from heldout.stats.rubin import widen_interval
from heldout.stats.survey import SurveyDesign


@attrs.frozen
class Effect:
    """The numbers of one row of `effects`. The fields are its columns, in order."""

    estimate: float = np.nan
    se: float = np.nan
    lower: float = np.nan
    upper: float = np.nan
    percentile_lower: float = np.nan
    percentile_upper: float = np.nan
    note: str = ""
    fmi: float | None = None


def estimate_effect(estimand: Estimand, means: ScenarioMeans, design: SurveyDesign) -> Effect:
    """Apply `estimand` to `means`. `design` is that of the rows that were averaged."""
    if np.isnan(means.estimates).any():
        return Effect()
    values = _apply_estimand(estimand, np.vstack([means.estimates, means.refits]))
    estimate, note = float(values[0]), ""
    if np.isnan(estimate):
        note = f"undefined at means of {means.estimates[0]:g} and {means.estimates[1]:g}"
    if estimand.base_estimand is not None:
        base = estimate_effect(estimand.base_estimand, means, design)
        return _transform_effect(estimand, base, Effect(estimate, note=note))
    if note:
        return Effect(note=note)
    if means.covariance is not None:
        interval = _compute_influence_interval(estimand, estimate, means, design)
        interval = _allow_for_imputation(interval, estimand, estimate, means, design)
        limits = interval.se, interval.lower, interval.upper
        return Effect(estimate, *limits, note=interval.note, fmi=interval.fmi)
    percentiles = compute_bootstrap_interval(estimate, values[1:], None)
    interval = percentiles
    if design.cluster is not None:
        interval = _compute_cluster_interval(estimand, values, design.df)
    interval = _allow_for_imputation(interval, estimand, estimate, means, design)
    fmi = interval.fmi
    if means.debiased is not None:
        debiased = estimate_effect(estimand, means.debiased, design)
        interval = _allow_for_bias(interval, values, debiased, means.debiased.notes)
    return Effect(
        estimate,
        interval.se,
        interval.lower,
        interval.upper,
        percentiles.lower,
        percentiles.upper,
        interval.note,
        fmi,
    )


def _apply_estimand(estimand: Estimand, means: Array) -> Array:
    """Return the estimand for each row of `means`, with NaN where it is not finite."""
    with np.errstate(divide="ignore", invalid="ignore"):
        values = np.asarray(estimand.value(means[:, 0].copy(), means[:, 1].copy()), np.float64)
    if values.shape != (len(means),):
        raise ValueError(f"value() must return one number a pair of means; got {values.shape}")
    return np.where(np.isfinite(values) & ~(estimand.ratio & (values < 0)), values, np.nan)


def _transform_effect(estimand: Estimand, base: Effect, effect: Effect) -> Effect:
    """Return `effect` with the limits of `base`, mapped to the scale of `estimand`."""

    def transform_defined(lower: float, upper: float) -> tuple[float, float, str]:
        if np.isnan([lower, upper]).any():
            return np.nan, np.nan, ""
        return estimand.transform_limits(float(lower), float(upper))

    lower, upper, description = transform_defined(base.lower, base.upper)
    percentiles = transform_defined(base.percentile_lower, base.percentile_upper)[:2]
    note = join_notes(description, effect.note, base.note)
    return Effect(effect.estimate, np.nan, lower, upper, *percentiles, note, base.fmi)


def _allow_for_imputation(
    interval: Interval,
    estimand: Estimand,
    estimate: float,
    means: ScenarioMeans,
    design: SurveyDesign,
) -> Interval:
    if means.imputed is None:
        return interval
    estimates = _apply_estimand(estimand, means.imputed)
    widened = widen_interval(interval, estimate, estimates, max(design.df, 1))
    return attrs.evolve(widened, lower=max(widened.lower, 0.0)) if estimand.ratio else widened


def _allow_for_bias(
    interval: Interval, values: Array, debiased: Effect, debiased_notes: tuple[str, ...]
) -> Interval:
    """Return the smallest interval that holds the estimate, `interval` and that of `debiased`."""
    # Refits that ignore the exposure also have no interval, but theirs is a point, not undefined.
    if np.isnan(interval.lower) and np.isnan(values[1:]).mean() > 0.05:
        return interval
    if np.isnan(debiased.lower):
        reason = debiased.note.removeprefix("no interval: ") or join_notes(*debiased_notes)
        return Interval(interval.se, note=f"no interval: aipw, which it spans, has none ({reason})")
    return Interval(
        interval.se,
        np.nanmin([interval.lower, debiased.lower, values[0]]),
        np.nanmax([interval.upper, debiased.upper, values[0]]),
        note="" if np.isnan(interval.lower) else interval.note,
    )


def _compute_cluster_interval(estimand: Estimand, values: Array, df: int) -> Interval:
    """Return t limits from the estimate `values[0]` and its refits, `values[1:]`."""
    interval = compute_bootstrap_interval(values[0], values[1:], df)
    if not estimand.ratio or np.isnan(interval.se):
        return interval
    with np.errstate(divide="ignore"):
        logs = np.log(values)
    return _exponentiate_limits(compute_bootstrap_interval(logs[0], logs[1:], df), interval.se)


def _compute_influence_interval(
    estimand: Estimand, estimate: float, means: ScenarioMeans, design: SurveyDesign
) -> Interval:
    """Apply the delta method with a numerical gradient, which suits any estimand."""
    assert means.covariance is not None
    steps = 1e-4 * np.sqrt(np.maximum(np.diag(means.covariance), 1e-24))
    above, below = (
        _apply_estimand(estimand, means.estimates + sign * np.diag(steps)) for sign in (1, -1)
    )
    gradient = (above - below) / (2 * steps)
    se = float(np.sqrt(np.maximum(gradient @ means.covariance @ gradient, 0)))
    interval = compute_t_interval(estimate, se, design.df)
    if not estimand.ratio or np.isnan(interval.se):
        return interval
    with np.errstate(divide="ignore"):
        log_interval = compute_t_interval(np.log(estimate), se / max(estimate, 1e-300), design.df)
    return _exponentiate_limits(log_interval, se)


def _exponentiate_limits(log_interval: Interval, se: float) -> Interval:
    with np.errstate(over="ignore"):
        lower, upper = np.exp([log_interval.lower, log_interval.upper])
    return attrs.evolve(log_interval, se=se, lower=lower, upper=upper)
