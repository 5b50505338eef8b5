"""The predictors of a study or a fit that lists none."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array, Mask
from heldout.contracts.learner import Learner
from heldout.contracts.outcome_type import OutcomeType
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.cells import UnreadableColumnError
from heldout.data.cohort import read_cohort
from heldout.data.features import Column, Features, read_column
from heldout.data.gaps import MAX_CLASS_LOSS, is_leaking
from heldout.data.imputer_spec import is_multiple
from heldout.data.predictor_rules import REPEATED_IDENTIFIER, find_exclusion_reason
from heldout.data.roles import DESIGN_ROLES, Roles
from heldout.data.table import find_column, get_column, has_column
from heldout.data.validation import has_few_donors
from heldout.errors import DataError, HeldoutError, SettingsError, format_list
from heldout.messages import Note
from heldout.outcomes import detect_outcome
from heldout.registry.resolution import Spec, resolve, resolve_all
from heldout.splitting.folds import get_key_column
from heldout.training.trained import check_learner

_MAX_LISTED_NAMES = 30
_MAX_ROW_LOSS = 0.25
_LEAK_REASON = "whether it is missing nearly reveals the outcome"


@attrs.frozen
class PredictorSelection:
    """The chosen predictors.

    Attributes:
        left_out: The reason for each other column that has no role, and is not in `exclude`.
        is_named: Whether the learners name their predictors, as a formula does.
        caveats: What the user must check about that choice.
    """

    predictors: tuple[str, ...]
    left_out: Mapping[str, str] = attrs.field(factory=dict)
    is_named: bool = False
    caveats: tuple[str, ...] = ()

    def describe_left_out(self) -> str:
        """Return sentences that name the columns left out, by reason, and then the caveats."""
        names: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            names.setdefault(reason, []).append(repr(name))
        clauses = (f"{format_list(v, _MAX_LISTED_NAMES)} ({k})" for k, v in names.items())
        text = f"Left out of the predictors: {'; '.join(clauses)}."
        return " ".join([*[text] * bool(names), *self.caveats])

    def list_notes(self) -> list[Note]:
        listed = format_list(self.predictors, _MAX_LISTED_NAMES)
        text = (
            f"The predictors are the columns that the learners name: {listed or 'none'}."
            if self.is_named
            else f"The predictors are the columns with no other role: {listed}. If one is not "
            "known at the time of prediction, list it in `exclude`."
        )
        return [Note("data", "caveat", f"{text} {self.describe_left_out()}".strip())]

    def build_settings(self) -> dict[str, Any]:
        return {"left_out": dict(self.left_out)}


def check_exclude(predictors: object, exclude: Sequence[str]) -> None:
    if predictors is not None and exclude:
        raise SettingsError(
            f"Give either `predictors` or `exclude`; got both, with exclude={list(exclude)}. "
            "Without `predictors`, every column that has no other role is one, less `exclude`."
        )


def select_predictors(
    frame: pd.DataFrame,
    all_roles: Sequence[Roles],
    exclude: Sequence[str],
    learners: Spec | Sequence[Spec] | None,
    *,
    metrics: Spec | Sequence[Spec] | None = None,
    splitter: Spec | None = None,
    required: Sequence[str] = (),
    test: pd.DataFrame | None = None,
) -> PredictorSelection:
    """Choose one set of predictors for the outcomes of `all_roles`, which differ only in that.

    Args:
        required: Columns that other settings need among the predictors.
        test: A second table, which must have each predictor too.
    """
    roles, outcome = _find_readable_outcome(frame, all_roles)
    plugins = resolve_all("learner", learners, outcome)
    excluded, chosen = _find_excluded(frame, exclude), _find_columns(frame, required)
    if both := sorted(excluded & chosen):
        raise SettingsError(f"`exclude` has {both[0]!r}, which `exposure` or `adjust` needs.")
    outcomes = _find_columns(frame, [each.outcome for each in all_roles])
    barred = excluded | outcomes | _find_columns(frame, [roles.time, roles.id])
    groups = _find_columns(frame, [n for each in plugins for n in each.plugin.list_groups()])
    factors = _find_columns(frame, roles.categorical)
    declared = _find_columns(frame, [n for each in plugins for n in each.plugin.list_factors()])
    names = [name for name in dict.fromkeys(frame.columns) if name not in barred]
    columns, errors = _read_columns(frame, names, factors | declared | groups)
    named = _list_named_columns(frame, roles, outcome, plugins, columns, groups)
    chosen = chosen.union(*filter(None, named))
    with_role = groups | _find_columns(frame, _list_role_columns(roles, outcome, metrics, splitter))
    declared_names = chosen | factors | with_role
    _check_independent_rows(frame, roles, (name for name in names if name not in declared_names))
    if None not in named:
        return PredictorSelection(
            tuple(name for name in names if name in chosen),
            is_named=True,
        )
    chosen |= factors - with_role
    names = [name for name in names if name in chosen or name not in with_role]
    for name in names:
        if name in errors and name in chosen:
            raise errors[name]
    left_out = {
        name: reason
        for name in names
        if name not in chosen and (reason := _find_reason(frame, name, test, errors.get(name)))
    }
    values = {name: columns[name][1] for name in names if name not in left_out}
    left_out |= _find_incomplete_columns(frame, all_roles, values, chosen)
    predictors = tuple(name for name in names if name not in left_out)
    selection = PredictorSelection(predictors, left_out)
    if not predictors:
        raise DataError(
            f"No column can be a predictor. {selection.describe_left_out()} Name them in "
            "`predictors`, or pass predictors=[] for a model without any."
        )
    return selection


def _find_readable_outcome(
    frame: pd.DataFrame, all_roles: Sequence[Roles]
) -> tuple[Roles, OutcomeType]:
    """One of several outcomes may be unusable, which the run reports as a failure."""
    for roles in all_roles[:-1]:
        with contextlib.suppress(HeldoutError):
            return roles, detect_outcome(frame, roles)
    return all_roles[-1], detect_outcome(frame, all_roles[-1])


def _find_columns(frame: pd.DataFrame, names: Sequence[str | None]) -> set[str]:
    """Return the table's spelling of each name."""
    return {find_column(frame, name) for name in names if name is not None}


