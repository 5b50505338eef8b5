"""Replacement of each incidence function in a model by its shareable form."""

from collections.abc import Mapping, Sequence
from typing import Any

from heldout.distributions.incidence import IncidenceFunction
from heldout.state import create_from_state, get_state, is_savable


def anonymize_curves(value: Any, horizons: Sequence[float]) -> Any:
    """Rebuild the parts of `value` that hold a function which changes, and keep the others."""
    if isinstance(value, IncidenceFunction):
        value = value.anonymize(horizons)
    if is_savable(type(value)):
        state = get_state(value)
        replaced = anonymize_curves(state, horizons)
        return value if replaced is state else create_from_state(type(value), replaced)
    if not isinstance(value, Mapping | list | tuple):
        return value
    items = list(value.values() if isinstance(value, Mapping) else value)
    replaced = [anonymize_curves(item, horizons) for item in items]
    if all(new is old for new, old in zip(replaced, items, strict=True)):
        return value
    if isinstance(value, Mapping):
        return dict(zip(value, replaced, strict=True))
    return replaced if isinstance(value, list) else tuple(replaced)
