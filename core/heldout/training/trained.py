"""The one function that fits a learner, and the checks on its predictions."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

import attrs
import numpy as np

from heldout.arrays import Array, LazySequence
from heldout.contracts.equation import Equation
from heldout.contracts.learner import Learner, Model
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.features import Features
from heldout.data.imputer_spec import SINGLE_IMPUTERS, MultipleImputer
from heldout.data.outcome_encoding import OutcomeEncoding
from heldout.data.sample import Sample
from heldout.distributions.predictive import Point, Predictive
from heldout.errors import PluginError, PoolingError, SettingsError, describe_error, format_list
from heldout.imputation.gap_filler import GapFiller
from heldout.imputation.multiple import impute_sample
from heldout.imputation.single import Imputer, build_transformer, fit_imputer
from heldout.messages import Note
from heldout.state import savable
from heldout.training.averaged import AveragedModel
from heldout.training.levels import TrainingLevels
from heldout.training.spread import Spread

type Uncertainty = Literal["total", "conditional"]

UNCERTAINTY_SETTINGS: tuple[Uncertainty, ...] = ("total", "conditional")
# These concern a plugin's author, so they stay warnings and do not become notes.
_DEVELOPER_WARNINGS = DeprecationWarning, FutureWarning, PendingDeprecationWarning, ResourceWarning
POOLING_REMEDY = "For an equation, merge rare levels or remove a predictor."
_POOLING_NOTE = (
    "it averages the predictions of {} fits and has no equation, because their coefficients could "
    "not be pooled: {}"
)


@savable("trained")
@attrs.frozen(eq=False)
class Trained(Model):
    """A learner's model, wrapped so that its predictions are validated.

    Attributes:
        model: What the learner's `fit` returned.
        outcome: The outcome that it predicts.
        inputs: The predictors that it was given, if others were reserved for another learner.
        levels: The factor levels of its training rows.
        fit_notes: The model's notes, and the warnings that fitting raised.
        imputer: What it applies to the predictors first, if anything.
        residual_sd: In fits that earlier releases saved, the constant sd in the place of `spread`.
        imputed_columns: The predictors in which a single imputer filled a training value. None if
            that was not recorded.
        imputation_count: The number of multiple imputations of the training rows, or 0.
        spread: What turns its point predictions into distributions, if anything.
        pooling_note: Why a regression averages its imputations' predictions and so has no
            equation, or "".
    """

    model: Model
    outcome: OutcomeEncoding[Sample]
    inputs: tuple[str, ...] | None = attrs.field(default=None, kw_only=True)
    levels: TrainingLevels
    fit_notes: tuple[str, ...]
    imputer: Imputer | None = None
    residual_sd: float | None = None
    imputed_columns: tuple[str, ...] | None = None
    imputation_count: int = 0
    spread: Spread | None = None
    pooling_note: str = ""

    def predict(self, x: Features) -> Predictive:
        x = self.select_inputs(x)
        predict = partial(self.levels.predict, self._predict_validated, model=self)
        return predict(x) if self.imputer is None else self.imputer.predict(predict, x)

    def predict_new_level(self, copies: Predictive, proportions: Array) -> Predictive:
        return self.model.predict_new_level(copies, proportions)

    def select_inputs(self, x: Features) -> Features:
        """Drop the columns that were reserved for another learner.

        Args:
            x: The predictors of the study.

        Returns:
            The predictors that `imputer` takes or, without one, `levels`.
        """
        return x if self.inputs is None else x.select(self.inputs)

    def with_uncertainty(self) -> Trained | None:
        averaged = self.model.with_uncertainty()
        return None if averaged is None else attrs.evolve(self, model=averaged)

    def select_uncertainty(self, uncertainty: Uncertainty) -> Trained:
        """Choose how coefficient uncertainty enters the predictions.

        Args:
            uncertainty: "total" or "conditional".

        Returns:
            The model that predicts under that setting.
        """
        return (self.with_uncertainty() if uncertainty == "total" else None) or self

    def build_equation(self) -> Equation | None:
        """Return the model's equation, without standard errors if it rests on imputed values."""
        equation = self.model.build_equation()
        if equation is None or equation.se is None or self.imputer is None:
            return equation
        if self.imputed_columns is None:
            cause = "the fit does not record whether values were imputed"
        elif imputed := [
            name
            for name in self.imputed_columns
            if equation.predictors is None or name in equation.predictors
        ]:
            cause = f"values of {format_list(map(repr, imputed))} were imputed"
        else:
            return equation
        reason = (
            f"{cause}, and single imputation can bias estimates and invalidates their errors; use "
            'imputer="multiple" for limits and p-values'
        )
        return attrs.evolve(equation, se=None, reason=reason)

    def notes(self) -> Sequence[str]:
        return self.fit_notes

    def history(self) -> Sequence[float]:
        return self.model.history()

    def _predict_validated(self, x: Features) -> Predictive:
        prediction = self.outcome.convert_prediction(self.model.predict(x))
        if (shape := np.shape(prediction.point)) != (len(x),):
            raise PluginError(
                f"predict() must return one prediction a row, shape ({len(x)},); got {shape}."
            )
        if problem := prediction.problem():
            raise PluginError(f"predict() returned invalid predictions: {problem}.")
        spread = self.spread if self.residual_sd is None else Spread(self.residual_sd)
        if isinstance(prediction, Point) and spread is not None:
            return spread.apply(prediction.value)
        return prediction


