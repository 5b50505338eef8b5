"""Formula functions that learn a state, such as knots, from the training rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from formulaic import FactorValues
lazy from formulaic.transforms import TRANSFORMS

import heldout
from heldout import Array

type State = dict[str, Any]

STATEFUL_FUNCTIONS = ("center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc", "rcs")
MAX_BASIS_SIZE = 50

# Below this row count, Harrell's outer knots are the fifth smallest and fifth largest values.
_SMALL_SAMPLE_SIZE = 100
# The positional options, after the data, that determine a basis's column count.
_SIZE_OPTIONS = {
    "poly": ("degree",),
    "bs": ("df", "knots", "degree"),
    "rcs": ("knots",),
    **dict.fromkeys(("cr", "cs", "cc"), ("df", "knots")),
}


def check_basis_size(name: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
    """Raise `SettingsError` if an option of the function `name` exceeds `MAX_BASIS_SIZE`."""
    size_options = _SIZE_OPTIONS.get(name, ())
    options = dict(zip(size_options, arguments, strict=False)) | keywords
    for option in size_options:
        value = options.get(option) or 0
        size = len(value) if isinstance(value, list) else value
        if not isinstance(size, int) or not 0 <= size <= MAX_BASIS_SIZE:
            raise heldout.SettingsError(
                f"`{option}` of {name}() must be an integer or a list, of size at most "
                f"{MAX_BASIS_SIZE}; got {value!r}."
            )


def apply_transform(
    name: str, x: Array, arguments: Sequence[Any], keywords: dict[str, Any], state: State
) -> tuple[Any, State]:
    """Return the transformed values and the JSON-compatible state, learned if `state` is empty."""
    state = {key: np.array(item) if isinstance(item, list) else item for key, item in state.items()}
    if name == "bs":  # as in R; formulaic's default raises beyond the training range
        keywords = {"extrapolation": "extend"} | keywords
    function: Any = _build_restricted_spline if name == "rcs" else TRANSFORMS[name]
    values = function(x, *arguments, **keywords, _state=state)
    return values, {key: _to_json_value(item) for key, item in state.items()}


def _to_json_value(value: Any) -> Any:
    if isinstance(value, dict):  # `poly` stores a sequence as a dict with keys from 0
        value = [value[index] for index in range(len(value))]
    return np.asarray(value).tolist()


def _build_restricted_spline(x: Array, knots: int | list[float] = 5, *, _state: State) -> Any:
    """Harrell's basis: `x`, and k - 2 truncated cubics divided by the squared knot range."""
    if "knots" not in _state:
        _state["knots"] = _choose_knots(x, knots) if isinstance(knots, int) else np.unique(knots)
    locations = _state["knots"]
    if len(locations) < 3:
        raise heldout.DataError(
            f"rcs() requires 3 or more distinct knots; got {locations.tolist()}. Use a linear "
            "term, or C(), for a column with so few values."
        )
    *inner, penultimate, last = locations
    cubics = np.maximum(x - locations[:, None], 0) ** 3 / (last - locations[0]) ** 2
    columns = {1: x}
    for index, knot in enumerate(inner):
        tail = cubics[-1] * (penultimate - knot) - cubics[-2] * (last - knot)
        columns[index + 2] = cubics[index] + tail / (last - penultimate)
    return FactorValues(columns, kind="numerical", spans_intercept=False)


def _choose_knots(x: Array, knot_count: int) -> Array:
    """Harrell's quantiles. If ties leave fewer than three, those of the distinct values."""
    if knot_count < 3:
        raise heldout.SettingsError(f"rcs() requires 3 or more knots; got {knot_count}.")
    outer = 0.1 if knot_count == 3 else 0.05 if knot_count < 7 else 0.025
    probabilities = np.linspace(outer, 1 - outer, knot_count)
    knots = np.quantile(x, probabilities)
    if 10 <= len(x) < _SMALL_SAMPLE_SIZE:
        knots[[0, -1]] = np.sort(x)[[4, -5]]
    distinct = np.unique(x)
    if len(distinct) < 3:
        return distinct
    knots = np.unique(knots)
    return knots if len(knots) >= 3 else np.quantile(distinct, probabilities)
