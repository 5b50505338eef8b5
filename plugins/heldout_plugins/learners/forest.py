"""A random forest."""

import math

import attrs
from attrs.validators import ge, optional

import heldout
from heldout_plugins.learners.level_encoding import FlexibleLearner
from heldout_plugins.learners.trees import ensemble  # not lazy: it declares the savable models
lazy from heldout_plugins.learners.trees import builders, splits

_MIN_SURVIVAL_LEAF = 3  # as in scikit-survival's forest


@attrs.frozen
class Forest(FlexibleLearner):
    """Trees on bootstrap draws of the original variables, averaged.

    One further tree has no split, so that no predicted risk is exactly 0 or 1.

    A time to event is split on log-rank scores, and a row's curve is the Aalen-Johansen estimate
    from the training rows that share its leaves, each of which holds at least 3 rows.

    Attributes:
        trees: The number of trees.
        candidates: The number of predictors tried per split. By default the square root of the
            design matrix's column count, rounded down, and at least 2.
        node_size: A node of this many rows or fewer is not split.
        votes: For a binary outcome, predict the share of trees that vote for the event, as R's
            randomForest does, in place of the mean of the leaves' proportions.
        min_leaf: The minimum number of distinct rows in a leaf; `node_size` then counts distinct
            rows too. To save a forest of a continuous outcome for sharing, set it to 5 or more.
    """

    name = "forest"
    title = "Random forest"
    outcomes = ("binary", "continuous", "survival", "multiclass")
    requires = ("numba",)
    takes_counts = takes_weights = default = True

    trees: int = attrs.field(default=400, validator=ge(1))
    candidates: int | None = attrs.field(default=None, validator=optional(ge(1)))
    node_size: int = attrs.field(default=15, validator=ge(1))
    votes: bool = False
    min_leaf: int | None = attrs.field(default=None, validator=optional(ge(1)))

    def fit_encoded(self, sample: heldout.Sample, seed: int) -> heldout.Model:
        if self.votes and sample.kind != "binary":
            raise heldout.SettingsError(
                f"Learner 'forest' has votes=True, which needs a binary outcome; got {sample.kind}."
            )
        candidates = self.candidates or max(2, math.isqrt(len(sample.x.terms)))
        min_leaf = self.min_leaf or (_MIN_SURVIVAL_LEAF if sample.kind == "survival" else 1)
        limits = splits.Limits(len(sample), self.node_size + 1, min_leaf, candidates)
        builder = builders.create_builder(sample, limits)
        builder.counts_copies = self.min_leaf is None
        trees = builder.build_forest(self.trees, seed)
        if sample.kind != "continuous" and not self.votes:
            trees.append(builder.build_root())
        model = builder.build_model(trees)
        if isinstance(model, ensemble.TreeEnsemble):
            return attrs.evolve(model, votes=self.votes)
        return model
