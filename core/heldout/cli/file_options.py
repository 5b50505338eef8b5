"""The options for reading a table, for the commands that apply a saved fit."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from heldout.cli.common import Names, split_list
from heldout.data.formats.file import File
from heldout.data.formats.source import ALL_COLUMNS


def _make_option(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Reading the file", show_default=False)


# These are not `type` statements, through which typer does not read the annotations.
DataFile = Annotated[Path, typer.Argument(help="CSV, TSV, Excel, Parquet, Stata, SPSS or SAS.")]
Separator = Annotated[str | None, _make_option("The delimiter, or tab.")]
DecimalMark = Annotated[str | None, _make_option("The decimal mark: . or ,")]
Encoding = Annotated[str | None, _make_option("Text encoding, such as cp1250.")]
HeaderRow = Annotated[int | None, _make_option("The header row, from 1.")]
Sheet = Annotated[str | None, _make_option("The sheet of a workbook.")]
MissingCodes = Annotated[
    list[str] | None, _make_option("Missing-value codes, as NA,-99; for one column, age=99.")
]
LastRow = Annotated[int | None, _make_option("The last row of data, from 1.")]
Quote = Annotated[str | None, _make_option("The quotation mark; '' for none.")]


def build_file(
    path: Path, separator: str | None, missing: list[str] | None, **options: Any
) -> File:
    """Return the `File` that the options describe."""
    separator = "\t" if separator == "tab" else separator
    return File(path, separator=separator, missing=_parse_missing(missing), **options)


def _parse_missing(arguments: Names) -> dict[str, list[str]] | None:
    """Group markers by column: COLUMN=MARKER is for one column, and any other for all."""
    markers: dict[str, list[str]] = {}
    for text in split_list(arguments) or ():
        match = re.fullmatch(r"(.*[^<>=])=(.*)", text)  # "<=5" is a marker
        column, marker = match.groups() if match else (ALL_COLUMNS, text)
        markers.setdefault(column.strip(), []).append(marker)
    return markers or None
