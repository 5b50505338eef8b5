"""Recognising rows that a model has used, from hashes of their values."""

from typing import Literal, Self

import attrs
import numpy as np

from heldout.arrays import Mask
from heldout.data.cohort import Cohort
from heldout.guard.chance import (
    compare_values,
    compute_collision_rate,
    is_chance_plausible,
)
from heldout.guard.hashing import (
    Hashes,
    count_distinct_rows,
    hash_cohort,
    hash_ids,
    list_values,
)
from heldout.guard.linkage import OtherColumns
from heldout.state import savable

# A smaller proportion of equal rows is natural in a large table, and is no sign of reuse.
MAX_DUPLICATE_PROPORTION = 0.01
_COARSE_CAVEAT = (
    "So many people share the same values that reused rows cannot be told from fresh ones. An "
    "`id` would settle it."
)


@attrs.frozen(eq=False)
class Overlap:
    """The comparison of new rows with rows that a model has used.

    Attributes:
        kind: What the matches are: used "rows", the "ids" of used people, a few "duplicates" to be
            excluded, or other people's rows by "chance". They may also be "unknown".
        match_count: How many new rows match.
        caveat: What limits that conclusion.
        is_exact: Whether `match_count` is a count, and not an estimate.
        is_duplicate: For "duplicates", which rows they are.
    """

    kind: Literal["rows", "ids", "duplicates", "chance", "unknown"]
    match_count: int
    caveat: str = ""
    is_exact: bool = True
    is_duplicate: Mask | None = None


@savable("fingerprints")
@attrs.frozen(eq=False)
class Fingerprints:
    """Hashes of the rows that a model has used.

    Attributes:
        rows: A hash of each row's outcome and predictors.
        ids: A hash of each row's `id`, if there is one.
        other_columns: If rows share their values, what the table's other columns add.
    """

    rows: Hashes
    ids: Hashes | None = None
    other_columns: OtherColumns | None = None

    @classmethod
    def from_cohort(cls, cohort: Cohort) -> Self:
        rows = cohort.compute_once(hash_cohort)
        is_coarse = count_distinct_rows(cohort) < (1 - MAX_DUPLICATE_PROPORTION / 2) * len(rows)
        other_columns = OtherColumns.from_cohort(cohort, rows) if is_coarse else None
        return cls(rows, hash_ids(cohort), other_columns=other_columns)

    @property
    def collision_rate(self) -> float:
        """The proportion of rows that equal another, but differ in `id` or in another column."""
        extended = self.other_columns.hashes.values() if self.other_columns else ()
        keys = next(iter(extended), self.rows) if self.ids is None else self.ids
        return compute_collision_rate(self.rows, keys)

    def compare(self, cohort: Cohort) -> Overlap:
        """Return the overlap of `cohort` with the fingerprinted rows."""
        has_distinct_ids = False
        if self.ids is not None and (ids := hash_comparable_ids(cohort)) is not None:
            if shared_count := int(np.isin(ids, self.ids).sum()):
                return Overlap("ids", shared_count)
            has_distinct_ids = True
        rows = cohort.compute_once(hash_cohort)
        is_match, max_count = np.isin(rows, self.rows), MAX_DUPLICATE_PROPORTION * len(rows)
        is_suspect, caveat = is_match, ""
        if is_match.sum() >= max_count:
            values = np.column_stack(list_values(cohort))
            is_reused = compare_values(self.rows, rows, values, self.collision_rate)
            if not is_reused:
                is_suspect = self._find_linked_rows(cohort, rows)
                caveat = _COARSE_CAVEAT if is_reused is None else "Chance explains that many."
        elif is_match.any():
            # Leaving out rows that chance explains would bias the scores against common values.
            values = np.column_stack(list_values(cohort))
            if is_chance_plausible(self.rows, rows, values):
                is_suspect, caveat = np.zeros_like(is_match), "Chance explains that many."
        if (suspect_count := int(is_suspect.sum())) >= max_count:
            return Overlap("rows", suspect_count)
        if has_distinct_ids:
            caveat = "No `id` is shared, so none of them is a reused row."
            return Overlap("chance", int(is_match.sum()), caveat)
        if suspect_count:
            return Overlap("duplicates", suspect_count, is_duplicate=is_suspect)
        return Overlap("chance", int(is_match.sum()), caveat)

    def _find_linked_rows(self, cohort: Cohort, rows: Hashes) -> Mask:
        if self.other_columns is None:
            return np.zeros(len(rows), bool)
        return self.other_columns.find_linked_rows(self.rows, cohort, rows)


def hash_comparable_ids(cohort: Cohort) -> Hashes | None:
    """Hash each row's `id`, or return None if ids cannot identify people in another table."""
    return None if cohort.roles.ids_restart else hash_ids(cohort)
