"""Hajek's inverse-probability-weighted means."""

from functools import partial

import numpy as np

from heldout.analyses.effects.doubly_robust import attach_debiased_means
from heldout.analyses.effects.estimator import EffectProblem, Estimator, ScenarioMeans
from heldout.analyses.effects.influence import Solution, estimate_weighted_means
from heldout.analyses.effects.observed import ObservedOutcomes
from heldout.analyses.effects.propensity import PropensityFit, fit_propensities
from heldout.analyses.effects.targets import Target
from heldout.analyses.effects.weighting import build_weighting
from heldout.analyses.output import AnalysisOutput


class Ipw(Estimator):
    """Each level's weighted mean outcome. It has no outcome model, so all learners share it."""

    name = "ipw"
    description = "inverse probability weighting"
    marker = "D"
    uses_learners = False

    def estimate(self, problem: EffectProblem, record: AnalysisOutput) -> list[list[ScenarioMeans]]:
        fit = problem.compute_once(fit_propensities)
        if isinstance(fit, ScenarioMeans):
            return [[fit] * len(problem.targets)] * len(problem.learners)
        means = estimate_weighted_means(problem, partial(_solve, problem, fit), fit.notes)
        by_learner = [means] * len(problem.learners)
        if problem.propensity_learner.plugin.parametric:
            return by_learner
        # A flexible learner shrinks the propensities, which leaves some confounding.
        return attach_debiased_means(problem, by_learner, lambda learner, target: True)


def _solve(
    problem: EffectProblem, fit: PropensityFit, target: Target, observed: ObservedOutcomes
) -> Solution:
    weighting, rows = problem.compute_once(build_weighting, fit, target.level), target.indices
    weights = weighting.weights[:, rows] * observed.censoring_weights
    proportions = weights * weighting.row_weights[rows]
    proportions /= proportions.sum(axis=1, keepdims=True)
    means = proportions @ observed.y
    corrections = proportions * (observed.y - means[:, None])
    row_values = {
        "propensity": fit.repeats[0].exposure[target.level, rows],
        "weight": weights.sum(axis=0),
    }
    # A level with one row, or with no events, has no residuals, so it takes both levels' variance.
    is_constant = np.array([np.ptp(observed.y[level > 0]) == 0 for level in proportions])
    variance = np.cov(observed.y, aweights=proportions.sum(axis=0), ddof=0)
    min_variances = is_constant * variance * (proportions**2).sum(axis=1)
    centred = np.zeros_like(corrections)
    return Solution(means, centred, corrections, np.empty((0, 2)), min_variances, row_values)