def _find_excluded(frame: pd.DataFrame, exclude: Sequence[str]) -> set[str]:
    try:
        return _find_columns(frame, exclude)
    except DataError as error:
        raise DataError(f"`exclude` is invalid. {error}") from error


def _list_role_columns(
    roles: Roles, outcome: OutcomeType, metrics: Any, splitter: Any
) -> list[str | None]:
    names = [getattr(roles, role) for role in DESIGN_ROLES]
    for metric in resolve_all("metric", metrics, outcome) if metrics else ():
        names += metric.plugin.list_columns()
    if splitter is not None and (plugin := resolve("splitter", splitter, outcome).plugin).reads:
        names.append(get_key_column(plugin))
    return names


def _read_columns(
    frame: pd.DataFrame, names: Sequence[str], factors: set[str]
) -> tuple[dict[str, tuple[Column, Array]], dict[str, DataError]]:
    """Return each column that can be encoded, and the error of each other."""
    columns, errors = {}, {}
    for name in names:
        try:
            columns[name] = read_column(get_column(frame, name), categorical=name in factors)
        except DataError as error:
            errors[name] = error
    return columns, errors


def _list_named_columns(
    frame: pd.DataFrame,
    roles: Roles,
    outcome: OutcomeType,
    learners: Sequence[LabelledPlugin[Learner]],
    columns: Mapping[str, tuple[Column, Array]],
    groups: set[str],
) -> list[set[str] | None]:
    """Return the columns that each learner names, as in a formula; None if it takes them all."""
    roles = attrs.evolve(roles, categorical=(), censoring_learner=None, imputer=None)
    cohort = read_cohort(frame, roles, outcome)
    values = np.reshape([cells for _, cells in columns.values()], (len(columns), len(frame)))
    x = Features(tuple(column for column, _ in columns.values()), values.T).take(cohort.rows)
    sample = attrs.evolve(cohort.sample, x=x, reserved=tuple(groups & set(columns)))
    named: list[set[str] | None] = []
    for learner in learners:
        try:
            used = set(check_learner(learner, sample))
        except SettingsError:  # the run checks it again, against the chosen predictors
            used = set(columns)
        named.append(used - groups if set(columns) - used - groups else None)
    return named


