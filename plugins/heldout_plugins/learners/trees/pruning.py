"""Collapsing the subtrees that do not repay their splits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heldout import Array, Index, Mask
from heldout_plugins.learners.trees.histograms import TOTAL, WEIGHT
from heldout_plugins.learners.trees.nodes import LEAF, Integers, Tree

# The costs of a leaf that are tried, in units of the outcome's variance, from the greatest.
_LEAF_COSTS = np.geomspace(1000, 0.01, 31)


class GrownTree(NamedTuple):
    """A tree, with the `sums` and `row_leaves` of `grow_tree`."""

    tree: Tree
    sums: Array
    row_leaves: Integers


class FoldTree(NamedTuple):
    """The tree of one inner fold, with `sum_by_node` of its training and its held-out rows."""

    tree: Tree
    training: Array
    held_out: Array


def sum_by_node(tree: Tree, leaves: Index, weights: Array, targets: Array) -> Array:
    """Return each node's total weight, followed by its weighted total of each target."""
    columns = weights, *(weights * targets.T)
    sums = np.column_stack([np.bincount(leaves, column, len(tree.left)) for column in columns])
    for node in np.flatnonzero(tree.predictor != LEAF)[::-1]:
        sums[node] = sums[tree.left[node]] + sums[tree.left[node] + 1]
    return sums


def select_by_misclassification(tree: Tree, sums: Array) -> Mask:
    """Return the splits whose subtree misclassifies fewer training rows than its root alone."""
    errors = sums[:, 0] - sums[:, 1:].max(axis=1)
    return _select_splits(tree, errors, np.array([1e-9 * sums[0, 0]]))[0][:, 0]


def select_by_validation(
    tree: Tree, sums: Array, fold_trees: Sequence[FoldTree], variance: float
) -> Mask:
    """Return the splits that are kept at the cost per leaf with the least held-out squared error.

    For classes that is the Brier score. Errors omit the targets' sum of squares, a constant.
    """
    costs, totals = variance * _LEAF_COSTS, np.zeros(len(_LEAF_COSTS))
    for fold in fold_trees:
        errors = (_compute_errors(fold.training, part) for part in (fold.training, fold.held_out))
        totals += _select_splits(fold.tree, next(errors), costs, next(errors))[1]
    best = np.argmax(totals <= totals.min() + 1e-9 * variance)
    return _select_splits(tree, _compute_errors(sums, sums), costs[[best]])[0][:, 0]


def keep_splits(grown: GrownTree, is_kept: Mask) -> GrownTree:
    """Return the tree without the other splits, and without the nodes below them."""
    tree, ancestors = grown.tree, np.arange(len(is_kept))
    for node in np.flatnonzero(tree.predictor != LEAF):
        if not is_kept[node] or ancestors[node] != node:
            ancestors[tree.left[node] : tree.left[node] + 2] = ancestors[node]
    nodes, indices = np.unique(ancestors, return_inverse=True)
    pruned = Tree(
        np.where(is_kept, tree.predictor, LEAF)[nodes],
        np.where(is_kept, indices[tree.left], 0)[nodes].astype(tree.left.dtype),
        np.where(is_kept, tree.value, grown.sums[:, TOTAL] / grown.sums[:, WEIGHT])[nodes],
        tree.subsets,
    )
    row_leaves = indices.take(grown.row_leaves, mode="clip").astype(grown.row_leaves.dtype)
    return GrownTree(pruned, grown.sums[nodes], row_leaves)


def _compute_errors(training: Array, scored: Array) -> Array:
    means = training[:, 1:] / training[:, :1]
    return np.asarray((means * (means * scored[:, :1] - 2 * scored[:, 1:])).sum(axis=1))


def _select_splits(
    tree: Tree, errors: Array, costs: Array, held_out_errors: Array | None = None
) -> tuple[Mask, Array]:
    """For each cost per leaf, return the splits to keep, and the pruned tree's held-out error."""
    is_kept = np.zeros((len(errors), len(costs)), np.bool_)
    penalized = errors[:, None] + costs
    scored = np.zeros_like(penalized)
    scored += 0 if held_out_errors is None else held_out_errors[:, None]
    for node in np.flatnonzero(tree.predictor != LEAF)[::-1]:
        left = tree.left[node]
        is_kept[node] = penalized[left] + penalized[left + 1] < penalized[node]
        for values in (penalized, scored):
            np.add(values[left], values[left + 1], out=values[node], where=is_kept[node])
    return is_kept, scored[0]
