"""Multiple-testing adjustments of p-values."""

import numpy as np

from heldout.arrays import Array


def adjust_holm(p_values: Array) -> Array:
    """Return Holm-adjusted p-values in the shape of `p_values`. NaN entries are skipped."""
    # statsmodels would add a fifth to a small run in imports, and collects garbage in every call.
    adjusted = np.array(p_values, dtype=np.float64, order="C")
    values = adjusted.reshape(-1)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values[order] = np.maximum.accumulate(values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def combine_simes(p_values: Array) -> Array:
    """Return Simes's global p-value along the last axis. NaNs are skipped, unless all are."""
    counts = np.count_nonzero(~np.isnan(p_values), axis=-1, keepdims=True)
    adjusted = np.sort(p_values) * counts / np.arange(1, p_values.shape[-1] + 1)
    return np.asarray(np.fmin.reduce(adjusted, axis=-1, initial=np.nan))
