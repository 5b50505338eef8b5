"""The default knots of a restricted cubic spline, as Hmisc::rcspline.eval places them."""

import numpy as np

import heldout
from heldout import Array

# Below this row count, the outer knots are the fifth smallest and fifth largest values.
_SMALL_SAMPLE_SIZE = 100
# A value is heavily tied if at least this proportion of the rows has it.
_TIED_PROPORTION = 0.05


def choose_knots(x: Array, knot_count: int) -> Array:
    """Return up to `knot_count` increasing knots: 3 or more, if `x` has that many values."""
    if knot_count < 3:
        raise heldout.SettingsError(f"rcs() requires 3 or more knots; got {knot_count}.")
    distinct = np.unique(x)
    outer = 0.1 if knot_count == 3 else 0.05 if knot_count < 7 else 0.025
    if len(distinct) - 2 <= knot_count:
        knots = distinct[1:-1]
    else:
        knots = _compute_quantile_knots(x, knot_count, outer)
    if len(knots) >= 3:
        return knots
    probabilities = np.linspace(outer, 1 - outer, knot_count)
    return distinct if len(distinct) <= knot_count else np.quantile(distinct, probabilities)


def _compute_quantile_knots(x: Array, knot_count: int, outer: float) -> Array:
    distinct, counts = np.unique(x, return_counts=True)
    is_tied = counts / len(x) >= _TIED_PROPORTION
    has_floor, has_ceiling = is_tied[[0, -1]] & ~is_tied[1:-1].any()
    # A floor or ceiling gets a knot at the adjacent value, and both are left out of the quantiles.
    fixed = distinct[[1, -2]][[has_floor, has_ceiling]]
    values = np.sort(x)[has_floor * counts[:2].sum() : len(x) - has_ceiling * counts[-2:].sum()]
    free_count = knot_count - len(fixed)
    knots = np.quantile(
        values, np.linspace(0.5 if free_count < 3 else outer, 1 - outer, free_count)
    )
    if 5 <= len(values) < _SMALL_SAMPLE_SIZE:
        knots[0] = knots[0] if has_floor else values[4]
        knots[-1] = knots[-1] if has_ceiling else values[-5]
    return np.union1d(knots, fixed)
