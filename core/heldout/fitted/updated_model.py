"""A regression on an earlier model's linear predictor, and on any added predictors."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from heldout.arrays import LazySequence, Mask
from heldout.contracts.calibrator import Calibrator, Link
from heldout.contracts.equation import Equation
from heldout.contracts.learner import Learner, Model
from heldout.data.cohort import Cohort
from heldout.data.features import Column, Features
from heldout.data.sample import Sample
from heldout.distributions.predictive import Distribution, Predictive
from heldout.errors import DataError
from heldout.guard.reuse import ReuseCheck, ReuseGuard
from heldout.state import savable
from heldout.training.trained import Trained, train, train_on_tables

LINEAR_PREDICTOR = "linear_predictor"


@savable("earlier_model")
@attrs.frozen(eq=False)
class EarlierModel:
    """The model that is updated, with its estimated coefficients and its calibrations.

    Attributes:
        predictors: The columns that `model` takes.
        equation_lines: The text of its equation, which is empty if it has none.
    """

    predictors: tuple[str, ...]
    model: Trained
    calibrators: tuple[Calibrator, ...]
    equation_lines: tuple[str, ...]

    def predict(self, x: Features) -> Distribution:
        prediction = self.model.predict(x.select(self.predictors))
        assert isinstance(prediction, Distribution)
        for calibrator in self.calibrators:
            prediction = calibrator.apply(prediction)
        return prediction

    def build_inputs(self, x: Features, link: Link, added: Sequence[str]) -> Features:
        """Return its linear predictor, followed by the `added` predictors."""
        others = x.select(added)
        values = np.column_stack([link.compute(self.predict(x)), others.values])
        return Features((Column(LINEAR_PREDICTOR), *others.columns), values)


@savable("updated_model")
@attrs.frozen(eq=False)
class UpdatedModel(Model):
    """`regression` predicts from the `link` of the earlier prediction, and from `added`."""

    earlier: EarlierModel
    link: Link
    added: tuple[str, ...]
    regression: Trained

    def predict(self, x: Features) -> Predictive:
        return self.regression.predict(self.earlier.build_inputs(x, self.link, self.added))

    def with_uncertainty(self) -> Model | None:
        regression = self.regression.with_uncertainty()
        return regression and attrs.evolve(self, regression=regression)

    def build_equation(self) -> Equation | None:
        if (equation := self.regression.build_equation()) is None:
            return None
        definitions = [
            "# The earlier model" + (":" if self.earlier.equation_lines else " has no equation."),
            *self.earlier.equation_lines,
            "# The update:",
            f"{LINEAR_PREDICTOR} = {self.link.format_expression()}",
            *equation.definitions,
        ]
        # Its terms are not functions of the predictors that `regression` alone could compute.
        return attrs.evolve(
            equation,
            definitions=definitions,
            predictors=None,
            term_predictors=None,
            build_design=None,
        )

    def notes(self) -> Sequence[str]:
        return [*self.earlier.model.notes(), *self.regression.notes()]


class UpdateLearner(Learner):
    """Fits `regression` to an earlier model's linear predictor and the `added` predictors.

    The earlier model fills its own gaps, and the single `imputer` those of `added`.
    """

    name = "updated"
    takes_counts = takes_weights = takes_missing = takes_new_levels = True

    def __init__(
        self,
        earlier: EarlierModel,
        link: Link,
        added: tuple[str, ...],
        regression: Learner,
        imputer: Any,
    ) -> None:
        self.earlier, self.link, self.added = earlier, link, added
        self.regression, self.imputer = regression, imputer

    def fit(self, sample: Sample, seed: int) -> Model:
        inputs = attrs.evolve(sample, x=self._build_inputs(sample), imputer=self.imputer)
        return self._create_model(train(self.regression, inputs, seed))

    def fit_imputed(self, samples: Sequence[Sample], seed: int) -> Model:
        tables = LazySequence(lambda index: self._build_inputs(samples[index]), len(samples))
        return self._create_model(train_on_tables(self.regression, samples[0], tables, seed))

    def _build_inputs(self, sample: Sample) -> Features:
        inputs = self.earlier.build_inputs(sample.x, self.link, self.added)
        if np.ptp(inputs.values[:, 0]) == 0 and self.regression.parametric:
            raise DataError(
                "The fit predicts the same for every row of `data`, so its slope is unknown."
            )
        return inputs

    def _create_model(self, regression: Trained) -> Model:
        return UpdatedModel(self.earlier, self.link, self.added, regression)


@savable("earlier_guard")
@attrs.frozen(eq=False)
class EarlierGuard(ReuseGuard):
    """A guard of the model that was updated, whose hashes cover only its own `predictors`."""

    predictors: tuple[str, ...] = ()

    @classmethod
    def from_guard(cls, guard: ReuseGuard, predictors: Sequence[str]) -> EarlierGuard:
        if isinstance(guard, cls):
            return guard
        # A second sketch of one table would let its noise be averaged out.
        sketch = guard.anonymize().sketch
        return cls(guard.fingerprints, guard.digests, guard.purpose, sketch, tuple(predictors))

    def anonymize(self, include_sketch: bool = True) -> ReuseGuard:
        return attrs.evolve(self, fingerprints=None, sketch=self.sketch if include_sketch else None)

    def find_matches(self, cohort: Cohort) -> Mask | None:
        return super().find_matches(cohort.select(self.predictors))

    def check(
        self,
        cohort: Cohort,
        argument: str,
        remedy: str,
        allow: bool = False,
        max_match_count: int | None = None,
    ) -> ReuseCheck:
        check = super().check(
            cohort.select(self.predictors), argument, remedy, allow, max_match_count
        )
        sample = cohort.sample.take(np.isin(cohort.rows, check.cohort.rows))
        return check._replace(cohort=attrs.evolve(check.cohort, roles=cohort.roles, sample=sample))
