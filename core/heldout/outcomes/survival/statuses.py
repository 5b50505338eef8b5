"""The meaning of each value of a status column. None is inferred from an unnamed value."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from heldout.data.cells import Label, describe_counts, to_label
from heldout.data.class_labels import find_label
from heldout.data.roles import Labels, Roles
from heldout.errors import DataError, format_list
from heldout.labels import get_code

# The labels that need no `censored` and no `event`.
_CONVENTIONAL_LABELS: tuple[tuple[Label, Label], ...] = ((0, 1), ("no", "yes"))
# Without `competing`, these codes are competing events unless they are named otherwise.
_CAUSE_CODES = range(10)


class StatusLabels(NamedTuple):
    """The labels of each status, in the order of the codes 0, 1 and 2."""

    censored: tuple[Label, ...]
    event: tuple[Label, ...]
    competing: tuple[Label, ...]

    def find_code(self, label: Label) -> int | None:
        """Return the code of `label`, or None if it has no meaning."""
        labels = [named for group in self for named in group]
        if (match := find_label(labels, label)) is None:
            return None
        return next(code for code, group in enumerate(self) if match in group)


def select_status_labels(name: str, counts: dict[Label, int], roles: Roles) -> StatusLabels:
    """Assign every label in `counts` to one status. Raises `DataError` if one is unexplained."""
    contents = f"The status {name!r} holds {describe_counts(counts)}."
    censored, event = next(
        (pair for pair in _CONVENTIONAL_LABELS if _count_matches(counts, pair)),
        _CONVENTIONAL_LABELS[0],
    )
    named = StatusLabels(
        _match_labels(counts, censored if roles.censored is None else roles.censored),
        _match_labels(counts, event if roles.event is None else roles.event),
        _match_labels(counts, () if roles.competing is None else roles.competing),
    )
    if not _count_matches(counts, named.event):
        if roles.event is not None:
            raise DataError(f"{contents} event={roles.event!r} is not one of them.")
        raise DataError(
            f"{contents} Say which value is the event with `event`, and which means censored "
            "with `censored`."
        )
    for label, count in Counter(label for group in named for label in group).items():
        if count > 1:
            keywords = [f"`{key}`" for key, group in named._asdict().items() if label in group]
            raise DataError(
                f"{contents} {label!r} cannot be both {' and '.join(keywords)}. Give them "
                "different values; by default `censored` is 0 or no, and `event` is 1 or yes."
            )
    if not (unnamed := {k: n for k, n in counts.items() if not any(k in g for g in named)}):
        return named
    for keyword, group in named._asdict().items():
        # censored=0 is how to declare that no row is censored.
        absent = [k for k in group if k not in counts and (keyword, k) != ("censored", censored)]
        if absent:
            raise DataError(
                f"{contents} {keyword}={absent[0]!r} is not one of them, and "
                f"{format_list(map(repr, unnamed))} is not named in `event`, `censored` or "
                "`competing`. Correct the spelling, or name every value."
            )
    if roles.competing is None:
        unknown = {k: n for k, n in unnamed.items() if get_code(k) not in _CAUSE_CODES}
    else:
        unknown = unnamed
    if unknown:
        raise DataError(
            f"The status {name!r} holds {describe_counts(unknown)}, whose meaning is not given. "
            "Name each value in `event`, `censored` or `competing`. If it is an unknown status, "
            "list it in a file's `missing`, or leave those cells empty."
        )
    return named._replace(competing=tuple(unnamed))


def _match_labels(labels: Iterable[Label], values: Labels) -> tuple[Label, ...]:
    """Return `values` as `labels` spells them. A value that matches none is kept."""
    listed = [values] if isinstance(values, str) or not isinstance(values, Sequence) else values
    matches = ((find_label(labels, value), value) for value in listed)
    return tuple(dict.fromkeys(to_label(v) if match is None else match for match, v in matches))


def _count_matches(labels: Iterable[Label], values: Iterable[Label]) -> int:
    return sum(find_label(labels, value) is not None for value in values)