def train(learner: Learner, sample: Sample, seed: int) -> Trained:
    """Fit a learner as a study does, with the rows in the form that it declares it can take.

    Args:
        learner: The learner.
        sample: The training rows.
        seed: The seed of the fit.

    Returns:
        The model. Warnings raised by the fit are among its notes.

    Raises:
        PluginError: If the learner cannot use the sample's weights, or returns no `Model`.
    """
    if len(inputs := list_inputs(learner, sample)) < len(sample.x.names):
        own = attrs.evolve(sample, x=sample.x.select(inputs), reserved=())
        return attrs.evolve(train(learner, own, seed), inputs=inputs)
    if sample.imputer is None or learner.has_imputer:
        return train_on_tables(learner, sample, [sample.x], seed)
    if (imputations := impute_sample(sample, seed)) is not None:
        count = 1 if learner.is_fixed else len(imputations)
        trained = train_on_tables(learner, sample, LazySequence(imputations.complete, count), seed)
        filler = GapFiller.fit(imputations, sample.case_weights)
        return attrs.evolve(trained, imputer=filler, imputation_count=count * (count > 1))
    with _record_warnings() as notes:
        imputer = fit_imputer(sample, seed)
        x = imputer.transform(sample.x)
    if empty := list(itertools.compress(sample.x.names, np.isnan(sample.x.values).all(axis=0))):
        notes.append(f"no training row has a value of {format_list(map(repr, empty))}")
    trained = train_on_tables(learner, sample, [x], seed)
    return attrs.evolve(
        trained,
        fit_notes=tuple(dict.fromkeys([*trained.fit_notes, *notes])),
        imputer=imputer,
        imputed_columns=_list_imputed_columns(sample.x, x),
    )


def list_inputs(learner: Learner, sample: Sample) -> tuple[str, ...]:
    """Return the predictors that are not reserved for another learner."""
    is_withheld = sample.reserved and not learner.is_fixed
    withheld = set(sample.reserved) - set(learner.list_groups()) if is_withheld else set()
    return tuple(name for name in sample.x.names if name not in withheld)


