"""Mean deviances of the predicted mean, for outcomes whose variance grows with it."""

import attrs
import numpy as np
import scipy

import heldout
from heldout import Array, Predictive, Scored


class _Deviance(heldout.MeanLoss):
    outcomes = ("continuous",)
    bounds = (0, np.inf)
    default = False

    def why_undefined(self, rows: Scored) -> str:
        if count := np.count_nonzero(rows.prediction.mean <= 0):
            return f"needs positive predicted means, and {count:,} are not"
        return f"is undefined for the outcome {rows.y.min():g}"


def _compute_ratios(y: Array, prediction: Predictive) -> Array:
    return y / np.where(prediction.mean > 0, prediction.mean, np.nan)


@attrs.frozen
class PoissonDeviance(_Deviance):
    """The mean of 2 (y log(y / mean) - y + mean), for an outcome of 0 or more."""

    name = "poisson_deviance"
    title = "Poisson deviance"

    def loss(self, y: Array, prediction: Predictive) -> Array:
        ratios = _compute_ratios(y, prediction)
        return np.asarray(2 * prediction.mean * (scipy.special.xlogy(ratios, ratios) - ratios + 1))


@attrs.frozen
class GammaDeviance(_Deviance):
    """The mean of 2 (y / mean - log(y / mean) - 1), for a positive outcome. It has no units."""

    name = "gamma_deviance"
    title = "Gamma deviance"

    def loss(self, y: Array, prediction: Predictive) -> Array:
        ratios = _compute_ratios(np.where(y > 0, y, np.nan), prediction)
        return np.asarray(2 * (ratios - np.log(ratios) - 1))
