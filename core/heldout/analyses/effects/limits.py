"""From scenario means to an estimand's estimate and 95% interval."""

import attrs
import numpy as np

from heldout.analyses.effects.estimator import ScenarioMeans
from heldout.arrays import Array
from heldout.contracts.estimand import Estimand
from heldout.errors import format_list
from heldout.messages import join_notes
from heldout.stats.intervals import Interval, compute_bootstrap_interval, compute_t_interval
from heldout.stats.rubin import widen_interval
from heldout.stats.survey import SurveyDesign

_RISK_PAIRS = np.indices((51, 51)).reshape(2, -1).T / 50
_ROUNDING_ERROR = 1e-9
_CLIPPED_NOTE = "an estimated risk was outside 0 to 1, and is set to the nearer bound"
_SPANNED_NOTE = "the limits are widened to span those of aipw, so the estimate may be off centre"


@attrs.frozen
class Effect:
    """The numbers of one row of `effects` or `effect_contrasts`. `p_value` tests no effect."""

    estimate: float = np.nan
    se: float = np.nan
    lower: float = np.nan
    upper: float = np.nan
    percentile_lower: float = np.nan
    percentile_upper: float = np.nan
    note: str = ""
    fmi: float | None = None
    p_value: float = np.nan


def estimate_effect(
    estimand: Estimand, means: ScenarioMeans, design: SurveyDesign, is_risk: bool = False
) -> Effect:
    """Apply `estimand` to `means`, which are clipped to [0, 1] if `is_risk`.

    `design` is that of the rows that were averaged.
    """
    if np.isnan(means.estimates).any():
        return Effect()
    # An aipw mean can be out of range, and the nearest bound is then closer to any true risk.
    if is_risk and (abs(means.estimates - 0.5) > 0.5 + _ROUNDING_ERROR).any():
        clipped = attrs.evolve(means, estimates=means.estimates.clip(0, 1))
        effect = estimate_effect(estimand, clipped, design, is_risk)
        if estimand.ratio and effect.estimate == 0:
            effect = Effect(note=_describe_undefined(clipped))
        return attrs.evolve(effect, note=join_notes(effect.note, _CLIPPED_NOTE))
    values = _apply_estimand(estimand, np.vstack([means.estimates, means.refits]))
    estimate = float(values[0])
    note = _describe_undefined(means) if np.isnan(estimate) else ""
    if estimand.base_estimand is not None:
        base = estimate_effect(estimand.base_estimand, means, design, is_risk)
        return _transform_effect(estimand, base, Effect(estimate, note=note))
    if note:
        return Effect(note=note)
    interval = percentiles = _compute_percentile_interval(estimand, values)
    if means.covariance is not None:
        interval = _compute_influence_interval(estimand, estimate, means, design)
    elif design.cluster is not None:
        interval = _compute_cluster_interval(estimand, values, design.df)
    interval = _allow_for_imputation(interval, estimand, estimate, means, design)
    fmi = interval.fmi
    if means.is_biased and means.debiased is not None:
        debiased = estimate_effect(estimand, means.debiased, design)
        interval = _allow_for_bias(interval, estimand, values, debiased, means.debiased.notes)
    if is_risk:
        interval = _clip_risk_limits(interval, estimand, estimate, len(means.estimates) > 2)
    return Effect(
        estimate,
        interval.se,
        interval.lower,
        interval.upper,
        percentiles.lower,
        percentiles.upper,
        interval.note,
        fmi,
        interval.p_value,
    )


def _describe_undefined(means: ScenarioMeans) -> str:
    return f"undefined at means of {format_list(f'{mean:.3g}' for mean in means.estimates)}"


def _apply_estimand(estimand: Estimand, means: Array) -> Array:
    """Return the estimand for each row of `means`, with NaN where it is not finite.

    For the four means of two groups, it is their estimands' difference or, for a ratio, ratio.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        if means.shape[1] == 2:
            values = np.asarray(estimand.value(means[:, 0].copy(), means[:, 1].copy()), np.float64)
        else:
            group, reference = (_apply_estimand(estimand, half) for half in np.hsplit(means, 2))
            # A model without an interaction gives equal effects, up to rounding error.
            group = np.where(abs(group - reference) <= 1e-10 * abs(reference), reference, group)
            values = group / reference if estimand.ratio else group - reference
    if values.shape != (len(means),):
        raise ValueError(f"value() must return one number a pair of means; got {values.shape}")
    return np.where(np.isfinite(values) & ~(estimand.ratio & (values < 0)), values, np.nan)


def _clip_risk_limits(
    interval: Interval, estimand: Estimand, estimate: float, is_contrast: bool
) -> Interval:
    """Restrict the limits to the estimand's range over all pairs of risks, if that is finite."""
    if estimand.ratio or np.isnan(values := _apply_estimand(estimand, _RISK_PAIRS)).any():
        return interval
    low, high = (-np.ptp(values), np.ptp(values)) if is_contrast else (values.min(), values.max())
    # The grid can miss an extreme of the estimand.
    lower, upper = np.clip(
        [interval.lower, interval.upper], min(low, estimate), max(high, estimate)
    )
    return attrs.evolve(interval, lower=lower, upper=upper)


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
    interval: Interval,
    estimand: Estimand,
    values: Array,
    debiased: Effect,
    debiased_notes: tuple[str, ...],
) -> Interval:
    """Return the smallest interval that holds the estimate, `interval` and that of `debiased`."""
    # Refits that ignore the exposure also have no interval, but theirs is a point, not undefined.
    if np.isnan(interval.lower) and np.isnan(values).sum() > 0.05 * (len(values) - 1):
        return interval
    if np.isnan(debiased.lower):
        reason = debiased.note.removeprefix("no interval: ") or join_notes(*debiased_notes)
        return Interval(interval.se, note=f"no interval: aipw, which it spans, has none ({reason})")
    null = float(estimand.ratio)
    has_one_direction = (values[0] - null) * (debiased.estimate - null) > 0
    return Interval(
        interval.se,
        np.nanmin([interval.lower, debiased.lower, values[0]]),
        np.nanmax([interval.upper, debiased.upper, values[0]]),
        np.fmax(interval.p_value, debiased.p_value) if has_one_direction else 1.0,
        note=join_notes(_SPANNED_NOTE, "" if np.isnan(interval.lower) else interval.note),
    )


def _compute_percentile_interval(estimand: Estimand, values: Array) -> Interval:
    """Return the limits of the refits `values[1:]`, with the p-value of no effect."""
    interval = compute_bootstrap_interval(values[0], values[1:], None)
    if not estimand.ratio:
        return interval
    test = compute_bootstrap_interval(values[0] - 1, values[1:] - 1, None)
    return attrs.evolve(interval, p_value=test.p_value)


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
