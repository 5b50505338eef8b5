"""The missing-value codes of a fit's training file, which hold for a table that declares none."""

from collections.abc import Iterable, Mapping, Sequence

import attrs
import pandas as pd

from heldout.data.cohort import Cohort
from heldout.data.formats.source import ALL_COLUMNS, SOURCE_KEY, FileSource
from heldout.data.table import find_column, get_column, get_source, has_column
from heldout.errors import format_count, format_list
from heldout.labels import Label, to_label

type MissingCodes = Mapping[str, Sequence[Label]]


def collect_missing_codes(cohort: Cohort) -> MissingCodes:
    """Return the codes of the outcome, time and predictors. No design column may be missing."""
    if (source := get_source(cohort.frame)) is None:
        return {}
    roles, codes = cohort.roles, {}
    for name in filter(None, (roles.outcome, roles.time, *roles.predictors)):
        column = find_column(cohort.frame, name)
        if markers := [*source.missing.get(ALL_COLUMNS, ()), *source.missing.get(column, ())]:
            codes[name] = markers
    return codes


def apply_missing_codes(frame: pd.DataFrame, all_codes: Iterable[MissingCodes]) -> pd.DataFrame:
    """Return a frame whose columns are read with these codes, unless it has its own."""
    return frame if _has_own_codes(frame) else _add_codes(frame, all_codes)


def describe_missing_codes(frame: pd.DataFrame, all_codes: Sequence[MissingCodes]) -> list[str]:
    """Count the cells that hold these codes, and say whether they are read as missing.

    `frame` is the argument of `apply_missing_codes`, and not its result.
    """
    coded, has_own_codes, clauses = _add_codes(frame, all_codes), _has_own_codes(frame), []
    for name in dict.fromkeys(name for codes in all_codes for name in codes):
        if has_column(frame, name):
            cells = find_coded_cells(coded, name)
            if has_own_codes:
                cells = cells.drop(find_coded_cells(frame, name).index)
            if len(cells):
                values = format_list(dict.fromkeys(map(to_label, cells.unique().tolist())))
                clauses.append(f"{name} = {values} ({format_count(len(cells))})")
    if not clauses:
        return []
    summary = format_list(clauses, max_count=40)
    if has_own_codes:
        return [
            f"`missing` replaces the fit's missing-value codes, so these are values: {summary}."
        ]
    return [
        f"The fit's missing-value codes were read as missing: {summary}. A file's own `missing` "
        "replaces those codes."
    ]


def find_coded_cells(frame: pd.DataFrame, name: str) -> pd.Series:
    """Return the non-empty cells of a column that are read as missing."""
    cells = frame[find_column(frame, name)]
    cells = cells[get_column(frame, name, allow_ambiguous=True).isna()].dropna()
    return cells[cells != ""]


def _has_own_codes(frame: pd.DataFrame) -> bool:
    return (source := get_source(frame)) is not None and bool(source.missing)


def _add_codes(frame: pd.DataFrame, all_codes: Iterable[MissingCodes]) -> pd.DataFrame:
    source = get_source(frame) or FileSource()
    missing = dict(source.missing)
    for name, markers in (item for codes in all_codes for item in codes.items()):
        if has_column(frame, name):
            column = find_column(frame, name)
            missing[column] = [*missing.get(column, ()), *markers]
    if missing == source.missing:
        return frame
    frame = frame.copy(deep=False)
    frame.attrs = {SOURCE_KEY: attrs.evolve(source, missing=missing)}
    return frame
