"""A single classification, regression or survival tree."""

import attrs
from attrs.validators import ge

import heldout
from heldout_plugins.learners.trees.nodes import LEAF
lazy from heldout_plugins.learners.trees import builders, splits


@attrs.frozen
class Tree(heldout.Learner):
    """CART on the original variables, with factors split into subsets of their levels.

    A time to event is split on log-rank scores, and each leaf holds an Aalen-Johansen curve.

    Attributes:
        depth: The maximum number of splits between the root and a leaf.
        min_split: The minimum number of rows in a node that may be split.
        min_leaf: The minimum number of rows in a leaf.
        prune: For a binary or multiclass outcome, collapse subtrees that do not lower the number
            of misclassified training rows, as rpart does with cp = 0.
    """

    name = "tree"
    title = "Decision tree"
    outcomes = ("binary", "continuous", "survival", "multiclass")
    requires = ("numba",)
    takes_counts = takes_weights = default = True

    depth: int = attrs.field(default=6, validator=ge(1))
    min_split: int = attrs.field(default=30, validator=ge(2))
    min_leaf: int = attrs.field(default=15, validator=ge(1))
    prune: bool = True

    def fit(self, sample: heldout.Sample, seed: int) -> heldout.Model:
        limits = splits.Limits(self.depth, self.min_split, self.min_leaf, len(sample.x.columns))
        builder = builders.create_builder(sample, limits)
        built = builder.build_tree(prune=self.prune)
        if built.tree.predictor[0] != LEAF:
            return builder.build_model([built])
        reason = (
            "no split lowers misclassification, and prune=False would keep them"
            if len(built.tree.predictor) > 1  # pruning keeps the collapsed nodes
            else "no split was possible"
        )
        note = f"the tree is only its root, so it predicts one value ({reason})"
        return builder.build_model([built], [note])
