"""The populations over which the scenario means are averaged.

A population is a tilting function h of the propensities e, and is homogeneous of degree 1 in them.
Its gradient therefore determines everything: h is the sum of e times the gradient, and the gradient
at a row's own level is that row's weight in the efficient influence function.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from heldout.arrays import Array

type Population = Literal["all", "exposed", "unexposed", "overlap"]


def _select_level(propensities: Array, level: int) -> Array:
    gradient = np.zeros_like(propensities)
    gradient[level] = 1
    return gradient


# Each maps the propensities, shape (levels, rows), and the index of the compared level to the
# gradient of h. For "overlap", h is 1 / sum(1 / e), which is e (1 - e) for two levels.
TILT_GRADIENTS: dict[Population, Callable[[Array, int], Array]] = {
    "all": lambda propensities, _: np.ones_like(propensities),
    "exposed": _select_level,
    "unexposed": lambda propensities, _: _select_level(propensities, 0),
    "overlap": lambda propensities, _: (propensities * (1 / propensities).sum(axis=0)) ** -2,
}
