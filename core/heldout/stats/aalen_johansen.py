"""The Aalen-Johansen estimate of cumulative incidence."""

import numpy as np

from heldout.arrays import Array


def estimate_incidence(time: Array, status: Array, weights: Array, times: Array) -> Array:
    """Estimate the risk of the event by each of `times`. With one cause it is 1 - Kaplan-Meier.

    Args:
        time: Follow-up times, shape (rows,).
        status: 0 for censored, 1 for the event and 2 for a competing event, shape (rows,).
        weights: Positive case weights, shape (rows,).
        times: Where to evaluate the estimate. It is constant after the last follow-up time.

    Returns:
        The risks, with the shape of `times`.
    """
    distinct, inverse = np.unique(time, return_inverse=True)
    at_risk = np.bincount(inverse, weights)[::-1].cumsum()[::-1]
    survival = np.cumprod(1 - np.bincount(inverse, weights * (status > 0)) / at_risk)
    rises = np.r_[1.0, survival[:-1]] * np.bincount(inverse, weights * (status == 1)) / at_risk
    risks = np.r_[0.0, rises.cumsum()].clip(0, 1)
    return np.asarray(risks[np.searchsorted(distinct, times, side="right")])
