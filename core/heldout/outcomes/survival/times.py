"""Reading the follow-up times and the horizons. Durations are converted to days."""

import numbers
import re
from typing import Any

import numpy as np
import pandas as pd

from heldout.arrays import Array
from heldout.data.class_labels import read_numbers
from heldout.data.roles import normalize_horizon
from heldout.errors import DataError, SettingsError, format_count
from heldout.labels import NUMBER_PATTERN, simplify_number

_DAYS_PER_UNIT = {
    "minute": 1 / 1440,
    "hour": 1 / 24,
    "day": 1,
    "week": 7,
    "month": 365.25 / 12,
    "year": 365.25,
}
_DURATION_PATTERN = re.compile(rf"({NUMBER_PATTERN}) *(?P<unit>{'|'.join(_DAYS_PER_UNIT)})s?")
# The relative tolerance of R's survival package.
_TIE_TOLERANCE = np.finfo(np.float64).eps ** 0.5


def convert_to_days(value: object) -> float | None:
    """Return the days in a duration such as "5 years", or None if `value` is not a duration."""
    text = normalize_horizon(value)
    if not isinstance(text, str) or not (match := _DURATION_PATTERN.fullmatch(text.strip())):
        return None
    return simplify_number(float(match[1]) * _DAYS_PER_UNIT[match["unit"]])


def parse_horizons(horizon: Any) -> tuple[tuple[float, ...], bool]:
    """Return the values of `Roles.horizon` in the order given, and whether they are durations."""
    if horizon is None:
        raise SettingsError("`time` needs `horizon`, the time by which the risk is predicted.")
    values: list[Any] = list(horizon) if isinstance(horizon, tuple) else [horizon]
    days: list[Any] = list(map(convert_to_days, values))
    values = days if (is_duration := None not in days) else values
    is_numeric = all(isinstance(v, numbers.Real) and not isinstance(v, bool) for v in values)
    if not (values and is_numeric and all(0 < value < np.inf for value in values)):
        raise SettingsError(
            "`horizon` must be a positive number in the units of `time`, a duration such as "
            f"'5 years', or a list of either; got {horizon!r}."
        )
    if len(set(values)) < len(values):
        raise SettingsError(f"`horizon` lists a time twice: {horizon!r}.")
    return tuple(simplify_number(float(value)) for value in values), is_duration


def read_follow_up_times(
    series: pd.Series[Any], horizons: tuple[float, ...], is_duration: bool
) -> Array:
    """Return the follow-up times, NaN where missing. Raises `DataError` if one is negative."""
    if _holds_durations(series) != is_duration:
        raise DataError(
            f"`horizon` is a duration, but the follow-up time {series.name!r} has no unit. Convert "
            "the column to durations, or give `horizon` as a number in the column's units."
            if is_duration
            else f"The follow-up time {series.name!r} holds durations, so `horizon` needs a unit, "
            "as in horizon='5 years' or '30 days'. Alternatively, convert the column to numbers."
        )
    if is_duration:
        days = pd.to_timedelta(series) / pd.Timedelta(days=1)
        time = np.asarray(days.to_numpy(na_value=np.nan), np.float64)
    else:
        time = read_numbers(series)
    time = _merge_ties(time, np.array([0, *horizons], np.float64))
    if negative_count := int((time < 0).sum()):
        raise DataError(
            f"The follow-up time {series.name!r} is negative in {format_count(negative_count)}, "
            f"down to {np.nanmin(time):g}. Correct those times, or leave them empty."
        )
    return time


def check_follow_up(name: str, time: Array, horizons: tuple[float, ...]) -> None:
    """Raise `DataError` if a horizon is beyond every follow-up time."""
    if (time < max(horizons)).any() and not (time >= max(horizons)).any():
        raise DataError(
            f"horizon={max(horizons):.9g} is beyond all follow-up: the largest value of {name!r} "
            f"is {np.nanmax(time):.9g}. Give an earlier horizon, in the units of {name!r}."
        )


def _holds_durations(series: pd.Series[Any]) -> bool:
    """Text counts if it is all as pandas writes durations, such as "30 days 12:00:00"."""
    if series.dtype.kind in "biufmM":
        return series.dtype.kind == "m"
    cells = series.dropna()
    is_text = cells.astype(str).str.fullmatch(r"-?\d+ days?( \+?\d\d:\d\d:\d\d(\.\d+)?)?")
    return pd.api.types.infer_dtype(cells) == "timedelta" or bool(len(cells) and is_text.all())


def _merge_ties(time: Array, anchors: Array) -> Array:
    """Give times that differ by rounding error one value: an anchor if it is among them."""
    values, inverse = np.unique(np.r_[anchors, time], return_inverse=True)
    is_first = ~(np.diff(values, prepend=-np.inf) <= _TIE_TOLERANCE * anchors.max())
    merged, groups = values[is_first], (is_first.cumsum() - 1)[inverse]
    merged[groups[: len(anchors)]] = anchors
    return np.asarray(merged[groups[len(anchors) :]])
