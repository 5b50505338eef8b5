"""Regressions on multiply imputed rows, whose coefficients are pooled by Rubin's rules."""

import abc
import functools
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any, ClassVar, Self

import attrs
import numpy as np

import heldout
from heldout import Array, Mask, Sample
from heldout.stats import pool_covariances
from heldout_plugins.learners.formulas.definitions import list_definitions
from heldout_plugins.learners.formulas.parsing import parse_formula
from heldout_plugins.learners.separation import format_terms
from heldout_plugins.learners.terms import FormulaLearner, Terms

# Under separation, the most that pooling may change a training row's risk, or a mean above 1 as a
# proportion of itself.
_MAX_POOLING_ERROR = 0.05


@attrs.frozen(eq=False)
class RegressionModel(heldout.Model):
    """Coefficients on the orthonormal basis of `terms`, which may be pooled over imputations.

    Attributes:
        imputation_count: The number of fits that were pooled.
        imputation_covariance: The part of the coefficients' covariance that is due to imputation.
        separated: The terms whose coefficients diverge.
    """

    terms: Terms
    separated: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    imputation_count: int = attrs.field(default=1, kw_only=True)
    imputation_covariance: Array | None = attrs.field(default=None, kw_only=True)

    @classmethod
    @abc.abstractmethod
    def pool(cls, models: Sequence[Self], transforms: Array) -> Self | None:
        """Pool `models`, whose coefficients `transforms` convert to the first one's basis.

        Returns None if only some of them converged, for a cause other than separation.
        """

    @abc.abstractmethod
    def build_equation(self) -> heldout.Equation: ...

    def _describe_terms(
        self, coefficients: Array, covariance: Array | None, is_listed: Mask, **fields: Any
    ) -> heldout.Equation:
        """Return an equation in the raw terms that are `is_listed` and the offsets."""
        terms, formula = self.terms, self.terms.formula
        parsed = None if formula is None else parse_formula(formula.text)
        offsets = {k: sorted(parsed.factor_variables[k]) for k in parsed.offsets} if parsed else {}
        padding = ((0, 0), *2 * [(0, len(offsets))])
        slopes = np.atleast_2d(terms.compute_raw_coefficients(coefficients))[:, is_listed]
        term_predictors = [*compress(terms.term_predictors, is_listed), *offsets.values()]
        total, added = (
            None if stack is None else np.pad(stack[:, is_listed][:, :, is_listed], padding)
            for stack in map(
                terms.compute_raw_covariances, (covariance, self.imputation_covariance)
            )
        )
        return heldout.Equation(
            [*compress(terms.names, is_listed), *offsets],
            np.pad(slopes, padding[:2], constant_values=1),
            offsets=list(offsets),
            se=_compute_se(total),
            definitions=[] if formula is None else list_definitions(formula),
            separated=self.separated,
            imputation_count=self.imputation_count,
            imputation_se=_compute_se(added),
            predictors=None if parsed is None else sorted({*parsed.variables, *terms.groups}),
            covariance=total,
            imputation_covariance=added,
            term_predictors=term_predictors or None,
            spline_terms=[] if formula is None else formula.list_spline_terms(),
            build_design=functools.partial(terms.build_raw_design, columns=is_listed),
            **fields,
        )


def _compute_se(covariances: Array | None) -> Array | None:
    return None if covariances is None else np.sqrt(covariances.diagonal(0, 1, 2).clip(0))


def pool_coefficients(
    coefficients: Sequence[Array], covariances: Sequence[Array | None], transforms: Array
) -> tuple[Array, Array | None, Array | None]:
    """Return the mean coefficients, their total covariance, and its part due to imputation.

    Each of `coefficients` is a vector, or a matrix whose covariance is in row-major order.
    """
    estimates = np.array([b @ t.T for b, t in zip(coefficients, transforms, strict=True)])
    converted = []
    for covariance, transform in zip(covariances, transforms, strict=True):
        if covariance is None:
            return estimates.mean(axis=0), None, None
        jacobian = np.kron(np.eye(len(np.atleast_2d(estimates[0]))), transform)
        converted.append(jacobian @ covariance @ jacobian.T)
    total, added = pool_covariances(estimates.reshape(len(estimates), -1), np.array(converted))
    return estimates.mean(axis=0), total, added