def _find_reason(
    frame: pd.DataFrame, name: str, test: pd.DataFrame | None, error: DataError | None
) -> str | None:
    """Return why a column is left out. `error` is that of reading it as a predictor."""
    if test is not None and not has_column(test, name):
        return "absent from `test`"
    with contextlib.suppress(DataError):  # then `error` has the cause
        if reason := find_exclusion_reason(get_column(frame, name, allow_ambiguous=True)):
            return reason
    if isinstance(error, UnreadableColumnError):
        return error.reason
    return None if error is None else str(error).removesuffix(".")


def _find_incomplete_columns(
    frame: pd.DataFrame, all_roles: Sequence[Roles], values: Mapping[str, Array], chosen: set[str]
) -> dict[str, str]:
    """Return the reason for each column that is left out for its gaps. No value is compared."""
    gaps = {name: mask for name in values if (mask := np.isnan(values[name])).any()}
    if not (optional := [name for name in gaps if name not in chosen]):
        return {}
    has_outcome = np.zeros(len(frame), dtype=bool)
    classes, reasons = dict[str, Mask](), dict[str, str]()
    for roles in all_roles:
        with contextlib.suppress(HeldoutError):  # the run reports an unusable outcome
            outcome = detect_outcome(frame, roles)
            has_outcome |= ~np.isnan(y := outcome.encode(frame))
            masks = outcome.mask_classes(y)
            reasons |= {name: _LEAK_REASON for name in optional if is_leaking(gaps[name], masks)}
            suffix = f" of {roles.outcome!r}" * (len(all_roles) > 1)
            classes |= {noun + suffix: rows for noun, rows in masks.items()}
    optional = [name for name in optional if name not in reasons]
    if is_multiple(imputer := all_roles[0].imputer):
        scarce = [name for name in optional if has_few_donors(values[name][has_outcome])]
        reasons |= dict.fromkeys(scarce, "too few values for multiple imputation")
    elif imputer is None:
        rows = np.all([has_outcome, *(~gaps[name] for name in gaps if name in chosen)], axis=0)
        reasons |= _limit_exclusions(
            {name: gaps[name][rows] for name in optional},
            {noun: mask[rows] for noun, mask in classes.items()},
        )
    return reasons


def _limit_exclusions(gaps: Mapping[str, Mask], classes: Mapping[str, Mask]) -> dict[str, str]:
    """Add columns from the most complete, unless they exclude too many rows, or of a class."""
    limits: list[tuple[str, Mask | slice, float]] = [("rows", slice(None), _MAX_ROW_LOSS)]
    limits += [(f"the {noun}", rows, MAX_CLASS_LOSS) for noun, rows in classes.items()]
    is_excluded: Mask | bool = False
    reasons = {}
    for name in sorted(gaps, key=lambda name: gaps[name].sum()):
        is_lost = gaps[name] | is_excluded
        for noun, rows, max_loss in limits:
            if (lost := is_lost[rows]).sum() > max_loss * len(lost):
                own = gaps[name][rows].mean()
                total = f", or {lost.mean():.0%} with the other predictors" * bool(own <= max_loss)
                reasons[name] = f"missing in {own:.0%} of {noun}{total}, with no `imputer`"
                break
        else:
            is_excluded = is_lost
    return reasons


def _check_independent_rows(frame: pd.DataFrame, roles: Roles, names: Iterable[str]) -> None:
    """Raise `DataError` if `names` has a repeating identifier, and no role groups the rows."""
    if roles.id is not None or roles.cluster is not None:
        return
    for name in names:
        if _find_reason(frame, name, test=None, error=None) == REPEATED_IDENTIFIER:
            raise DataError(
                f"Column {name!r} seems to be an identifier, and its values repeat. Treating those "
                "rows as independent would make scores optimistic and intervals too narrow. Pass "
                f"id={name!r} if it identifies people, or cluster={name!r} if it identifies groups "
                "such as sites. If the rows are independent, list it in `exclude`."
            )
