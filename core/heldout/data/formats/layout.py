"""Locating the header and the rows of data in a grid of text cells."""

import re
from pathlib import Path

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array
from heldout.data.formats.file import File
from heldout.data.formats.number_formats import normalize_numbers, parse_numbers
from heldout.data.formats.source import FileSource
from heldout.errors import DataError
from heldout.labels import normalize_text

_TAIL_LENGTH = 10
_MIN_TERM_COUNT = 5  # a sum of fewer non-zero terms equals the next value too often by chance
_STATISTIC_PATTERN = (
    r"(?i)((grand |sub-?)?totals?|sum|overall|mean|average|avg|median|sd)\W*(\(.*\))?"
)
_NUMBER_REGEX = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")


@attrs.frozen(eq=False)
class CellGrid:
    """The header and the text cells below it, indexed by 1-based row number in the file."""

    header: list[str]
    cells: pd.DataFrame
    separator: str | None


def find_header(first_rows: list[list[str]], file: File, required_column: str) -> int:
    """Return the index of the header in `first_rows`."""
    if not first_rows or (file.header_row or 0) > len(first_rows):
        raise DataError(f"{Path(file.path).name!r} has no header row.")
    if file.header_row is not None:
        return file.header_row - 1
    if (header_index := find_named_row(first_rows, required_column)) is not None:
        return header_index
    counts = list(map(_count_nonempty, first_rows))
    return next((index for index, count in enumerate(counts) if count > max(counts) / 2), 0)


def find_named_row(first_rows: list[list[str]], required_column: str) -> int | None:
    """Find the header that holds `required_column`. A title or a data row may hold it too."""
    key = normalize_text(required_column).casefold()
    indices = [
        index
        for index, row in enumerate(first_rows)
        if any(normalize_text(cell).casefold() == key for cell in row)
    ]
    if indices and _count_nonempty(first_rows[indices[0]]) > 1:
        indices[1:] = [index for index in indices[1:] if not _has_number(first_rows[index])]
    return max(indices, key=lambda index: measure_width(first_rows[index]), default=None)


def measure_width(row: list[str]) -> int:
    """Return the number of cells up to the last non-empty one."""
    return max((number for number, cell in enumerate(row, start=1) if cell.strip()), default=0)


def extract_table(
    grid: CellGrid, file: File, required_column: str
) -> tuple[pd.DataFrame, FileSource]:
    """Return the rows of data, and a `FileSource` that counts the other rows."""
    cells = pd.DataFrame({key: series.fillna("").str.strip() for key, series in grid.cells.items()})
    cells = cells.set_axis([name.strip() for name in grid.header], axis="columns")
    is_filled = (cells != "").any(axis="columns")
    filled = cells[is_filled]
    table = filled.loc[: file.last_row]
    counts = {"after last_row": len(filled) - len(table)}
    if len(table):
        counts["as blank"] = int((~is_filled.loc[: table.index[-1]]).sum())
    _reject_repeated_header(table, Path(file.path).name)
    if file.last_row is None and len(table) > 2:
        _reject_footer(table, file, grid.separator, required_column)
    return table, FileSource(
        is_untyped=True,
        separator=grid.separator,
        decimal=file.decimal,
        skipped_counts={reason: count for reason, count in counts.items() if count},
    )


def _reject_repeated_header(table: pd.DataFrame, file_name: str) -> None:
    """Raise for a row that holds most of the column names, as where two files were joined."""
    names = {name.lower() for name in table.columns if name}
    if len(names) < 2:
        return
    last_named = table.iloc[:, measure_width(table.columns.tolist()) - 1]
    for row, *cells in table[last_named.str.lower().isin(names)].itertuples(name=None):
        if len(names.intersection(map(str.lower, cells))) > len(names) / 2:
            raise DataError(
                f"Row {row} of {file_name!r} repeats the header. Remove that row or, if it starts "
                f"another table, set `last_row` to {row - 1}."
            )


def _reject_footer(table: pd.DataFrame, file: File, separator: str | None, column: str) -> None:
    rows = _find_footer_rows(table)
    for name, cells in table.items():
        if normalize_text(name).casefold() == normalize_text(column).casefold():
            values = parse_numbers(normalize_numbers(cells, file.decimal, separator))
            rows += _find_summary_rows(table, values)
    if rows:
        raise DataError(
            f"Row {min(rows)} of {Path(file.path).name!r} looks like a total or a note. Remove the "
            f"row, or set `last_row` to the last row of data ({table.index[-1]} keeps every row)."
        )


def _find_footer_rows(table: pd.DataFrame) -> list[int]:
    """Return the final rows that name a statistic, or hold only text that no other row has."""
    rows = []
    for row, *cells in table.tail(_TAIL_LENGTH).itertuples(name=None):
        is_note = "" in cells and not _has_number(cells)
        is_unique = (
            (table.iloc[:, index] == cell).sum() == 1
            for index, cell in enumerate(cells)
            if cell and (is_note or re.fullmatch(_STATISTIC_PATTERN, cell))
        )
        if (all if is_note else any)(is_unique):
            rows.append(row)
    return rows


def _find_summary_rows(table: pd.DataFrame, values: Array) -> list[int]:
    """Return the rows that hold the sum of the `values` above, or an unlabelled final mean."""
    is_present = np.isfinite(values)
    if is_present.sum() < 3:
        return []
    table, values = table[is_present], values[is_present]
    above, below = values[:-1], values[1:]
    is_sum = np.isclose(below, above.cumsum(), rtol=1e-3, atol=0)
    is_sum &= np.abs(below) > np.maximum.accumulate(np.abs(above))
    is_sum &= (above != 0).cumsum() >= _MIN_TERM_COUNT
    rows = [
        row
        for row in table.index[1:][is_sum]
        if row == table.index[-1] or table.loc[row].str.contains("(?i)total|sum").any()
    ]
    is_mean = abs(values[-1] - above.mean()) < above.std() / 20
    if is_mean and (table.iloc[:-1, (table.iloc[-1] == "").to_numpy()] != "").all().any():
        rows.append(table.index[-1])
    return rows


def _count_nonempty(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _has_number(row: list[str]) -> bool:
    return any(_NUMBER_REGEX.fullmatch(cell.strip()) for cell in row)
