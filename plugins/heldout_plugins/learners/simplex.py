"""Optimal weights for an average of models."""

from collections.abc import Callable

import numpy as np
import scipy

from heldout import Array


def minimize_on_simplex(
    compute_loss_and_gradient: Callable[[Array], tuple[float, Array]], weight_count: int
) -> Array:
    """Return the nonnegative weights with a sum of one that minimize a convex loss."""
    result = scipy.optimize.minimize(
        compute_loss_and_gradient,
        np.full(weight_count, 1 / weight_count),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * weight_count,
        constraints=scipy.optimize.LinearConstraint(np.ones(weight_count), 1, 1),
        tol=1e-10,
    )
    return np.asarray(result.x)
