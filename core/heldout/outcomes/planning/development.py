"""Riley and others' (2019, 2020) sample size criteria for developing a regression model."""

import math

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
    find_min_size,
)

_COLUMNS = ["criterion", "target", "sample_size"]
_MAX_OPTIMISM = 0.05
_RISK_MARGIN = 0.05
_RELATIVE_MARGIN = 0.1
# Under exponential follow-up, under 1% of people are followed for this multiple of the mean.
_MAX_HORIZON_RATIO = 5


def _plan_binary(
    parameters: int,
    shrinkage: float,
    prevalence: float,
    r2: float | None = None,
    nagelkerke_r2: float | None = None,
    auc: float | None = None,
) -> Requirements:
    _check_exactly_one(r2=r2, nagelkerke_r2=nagelkerke_r2, auc=auc)
    null_deviance = 2 * float(scipy.special.entr([prevalence, 1 - prevalence]).sum())
    if auc is not None:
        population = Population(prevalence, auc)
        log_likelihood = scipy.special.log_expit((2 * population.y - 1) * population.log_odds)
        r2 = -math.expm1(-2 * population.compute_mean(log_likelihood) - null_deviance)
    risk_variance = prevalence * (1 - prevalence)
    return _plan_events(
        parameters, shrinkage, r2, nagelkerke_r2, null_deviance, risk_variance, prevalence
    )


def _plan_survival(
    parameters: int,
    shrinkage: float,
    rate: float,
    horizon: float,
    mean_follow_up: float,
    r2: float | None = None,
    nagelkerke_r2: float | None = None,
    harrell_c: float | None = None,
) -> Requirements:
    _check_exactly_one(r2=r2, nagelkerke_r2=nagelkerke_r2, harrell_c=harrell_c)
    event_fraction = rate * mean_follow_up
    if event_fraction > 1:
        raise SettingsError(
            f"`rate` times `mean_follow_up` is {event_fraction:g} events per person, but cannot "
            "exceed 1. Give `rate` per person and per unit of `mean_follow_up`."
        )
    if horizon > _MAX_HORIZON_RATIO * mean_follow_up:
        raise SettingsError(
            f"`horizon` is {horizon:g}, over {_MAX_HORIZON_RATIO} times `mean_follow_up`, "
            f"{mean_follow_up:g}, so almost nobody would be followed to it. Give both in the unit "
            "of `rate`, or choose an earlier horizon."
        )
    if harrell_c is not None:
        royston_d = 5.5 * (harrell_c - 0.5) + 10.26 * (harrell_c - 0.5) ** 3
        r2 = 1 - (1 + math.pi / 8 * royston_d**2) ** -event_fraction
    null_deviance = 2 * event_fraction * (1 - math.log(event_fraction))
    risk_variance = (horizon * math.exp(-rate * horizon)) ** 2 * rate / mean_follow_up
    result = _plan_events(
        parameters, shrinkage, r2, nagelkerke_r2, null_deviance, risk_variance, event_fraction
    )
    risk = -math.expm1(-rate * horizon)  # shown so that a horizon in the wrong unit is evident
    return attrs.evolve(result, assumptions=f"{result.assumptions} Risk by the horizon {risk:.3g}.")


def _plan_events(
    parameters: int,
    shrinkage: float,
    r2: float | None,
    nagelkerke_r2: float | None,
    null_deviance: float,
    risk_variance: float,
    event_fraction: float,
) -> Requirements:
    """Apply the criteria of both kinds of event. The deviance and the variance are per row."""
    max_r2 = -math.expm1(-null_deviance)
    if r2 is None:
        assert nagelkerke_r2 is not None
        r2 = nagelkerke_r2 * max_r2
    if r2 >= max_r2:
        raise SettingsError(
            f"`r2` is Cox and Snell's, whose maximum is {max_r2:.3g} when {event_fraction:.1%} of "
            f"rows have the event; got {r2:g}. If it is Nagelkerke's, pass `nagelkerke_r2`."
        )
    if r2 >= shrinkage:
        raise SettingsError(f"`shrinkage` must exceed the Cox-Snell R², {r2:.3g}; got {shrinkage}.")

    def find_size(criterion: str, factor: float) -> int:
        parameters_per_row = (factor - 1) * math.log1p(-r2 / factor)
        return find_min_size(criterion, lambda n: n * parameters_per_row >= parameters)

    rows = [
        ("shrinkage", shrinkage, find_size("shrinkage", shrinkage)),
        (
            "r2_optimism",
            _MAX_OPTIMISM,
            find_size("r2_optimism", r2 / (r2 + _MAX_OPTIMISM * max_r2)),
        ),
        ("risk_margin", _RISK_MARGIN, math.ceil(risk_variance * (Z / _RISK_MARGIN) ** 2)),
    ]
    assumptions = f"Cox-Snell R² {r2:.3g}, Nagelkerke {r2 / max_r2:.3g}."
    return Requirements(pd.DataFrame(rows, columns=_COLUMNS), event_fraction, assumptions)


def _plan_continuous(
    parameters: int, shrinkage: float, r2: float, mean: float | None = None, sd: float | None = None
) -> Requirements:
    if (mean is None) != (sd is None) or mean == 0:
        raise SettingsError(
            "The margin of the mean is relative, so it needs both `sd` and a nonzero `mean`; got "
            f"mean={mean}, sd={sd}. Omit both to skip that criterion."
        )
    start = int(parameters) + 2

    def compute_likelihood_ratio(n: int) -> float:
        return -n * (math.log1p(-r2) + math.log1p(-parameters / (n - 1)))

    def meets_shrinkage(n: int) -> bool:
        # The statistic is also large in a nearly saturated fit, where it decreases with n.
        minimum = (parameters - 2) / (1 - shrinkage)
        return minimum <= compute_likelihood_ratio(n) <= compute_likelihood_ratio(n + 1)

    optimism_size = 1 + math.ceil(round(parameters * (1 - r2) / _MAX_OPTIMISM, 9))
    rows = [
        ("shrinkage", shrinkage, find_min_size("shrinkage", meets_shrinkage, start)),
        ("r2_optimism", _MAX_OPTIMISM, optimism_size),
        ("residual_sd_margin", _RELATIVE_MARGIN, RESIDUAL_SD_SIZE + int(parameters)),
    ]
    if mean is not None and sd is not None:

        def meets_margin(n: int) -> bool:
            t = float(scipy.special.stdtrit(n - parameters - 1, 0.975))
            return t * sd * math.sqrt((1 - r2) / n) <= _RELATIVE_MARGIN * abs(mean)

        size = find_min_size("mean_margin", meets_margin, start)
        rows.append(("mean_margin", _RELATIVE_MARGIN, size))
    assumptions = f"Adjusted R² {r2:.3g}."
    return Requirements(pd.DataFrame(rows, columns=_COLUMNS), None, assumptions)


def _check_exactly_one(**measures: float | None) -> None:
    given = [f"{name}={value}" for name, value in measures.items() if value is not None]
    if len(given) != 1:
        raise SettingsError(
            f"Give the anticipated performance as exactly one of {format_list(measures)}; "
            f"got {' and '.join(given) or 'none'}."
        )


DEVELOPMENT_PLANNERS: dict[str, Planner] = {
    "binary": _plan_binary,
    "continuous": _plan_continuous,
    "survival": _plan_survival,
}
