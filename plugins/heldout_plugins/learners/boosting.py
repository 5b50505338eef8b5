"""Gradient-boosted trees."""

import attrs
from attrs.validators import ge, gt, le, matches_re, optional

import heldout
from heldout import Sample
from heldout_plugins.learners.adaptive.boosted import TreeStyle, boost_trees
from heldout_plugins.learners.adaptive.smooth import fit_additive
from heldout_plugins.learners.adaptive.validation import InnerValidation
from heldout_plugins.learners.fixed_boosting import FixedBoosting
from heldout_plugins.learners.level_encoding import FlexibleLearner

_MAX_FITTED_ROWS = 100_000
_DEEP_TREES = TreeStyle(depth=6, candidate_share=0.33, ridge=2.0)
_SHALLOW_TREES = TreeStyle(depth=3, candidate_share=0.25, ridge=3.0, rate=0.15)
_is_proportion = optional([gt(0), le(1)])


@attrs.frozen
class Boosting(FlexibleLearner):
    """Gradient-boosted trees. A time to event has Cox's partial likelihood for each cause.

    Without options, symmetric trees are added in each of five inner folds until the held-out loss
    stops falling, and the folds' models are averaged. Deep trees start from a constant, shallow
    ones from a ridge regression, since steps fit a line poorly, and the two are stacked.

    With any option, xgboost fits one model.

    Attributes:
        rounds: The number of boosting rounds; 140 if another option is given.
        depth: The maximum depth of a tree; likewise 3.
        eta: The learning rate; likewise 0.05.
        subsample: The proportion of rows sampled for each tree; likewise 0.8.
        colsample: The proportion of columns sampled for each tree; likewise 0.8.
        min_child_weight: The minimum sum of second derivatives in a leaf; likewise 5.
        device: The training device, such as "cuda" or "cuda:1"; likewise "cpu".
    """

    name = "boosting"
    title = "Gradient boosting"
    outcomes = ("binary", "continuous", "survival", "multiclass")
    requires = ("numba",)
    takes_counts = takes_weights = takes_missing = preserves_inputs = default = True

    rounds: int | None = attrs.field(default=None, validator=optional(ge(1)))
    depth: int | None = attrs.field(default=None, validator=optional(ge(1)))
    eta: float | None = attrs.field(default=None, validator=_is_proportion)
    subsample: float | None = attrs.field(default=None, validator=_is_proportion)
    colsample: float | None = attrs.field(default=None, validator=_is_proportion)
    min_child_weight: float | None = attrs.field(default=None, validator=optional(ge(0)))
    device: str | None = attrs.field(
        default=None, validator=optional(matches_re(r"cpu|cuda(:\d+)?"))
    )

    def fit_encoded(self, sample: Sample, seed: int) -> heldout.Model:
        if options := attrs.asdict(self, filter=lambda _, value: value is not None):
            return FixedBoosting(**options).fit(sample, seed)
        validation = InnerValidation(sample, seed, _MAX_FITTED_ROWS)
        linear = fit_additive(validation, is_linear=True)
        deep = boost_trees(validation, validation.null, seed, _DEEP_TREES)
        return validation.blend([deep, boost_trees(validation, linear, seed, _SHALLOW_TREES)])
