"""Poisson regression, for counts."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np
import scipy

import heldout
from heldout import Array, Features, Sample
from heldout.stats import NewtonStep, compute_row_products, compute_weighted_gram, run_newton
from heldout_plugins.learners.linear_models import LinearModel
from heldout_plugins.learners.logistic_solver import MAX_UNCHECKED_CHANGE
from heldout_plugins.learners.pooling import Regression
from heldout_plugins.learners.regression import get_design_df
from heldout_plugins.learners.separation import format_terms, list_separated_terms
from heldout_plugins.learners.terms import Terms

_MAX_ITERATIONS = 30
_MAX_LOG_MEAN = 30.0
# A mean of more than this times the largest training count is not predicted.
MAX_EXTRAPOLATION = 1e6


@heldout.savable("poisson_model")
@attrs.frozen(eq=False)
class PoissonModel(LinearModel):
    """A model of the log mean, on the orthonormal basis of `terms`.

    Attributes:
        max_log_mean: A row whose log mean exceeds this is an error.
        min_size: The least shape of the mean's gamma distribution. Below 1 its mode is 0, and the
            predicted median falls to 0 as the uncertainty grows, however large the mean is.
    """

    link = "log"
    max_log_mean: float = _MAX_LOG_MEAN
    min_size: float = 0.0

    @classmethod
    def pool(cls, models: Sequence[Self], transforms: Array) -> Self | None:
        # The notes on overdispersion differ only in the ratio that they quote.
        pooled = super().pool(models, transforms)
        return pooled and attrs.evolve(pooled, messages=pooled.messages[:1])

    def predict(self, x: Features) -> heldout.Distribution:
        columns = self.terms.rotate(self.terms.build_design(x))
        log_means = columns @ self.coefficients + self.terms.build_offset(x)
        if (log_mean := log_means.max(initial=-np.inf)) > self.max_log_mean:
            raise heldout.DataError(
                f"Learner 'poisson' extrapolates to a mean count of exp({log_mean:.3g}), above its "
                f"limit of {np.exp(self.max_log_mean):.3g}. Correct the predictors that are far "
                "outside the training range, or transform them in `formula`."
            )
        mean = _compute_mean(log_means)
        if not self.total_uncertainty or self.covariance is None:
            return heldout.Poisson(mean)
        # A gamma distribution of the mean: the exact posterior for a model of separate groups.
        variance = compute_row_products(columns, self.covariance, columns)
        return heldout.NegativeBinomial(mean, (1 / variance.clip(1e-12)).clip(self.min_size))

    def build_equation(self) -> heldout.Equation:
        return attrs.evolve(self._assemble_equation(["mean = exp(lp)"]), ratio="mean_ratio")

    def _invert_link(self, linear_predictors: Array) -> Array:
        return _compute_mean(linear_predictors)

    def _compute_slopes(self, means: Array) -> Array:
        return means[..., None]


@attrs.frozen
class PoissonRegression(Regression):
    """Unpenalised Poisson regression with a log link, for an outcome that is a count.

    Its standard errors allow for overdispersion.

    Attributes:
        formula: The terms, as in "age + I(age**2) + smoker * sex". By default, main effects.
    """

    name = "poisson"
    title = "Poisson regression"
    outcomes = offset_outcomes = ("continuous",)
    default = False

    def uses(self, sample: Sample) -> Sequence[str]:
        if len(invalid := sample.y[(sample.y < 0) | (sample.y % 1 != 0)]):
            raise heldout.DataError(
                f"Learner 'poisson' needs counts (0, 1, 2, ...), but {sample.outcome.name!r} holds "
                f"{invalid[0]:g}. Correct the values, or use another learner."
            )
        return super().uses(sample)

    def fit_design(self, sample: Sample, terms: Terms, design: Array, seed: int) -> heldout.Model:
        columns, y, weights = terms.rotate(design), sample.y, sample.case_weights
        offset = terms.build_offset(sample.x)
        coefficients, is_converged = _maximize_likelihood(columns, offset, y, weights)
        limit = min(float(np.log(MAX_EXTRAPOLATION * max(y.max(), 1))), _MAX_LOG_MEAN)
        mean = _compute_mean(columns @ coefficients + offset)
        if not is_converged:
            information = compute_weighted_gram(columns, weights * mean)
            scaled = weights * np.average(y + 1, weights=weights)
            separated = list_separated_terms(terms, design, scaled, coefficients, information)
            note = (
                f"the fit did not converge in {format_terms(separated)}, as when some group's "
                "counts are all 0"
            )
            return PoissonModel(
                terms, coefficients, None, messages=(note,), separated=separated, max_log_mean=limit
            )
        covariance = _estimate_covariance(sample, columns, mean)
        df, notes = get_design_df(sample), describe_overdispersion(sample, mean)
        return PoissonModel(
            terms,
            coefficients,
            covariance,
            messages=notes,
            design_df=df,
            max_log_mean=limit,
            min_size=1.0,
        )


def _estimate_covariance(sample: Sample, columns: Array, mean: Array) -> Array:
    """Return the design-based covariance or, for independent rows, the HC3 sandwich with a floor.

    The sandwich holds for any variance function, but is too small by chance for a term that few
    rows inform. So in every direction it is raised to the Poisson and quasi-Poisson covariances.
    """
    information = compute_weighted_gram(columns, sample.case_weights * mean)
    inverse, residuals = np.linalg.inv(information), sample.y - mean
    if not sample.independent:
        return sample.sandwich(inverse, columns, sample.case_weights * residuals)
    leverage = mean * compute_row_products(columns, inverse, columns)
    variances = (residuals / (1 - leverage).clip(1e-4)) ** 2
    ratios, directions = scipy.linalg.eigh(
        compute_weighted_gram(columns, sample.counts * variances), information
    )
    df = max(int(sample.counts.sum()) - len(ratios), 1)
    dispersion = float(sample.counts @ (residuals**2 / mean)) / df
    return np.asarray(directions * ratios.clip(max(dispersion, 1)) @ directions.T)


def _compute_mean(log_means: Array) -> Array:
    return np.exp(log_means.clip(-_MAX_LOG_MEAN, _MAX_LOG_MEAN))


def _maximize_likelihood(
    columns: Array, offset: Array, y: Array, weights: Array
) -> tuple[Array, bool]:
    """Return the coefficients, and whether they are a finite maximum."""

    def compute_loss(coefficients: Array) -> float:
        mean = _compute_mean(columns @ coefficients + offset)
        return float(weights @ (mean - y * np.log(mean)))

    def compute_step(coefficients: Array) -> NewtonStep[Array] | None:
        mean = _compute_mean(columns @ coefficients + offset)
        information = compute_weighted_gram(columns, weights * mean)
        step, _, rank, _ = np.linalg.lstsq(information, (weights * (y - mean)) @ columns, 1e-11)
        if rank < len(step):
            return None
        max_change = np.abs(columns @ step).max()
        return NewtonStep(
            lambda fraction: coefficients + fraction * step,
            max_change < 1e-7,
            compute_loss if max_change > MAX_UNCHECKED_CHANGE else None,
        )

    log_means = np.log((y + np.average(y, weights=weights)) / 2 + 1e-8) - offset
    return run_newton(compute_step, weights * log_means @ columns / weights.sum(), _MAX_ITERATIONS)


def describe_overdispersion(sample: Sample, mean: Array) -> tuple[str, ...]:
    """Apply Dean and Lawless's score test at the 1% level."""
    weights, squared_errors = sample.case_weights, (sample.y - mean) ** 2
    variance = 2 * (weights**2 / sample.counts) @ mean**2
    if scipy.special.ndtr(-(weights @ (squared_errors - sample.y)) / np.sqrt(variance)) > 0.01:
        return ()
    ratio = np.average(squared_errors / mean, weights=weights)
    return (
        f"overdispersion: the variance is {ratio:.2f} times the mean. Standard errors allow for "
        "it, but prediction intervals are too narrow until calibrate() widens them",
    )
