"""Multiple-testing adjustments of p-values."""

import numpy as np
lazy from scipy.stats import false_discovery_control

from heldout.arrays import Array


def adjust_holm(p_values: Array) -> Array:
    """Return Holm-adjusted p-values in the shape of `p_values`. NaN entries are skipped."""
    # statsmodels would add a fifth to a small run in imports, and collects garbage in every call.
    adjusted = np.array(p_values, dtype=np.float64, order="C")
    values = adjusted.reshape(-1)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values[order] = np.maximum.accumulate(values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def combine_simes(p_values: Array) -> float:
    """Return Simes's global p-value. NaN entries are skipped; the result is NaN if all are."""
    defined = p_values[~np.isnan(p_values)]
    return float(np.min(false_discovery_control(defined))) if defined.size else np.nan
