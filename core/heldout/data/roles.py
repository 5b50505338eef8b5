"""The role of each column in a study."""

import datetime
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import Any, Literal, Self, TypedDict, get_args

import attrs
import numpy as np
import pandas as pd

from heldout.data.cells import Label
from heldout.data.imputer_spec import check_imputer
from heldout.data.table import ColumnNames
from heldout.errors import SettingsError
from heldout.state import savable

type OutcomeKind = Literal["binary", "continuous", "survival", "multiclass", "ordinal"]
type Labels = Label | Sequence[Label]
type Horizons = float | str | datetime.timedelta | Sequence[float | str | datetime.timedelta]

KAPLAN_MEIER = "kaplan_meier"
DESIGN_ROLES = ("id", "weights", "cluster", "strata")
# A kind that is a special case of another is also served by the plugins of that one.
GENERAL_KINDS: dict[str, OutcomeKind] = {"ordinal": "multiclass"}


def match_kind(kind: str, declared: Collection[str]) -> str | None:
    """Return the kind as which a plugin with the `declared` outcomes serves `kind`, or None."""
    return next((k for k in (kind, GENERAL_KINDS.get(kind)) if k in declared), None)


def to_names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    """Convert None, one column name or several to a tuple of names."""
    if names is None:
        return ()
    is_collection = isinstance(names, Iterable) and not isinstance(names, str)
    return tuple(str(name).strip() for name in (names if is_collection else [names]))


def normalize_horizon(horizon: Any) -> Any:
    """Convert a collection to a tuple, and a duration to text, so that both are savable."""
    if isinstance(horizon, datetime.timedelta | np.timedelta64):
        return f"{pd.Timedelta(horizon) / pd.Timedelta(days=1):.15g} days"
    values = _freeze_collection(horizon)
    return tuple(map(normalize_horizon, values)) if isinstance(values, tuple) else values


def _freeze_collection(values: Any) -> Any:
    is_collection = isinstance(values, Iterable) and not isinstance(values, str)
    return tuple(values) if is_collection else values


def _freeze_sequence(values: Any) -> Any:
    """A set has no order, and a mapping may hold one in its values, so both stay to be refused."""
    return values if isinstance(values, Set | Mapping) else _freeze_collection(values)


class RoleKeywords(TypedDict, total=False):
    """The fields of `Roles` other than `outcome`, as the keywords of a function."""

    predictors: str | Sequence[str] | None
    event: Labels | None
    outcome_kind: OutcomeKind | None
    classes: Sequence[Label] | None
    time: str | None
    horizon: Horizons | None
    censored: Labels | None
    competing: Labels | None
    censoring_learner: Any
    imputer: Any
    categorical: str | Sequence[str] | None
    id: str | None
    ids_restart: bool
    weights: str | None
    cluster: str | None
    strata: str | None


