"""Penalised regression, with the penalty chosen by cross-validation within the training rows."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import attrs
import numpy as np
from attrs.validators import ge, gt, le, optional

import heldout
from heldout import Array, Fold, Sample
from heldout_plugins.learners import penalized_path
from heldout_plugins.learners.classes import SingleClassModel, encode_present_classes
from heldout_plugins.learners.cox_model import CoxModel
from heldout_plugins.learners.hazards import (
    list_causes,
)
from heldout_plugins.learners.linear_models import LogisticModel, MultinomialModel, NormalModel
from heldout_plugins.learners.penalized_path import Loss, PenalizedProblem
from heldout_plugins.learners.pooling import RegressionLearner
from heldout_plugins.learners.terms import Terms

_PENALTIES_PER_DECADE = 8
# The search stops after this many smaller penalties have all had a higher cross-validated loss.
_MAX_WORSE_PENALTIES = 8
_SEARCH_TOLERANCE, _FINAL_TOLERANCE = 1e-7, 1e-14


class _Solution(NamedTuple):
    coefficients: Array  # of the centred design, shape (outputs, terms)
    penalty: float
    held_out_loss: float


@attrs.frozen
class ElasticNet(RegressionLearner):
    """Linear, logistic, multinomial or Cox regression with an elastic net penalty.

    It minimises the mean negative log likelihood + penalty * sum(l1_ratio * abs(beta) +
    (1 - l1_ratio) * beta^2 / 2), with the terms and a continuous outcome scaled to unit variance.
    Tied event times are handled by Efron's method, as in `cox`.

    Attributes:
        formula: The terms, as in "age + I(age**2) + smoker * sex". By default, main effects.
        l1_ratio: The lasso's share of the penalty: 0 is ridge regression, and 1 the lasso.
        penalty: By default, the one with the least cross-validated deviance.
        folds: The number of inner folds.
    """

    name = "elastic_net"
    title = "Elastic net"
    outcomes = ("binary", "continuous", "survival", "multiclass")
    requires = ("sklearn.linear_model",)
    takes_counts = takes_weights = is_penalized = True

    l1_ratio: float = attrs.field(default=0.5, validator=[ge(0), le(1)])
    penalty: float | None = attrs.field(default=None, validator=optional(gt(0)))
    folds: int = attrs.field(default=5, validator=ge(2))

    def fit_design(self, sample: Sample, terms: Terms, design: Array, seed: int) -> heldout.Model:
        folds = heldout.draw_inner_folds(sample, self.folds, np.random.default_rng(seed))
        solve = functools.partial(self._solve, terms, design, folds)
        if sample.kind == "binary":
            fit = solve(sample, penalized_path.build_binary_loss)
            return LogisticModel(terms, fit.coefficients[0], None, penalties=(fit.penalty,))
        if sample.kind == "continuous":
            return _fit_normal(sample, terms, solve)
        if sample.kind == "multiclass":
            return _fit_multinomial(sample, terms, solve)
        return _fit_cox(sample, terms, design, solve)

    def _solve(
        self,
        terms: Terms,
        design: Array,
        folds: Sequence[Fold],
        sample: Sample,
        build_loss: Callable[[Sample], Loss],
        output_count: int = 1,
    ) -> _Solution:
        weights = sample.case_weights
        scale = np.sqrt(weights @ design**2 / weights.sum())
        scale[scale == 0] = 1
        columns, is_free = design / scale, terms.intercept != 0
        if sample.kind == "survival":  # the baseline hazard absorbs the intercept
            columns[:, is_free], is_free = 0, np.zeros_like(is_free)

        def build_problem(rows: Sample, x: Array) -> PenalizedProblem:
            mask = np.tile(is_free, (output_count, 1))
            total = float(rows.case_weights.sum())
            return PenalizedProblem(build_loss(rows), total, x, mask, self.l1_ratio)

        problem = build_problem(sample, columns)
        penalties, losses = self._list_penalties(problem), [np.nan]
        if self.penalty is None or sample.kind == "continuous":  # its sd comes from the folds
            parts = [build_problem(sample.take(f.train), columns[f.train]) for f in folds]
            shares = [weights[fold.train].sum() / weights.sum() for fold in folds]
            losses = _cross_validate(problem, parts, shares, penalties)
        best = int(np.argmin(losses))
        *_, coefficients = problem.iterate_path(penalties[: best + 1][::-4][::-1], _FINAL_TOLERANCE)
        return _Solution(coefficients / scale, float(penalties[best]), losses[best])

    def _list_penalties(self, problem: PenalizedProblem) -> Array:
        """Return a decreasing grid, from a penalty that leaves (nearly) the null model."""
        if self.penalty is not None:
            return np.array([self.penalty], np.float64)
        gradient = max(problem.compute_max_gradient(), 1e-12)
        first, last = np.log10([gradient * 1.001 / max(self.l1_ratio, 1e-3), gradient * 1e-4])
        return 10 ** np.arange(first, last, -1 / _PENALTIES_PER_DECADE)


type _Solve = Callable[..., _Solution]


def _cross_validate(
    whole: PenalizedProblem,
    parts: Sequence[PenalizedProblem],
    shares: Sequence[float],
    penalties: Array,
) -> list[float]:
    """Return the mean held-out loss of the leading `penalties`, up to well past the best one.

    A fold's loss is that of all the rows minus that of its training rows, whose weight is
    `shares` of the total. Unlike the loss of its test rows, that suits a partial likelihood too.
    """
    losses = []
    paths = [part.iterate_path(penalties, _SEARCH_TOLERANCE) for part in parts]
    for fits in zip(*paths, strict=True):
        losses.append(
            sum(
                whole.compute_mean_loss(fit) - share * part.compute_mean_loss(fit)
                for fit, part, share in zip(fits, parts, shares, strict=True)
            )
        )
        if (
            len(losses) > _MAX_WORSE_PENALTIES + np.argmin(losses)
            and losses[-1] > min(losses) + 1e-6
        ):
            break
    return losses


def _fit_normal(sample: Sample, terms: Terms, solve: _Solve) -> heldout.Model:
    weights = sample.case_weights
    mean = np.average(sample.y, weights=weights) * terms.intercept.any()
    sd = float(np.average((sample.y - mean) ** 2, weights=weights) ** 0.5) or 1.0
    fit = solve(attrs.evolve(sample, y=(sample.y - mean) / sd), penalized_path.build_squared_loss)
    coefficients = sd * fit.coefficients[0] + mean * terms.intercept
    residual_sd = sd * max(2 * fit.held_out_loss, 1e-24) ** 0.5
    df = float(sample.counts.sum() - 1)
    return NormalModel(terms, coefficients, None, residual_sd, df, penalties=(fit.penalty,))


def _fit_multinomial(sample: Sample, terms: Terms, solve: _Solve) -> heldout.Model:
    is_present, codes = encode_present_classes(sample)
    if is_present.sum() == 1:
        return SingleClassModel(is_present)
    coded = attrs.evolve(sample, y=codes.astype(np.float64))
    fit = solve(coded, penalized_path.build_softmax_loss, is_present.sum())
    labels = tuple(map(str, sample.outcome.labels or ()))
    contrasts = fit.coefficients[1:] - fit.coefficients[0]
    return MultinomialModel(terms, contrasts, None, is_present, labels, penalties=(fit.penalty,))


def _fit_cox(sample: Sample, terms: Terms, design: Array, solve: _Solve) -> heldout.Model:
    fits = [
        solve(sample, functools.partial(penalized_path.build_cox_loss, cause=cause))
        for cause in list_causes(sample)
    ]
    coefficients = np.vstack([fit.coefficients for fit in fits])
    model = CoxModel.from_coefficients(sample, terms, design[None], coefficients)
    return attrs.evolve(model, penalties=tuple(fit.penalty for fit in fits))
