"""Readers for delimited text, workbooks, Parquet and statistical packages' files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd
lazy import pyarrow
lazy import pyarrow.dataset as arrow_dataset
lazy import pyreadstat

from heldout.data.formats.delimited import read_delimited
from heldout.data.formats.file import File, Markers
from heldout.data.formats.layout import extract_table
from heldout.data.formats.source import ALL_COLUMNS, SOURCE_KEY, FileSource
from heldout.data.formats.workbooks import read_workbook
from heldout.errors import DataError, HeldoutError, SettingsError, describe_error, format_suggestion
from heldout.progress import show_progress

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


def read_file(file: File, required_column: str) -> pd.DataFrame:
    """Read `file` into a frame of uninterpreted cells, with its `FileSource` in `attrs`.

    The name `required_column` identifies the header row.
    """
    path = Path(file.path).expanduser()
    if not path.exists():
        hint = format_suggestion(path.name, (sibling.name for sibling in path.parent.glob("*")))
        raise DataError(f"There is no file {str(path)!r}.{hint}")
    try:
        with show_progress(f"Reading {path.name}"):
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
