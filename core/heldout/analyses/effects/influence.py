"""The covariance of weighted means, from their influence function.

Every weighting estimator, in every population and at every level, solves
sum(membership * (prediction - mean) + weight * (y - prediction)) = 0.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import attrs
import numpy as np

from heldout.analyses.effects.estimator import EffectProblem, ScenarioMeans
from heldout.analyses.effects.observed import ObservedOutcomes, observe_outcomes
from heldout.analyses.effects.propensity import PropensityFit, fit_propensities
from heldout.analyses.effects.targets import Target
from heldout.analyses.effects.weighting import MAX_UNREPRESENTED, Weighting, build_weighting
from heldout.arrays import Array

# An unrepresented proportion u of n rows adds up to (4 u**2 + 80 u / sqrt(n)) times the outcome's
# variance to that of a mean. The first term allows for the bias of the bound, and the second for
# the rare rows of large weight that most samples lack. Both factors were found by simulation.
_BIAS_FACTOR, _TAIL_FACTOR = 4, 80
_NORMAL_QUANTILE = 1.96
_WIDENED_NOTE = "the variance allows for propensities near 0"
_FLOOR_NOTE = "the variance floor sets the width, since residuals are smaller than expected"


class Solution(NamedTuple):
    """An estimator's means in one target, and the terms of its equation in the target's rows.

    The terms include the sampling weights, and are scaled so that the memberships sum to 1.

    Attributes:
        means: Shape (2,).
        centred: The terms `membership * (prediction - mean)`, shape (2, rows).
        corrections: The terms `weight * (y - prediction)`, shape (2, rows).
        deviations: Further errors, whose outer products sum to their covariance. Shape (m, 2),
            where a row has the same source in every target.
        min_variances: A floor on the variance that is due to `corrections`, shape (2,).
        row_values: As in `ScenarioMeans`.
    """

    means: Array
    centred: Array
    corrections: Array
    deviations: Array
    min_variances: Array
    row_values: Mapping[str, Array]


class _Errors(NamedTuple):
    """The sources of error of two means. Only `variances` is independent between targets.

    `shortfall` is the part of `variances` that the floor adds.
    """

    influence: Array
    deviations: Array
    variances: Array
    shortfall: Array


def estimate_weighted_means(
    problem: EffectProblem,
    solve: Callable[[Target, ObservedOutcomes], Solution],
    notes: tuple[str, ...],
) -> list[ScenarioMeans]:
    """Return the means that `solve` gives in each target, with their covariances."""
    fit = problem.compute_once(fit_propensities)
    if isinstance(fit, ScenarioMeans):
        return [fit] * len(problem.targets)
    # Errors have a value for every row, so only those of the reference groups are kept.
    references = {target.reference for target in problem.targets}
    reference_errors: dict[Target | None, _Errors] = {}
    results = {}
    for target in sorted(problem.targets, key=lambda target: target not in references):
        observed = problem.compute_once(observe_outcomes, target)
        if reason := observed.describe_undefined():
            results[target] = ScenarioMeans(notes=(reason,))
            continue
        solution = solve(target, observed)
        weighting = problem.compute_once(build_weighting, fit, target.level)
        errors = _collect_errors(problem, target, observed, solution, fit, weighting)
        if target in references:
            reference_errors[target] = errors
        reference = reference_errors.get(target.reference)
        covariance = _estimate_covariance(problem, [errors, reference] if reference else [errors])
        is_floored = bool((errors.shortfall > np.diag(covariance)[:2] / 2).any())
        means = ScenarioMeans(
            solution.means,
            (*notes, *_describe_overlap(weighting, target), *[_FLOOR_NOTE] * is_floored),
            covariance=covariance[:2, :2],
            row_values=solution.row_values if target.group is None else {},
        )
        results[target] = (
            attrs.evolve(means, reference_covariance=covariance[:2, 2:]) if reference else means
        )
    return [results[target] for target in problem.targets]


def _collect_errors(
    problem: EffectProblem,
    target: Target,
    observed: ObservedOutcomes,
    solution: Solution,
    fit: PropensityFit,
    weighting: Weighting,
) -> _Errors:
    rows = target.indices
    residuals = solution.corrections + observed.compute_censoring_influence(solution.corrections)
    influence = _compute_fit_influence(fit, weighting, target, solution.corrections)
    influence[:, rows] += solution.centred + residuals
    shortfall = (solution.min_variances - (residuals**2).sum(axis=1)).clip(0)
    errors = _Errors(influence, solution.deviations, shortfall, shortfall)
    if not (unrepresented := weighting.compute_unrepresented(rows)).any():
        return errors
    weights = weighting.row_weights[rows] * observed.censoring_weights
    factors = unrepresented * (_BIAS_FACTOR * unrepresented + _TAIL_FACTOR / len(rows) ** 0.5)
    added = factors * np.cov(observed.y, aweights=weights, ddof=0)
    # A proportion u biases a mean by at most u times the outcome's range, so no limit moves more.
    y = problem.cohort.sample.y
    max_bias = unrepresented * (1 if problem.is_risk else np.nanmax(y) - np.nanmin(y))
    variances = np.diag(_estimate_covariance(problem, [errors]))
    max_added = (np.sqrt(variances) + max_bias / _NORMAL_QUANTILE) ** 2 - variances
    return errors._replace(variances=shortfall + np.fmin(added, max_added))


def _compute_fit_influence(
    fit: PropensityFit, weighting: Weighting, target: Target, corrections: Array
) -> Array:
    """Return every row's influence on the means through the coefficients of the weights' models.

    A weight's logarithm is that of h, less the log likelihood of its row in each model.
    """
    terms = np.zeros_like(weighting.weights)
    terms[:, target.indices] = corrections
    terms[weighting.is_bounded] = 0
    influence = np.zeros_like(terms)
    if (model := fit.exposure_scores) is not None:
        slopes = weighting.tilt_gradient / weighting.tilt
        tilt_derivatives = ((terms * slopes[:, None]) @ model.gradients).sum(axis=0)
        influence += model.compute_influence(tilt_derivatives - terms @ model.scores)
    for model in fit.response_scores:
        influence -= model.compute_influence((terms * (model.weights > 0)) @ model.scores)
    return influence


def _estimate_covariance(problem: EffectProblem, parts: list[_Errors]) -> Array:
    """Return the joint covariance of the means of `parts`."""
    influence = np.vstack([part.influence for part in parts])
    deviations = np.hstack([part.deviations for part in parts])
    variances = np.concatenate([part.variances for part in parts])
    sampling = problem.design.estimate_covariance(influence.T)
    return np.asarray(sampling + deviations.T @ deviations + np.diag(variances))


def _describe_overlap(weighting: Weighting, target: Target) -> list[str]:
    count = int(weighting.is_bounded[:, target.indices].sum())
    unrepresented = weighting.compute_unrepresented(target.indices).sum()
    notes = [_WIDENED_NOTE] * bool(0 < unrepresented <= MAX_UNREPRESENTED)
    return notes + [f"{count:,} of the weights reached their bound"] * bool(count)
