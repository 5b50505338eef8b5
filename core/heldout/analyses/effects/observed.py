"""The observed outcomes of a target, with censoring weights if they are times to an event."""

from collections.abc import Sequence

import attrs
import numpy as np

from heldout.analyses.effects.estimator import EffectProblem
from heldout.analyses.effects.targets import Target
from heldout.arrays import Array, Index
from heldout.stats.censoring import FollowUp


@attrs.frozen(eq=False)
class ObservedOutcomes:
    """The outcomes that the weighting estimators average.

    Attributes:
        y: The outcome or, with a horizon, whether the event occurred by then. Where it is
            missing, an arbitrary value within its range.
        censoring_weights: 0 for a censored or missing outcome. Otherwise 1, if there is no horizon.
        arms: With a horizon, the indices in `y` and the follow-up of each exposure group.
    """

    y: Array
    censoring_weights: Array
    arms: Sequence[tuple[Index, FollowUp]] = ()

    def describe_undefined(self) -> str:
        """Return why a scenario's mean cannot be estimated, or "" if both can."""
        for name, (_, follow_up) in zip(("unexposed", "exposed"), self.arms, strict=False):
            if follow_up.undefined_reason:
                return f"among the {name}, {follow_up.undefined_reason}"
        return ""

    def compute_censoring_influence(self, contributions: Array) -> Array:
        """Return each row's influence, through the censoring weights, on two weighted totals.

        Args:
            contributions: The terms of each scenario's total, shape (2, rows).
        """
        influence = np.zeros_like(contributions)
        for scenario, (rows, follow_up) in enumerate(self.arms):
            influence[scenario, rows] = _differentiate_total(
                follow_up, contributions[scenario, rows]
            )
        return influence


def observe_outcomes(problem: EffectProblem, target: Target) -> ObservedOutcomes:
    """Estimate the censoring weights within each exposure group, since they may differ."""
    sample, row_count = problem.cohort.sample, len(target.indices)
    is_known = ~np.isnan(y := sample.y[target.indices])
    if target.horizon is None:
        return ObservedOutcomes(np.where(is_known, y, np.nanmin(y)), 1.0 * is_known)
    y, weights, arms = np.zeros(row_count), np.zeros(row_count), []
    for level in target.scenarios:
        rows = np.flatnonzero(is_known & (problem.levels[target.indices] == level))
        indices = target.indices[rows]
        follow_up = sample.outcome.build_follow_up(sample.take(indices), target.horizon)
        assert follow_up is not None
        y[rows], weights[rows] = follow_up.y, follow_up.weights.counts[0] / sample.counts[indices]
        arms.append((rows, follow_up))
    return ObservedOutcomes(y, weights, arms)


def _differentiate_total(follow_up: FollowUp, contributions: Array) -> Array:
    """Return the total's derivative by each row's log weight, through the Kaplan-Meier factors.

    At each censoring time, the rows that remain are scaled by the weight at risk before it over
    the weight after it.
    """
    times = np.unique(follow_up.time[follow_up.is_censored])
    # Interval 2k + 1 is censoring time k. Interval 2k ends with the events tied with it.
    interval = 2 * np.searchsorted(times, follow_up.time) + follow_up.is_censored
    weights = follow_up.observed.matrix[0]
    at_risk, remaining = (
        np.bincount(interval, values, 2 * len(times) + 1)[::-1].cumsum()[::-1]
        for values in (weights, contributions)
    )
    scaled = np.where(at_risk[2::2] > 0, remaining[2::2], 0.0)
    steps = np.zeros(len(at_risk))
    steps[1::2] = scaled / at_risk[1::2]
    np.divide(-scaled, at_risk[2::2], out=steps[2::2], where=at_risk[2::2] > 0)
    return np.asarray(weights * steps.cumsum()[interval])
