"""Recognising rows that a model has used, from hashes of their values."""

from typing import Self

import attrs
import numpy as np
import pandas as pd
import scipy

from heldout.arrays import Array
from heldout.data.cells import read_labels
from heldout.data.cohort import Cohort
from heldout.data.table import get_column
from heldout.state import savable
from heldout.training.hashing import (
    Hashes,
    combine_hashes,
    count_distinct_rows,
    hash_cohort,
    hash_rows,
    list_values,
)
from heldout.training.linkage import LAGS, OtherColumns, PersonProfiles, count_cross_pairs

# An overlap is reuse if it exceeds this multiple of chance at this significance level.
_CHANCE_MULTIPLE = 3
_SIGNIFICANCE_LEVEL = 1e-3
# With a smaller proportion of unique rows, reused rows cannot be identified by their values.
_MIN_UNIQUE_PROPORTION = 0.2
# With more duplicates than this, the table's other columns are fingerprinted too.
_COARSE_DUPLICATE_PROPORTION = 0.01
_MAX_PROBED_ROWS, _MAX_PROBED_COLUMNS, _MIN_PROBES = 5000, 12, 10


@attrs.frozen
class Overlap:
    """The comparison of new rows with rows that a model has used.

    Attributes:
        row_count: The number of new rows.
        match_count: How many of them match a used row.
        chance_count: How many would match by chance, or NaN if that is unknown.
        is_reused: Whether the matches are reuse.
        caveat: What limits that conclusion.
    """

    row_count: int
    match_count: int
    chance_count: float
    is_reused: bool
    caveat: str = ""


