"""A path with reader options."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal

import attrs

from heldout.errors import SettingsError

type Markers = str | float | Sequence[str | float]

MAX_HEADER_ROW = 50


@attrs.frozen
class File:
    """A file path with reader options, for files whose layout cannot be inferred.

    The suffix selects the format: Excel, Parquet, Stata, SPSS, SAS, and otherwise delimited text.

    Attributes:
        path: The file's location. A leading `~` is expanded.
        separator: The cell delimiter. By default a comma, semicolon, tab, vertical bar or space.
        decimal: "." or ",". By default inferred from each column's numbers.
        encoding: The text encoding. By default UTF-8, UTF-16 or Windows-1252.
        header_row: The 1-based row of column names. By default found by the outcome's name.
        sheet: A workbook's sheet name. By default the sheet that has the outcome's name.
        missing: Missing-value markers, such as ["NA", -99], or a mapping from a column's name to
            its markers, in which "*" is every column. With [] or "", "NA" is a label.
        last_row: The 1-based number of the last row of data, in a workbook or a text file.
        quote: The quotation character of a text file, by default '"'; or "" for none.

    Raises:
        SettingsError: If `decimal` is not "." or ",", `separator` is not one character, `quote`
            is several, `header_row` is outside 1 to 50, or `last_row` is not after the header.
    """

    path: str | os.PathLike[str]
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    missing: Markers | Mapping[str, Markers] | None = None
    last_row: int | None = None
    quote: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise SettingsError(f"`decimal` must be '.' or ','; got {self.decimal!r}.")
        if self.separator is not None and len(self.separator) != 1:
            raise SettingsError(f"`separator` must be one character; got {self.separator!r}.")
        if self.header_row is not None and not 1 <= self.header_row <= MAX_HEADER_ROW:
            raise SettingsError(
                f"`header_row` must be from 1 to {MAX_HEADER_ROW}; got {self.header_row}."
            )
        if self.last_row is not None and self.last_row <= (self.header_row or 1):
            raise SettingsError(f"`last_row` must be after the header row; got {self.last_row}.")
        if len(self.quote or "") > 1:
            raise SettingsError(f"`quote` must be one character, or ''; got {self.quote!r}.")
