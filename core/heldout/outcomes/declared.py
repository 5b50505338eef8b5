"""An outcome that the user declares without a table, so that each table gives its coding."""

from collections.abc import Sequence

import attrs
import pandas as pd

from heldout.contracts.outcome_type import OutcomeType
from heldout.data.class_labels import find_label
from heldout.data.cohort import Cohort, read_cohort
from heldout.data.outcome_encoding import OutcomeEncoding
from heldout.data.roles import Roles
from heldout.data.sample import Sample
from heldout.errors import SettingsError
from heldout.fitted.open_schema import OpenSchema
from heldout.labels import Label, get_code, to_label
from heldout.outcomes.binary.outcome import BinaryOutcome
from heldout.outcomes.continuous.outcome import ContinuousOutcome
from heldout.outcomes.survival.outcome import SurvivalOutcome
from heldout.outcomes.survival.times import parse_horizons
from heldout.state import savable


def declare_outcome(roles: Roles) -> OutcomeType:
    """Return the outcome that `roles` describe. Of its labels, only the event is meaningful."""
    named = roles.event if isinstance(roles.event, tuple) else [roles.event]
    event, *others = (1 if label is None else to_label(label) for label in named)
    if roles.time is not None and roles.outcome_kind in (None, "survival"):
        horizons, is_duration = parse_horizons(roles.horizon)
        return SurvivalOutcome(
            name=roles.outcome,
            horizons=horizons,
            time=roles.time,
            event_label=event,
            other_event_labels=tuple(others),
            is_duration=is_duration,
        )
    if roles.time is None and roles.outcome_kind == "binary":
        return BinaryOutcome(roles.outcome, (f"not {event}", event))
    if roles.time is None and roles.outcome_kind == "continuous" and roles.event is None:
        return ContinuousOutcome(roles.outcome)
    raise SettingsError(
        "Declare a logistic model with outcome_kind='binary'; a linear one with "
        "outcome_kind='continuous', `sd` and no `event`; or a Cox model with `time` and "
        f"`baseline_survival`. Got outcome_kind={roles.outcome_kind!r} and time={roles.time!r}."
    )


@savable("declared_schema")
@attrs.frozen
class DeclaredSchema(OpenSchema):
    """The schema of `define_fit`. It reads each table's outcome as `fit` would."""

    def read_cohort(
        self, frame: pd.DataFrame, roles: Roles, required_columns: Sequence[str] = ()
    ) -> Cohort:
        outcome = type(self.outcome).from_table(frame, roles)
        return read_cohort(frame, roles, outcome, self.encode_features(frame), required_columns)

    def predicts(self, outcome: OutcomeEncoding[Sample]) -> bool:
        declared = self.outcome
        if (declared.kind, declared.name) != (outcome.kind, outcome.name):
            return False
        if isinstance(declared, SurvivalOutcome) and isinstance(outcome, SurvivalOutcome):
            events = [(o.event_label, *o.other_event_labels) for o in (declared, outcome)]
            is_same_time = declared.time == outcome.time
            return is_same_time and _is_same_event(*events)
        if declared.event is None or outcome.event is None:
            return True
        return _is_same_event([declared.event], [outcome.event])


def _is_same_event(declared: Sequence[Label], actual: Sequence[Label]) -> bool:
    """A label may also be declared by its code, or as 1 for yes."""
    matches = (
        find_label(declared, label) is not None
        or get_code(label) in declared
        or find_label((0, 1), label) in declared
        for label in actual
    )
    return len(declared) == len(actual) and all(matches)
