"""Rows that occur more than once in one table, far more often than chance gives."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
import scipy

from heldout.arrays import Array, Index
from heldout.data.cohort import Cohort
from heldout.errors import format_count
from heldout.guard.chance import compare_values, compute_collision_rate
from heldout.guard.hashing import (
    Hashes,
    combine_hashes,
    count_distinct_rows,
    hash_cohort,
    hash_other_columns,
    hash_rows,
    list_values,
)
from heldout.messages import Note

# With fewer distinct rows, a table is a frequency table written out, and not one of copies.
_MIN_DISTINCT_COUNT, _MIN_DISTINCT_PROPORTION = 30, 0.1
# Most columns repeat a value within this many rows, which spares a pass over the others.
_SCREENED_ROW_COUNT = 1000


def group_copies(cohort: Cohort, *extra_values: Array) -> tuple[Cohort, list[Note]]:
    """Put the copies of a row in one cluster, so that they are split and resampled together.

    Args:
        extra_values: Further values of each row, such as stored predictions.
    """
    sample = cohort.sample
    if (keys := _identify_copies(cohort, extra_values)) is None:
        return cohort, []
    if sample.strata is not None:
        keys = combine_hashes(keys, sample.strata.astype(np.uint64))
    _, first, copy_of = np.unique(keys, return_index=True, return_inverse=True)
    original_rows = np.arange(len(cohort.frame))
    original_rows[cohort.rows] = cohort.rows[first[copy_of]]
    cohort, units = attrs.evolve(cohort, original_rows=original_rows), sample.units
    cluster = merge_units(units, keys)
    if cluster.max() == units.max():
        return cohort, []
    text = (
        f"{format_count(len(keys) - len(first))} repeat another row, far more than chance gives. "
        "Copies are split and resampled together. If they are different people, name an `id`."
    )
    return attrs.evolve(cohort, sample=attrs.evolve(sample, cluster=cluster)), [
        Note("data", "reuse", text)
    ]


def find_units_within_clusters(cohort: Cohort) -> Index | None:
    """Return `Sample.cluster` as it would be without the `cluster` role: people and copies."""
    people = cohort.read_people()
    if cohort.original_rows is None:
        return people
    units = np.arange(len(cohort.rows)) if people is None else people
    return merge_units(units, cohort.original_rows[cohort.rows])


def _identify_copies(cohort: Cohort, extra_values: Sequence[Array]) -> Hashes | None:
    """Return a key that copies share, or None if the duplicates are no more than chance gives."""
    rows = cohort.compute_once(hash_cohort)
    if extra_values:
        rows = hash_rows(extra_values, start=rows)
    distinct_count = len(pd.unique(rows)) if extra_values else count_distinct_rows(cohort)
    if distinct_count == len(rows):
        return None
    min_count = max(_MIN_DISTINCT_COUNT, _MIN_DISTINCT_PROPORTION * len(rows))
    if _has_unique_column(cohort):  # an identifier, or a row number that copies were given later
        is_copied = cohort.roles.id is None and distinct_count >= min_count
        measurements = (*list_values(cohort), *extra_values)
        return rows if is_copied and _repeats_measurements(rows, measurements) else None
    columns = [column for _, column in hash_other_columns(cohort)]
    for column in columns:
        if _is_repeated_identifier(column, rows, min_count):
            return combine_hashes(rows, column)
    keys = combine_hashes(rows, max(columns, key=lambda c: len(pd.unique(c)))) if columns else rows
    # Every distinct row has the same multiplicity, as when a table is appended to itself.
    for candidate in (keys, rows):
        counts = np.unique(candidate, return_counts=True)[1]
        if len(counts) >= min_count and np.gcd.reduce(counts) > 1:
            return candidate
    if distinct_count < min_count or cohort.roles.id is not None:
        return None
    # A copy falls in the other half with probability one half, and the guard then detects it.
    order = np.argsort(rows, kind="stable")[np.random.default_rng(0).permutation(len(rows))]
    first, second = np.array_split(order, 2)
    values = np.column_stack([column[second] for column in (*list_values(cohort), *extra_values)])
    collision_rate = compute_collision_rate(rows[first], keys[first])
    return keys if compare_values(rows[first], rows[second], values, collision_rate) else None


def _has_unique_column(cohort: Cohort) -> bool:
    """Return whether a column differs in every row, as an identifier does."""

    def is_unique(series: pd.Series[Any], rows: Index) -> bool:
        cells = series.iloc[rows]
        return (cells if cells.dtype.kind in "biufmM" else cells.astype(str)).is_unique

    return any(
        is_unique(series, cohort.rows[:_SCREENED_ROW_COUNT]) and is_unique(series, cohort.rows)
        for _, series in cohort.frame.items()
    )


def _repeats_measurements(rows: Hashes, columns: Sequence[Array]) -> bool:
    """Return whether every row is repeated alike, or most ties in a column are of whole rows."""
    _, first, counts = np.unique(rows, return_index=True, return_counts=True)
    if np.gcd.reduce(counts) > 1:
        return True
    if len(columns) < 2:  # a tie in the only column is a tie of whole rows, even by chance
        return False
    for index, column in enumerate(columns):
        is_shared = pd.Series(column[first]).duplicated(keep=False).to_numpy()
        if ((counts > 1) & ~is_shared).sum() >= max(_MIN_DISTINCT_COUNT, int(is_shared.sum())):
            # By chance, rows that tie in this column would rarely agree in all the others.
            others = hash_rows([values for j, values in enumerate(columns) if j != index])
            if np.sum((np.unique(others, return_counts=True)[1] / len(rows)) ** 2) < 0.2:
                return True
    return False


def _is_repeated_identifier(column: Hashes, rows: Hashes, min_count: float) -> bool:
    """Return whether a column repeats, and determines the row's values but not the reverse."""
    count = len(pd.unique(column))
    return (
        min_count <= count <= len(rows) - _MIN_DISTINCT_COUNT
        and count >= 1.05 * len(pd.unique(rows))
        and count == len(pd.unique(combine_hashes(rows, column)))
    )


def merge_units(units: Index, keys: Hashes | Index | Array) -> Index:
    """Return each row's connected component, where rows with equal `keys` link their `units`."""
    _, first_rows, codes = np.unique(keys, return_index=True, return_inverse=True)
    size, linked = int(units.max()) + 1, units[first_rows[codes]]
    links = scipy.sparse.coo_array((np.ones(len(units)), (units, linked)), shape=(size, size))
    return np.asarray(
        scipy.sparse.csgraph.connected_components(links, directed=False)[1][units], np.intp
    )
