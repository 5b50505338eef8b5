"""Notes and failures: what a run reports beside its numbers."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import attrs

from heldout.errors import PluginError, PluginWarning
from heldout.state import savable

type NoteKind = Literal[
    "caveat",
    "censoring",
    "class_gaps",
    "event",
    "failure",
    "fit",
    "flow",
    "method",
    "missing",
    "reuse",
    "support",
    "threshold",
    "uncertainty",
]
type RunStage = Literal["data", "training", "scoring", "effects"]


@attrs.frozen
class Note:
    """A statement that the reader of a result should know.

    Attributes:
        stage: The part of the run that it concerns.
        kind: Its subject. Code selects notes by this field, never by their text.
        text: The statement.
        learner: The learner's label, or "" if it concerns every learner.
    """

    stage: RunStage
    kind: NoteKind
    text: str
    learner: str = ""


@savable("failure")
@attrs.frozen
class Failure:
    """A plugin that raised an error or violated its contract.

    Attributes:
        kind: The kind of plugin, or "outcome" or "distribution" if no single plugin is at fault.
        plugin: Its label.
        stage: What was running.
        cause: The error, on one line.
    """

    kind: str
    plugin: str
    stage: str
    cause: str

    def __str__(self) -> str:
        return f"The {self.kind} {self.plugin!r} failed in {self.stage}: {self.cause}"


def report_failures(failures: Iterable[Failure], *, fatal: bool = False) -> list[Failure]:
    """Warn of the first failure of each plugin at each stage, and return those failures.

    Raises:
        PluginError: If `fatal` is set, because the run has no result left.
    """
    first_failures: dict[tuple[str, ...], Failure] = {}
    for failure in failures:
        first_failures.setdefault((failure.kind, failure.plugin, failure.stage), failure)
    if fatal:
        raise PluginError(" ".join(map(str, first_failures.values())))
    for failure in first_failures.values():
        warn_user(str(failure), PluginWarning)
    return list(first_failures.values())


def warn_user(text: str, category: type[Warning]) -> None:
    """Give a warning that points to the caller's line, however deep in heldout it arises."""
    warnings.warn(text, category, skip_file_prefixes=(f"{Path(__file__).parent}{os.sep}",))


def join_notes(*notes: str) -> str:
    """Join distinct, non-empty notes into one cell of a `note` column."""
    return "; ".join(dict.fromkeys(filter(None, notes)))
