"""Parsing of a column as numbers or labels, independently of its dtype."""

import datetime
import re
import unicodedata
from collections import Counter
from typing import Any

import attrs
import numpy as np
import pandas as pd
lazy import pyarrow

from heldout.arrays import Array, Index, Mask
from heldout.errors import DataError, format_count, format_list
from heldout.labels import (
    BOOLEAN_VALUES,
    NUMBER_PATTERN,
    is_text_label,
    normalize_text,
    simplify_number,
)
from heldout.labels import Label as Label
from heldout.labels import to_label as to_label

# Keys in `Series.attrs`: a column's `LabelledCode` by code, and whether its file has no dtypes.
VALUE_LABELS_KEY, UNTYPED_KEY = "heldout_value_labels", "heldout_untyped"

_NUMBER_FORMAT_PATTERN = re.compile(r"[,%$€£'\s]|^\u2212")
_MONTH_PATTERN = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_PATTERN = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){{1,2}}"
    rf"|\d\d?\W*{_MONTH_PATTERN}\W*\d{{2,4}}|{_MONTH_PATTERN} \d\d?,? \d{{4}})([ T:].*)?"
    r"|\d\d?:\d\d:\d\d.*",
    re.IGNORECASE,
)


class UnreadableColumnError(DataError):
    """A column cannot be parsed. `reason` is a short cause and remedy that quotes no cell."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


@attrs.frozen(eq=False)
class ColumnValues:
    """A parsed column: numbers, or indices into `levels`. Missing is NaN.

    With `is_date`, the numbers are days since 1970-01-01.
    """

    values: Array
    levels: tuple[Label, ...] | None = None
    is_date: bool = False

    def count_labels(self) -> dict[Label, int]:
        """Return the row count of each distinct non-missing value."""
        values, counts = np.unique(self.values[~np.isnan(self.values)], return_counts=True)
        return {self.get_label(value): int(n) for value, n in zip(values, counts, strict=True)}

    def get_label(self, value: float) -> Label:
        """Decode a value to its label or number."""
        return simplify_number(value) if self.levels is None else self.levels[int(value)]


def read_values(series: pd.Series[Any]) -> ColumnValues:
    """Parse a column as numbers or, if it is text, categorical or labelled codes, as labels."""
    if isinstance(series.dtype, pd.CategoricalDtype) or _is_labelled_factor(series):
        return read_labels(series)
    if series.dtype.kind in "mM":
        raise _make_date_error(series)
    if series.dtype.kind in "biuf":
        # numpy's missing value is already NaN, and `na_value` would search for it.
        widened = widen_floats(series)
        if isinstance(widened.dtype, np.dtype):
            return _require_finite(series, widened.to_numpy(np.float64, copy=True))
        return _require_finite(series, widened.to_numpy(np.float64, copy=True, na_value=np.nan))
    codes, distinct = factorize_cells(series)
    text = pd.Series(distinct).astype(str).str.strip().str.removeprefix("+")
    is_number = text.str.fullmatch(NUMBER_PATTERN).to_numpy(bool)
    values = np.full(len(distinct) + 1, np.nan)
    values[:-1][is_number] = text[is_number].astype("float64[pyarrow]").to_numpy(np.float64)
    counts, text_counts = np.bincount(codes[codes >= 0]), Counter[Label]()
    for index, cell in zip(np.flatnonzero(~is_number), distinct[~is_number].tolist(), strict=True):
        if not isinstance(label := to_label(cell), str):
            values[index] = label
        elif is_text_label(label):
            text_counts[label] += int(counts[index])
    if not text_counts:
        return _require_finite(series, values[codes])
    if isinstance(distinct[0], datetime.timedelta) or all(map(is_date_text, text_counts)):
        raise _make_date_error(series)
    _reject_mixed_column(series, text_counts, int(counts[~np.isnan(values[:-1])].sum()))
    column = _assign_labels(series, codes, distinct, keep_text=False)
    _reject_label_variants(series, column.levels or ())
    return column


def read_distinct_labels(series: pd.Series[Any]) -> ColumnValues:
    """Call `read_labels`, rejecting spelling variants unless `series` is a pandas categorical."""
    cells = read_labels(series)
    if not isinstance(series.dtype, pd.CategoricalDtype):
        _reject_label_variants(series, cells.levels or ())
    return cells


def read_labels(series: pd.Series[Any], *, keep_text: bool = False) -> ColumnValues:
    """Parse labels. An ordered categorical keeps its order, and any other column is sorted.

    Text that is all numbers, such as "01" and "02", becomes numbers unless `keep_text` is set.
    """
    return _assign_labels(series, *factorize_cells(widen_floats(series)), keep_text)


def _assign_labels(
    series: pd.Series[Any], codes: Index, distinct: pd.Index[Any], keep_text: bool
) -> ColumnValues:
    cells = distinct.tolist()
    canonical = [to_label(cell) for cell in cells]
    labels = _choose_spellings(cells, canonical, keep_text)
    sort_keys = {
        label: (isinstance(key, str), key, str(label))
        for label, key in zip(labels, canonical, strict=True)
        if label != ""
    }
    levels = list(sort_keys) if is_ordered(series) else sorted(sort_keys, key=sort_keys.__getitem__)
    code_by_level = {level: float(i) for i, level in enumerate(levels)}
    lookup = np.array([code_by_level.get(label, np.nan) for label in labels] + [np.nan])
    if value_labels := series.attrs.get(VALUE_LABELS_KEY):
        levels = [value_labels.get(to_label(level), level) for level in levels]
    return ColumnValues(lookup[codes], tuple(levels))


def is_ordered(series: pd.Series[Any]) -> bool:
    """Return whether a column declares the order of its levels, as a polars Enum does."""
    return isinstance(series.dtype, pd.CategoricalDtype) and bool(series.dtype.ordered)


def factorize_cells(series: pd.Series[Any]) -> tuple[Index, pd.Index[Any]]:
    """Return each row's index into the distinct cells (-1 if missing), and those cells."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return np.asarray(series.cat.codes, np.intp), series.cat.categories
    try:
        return pd.factorize(series)
    except (TypeError, NotImplementedError) as error:
        raise DataError(
            f"Column {series.name!r} holds lists or other nested values. Expand it to columns "
            "with one number or label in each cell."
        ) from error


