"""The logistic, linear and Cox models of a given linear predictor."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import scipy

import heldout
from heldout import Array, Features
from heldout_plugins.learners.baseline_covariance import compute_risks
from heldout_plugins.learners.published.linear_predictor import LinearPredictor
from heldout_plugins.learners.published.term_names import parse_term
from heldout_plugins.learners.risk_sets import compute_hazard_ratios


@attrs.frozen(eq=False)
class PublishedModel(heldout.Model):
    linear_predictor: LinearPredictor

    def _assemble_equation(self, steps: Sequence[str], **fields: Any) -> heldout.Equation:
        coefficients = self.linear_predictor.coefficients
        terms = {name: parse_term(name) for name in coefficients}
        return heldout.Equation(
            list(coefficients),
            list(coefficients.values()),
            steps,
            reason="the coefficient was given, and not estimated",
            definitions=self.linear_predictor.list_definitions(),
            predictors=[column.name for column in self.linear_predictor.columns],
            term_predictors=[sorted({v for o in t for v in o.variables}) for t in terms.values()],
            spline_terms=[
                name
                for name, operands in terms.items()
                if any(o.column is None and o.subscript is not None for o in operands)
            ],
            build_design=self.linear_predictor.build_design,
            **fields,
        )


@heldout.savable("published_logistic_model")
class PublishedLogisticModel(PublishedModel):
    """The linear predictor is the log odds of the event."""

    def predict(self, x: Features) -> Array:
        return np.asarray(scipy.special.expit(self.linear_predictor.evaluate(x)))

    def build_equation(self) -> heldout.Equation:
        return self._assemble_equation(
            ["risk = 1 / (1 + exp(-lp))"],
            ratio="odds_ratio",
            link="logit",
            invert_link=scipy.special.expit,
        )


@heldout.savable("published_linear_model")
@attrs.frozen(eq=False)
class PublishedLinearModel(PublishedModel):
    """The linear predictor is the mean. Without `sd`, it is predicted as a point."""

    sd: float | None

    def predict(self, x: Features) -> heldout.Normal | Array:
        mean = self.linear_predictor.evaluate(x)
        return mean if self.sd is None else heldout.Normal(mean, np.full(len(x), self.sd))

    def build_equation(self) -> heldout.Equation:
        steps = ["mean = lp"]
        if self.sd is not None:
            steps += [f"sd = {self.sd:.8g}", "quantile(z) = mean + sd * z  # z is a z-score"]
        return self._assemble_equation(steps, link="identity", invert_link=np.asarray)


@heldout.savable("published_cox_model")
@attrs.frozen(eq=False)
class PublishedCoxModel(PublishedModel):
    """The linear predictor minus `centre` is the log hazard ratio against `baseline`."""

    centre: float
    baseline: heldout.IncidenceFunction
    horizons: tuple[float, ...]

    def predict(self, x: Features) -> heldout.Incidence:
        log_ratios = self.linear_predictor.evaluate(x)[:, None] - self.centre
        return heldout.Incidence.from_function(self.baseline, log_ratios, self.horizons[0])

    def build_equation(self) -> heldout.Equation:
        baseline, times = self.baseline.anonymize(self.horizons), np.array(self.horizons, float)
        risks = baseline.compute_risks(np.zeros((len(times), 1)), times)
        steps = [
            f"hr = exp(lp {heldout.Equation.format_summand(-self.centre)})"
            if self.centre
            else "hr = exp(lp)"
        ]
        for time, risk in zip(times, risks, strict=True):
            steps.append(f"S0({time:g}) = {1 - risk:.10g}  # the baseline survival")
            steps.append(f"risk({time:g}) = 1 - S0({time:g}) ** hr")
        return self._assemble_equation(
            steps,
            ratio="hazard_ratio",
            link="cloglog",
            invert_link=lambda lp: compute_risks(self.baseline, self.horizons, lp - self.centre),
        )


@heldout.savable("tabulated_baseline")
@attrs.frozen
class TabulatedBaseline(heldout.IncidenceFunction):
    """Proportional hazards with a baseline `survival` at `times`. Any other time has NaN."""

    times: tuple[float, ...]
    survival: tuple[float, ...]

    def compute_risks(self, inputs: Array, times: Array) -> Array:
        log_survival = np.full(len(times), np.nan)
        for time, survival in zip(self.times, self.survival, strict=True):
            log_survival[times == time] = np.log(survival)
        return np.asarray(-np.expm1(log_survival * compute_hazard_ratios(inputs[:, 0])))

    def list_times(self) -> Array:
        return np.array(self.times, np.float64)
