"""The fitted model of one outcome, with its encoding, guards and calibrations."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import attrs
import numpy as np
import pandas as pd

from heldout.adapters.fixed_rules import RuleModel
from heldout.arrays import Array, Index, Mask
from heldout.contracts.learner import Learner, Model
from heldout.contracts.outcome_type import get_outcome_type
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.cohort import Cohort, Schema, adapt_roles
from heldout.data.features import Column, Features
from heldout.data.outcome_encoding import OutcomeEncoding
from heldout.data.roles import Roles
from heldout.data.sample import Sample
from heldout.data.table import get_column
from heldout.data.training_range import TrainingRange
from heldout.distributions.predictive import Distribution, Predictive
from heldout.errors import SettingsError, format_count, format_list
from heldout.execution.tasks import limit_threads
from heldout.fitted.calibration_map import CalibrationMap
from heldout.fitted.disclosure import list_disclosures
from heldout.fitted.missing_codes import MissingCodes, collect_missing_codes
from heldout.fitted.open_schema import OpenSchema, list_new_labels
from heldout.guard.reuse import ReuseGuard
from heldout.imputation.single import TransformerImputer
from heldout.labels import Label
from heldout.messages import Note
from heldout.progress import show_progress
from heldout.state import savable
from heldout.training.levels import TrainingLevels, compute_level_proportions
from heldout.training.trained import Trained, Uncertainty

AVERAGE_LEVEL = "(average)"
_UNKNOWN_RANGE_NOTE = "the fit has no record of its predictors' ranges, so `support` is unknown"


@savable("outcome_model")
@attrs.frozen(eq=False)
class OutcomeModel:
    """The model of one outcome. It holds none of the training rows.

    Attributes:
        baseline: The prediction from the training outcomes alone, as one row, if it is known.
        training_range: Its limits are NaN if they are not known.
        guards: The guard of the training rows, then one for each calibration.
        fitted_columns: The predictors as they were fitted, if `schema` has gained levels since.
        new_level_factors: The factors in which a level without training rows is accepted, and
            predicted at the average of the others.
        missing_codes: The codes that meant a missing value in the training file, by column.
        row_count: The number of training rows, or 0 if it was not recorded.
        excluded_counts: The number of the table's other rows, by the reason for their exclusion.
        disclosures: The parts of `model` that hold a person's values, or None if not recorded.
        coding: How the training outcomes were interpreted, or "" if they need no interpretation.
        restricted_columns: For an updated model, the factors of which one of its parts has seen
            only these levels.
        adapted_factors: The factors whose new levels a calibration locates. So their predictions
            do not include the variance between levels.
        level_proportions: The weighted frequencies of each factor's levels in the training rows,
            if they were recorded.
        averaged_columns: Those of `new_level_factors` whose average is weighted by
            `level_proportions`, with only their training levels.
    """

    learner: LabelledPlugin[Learner]
    roles: Roles
    schema: Schema
    seed: int
    model: Trained
    baseline: Distribution | None
    training_range: TrainingRange
    guards: tuple[ReuseGuard, ...]
    calibrations: tuple[CalibrationMap, ...] = ()
    fitted_columns: tuple[Column, ...] = ()
    new_level_factors: tuple[str, ...] = ()
    missing_codes: MissingCodes = attrs.field(factory=dict)
    row_count: int = 0
    excluded_counts: Mapping[str, int] = attrs.field(factory=dict)
    disclosures: tuple[str, ...] | None = None
    coding: str = ""
    restricted_columns: tuple[Column, ...] = ()
    adapted_factors: tuple[str, ...] = ()
    level_proportions: Mapping[str, Array] = attrs.field(factory=dict)
    averaged_columns: tuple[Column, ...] = ()

    @classmethod
    def from_training(
        cls, learner: LabelledPlugin[Learner], cohort: Cohort, seed: int, model: Trained
    ) -> OutcomeModel:
        """Wrap a model that was trained on all of `cohort`."""
        cohort = cohort if model.inputs is None else cohort.select(model.inputs)
        sample = cohort.sample
        baseline = sample.outcome.fit_baseline(sample)
        training_range = TrainingRange.from_features(sample.x)
        guards = (ReuseGuard.from_cohort(cohort, "fit"),)
        stages = (stage for stage in cohort.flow if stage.kind == "excluded")
        schema = cohort.schema
        factors = tuple(learner.plugin.list_groups())
        if learner.plugin.takes_new_levels and not learner.plugin.is_fixed:
            factors = tuple(c.name for c in schema.columns if c.levels is not None)
        if factors:
            schema = OpenSchema(schema.outcome, schema.columns, open_factors=factors)
        return cls(
            *(learner, cohort.roles, schema, seed, model, baseline, training_range, guards),
            disclosures=list_disclosures(model, None if learner.plugin.is_fixed else sample),
            missing_codes=collect_missing_codes(cohort),
            coding=get_outcome_type(sample.outcome).describe_coding(cohort),
            row_count=len(sample),
            level_proportions=compute_level_proportions(sample.x, sample.case_weights),
            excluded_counts={stage.stage: stage.rows for stage in stages if stage.rows},
        )

    def predict(self, frame: pd.DataFrame, uncertainty: Uncertainty) -> Distribution:
        """Predict every row of `frame`, with NaN where a required value is missing."""
        x = self.schema.encode_features(frame)
        present = ~np.isnan(x.values).any(axis=1) | (self.model.imputer is not None)
        for calibration in self.calibrations:
            present &= ~np.isnan(calibration.encode_groups(frame))
        if not present.any():
            return self._predict_nothing(uncertainty).spread_over(present)
        rows = np.flatnonzero(present)
        if len(rows) == len(frame):
            return self.predict_rows(frame, rows, x, uncertainty)
        return self.predict_rows(frame, rows, x.take(rows), uncertainty).spread_over(present)

    def _predict_nothing(self, uncertainty: Uncertainty) -> Distribution:
        """Return a prediction of the model's family with no rows."""
        typical = np.nan_to_num(self.training_range.low, neginf=0)[None]
        typical = typical if self.has_training_range else typical[:0]
        with show_progress("Predicting"), limit_threads():
            prediction = self.model.select_uncertainty(uncertainty).predict(
                Features(self.model_columns, typical)
            )
        assert isinstance(prediction, Distribution)
        return prediction.take(slice(0))

    def predict_rows(
        self, frame: pd.DataFrame, rows: Index, x: Features, uncertainty: Uncertainty
    ) -> Distribution:
        """Predict the complete `rows` of `frame`, whose predictors are `x`."""
        self.check_levels(x)
        return self.predict_with(self.model, frame, rows, x, uncertainty)

    def predict_with(
        self,
        model: Trained,
        frame: pd.DataFrame,
        rows: Index,
        x: Features,
        uncertainty: Uncertainty,
    ) -> Distribution:
        """Predict with `model`, averaging over its absent levels, and apply the calibrations."""
        predict = partial(self._predict_new_levels, model.select_uncertainty(uncertainty))
        levels = self.build_averaged_levels(x)
        with show_progress("Predicting"), limit_threads():
            prediction = levels.predict(predict, x, model, self.adapted_factors)
        assert isinstance(prediction, Distribution)
        for calibration in self.calibrations:
            groups = calibration.encode_groups(frame)[rows].astype(np.intp)
            prediction = calibration.apply(prediction, groups, uncertainty)
        return prediction

    def build_averaged_levels(self, x: Features) -> TrainingLevels:
        """Return what averages over the fitted levels of `new_level_factors`, and no others."""
        pairs = zip(x.columns, self.model_columns, strict=True)
        known = [old if new.name in self.new_level_factors else new for new, old in pairs]
        weights = {c.name: self.level_proportions[c.name] for c in self.averaged_columns}
        return TrainingLevels.from_extended(x.columns, known, weights)

    def _predict_new_levels(self, model: Trained, x: Features) -> Predictive:
        """A transformer has no input for a new level, so it sees a missing value instead."""
        if not isinstance(model.imputer, TransformerImputer) or x.columns == self.model_columns:
            return model.predict(x)
        limits = [len(column.levels or ()) or np.inf for column in self.model_columns]
        is_new = x.values >= limits
        masked = Features(self.model_columns, np.where(is_new, np.nan, x.values))
        imputed = model.imputer.transform(masked)
        for j in np.flatnonzero(is_new.any(axis=0)):
            filled = imputed.select([x.names[j]]).values[:, 0]
            imputed = imputed.assign(x.names[j], np.where(is_new[:, j], x.values[:, j], filled))
        extended = dict(zip(x.names, x.columns, strict=True))
        columns = tuple(extended.get(column.name, column) for column in imputed.columns)
        return attrs.evolve(model, imputer=None).predict(Features(columns, imputed.values))

    def add_levels(self, frame: pd.DataFrame) -> OutcomeModel:
        """Return a model whose schema has the new levels of `frame` that it can predict."""
        if not isinstance(self.schema, OpenSchema):
            return self
        schema = self.schema.add_levels(frame)
        names = {*self.schema.unknown_references} - {*schema.unknown_references}
        resolved = {column.name: column for column in schema.columns if column.name in names}
        notes = [
            f"the reference level of {name!r} is {column.get_label(len(column.terms))!r}, the only "
            "level in the table that no coefficient names"
            for name, column in resolved.items()
        ]
        fitted_columns = tuple(resolved.get(c.name, c) for c in self.model_columns)
        return attrs.evolve(self, schema=schema, fitted_columns=fitted_columns).add_notes(notes)

    def predicts(self, outcome: OutcomeEncoding[Sample]) -> bool:
        """Return whether `outcome` is the model's, apart from its horizons."""
        return attrs.evolve(self.schema.outcome, horizons=outcome.horizons) == outcome or (
            isinstance(self.schema, OpenSchema) and self.schema.predicts(outcome)
        )

    def find_outside(self, x: Features) -> Mask | None:
        """Return the mask of rows outside the training range, or None if that is unknown."""
        if not self.has_training_range:
            return None
        masks = [self.training_range.find_outside(x), *self.find_new_levels(x).values()]
        return np.asarray(np.any(masks, axis=0))

    def find_new_levels(self, x: Features) -> dict[str, Mask]:
        """Return each factor's mask of rows whose level neither training nor calibration had."""
        masks = {}
        for column, fitted, codes in zip(
            self.schema.columns, self.model_columns, x.values.T, strict=True
        ):
            if column.levels and fitted.levels and column.name not in self.group_columns:
                averaged = [
                    code for code, label in enumerate(column.levels) if label == AVERAGE_LEVEL
                ]
                masks[column.name] = (codes >= len(fitted.levels)) & ~np.isin(codes, averaged)
        return masks

    def check_levels(self, x: Features) -> None:
        """Raise `DataError` if a row has a level without training rows."""
        for column in self.list_restricted_columns():
            column.encode(x.select([column.name]).frame()[column.name])

    def get_factor(self, name: str) -> Column | None:
        """Return the predictor `name` with the levels that it can predict, if it is a factor."""
        columns = (*self.list_restricted_columns(), *self.schema.columns)
        return next((c for c in columns if c.name == name and c.levels is not None), None)

    def accept_levels(self, name: str, labels: Sequence[Label]) -> OutcomeModel:
        """Return a model that predicts new `labels` of a factor at the average of its levels."""
        columns = tuple(
            Column(name, tuple(dict.fromkeys([*(c.levels or ()), *labels])))
            if c.name == name
            else c
            for c in self.schema.columns
        )
        return attrs.evolve(
            self,
            schema=attrs.evolve(self.schema, columns=columns),
            fitted_columns=self.model_columns,
            new_level_factors=(*self.new_level_factors, name),
        )

    def adapt_levels(self, name: str, labels: Sequence[Label]) -> OutcomeModel:
        """As `accept_levels`, for `labels` that are about to be calibrated."""
        factors = (*self.adapted_factors, name)
        return attrs.evolve(self.accept_levels(name, labels), adapted_factors=factors)

    def average_over(
        self, frame: pd.DataFrame, names: Sequence[str]
    ) -> tuple[OutcomeModel, pd.DataFrame]:
        """Return a model and a table that give every row the average level of these factors.

        The model also has the new levels of the other factors, as from `add_levels`.
        """
        calibrations = tuple(c for c in self.calibrations if not c.by or c.by.name not in names)
        adapted = tuple(name for name in self.adapted_factors if name not in names)
        model = attrs.evolve(self, calibrations=calibrations, adapted_factors=adapted)
        for name in names:
            if isinstance(self.schema, OpenSchema) and name in self.schema.unknown_references:
                raise SettingsError(
                    f"`average_over` needs every level of {name!r}. List them in `levels` of "
                    "define_fit()."
                )
            if self.get_factor(name) is not None:
                model = model.accept_levels(name, [AVERAGE_LEVEL])
                frame = frame.assign(**{name: AVERAGE_LEVEL})
            elif name not in self.group_columns:
                raise SettingsError(
                    f"`average_over` must name a factor among the predictors, or the `by` column "
                    f"of a calibration; got {name!r}."
                    + " If its numbers are codes, refit with it in `categorical`."
                    * (name in self.roles.predictors)
                )
        return model.add_levels(frame), frame

    def accept_any_level(self, frame: pd.DataFrame, names: Sequence[str]) -> OutcomeModel:
        """As `average_over`, for a model that reads the rows' own levels, as the guards need."""
        model = self.average_over(frame, names)[0]
        for name in names:
            if (factor := model.get_factor(name)) is not None:
                model = model.accept_levels(name, list_new_labels(factor, get_column(frame, name)))
        return model

    def adapt_roles(
        self,
        frame: pd.DataFrame,
        design: Mapping[str, str | Literal[False] | None],
        *,
        ids_restart: bool | None,
        censoring_learner: Any,
    ) -> tuple[Roles, list[Note]]:
        """Return the roles for another table. None keeps a role, and False removes a column."""
        settings = {"ids_restart": ids_restart, "censoring_learner": censoring_learner, **design}
        changes: dict[str, Any] = {k: value for k, value in settings.items() if value is not None}
        changes |= {role: None for role, name in design.items() if name is False}
        names = {role: name for role, name in design.items() if name}
        return adapt_roles(frame, attrs.evolve(self.roles, **changes), **names)

    def add_notes(self, notes: Iterable[str] = (), leading: Iterable[str] = ()) -> OutcomeModel:
        """Return a model that also has `notes` after its own, and `leading` before them."""
        fit_notes = tuple(dict.fromkeys([*leading, *self.model.fit_notes, *notes]))
        return attrs.evolve(self, model=attrs.evolve(self.model, fit_notes=fit_notes))

    def list_notes(self, uncertainty: Uncertainty) -> list[str]:
        """Return the model's notes, then what each calibration changed."""
        changes = (note for step in self.calibrations for note in step.list_notes(uncertainty))
        unknown = [_UNKNOWN_RANGE_NOTE] * (not self.has_training_range)
        return [*self.model.notes(), *unknown, *changes]

    def select_guards(self) -> list[ReuseGuard]:
        """Return the guards that apply. A fixed rule learned nothing from its training table."""
        model: Model = self.model  # a loaded fit has no learner, so its model identifies the rule
        while isinstance(model, Trained):
            model = model.model
        is_fixed = self.learner.plugin.is_fixed or isinstance(model, RuleModel)
        return [guard for guard in self.guards if not (is_fixed and guard.purpose == "fit")]

    def describe_rows(self) -> str:
        """Return the numbers of fitted and of excluded rows."""
        reasons = format_list(f"{reason}: {n:,}" for reason, n in self.excluded_counts.items())
        total = self.row_count + sum(self.excluded_counts.values())
        count = self.model.imputation_count
        verb = "averaged" if self.model.pooling_note else "pooled"
        pooling = f", and {verb} over {count:,} imputations" * (count > 0)
        if not reasons:
            return f"fitted to all {format_count(total)}{pooling}"
        return f"fitted to {self.row_count:,} of {format_count(total)} ({reasons}){pooling}"

    def list_input_columns(self) -> list[Column]:
        """Return every encoding that a row must satisfy. A name can occur more than once."""
        groupings = (step.by for step in self.calibrations if step.by is not None)
        return [*self.schema.columns, *self.list_restricted_columns(), *groupings]

    def list_restricted_columns(self) -> list[Column]:
        """Return the factors that have a level without training rows, with only the others."""
        names = set(self.roles.predictors) - set(self.new_level_factors)
        columns = (*self.model.levels.list_restricted_columns(), *self.restricted_columns)
        return [column for column in columns if column.name in names]

    def list_disclosures(self) -> tuple[str, ...]:
        """Return the parts of `model` that hold a person's values."""
        return list_disclosures(self.model, None) if self.disclosures is None else self.disclosures

    @property
    def has_centiles(self) -> bool:
        return get_outcome_type(self.schema.outcome).has_centiles

    @property
    def has_training_range(self) -> bool:
        return not self.schema.columns or not np.isnan(self.training_range.low).all()

    @property
    def model_columns(self) -> tuple[Column, ...]:
        """The encoding that `model` takes."""
        return self.fitted_columns or self.schema.columns

    @property
    def group_columns(self) -> list[str]:
        """The columns by which it was calibrated."""
        return [step.by.name for step in self.calibrations if step.by is not None]
