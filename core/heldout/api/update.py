"""The path of `calibrate` that fits a new regression on a model's linear predictor."""

from collections.abc import Sequence

import attrs
import numpy as np
import pandas as pd

from heldout.contracts.outcome_type import get_outcome_type
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.cohort import Cohort, read_features
from heldout.data.imputer_spec import is_multiple
from heldout.data.table import ColumnNames
from heldout.data.validation import check_training_sample
from heldout.errors import SettingsError, format_list
from heldout.execution.seeds import derive_learner_seed
from heldout.fitted.coefficients import format_equations
from heldout.fitted.open_schema import OpenSchema
from heldout.fitted.outcome_model import OutcomeModel
from heldout.fitted.updated_model import (
    LINEAR_PREDICTOR,
    EarlierGuard,
    EarlierModel,
    UpdateLearner,
)
from heldout.guard.reuse import ReuseGuard
from heldout.outcomes.updating import plan_update
from heldout.registry.resolution import resolve
from heldout.training.levels import TrainingLevels
from heldout.training.trained import train


def add_predictors(
    fitted: OutcomeModel, frame: pd.DataFrame, add: Sequence[str], categorical: Sequence[str]
) -> tuple[OutcomeModel, tuple[str, ...]]:
    """Return a model that reads and guards tables with `add` too, and those columns' names."""
    if fitted.group_columns:
        raise SettingsError(
            f"The fit was calibrated by {format_list(map(repr, fitted.group_columns))}, so it has "
            "no single linear predictor. Update it before calibrating by group."
        )
    names, old = ColumnNames(frame), fitted.roles
    names.resolve_all(filter(None, (old.outcome, old.time, old.id, *old.predictors)))
    added, factors = names.resolve_all(add), names.resolve_all(categorical)
    if LINEAR_PREDICTOR in added or len(set(added)) < len(added):
        raise SettingsError(
            f"`add` must list distinct columns other than {LINEAR_PREDICTOR!r}; got {added}."
        )
    new = [name for name in added if name not in old.predictors]
    if unknown := [name for name in factors if name not in new]:
        raise SettingsError(f"`categorical` must be among the new predictors {new}; got {unknown}.")
    x = read_features(frame, attrs.evolve(old, predictors=new, categorical=factors))
    extended = attrs.evolve(
        fitted,
        roles=attrs.evolve(
            old, predictors=[*old.predictors, *new], categorical=[*old.categorical, *factors]
        ),
        schema=attrs.evolve(fitted.schema, columns=(*fitted.schema.columns, *x.columns)),
        guards=tuple(EarlierGuard.from_guard(g, old.predictors) for g in fitted.select_guards()),
    )
    return extended, tuple(added)


def update_model(
    original: OutcomeModel,
    extended: OutcomeModel,
    cohort: Cohort,
    added: tuple[str, ...],
    method: str,
) -> OutcomeModel:
    """Fit the update of `original` to `cohort`, which `extended` read. See `add_predictors`."""
    sample, outcome = cohort.sample, get_outcome_type(cohort.sample.outcome)
    check_training_sample(sample)
    original.check_levels(sample.x)
    equations = format_equations({outcome.name: original}, abbreviate=False)
    earlier = EarlierModel(
        original.roles.predictors,
        original.model,
        tuple(step.calibrators["conditional"][0] for step in original.calibrations),
        tuple(equations.get(outcome.name, "").splitlines()[1:]),
    )
    is_complete = ~np.isnan(sample.x.select(original.roles.predictors).values).any(axis=1)
    x = sample.x.take(is_complete) if is_complete.any() else sample.x
    update = plan_update(outcome, earlier.predict(x), method)
    imputer = None
    if sample.imputer is not None and not is_multiple(cohort.roles.imputer):
        imputer = "median" if sample.imputer == "native" else sample.imputer
        sample = attrs.evolve(sample, imputer="native")
    regression = resolve("learner", update.regression, outcome).plugin
    learner = UpdateLearner(earlier, update.link, added, regression, imputer if added else None)
    trained = train(learner, sample, derive_learner_seed(original.seed))
    label = f"updated {original.learner.label.removeprefix('updated ')}"
    updated = OutcomeModel.from_training(
        LabelledPlugin(label, learner), cohort, original.seed, trained
    )
    absent_levels = TrainingLevels.learn(sample.x.select(added), sample.case_weights)
    schema = cohort.schema
    if isinstance(old := original.schema, OpenSchema):
        open_factors = tuple(name for name in old.open_factors if name not in added)
        schema = OpenSchema(outcome, schema.columns, open_factors, old.unknown_references)
    additions = f", and added {format_list(added)}" * bool(added)
    return attrs.evolve(
        updated,
        schema=schema,
        roles=attrs.evolve(extended.roles, imputer=cohort.roles.imputer),
        guards=(*extended.guards, ReuseGuard.from_cohort(cohort, "calibrate")),
        restricted_columns=(
            *original.list_restricted_columns(),
            *absent_levels.list_restricted_columns(),
        ),
        disclosures=(*original.list_disclosures(), *updated.list_disclosures()),
    ).add_notes([*extended.model.notes(), f"the update estimated {update.description}{additions}"])
