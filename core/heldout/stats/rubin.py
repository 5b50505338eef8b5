"""Rubin's rules, by which estimates from multiply imputed tables are pooled."""

import attrs
import numpy as np

from heldout.arrays import Array


def pool_covariances(estimates: Array, covariances: Array) -> tuple[Array, Array]:
    """Pool the covariance of a vector of estimates, whose pooled value is their mean.

    Args:
        estimates: One vector for each of m imputations, shape (m, k).
        covariances: Their covariances, shape (m, k, k).

    Returns:
        The total covariance W + (1 + 1/m) B, and its part (1 + 1/m) B that is due to imputation.
    """
    deviations, count = estimates - estimates.mean(axis=0), len(estimates)
    added = (1 + 1 / count) / (count - 1) * deviations.T @ deviations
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
    with np.errstate(invalid="ignore"):
        variance = (1 + 1 / len(estimates)) * estimates.var(axis=0, ddof=1)
        return np.asarray(np.where(variance <= (1e-13 * estimates.mean(axis=0)) ** 2, 0, variance))


def pool_replicates(estimates: Array, replicates: list[Array]) -> Array:
    """Join each imputation's replicates, so that their variance is W + (1 + 1/m) B.

    Each set is moved to its imputation's estimate, whose distance from the mean is stretched.
    """
    count, deviations = len(estimates), estimates - estimates.mean(axis=0)
    shifts = (np.sqrt((count + 1) / (count - 1)) - 1) * deviations
    return np.concatenate([part + shift for part, shift in zip(replicates, shifts, strict=True)])