@savable("roles")
@attrs.frozen(kw_only=True)
class Roles:
    """The roles of a table's columns.

    Attributes:
        outcome: The column to predict.
        predictors: The columns to predict it from. By default, every column that has no other
            role, apart from identifiers, dates, free text, and constant or mostly missing columns.
        event: The outcome label that counts as 1. Not needed for 0/1, true/false or yes/no.
            With `time`, it may be a list.
        outcome_kind: "multiclass" for three classes or more, "ordinal" if they have an order, or
            "continuous" for a measurement with so few values that it looks like codes.
        classes: An ordinal outcome's classes, from the lowest to the highest. Not needed for
            numbers or an ordered categorical.
        time: The column of follow-up times, as numbers or durations. It makes `outcome` a status.
        horizon: With `time`, the time by which the risk is predicted, or a list of times. For a
            column of durations it needs a unit, as in "5 years".
        censored: The status that means censored, or a list. Not needed for 0, false or no.
        competing: The statuses that are competing events. By default, the other codes from 0 to 9.
        censoring_learner: The model of the censoring weights: a learner, or "kaplan_meier". By
            default Kaplan-Meier, or "cox" if censoring depends on the predictors with p < 0.001.
        imputer: Keeps rows with a missing predictor: "multiple" (or {"name": "multiple",
            "imputations": 20}), "median", "iterative", "native", or a scikit-learn transformer or
            its import path. By default such rows are excluded.
        categorical: Columns that are factors although they hold numbers.
        id: The column that identifies a person, whose rows are split and resampled together.
        ids_restart: Whether a second table numbers its people anew. By default, an `id` that two
            tables share is the same person.
        weights: The column of sampling weights, on any scale.
        cluster: The column of groups that were sampled together, nested in `strata`.
        strata: The column of strata within which rows or clusters were sampled.
    """

    outcome: str
    predictors: tuple[str, ...] = attrs.field(default=(), converter=to_names)
    event: Labels | None = attrs.field(default=None, converter=_freeze_collection)
    outcome_kind: OutcomeKind | None = None
    classes: Sequence[Label] | None = attrs.field(default=None, converter=_freeze_sequence)
    time: str | None = None
    horizon: Horizons | None = attrs.field(default=None, converter=normalize_horizon)
    censored: Labels | None = attrs.field(default=None, converter=_freeze_collection)
    competing: Labels | None = attrs.field(default=None, converter=_freeze_collection)
    censoring_learner: Any = None
    imputer: Any = None
    categorical: tuple[str, ...] = attrs.field(default=(), converter=to_names)
    id: str | None = None
    ids_restart: bool = False
    weights: str | None = None
    cluster: str | None = None
    strata: str | None = None

    def __attrs_post_init__(self) -> None:
        for role in ("outcome", "time", *DESIGN_ROLES):
            name = getattr(self, role)
            if not isinstance(name, str) and (name is not None or role == "outcome"):
                raise SettingsError(f"`{role}` must be the name of one column; got {name!r}.")
        kinds = get_args(OutcomeKind.__value__)
        if self.outcome_kind not in (None, *kinds):
            raise SettingsError(
                f"`outcome_kind` must be {' or '.join(map(repr, kinds))}; "
                f"got {self.outcome_kind!r}."
            )
        if self.classes is not None and self.outcome_kind != "ordinal":
            raise SettingsError(
                "`classes` gives the order of an ordinal outcome, so it needs "
                f"outcome_kind='ordinal'; got outcome_kind={self.outcome_kind!r}."
            )
        if not isinstance(self.classes, tuple | None) or self.classes == ():
            raise SettingsError(
                f"`classes` must be a list of labels, lowest first; got {self.classes!r}."
            )
        check_imputer(self.imputer)
        for keyword in ("horizon", "censored", "competing", "censoring_learner"):
            if self.time is None and getattr(self, keyword) is not None:
                raise SettingsError(f"`{keyword}` needs `time`, the column of follow-up times.")
        if self.time is None and isinstance(self.event, tuple):
            raise SettingsError(
                f"`event` may be a list only with `time`; got {list(self.event)}. Give one label."
            )
        for keyword in ("event", "censored"):
            if isinstance(labels := getattr(self, keyword), tuple) and not labels:
                raise SettingsError(f"`{keyword}` must name at least one status; got none.")
        if self.time == self.outcome:
            raise SettingsError(f"The column {self.time!r} cannot be both `outcome` and `time`.")
        for index, name in enumerate(to_names(self.predictors)):
            if name == self.time:
                raise SettingsError(f"The follow-up time {name!r} cannot also be a predictor.")
            if name == self.outcome.strip():
                raise SettingsError(f"The outcome {name!r} cannot also be a predictor.")
            if name == self.id:
                raise SettingsError(f"The identifier {name!r} cannot also be a predictor.")
            if name in self.predictors[:index]:
                raise SettingsError(f"The predictor {name!r} is listed twice.")

    def _resolve_names(self, names: ColumnNames) -> Self:
        """Spell each column one way, and validate the roles again under those spellings."""
        resolved: dict[str, Any] = {}
        for role in ("outcome", "predictors", "time", "categorical", *DESIGN_ROLES):
            if isinstance(value := getattr(self, role), str):
                resolved[role] = names.resolve(value)
            elif value is not None:
                resolved[role] = names.resolve_all(value)
        return attrs.evolve(self, **resolved)
