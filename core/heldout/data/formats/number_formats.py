"""Decimal marks and thousands separators in one column of text."""

import numpy as np
import pandas as pd

from heldout.arrays import Array
from heldout.errors import DataError
from heldout.labels import MISSING_MARKERS, NUMBER_PATTERN

_GROUP_SEPARATORS = {",": "[. '\u00a0\u202f]", ".": "[, '\u00a0\u202f]"}
_NUMBER_PATTERNS = {
    mark: rf"[+-]?((\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d+)?"
    rf"|[1-9]\d{{0,2}}({separator}\d{{3}})+([{mark}]\d+)?)"
    for mark, separator in _GROUP_SEPARATORS.items()
}


def normalize_numbers(
    text: pd.Series[str], decimal: str | None, separator: str | None
) -> pd.Series[str]:
    """Rewrite a numeric column as 1234.5. Other columns are returned unchanged.

    Args:
        text: The cells of one column.
        decimal: The decimal mark, or None to infer it from this column.
        separator: The file's delimiter, or None for a workbook.

    Raises:
        DataError: If both decimal marks are plausible, and give different numbers.
    """
    is_valid = {mark: text.str.fullmatch(pattern) for mark, pattern in _NUMBER_PATTERNS.items()}
    is_number = is_valid[","] | is_valid["."]
    others = text[~is_number].dropna().str.lower()
    if is_number.sum() <= (~others.isin({"", *MISSING_MARKERS})).sum():
        return text
    marks = [mark for mark in is_valid if is_valid[mark].equals(is_number)]
    if decimal is None and len(marks) == 2:
        decimal = _choose_mark(text[is_number], separator)
    elif decimal is None:
        decimal = "," if marks == [","] and separator not in (",", None) else "."
    if decimal not in marks:  # parsing the column as numbers then names `decimal`, if it must
        return text
    numbers = text.str.replace(_GROUP_SEPARATORS[decimal], "", regex=True).str.replace(",", ".")
    return text.mask(is_number, numbers)


def parse_numbers(text: pd.Series[str]) -> Array:
    """Return normalized cells as floats, NaN where a cell is not a number."""
    numbers = text.where(text.str.fullmatch(NUMBER_PATTERN)).str.removeprefix("+")
    return np.asarray(numbers.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan))


def _choose_mark(numbers: pd.Series[str], separator: str | None) -> str:
    """Return the delimiter's conventional mark, for cells such as 1.250 that either mark reads."""
    conventional = "," if separator == ";" else "."
    marked = numbers[numbers.str.contains("[.,]")]
    if marked.empty:
        return conventional
    # 950 beside 1.250 suggests grouping, except in the formats whose mark is always a point.
    suggests_grouping = separator not in (",", None) and numbers.str.fullmatch(r"-?\d{3}").any()
    if suggests_grouping or not marked.str.contains(conventional, regex=False).all():
        raise DataError(
            f"Column {numbers.name!r} has numbers such as {marked.iloc[0]!r}, whose mark may be a "
            "decimal mark or a thousands separator. Set `decimal` to '.' or ','."
        )
    return conventional
