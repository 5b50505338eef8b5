"""Unpenalised logistic and linear regression."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

import heldout
from heldout import Array, Sample
from heldout_plugins.learners.adjustment.learner import AdjustableRegression
from heldout_plugins.learners.adjustment.likelihoods import BinomialLikelihood, NormalLikelihood
from heldout_plugins.learners.classes import SingleClassModel, encode_present_classes
from heldout_plugins.learners.linear_models import LogisticModel, MultinomialModel, NormalModel
from heldout_plugins.learners.logistic_solver import (
    MAX_DENSE_COEFFICIENTS,
    Solution,
    maximize_likelihood,
)
from heldout_plugins.learners.proportional_odds import fit_proportional_odds
from heldout_plugins.learners.separation import format_separators, list_separated_terms
from heldout_plugins.learners.terms import Terms


def get_design_df(sample: Sample) -> int | None:
    """Return the degrees of freedom of design-based errors, or None for independent rows."""
    return None if sample.independent else sample.design.df


@attrs.frozen
class Logistic(AdjustableRegression):
    """Unpenalised logistic regression, multinomial or proportional-odds for more classes.

    Attributes:
        formula: The terms, as in "age + I(age**2) + smoker * sex". By default, main effects.
        shrinkage: Multiplies the slopes: "bootstrap", "heuristic", or a number up to 1.
        selection: "backward" drops whole predictors by AIC, before any shrinkage.
    """

    name = "logistic"
    title = "Logistic regression"
    outcomes = ("binary", "multiclass", "ordinal")
    offset_outcomes = ("binary",)

    def uses(self, sample: Sample) -> Sequence[str]:
        self._check_adjustment(sample)
        return super().uses(sample)

    def describe_method(self, sample: Sample) -> str:
        return "was a proportional-odds model" if sample.kind == "ordinal" else ""

    def list_likelihoods(self, sample: Sample, terms: Terms) -> list[BinomialLikelihood]:
        self._check_adjustment(sample)
        return [BinomialLikelihood(sample, terms.build_offset(sample.x))]

    def _check_adjustment(self, sample: Sample) -> None:
        if sample.kind != "binary" and not self.parametric:
            raise heldout.SettingsError(
                "`shrinkage` and `selection` need a binary outcome, and this one has several "
                "classes. Remove them, or use the learner 'elastic_net'."
            )

    def build_model(
        self, samples: Sequence[Sample], terms: Terms, designs: Array, coefficients: Array
    ) -> LogisticModel:
        return LogisticModel(terms, coefficients[0], None)

    def fit_design(self, sample: Sample, terms: Terms, design: Array, seed: int) -> heldout.Model:
        if sample.kind == "binary":
            fit = fit_logistic(sample, terms, design, sample.y[None])
            return LogisticModel(
                terms,
                fit.coefficients[0],
                fit.covariance,
                messages=fit.notes,
                separated=fit.separated,
                design_df=get_design_df(sample),
            )
        is_present, codes = encode_present_classes(sample)
        if is_present.sum() == 1:
            return SingleClassModel(is_present)
        if sample.kind == "ordinal":
            return fit_proportional_odds(sample, terms, design, get_design_df(sample))
        indicators = 1.0 * (codes == np.arange(1, is_present.sum())[:, None])
        fit = fit_logistic(sample, terms, design, indicators)
        return MultinomialModel(
            terms,
            fit.coefficients,
            fit.covariance,
            is_present,
            tuple(map(str, sample.outcome.labels or ())),
            messages=fit.notes,
            separated=fit.separated,
            design_df=get_design_df(sample),
        )


class LogisticFit(NamedTuple):
    coefficients: Array
    covariance: Array | None
    notes: list[str]
    separated: tuple[str, ...] = ()


def fit_logistic(sample: Sample, terms: Terms, design: Array, indicators: Array) -> LogisticFit:
    """Fit the log odds of each row of `indicators`, with a note if they have no finite maximum."""
    weights = sample.case_weights
    solution = maximize_likelihood(terms, design, indicators, weights, terms.build_offset(sample.x))
    covariance = solution.inverse_information
    if not solution.is_converged:
        return _describe_divergence(solution, sample, terms, design)
    if covariance is None:
        note = f"a model of over {MAX_DENSE_COEFFICIENTS:,} coefficients has no standard errors"
        return LogisticFit(solution.coefficients, None, [note])
    if not sample.independent:
        residuals = weights * (indicators - solution.p)
        covariance = sample.sandwich(covariance, terms.rotate(design), residuals)
    return LogisticFit(solution.coefficients, covariance, [])


def _describe_divergence(
    solution: Solution, sample: Sample, terms: Terms, design: Array
) -> LogisticFit:
    coefficients, log_odds, separated = solution.coefficients, solution.log_odds, tuple[str, ...]()
    if (log_odds.max(axis=0, initial=0) - log_odds.min(axis=0, initial=0)).max() <= 12:
        return LogisticFit(coefficients, None, ["the fit did not converge"])
    if solution.information is not None:
        weights = sample.case_weights
        separated = list_separated_terms(terms, design, weights, coefficients, solution.information)
    classes = np.unique(sample.y[sample.case_weights > 0])
    separators = format_separators(separated, terms, sample, [sample.y != k for k in classes])
    note = (
        f"separation: the outcome is predicted perfectly by {separators} in some "
        "rows, whose predicted risks go to 0 or 1"
    )
    return LogisticFit(coefficients, None, [note], separated)


@attrs.frozen
class Linear(AdjustableRegression):
    """Least squares, with normal errors of one variance.

    Attributes:
        formula: The terms, as in "age + I(age**2) + smoker * sex". By default, main effects.
        shrinkage: Multiplies the slopes: "bootstrap", "heuristic", or a number up to 1.
        selection: "backward" drops whole predictors by AIC, before any shrinkage.
    """

    name = "linear"
    title = "Linear regression"
    outcomes = offset_outcomes = ("continuous",)

    def list_likelihoods(self, sample: Sample, terms: Terms) -> list[NormalLikelihood]:
        return [NormalLikelihood(sample, terms.build_offset(sample.x))]

    def build_model(
        self, samples: Sequence[Sample], terms: Terms, designs: Array, coefficients: Array
    ) -> NormalModel:
        sample, offsets = samples[0], [terms.build_offset(each.x) for each in samples]
        df = float(len(sample) - 1 - np.count_nonzero(coefficients[0, terms.intercept == 0]))
        squares = ((sample.y - offsets - designs @ coefficients[0]) ** 2).mean(axis=0)
        return NormalModel(terms, coefficients[0], None, _estimate_sd(sample, squares, df), df)

    def fit_design(self, sample: Sample, terms: Terms, design: Array, seed: int) -> heldout.Model:
        weights, rank = sample.case_weights, len(terms.names) - terms.aliased_count
        total, df = weights.sum(), float(sample.counts.sum() - rank)
        if df < 1:
            raise heldout.DataError(
                f"Learner 'linear' has {rank} terms for {sample.counts.sum()} rows, "
                "which leaves no residual degrees of freedom. Use fewer predictors."
            )
        # On an orthonormal basis, least squares is a projection. A second one, of the residuals,
        # removes the rounding error of an ill-conditioned Gram matrix.
        coefficients = np.zeros(rank)
        residuals = y = sample.y - terms.build_offset(sample.x)
        for _ in range(1 + terms.is_collinear):
            coefficients += terms.rotate((weights * residuals) @ design) / total
            residuals = y - design @ terms.unrotate(coefficients)
        sd = _estimate_sd(sample, residuals**2, df)
        covariance = sd**2 / total * np.eye(rank)
        if not sample.independent:
            scaled = weights * residuals / sd**2
            covariance = sample.sandwich(covariance, terms.rotate(design), scaled)
        return NormalModel(terms, coefficients, covariance, sd, df, design_df=get_design_df(sample))


def _estimate_sd(sample: Sample, squared_residuals: Array, df: float) -> float:
    variance = float(sample.case_weights @ squared_residuals / df)
    return float(max(variance**0.5, 1e-12 * float(sample.y.std())))
