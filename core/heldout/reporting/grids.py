"""Conversion of long-format tables to grids of formatted cells."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heldout.errors import format_list
from heldout.reporting.blocks import (
    UNDEFINED,
    Bullets,
    Grid,
    format_estimate,
    format_number,
    format_p_value,
)
from heldout.reporting.titles import Titles

_COUNT_COLUMNS = ("n", "rows", "events")


def pivot_estimates(
    table: pd.DataFrame, keys: list[str], column_key: str, scale_key: str, titles: Titles
) -> Grid:
    """Pivot to one row per value of `keys` and one column per value of `column_key`.

    Rows of one outcome with equal `scale_key` share a precision, which an optional `scale` column
    can lower. An optional `best` column sets `best_cells`.
    """
    values = table[["estimate", "lower", "upper"]]
    groups = [table[key] for key in (scale_key, "outcome") if key in table]
    magnitudes = values.where(np.isfinite(values)).abs()
    scale = magnitudes["estimate"].groupby(groups).transform("max").replace(0, np.nan)
    # Estimates that are all 0 do not show that the quantity is a count.
    is_count = (table["estimate"].fillna(0) % 1 == 0).groupby(groups).transform("all") & (scale > 1)
    scale = scale.fillna(magnitudes.max(axis="columns").groupby(groups).transform("max"))
    if "scale" in table:
        scale = scale.mask(table["scale"] > scale, table["scale"])
    scale = scale.mask(is_count, 1e9).where(is_count | (scale > 0), 0.5)
    cells = [format_estimate(*row) for row in values.assign(scale=scale).to_numpy()]
    header = list(table[column_key].unique())
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    best_cells = set()
    flags = table["best"] if "best" in table else [False] * len(table)
    labels = table[[*keys, column_key]].to_numpy()
    for (*key, name), cell, is_best in zip(labels, cells, flags, strict=True):
        rows.setdefault(tuple(map(str, key)), {})[name] = cell
        if is_best:
            best_cells.add((list(rows).index(tuple(map(str, key))), len(keys) + header.index(name)))
    body = [[*key, *(row.get(name, UNDEFINED) for name in header)] for key, row in rows.items()]
    return Grid([*map(titles.get, keys), *header], body, len(keys), frozenset(best_cells))


def build_grid(table: pd.DataFrame, titles: Titles | None = None, key_count: int = 1) -> Grid:
    """Format a table with one precision for each column, or for each outcome's part of it.

    Args:
        table: The values.
        titles: The display names of columns, as in `ResultView.titles`.
        key_count: The number of leading columns that identify a row.

    Returns:
        The block.
    """
    outcomes = (
        pd.factorize(table["outcome"])[0] if "outcome" in table else np.zeros(len(table), int)
    )
    columns = [_format_column(str(name), values, outcomes) for name, values in table.items()]
    header = [(titles or Titles({})).get(str(name)) for name in table]
    return Grid(header, [list(row) for row in zip(*columns, strict=True)], key_count)


def format_interval_suffix(table: pd.DataFrame) -> str:
    return " (95% intervals)" if table["lower"].notna().any() else ""


def transpose_grid(grid: Grid) -> Grid:
    """Transpose a grid that has one key column."""
    header, *rows = (list(column) for column in zip(grid.header, *grid.rows, strict=True))
    return Grid(["", *header[1:]], rows)


def build_footnotes(table: pd.DataFrame, *key_columns: str) -> Iterator[Bullets]:
    """List each distinct `note` of a table once.

    Args:
        table: The rows.
        *key_columns: The columns whose values say which rows a note concerns.

    Returns:
        One block, or none if there are no notes.
    """
    if "note" not in table or table.empty:
        return
    note_rows = table.assign(note=table["note"].str.split("; ")).explode("note")
    notes = []
    for note, rows in note_rows[note_rows["note"] != ""].groupby("note", sort=False):
        key_labels = [
            format_list(map(str, rows[name].unique()), max_count=6)
            for name in key_columns
            if rows[name].nunique() < table[name].nunique()
        ]
        scope = "Some rows" if len(rows) < len(table) else "Throughout" * (len(table) > 1)
        prefix = " / ".join(key_labels) or scope
        notes.append(f"{prefix}: {note}" if prefix else str(note))
    if notes:
        yield Bullets(notes, is_footnote=True)


def _format_column(name: str, values: pd.Series[Any], outcomes: NDArray[np.intp]) -> list[str]:
    """Format `values`. `outcomes` has the index of each row's outcome."""
    if values.dtype.kind not in "if":
        return [UNDEFINED if pd.isna(value) else str(value) for value in values]
    if name.startswith("p_") or name.endswith(("_p", "_p_holm")):
        return [format_p_value(value) for value in values]
    if name == "horizon":
        return [UNDEFINED if pd.isna(value) else f"{value:g}" for value in values]
    if values.dtype.kind == "i" or name in _COUNT_COLUMNS:
        return [format_number(value, 1e9) for value in values]
    if name == "tail_level":
        return [f"{100 * value:g}%" for value in values]
    numbers, scales = values.to_numpy(float), np.zeros(len(values))
    np.maximum.at(scales, outcomes, np.where(np.isfinite(numbers), np.abs(numbers), 0))
    return [format_number(x, s or 0.5) for x, s in zip(numbers, scales[outcomes], strict=True)]
