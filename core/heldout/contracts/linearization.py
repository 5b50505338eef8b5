"""How a regression's predictions depend on its parameters, from which they get limits."""

from collections.abc import Callable
from typing import Literal

import attrs
import numpy as np
import scipy

from heldout.arrays import Array
from heldout.data.features import Features
from heldout.stats.delta_method import compute_margins

type Link = Literal["identity", "log", "logit", "probit", "cloglog"]

_TINY, _MAX_RISK = 1e-300, 1 - 2**-53


@attrs.frozen(eq=False)
class Linearization:
    """A regression's predictions to first order in its k parameters.

    Its targets are the one risk or mean, or else the risk at each horizon or of each class.

    Attributes:
        differentiate: A function from predictors to an array of shape (rows, targets, 1 + k): each
            prediction at the estimated parameters, and then its derivatives in them.
        covariance: That of the parameters, shape (targets, k, k) or (1, k, k).
        link: The scale on which limits are symmetric.
        df: As in `Equation`.
        imputation_covariance: The part of `covariance` that is due to imputation.
        imputation_count: As in `Equation`.
        reason: Why a target's covariance is NaN.
    """

    differentiate: Callable[[Features], Array]
    covariance: Array
    link: Link
    df: float | None = None
    imputation_covariance: Array | None = None
    imputation_count: int = 1
    reason: str = ""

    def compute_limits(self, values: Array, level: float = 0.95) -> Array:
        """Compute confidence limits by the delta method.

        Args:
            values: What `differentiate` returned, or weighted means of its rows.
            level: The confidence level.

        Returns:
            The lower and the upper limits, shape (2, rows, targets).
        """
        estimates = values[..., 0]
        margins = compute_margins(
            values[..., 1:] * _differentiate_link(self.link, estimates)[..., None],
            *(self.covariance, level, self.df, self.imputation_covariance, self.imputation_count),
        )
        with np.errstate(over="ignore", divide="ignore"):
            return _shift_on_link(self.link, estimates, np.array([-margins, margins]))

    def describe_absent_limits(self) -> str:
        """Explain limits that are NaN.

        Returns:
            The note.
        """
        if self.df is not None and self.df <= 0:
            return "no interval: the sampling design has no degrees of freedom"
        return f"no interval: {self.reason}"


def _differentiate_link(link: Link, means: Array) -> Array:
    if link == "identity":
        return np.ones_like(means)
    if link == "log":
        return np.asarray(1 / means.clip(_TINY))
    risks = means.clip(_TINY, _MAX_RISK)
    if link == "probit":
        return np.asarray(np.sqrt(2 * np.pi) * np.exp(scipy.special.ndtri(risks) ** 2 / 2))
    return np.asarray(1 / ((1 - risks) * (risks if link == "logit" else -np.log1p(-risks))))


def _shift_on_link(link: Link, means: Array, shifts: Array) -> Array:
    match link:
        case "identity":
            return means + shifts
        case "log":
            return means * np.exp(shifts)
        case "logit":
            return np.asarray(scipy.special.expit(scipy.special.logit(means) + shifts))
        case "probit":
            return np.asarray(scipy.special.ndtr(scipy.special.ndtri(means) + shifts))
        case "cloglog":
            return -np.expm1(np.log1p(-means) * np.exp(shifts))
