"""The one guard against scoring a model on rows that it has used."""

import hashlib
from functools import cached_property
from typing import Literal, NamedTuple

import attrs
import numpy as np

from heldout.arrays import Mask
from heldout.data.cohort import Cohort, FlowStage
from heldout.errors import ReuseError, format_count
from heldout.guard.fingerprints import Fingerprints, Overlap
from heldout.guard.hashing import hash_cohort, sort_hashes
from heldout.guard.sketch import Sketch
from heldout.messages import Note
from heldout.state import savable

type Purpose = Literal["fit", "calibrate"]


class ReuseCheck(NamedTuple):
    """The rows that the guard accepts, its note, and whether the model has used any of them."""

    cohort: Cohort
    note: Note
    is_reused: bool


@savable("reuse_guard")
@attrs.frozen(eq=False)
class ReuseGuard:
    """What recognises the rows that were used for one `purpose`.

    Attributes:
        fingerprints: Hashes of each row. None in a fit that was saved without them.
        digests: Hashes of the whole table, which recognise it in any row order, but no part of it.
        sketch: What replaces `fingerprints` in a fit that was saved without them.
    """

    fingerprints: Fingerprints | None
    digests: tuple[str, ...]
    purpose: Purpose
    sketch: Sketch | None = None

    @classmethod
    def from_cohort(cls, cohort: Cohort, purpose: Purpose) -> ReuseGuard:
        return cls(Fingerprints.from_cohort(cohort), _compute_digests(cohort), purpose)

    def anonymize(self, include_sketch: bool = True) -> ReuseGuard:
        """Return a guard that can confirm no single row.

        Args:
            include_sketch: Keep what detects bulk overlap. A file must hold only one sketch of a
                table, because the noise of several can be averaged out.
        """
        sketch = self._shared_sketch if include_sketch else None
        return attrs.evolve(self, fingerprints=None, sketch=sketch)

    @cached_property
    def _shared_sketch(self) -> Sketch | None:
        """It is drawn once, so that every file of one fit has the same noise."""
        return Sketch.from_fingerprints(self.fingerprints) if self.fingerprints else self.sketch

    @property
    def exclusion_stage(self) -> str:
        """The flow stage of the rows that `check` excludes."""
        return f"equal to a row used to {self.purpose} the model"

    def check(
        self,
        cohort: Cohort,
        argument: str,
        remedy: str,
        allow: bool = False,
        max_match_count: int | None = None,
    ) -> ReuseCheck:
        """Compare `cohort` with the used rows, and exclude a few rows that equal them.

        Args:
            argument: The name of the argument that supplied `cohort`.
            remedy: What the error tells the user to do.
            allow: Accept reused rows, with a note.
            max_match_count: The most rows that can be used ones, if other evidence limits them.

        Raises:
            ReuseError: If rows are reused and `allow` is not set.
        """
        overlap, use = self._compare(cohort), f"used to {self.purpose} this model"
        if max_match_count is not None and overlap.kind in ("rows", "duplicates"):
            kind = overlap.kind if max_match_count else "chance"
            match_count = min(overlap.match_count, max_match_count)
            overlap = attrs.evolve(overlap, kind=kind, match_count=match_count)
        count = f"{overlap.match_count:,}" if overlap.is_exact else f"About {overlap.match_count:,}"
        rows = f"{count} of the {format_count(len(cohort.rows))} of `{argument}`"
        is_reused = overlap.kind in ("rows", "ids") or (overlap.kind == "duplicates" and allow)
        match overlap.kind:
            case "ids":
                text = f"{rows} are of people who were {use}, according to {cohort.roles.id!r}."
                remedy += " If the tables number their people separately, set `ids_restart`."
            case _ if is_reused:
                text = f"{rows} were {use}."
            case "duplicates":
                assert overlap.is_duplicate is not None
                text = f"{rows} match a row {use}, and are left out."
                cohort = _exclude_rows(cohort, overlap.is_duplicate, self.exclusion_stage)
            case "chance":
                text = f"{rows} match a row {use}."
            case _:
                text = f"This table differs from the one that was {use}."
        if is_reused and not allow:
            raise ReuseError(f"{text} {remedy}")
        caveat = "The scores are optimistic for new people." if is_reused else overlap.caveat
        if cohort.roles.id is not None and cohort.roles.ids_restart:
            caveat += f" Values of {cohort.roles.id!r} are not compared."
        return ReuseCheck(
            cohort, Note("data", "reuse", " ".join([text, *caveat.split()])), is_reused
        )

    def find_matches(self, cohort: Cohort) -> Mask | None:
        """Return the mask of rows that equal a used row, or None without `fingerprints`."""
        if self.fingerprints is None:
            return None
        return np.isin(cohort.compute_once(hash_cohort), self.fingerprints.rows)

    def is_same_table(self, cohort: Cohort) -> bool:
        """Return whether `cohort` holds all the used rows and no others."""
        if self.fingerprints is None:
            return not set(self.digests).isdisjoint(_compute_digests(cohort))
        rows = self.fingerprints.rows
        return len(rows) == len(cohort.rows) and np.array_equal(
            np.sort(rows), cohort.compute_once(sort_hashes)
        )

    def _compare(self, cohort: Cohort) -> Overlap:
        if self.is_same_table(cohort):
            return Overlap("rows", len(cohort.rows))
        if (record := self.fingerprints or self.sketch) is not None:
            return record.compare(cohort)
        caveat = (
            "The fit was saved without fingerprints, so whether the two share some rows cannot be "
            "checked."
        )
        return Overlap("unknown", 0, caveat)


def _exclude_rows(cohort: Cohort, is_excluded: Mask, stage: str) -> Cohort:
    """Return `cohort` without these rows, which its flow counts as `stage`."""
    sample, flow = cohort.sample, list(cohort.flow)
    index = [row.kind for row in flow].index("analysed")
    flow[index : index + 1] = (
        FlowStage.from_outcomes(stage, sample.y[is_excluded], sample.outcome, "excluded"),
        FlowStage.from_outcomes("analysed", sample.y[~is_excluded], sample.outcome, "analysed"),
    )
    kept = np.flatnonzero(~is_excluded)
    return attrs.evolve(cohort, rows=cohort.rows[kept], sample=sample.take(kept), flow=tuple(flow))


def _compute_digests(cohort: Cohort) -> tuple[str, ...]:
    """Hash the analysed rows, and also those that only a weight or another column excluded.

    Exclusions differ between uses of one table: sampling weights of 0 and a calibration's groups
    each add some.
    """
    cohorts = [cohort]
    if len(cohort.rows) < len(cohort.frame):
        roles = attrs.evolve(cohort.roles, id=None, weights=None, cluster=None, strata=None)
        cohorts.append(cohort.schema.read_cohort(cohort.frame, roles))
    hashes = (item.compute_once(sort_hashes).astype("<u8") for item in cohorts)
    return tuple(dict.fromkeys(hashlib.sha256(rows.data).hexdigest() for rows in hashes))
