"""Readers for delimited text, workbooks, Parquet and statistical packages' files."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs
import numpy as np
import pandas as pd
lazy import pyarrow
lazy import pyarrow.dataset as arrow_dataset
lazy import pyreadstat

from heldout.data.delimited import read_delimited
from heldout.data.layout import MAX_HEADER_ROW, extract_table
from heldout.data.source import ALL_COLUMNS, SOURCE_KEY, FileSource
from heldout.data.workbooks import read_workbook
from heldout.errors import DataError, HeldoutError, SettingsError, describe_error, format_suggestion

type Markers = str | float | Sequence[str | float]

_PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_STATISTICAL_FORMATS = {
    ".dta": "dta",
    ".sav": "sav",
    ".zsav": "sav",
    ".xpt": "xport",
    ".sas7bdat": "sas7bdat",
}
_UNSUPPORTED_FORMATS = {
    **dict.fromkeys((".rds", ".rda", ".rdata"), "R data"),
    **dict.fromkeys((".feather", ".arrow"), "Arrow IPC"),
    **dict.fromkeys((".pkl", ".pickle"), "pickle"),
    **dict.fromkeys((".json", ".jsonl"), "JSON"),
    **dict.fromkeys((".h5", ".hdf5"), "HDF5"),
    ".mat": "MATLAB",
    ".por": "SPSS portable",
    ".zip": "ZIP",
}
_XPORT_MEMBER_HEADER = b"HEADER RECORD*******MEMB"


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


def read_file(file: File, required_column: str) -> pd.DataFrame:
    """Read `file` into a frame of uninterpreted cells, with its `FileSource` in `attrs`.

    The name `required_column` identifies the header row.
    """
    path = Path(file.path).expanduser()
    if not path.exists():
        hint = format_suggestion(path.name, (sibling.name for sibling in path.parent.glob("*")))
        raise DataError(f"There is no file {str(path)!r}.{hint}")
    try:
        frame, source = _read_by_suffix(path, file, required_column)
    except HeldoutError:
        raise
    except Exception as error:  # the reader libraries share no exception type
        # readstat's error is known only by its text.
        is_encoding = isinstance(error, UnicodeError) or "encoding" in str(error)
        hint = " Set `encoding`, such as 'utf-8' or 'cp1252'." if is_encoding else ""
        raise DataError(f"Cannot read {str(path)!r}: {describe_error(error)}.{hint}") from error
    frame.attrs = {SOURCE_KEY: attrs.evolve(source, missing=_group_markers(file.missing))}
    return frame


def convert_arrow_table(table: Any) -> pd.DataFrame:
    """Convert to pandas. A 64-bit integer column with nulls would lose digits as float64."""
    dtypes = {pyarrow.int64(): pd.Int64Dtype(), pyarrow.uint64(): pd.UInt64Dtype()}
    frame: pd.DataFrame = table.to_pandas(types_mapper=dtypes.get)
    return frame


def _read_by_suffix(
    path: Path, file: File, required_column: str
) -> tuple[pd.DataFrame, FileSource]:
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_FORMATS:
        raise DataError(
            f"{path.name!r} is in the {_UNSUPPORTED_FORMATS[suffix]} format ({suffix}), which is "
            "not supported. Export the table as CSV or Parquet."
        )
    is_parquet = suffix in _PARQUET_SUFFIXES or path.is_dir()
    if (is_parquet or suffix in _STATISTICAL_FORMATS) and file.last_row is not None:
        raise SettingsError(f"`last_row` is for workbooks and text files; got {path.name!r}.")
    if is_parquet:
        dataset = arrow_dataset.dataset(path, format="parquet", partitioning="hive")
        return convert_arrow_table(dataset.to_table()), FileSource()
    if suffix in _STATISTICAL_FORMATS:
        return _read_statistical(path, file, _STATISTICAL_FORMATS[suffix])
    read_grid = read_workbook if suffix in _WORKBOOK_SUFFIXES else read_delimited
    return extract_table(read_grid(path, file, required_column), file, required_column)


def _group_markers(missing: Markers | Mapping[str, Markers] | None) -> dict[str, list[Any]]:
    """Return the markers by column. An empty list becomes [""], which has the same meaning."""
    if missing is None:
        return {}
    groups: dict[str, list[Any]] = {}
    for name, markers in (
        missing if isinstance(missing, Mapping) else {ALL_COLUMNS: missing}
    ).items():
        is_collection = isinstance(markers, Iterable) and not isinstance(markers, str)
        groups[str(name)] = (list(markers) if is_collection else [markers]) or [""]  # type: ignore[arg-type]
    return groups


def _read_statistical(path: Path, file: File, file_format: str) -> tuple[pd.DataFrame, FileSource]:
    # readstat would decode the next member's headers as rows of the first.
    if file_format == "xport" and (count := path.read_bytes().count(_XPORT_MEMBER_HEADER)) > 1:
        raise DataError(f"{path.name!r} holds {count} data sets. Export one data set to a file.")
    frame, metadata = getattr(pyreadstat, f"read_{file_format}")(str(path), encoding=file.encoding)
    frame = frame.infer_objects()  # an integer column with missing values arrives as objects
    for name, storage_type in metadata.readstat_variable_types.items():
        if storage_type == "float" and frame[name].dtype.kind == "f":
            frame[name] = frame[name].astype(np.float32)
    return frame, FileSource(value_labels=metadata.variable_value_labels)