def merge_messages(messages: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Return the distinct messages of several fits, in order."""
    return tuple(dict.fromkeys(message for part in messages for message in part))


def count_messages(messages: Sequence[Sequence[str]], imputation_count: int) -> tuple[str, ...]:
    """Return the distinct messages, each with its count unless every imputation has it."""
    counts = Counter(message for part in messages for message in dict.fromkeys(part))
    return tuple(
        f"in {count} of {imputation_count} imputations, " * (count < imputation_count) + message
        for message, count in counts.items()
    )


def _check_pooled_predictions(
    pooled: RegressionModel, models: Sequence[RegressionModel], x: heldout.Features
) -> None:
    """Raise `PoolingError` unless `pooled` predicts as the average of `models` does.

    A diverging coefficient stops at an arbitrary size, so its mean may suit none of the fits.
    """

    def predict_means(model: heldout.Model) -> Array:
        prediction = model.predict(x)
        return (
            prediction.mean
            if isinstance(prediction, heldout.Predictive)
            else np.asarray(prediction)
        )

    average = np.mean([predict_means(model) for model in models], axis=0)
    errors = np.abs(predict_means(pooled) - average) / np.maximum(average, 1)
    if not errors.max() <= _MAX_POOLING_ERROR:
        count = sum(bool(model.separated) for model in models)
        raise heldout.PoolingError(
            f"in {count} of {len(models)} imputations there is no finite coefficient for "
            f"{format_terms(pooled.separated)}, and the mean coefficients would change some "
            f"predictions by over {_MAX_POOLING_ERROR}"
        )


@attrs.frozen
class RegressionLearner(FormulaLearner):
    """A learner whose models have a coefficient for each term.

    Attributes:
        is_penalized: Whether its fit depends on the terms' basis, which is then not rotated.
    """

    is_penalized: ClassVar[bool] = False

    @abc.abstractmethod
    def fit_design(self, sample: Sample, terms: Terms, design: Array, seed: int) -> heldout.Model:
        """Fit a model, given what `Terms.from_sample` returned."""

    def fit(self, sample: Sample, seed: int) -> heldout.Model:
        self.check_special_terms(sample)
        terms, design = Terms.from_sample(
            sample, self.formula, rotate=not self.is_penalized, groups=self.list_groups()
        )
        return self.fit_design(sample, terms, design, seed)

    def fit_imputed(self, samples: Sequence[Sample], seed: int) -> heldout.Model | None:
        """Pool fits of the same terms, whose knots are learned from the first sample.

        So the knots of a complete column are those that `fit` chooses. Raises `PoolingError`
        if the mean of a coefficient is arbitrary.
        """
        rotate, first = not self.is_penalized, samples[0]
        self.check_special_terms(first)
        common, design = Terms.from_sample(
            first, self.formula, rotate=rotate, groups=self.list_groups()
        )
        projection = common.compute_projection(design, first.case_weights)
        models, transforms = [], []
        for sample in samples:
            if common.formula is not None and not common.formula.has_levels_of(sample):
                raise heldout.PoolingError("a level in `formula` occurs in only some imputations")
            terms, design = Terms.from_formula(
                sample, common.formula, rotate=rotate, groups=common.groups
            )
            if (terms.aliased, terms.aliased_count) != (common.aliased, common.aliased_count):
                names = format_terms(sorted({*terms.aliased} ^ {*common.aliased}))
                raise heldout.PoolingError(f"only some imputations can estimate {names}")
            model = self.fit_design(sample, terms, design, seed)
            if not isinstance(model, RegressionModel):
                return None
            models.append(model)
            transforms.append(projection @ terms.recentre_basis(common.centre))
        if (pooled := models[0].pool(models, np.array(transforms))) is None:
            raise heldout.PoolingError("only some imputations can estimate every coefficient")
        if separated := merge_messages([model.separated for model in models]):
            pooled = attrs.evolve(pooled, separated=separated)
            _check_pooled_predictions(pooled, models, first.x)
        return pooled


@attrs.frozen
class Regression(RegressionLearner):
    """A regression by maximum likelihood."""

    takes_counts = takes_weights = default = parametric = preserves_inputs = True
