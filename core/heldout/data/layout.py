"""Locating the header and the rows of data in a grid of text cells."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import pandas as pd

from heldout.data.labels import normalize_text
from heldout.data.source import FileSource
from heldout.data.summary_rows import find_summary_rows
from heldout.errors import DataError

if TYPE_CHECKING:
    from heldout.data.files import File

MAX_HEADER_ROW = 50
_MAX_FOOTER_LENGTH = 50
_HORIZONTAL_RULE_PATTERN = "[-=_*~`\u2013\u2014\u2500 ]{3,}"  # a lone "-", or "+++", can be a value
_NUMBER_REGEX = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")


@attrs.frozen(eq=False)
class Grid:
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


def extract_table(grid: Grid, file: File, required_column: str) -> tuple[pd.DataFrame, FileSource]:
    """Return the rows of data, and a `FileSource` that counts the other rows."""
    cells = pd.DataFrame({key: series.fillna("").str.strip() for key, series in grid.cells.items()})
    cells = cells.set_axis([name.strip() for name in grid.header], axis="columns")
    is_filled = (cells != "").any(axis="columns")
    filled = cells[is_filled]
    table = filled.loc[: file.last_row]
    counts = {"after last_row": len(filled) - len(table)}
    if len(table):
        counts["as blank"] = int((~is_filled.loc[: table.index[-1]]).sum())
        last_row = table.iloc[-1]
        if last_row[last_row != ""].str.fullmatch(_HORIZONTAL_RULE_PATTERN).all():
            table, counts["as a horizontal rule"] = table.iloc[:-1], 1
    _reject_repeated_header(table, Path(file.path).name)
    summary_rows = find_summary_rows(table, file, grid.separator, required_column)
    table, counts["as a summary"] = table.drop(index=summary_rows), len(summary_rows)
    footer_length = _measure_footer(table) if file.last_row is None else 0
    return table, FileSource(
        is_untyped=True,
        separator=grid.separator,
        decimal=file.decimal,
        skipped_counts={reason: count for reason, count in counts.items() if count},
        footer_length=footer_length,
        last_data_row=int(table.index[-footer_length - 1]) if footer_length else 0,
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


def _measure_footer(table: pd.DataFrame) -> int:
    """Count the final rows without numbers that have one cell each, or follow a blank row."""
    tail, length, is_sparse = table.tail(_MAX_FOOTER_LENGTH), 0, table.shape[1] > 1
    rows = tail.to_numpy().tolist()
    for index in range(len(rows) - 1, 0, -1):
        if _has_number(rows[index]):
            break
        is_sparse &= _count_nonempty(rows[index]) == 1
        if is_sparse or tail.index[index] - tail.index[index - 1] > 1:
            length = len(rows) - index
    return length if length < len(table) / 2 else 0


def _count_nonempty(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _has_number(row: list[str]) -> bool:
    return any(_NUMBER_REGEX.fullmatch(cell.strip()) for cell in row)
