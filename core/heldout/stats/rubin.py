"""Rubin's rules, by which estimates from multiply imputed tables are pooled."""

from collections.abc import Sequence

import attrs
import numpy as np
import scipy

from heldout.arrays import Array
from heldout.stats.intervals import Interval


def pool_covariances(estimates: Array, covariances: Array) -> tuple[Array, Array]:
    """Pool the covariance of a vector of estimates, whose pooled value is their mean.

    Args:
        estimates: One vector for each of m imputations, shape (m, k).
        covariances: Their covariances, shape (m, k, k).

    Returns:
        The total covariance W + (1 + 1/m) B, and its part (1 + 1/m) B that is due to imputation.
    """
    deviations = _scale_deviations(estimates)
    added = deviations.T @ deviations
    return covariances.mean(axis=0) + added, added


@attrs.frozen(eq=False)
class MissingInformation:
    """How much of the variance of some pooled estimates is due to imputation.

    Attributes:
        proportion: (1 + 1/m) B over the total variance.
        imputation_count: m.
    """

    proportion: Array
    imputation_count: int

    @classmethod
    def from_variances(
        cls, added: Array | float, total: Array | float, count: int
    ) -> MissingInformation:
        with np.errstate(invalid="ignore", divide="ignore"):
            return cls(np.clip(np.where(added == 0, 0, np.divide(added, total)), 0, 0.999), count)

    @classmethod
    def from_estimates(cls, estimates: Array, total: Array | float) -> MissingInformation:
        """`estimates` has one row for each imputation, and `total` is the pooled variance."""
        return cls.from_variances(compute_added_variance(estimates), total, len(estimates))

    def compute_df(self, complete_df: float | None = None) -> Array:
        """Return Barnard and Rubin's degrees of freedom, given those of complete data."""
        inverse = self.proportion**2 / (self.imputation_count - 1)
        if complete_df is not None and np.isfinite(complete_df):
            observed = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - self.proportion)
            inverse = inverse + 1 / observed
        return np.asarray(1 / np.maximum(inverse, 1e-12))

    def compute_fraction(self, complete_df: float | None = None) -> Array:
        """Return the fraction of missing information, as mice defines it; 0 if nothing varies."""
        adjustment = 2 / (self.compute_df(complete_df) + 3) * (1 - self.proportion)
        return np.asarray(self.proportion + np.where(self.proportion > 0, adjustment, 0))


def compute_added_variance(estimates: Array) -> Array:
    """Return (1 + 1/m) B, for `estimates` with one row for each of m imputations."""
    return np.asarray((_scale_deviations(estimates) ** 2).sum(axis=0))


def pool_estimates(estimates: Array, bounds: tuple[float, float] = (-np.inf, np.inf)) -> float:
    """Return the mean, on the logit or log scale if the estimates lie strictly within `bounds`."""
    (low, high), first = bounds, float(estimates[0])
    if (estimates == first).all():
        return first
    if np.isinf(bounds).all() or not ((estimates > low) & (estimates < high)).all():
        with np.errstate(invalid="ignore"):
            return float(estimates.mean())
    if np.isinf(high):
        return float(low + np.exp(np.log(estimates - low).mean()))
    if np.isinf(low):
        return float(high - np.exp(np.log(high - estimates).mean()))
    logits = scipy.special.logit((estimates - low) / (high - low))
    return float(low + (high - low) * scipy.special.expit(logits.mean()))


def pool_replicates(estimates: Array, replicates: Sequence[Array]) -> Array:
    """Join each imputation's replicates, so that their variance is W + (1 + 1/m) B.

    Each set lies around its imputation's estimate, whose distance from the mean is stretched.
    """
    shifts = len(estimates) ** 0.5 * _scale_deviations(estimates)
    shifts -= estimates - estimates.mean(axis=0)
    return np.concatenate([part + shift for part, shift in zip(replicates, shifts, strict=True)])


def pool_influences(estimates: Array, influences: Array) -> Array:
    """Join each imputation's influence values, so that their squares sum to W + (1 + 1/m) B."""
    return np.append(influences / len(estimates) ** 0.5, _scale_deviations(estimates))


def pool_signed_p_values(p_values: Array, signs: Array) -> float:
    """Pool two-sided tests of one number, by Rubin's rules for their signed normal deviates."""
    z = -np.sign(signs) * scipy.special.ndtri(p_values.clip(1e-300) / 2)
    added = compute_added_variance(z)
    df = MissingInformation.from_variances(added, 1 + added, len(z)).compute_df()
    return float(2 * scipy.special.stdtr(df, -abs(z.mean()) / np.sqrt(1 + added)))


def pool_p_values(p_values: Array, df: int) -> Array:
    """Pool tests of `df` numbers along the first axis, by D2 (Li and others, 1991)."""
    statistics, count = scipy.special.chdtri(df, p_values.clip(1e-300)), len(p_values)
    ratio = np.maximum(compute_added_variance(np.sqrt(statistics)), 1e-6)
    excess = statistics.mean(axis=0) / df - (count + 1) / (count - 1) * ratio
    second_df = df ** (-3 / count) * (count - 1) * (1 + 1 / ratio) ** 2
    return np.asarray(scipy.special.fdtrc(df, second_df, np.maximum(excess, 0) / (1 + ratio)))


def widen_interval(interval: Interval, estimate: float, estimates: Array, df: float) -> Interval:
    """Move limits and p-value from `df` to Barnard and Rubin's degrees of freedom, and add `fmi`.

    Args:
        interval: From a variance that already includes that between the imputations.
        estimates: The estimate in each imputation.
    """
    if not interval.se > 0 or not np.isfinite(estimates).all():
        return attrs.evolve(interval, fmi=np.nan)
    information = MissingInformation.from_estimates(estimates, interval.se**2)
    if information.proportion == 0:
        return attrs.evolve(interval, fmi=0.0)
    pooled_df, quantile = float(information.compute_df(df)), scipy.special.stdtrit
    factor = float(quantile(pooled_df, 0.975) / quantile(df, 0.975))
    statistic = quantile(df, max(interval.p_value, 1e-100) / 2)
    return attrs.evolve(
        interval,
        lower=estimate + factor * (interval.lower - estimate),
        upper=estimate + factor * (interval.upper - estimate),
        p_value=2 * float(scipy.special.stdtr(pooled_df, statistic)),
        fmi=float(information.compute_fraction(df)),
    )


def _scale_deviations(estimates: Array) -> Array:
    """Return the deviations from the mean, scaled so that their squares sum to (1 + 1/m) B."""
    count = len(estimates)
    with np.errstate(invalid="ignore"):
        deviations = estimates - estimates.mean(axis=0)
        is_rounding = np.abs(deviations) <= 1e-13 * np.abs(estimates)
    factor = ((1 + 1 / count) / max(count - 1, 1)) ** 0.5
    return np.asarray(np.where(is_rounding, 0, deviations) * factor)
