"""Outcome types. No module outside this package branches on the outcome's kind."""

from collections.abc import Mapping
from typing import Any

import attrs
import pandas as pd

from heldout.contracts.outcome_type import OutcomeType
from heldout.data.roles import OutcomeKind, Roles
from heldout.data.table import get_column
from heldout.errors import SettingsError
from heldout.outcomes.binary.outcome import BinaryOutcome
from heldout.outcomes.continuous.outcome import ContinuousOutcome, is_measurement
from heldout.outcomes.multiclass.outcome import MulticlassOutcome
from heldout.outcomes.ordinal.outcome import OrdinalOutcome
from heldout.outcomes.survival.outcome import SurvivalOutcome

OUTCOME_TYPES: dict[OutcomeKind, type[OutcomeType]] = {
    outcome_type.kind: outcome_type
    for outcome_type in (
        BinaryOutcome,
        ContinuousOutcome,
        SurvivalOutcome,
        MulticlassOutcome,
        OrdinalOutcome,
    )
}


def detect_outcome(frame: pd.DataFrame, roles: Roles) -> OutcomeType:
    """Describe the outcome of a table. Its kind is inferred only where that is unambiguous."""
    kind = roles.outcome_kind
    if roles.time is not None:
        if kind not in (None, "survival"):
            raise SettingsError(f"`time` is for a survival outcome; got outcome_kind={kind!r}.")
        kind = "survival"
    elif kind is None:
        is_continuous = roles.event is None and is_measurement(get_column(frame, roles.outcome))
        kind = "continuous" if is_continuous else "binary"
    return OUTCOME_TYPES[kind].from_table(frame, roles)


def serialize_outcome(outcome: OutcomeType) -> dict[str, Any]:
    """Return the outcome as JSON values."""
    return {"kind": outcome.kind} | attrs.asdict(outcome)


def deserialize_outcome(fields: Mapping[str, Any]) -> OutcomeType:
    """Invert `serialize_outcome`. Format 1 stored no kind, and labels only if it was binary."""
    values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
    kind = values.pop("kind", "binary" if values["labels"] else "continuous")
    return OUTCOME_TYPES[kind](**values)
