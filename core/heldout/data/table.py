"""Conversion of frames, Arrow tables and files to a pandas frame, and column lookup."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any, Protocol

import attrs
import pandas as pd
lazy import pyarrow

from heldout.data.formats.file import File
from heldout.data.formats.readers import convert_arrow_table, read_file
from heldout.data.formats.source import ALL_COLUMNS, SOURCE_KEY, FileSource
from heldout.errors import DataError, format_list, format_suggestion
from heldout.labels import normalize_text


class ArrowTable(Protocol):
    """A polars frame, a pyarrow table, or any object with the Arrow C stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


type Records = Mapping[str, Any] | Sequence[Mapping[str, Any]]
type Table = pd.DataFrame | str | os.PathLike[str] | File | ArrowTable | Records


def read_table(data: Table, required_column: str) -> pd.DataFrame:
    """Convert `data` to a pandas frame with string column names and a range index.

    The name `required_column` identifies a file's header row.
    """
    if isinstance(data, str) and re.match(r'[\s\[]*{\s*"', data):
        raise DataError(
            "The data are JSON text, and a string must be a path. Pass json.loads(text)."
        )
    if isinstance(data, pd.Series) and data.index.inferred_type == "string":  # one row of a frame
        data = data.to_frame().T.infer_objects().rename_axis(None)
    if isinstance(data, str | os.PathLike | File):
        data = read_file(data if isinstance(data, File) else File(data), required_column)
    elif isinstance(data, Mapping | list | tuple):
        data = _convert_records(data)
    elif not isinstance(data, pd.DataFrame):
        if not hasattr(data, "__arrow_c_stream__") or isinstance(data, pd.Series):
            raise DataError(
                "The data must be a pandas frame, a polars or pyarrow table, a path, a dict or a "
                f"list of dicts; got {type(data).__name__}."
            )
        data = convert_arrow_table(pyarrow.table(data))
    if len(data) == 0:
        raise DataError("The table has no rows.")
    frame = data.set_axis([str(name).strip() for name in data.columns], axis="columns")
    frame = frame.reset_index(drop=True)
    for level, name in enumerate(data.index.names):
        if name is not None and str(name) not in frame.columns:
            frame[str(name)] = data.index.get_level_values(level).array
    if (source := get_source(frame)) is not None:
        missing: dict[str, list[Any]] = {}
        for key, markers in source.missing.items():
            column = key if key == ALL_COLUMNS else find_column(frame, key)
            missing.setdefault(column, []).extend(markers)
        frame.attrs[SOURCE_KEY] = attrs.evolve(source, missing=missing)
    return frame


def _convert_records(data: Mapping[str, Any] | Sequence[Any]) -> pd.DataFrame:
    """Convert a list of rows, or a dict of columns, in which a scalar stands for every row."""
    if not isinstance(data, Mapping):
        for index, record in enumerate(data):
            if not isinstance(record, Mapping):
                raise DataError(
                    "Each item of a list of rows must be a dict of column names and values; item "
                    f"{index} is of type {type(record).__name__}."
                )
        return pd.DataFrame(list(map(dict, data)))
    is_one_row = not any(map(pd.api.types.is_list_like, data.values()))
    try:
        return pd.DataFrame([dict(data)] if is_one_row else dict(data))
    except (TypeError, ValueError) as error:
        lengths = format_list(
            f"{name!r} has {len(cells):,}"
            for name, cells in data.items()
            if isinstance(cells, Sized) and not isinstance(cells, str)
        )
        raise DataError(
            "Each value of a dict must be one cell, or a flat list with one cell for each row; "
            f"{lengths}. {error}."
        ) from error


def get_source(frame: pd.DataFrame) -> FileSource | None:
    """Return the description of the file that `frame` was read from, if there is one."""
    return frame.attrs.get(SOURCE_KEY)


@attrs.define
class ColumnNames:
    """Gives each column of `frame` one name in a run: the user's first spelling of it."""

    frame: pd.DataFrame
    _spellings: dict[tuple[str, ...], str] = attrs.field(factory=dict)

    def resolve(self, name: str) -> str:
        """Return the run's name for a column. An unknown name is returned as it is."""
        matches = tuple(_find_matching_columns(self.frame, name))
        return self._spellings.setdefault(matches, name.strip()) if matches else name

    def resolve_all(self, names: Iterable[str]) -> list[str]:
        return [self.resolve(name) for name in names]


def has_column(frame: pd.DataFrame, name: str) -> bool:
    return bool(_find_matching_columns(frame, name))


def get_column(frame: pd.DataFrame, name: str, *, allow_ambiguous: bool = False) -> pd.Series[Any]:
    """Return the unique column called `name`, falling back to a case-insensitive match.

    `allow_ambiguous` accepts a label such as "NA" that may denote a missing value. It is for
    columns whose labels appear in the output.
    """
    series = frame[find_column(frame, name)]
    if (source := get_source(frame)) is not None:
        series = source.interpret_column(series, allow_ambiguous)
    return series.rename(name.strip())


def find_column(frame: pd.DataFrame, name: str) -> str:
    matches = _find_matching_columns(frame, name)
    if not matches:
        hint = format_suggestion(name, frame.columns)
        hint = hint or f" The columns are {format_list(map(repr, frame.columns))}."
        if len(frame.columns) == 1:
            hint += " If that is several columns, set `separator`."
        raise DataError(f"The table has no column {name!r}.{hint}")
    if len(matches) > 1:
        raise DataError(f"The table has {len(matches)} columns named {name!r}. Rename all but one.")
    return matches[0]


def _find_matching_columns(frame: pd.DataFrame, name: str) -> list[str]:
    if frame.columns.is_unique and name.strip() in frame.columns:
        return [name.strip()]
    names, key = frame.columns.tolist(), normalize_text(name).casefold()
    exact = [column for column in names if column == name.strip()]
    return exact or [column for column in names if normalize_text(column).casefold() == key]
