"""The rules by which a column that nobody named is not a predictor. None reads the outcome."""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd

from heldout.arrays import Array, Index
from heldout.data.cells import (
    ColumnValues,
    factorize_cells,
    is_date_text,
    is_formatted_number,
    read_labels,
    read_values,
)
from heldout.errors import DataError

IDENTIFIER, REPEATED_IDENTIFIER = "an identifier", "an identifier that repeats"

# These match a name's words in lower case, joined by spaces.
_UNIT = "(patient|pat|pt|subject|subj|sub|person|participant|respondent|case|record|sample)"
_IDENTIFIER_NAME = re.compile(
    r"(.* )?(id|identifier|uuid|guid|mrn|seqn|eid|[prs]id|usubjid|id(no|nr|num|code))( .*)?"
    rf"|({_UNIT}|study|user|row|hh|household|family|customer)id|{_UNIT} ?(no|nr|num|number)"
)
_UNIT_NAME = re.compile(_UNIT)
_ROW_NAME = re.compile(r"unnamed( \d+)*|index|level 0|obs|rows?|row ?(names?|num|number)|")
_DATE_NAME = re.compile(r"(.* )?(date|datetime|timestamp|dob)( .*)?")
# A column that is called "subject" or "date" and has fewer values may be a real factor.
_MIN_NAMED_VALUE_COUNT = 10
# Fewer consecutive integers may be a grid of ages or years.
_MIN_SERIAL_COUNT = 150
_MAX_LABEL_COUNT, _MAX_RARE_LABEL_COUNT, _MIN_MEDIAN_LABEL_ROWS = 100, 20, 5


def find_exclusion_reason(series: pd.Series[Any]) -> str | None:
    """Return what the column is, if it cannot be a predictor unless the user says so."""
    try:
        codes, distinct = factorize_cells(series)
    except DataError:
        return "nested values"
    if (codes < 0).all():
        return "empty"
    if series.dtype.kind in "mM" or isinstance(distinct[0], datetime.date | datetime.timedelta):
        return "dates or durations"
    cells, is_readable = _read_cells(series)
    values, counts = np.unique_counts(cells.values[~np.isnan(cells.values)])
    if len(values) < 2:
        return "constant" if len(values) else "empty"
    words = _split_words(str(series.name))
    if cells.levels is not None:
        labels = [cells.get_label(value) for value in values]
        texts = {k: int(n) for k, n in zip(labels, counts, strict=True) if isinstance(k, str)}
        if 2 * sum(count for text, count in texts.items() if is_date_text(text)) > counts.sum():
            return "dates or durations"
        # A number such as "1,200" is not text: it is a fault that the user can correct.
        text_counts = [count for text, count in texts.items() if not is_formatted_number(text)]
        if not is_readable and 2 * sum(text_counts) <= counts.sum():  # the read error has the cause
            return _match_identifier(words, counts)
        return _match_identifier(words, counts) or _match_free_text(
            text_counts, len(texts), int(counts.sum())
        )
    if (values % 1 != 0).any():
        return None
    return _match_identifier(words, counts) or _match_integers(words, values, counts)


def _read_cells(series: pd.Series[Any]) -> tuple[ColumnValues, bool]:
    """Return the parsed cells, and whether `read_values` accepts them."""
    try:
        return read_values(series), True
    except DataError:  # if no rule applies, reading it as a predictor reports the fault
        return read_labels(series), False


def _split_words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def _match_identifier(words: str, counts: Index) -> str | None:
    is_unique = counts.max() == 1
    if len(counts) > 2 and (
        _IDENTIFIER_NAME.fullmatch(words)
        or (_UNIT_NAME.fullmatch(words) and len(counts) >= _MIN_NAMED_VALUE_COUNT)
        or (_ROW_NAME.fullmatch(words) and (is_unique or words.startswith("unnamed")))
    ):
        return IDENTIFIER if is_unique else REPEATED_IDENTIFIER
    return None


def _match_integers(words: str, values: Array, counts: Index) -> str | None:
    is_consecutive = counts.max() == 1 and np.ptp(values) == len(values) - 1
    if is_consecutive and len(values) >= (
        _MIN_NAMED_VALUE_COUNT if values[0] in (0, 1) else _MIN_SERIAL_COUNT
    ):
        return "a row number"
    if len(values) < _MIN_NAMED_VALUE_COUNT:
        return None
    is_date = _DATE_NAME.fullmatch(words) or (
        1900_00_00 < values[0] < values[-1] < 2100_00_00
        and pd.to_datetime(values.astype(int).astype(str), format="%Y%m%d", errors="coerce")
        .notna()
        .all()
    )
    return "dates or durations" if is_date else None


def _match_free_text(counts: list[int], label_count: int, row_count: int) -> str | None:
    """`counts` has the row count of each label that is not a number."""
    if len(counts) > max(row_count / 2, 2):
        return f"free text or names, with {label_count:,} distinct values"
    is_rare = len(counts) > _MAX_RARE_LABEL_COUNT and np.median(counts) < _MIN_MEDIAN_LABEL_ROWS
    if is_rare or len(counts) > _MAX_LABEL_COUNT:
        return f"many {'rare ' * bool(is_rare)}levels: merge them, or list it in `categorical`"
    return None
