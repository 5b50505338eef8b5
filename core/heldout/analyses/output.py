"""What an analysis returns."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import pandas as pd

from heldout.messages import Failure, Note
from heldout.reporting.section import Section


def _to_notes(notes: Iterable[Note | str]) -> list[Note]:
    items = [notes] if isinstance(notes, str) else notes
    return [n if isinstance(n, Note) else Note("scoring", "caveat", str(n)) for n in items]


@attrs.define(eq=False, kw_only=True)
class AnalysisOutput(Section):
    """The tables of an analysis, with its section.

    Without `blocks`, the section shows the analysis's title, its figures and its tables.

    Attributes:
        tables: Long tables, by the name that they have in `Result.tables`.
        notes: Further sentences for `Result.notes`.
        failures: Further rows for `Result.failures`.
        settings: Further JSON values for `Result.study`.
    """

    tables: dict[str, pd.DataFrame] = attrs.field(factory=dict)
    notes: list[Note] = attrs.field(factory=list, converter=_to_notes)
    failures: list[Failure] = attrs.field(factory=list)
    settings: dict[str, Any] = attrs.field(factory=dict)


def concatenate_tables(parts: Iterable[Mapping[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    """Return, for each name, the rows of all the tables of that name."""
    by_name = defaultdict(list)
    for name, table in (item for part in parts for item in part.items()):
        by_name[name].append(table)
    return {name: _concatenate_rows(tables) for name, tables in by_name.items()}


def stack_by_key(
    key: str, parts: Mapping[str, Mapping[str, pd.DataFrame]]
) -> dict[str, pd.DataFrame]:
    """Return long tables. `parts` maps each value of the column `key` to its tables by name."""
    return {
        name: stack_tables(key, {k: tables[name] for k, tables in parts.items() if name in tables})
        for name in dict.fromkeys(name for tables in parts.values() for name in tables)
    }


def _concatenate_rows(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    parts = [table for table in tables if len(table)] or tables[:1]
    return pd.concat(parts, ignore_index=True) if len(parts) > 1 else parts[0].copy(deep=False)


def stack_tables(key: str, tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the tables under a first column, `key`, that holds their names."""
    stacked = _concatenate_rows(list(tables.values()))
    labels = pd.array(list(tables), dtype="str").repeat([len(table) for table in tables.values()])
    stacked.insert(0, key, pd.Series(labels, copy=False))
    return stacked


def complete_tables(
    tables: Mapping[str, pd.DataFrame], columns: Mapping[str, str]
) -> dict[str, pd.DataFrame]:
    """Return `tables`, with an empty table for each other name in `columns`, in that order."""
    return {
        name: tables[name] if name in tables else _build_empty_table(columns[name]).copy(deep=False)
        for name in dict.fromkeys([*columns, *tables])
    }


@functools.cache
def _build_empty_table(columns: str) -> pd.DataFrame:
    return pd.DataFrame(columns=columns.split())
