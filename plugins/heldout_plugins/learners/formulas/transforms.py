"""Formula functions that learn a state, such as knots, from the training rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from formulaic import FactorValues
lazy from formulaic.transforms import TRANSFORMS

import heldout
from heldout import Array
from heldout_plugins.learners.formulas.knots import choose_knots

type State = dict[str, Any]

BASIS_FUNCTIONS = ("poly", "bs", "cr", "cs", "cc", "rcs")
STATEFUL_FUNCTIONS = ("center", "scale", "standardize", *BASIS_FUNCTIONS)
MAX_BASIS_SIZE = 50

# The positional options, after the data, that determine a basis's column count.
_SIZE_OPTIONS = {
    "poly": ("degree",),
    "bs": ("df", "knots", "degree"),
    "rcs": ("knots",),
    **dict.fromkeys(("cr", "cs", "cc"), ("df", "knots")),
}


def check_basis_size(name: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
    """Raise `SettingsError` if an option of the function `name` gives an invalid basis size."""
    size_options = _SIZE_OPTIONS.get(name, ())
    options = dict(zip(size_options, arguments, strict=False)) | keywords
    if name in ("cr", "cs") and options.get("df") == 2 and "constraints" not in options:
        raise heldout.SettingsError(f"`df` of {name}() includes the intercept; use 3 or more.")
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
    function: Any = build_restricted_spline if name == "rcs" else TRANSFORMS[name]
    is_new = not state
    values = function(x, *arguments, **keywords, _state=state)
    # Unconstrained columns sum to 1. This is in the state because older fits kept every column.
    if is_new and name in ("cr", "cs", "cc") and state["constraints"] is None:
        state["spans_intercept"] = True
    if state.get("spans_intercept"):
        values = FactorValues(values, spans_intercept=True, drop_field=1)
    return values, {key: _to_json_value(item) for key, item in state.items()}


def _to_json_value(value: Any) -> Any:
    if isinstance(value, dict):  # `poly` stores a sequence as a dict with keys from 0
        value = [value[index] for index in range(len(value))]
    return np.asarray(value).tolist()


def build_restricted_spline(x: Array, knots: int | list[float] = 5, *, _state: State) -> Any:
    """Harrell's basis: `x`, and k - 2 truncated cubics divided by the squared knot range."""
    if "knots" not in _state:
        _state["knots"] = choose_knots(x, knots) if isinstance(knots, int) else np.unique(knots)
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
