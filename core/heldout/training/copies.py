"""Rows that occur more than once in one table, far more often than chance gives."""

from collections.abc import Sequence

import attrs
import numpy as np
import pandas as pd
import scipy

from heldout.arrays import Array, Index
from heldout.data.cohort import Cohort
from heldout.errors import format_count
from heldout.messages import Note
from heldout.training.fingerprints import Fingerprints
from heldout.training.hashing import (
    Hashes,
    combine_hashes,
    count_distinct_rows,
    hash_cohort,
    hash_other_columns,
    hash_rows,
    list_values,
)

# With fewer distinct rows, a table is a frequency table written out, and not one of copies.
_MIN_DISTINCT_COUNT, _MIN_DISTINCT_PROPORTION = 30, 0.1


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
    units = sample.units
    cluster = _merge_units(units, units[first[copy_of]])
    if cluster.max() == units.max():
        return cohort, []
    text = (
        f"{format_count(len(keys) - len(first))} repeat another row, far more than chance gives. "
        "Copies are split and resampled together. If they are different people, name an `id`."
    )
    return attrs.evolve(cohort, sample=attrs.evolve(sample, cluster=cluster)), [
        Note("data", "reuse", text)
    ]


def _identify_copies(cohort: Cohort, extra_values: Sequence[Array]) -> Hashes | None:
    """Return a key that copies share, or None if the duplicates are no more than chance gives."""
    rows = cohort.compute_once(hash_cohort)
    if extra_values:
        rows = hash_rows(extra_values, start=rows)
    distinct_count = len(pd.unique(rows)) if extra_values else count_distinct_rows(cohort)
    if distinct_count == len(rows):
        return None
    is_fine = distinct_count >= max(_MIN_DISTINCT_COUNT, _MIN_DISTINCT_PROPORTION * len(rows))
    whole_rows, candidates = rows, [rows] if is_fine else []
    has_many_repeats = len(rows) - distinct_count >= _MIN_DISTINCT_COUNT
    for _, column in hash_other_columns(cohort) if has_many_repeats else ():
        whole_rows = combine_hashes(whole_rows, column)
        if _is_repeated_identifier(column, rows):
            return combine_hashes(rows, column)
    # Every distinct row has the same multiplicity, as when a table is appended to itself.
    for keys in (whole_rows, *candidates):
        counts = np.unique(keys, return_counts=True)[1]
        is_varied = len(counts) >= max(_MIN_DISTINCT_COUNT, _MIN_DISTINCT_PROPORTION * len(rows))
        if is_varied and np.gcd.reduce(counts) > 1:
            return keys
    if not is_fine or cohort.roles.id is not None:
        return None
    # A copy falls in the other half with probability one half, and the guard then detects it.
    order = np.argsort(rows, kind="stable")[np.random.default_rng(0).permutation(len(rows))]
    first, second = np.array_split(order, 2)
    values = np.column_stack([column[second] for column in (*list_values(cohort), *extra_values)])
    overlap = Fingerprints(rows[first]).compare_values(rows[second], values)
    return rows if overlap.is_reused else None


def _is_repeated_identifier(column: Hashes, rows: Hashes) -> bool:
    """Return whether a column repeats, and determines the row's values but not the reverse."""
    count, row_count = len(np.unique(column)), len(np.unique(rows))
    repeat_count, pair_count = len(rows) - count, len(np.unique(combine_hashes(rows, column)))
    is_identifier = count >= max(
        _MIN_DISTINCT_COUNT, _MIN_DISTINCT_PROPORTION * len(rows), 1.05 * row_count
    )
    return is_identifier and repeat_count >= _MIN_DISTINCT_COUNT and pair_count == count


def _merge_units(first: Index, second: Index) -> Index:
    """Return each row's connected component, where a row links its `first` and `second` unit."""
    size = int(first.max()) + 1
    links = scipy.sparse.coo_array((np.ones(len(first)), (first, second)), shape=(size, size))
    return np.asarray(
        scipy.sparse.csgraph.connected_components(links, directed=False)[1][first], np.intp
    )
