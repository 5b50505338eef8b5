"""The one function that fits a learner, and the checks on its predictions."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Literal

import attrs
import numpy as np

from heldout.contracts.equation import Equation
from heldout.contracts.learner import Learner, Model
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.features import Features
from heldout.data.outcome_encoding import OutcomeEncoding
from heldout.data.sample import Sample
from heldout.distributions.normal import Normal
from heldout.distributions.predictive import Point, Predictive
from heldout.errors import PluginError, SettingsError, describe_error, format_list
from heldout.imputation.single import Imputer, fit_imputer
from heldout.messages import Note
from heldout.state import savable
from heldout.training.levels import TrainingLevels

type Uncertainty = Literal["total", "conditional"]

UNCERTAINTY_SETTINGS: tuple[Uncertainty, ...] = ("total", "conditional")
# These concern a plugin's author, so they stay warnings and do not become notes.
_DEVELOPER_WARNINGS = DeprecationWarning, FutureWarning, PendingDeprecationWarning, ResourceWarning


@savable("trained")
@attrs.frozen(eq=False)
class Trained(Model):
    """A learner's model, wrapped so that its predictions are validated.

    Attributes:
        model: What the learner's `fit` returned.
        outcome: The outcome that it predicts.
        levels: The factor levels of its training rows.
        fit_notes: The model's notes, and the warnings that fitting raised.
        imputer: What it applies to the predictors first, if anything.
        residual_sd: The sd that turns its point predictions into normal distributions, if any.
        imputed_columns: The predictors in which `imputer` filled a training value. None if that
            was not recorded.
    """

    model: Model
    outcome: OutcomeEncoding[Sample]
    levels: TrainingLevels
    fit_notes: tuple[str, ...]
    imputer: Imputer | None = None
    residual_sd: float | None = None
    imputed_columns: tuple[str, ...] | None = None

    def predict(self, x: Features) -> Predictive:
        x = x if self.imputer is None else self.imputer.transform(x)
        return self.levels.predict(self._predict_validated, x)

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
        if isinstance(prediction, Point) and self.residual_sd is not None:
            return Normal(prediction.value, np.full(len(x), self.residual_sd))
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
    if sample.weights is not None and not learner.takes_weights:
        raise PluginError(
            f"The learner {learner.name!r} has takes_weights=False, so it cannot use sampling "
            "weights, but the sample has them."
        )
    with warnings.catch_warnings(record=True, action="always") as caught:
        imputer = fit_imputer(sample, seed) if _needs_imputer(learner, sample) else None
        x = sample.x if imputer is None else imputer.transform(sample.x)
        imputed_columns = () if imputer is None else _list_imputed_columns(sample.x, x)
        # A fixed model learns nothing from these rows, so it predicts any level as it is.
        levels = (
            TrainingLevels(x.columns, {})
            if learner.is_fixed
            else TrainingLevels.learn(x, sample.case_weights, not learner.preserves_inputs)
        )
        sample = attrs.evolve(sample, x=levels.recode(x), y=sample.y.copy(), imputer=None)
        model = learner.fit(sample if learner.takes_counts else sample.repeated(), seed)
    if not isinstance(model, Model):
        raise PluginError(f"fit() must return a heldout.Model; got {type(model).__name__}.")
    notes = list(model.notes())
    for warning in caught:
        if isinstance(warning.message, _DEVELOPER_WARNINGS):
            warnings.warn_explicit(warning.message, None, warning.filename, warning.lineno)
        elif isinstance(warning.message, Warning):
            notes.append(describe_error(warning.message))
    fit_notes = tuple(dict.fromkeys(notes))
    return Trained(
        model, sample.outcome, levels, fit_notes, imputer, imputed_columns=imputed_columns
    )


def _list_imputed_columns(original: Features, transformed: Features) -> tuple[str, ...]:
    before, after = (
        list(itertools.compress(x.names, np.isnan(x.values).any(axis=0)))
        for x in (original, transformed)
    )
    return tuple(name for name in before if name not in after)


def _needs_imputer(learner: Learner, sample: Sample) -> bool:
    """A `Fit` that has its own imputer is validated with that one."""
    return sample.imputer is not None and not getattr(learner, "has_imputer", False)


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
    try:
        return learner.plugin.uses(sample)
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
        text += (
            f" With no coefficient uncertainty, {unaffected_learner} would give the same under "
            "either setting."
        )
    return Note("scoring", "uncertainty", text)
