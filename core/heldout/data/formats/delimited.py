"""Reading delimited text into a grid of text cells."""

import csv
import io
import itertools
import re
from pathlib import Path
from typing import Any

import pandas as pd
lazy import charset_normalizer
lazy import pyarrow

from heldout.data.formats.file import MAX_HEADER_ROW, File
from heldout.data.formats.layout import CellGrid, find_header, find_named_row, measure_width
from heldout.errors import DataError, format_list

_SEPARATORS = (",", ";", "\t", "|", " ")
_PREVIEW_LENGTH = 2**22


def read_delimited(path: Path, file: File, required_column: str) -> CellGrid:
    """Split a text file into its header and the cells below it."""
    text = _read_text(path, file.encoding)
    separator = file.separator or _choose_separator(text, file, required_column)
    dialect = _choose_dialect(text, separator, file)
    first_rows, row_offsets = _parse_first_rows(text, dialect)
    header_index = find_header(first_rows, file, required_column)
    header, body = first_rows[header_index], text[row_offsets[header_index] :]
    try:
        cells = _parse_cells(body, dialect, max(map(len, first_rows[header_index:])) + 1)
    except pd.errors.ParserError as error:
        raise DataError(
            f"Cannot split the rows below the header of {path.name!r}: {str(error).strip()}. Set "
            "`separator` or, if quotation marks are ordinary characters, set `quote` to ''."
        ) from error
    cells.index += header_index + 2
    data = cells.loc[: file.last_row]
    if (is_too_long := (data.iloc[:, len(header) :] != "").any(axis="columns")).any():
        raise DataError(
            f"Row {is_too_long.idxmax()} of {path.name!r} has more cells than the header's "
            f"{len(header)}. Quote cells that hold {separator!r}, or set `separator`, `header_row` "
            "or `last_row`. In R's write.table, pass row.names = FALSE."
        )
    if file.quote is None and '"' in body:
        _reject_merged_rows(data.iloc[:, : len(header)], separator, path)
    if separator == " " and dialect["skipinitialspace"]:
        _reject_short_rows(data.iloc[:, : measure_width(header)], path)
    return CellGrid(header, cells.iloc[:, : len(header)], separator)


def _read_text(path: Path, encoding: str | None) -> str:
    raw = pyarrow.input_stream(str(path)).read()
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_bytes(
        raw, cp_isolation=encodings, threshold=10, preemptive_behaviour=False
    ).best()
    if decoded is None or "\0" in str(decoded):
        raise DataError(f"{path.name!r} is not text in {format_list(encodings)}. Set `encoding`.")
    if not str(decoded).strip():
        raise DataError(f"{path.name!r} is empty.")
    return str(decoded).removeprefix("\ufeff")


def _choose_separator(text: str, file: File, required_column: str) -> str:
    """Prefer a separator that yields `required_column`. Titles hold spaces, so a space is last."""

    def score_separator(separator: str) -> tuple[bool, bool, int]:
        rows = _parse_first_rows(text, _choose_dialect(text, separator, file))[0]
        is_named = find_named_row(rows, required_column) is not None
        return (
            is_named,
            separator != " ",
            measure_width(rows[find_header(rows, file, required_column)]),
        )

    return max(_SEPARATORS, key=score_separator)


def _choose_dialect(text: str, separator: str, file: File) -> dict[str, Any]:
    """Runs of spaces are padding, unless single spaces already give every row the same length."""
    quoting = csv.QUOTE_NONE if file.quote == "" else csv.QUOTE_MINIMAL
    dialect = {"delimiter": separator, "quotechar": file.quote or '"', "quoting": quoting}
    if separator == " ":
        rows = [row for row in _parse_first_rows(text, dialect)[0] if row]
        if len(set(map(len, rows))) == 1 and all(rows[0][1:]):
            return dialect | {"skipinitialspace": False}
    return dialect | {"skipinitialspace": True}


def _parse_first_rows(text: str, dialect: dict[str, Any]) -> tuple[list[list[str]], list[int]]:
    """Return the cells of the first rows, and each row's end offset in `text`."""
    stream = io.StringIO(text[:_PREVIEW_LENGTH], newline="")
    reader = csv.reader(iter(stream.readline, ""), **dialect)
    records = []
    try:
        for row in itertools.islice(reader, MAX_HEADER_ROW):
            records.append((row, stream.tell()))
    except csv.Error:  # a cell above csv.field_size_limit ends the preview; pandas has no limit
        pass
    return [row for row, _ in records], [end for _, end in records]


def _parse_cells(body: str, dialect: dict[str, Any], column_count: int) -> pd.DataFrame:
    # A first row of full width stops pandas from truncating or rejecting ragged rows.
    first_row = dialect["delimiter"].join("x" * column_count)
    cells: pd.DataFrame = pd.read_csv(
        io.BytesIO(f"{first_row}\n{body}".encode()),
        header=None,
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        **dialect,
    )
    return cells.iloc[1:].reset_index(drop=True)


def _reject_merged_rows(cells: pd.DataFrame, separator: str, path: Path) -> None:
    """Raise if a multi-line cell has the separators of a whole row, as between two stray quotes."""
    for _, series in cells.items():
        counts = series[series.str.contains("[\r\n]")].str.count(re.escape(separator))
        if (is_merged := counts >= cells.shape[1] - 1).any():
            raise DataError(
                f"A quotation mark in row {is_merged.idxmax()} of {path.name!r} opens a cell that "
                "encloses the following rows. Set `quote` to '' if quotation marks are ordinary "
                "characters, or to '\"' if the cell is meant to span lines."
            )


def _reject_short_rows(cells: pd.DataFrame, path: Path) -> None:
    if (is_short := (cells.iloc[:, -1] == "") & (cells.iloc[:, 0] != "")).any():
        raise DataError(
            f"Row {is_short.idxmax()} of {path.name!r} has fewer cells than the header, and spaces "
            "do not show which is empty. Write NA in empty cells."
        )