def find_nested_cells(series: pd.Series[Any]) -> Mask:
    """Return the mask of the cells that hold a list, a dict or another container."""
    if series.dtype != object:
        return np.zeros(len(series), dtype=bool)
    return np.fromiter(map(pd.api.types.is_list_like, series), bool, len(series))


def widen_floats(series: pd.Series[Any]) -> pd.Series[Any]:
    """Convert float32 by its shortest decimal, so that 0.35 stays 0.35 and not 0.3499999940."""
    if str(series.dtype).lower() not in ("float32", "float[pyarrow]"):
        return series
    text = series.astype("float32[pyarrow]").astype(pd.ArrowDtype(pyarrow.string()))
    return text.astype("float64[pyarrow]").astype(np.float64)


def remove_value_labels(series: pd.Series[Any]) -> pd.Series[Any]:
    """Return the column's codes alone."""
    series = series.copy(deep=False)
    series.attrs.pop(VALUE_LABELS_KEY, None)
    return series


def is_date_text(label: Label) -> bool:
    return bool(_DATE_PATTERN.fullmatch(str(label)))


def is_formatted_number(label: Label) -> bool:
    """Return whether a label is a number, apart from any commas, spaces or symbols."""
    digits = _NUMBER_FORMAT_PATTERN.sub("", str(label)).replace(".", "")
    return bool(re.fullmatch(NUMBER_PATTERN, digits))


