"""A `Fit` as a learner that learns nothing, so that a study can validate it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.contracts.equation import Equation
from heldout.contracts.learner import Learner, LearnerSource, Model
from heldout.contracts.plugin import Plugin
from heldout.data.features import Features
from heldout.data.sample import Sample
from heldout.distributions.predictive import Predictive
from heldout.errors import SettingsError, format_list
from heldout.fitted.outcome_model import OutcomeModel
from heldout.imputation.single import TransformerImputer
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
        return _FixedModel(fitted, "conditional", sample.outcome.horizons)


@attrs.frozen(eq=False)
class _FixedModel(Model):
    fitted: OutcomeModel
    uncertainty: Uncertainty
    horizons: tuple[float, ...]  # the study's, which may differ from the fit's

    def predict(self, x: Features) -> Predictive:
        fitted, frame = self.fitted, x.frame()
        features = fitted.schema.encode_features(frame)
        return fitted.predict_rows(frame, np.arange(len(x)), features, self.uncertainty)

    def with_uncertainty(self) -> Model | None:
        has_uncertainty = self.fitted.model.with_uncertainty() is not None
        return attrs.evolve(self, uncertainty="total") if has_uncertainty else None

    def build_equation(self) -> Equation | None:
        """Return the fit's equation, with functions of the study's predictors and horizons."""
        fitted, model = self.fitted, self.fitted.model
        if (equation := model.build_equation()) is None:
            return None
        build_terms, invert = equation.build_design, equation.invert_link
        is_adapted = fitted.calibrations or fitted.averaged_columns
        if not build_terms or is_adapted or isinstance(model.imputer, TransformerImputer):
            return attrs.evolve(equation, build_design=None, invert_link=None)
        known = fitted.schema.outcome.horizons

        def build_design(x: Features) -> Array:
            x = fitted.schema.encode_features(x.frame())
            completed = x if model.imputer is None else model.imputer.transform(x)
            return build_terms(model.levels.recode(completed))

        def invert_link(linear_predictors: Array) -> Array:
            assert invert is not None
            return invert(linear_predictors)[
                :, list(map(known.index, self.horizons)) or slice(None)
            ]

        return attrs.evolve(
            equation,
            build_design=build_design,
            invert_link=invert_link if invert and set(self.horizons) <= set(known) else None,
            linearization=None,
        )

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
