"""Natural cubic splines."""

from functools import lru_cache

import numpy as np
import scipy

from heldout.arrays import Array


def build_natural_spline(x: Array, knots: Array) -> Array:
    """Build a basis that is cubic between the knots and linear outside them.

    A coefficient is the curve's value at its knot, so each row of the basis sums to one.

    Args:
        x: Evaluation points, shape (rows,).
        knots: Strictly increasing, shape (knots,).

    Returns:
        The basis, shape (rows, knots).

    Raises:
        ValueError: If `knots` has fewer than two values or is not strictly increasing.
    """
    spline = _build_cardinal_splines(tuple(knots))
    clipped = np.clip(x, knots[0], knots[-1])
    basis = np.asarray(spline(clipped), dtype=np.float64)
    extrapolated = np.flatnonzero(x != clipped)
    basis[extrapolated] += (x - clipped)[extrapolated, None] * spline(clipped[extrapolated], 1)
    return basis


@lru_cache(maxsize=1024)  # a fit, its predictions and a table's other outcomes share knots
def _build_cardinal_splines(knots: tuple[float, ...]) -> scipy.interpolate.CubicSpline:
    return scipy.interpolate.CubicSpline(knots, np.eye(len(knots)), bc_type="natural")


def build_curvature_penalty(knots: Array) -> Array:
    """Build a quadratic penalty on changes of slope, which is zero for a straight line.

    Each change is scaled by the local knot spacing, so it is penalized less between close knots.

    Args:
        knots: The knots given to `build_natural_spline`, shape (knots,).

    Returns:
        A positive semidefinite matrix, shape (knots, knots).
    """
    spacings = np.diff(knots)
    slopes = np.diff(np.eye(len(knots)), axis=0) / spacings[:, None]
    slope_changes = np.diff(slopes, axis=0) * (2 / (1 / spacings[1:] + 1 / spacings[:-1]))[:, None]
    return np.asarray(slope_changes.T @ slope_changes)