def train_on_tables(
    learner: Learner, sample: Sample, tables: Sequence[Features], seed: int
) -> Trained:
    """Fit one model, with each of `tables` in the place of the sample's predictors."""
    if sample.weights is not None and not learner.takes_weights:
        raise PluginError(
            f"The learner {learner.name!r} has takes_weights=False, so it cannot use sampling "
            "weights, but the sample has them."
        )
    levels = (
        TrainingLevels(tables[0].columns, {})
        if learner.is_fixed or learner.takes_new_levels
        else TrainingLevels.learn(
            tables[0], sample.case_weights, not learner.preserves_inputs, learner.list_groups()
        )
    )

    def prepare_sample(index: int) -> Sample:
        x = levels.recode(tables[index])
        completed = attrs.evolve(sample, x=x, y=sample.y.copy(), imputer=None)
        completed = completed.adapt_outcome(learner.outcomes)
        return completed if learner.takes_counts else completed.repeated()

    samples = LazySequence(prepare_sample, len(tables))
    pooling_note = ""
    with _record_warnings() as warning_notes:
        try:
            model = learner.fit_imputed(samples, seed) if len(samples) > 1 else None
        except PoolingError as error:
            model, pooling_note = None, _POOLING_NOTE.format(len(samples), error)
        if model is None:
            models = [learner.fit(s, (seed + i) % 2**31) for i, s in enumerate(samples)]
            is_averaged = len(models) > 1 and isinstance(models[0], Model)
            model = AveragedModel(tuple(models), sample.outcome) if is_averaged else models[0]
    if not isinstance(model, Model):
        raise PluginError(f"fit() must return a heldout.Model; got {type(model).__name__}.")
    if isinstance(model, Trained):  # an adapter trained the learner that it wraps
        pooling_note = model.pooling_note
    notes = tuple(dict.fromkeys(filter(None, [pooling_note, *model.notes(), *warning_notes])))
    return Trained(
        model, sample.outcome, levels, notes, imputed_columns=(), pooling_note=pooling_note
    )


@contextlib.contextmanager
def _record_warnings() -> Iterator[list[str]]:
    """Yield a list that, on exit, holds the text of each warning that concerns the user."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield notes
    for warning in caught:
        if isinstance(warning.message, _DEVELOPER_WARNINGS):
            warnings.warn_explicit(warning.message, None, warning.filename, warning.lineno)
        elif isinstance(warning.message, Warning):
            notes.append(describe_error(warning.message))


def _list_imputed_columns(original: Features, transformed: Features) -> tuple[str, ...]:
    before, after = (
        list(itertools.compress(x.names, np.isnan(x.values).any(axis=0)))
        for x in (original, transformed)
    )
    return tuple(name for name in before if name not in after)


def check_learner(learner: LabelledPlugin[Learner], sample: Sample) -> Sequence[str]:
    """Return the predictors that the learner uses. Raises if it cannot be fitted to `sample`."""
    if sample.weights is not None and not learner.plugin.takes_weights:
        raise SettingsError(
            f"The learner {learner.label!r} cannot use sampling weights (takes_weights=False). "
            "Remove it from `learners`, or remove `weights`."
        )
    if sample.imputer == "native" and not learner.plugin.takes_missing:
        raise SettingsError(
            f"The learner {learner.label!r} has takes_missing=False, but imputer='native' passes "
            "missing values to it. Remove it from `learners`, or use imputer='median'."
        )
    if sample.imputer not in (None, *SINGLE_IMPUTERS) and not isinstance(
        sample.imputer, MultipleImputer
    ):
        build_transformer(sample.imputer)
    try:
        if sample.reserved:
            sample = attrs.evolve(sample, x=sample.x.select(list_inputs(learner.plugin, sample)))
        return learner.plugin.uses(sample.adapt_outcome(learner.plugin.outcomes))
    except Exception as error:
        raise SettingsError(
            f"The learner {learner.label!r} does not suit these columns: {describe_error(error)}"
        ) from error


def check_uncertainty(uncertainty: object) -> None:
    """Raise `SettingsError` unless `uncertainty` is one of the two settings."""
    if uncertainty not in UNCERTAINTY_SETTINGS:
        raise SettingsError(f"`uncertainty` must be 'total' or 'conditional'; got {uncertainty!r}.")


def describe_uncertainty(uncertainty: Uncertainty, unaffected_learner: str = "") -> Note:
    """Return the note that names the setting, and any learner that the setting does not affect."""
    text = (
        "Uncertainty is total: predictions are averaged over the coefficients' uncertainty."
        if uncertainty == "total"
        else "Uncertainty is conditional: predictions use the estimated coefficients."
    )
    if unaffected_learner:
        text = (
            f"Uncertainty is {uncertainty}, but {unaffected_learner} does not average its "
            "predictions over coefficient uncertainty, so they are the same under either setting."
        )
    return Note("scoring", "uncertainty", text)
