"""Quadrature for expectations over a standard normal variable."""

import functools

import numpy as np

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
