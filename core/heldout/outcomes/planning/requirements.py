"""Validation of a plan's keywords, and the search for the sample size that meets a criterion."""

import bisect
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import pandas as pd

from heldout.errors import SettingsError, format_list
from heldout.registry.options import get_parameters

Z = 1.96  # rounded as in the published criteria, so that their sizes are reproduced exactly
# The smallest sample whose 95% limits for a residual sd are within 10%, less the parameter count.
RESIDUAL_SD_SIZE = 234
_MAX_SIZE = 10**12
_PROPORTIONS = ("prevalence", "risk", "r2", "nagelkerke_r2", "shrinkage", "threshold")
# Open intervals. Any other number must be positive.
_RANGES = dict.fromkeys((*_PROPORTIONS, "censored_fraction"), (0.0, 1.0)) | {
    "auc": (0.5, 1.0),
    "harrell_c": (0.5, 1.0),
    "mean": (-math.inf, math.inf),
}


@attrs.frozen
class Requirements:
    """A row for each criterion, the observed events per row, and a sentence on the assumptions."""

    criteria: pd.DataFrame
    event_fraction: float | None
    assumptions: str


type Planner = Callable[..., Requirements]


def run_planner(
    planners: Mapping[str, Planner], outcome_kind: str, keywords: Mapping[str, Any]
) -> Requirements:
    """Validate the keywords that are not None, and pass them to the planner of `outcome_kind`."""
    if outcome_kind not in list(planners):
        raise SettingsError(
            f"`outcome_kind` must be one of {format_list(planners)}; got {outcome_kind!r}."
        )
    parameters = get_parameters(planners[outcome_kind])
    given = {name: value for name, value in keywords.items() if value is not None}
    for name, value in given.items():
        if name not in parameters:
            raise SettingsError(
                f"`{name}` does not apply to a {outcome_kind} outcome, "
                f"whose keywords are: {format_list(parameters)}."
            )
        if name != "widths" and (name, value) != ("censored_fraction", 0):
            check_number(name, value)
    required = [name for name, item in parameters.items() if item.default is item.empty]
    if missing := [f"`{name}`" for name in required if name not in given]:
        raise SettingsError(f"A plan for a {outcome_kind} outcome needs {format_list(missing)}.")
    return planners[outcome_kind](**given)


def check_number(name: str, value: Any) -> None:
    """Raise a `SettingsError` unless `value` is in the range of the keyword `name`."""
    lower, upper = _RANGES.get(name, (0, math.inf))
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise SettingsError(f"`{name}` must be a finite number; got {value!r}.")
    if not lower < float(value) < upper:
        expected = f"between {lower:g} and 1" if upper == 1 else "positive"
        hint = " If it is a percentage, divide it by 100." if float(value) > upper else ""
        raise SettingsError(f"`{name}` must be {expected}; got {value}.{hint}")
    if name == "parameters" and value % 1:
        raise SettingsError(f"`parameters` must be an integer; got {value}.")


def find_min_size(criterion: str, is_sufficient: Callable[[int], bool], start: int = 3) -> int:
    """Return the smallest size from `start` at which the monotonic `is_sufficient` is true."""
    size = start + bisect.bisect_left(range(start, _MAX_SIZE), True, key=is_sufficient)
    if size >= _MAX_SIZE:
        raise SettingsError(f"The criterion {criterion!r} needs over {_MAX_SIZE:,} rows.")
    return size
