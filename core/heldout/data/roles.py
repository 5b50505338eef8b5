"""The role of each column in a study."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self, TypedDict, get_args

import attrs

from heldout.data.cells import Label
from heldout.data.table import ColumnNames
from heldout.errors import SettingsError
from heldout.state import savable

type OutcomeKind = Literal["binary", "continuous", "survival", "multiclass"]

DESIGN_ROLES = ("id", "weights", "cluster", "strata")


def to_names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    """Convert None, one column name or several to a tuple of names."""
    if names is None:
        return ()
    is_collection = isinstance(names, Iterable) and not isinstance(names, str)
    return tuple(str(name).strip() for name in (names if is_collection else [names]))


class RoleKeywords(TypedDict, total=False):
    """The fields of `Roles` other than `outcome`, as the keywords of a function."""

    predictors: str | Sequence[str] | None
    event: Label | None
    outcome_kind: OutcomeKind | None
    time: str | None
    horizon: float | Sequence[float] | None
    censored: Label | None
    censoring_learner: Any
    imputer: Any
    categorical: str | Sequence[str] | None
    id: str | None
    ids_restart: bool
    weights: str | None
    cluster: str | None
    strata: str | None


@savable
@attrs.frozen(kw_only=True)
class Roles:
    """The roles of a table's columns.

    Attributes:
        outcome: The column to predict.
        predictors: The columns to predict it from.
        event: The outcome label that counts as 1. Not needed for 0/1, true/false or yes/no.
        outcome_kind: "multiclass" for three classes or more, or "continuous" for a measurement
            with so few values that it looks like codes.
        time: The column of follow-up times. It makes `outcome` a status: the `event`, `censored`,
            or any other value for a competing event.
        horizon: With `time`, the time by which the risk is predicted, or a list of times.
        censored: The status that means censored. Not needed for 0, false or no.
        censoring_learner: A learner by which the censoring weights depend on the predictors.
        imputer: Keeps rows with a missing predictor: "median", "iterative", "native" or a
            scikit-learn transformer. By default such rows are excluded.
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
    event: Label | None = None
    outcome_kind: OutcomeKind | None = None
    time: str | None = None
    horizon: float | Sequence[float] | None = None
    censored: Label | None = None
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
        is_transformer = hasattr(self.imputer, "transform") and hasattr(self.imputer, "get_params")
        if not is_transformer and self.imputer not in (None, "median", "iterative", "native"):
            raise SettingsError(
                "`imputer` must be 'median', 'iterative', 'native' or a scikit-learn transformer; "
                f"got {self.imputer!r}."
            )
        for keyword in ("horizon", "censored", "censoring_learner"):
            if self.time is None and getattr(self, keyword) is not None:
                raise SettingsError(f"`{keyword}` needs `time`, the column of follow-up times.")
        if self.time == self.outcome:
            raise SettingsError(f"The column {self.time!r} cannot be both `outcome` and `time`.")
        for index, name in enumerate(self.predictors):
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
