"""Sample sizes at which a validation's 95% intervals have their target widths."""

import math
from collections.abc import Mapping

import attrs
import pandas as pd
import scipy

from heldout.errors import SettingsError, format_list
from heldout.outcomes.planning.population import Population
from heldout.outcomes.planning.requirements import (
    RESIDUAL_SD_SIZE,
    Planner,
    Requirements,
    Z,
    check_number,
    find_min_size,
)

type Widths = Mapping[str, float] | None


@attrs.frozen
class _Precision:
    """A metric's anticipated value, its variance times n, and its default target width."""

    value: float
    variance: float
    target: float
    is_log_scale: bool = False

    def compute_width(self, n: int) -> float:
        margin = Z * math.sqrt(self.variance / n)
        return 2 * (self.value * math.sinh(margin / self.value) if self.is_log_scale else margin)

    def find_size(self, metric: str) -> int:
        return find_min_size(metric, lambda n: self.compute_width(n) <= self.target)


def _plan_binary(
    prevalence: float, auc: float, threshold: float | None = None, widths: Widths = None
) -> Requirements:
    requirements = _plan_survival(prevalence, auc, 0, threshold, widths)
    return attrs.evolve(requirements, assumptions=f"A calibrated model; prevalence {prevalence:g}.")


def _plan_survival(
    risk: float,
    auc: float,
    censored_fraction: float,
    threshold: float | None = None,
    widths: Widths = None,
) -> Requirements:
    """Take each metric's variance from its influence function, which has mean 0."""
    population = Population(risk, auc, censored_fraction)
    mean, censoring_variance = population.compute_mean, population.compute_censoring_variance
    y, p, log_odds = population.y, population.risk, population.log_odds

    # The mean prediction is observed in every row, so censoring affects only the numerator.
    oe_variance = (mean((y - p) ** 2) + censoring_variance(y)) / risk**2
    information = p * (1 - p)
    centred = log_odds - mean(information * log_odds) / mean(information)
    slope = (y - p) * centred / mean(information * centred**2)
    placements = scipy.special.ndtr((2 * y - 1) * population.z_scores[::-1])
    ranking = (placements - auc) / population.class_shares
    precisions = {
        "oe_ratio": _Precision(1, oe_variance, 0.2, is_log_scale=True),
        "calibration_slope": _Precision(1, mean(slope**2) + censoring_variance(slope), 0.2),
        "auc": _Precision(auc, mean(ranking**2) + censoring_variance(ranking), 0.1),
    }
    if threshold is not None:
        is_positive = p >= threshold
        benefits = is_positive * (y - threshold) / (1 - threshold) / risk
        denominator = mean(benefits) * y / risk
        influence = benefits - denominator
        # The numerator is weighted within each side of the threshold, and the denominator over
        # all rows, which adds the denominator's variance between the sides.
        variance = mean(influence**2) + censoring_variance(denominator)
        for side in (is_positive, ~is_positive):
            variance += censoring_variance(influence, side) - censoring_variance(denominator, side)
        precisions["standardized_net_benefit"] = _Precision(mean(benefits), variance, 0.2)
    assumptions = (
        f"A calibrated model; risk {risk:g} by the horizon, "
        f"and {censored_fraction:.0%} of rows censored before it."
    )
    return Requirements(_tabulate(precisions, widths), population.event_fraction, assumptions)


def _plan_continuous(r2: float, sd: float, widths: Widths = None) -> Requirements:
    error_variance = sd**2 * (1 - r2)
    residual = _Precision(error_variance, 2 * error_variance**2, math.nan, is_log_scale=True)
    precisions = {
        "r2": _Precision(r2, 4 * r2 * (1 - r2) ** 2, 0.1),
        "mean_error": _Precision(0, error_variance, 0.2 * sd),
        "calibration_slope": _Precision(1, (1 - r2) / r2, 0.2),
        "error_variance": attrs.evolve(
            residual, target=residual.compute_width(RESIDUAL_SD_SIZE + 1)
        ),
    }
    assumptions = f"A calibrated model with normal errors; outcome sd {sd:g}."
    return Requirements(_tabulate(precisions, widths), None, assumptions)


def _tabulate(precisions: dict[str, _Precision], widths: Widths) -> pd.DataFrame:
    if not isinstance(widths, Mapping | None):
        raise SettingsError(f"`widths` must map criteria to interval widths; got {widths!r}.")
    for metric, width in (widths or {}).items():
        if metric not in precisions:
            raise SettingsError(
                f"`widths` names {metric!r}, but the criteria are {format_list(precisions)}. "
                "With `threshold`, a plan for an event also has standardized_net_benefit."
            )
        check_number(f"widths[{metric!r}]", width)
        precisions = precisions | {metric: attrs.evolve(precisions[metric], target=width)}
    sizes = [precision.find_size(metric) for metric, precision in precisions.items()]
    return pd.DataFrame(
        {
            "criterion": metric,
            "value": float(precision.value),
            "target": float(precision.target),
            "sample_size": size,
            "planned_width": precision.compute_width(max(sizes)),
        }
        for (metric, precision), size in zip(precisions.items(), sizes, strict=True)
    )


VALIDATION_PLANNERS: dict[str, Planner] = {
    "binary": _plan_binary,
    "continuous": _plan_continuous,
    "survival": _plan_survival,
}
