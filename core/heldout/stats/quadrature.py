"""Quadrature for expectations over a standard normal variable."""

import functools

import numpy as np
import scipy

from heldout.arrays import Array


@functools.cache
def compute_normal_nodes(count: int) -> tuple[Array, Array]:
    """Compute the Gauss-Hermite rule for the standard normal distribution.

    Args:
        count: The number of nodes.

    Returns:
        The nodes and their weights, which sum to one, both of shape (count,). The arrays are
        cached; do not modify them.

    Raises:
        ValueError: If `count` is less than 1.
    """
    points, weights = np.polynomial.hermite_e.hermegauss(count)
    return points, weights / weights.sum()


def compute_log_normal_mass(lower: Array, upper: Array) -> Array:
    """Compute the log probability of an interval of the standard normal, even in a far tail.

    Args:
        lower: The lower ends, which may be -inf.
        upper: The upper ends, which may be inf.

    Returns:
        log(Phi(upper) - Phi(lower)).
    """
    is_upper_tail = lower > 0
    outer = scipy.special.log_ndtr(np.where(is_upper_tail, -upper, lower))
    inner = scipy.special.log_ndtr(np.where(is_upper_tail, -lower, upper))
    with np.errstate(divide="ignore"):
        return np.asarray(inner + np.log(-np.expm1(np.minimum(outer - inner, 0))))
