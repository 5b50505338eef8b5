"""Evidence that rows are the same people, where their outcome and predictors alone give none."""

from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Mask
from heldout.data.cohort import Cohort
from heldout.guard.hashing import Hashes, combine_hashes, hash_other_columns
from heldout.state import savable

_SIGNIFICANCE_LEVEL = 1e-5
_MAX_LINKED_COLUMNS = 6
# Chance agreement is measured by pairing each row with these neighbours' values. That allows for
# row numbers that restart, even in tables that are sorted alike.
_LAGS = (-2, -1, 1, 2)


@savable("other_columns")
@attrs.frozen(eq=False)
class OtherColumns:
    """A hash of each row together with a column that has no role, the most distinctive first."""

    hashes: dict[str, Hashes]

    @classmethod
    def from_cohort(cls, cohort: Cohort, rows: Hashes) -> Self:
        columns = sorted(hash_other_columns(cohort), key=lambda item: -len(np.unique(item[1])))
        return cls({name: combine_hashes(rows, v) for name, v in columns[:_MAX_LINKED_COLUMNS]})

    def find_linked_rows(self, used_rows: Hashes, cohort: Cohort, rows: Hashes) -> Mask:
        """Return the rows that also match in another column, if they far exceed chance."""
        masks, pair_count = [np.zeros(len(rows), bool)], _count_cross_pairs(rows, used_rows)
        for name, values in hash_other_columns(cohort) if self.hashes else ():
            if (used := self.hashes.get(name)) is not None:
                extended = combine_hashes(rows, values)
                is_linked = np.isin(extended, used)
                # A column that follows from the predictors agrees whenever they do.
                agreement = max(
                    _estimate_agreement(used_rows, used), _estimate_agreement(rows, extended)
                )
                lagged = [
                    np.isin(combine_hashes(rows, np.roll(values, lag)), used).sum() for lag in _LAGS
                ]
                expected = 3 * max(pair_count * agreement, np.mean(lagged), 1)
                if _exceeds_chance(int(is_linked.sum()), expected):
                    masks.append(is_linked)
        return max(masks, key=np.count_nonzero)


def _count_cross_pairs(first: Hashes, second: Hashes) -> int:
    """Return the number of pairs of equal hashes, one from each array."""
    ordered = np.sort(second)
    return int((ordered.searchsorted(first, "right") - ordered.searchsorted(first)).sum())


def _estimate_agreement(rows: Hashes, extended: Hashes) -> float:
    """Return the proportion of pairs of equal rows in one table that also agree in a column."""
    equal, agreeing = (_count_cross_pairs(keys, keys) - len(rows) for keys in (rows, extended))
    return (agreeing + 1) / (equal + 2)


def _exceeds_chance(count: int, expected: float) -> bool:
    return count > 0 and bool(scipy.special.pdtrc(count - 1, expected) < _SIGNIFICANCE_LEVEL)