def describe_counts(counts: dict[Label, int]) -> str:
    """Format each label with its row count."""
    return format_list(f"{label!r} ({format_count(n)})" for label, n in counts.items())


def _choose_spellings(cells: list[object], canonical: list[Label], keep_text: bool) -> list[Label]:
    """Return each distinct cell's label, or "" if it is missing."""
    has_text = any(map(is_text_label, canonical))
    texts = [normalize_text(cell) if isinstance(cell, str) else None for cell in cells]
    spellings: dict[Label, set[str]] = {}
    for text, label in zip(texts, canonical, strict=True):
        if text is not None and (has_text or text.casefold() not in BOOLEAN_VALUES):
            spellings.setdefault(label, set()).add(text)
    labels: list[Label] = []
    for text, label in zip(texts, canonical, strict=True):
        variants = spellings.get(label, set())
        if isinstance(label, str):
            labels.append(label if has_text else "")
        elif len(variants) > 1:  # '250.0' and '250.00' differ as codes though not as numbers
            labels.append(text or label)
        else:
            labels.append(min(variants) if variants and (has_text or keep_text) else label)
    return labels


def _is_labelled_factor(series: pd.Series[Any]) -> bool:
    """Return whether every code has a label. With two codes, a factor and a number fit alike."""
    if not (value_labels := series.attrs.get(VALUE_LABELS_KEY)):
        return False
    is_labelled = [to_label(code) in value_labels for code in series.dropna().unique()]
    return any(is_labelled) and (all(is_labelled) or len(is_labelled) == 2)


def _make_date_error(series: pd.Series[Any]) -> DataError:
    return DataError(
        f"Column {series.name!r} holds dates or durations. Convert the column to a number, such "
        "as years since a fixed date. If it is a factor, list it in `categorical`."
    )


def _require_finite(series: pd.Series[Any], values: Array) -> ColumnValues:
    if infinite_count := int(np.count_nonzero(np.isinf(values))):
        raise UnreadableColumnError(
            f"Column {series.name!r} is infinite in {format_count(infinite_count)}. Correct "
            "those cells, or leave them empty.",
            "infinite values: correct them, or leave them empty",
        )
    return ColumnValues(values)


def _reject_mixed_column(
    series: pd.Series[Any], text_counts: dict[Label, int], numeric_count: int
) -> None:
    formatted_counts = {text: n for text, n in text_counts.items() if is_formatted_number(text)}
    if 2 * sum(formatted_counts.values()) > sum(text_counts.values()):
        raise UnreadableColumnError(
            f"Column {series.name!r} has numbers written with commas, spaces or symbols: "
            f"{describe_counts(formatted_counts)}. Remove the formatting or, for a file, set "
            "`decimal`. If the values are labels, list the column in `categorical`.",
            "numbers with commas or symbols: remove those, or set a file's `decimal`",
        )
    if numeric_count >= sum(text_counts.values()):
        raise UnreadableColumnError(
            f"Column {series.name!r} is mostly numbers but also holds "
            f"{describe_counts(text_counts)}. If the column is a factor, list it in "
            "`categorical`. Otherwise correct those cells, or list the values in a file's "
            "`missing`. If they are below the table, set `last_row`.",
            "numbers mixed with text: correct the text, or list it in `categorical`",
        )


def _reject_label_variants(series: pd.Series[Any], levels: tuple[Label, ...]) -> None:
    level_by_key: dict[str, Label] = {}
    for level in levels:
        key = unicodedata.normalize("NFKC", str(level)).casefold().rstrip(".,;")
        first_variant = level_by_key.setdefault(key, level)
        if first_variant != level:
            raise UnreadableColumnError(
                f"Column {series.name!r} has the labels {first_variant!r} and {level!r}, which "
                "differ only in case, Unicode form or trailing punctuation. Use one spelling or, "
                "if the labels are distinct, list the column in `categorical`.",
                "labels that differ only in case or form: unify them, or list it in `categorical`",
            )
