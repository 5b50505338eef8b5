"""Poisson regression, for counts."""

from collections.abc import Sequence

import attrs
import numpy as np
import scipy

import heldout
from heldout import Array, Features, Sample
from heldout.stats import compute_row_products, compute_weighted_gram
from heldout_plugins.learners.regression import Regression, get_design_df
from heldout_plugins.learners.terms import Terms

_MAX_ITERATIONS = 30
_MAX_LOG_MEAN = 30.0


@heldout.savable
@attrs.frozen(eq=False)
class PoissonModel(heldout.Model):
    """A model of the log mean, on the orthonormal basis of `terms`."""

    terms: Terms
    coefficients: Array
    covariance: Array | None
    design_df: int | None
    messages: tuple[str, ...]
    total_uncertainty: bool = False

    def predict(self, x: Features) -> heldout.Distribution:
        columns = self.terms.rotate(self.terms.build_design(x))
        mean = _compute_mean(columns, self.coefficients)
        if not self.total_uncertainty or self.covariance is None:
            return heldout.Poisson(mean)
        # A gamma distribution of the mean: the exact posterior for a model of separate groups.
        variance = compute_row_products(columns, self.covariance, columns)
        return heldout.NegativeBinomial(mean, 1 / variance.clip(1e-12))

    def with_uncertainty(self) -> heldout.Model | None:
        return None if self.covariance is None else attrs.evolve(self, total_uncertainty=True)

    def notes(self) -> Sequence[str]:
        return [*self.messages, *self.terms.get_notes()]

    def build_equation(self) -> heldout.Equation:
        return heldout.Equation(
            self.terms.names,
            self.terms.compute_raw_coefficients(self.coefficients),
            ["mean = exp(lp)"],
            se=None if self.covariance is None else self.terms.compute_se(self.covariance),
            df=self.design_df,
            reason="; ".join(self.messages),
            definitions=self.terms.list_definitions(),
            aliased=self.terms.aliased,
        )


@attrs.frozen
class PoissonRegression(Regression):
    """Unpenalised Poisson regression with a log link, for an outcome that is a count.

    Attributes:
        formula: The terms, as in "age + I(age**2) + smoker * sex". By default, main effects.
    """

    name = "poisson"
    title = "Poisson regression"
    outcomes = ("continuous",)
    default = False

    def uses(self, sample: Sample) -> Sequence[str]:
        if len(invalid := sample.y[(sample.y < 0) | (sample.y % 1 != 0)]):
            raise heldout.DataError(
                f"Learner 'poisson' needs counts (0, 1, 2, ...), but {sample.outcome.name!r} holds "
                f"{invalid[0]:g}. Correct the values, or use another learner."
            )
        return super().uses(sample)

    def fit(self, sample: Sample, seed: int) -> heldout.Model:
        terms, design = Terms.from_sample(sample, self.formula)
        columns, y, weights = terms.rotate(design), sample.y, sample.case_weights
        coefficients, inverse = _maximize_likelihood(columns, y, weights)
        if inverse is None:
            note = "the fit did not converge, as when some group's counts are all 0"
            return PoissonModel(terms, coefficients, None, None, (note,))
        mean = _compute_mean(columns, coefficients)
        covariance = sample.sandwich(inverse, columns, weights * (y - mean))
        notes = _describe_overdispersion(sample, mean)
        return PoissonModel(terms, coefficients, covariance, get_design_df(sample), notes)


def _compute_mean(columns: Array, coefficients: Array) -> Array:
    return np.exp((columns @ coefficients).clip(-_MAX_LOG_MEAN, _MAX_LOG_MEAN))


def _maximize_likelihood(columns: Array, y: Array, weights: Array) -> tuple[Array, Array | None]:
    """Return the coefficients and, if Newton's method converges, the inverse information."""

    def compute_log_likelihood(coefficients: Array) -> float:
        mean = _compute_mean(columns, coefficients)
        return float(weights @ (y * np.log(mean) - mean))

    start = np.log((y + np.average(y, weights=weights)) / 2 + 1e-8)
    coefficients = (weights * start) @ columns / weights.sum()
    for _ in range(_MAX_ITERATIONS):
        mean = _compute_mean(columns, coefficients)
        information = compute_weighted_gram(columns, weights * mean)
        step, _, rank, _ = np.linalg.lstsq(information, (weights * (y - mean)) @ columns, 1e-11)
        if rank < len(step):
            break
        if np.abs(columns @ step).max() < 1e-7:
            return coefficients + step, np.linalg.inv(information)
        current = compute_log_likelihood(coefficients)
        while compute_log_likelihood(coefficients + step) < current - 1e-10 * abs(current):
            step /= 2
        coefficients = coefficients + step
    return coefficients, None


def _describe_overdispersion(sample: Sample, mean: Array) -> tuple[str, ...]:
    """Apply Dean and Lawless's score test at the 1% level."""
    weights, squared_errors = sample.case_weights, (sample.y - mean) ** 2
    variance = 2 * (weights**2 / sample.counts) @ mean**2
    if scipy.special.ndtr(-(weights @ (squared_errors - sample.y)) / np.sqrt(variance)) > 0.01:
        return ()
    ratio = np.average(squared_errors / mean, weights=weights)
    return (
        f"overdispersion: the variance is {ratio:.2f} times the mean, so intervals are too narrow",
    )
