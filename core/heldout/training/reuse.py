"""The one guard against scoring a model on rows that it has used."""

import hashlib
import math
from typing import Literal, NamedTuple

import attrs

from heldout.data.cohort import Cohort
from heldout.errors import ReuseError, format_count
from heldout.messages import Note
from heldout.state import savable
from heldout.training.fingerprints import Fingerprints, Overlap
from heldout.training.hashing import sort_hashes

type Purpose = Literal["fit", "calibrate"]


class ReuseCheck(NamedTuple):
    """The guard's note, and whether it accepted rows that the model has used."""

    note: Note
    is_reused: bool


@savable
@attrs.frozen(eq=False)
class ReuseGuard:
    """What recognises the rows that were used for one `purpose`.

    Attributes:
        fingerprints: Hashes of each row. None in a fit that was saved without them.
        digests: Hashes of the whole table, which recognise it in any row order, but no part of it.
    """

    fingerprints: Fingerprints | None
    digests: tuple[str, ...]
    purpose: Purpose

    @classmethod
    def from_cohort(cls, cohort: Cohort, purpose: Purpose) -> ReuseGuard:
        return cls(Fingerprints.from_cohort(cohort), _compute_digests(cohort), purpose)

    def reduce_to_digests(self) -> ReuseGuard:
        """Return a guard that holds nothing about any single row."""
        return attrs.evolve(self, fingerprints=None)

    def check(self, cohort: Cohort, argument: str, remedy: str, allow: bool = False) -> ReuseCheck:
        """Compare `cohort` with the used rows.

        Args:
            argument: The name of the argument that supplied `cohort`.
            remedy: What the error tells the user to do.
            allow: Accept reused rows, with a note.

        Raises:
            ReuseError: If rows are reused and `allow` is not set.
        """
        if self.fingerprints is not None:
            overlap = self.fingerprints.compare(cohort)
        elif self.is_same_table(cohort):
            overlap = Overlap(len(cohort.rows), len(cohort.rows), math.nan, is_reused=True)
        else:
            text = (
                f"`{argument}` is not the whole table that was used to {self.purpose} this model. "
                "The fit was saved without fingerprints, so whether the two share some rows "
                "cannot be checked."
            )
            return ReuseCheck(Note("data", "reuse", text), is_reused=False)
        rows = f"{overlap.match_count:,} of the {format_count(overlap.row_count)} of `{argument}`"
        use = f"used to {self.purpose} this model"
        if overlap.match_count and not math.isnan(overlap.chance_count):
            use += f" (about {overlap.chance_count:,.0f} would match by chance)"
        if not overlap.is_reused:
            text = f"{rows} match a row {use}. {overlap.caveat}".strip()
        elif allow:
            text = f"{rows} were {use}. The scores are optimistic."
        else:
            raise ReuseError(f"{rows} were {use}. {remedy}")
        return ReuseCheck(Note("data", "reuse", text), overlap.is_reused)

    def is_same_table(self, cohort: Cohort) -> bool:
        """Return whether `cohort` holds all the used rows and no others."""
        if self.fingerprints is None:
            return not set(self.digests).isdisjoint(_compute_digests(cohort))
        overlap = self.fingerprints.compare(cohort)
        counts = {overlap.match_count, overlap.row_count, len(self.fingerprints.rows)}
        return overlap.is_reused and len(counts) == 1


def _compute_digests(cohort: Cohort) -> tuple[str, ...]:
    """Hash the analysed rows, and also those that only a weight or another column excluded.

    Exclusions differ between uses of one table: a study's covariates and a calibration's groups
    each add some.
    """
    cohorts = [cohort]
    if len(cohort.rows) < len(cohort.frame):
        roles = attrs.evolve(cohort.roles, id=None, weights=None, cluster=None, strata=None)
        cohorts.append(cohort.schema.read_cohort(cohort.frame, roles))
    hashes = (item.compute_once(sort_hashes).astype("<u8") for item in cohorts)
    return tuple(dict.fromkeys(hashlib.sha256(rows.data).hexdigest() for rows in hashes))
