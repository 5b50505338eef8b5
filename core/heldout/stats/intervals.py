"""From replicates to a 95% interval, or to the reason that there is none."""

import attrs
import numpy as np
import scipy

from heldout.arrays import Array

# Beyond this proportion, the remaining replicates no longer describe the sampling distribution.
_MAX_UNDEFINED_PROPORTION = 0.05


@attrs.frozen
class Interval:
    """`p_value` tests zero, and agrees with the limits.

    `fmi` is the fraction of missing information, or None without multiple imputation.
    """

    se: float = np.nan
    lower: float = np.nan
    upper: float = np.nan
    p_value: float = np.nan
    note: str = ""
    fmi: float | None = None

    def to_row(self) -> dict[str, object]:
        return attrs.asdict(self, filter=lambda _, value: value is not None)


def compute_bootstrap_interval(estimate: float, replicates: Array, df: int | None) -> Interval:
    """Compute 95% percentile limits or, with clusters, t limits.

    Args:
        estimate: The estimate.
        replicates: Its value in each replicate, NaN where it is undefined.
        df: The degrees of freedom of t limits, such as `sample.design.cluster_df`, or None.

    Returns:
        The interval, as from `compute_t_interval`.
    """
    if not np.isfinite(estimate) or len(replicates) == 0:
        return Interval()
    if df is not None and df < 1:
        return compute_t_interval(estimate, np.nan, df)
    defined = np.sort(replicates[np.isfinite(replicates)])
    note = describe_undefined(replicates)
    if len(replicates) - len(defined) > _MAX_UNDEFINED_PROPORTION * len(replicates):
        return Interval(note=f"no interval: {note}")
    ranks = np.array([0.025, 0.975]) * (len(defined) - 1)
    lower, upper = np.interp(ranks, np.arange(len(defined)), defined)
    if upper - lower <= 1e-12 * abs(estimate):
        return Interval(note="no interval: the replicates do not vary")
    se = float(defined.std(ddof=1))
    if df is not None:
        return attrs.evolve(compute_t_interval(estimate, se, df), note=note)
    tail_count = min(np.count_nonzero(defined <= 0), np.count_nonzero(defined >= 0))
    p_value = min(2 * (tail_count + 1) / (len(defined) + 1), 1.0)
    if tail_count == 0:  # a count cannot resolve the small values that Holm's adjustment needs
        p_value = min(p_value, 2 * float(scipy.special.ndtr(-abs(estimate) / se)))
    return Interval(se, lower, upper, p_value, note)


def describe_undefined(replicates: Array) -> str:
    """Return a note that counts the replicates that are not finite, if there are any."""
    count = np.count_nonzero(~np.isfinite(replicates))
    return f"undefined in {count:,} of {len(replicates):,} replicates" if count else ""


def compute_t_interval(estimate: float, se: float, df: float) -> Interval:
    """Compute symmetric 95% limits.

    Args:
        estimate: The estimate.
        se: Its standard error.
        df: The degrees of freedom, such as `sample.design.df`.

    Returns:
        The interval, whose `to_row()` has `se`, `lower`, `upper`, `p_value` and `note`.
    """
    if df < 1:
        return Interval(note="no interval: it needs at least two clusters")
    if not se > 0:
        return Interval(note="no interval: the estimate does not vary")
    margin = float(scipy.special.stdtrit(df, 0.975)) * se
    p_value = 2 * float(scipy.special.stdtr(df, -abs(estimate) / se))
    return Interval(se, estimate - margin, estimate + margin, p_value)
