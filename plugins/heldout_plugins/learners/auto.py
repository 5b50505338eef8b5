"""One learner for a table about which nothing is known."""

import attrs

import heldout
from heldout import Sample
from heldout_plugins.learners.adaptive.boosted import TreeStyle, boost_trees
from heldout_plugins.learners.adaptive.network import fit_network
from heldout_plugins.learners.adaptive.smooth import fit_additive
from heldout_plugins.learners.adaptive.validation import InnerValidation
from heldout_plugins.learners.level_encoding import FlexibleLearner

_MAX_FITTED_ROWS = 120_000
_MAX_SMALL_ROWS = 3000  # up to here, the tenth more rows that ten folds train on repay their time
_RESIDUAL_TREES = TreeStyle(depth=5, candidate_share=0.25, ridge=3.0)
_RANDOM_TREES = TreeStyle(depth=6, candidate_share=0.25, ridge=3.0)
_GREEDY_TREES = TreeStyle(depth=6, candidate_share=0.6, ridge=0.5, rate=0.07)


@attrs.frozen
class Auto(FlexibleLearner):
    """A stack of a smooth additive regression, boosted trees and a neural network.

    Each is tuned in inner folds, whose fits are averaged. The weights of the stack minimise
    the held-out loss on the link scale. A time to event has proportional hazards for each cause.
    """

    name = "auto"
    title = "Automatic ensemble"
    outcomes = ("binary", "continuous", "survival", "multiclass")
    requires = ("numba",)
    takes_counts = takes_weights = takes_missing = preserves_inputs = True

    def fit_encoded(self, sample: Sample, seed: int) -> heldout.Model:
        fold_count = 10 if len(sample) <= _MAX_SMALL_ROWS else 5
        validation = InnerValidation(sample, seed, _MAX_FITTED_ROWS, fold_count)
        additive = fit_additive(validation)
        return validation.blend(
            [
                additive,
                boost_trees(validation, additive, seed, _RESIDUAL_TREES),
                boost_trees(validation, validation.null, seed + 1, _RANDOM_TREES),
                boost_trees(validation, validation.null, seed + 2, _GREEDY_TREES),
                fit_network(validation, seed)[0],
            ]
        )
