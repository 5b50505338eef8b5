"""A single classification, regression or survival tree."""

import attrs
import numpy as np
from attrs.validators import ge

import heldout
from heldout_plugins.learners.level_encoding import FlexibleLearner
from heldout_plugins.learners.trees.nodes import LEAF
lazy from heldout_plugins.learners.trees import builders, splits

_FOLD_COUNT = 5


@attrs.frozen
class Tree(FlexibleLearner):
    """CART on the original variables, with factors split into subsets of their levels.

    A time to event is split on log-rank scores, and each leaf holds an Aalen-Johansen curve.

    Attributes:
        depth: The maximum number of splits between the root and a leaf.
        min_split: The minimum number of rows in a node that may be split.
        min_leaf: The minimum number of rows in a leaf.
        prune: By default, the tree is cut back to the size with the least squared error (for
            classes, the Brier score) in five inner folds. True collapses only the subtrees of a
            classification tree that do not lower the number of misclassified training rows, as
            rpart does with cp = 0. False keeps every split.
    """

    name = "tree"
    title = "Decision tree"
    outcomes = ("binary", "continuous", "survival", "multiclass")
    requires = ("numba",)
    takes_counts = takes_weights = default = True

    depth: int = attrs.field(default=6, validator=ge(1))
    min_split: int = attrs.field(default=30, validator=ge(2))
    min_leaf: int = attrs.field(default=15, validator=ge(1))
    prune: bool | None = None

    def fit_encoded(self, sample: heldout.Sample, seed: int) -> heldout.Model:
        limits = splits.Limits(self.depth, self.min_split, self.min_leaf, len(sample.x.columns))
        builder = builders.create_builder(sample, limits)
        if self.prune is None:
            folds = heldout.draw_inner_folds(sample, _FOLD_COUNT, np.random.default_rng(seed))
            built = builder.build_validated_tree(folds)
        else:
            built = builder.build_tree(by_misclassification=self.prune)
        if built.tree.predictor[0] != LEAF:
            return builder.build_model([built])
        if builder.build_tree(by_misclassification=False).tree.predictor[0] == LEAF:
            reason = "no split was possible"
        else:
            score = "misclassification" if self.prune else "the cross-validated error"
            reason = f"no split lowers {score}, and prune=False would keep them"
        note = f"the tree is only its root, so it predicts one value ({reason})"
        return builder.build_model([built], [note])
