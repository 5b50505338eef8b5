"""`plan_development` and `plan_validation`: the sample size that a study needs."""

import math
from collections.abc import Mapping

import attrs
import pandas as pd

from heldout.outcomes.planning.development import DEVELOPMENT_PLANNERS
from heldout.outcomes.planning.requirements import Requirements, run_planner
from heldout.outcomes.planning.validation import VALIDATION_PLANNERS
from heldout.reporting.blocks import Grid, format_number
lazy from heldout.reporting.terminal import render_text


@attrs.frozen(repr=False, eq=False)
class SampleSizePlan:
    """The smallest sample that meets every criterion. It prints as a table.

    Attributes:
        sample_size: The largest of the criteria's sizes.
        events: The expected number of observed events, rounded up; None for a continuous outcome.
        criteria: Each `criterion` with its `target` and the `sample_size` that meets it. In a
            validation, `target` is the width of a 95% interval, `value` is the anticipated score,
            and `planned_width` is the width at the plan's size.
        assumptions: A sentence on the assumed model.
    """

    sample_size: int
    events: int | None
    criteria: pd.DataFrame
    assumptions: str

    def __repr__(self) -> str:
        rows = [
            [name, *(f"{x:,}" if isinstance(x, int) else format_number(x) for x in values)]
            for name, *values in self.criteria.itertuples(index=False)
        ]
        headline = f"Minimum sample size: {self.sample_size:,}."
        if self.events is not None:
            headline += f" Expected events: {self.events:,}."
        return render_text([headline, self.assumptions, Grid(list(self.criteria.columns), rows)])


def plan_development(
    outcome_kind: str,
    *,
    parameters: int,
    r2: float | None = None,
    nagelkerke_r2: float | None = None,
    auc: float | None = None,
    harrell_c: float | None = None,
    prevalence: float | None = None,
    rate: float | None = None,
    horizon: float | None = None,
    mean_follow_up: float | None = None,
    mean: float | None = None,
    sd: float | None = None,
    shrinkage: float = 0.9,
) -> SampleSizePlan:
    """Compute the sample size for developing a regression model, by Riley and others' criteria.

    Args:
        outcome_kind: "binary", "continuous" or "survival".
        parameters: The number of candidate coefficients, without the intercept.
        r2: The anticipated R², corrected for optimism. For an event, Cox and Snell's.
        nagelkerke_r2: Instead of `r2`, for a binary or survival outcome.
        auc: Instead of `r2`, for a binary outcome.
        harrell_c: Instead of `r2`, for a survival outcome.
        prevalence: The proportion of rows with the event, for a binary outcome.
        rate: The events per unit of person-time, for a survival outcome.
        horizon: The time by which a risk is predicted, in that unit.
        mean_follow_up: The mean time to the event or censoring, in that unit.
        mean: The mean of a continuous outcome. With `sd`, it adds a criterion.
        sd: The standard deviation of a continuous outcome.
        shrinkage: The minimum expected calibration slope in new rows.

    Returns:
        The plan.

    Raises:
        SettingsError: If a keyword is missing, out of range, or does not apply to the outcome.
    """
    keywords = locals()
    return _build_plan(run_planner(DEVELOPMENT_PLANNERS, keywords.pop("outcome_kind"), keywords))


def plan_validation(
    outcome_kind: str,
    *,
    auc: float | None = None,
    prevalence: float | None = None,
    risk: float | None = None,
    censored_fraction: float | None = None,
    threshold: float | None = None,
    r2: float | None = None,
    sd: float | None = None,
    widths: Mapping[str, float] | None = None,
) -> SampleSizePlan:
    """Compute the sample size at which a validation's 95% intervals have their target widths.

    Args:
        outcome_kind: "binary", "continuous" or "survival".
        auc: The anticipated AUC of a binary outcome, or of a survival outcome at the horizon.
        prevalence: The proportion of rows with the event, for a binary outcome.
        risk: The Kaplan-Meier risk by the horizon, for a survival outcome.
        censored_fraction: The proportion of all rows that are censored before the horizon.
        threshold: The least risk called positive. It adds the standardized net benefit.
        r2: The anticipated R² of a continuous outcome.
        sd: The standard deviation of a continuous outcome.
        widths: Target widths by criterion, such as {"auc": 0.05}. The others keep their defaults.

    Returns:
        The plan.

    Raises:
        SettingsError: If a keyword is missing, out of range, or does not apply to the outcome.
    """
    keywords = locals()
    return _build_plan(run_planner(VALIDATION_PLANNERS, keywords.pop("outcome_kind"), keywords))


def _build_plan(requirements: Requirements) -> SampleSizePlan:
    size, fraction = int(requirements.criteria["sample_size"].max()), requirements.event_fraction
    events = None if fraction is None else math.ceil(round(size * fraction, 6))
    return SampleSizePlan(size, events, requirements.criteria, requirements.assumptions)
