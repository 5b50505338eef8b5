"""Reading a workbook's sheet into a grid of text cells."""

import datetime
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
lazy import python_calamine

from heldout.data.formats.file import MAX_HEADER_ROW, File
from heldout.data.formats.layout import CellGrid, find_header, find_named_row
from heldout.data.formats.source import UNCALCULATED
from heldout.errors import DataError, format_list


def read_workbook(path: Path, file: File, required_column: str) -> CellGrid:
    """Read the sheet that `file` names, or else the one that has `required_column`."""
    # pandas.read_excel would turn error cells into missing values.
    with path.open("rb") as stream, python_calamine.load_workbook(stream) as workbook:
        sheets = {
            sheet.name: _read_sheet(
                workbook.get_sheet_by_name(sheet.name, load_merged_cells=False), file.decimal or "."
            )
            for sheet in workbook.sheets_metadata
            if sheet.typ == python_calamine.SheetTypeEnum.WorkSheet
        }
    previews = {name: rows[:MAX_HEADER_ROW] for name, rows in sheets.items()}
    names = [name for name in sheets if find_named_row(previews[name], required_column) is not None]
    names = _exclude_codebooks({name: previews[name] for name in names}, required_column)
    if file.sheet is not None:
        names = [name for name in sheets if name == file.sheet]
    elif not names:
        names = list(sheets)[:1]
    if len(names) != 1:
        raise DataError(
            f"Set `sheet` to one of the sheets of {path.name!r}: {format_list(map(repr, sheets))}."
        )
    rows = sheets[names[0]]
    header = find_header(previews[names[0]], file, required_column)
    for row, column in _find_uncalculated_cells(path, names[0]):
        rows += ([] for _ in range(row + 1 - len(rows)))
        rows[row] += [""] * (column + 1 - len(rows[row]))
        rows[row][column] = UNCALCULATED
    cells = pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype=str).fillna("")
    return CellGrid(cells.iloc[header].tolist(), cells.iloc[header + 1 :], separator=None)


def _exclude_codebooks(sheets: dict[str, list[list[str]]], required_column: str) -> list[str]:
    """Return the sheets other than those with a column that lists most of another's header."""
    headers = {
        name: {*rows[find_named_row(rows, required_column) or 0][:MAX_HEADER_ROW]} - {""}
        for name, rows in sheets.items()
    }
    return [
        name
        for name, rows in sheets.items()
        if not any(
            len(header.intersection(column)) > max(len(header) / 2, 1)
            for column in zip(*rows, strict=False)
            for other, header in headers.items()
            if other != name
        )
    ] or list(sheets)


def _read_sheet(sheet: python_calamine.CalamineSheet, decimal: str) -> list[list[str]]:
    """Format cells as text. Numeric cells get the decimal mark that text cells are read with."""

    def format_cell(cell: object) -> str:
        if isinstance(cell, float):
            return str(int(cell) if cell.is_integer() else cell).replace(".", decimal)
        if isinstance(cell, python_calamine.CellError):
            return cell.value
        return str(cell).removesuffix(" 00:00:00" if isinstance(cell, datetime.date) else "")

    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    return [list(map(format_cell, row)) for row in rows]


def _find_uncalculated_cells(path: Path, sheet_name: str) -> Iterator[tuple[int, int]]:
    """Yield the row and column index of each formula without a value. calamine omits them."""
    if path.suffix.lower() not in (".xlsx", ".xlsm") or not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        sheet = next(sheet for sheet in sheets if sheet.get("name") == sheet_name)
        link_id = next(value for key, value in sheet.items() if key.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == link_id)
        xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if not re.search(rb"[<:]f[ >]", xml):
        return
    for cell in ElementTree.fromstring(xml).iterfind(".//{*}c[{*}f]"):
        value = cell.findtext("{*}v")
        if value is None or (value == "" and cell.get("t") != "str"):
            letters, column = cell.attrib["r"].rstrip("0123456789"), 0
            for letter in letters:
                column = 26 * column + ord(letter) - ord("A") + 1
            yield int(cell.attrib["r"].removeprefix(letters)) - 1, column - 1
