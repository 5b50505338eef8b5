"""One model from a learner's fits to several imputations of the training rows."""

from collections import Counter
from collections.abc import Sequence
from typing import cast

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.contracts.learner import Model
from heldout.data.features import Features
from heldout.data.outcome_encoding import OutcomeEncoding
from heldout.data.sample import Sample
from heldout.distributions.incidence import Incidence, IncidenceFunction
from heldout.distributions.predictive import Predictive
from heldout.state import savable

_MAX_NOTE_COUNT = 3


@savable("averaged_model")
@attrs.frozen(eq=False)
class AveragedModel(Model):
    """Predicts the mean of the models' risks, or of their distributions' parameters."""

    models: tuple[Model, ...]
    outcome: OutcomeEncoding[Sample]

    def predict(self, x: Features) -> Predictive:
        parts = [
            self.outcome.convert_prediction(model.predict(attrs.evolve(x, values=x.values.copy())))
            for model in self.models
        ]
        if all(isinstance(part, Incidence) for part in parts):
            return _average_curves(cast(list[Incidence], parts))
        # A tuned learner may choose another family in some imputations.
        layouts = [part.layout() for part in parts]
        layout = max(layouts, key=layouts.count)
        parts = [part for part in parts if part.layout() == layout]
        return parts[0].combine(parts, lambda fields: np.mean(fields, axis=0))

    def predict_new_level(self, copies: Predictive, proportions: Array) -> Predictive:
        return self.models[0].predict_new_level(copies, proportions)

    def with_uncertainty(self) -> Model | None:
        averaged = [model.with_uncertainty() for model in self.models]
        if not any(averaged):
            return None
        return attrs.evolve(
            self, models=tuple(a or b for a, b in zip(averaged, self.models, strict=True))
        )

    def notes(self) -> Sequence[str]:
        counts = Counter(note for model in self.models for note in dict.fromkeys(model.notes()))
        total = len(self.models)
        return [
            note if count == total else f"in {count} of {total} imputations, {note}"
            for note, count in counts.most_common(_MAX_NOTE_COUNT)
        ]

    def history(self) -> Sequence[float]:
        return self.models[0].history()


@attrs.frozen(eq=False)
class _MeanFunction(IncidenceFunction):
    """`ends` divides the columns of the inputs among the functions."""

    functions: tuple[IncidenceFunction, ...]
    ends: tuple[int, ...]

    def compute_risks(self, inputs: Array, times: Array) -> Array:
        parts = zip(self.functions, np.split(inputs, self.ends, axis=1), strict=False)
        risks = [f.compute_risks(np.ascontiguousarray(part), times) for f, part in parts]
        return np.asarray(np.mean(risks, axis=0))

    def list_times(self) -> Array:
        return np.unique(np.concatenate([function.list_times() for function in self.functions]))


def _average_curves(parts: Sequence[Incidence]) -> Incidence:
    ends = np.cumsum([part.inputs.shape[1] for part in parts]).tolist()
    return Incidence(
        np.mean([part.risk for part in parts], axis=0),
        np.hstack([part.inputs for part in parts]),
        _MeanFunction(tuple(part.function for part in parts), tuple(ends)),
        parts[0].horizon,
    )
