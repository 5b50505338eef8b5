"""Prediction with a fitted estimator, for each kind of outcome."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from heldout.adapters.estimators.components import list_steps
from heldout.adapters.estimators.environment import apply_config
from heldout.adapters.estimators.inputs import build_frame
from heldout.arrays import Array, Index
from heldout.contracts.learner import Model
from heldout.data.cells import Label, to_label
from heldout.data.class_labels import normalize_case
from heldout.data.features import Column, Features
from heldout.data.sample import Sample
from heldout.distributions.incidence import Incidence, IncidenceFunction
from heldout.distributions.predictive import Predictive
from heldout.errors import SettingsError
from heldout.state import savable

_MAX_CELLS_PER_BATCH = 2**21


@savable("fitted_estimator")
@attrs.frozen(eq=False)
class FittedEstimator:
    """A fitted estimator and the form of its input.

    Attributes:
        estimator: The estimator.
        config: The scikit-learn configuration under which it predicts.
        keeps_factors: Whether factors are categoricals, as opposed to indicator columns.
        names: The columns that it receives, or None for all.
    """

    estimator: Any
    config: Mapping[str, Any]
    keeps_factors: bool = True
    names: Sequence[str] | None = None

    def call_method(self, method: str, x: Features) -> Any:
        """Call a prediction method, which pipelines and searches need not forward."""
        estimator = self.estimator
        frame = build_frame(x if self.names is None else x.select(self.names), self.keeps_factors)
        with apply_config(self.config):
            while not hasattr(estimator, method):
                *transformers, estimator = list_steps(estimator) or [get_best_estimator(estimator)]
                for transformer in transformers:
                    frame = transformer.transform(frame)
            return getattr(estimator, method)(frame)


def get_best_estimator(search: Any) -> Any:
    """Return the refitted estimator of a search, or of scikit-survival's scoring wrappers."""
    return search.best_estimator_ if hasattr(search, "best_estimator_") else search.estimator_


@savable("estimator_model")
@attrs.frozen(eq=False)
class EstimatorModel(Model):
    """A model whose predictions are an estimator's `predict`."""

    fitted: FittedEstimator

    def predict(self, x: Features) -> Predictive | Array:
        return np.asarray(self.fitted.call_method("predict", x), np.float64).reshape(len(x))


@savable("classifier_model")
@attrs.frozen(eq=False)
class ClassifierModel(EstimatorModel):
    """A model of class probabilities. `classes` is the class index of each output column."""

    classes: Index
    class_count: int

    def predict(self, x: Features) -> Array:
        probabilities = self.fitted.call_method("predict_proba", x)
        return arrange_probabilities(probabilities, self.classes, self.class_count)


@attrs.frozen(eq=False)
class SurvivalModel(EstimatorModel, IncidenceFunction):
    """A model whose risks are one minus the step functions of `predict_survival_function`."""

    columns: tuple[Column, ...]
    times: Array
    horizon: float

    @classmethod
    def from_sample(cls, fitted: FittedEstimator, sample: Sample) -> SurvivalModel:
        """Wrap an estimator, reading its time grid from its prediction of one row."""
        (curve,) = fitted.call_method("predict_survival_function", sample.x.take(slice(1)))
        times = np.array(curve.x, np.float64)
        return cls(fitted, sample.x.columns, times, sample.outcome.horizons[0])

    def predict(self, x: Features) -> Predictive:
        return Incidence.from_function(self, x.values, self.horizon)

    def compute_risks(self, inputs: Array, times: Array) -> Array:
        risks = np.zeros(len(inputs))
        # scikit-survival extends a curve's first value back to time 0, where the risk is 0.
        rows = np.flatnonzero(times >= self.times[0])
        batch_size = max(_MAX_CELLS_PER_BATCH // len(self.times), 1)
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            x = Features(self.columns, inputs[batch])
            curves = self.fitted.call_method("predict_survival_function", x)
            for row, curve in zip(batch, curves, strict=True):
                risks[row] = 1 - curve(min(times[row], curve.x[-1]))
        return risks.clip(0, 1)

    def list_times(self) -> Array:
        return self.times


def reject_competing_events(name: str, sample: Sample) -> None:
    """Raise `SettingsError` if a survival estimator would treat competing events as censored."""
    if competing_count := np.count_nonzero(sample.y == 2):
        raise SettingsError(
            f"{name} models one cause, but {competing_count:,} rows have a competing event, so "
            "one minus its survival function would overstate the risk. Use the learner 'cox' or "
            "'forest'."
        )


def match_classes(classes: Sequence[Any], labels: Sequence[Label]) -> Index:
    """Return the index in `labels` of each of a rule's `classes`. Raises if one has none."""
    keys, label_keys = _normalize_labels(classes), _normalize_labels(labels)
    if len(labels) == 2 and set(keys) == {0, 1} != set(label_keys):
        label_keys = [0, 1]  # the rule's class 1 is the event
    if not set(keys) <= set(label_keys) or len(set(keys)) < len(keys):
        raise SettingsError(
            f"The rule's classes, {[to_label(name) for name in classes]}, do not match the "
            f"outcome's labels, {list(labels)}. Recode the outcome, or give fixed_rule a function "
            "that returns a frame with a column for each label."
        )
    return np.array([label_keys.index(key) for key in keys])


def arrange_probabilities(probabilities: Any, classes: Index, class_count: int) -> Array:
    """Return a column for each class, 0 if it is not in `classes`; of two, only the second."""
    arranged = np.zeros((len(probabilities), class_count))
    arranged[:, classes] = np.asarray(probabilities, np.float64)
    return arranged[:, 1] if class_count == 2 else arranged


def _normalize_labels(labels: Sequence[Any]) -> list[Label]:
    keys = [normalize_case(to_label(label)) for label in labels]
    return [int(key == "yes") for key in keys] if set(keys) == {"no", "yes"} else keys
