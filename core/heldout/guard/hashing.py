"""Hashes of a table's values that survive a change of dtype or file format."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heldout.arrays import Array
from heldout.data.cells import read_labels
from heldout.data.cohort import Cohort
from heldout.data.roles import DESIGN_ROLES
from heldout.data.table import get_column
from heldout.threads import MIN_CELLS_PER_THREAD, map_in_threads

type Hashes = NDArray[np.uint64]

_MAX_OTHER_COLUMNS = 30
_BLOCK_ROWS = 2**15  # fits the CPU cache
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def list_values(cohort: Cohort) -> list[Array]:
    """Return the outcome and the predictors, by column."""
    sample = cohort.sample
    return [*sample.outcome_values, *sample.x.values.T]


def hash_cohort(cohort: Cohort) -> Hashes:
    """Hash each row's outcome and predictors. `cohort.compute_once` shares the result."""
    return hash_rows(list_values(cohort))


def hash_ids(cohort: Cohort) -> Hashes | None:
    """Hash each row's `id`, or return None if there is none."""
    if cohort.roles.id is None:
        return None
    column = read_labels(get_column(cohort.frame, cohort.roles.id))
    labels = np.array(list(map(str, column.levels or ())), dtype=object)
    return pd.util.hash_array(labels)[column.values[cohort.rows].astype(np.intp)]


def sort_hashes(cohort: Cohort) -> Hashes:
    return np.sort(cohort.compute_once(hash_cohort))


def count_distinct_rows(cohort: Cohort) -> int:
    ordered = cohort.compute_once(sort_hashes)
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def hash_rows(columns: Sequence[Array], start: Hashes | None = None) -> Hashes:
    """Hash each row of `columns` in single precision, continuing from the hashes `start`."""
    hashes = np.zeros(len(columns[0]), np.uint64) if start is None else start.copy()

    def hash_block(offset: int) -> None:
        block = hashes[offset : offset + _BLOCK_ROWS]
        for column in columns:
            block += _get_float32_bits(column[offset : offset + _BLOCK_ROWS])
            block *= _MULTIPLIER
            block ^= block >> 32

    thread_limit = len(hashes) * len(columns) // MIN_CELLS_PER_THREAD
    map_in_threads(hash_block, range(0, len(hashes), _BLOCK_ROWS), thread_limit)
    return hashes


def combine_hashes(first: Hashes, second: NDArray[Any]) -> Hashes:
    return pd.util.hash_array(first * _MULTIPLIER + second, categorize=False)


def hash_other_columns(cohort: Cohort) -> Iterator[tuple[str, Hashes]]:
    """Yield the case-folded name and the value hashes of the columns that have no role."""
    roles = cohort.roles
    names = [
        roles.outcome,
        roles.time,
        *roles.predictors,
        *(getattr(roles, r) for r in DESIGN_ROLES),
    ]
    used = {name.casefold() for name in names if name}
    others = (item for item in cohort.frame.items() if str(item[0]).casefold() not in used)
    for (name, series), _ in zip(others, range(_MAX_OTHER_COLUMNS), strict=False):
        yield str(name).casefold(), _hash_cells(series)[cohort.rows]


def _hash_cells(series: pd.Series[Any]) -> Hashes:
    """Hash any column without interpreting it: a cell is a number if it looks like one."""
    if series.dtype.kind in "biuf":
        return _hash_numbers(series.to_numpy(np.float64, na_value=np.nan), np.array([""], object))
    codes, distinct = pd.factorize(series.astype(str).str.strip().fillna(""))
    numbers = pd.to_numeric(pd.Series(distinct), errors="coerce")
    values = numbers.to_numpy(np.float64, na_value=np.nan)
    return _hash_numbers(values, distinct.to_numpy(object))[codes]


def _hash_numbers(numbers: Array, text: NDArray[Any]) -> Hashes:
    """Hash `text` where a number is missing."""
    # Whole numbers keep their precision, since identifiers may exceed that of a float32.
    is_whole = numbers == np.rint(numbers)
    bits = np.where(is_whole, numbers.view(np.uint64), _get_float32_bits(numbers))
    if (is_missing := np.isnan(numbers)).any():
        bits = np.where(is_missing, pd.util.hash_array(text), bits)
    return np.asarray(bits, np.uint64)


def _get_float32_bits(values: Array) -> NDArray[np.uint32]:
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    single += 0  # this turns -0 into 0
    if (is_missing := np.isnan(single)).any():
        single[is_missing] = np.nan
    return single.view(np.uint32)