@savable
@attrs.frozen(eq=False)
class Fingerprints:
    """Hashes of the rows that a model has used.

    Attributes:
        rows: A hash of each row's outcome and predictors.
        ids: A hash of each row's `id`, if there is one.
        profiles: With `id`, what recognises a person whose values were rounded or updated.
        other_columns: If rows share their values, what the table's other columns add.
    """

    rows: Hashes
    ids: Hashes | None = None
    profiles: PersonProfiles | None = None
    other_columns: OtherColumns | None = None

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self:
        rows, ids = cohort.compute_once(hash_cohort), _hash_ids(cohort)
        is_coarse = count_distinct_rows(cohort) < (1 - _COARSE_DUPLICATE_PROPORTION) * len(rows)
        return cls(
            rows,
            ids,
            None
            if ids is None
            else PersonProfiles.from_values(ids, np.column_stack(list_values(cohort))),
            OtherColumns.from_cohort(cohort, rows) if is_coarse else None,
        )

    def compare(self, cohort: Cohort) -> Overlap:
        """Return the overlap of `cohort` with the fingerprinted rows."""
        values, ids = np.column_stack(list_values(cohort)), _hash_ids(cohort)
        rows, count = cohort.compute_once(hash_cohort), 0
        if np.array_equal(np.sort(rows), np.sort(self.rows)):
            return Overlap(len(rows), len(rows), np.nan, is_reused=True)
        if self.ids is None or ids is None:
            overlap = self.compare_values(rows, values)
        else:
            overlap = self._compare_ids(self.ids, rows, ids)
            shared_count = int(np.isin(ids, self.ids).sum())
            if self.profiles and shared_count and not overlap.is_reused:
                count = self.profiles.count_similar_rows(ids, values, shared_count)
        if self.other_columns and not overlap.is_reused:
            count = count or self.other_columns.count_linked_rows(self.rows, cohort, rows)
        return Overlap(len(rows), count, np.nan, is_reused=True) if count else overlap

    def _compare_ids(self, used_ids: Hashes, rows: Hashes, ids: Hashes) -> Overlap:
        used_pairs = combine_hashes(used_ids, self.rows)
        match_count = int(np.isin(combine_hashes(ids, rows), used_pairs).sum())
        mismatch_count = int(np.isin(ids, used_ids).sum()) - match_count
        if mismatch_count == 0:
            return Overlap(len(rows), match_count, 0.0, is_reused=match_count > 0)
        # Where ids restart and rows are coarse, two people can share an id and all their values.
        lagged = (combine_hashes(ids, np.roll(rows, lag)) for lag in LAGS)
        lagged_count = np.mean([np.isin(hashes, used_pairs).sum() for hashes in lagged])
        equal_pairs = count_cross_pairs(rows, self.rows) - match_count
        chance = equal_pairs / len(rows) / len(np.unique(used_ids))
        caveat = (
            f"{mismatch_count:,} rows share an id with a row that the model has seen, but have "
            "values no closer to its values than chance gives, so they are taken for other people."
        )
        expected = max(chance * (match_count + mismatch_count), float(lagged_count))
        p_value = float(scipy.special.pdtrc(match_count - 1, 1.5 * expected)) if match_count else 1
        return Overlap(len(rows), match_count, expected, p_value < _SIGNIFICANCE_LEVEL, caveat)

    def compare_values(self, rows: Hashes, values: Array) -> Overlap:
        """Return the overlap of rows with these hashes and values, by those alone."""
        match_count = int(np.isin(rows, self.rows).sum())
        if match_count == 0:
            return Overlap(len(rows), 0, 0.0, is_reused=False)
        # A frequent row is common in the population, so its match is no evidence of reuse.
        distinct, counts = np.unique(rows, return_counts=True)
        is_unique = counts == np.gcd.reduce(counts)
        chance = self._estimate_match_probability(values, distinct)
        is_coarse = counts[is_unique].sum() < _MIN_UNIQUE_PROPORTION * len(rows)
        if is_coarse or chance >= 1 / _CHANCE_MULTIPLE:
            caveat = (
                "So many people share the same values that reused rows cannot be told from "
                "fresh ones. An `id` would settle it."
            )
            return Overlap(len(rows), match_count, np.nan, False, caveat)
        unique_matches = int(np.isin(distinct[is_unique], self.rows).sum())
        p_value = scipy.special.bdtrc(
            unique_matches - 1, int(is_unique.sum()), _CHANCE_MULTIPLE * chance
        )
        return Overlap(
            len(rows), match_count, chance * len(rows), bool(p_value < _SIGNIFICANCE_LEVEL)
        )

    def _estimate_match_probability(self, values: Array, present: Hashes) -> float:
        """Estimate how often a synthetic row, similar to `values`, matches a used row.

        Each probe is a row with one value replaced by that of a neighbouring row. The estimate is
        therefore specific to this subgroup, and duplicates in training do not inflate it.
        """
        values = values[:: len(values) // _MAX_PROBED_ROWS + 1]
        coarse_first = np.argsort([len(np.unique(column)) for column in values.T], kind="stable")
        rates, probe_count = [], 0
        for j in coarse_first[:_MAX_PROBED_COLUMNS]:
            ordered = values[np.lexsort([values[:, k] for k in coarse_first[::-1] if k != j])]
            probes = np.tile(ordered, (4, 1))
            probes[:, j] = np.concatenate([np.roll(ordered[:, j], lag) for lag in (-2, -1, 1, 2)])
            hashes = np.setdiff1d(hash_rows(list(probes.T)), present)
            if len(hashes) >= _MIN_PROBES:
                rates.append(float(np.isin(hashes, self.rows).mean()))
                probe_count += len(hashes)
        counts = np.unique(self.rows, return_counts=True)[1]
        duplicate_rate = (counts[counts > 1].sum() + 0.1) / (len(self.rows) + 0.1)
        return float(max(*rates, min(1 / probe_count, duplicate_rate)) if rates else duplicate_rate)


def _hash_ids(cohort: Cohort) -> Hashes | None:
    if cohort.roles.id is None:
        return None
    column = read_labels(get_column(cohort.frame, cohort.roles.id))
    labels = np.array(list(map(str, column.levels or ())), dtype=object)
    return pd.util.hash_array(labels)[column.values[cohort.rows].astype(np.intp)]
