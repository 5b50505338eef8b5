"""A `Fit` as a learner that learns nothing, so that a study can validate it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

import attrs
import numpy as np

from heldout.contracts.learner import Learner, LearnerSource, Model
from heldout.contracts.plugin import Plugin
from heldout.data.features import Features
from heldout.data.sample import Sample
from heldout.distributions.predictive import Predictive
from heldout.errors import SettingsError, format_list
from heldout.fitted.outcome_model import OutcomeModel
from heldout.registry.options import get_option_values
from heldout.training.trained import Uncertainty


class FitLearner(Learner):
    """A model that was fitted earlier, with its reuse guard."""

    models: ClassVar[Mapping[str, OutcomeModel]]
    takes_counts = takes_weights = is_fixed = True

    def uses(self, sample: Sample) -> Sequence[str]:
        fitted = self.models.get(sample.outcome.name)
        if fitted is None or not fitted.predicts(sample.outcome):
            known = format_list(repr(model.schema.outcome) for model in self.models.values())
            raise SettingsError(f"The fit predicts {known}, and not {sample.outcome!r}.")
        required = [*fitted.roles.predictors, *fitted.group_columns]
        if absent := [repr(name) for name in required if name not in sample.x.names]:
            raise SettingsError(f"The fit needs {format_list(absent)} among the `predictors`.")
        return required

    def fit(self, sample: Sample, seed: int) -> Model:
        fitted = self.models[sample.outcome.name].add_levels(sample.x.frame())
        return _FixedModel(fitted, "conditional")


@attrs.frozen(eq=False)
class _FixedModel(Model):
    fitted: OutcomeModel
    uncertainty: Uncertainty

    def predict(self, x: Features) -> Predictive:
        fitted, frame = self.fitted, x.frame()
        features = fitted.schema.encode_features(frame)
        return fitted.predict_rows(frame, np.arange(len(x)), features, self.uncertainty)

    def with_uncertainty(self) -> Model | None:
        has_uncertainty = self.fitted.model.with_uncertainty() is not None
        return attrs.evolve(self, uncertainty="total") if has_uncertainty else None

    def notes(self) -> Sequence[str]:
        return self.fitted.model.notes()


def find_fitted_models(value: object) -> Iterator[OutcomeModel]:
    """Yield the models of every `Fit` in a learner, also among its candidates or other options."""
    if isinstance(value, LearnerSource):
        value = value._as_learner()
    if isinstance(value, FitLearner) or (isinstance(value, type) and issubclass(value, FitLearner)):
        yield from value.models.values()
    elif isinstance(value, Plugin):
        yield from find_fitted_models(get_option_values(value))
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from find_fitted_models(item)
