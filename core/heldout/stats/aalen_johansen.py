"""The Aalen-Johansen estimate of cumulative incidence, and the Nelson-Aalen hazard."""

import numpy as np

from heldout.arrays import Array, Index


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
    distinct, inverse, at_risk = _build_risk_sets(time, weights)
    survival = np.cumprod(1 - np.bincount(inverse, weights * (status > 0)) / at_risk)
    rises = np.r_[1.0, survival[:-1]] * np.bincount(inverse, weights * (status == 1)) / at_risk
    risks = np.r_[0.0, rises.cumsum()].clip(0, 1)
    return np.asarray(risks[np.searchsorted(distinct, times, side="right")])


def estimate_cumulative_hazard(time: Array, is_event: Array, weights: Array) -> Array:
    """Return the Nelson-Aalen estimate at each row's own time."""
    _, inverse, at_risk = _build_risk_sets(time, weights)
    return np.asarray((np.bincount(inverse, weights * is_event) / at_risk).cumsum()[inverse])


def _build_risk_sets(time: Array, weights: Array) -> tuple[Array, Index, Array]:
    """Return the distinct times, each row's index among them, and the weight at risk at each."""
    distinct, inverse = np.unique(time, return_inverse=True)
    return distinct, inverse, np.bincount(inverse, weights)[::-1].cumsum()[::-1]
