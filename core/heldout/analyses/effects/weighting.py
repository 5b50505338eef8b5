"""The weights by which the rows at each of two levels represent a population."""

import attrs
import numpy as np

from heldout.analyses.effects.estimator import EffectProblem
from heldout.analyses.effects.populations import TILT_GRADIENTS
from heldout.analyses.effects.propensity import PropensityFit
from heldout.arrays import Array, Index, Mask

# An effect is withheld if more than this proportion of its population is unrepresented.
MAX_UNREPRESENTED = 0.1


@attrs.frozen(eq=False)
class Weighting:
    """The weights of one comparison, without sampling and censoring weights.

    Attributes:
        tilt: The tilting function h, shape (rows,).
        tilt_gradient: Its derivatives in the propensities, shape (levels, rows).
        membership: Each row's weight in the population, whose conditional mean is h.
        weights: For each scenario, h over the probability of that level and a known outcome, in
            the rows that have both, and bounded. Shape (2, rows).
        shortfall: The part of h that the bound leaves unrepresented, shape (2, rows).
        row_weights: Each row's sampling weight.
    """

    tilt: Array
    tilt_gradient: Array
    membership: Array
    weights: Array
    shortfall: Array
    row_weights: Array

    @property
    def is_bounded(self) -> Mask:
        """A mask of the weights that equal their bound, shape (2, rows)."""
        return np.asarray((self.shortfall > 0) & (self.weights > 0))

    def compute_unrepresented(self, rows: Index) -> Array:
        """Return, for each scenario, the unrepresented proportion of the population in `rows`.

        One row's worth is not counted, so that a lone outlier does not widen every interval.
        """
        weights = self.row_weights[rows]
        proportions = self.shortfall[:, rows] @ weights / (self.tilt[rows] @ weights)
        return np.asarray((proportions - 1 / len(rows)).clip(0))


def build_weighting(
    problem: EffectProblem, fit: PropensityFit, level: int, repeat: int = 0
) -> Weighting:
    """Return the weights of `level` and of the unexposed level, from one pass of `fit`."""
    sample, scenarios = problem.cohort.sample, np.array([0, level])
    propensities, response = fit.repeats[repeat]
    gradient = TILT_GRADIENTS[problem.population](propensities, level)
    tilt, row_weights = (gradient * propensities).sum(axis=0), sample.case_weights
    is_member = (problem.levels == scenarios[:, None]) & ~np.isnan(sample.y)
    probabilities = propensities[scenarios] * response[scenarios]
    bounds = _compute_bounds(float(tilt @ row_weights), is_member @ row_weights)[:, None]
    return Weighting(
        tilt,
        gradient,
        gradient[problem.levels, np.arange(len(sample))],
        is_member * np.minimum(tilt / probabilities, bounds),
        (tilt - bounds * probabilities).clip(0),
        row_weights,
    )


def _compute_bounds(population_size: float, level_sizes: Array) -> Array:
    """Return each level's largest weight.

    Gruber and others bound a propensity at 5 / (sqrt(n) log n), here at most 0.1. That suits equal
    groups, so a smaller group gets the bound, relative to its mean weight, of a study of twice its
    size. Otherwise a rare exposure would be bounded even without confounding.
    """
    sizes = np.minimum(population_size, 2 * level_sizes)
    return np.asarray(population_size / sizes * np.maximum(sizes**0.5 * np.log(sizes) / 5, 10))
