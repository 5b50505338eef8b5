"""The learner behind `fixed_rule`."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np
import pandas as pd
lazy import sklearn

from heldout.adapters.estimator_adapter import predicts_survival
from heldout.adapters.estimators import models
from heldout.adapters.estimators.environment import apply_config
from heldout.arrays import Array
from heldout.contracts.learner import Learner, Model
from heldout.data.cells import Label
from heldout.data.features import Features
from heldout.data.sample import Sample
from heldout.distributions.predictive import Predictive
from heldout.errors import SettingsError
from heldout.state import savable

_PREDICTION_METHODS = ("predict", "predict_proba", "predict_survival_function")


class FixedRule(Learner):
    """A learner that predicts with `source`, a function or a fitted estimator, and fits nothing."""

    source: ClassVar[Any]
    takes_counts = takes_weights = is_fixed = True

    def __init__(self) -> None:
        self.config = sklearn.get_config() if "sklearn" in sys.modules else {}

    @classmethod
    def declares_outcomes(cls) -> bool:
        """Return whether `outcomes` was given. If not, only the rule's output limits the kinds."""
        return "outcomes" in vars(cls)

    def uses(self, sample: Sample) -> Sequence[str]:
        self._create_model(sample)  # reports a mismatch before any fit
        return sample.x.names

    def fit(self, sample: Sample, seed: int) -> Model:
        return RuleModel(self._create_model(sample))

    def _create_model(self, sample: Sample) -> Model:
        rule = self.source
        labels = sample.outcome.labels
        if not any(hasattr(rule, method) for method in _PREDICTION_METHODS):
            return _FunctionModel(rule, labels, self.config)
        names = list(getattr(rule, "feature_names_in_", sample.x.names))
        if absent := [name for name in names if name not in sample.x.names]:
            raise SettingsError(f"The rule needs the columns {absent}. Add them to `predictors`.")
        fitted = models.FittedEstimator(rule, self.config, names=names)
        if predicts_survival(rule):
            if not sample.outcome.has_follow_up:
                raise SettingsError(f"The rule {self.name!r} needs a time-to-event outcome.")
            models.reject_competing_events(self.name, sample)
            return models.SurvivalModel.from_sample(fitted, sample)
        if not hasattr(rule, "predict_proba") and not hasattr(rule, "classes_"):
            return models.EstimatorModel(fitted)
        if sample.outcome.has_follow_up:
            labels = (0, 1)  # whether the event occurs by the horizon
        if labels is None or not hasattr(rule, "predict_proba"):
            raise SettingsError(
                f"The rule {self.name!r} is a classifier, so it needs predict_proba() and an "
                "outcome with classes."
            )
        classes = models.match_classes(getattr(rule, "classes_", (0, 1)), labels)
        return models.ClassifierModel(fitted, classes, len(labels))


@attrs.frozen(eq=False)
class _FunctionModel(Model):
    function: Any
    labels: tuple[Label, ...] | None
    config: Mapping[str, Any]

    def predict(self, x: Features) -> Predictive | Array:
        with apply_config(self.config) if self.config else contextlib.nullcontext():
            predicted = self.function(x.frame())
        if isinstance(predicted, pd.DataFrame) and self.labels is not None:
            classes = models.match_classes(list(predicted.columns), self.labels)
            return models.arrange_probabilities(predicted, classes, len(self.labels))
        return predicted if isinstance(predicted, Predictive) else np.asarray(predicted, np.float64)


@savable("rule_model")
@attrs.frozen(eq=False)
class RuleModel(Model):
    model: Model

    def predict(self, x: Features) -> Predictive | Array:
        return self.model.predict(x)

    def notes(self) -> Sequence[str]:
        return ["a fixed rule: whether it was made from these same rows cannot be checked"]
