"""Limits for functions of estimated parameters."""

import numpy as np
import scipy

from heldout.arrays import Array
from heldout.stats.rubin import MissingInformation


def compute_margins(
    gradients: Array,
    covariance: Array,
    level: float = 0.95,
    df: float | None = None,
    imputation_covariance: Array | None = None,
    imputation_count: int = 1,
) -> Array:
    """Compute the half-widths of confidence intervals by the delta method.

    Args:
        gradients: Each estimate's derivatives in k parameters, shape (rows, groups, k).
        covariance: That of each group's parameters, shape (groups, k, k) or (1, k, k).
        level: The confidence level.
        df: The degrees of freedom of t limits with complete data. None for normal limits.
        imputation_covariance: The part of `covariance` that is due to imputation, which gives
            Barnard and Rubin's degrees of freedom.
        imputation_count: The number of imputations.

    Returns:
        The half-widths, shape (rows, groups).
    """
    by_group = gradients.swapaxes(0, 1)

    def compute_variances(matrices: Array) -> Array:
        return np.asarray(np.vecdot(by_group @ matrices, by_group).T.clip(0))

    variances, probability = compute_variances(covariance), (1 + level) / 2
    degrees: Array | float = np.inf if df is None else df
    if imputation_covariance is not None and degrees > 0:
        added = compute_variances(imputation_covariance)
        information = MissingInformation.from_variances(added, variances, imputation_count)
        degrees = information.compute_df(df)
    return np.asarray(scipy.special.stdtrit(degrees, probability) * np.sqrt(variances))
