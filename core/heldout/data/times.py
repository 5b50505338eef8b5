"""Parsing of a time column: numbers as they are, and dates as days since 1970-01-01."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from heldout.arrays import Array
from heldout.data.cells import ColumnValues, read_labels, remove_value_labels
from heldout.errors import DataError, SettingsError
from heldout.labels import Label, to_label

_YEAR_LAST_PATTERN = r"^(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d{4})\b"
# A four-digit year, with a month's name or before the month. dateutil would accept 2020-13-01.
_UNAMBIGUOUS_REGEX = re.compile(r"\d{4}([-/.](0?[1-9]|1[0-2])\b|\W?Q)|.*[A-Za-z]{3}.*\d{4}")
_DAY = pd.Timedelta(days=1)


def read_times(series: pd.Series[Any], date_format: str | None = None) -> ColumnValues:
    """Parse numbers, dates or durations. `date_format` is a `strptime` format for text."""
    if series.dtype.kind == "M":
        return ColumnValues(_count_days(pd.to_datetime(series, utc=True)), is_date=True)
    if series.dtype.kind == "m":
        return ColumnValues(np.asarray(pd.to_timedelta(series) / _DAY, np.float64))
    cells = read_labels(remove_value_labels(series), keep_text=True)
    levels, name = cells.levels or (), str(series.name)
    is_date = date_format is not None or any(isinstance(to_label(v), str) for v in levels)
    if date_format is not None:
        times = _parse_formatted_dates(levels, date_format, name)
    elif is_date:
        times = _infer_dates(pd.Series(levels, dtype=str), name)
    else:
        times = np.array([to_label(level) for level in levels], dtype=np.float64)
        _reject_numeric_dates(times, levels, name)
    indices = np.nan_to_num(cells.values, nan=-1).astype(np.intp)
    return ColumnValues(np.append(times, np.nan)[indices], is_date=is_date)


def _count_days(dates: pd.Series[Any]) -> Array:
    days = (dates - pd.Timestamp(0, unit="s", tz="UTC")) / _DAY
    return np.asarray(days.to_numpy(np.float64, na_value=np.nan))


def _make_format_error(name: str, example: Label, problem: str) -> DataError:
    return DataError(
        f"Column {name!r} has dates such as {example!r}, {problem}. Set the splitter's "
        "`date_format`, such as '%d/%m/%y' or '%m.%Y', or write the dates as YYYY-MM-DD."
    )


def _parse_formatted_dates(levels: tuple[Label, ...], date_format: str, name: str) -> Array:
    texts = pd.Series(levels, dtype=str)
    try:
        if not any(isinstance(level, str) for level in levels):
            # A numeric dtype has dropped the zeros at both ends of 03.2020.
            head, point, tail = pd.Timestamp("2000-01-01").strftime(date_format).partition(".")
            width = len(head + point + tail)
            texts = pd.Series([f"{level:0{width}.{len(tail)}f}" for level in levels], dtype=str)
        dates = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
    except ValueError as error:
        raise SettingsError(f"`date_format` {date_format!r} is invalid: {error}.") from error
    if dates.isna().any():
        example = texts[dates.isna()].iloc[0]
        raise _make_format_error(name, example, f"which does not match {date_format!r}")
    return _count_days(dates)


def _reject_numeric_dates(numbers: Array, levels: tuple[Label, ...], name: str) -> None:
    """Raise for numbers such as 03.2020 or 31122019, whose order is not chronological."""
    is_date = len(np.unique(numbers)) < len(numbers) and (numbers % 1 != 0).all()  # 2020.1, 2020.10
    is_date |= any(str(v)[0] == "0" and str(v)[2:3] == "." for v in levels)
    for digits in (numbers, np.round(numbers * 10_000, 6)):
        head, year = np.divmod(digits, 10_000)
        has_year = (year % 1 == 0) & (year >= 1900) & (year <= 2100) & (head >= 1) & (head <= 3112)
        is_date |= has_year.all() and len(np.unique(head)) > 1 and len(np.unique(year)) > 1
    if is_date:
        raise _make_format_error(name, levels[0], "which do not sort in time order as numbers")


def _infer_dates(texts: pd.Series[str], name: str) -> Array:
    """Parse dates with a four-digit year whose field order is certain, or raise `DataError`."""
    day_first, month_first = (
        _parse_unambiguous_dates(texts.str.replace(_YEAR_LAST_PATTERN, template, regex=True))
        for template in (r"\3-\2-\1", r"\3-\1-\2")
    )
    valid = [days for days in (day_first, month_first) if not np.isnan(days).any()]
    if not valid or not np.array_equal(valid[0], valid[-1]):
        example = texts.iloc[int((day_first != month_first).argmax())]
        problem = "in which the day cannot be told from the month or the year"
        raise _make_format_error(name, example, problem)
    return valid[0]


def _parse_unambiguous_dates(texts: pd.Series[str]) -> Array:
    texts = texts.where(np.array([bool(_UNAMBIGUOUS_REGEX.match(text)) for text in texts]))
    with warnings.catch_warnings(action="ignore"):
        return _count_days(pd.to_datetime(texts, format="mixed", errors="coerce", utc=True))
