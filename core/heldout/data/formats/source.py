"""Interpretation of a file's columns. It runs on demand, so unused columns have no effect."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np
import pandas as pd

from heldout.data.cells import UNTYPED_KEY, VALUE_LABELS_KEY, factorize_cells, widen_floats
from heldout.data.formats.number_formats import normalize_numbers, parse_numbers
from heldout.errors import DataError, format_list
from heldout.labels import (
    MISSING_MARKERS,
    NUMBER_PATTERN,
    Label,
    LabelledCode,
    normalize_text,
    to_label,
)

SOURCE_KEY = "heldout_source"  # in `DataFrame.attrs`
ALL_COLUMNS = "*"
UNCALCULATED = "#UNCALCULATED!"  # the text of a workbook's formula that has no stored value

_SPREADSHEET_ERROR_PATTERN = r"#([A-Z_]+[!?]|DIV/0!|GETTING_DATA)"
_PLACEHOLDER_PATTERN = r"(?i)\[[a-z /]+\]|<na>|not available|n\.a\."


@attrs.frozen(eq=False, kw_only=True)
class FileSource:
    """The options and metadata of the file that a frame was read from.

    Attributes:
        is_untyped: Whether every cell was read as text.
        separator: The delimiter of a text file.
        decimal: The declared decimal mark.
        missing: Missing-value markers by column name, or by `ALL_COLUMNS`.
        value_labels: Each labelled column's label by code.
        skipped_counts: The number of rows below the header that are not data, by reason.
    """

    is_untyped: bool = False
    separator: str | None = None
    decimal: str | None = None
    missing: Mapping[str, Sequence[Label]] = attrs.field(factory=dict)
    value_labels: Mapping[str, Mapping[Label, str]] = attrs.field(factory=dict)
    skipped_counts: Mapping[str, int] = attrs.field(factory=dict)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # pandas deep-copies `attrs` in every operation

    def interpret_column(self, series: pd.Series[Any], allow_ambiguous: bool) -> pd.Series[Any]:
        """Apply the missing-value markers and the decimal mark, and attach the value labels."""
        name = str(series.name)
        markers = [*self.missing.get(ALL_COLUMNS, ()), *self.missing.get(name, ())]
        texts = {normalize_text(marker) for marker in markers}
        value_labels = self.value_labels.get(name, {})
        folded = {text.casefold() for text in texts}
        codes = [k for k, v in value_labels.items() if normalize_text(v).casefold() in folded]
        texts |= {str(code) for code in codes}
        numbers = [n for n in map(to_label, [*markers, *codes]) if not isinstance(n, str)]
        if self.is_untyped:
            series = series.mask(series.isin(texts | {""}))
            series = normalize_numbers(series, self.decimal, self.separator)
        series = widen_floats(series)
        if markers:
            series = _mask_markers(series, texts, numbers)
        if self.is_untyped:
            _reject_spreadsheet_errors(series)
        if "" not in texts and not allow_ambiguous:
            if self.is_untyped:
                _reject_ambiguous_markers(series)
            elif value_labels and series.dtype.kind in "iuf":
                _reject_outlying_codes(series, value_labels)
        series = series.copy(deep=False)
        series.attrs = {
            UNTYPED_KEY: self.is_untyped,
            VALUE_LABELS_KEY: LabelledCode.from_value_labels(value_labels),
        }
        return series


def _mask_markers(series: pd.Series[Any], texts: set[str], numbers: list[Any]) -> pd.Series[Any]:
    if series.dtype.kind in "iu":
        series = series.convert_dtypes()  # masking would otherwise convert to float64
    if series.dtype.kind in "iuf":
        return series.mask(series.isin(numbers))
    codes, distinct = factorize_cells(series)
    text = pd.Series(distinct).astype(str).str.strip()
    is_marker = text.isin(texts).to_numpy() | np.isin(parse_numbers(text), numbers)
    series = series.mask(np.append(is_marker, False)[codes])
    is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
    return series.cat.remove_unused_categories() if is_categorical else series


def _reject_spreadsheet_errors(series: pd.Series[str]) -> None:
    errors = series[series.str.fullmatch(_SPREADSHEET_ERROR_PATTERN)].unique().tolist()
    if UNCALCULATED in errors:
        raise DataError(
            f"Column {series.name!r} has formulas without a stored value. Open the workbook in a "
            "spreadsheet program and save it, which calculates them."
        )
    if errors:
        raise DataError(
            f"Column {series.name!r} holds the spreadsheet error {format_list(map(repr, errors))}. "
            "Correct those cells, or add the value to `missing`."
        )


def _reject_ambiguous_markers(series: pd.Series[str]) -> None:
    """Raise for a marker such as "NA" among labels, and for one such as "[Unknown]" anywhere."""
    is_marker = series.str.lower().isin(MISSING_MARKERS)
    is_ambiguous = series.str.fullmatch(_PLACEHOLDER_PATTERN)
    labels = series[~is_marker & ~is_ambiguous].dropna()
    if is_marker.any() and not labels.str.fullmatch(f"(?i){NUMBER_PATTERN}|true|false").all():
        is_ambiguous |= is_marker
    if is_ambiguous.any():
        markers = format_list(map(repr, series[is_ambiguous].unique()))
        raise DataError(
            f"Column {series.name!r} holds {markers}, which may be a label or may mean a missing "
            f"value. Add {markers} to `missing` for a missing value, or '' for a label."
        )


def _reject_outlying_codes(series: pd.Series[Any], value_labels: Mapping[Label, str]) -> None:
    """Raise for a labelled code, such as 999 "refused", that is detached from the measurements."""
    distinct = np.unique(series.dropna().to_numpy(np.float64))
    is_labelled = np.array([code in value_labels for code in distinct.tolist()], dtype=bool)
    if len(measurements := distinct[~is_labelled]) < 3:
        return
    # A labelled end of a scale adjoins the other values, and 0 is a true value of a count.
    step, low, high = np.diff(measurements).max(), measurements[0], measurements[-1]
    for code in distinct[is_labelled & (distinct != 0)].tolist():
        gap = np.abs(distinct[distinct != code] - code).min()
        is_far = not 2 * low - high <= code <= 2 * high - low and len(measurements) > 10
        if not low < code < high and (gap > step or code < 0 <= low or is_far):
            raise DataError(
                f"Column {series.name!r} holds numbers from {low:g} to {high:g}, and the code "
                f"{code:g} labelled {value_labels[code]!r}. Add the code to `missing` for a "
                "missing value, or '' for a true value."
            )
