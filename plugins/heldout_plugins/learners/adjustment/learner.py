"""The options `selection` and `shrinkage`, and the model that results from them."""

import abc
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, Literal

import attrs
import numpy as np

import heldout
from heldout import Array, Features, Sample
from heldout_plugins.learners.adjustment.likelihoods import BatchLikelihood
from heldout_plugins.learners.adjustment.procedure import Procedure, Shrinkage, separate_copies
from heldout_plugins.learners.pooling import Regression, RegressionModel
from heldout_plugins.learners.terms import Terms


@heldout.savable("adjusted_model")
@attrs.frozen(eq=False)
class AdjustedModel(heldout.Model):
    """A regression after selection or shrinkage, which has no covariance.

    Attributes:
        factors: The shrinkage factor of each linear predictor. Empty without shrinkage.
        dropped: The terms that selection dropped from each. None without selection.
        full_model: The fit of all the terms by maximum likelihood. It is not saved.
    """

    model: RegressionModel
    factors: tuple[float, ...]
    dropped: tuple[tuple[str, ...], ...] | None
    messages: tuple[str, ...]
    full_model: RegressionModel | None = None

    def predict(self, x: Features) -> heldout.Predictive | Array:
        return self.model.predict(x)

    def build_equation(self) -> heldout.Equation:
        steps = compress(("selection", "shrinkage"), (self.dropped is not None, self.factors))
        return attrs.evolve(
            self.model.build_equation(),
            reason=f"limits and p-values are not valid after {' and '.join(steps)}",
            shrinkage=self.factors,
            dropped=self.dropped,
            full=None if self.full_model is None else self.full_model.build_equation(),
        )

    def notes(self) -> Sequence[str]:
        return self.messages

    def get_state(self) -> Mapping[str, Any]:
        return attrs.asdict(self, recurse=False) | {"full_model": None}


def _check_shrinkage(learner: object, attribute: object, value: Shrinkage) -> None:
    if isinstance(value, int | float) and not 0 < value <= 1:
        raise ValueError(f"a numeric `shrinkage` must be above 0 and at most 1; got {value}")


@attrs.frozen
class AdjustableRegression(Regression):
    """A regression whose predictors can be selected, and whose slopes can then be shrunk."""

    shrinkage: Shrinkage = attrs.field(default=None, validator=_check_shrinkage)
    selection: Literal["backward"] | None = None

    @property
    def is_regression(self) -> bool:
        return True

    @property
    def parametric(self) -> bool:  # type: ignore[override]
        return self.shrinkage is None and self.selection is None

    @abc.abstractmethod
    def list_likelihoods(self, sample: Sample, terms: Terms) -> Sequence[BatchLikelihood]:
        """Return the likelihood of each linear predictor."""

    @abc.abstractmethod
    def build_model(
        self, samples: Sequence[Sample], terms: Terms, designs: Array, coefficients: Array
    ) -> RegressionModel:
        """Return the model with these `coefficients`, given the design in each imputation."""

    def fit(self, sample: Sample, seed: int) -> heldout.Model:
        if self.parametric:
            return super().fit(sample, seed)
        sample = separate_copies(sample)
        return self._adjust(super().fit(sample, seed), [sample], seed)

    def fit_imputed(self, samples: Sequence[Sample], seed: int) -> heldout.Model | None:
        if self.parametric:
            return super().fit_imputed(samples, seed)
        samples = list(map(separate_copies, samples))
        full_model = super().fit_imputed(samples, seed)
        return full_model and self._adjust(full_model, samples, seed)

    def _adjust(self, full: heldout.Model, samples: Sequence[Sample], seed: int) -> AdjustedModel:
        assert isinstance(full, RegressionModel)
        sample, terms, equation = samples[0], full.terms, full.build_equation()
        likelihoods = zip(*(self.list_likelihoods(each, terms) for each in samples), strict=True)
        if not terms.intercept.any():
            raise heldout.SettingsError(
                f"`shrinkage` and `selection` need an intercept, which formula={self.formula!r} "
                "lacks. Remove its `0 +` or `- 1`."
            )
        designs = np.array([terms.build_design(each.x) for each in samples])
        procedures = [
            Procedure(parts, sample, terms, designs, *_expand_covariances(terms, equation, k))
            for k, parts in enumerate(likelihoods)
        ]
        results = [p.run(self.selection is not None, self.shrinkage, seed) for p in procedures]
        coefficients = np.array([result.coefficients for result in results])
        model = self.build_model(samples, attrs.evolve(terms, rotation=None), designs, coefficients)
        messages = [f"in the full model, {note}" for note in full.notes()]
        for label, result in zip(equation.labels or [""], results, strict=True):
            scope = label and f" for the cause {label!r}"
            if self.selection is not None:
                groups = dict.fromkeys(compress(terms.term_predictors, result.is_dropped))
                names = ", ".join(map(":".join, groups)) or "no predictor"
                messages.append(f"backward selection by AIC{scope} dropped {names}")
            if self.shrinkage is not None:
                messages.append(f"the slopes{scope} were shrunk by a factor of {result.factor:.3f}")
        dropped = tuple(tuple(compress(terms.names, result.is_dropped)) for result in results)
        retained = set(compress(terms.names, coefficients.any(axis=0)))
        separated = tuple(name for name in full.separated if name in retained)
        return AdjustedModel(
            attrs.evolve(model, imputation_count=len(samples), separated=separated),
            () if self.shrinkage is None else tuple(result.factor for result in results),
            None if self.selection is None else dropped,
            tuple(messages),
            full,
        )


def _expand_covariances(terms: Terms, equation: heldout.Equation, index: int) -> Array:
    """Return one linear predictor's total and imputation covariances, on all of `terms`."""
    matrices, is_listed = (
        np.zeros((2, *2 * [len(terms.names)])),
        np.isin(terms.names, equation.terms),
    )
    # The offsets are the equation's last terms.
    cells, estimated = np.ix_(is_listed, is_listed), slice(int(is_listed.sum()))
    block = index, estimated, estimated
    matrices[0][cells] = np.nan if equation.covariance is None else equation.covariance[block]
    if equation.imputation_covariance is not None:
        matrices[1][cells] = equation.imputation_covariance[block]
    matrices[0, np.isin(terms.names, terms.aliased)] = np.nan
    return matrices
