"""Estimands: functions of the mean outcomes under the unexposed and exposed scenarios."""

import math

import attrs
import numpy as np

import heldout
from heldout import Array


@attrs.frozen
class MeanUnexposed(heldout.Estimand):
    """The mean outcome with everyone unexposed."""

    name = "mean_unexposed"
    title = "Mean if unexposed"
    outcomes = ("binary", "continuous", "survival")
    contrast = False

    def value(self, unexposed: Array, exposed: Array) -> Array:
        return unexposed


@attrs.frozen
class MeanExposed(heldout.Estimand):
    """The mean outcome with everyone exposed."""

    name = "mean_exposed"
    title = "Mean if exposed"
    outcomes = ("binary", "continuous", "survival")
    contrast = False

    def value(self, unexposed: Array, exposed: Array) -> Array:
        return exposed


@attrs.frozen
class MeanDifference(heldout.Estimand):
    """The exposed mean minus the unexposed mean."""

    name = "mean_difference"
    title = "Mean difference"
    outcomes = ("continuous",)

    def value(self, unexposed: Array, exposed: Array) -> Array:
        return exposed - unexposed


@attrs.frozen
class RiskDifference(heldout.Estimand):
    """The exposed risk minus the unexposed risk."""

    name = "risk_difference"
    title = "Risk difference"
    outcomes = ("binary", "survival")

    def value(self, unexposed: Array, exposed: Array) -> Array:
        return exposed - unexposed


@attrs.frozen
class RiskRatio(heldout.Estimand):
    """The exposed risk over the unexposed risk."""

    name = "risk_ratio"
    title = "Risk ratio"
    outcomes = ("binary", "survival")
    ratio = True

    def value(self, unexposed: Array, exposed: Array) -> Array:
        return exposed / unexposed


@attrs.frozen
class OddsRatio(heldout.Estimand):
    """The marginal odds ratio: the odds of the exposed risk over those of the unexposed risk."""

    name = "odds_ratio"
    title = "Odds ratio"
    outcomes = ("binary", "survival")
    ratio = True

    def value(self, unexposed: Array, exposed: Array) -> Array:
        return exposed / (1 - exposed) / (unexposed / (1 - unexposed))


@attrs.frozen
class NumberNeededToTreat(heldout.Estimand):
    """One over the risk difference: positive if the exposure benefits, negative if it harms.

    Attributes:
        adverse_event: Whether the event is a harm. Set it to false for one such as recovery.
    """

    name = "number_needed_to_treat"
    title = "Number needed to treat"
    outcomes = ("binary", "survival")
    contrast = False  # no effect is infinity, not 0
    default = False
    base_estimand = RiskDifference()

    adverse_event: bool = True

    def value(self, unexposed: Array, exposed: Array) -> Array:
        return self._benefit_sign / (exposed - unexposed)

    def transform_limits(self, lower: float, upper: float) -> tuple[float, float, str]:
        least, most = sorted([self._benefit_sign * lower, self._benefit_sign * upper])
        if least > 0 or most < 0:
            smaller, larger = map(_format_reciprocal, sorted([abs(least), abs(most)], reverse=True))
            direction = "benefit" if least > 0 else "harm"
            return 1 / most, 1 / least, f"{smaller} to {larger} to {direction}"
        rays = [
            f"{_format_reciprocal(difference)} or more to {direction}"
            for direction, difference in {"benefit": most, "harm": -least}.items()
            if difference > 0
        ]
        return math.nan, math.nan, ", or ".join(rays)

    @property
    def _benefit_sign(self) -> float:
        """The sign of a risk difference that is a benefit."""
        return -1.0 if self.adverse_event else 1.0


@attrs.frozen
class EValue(heldout.Estimand):
    """The risk ratio that a confounder needs with exposure and outcome to explain the effect away.

    It is VanderWeele and Ding's E-value. Its lower limit is that of the risk ratio's limit nearest
    to 1, or 1 if that interval includes 1.
    """

    name = "e_value"
    title = "E-value"
    outcomes = ("binary", "survival")
    contrast = False  # it has no direction
    default = False
    base_estimand = RiskRatio()

    def value(self, unexposed: Array, exposed: Array) -> Array:
        return _compute_e_values(exposed / unexposed)

    def transform_limits(self, lower: float, upper: float) -> tuple[float, float, str]:
        smaller, larger = sorted(_compute_e_values(np.array([lower, upper])).tolist())
        return 1.0 if lower <= 1 <= upper else smaller, larger, ""


@np.errstate(divide="ignore", invalid="ignore")
def _compute_e_values(risk_ratios: Array) -> Array:
    ratios = np.exp(np.abs(np.log(risk_ratios)))
    return np.asarray(ratios + np.sqrt(ratios * (ratios - 1)))


def _format_reciprocal(difference: float) -> str:
    count = 1 / difference
    return f"{count:,.0f}" if count >= 10 else f"{count:.1f}"


@heldout.hookimpl
def heldout_estimands() -> list[type[heldout.Estimand]]:
    means: list[type[heldout.Estimand]] = [MeanUnexposed, MeanExposed]
    transformed: list[type[heldout.Estimand]] = [NumberNeededToTreat, EValue]
    return [*means, RiskDifference, RiskRatio, OddsRatio, MeanDifference, *transformed]
