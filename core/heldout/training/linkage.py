"""Evidence that rows are the same people, where their outcome and predictors alone give none."""

import math
from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array
from heldout.data.cohort import Cohort
from heldout.state import savable
from heldout.training.hashing import Hashes, combine_hashes, hash_other_columns, hash_rows

_SIGNIFICANCE_LEVEL = 1e-5
_MAX_LINKED_COLUMNS, _MAX_PROFILE_COLUMNS, _BIN_COUNT = 6, 12, 8
# Chance agreement is measured by pairing each row with these neighbours' values. That allows for
# row numbers that restart, even in tables that are sorted alike.
LAGS = (-2, -1, 1, 2)


@savable
@attrs.frozen(eq=False)
class OtherColumns:
    """For the most distinctive columns with no role: a hash of each row together with its value."""

    hashes: dict[str, Hashes]

    @classmethod
    def from_cohort(cls, cohort: Cohort, rows: Hashes) -> Self:
        columns = sorted(hash_other_columns(cohort), key=lambda item: -len(np.unique(item[1])))
        return cls({name: combine_hashes(rows, v) for name, v in columns[:_MAX_LINKED_COLUMNS]})

    def count_linked_rows(self, used_rows: Hashes, cohort: Cohort, rows: Hashes) -> int:
        """Return how many rows also match in another column, if that is far above chance, or 0."""
        counts, twin_pairs = [0], count_cross_pairs(rows, used_rows)
        for name, values in hash_other_columns(cohort) if self.hashes else ():
            if (used := self.hashes.get(name)) is not None:
                extended = combine_hashes(rows, values)
                count = int(np.isin(extended, used).sum())
                # A column that follows from the predictors agrees whenever they do.
                agreement = max(
                    _estimate_agreement(used_rows, used), _estimate_agreement(rows, extended)
                )
                lagged = [
                    np.isin(combine_hashes(rows, np.roll(values, lag)), used).sum() for lag in LAGS
                ]
                if _exceeds_chance(count, 3 * max(twin_pairs * agreement, np.mean(lagged), 1)):
                    counts.append(count)
        return max(counts)


@savable
@attrs.frozen(eq=False)
class PersonProfiles:
    """A hash of each id together with the quantile bin of each of its values.

    Attributes:
        edges: The upper edges of each column's bins.
        hashes: Shape (columns, rows), with each column sorted.
    """

    edges: tuple[Array, ...]
    hashes: Hashes

    @classmethod
    def from_values(cls, ids: Hashes, values: Array) -> Self:
        edges = tuple(map(_compute_bin_edges, values.T[:_MAX_PROFILE_COLUMNS]))
        return cls(edges, np.sort(_hash_bins(edges, ids, values), axis=1))

    def count_similar_rows(self, ids: Hashes, values: Array, shared_count: int) -> int:
        """Return how many rows resemble a used row of their id, if far above chance, or 0."""

        def count_rows(values: Array) -> int:
            pairs = zip(_hash_bins(self.edges, ids, values), self.hashes, strict=True)
            agreeing = np.sum([np.isin(new, used) for new, used in pairs], axis=0)
            return int((agreeing >= math.ceil(0.7 * len(self.edges))).sum())

        count = count_rows(values)
        lagged = np.mean([count_rows(np.roll(values, lag, axis=0)) for lag in LAGS])
        expected = min(1.5 * (lagged + 0.5), (lagged + shared_count) / 2)
        p_value = (
            scipy.special.bdtrc(count - 1, shared_count, expected / shared_count) if count else 1
        )
        return count if p_value < _SIGNIFICANCE_LEVEL else 0


def _compute_bin_edges(values: Array) -> Array:
    """Return midpoints between distinct values, so that a dtype change moves no value's bin."""
    present = values[~np.isnan(values)]
    distinct = np.unique(present)
    if len(distinct) > _BIN_COUNT:
        quantiles = np.quantile(present, np.arange(1, _BIN_COUNT) / _BIN_COUNT, method="lower")
        indices = np.unique(distinct.searchsorted(quantiles).clip(max=len(distinct) - 2))
        return np.asarray((distinct[indices] + distinct[indices + 1]) / 2)
    return np.asarray((distinct[1:] + distinct[:-1]) / 2)


def _hash_bins(edges: tuple[Array, ...], ids: Hashes, values: Array) -> Hashes:
    bins = (upper.searchsorted(column) for upper, column in zip(edges, values.T, strict=False))
    return np.array([combine_hashes(ids, hash_rows([codes * 1.0])) for codes in bins])


def count_cross_pairs(first: Hashes, second: Hashes) -> int:
    """Return the number of pairs of equal hashes, one from each array."""
    ordered = np.sort(second)
    return int((ordered.searchsorted(first, "right") - ordered.searchsorted(first)).sum())


def _estimate_agreement(rows: Hashes, extended: Hashes) -> float:
    """Return the proportion of pairs of equal rows in one table that also agree in a column."""
    equal, agreeing = (count_cross_pairs(hashes, hashes) - len(rows) for hashes in (rows, extended))
    return (agreeing + 1) / (equal + 2)


def _exceeds_chance(count: int, expected: float) -> bool:
    return count > 0 and bool(scipy.special.pdtrc(count - 1, expected) < _SIGNIFICANCE_LEVEL)
