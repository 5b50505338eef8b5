"""Fitted ensembles of trees, and the routing of rows to their leaves."""

from collections.abc import Callable, Sequence
from typing import Self

import attrs
import numpy as np
from numpy.typing import NDArray

import heldout
from heldout import Array, Features, Index, Mask
from heldout_plugins.learners.parallel import map_batches
from heldout_plugins.learners.trees.nodes import LeafEvents, Tree
from heldout_plugins.learners.trees.validation import check_leaf_events, check_trees
lazy from heldout_plugins.learners.trees.leaf_events import compute_pooled_risks
lazy from heldout_plugins.learners.trees.routing import add_predictions

# Rows are predicted in batches, for cache locality.
_CELLS_PER_BATCH = 2**19
_MIN_BATCH_ROWS = 2**14
MIN_SHAREABLE_LEAF = 5


@heldout.savable("router")
@attrs.frozen(eq=False)
class Router:
    """Sends rows down trees. Its `columns` arguments have shape (predictors, rows)."""

    is_factor: Mask
    max_levels: int

    @classmethod
    def from_features(cls, x: Features) -> Self:
        is_factor = np.array([column.levels is not None for column in x.columns])
        return cls(is_factor, max(len(column.levels or ()) for column in x.columns))

    def check_columns(self, columns: Array) -> None:
        """Raise `ValueError` unless the kernel can use each factor's codes as indices."""
        codes = columns[self.is_factor] if len(columns) == len(self.is_factor) else None
        if codes is None or not ((codes >= 0) & (codes < self.max_levels)).all():
            raise ValueError("The predictors do not have the columns and levels of the trees.")

    def add_leaf_values(self, tree: Tree, columns: Array, out: Array, vote: bool = False) -> None:
        """Add the value of each row's leaf, or its vote, to `out`."""
        add_predictions(tree, columns, self.is_factor, self.max_levels, vote, out)

    def find_leaves(self, tree: Tree, columns: Array) -> Index:
        """Return each row's leaf, in a tree whose leaf values are indices."""
        leaves = np.zeros(columns.shape[1])
        self.add_leaf_values(tree, columns, leaves)
        return leaves.astype(np.intp)


@heldout.savable("tree_ensemble")
@attrs.frozen(eq=False)
class TreeEnsemble(heldout.Model):
    """The mean of `trees`, whose leaves hold the outcome scaled to [0, 1].

    `has_small_leaves` is whether a leaf has a continuous outcome's mean over too few rows to share.
    """

    trees: Sequence[Tree]
    router: Router
    y_min: float
    y_range: float
    votes: bool = False
    messages: Sequence[str] = ()
    has_small_leaves: bool = False

    @property
    def holds_rows(self) -> str | bool:
        """The leaves that hold one outcome, intersected over the trees, locate that row."""
        return self.has_small_leaves and (
            f"Its trees have leaves of fewer than {MIN_SHAREABLE_LEAF} rows, which the learner's "
            f"option min_leaf={MIN_SHAREABLE_LEAF} prevents."
        )

    def check_state(self) -> None:
        check_trees(self.trees, self.router.is_factor, self.router.max_levels)

    def predict(self, x: Features) -> Array:
        total = np.zeros(len(x))

        def predict_batch(rows: slice, columns: Array) -> None:
            out = total[rows]
            for tree in self.trees:
                self.router.add_leaf_values(tree, columns, out, self.votes)

        _run_batches(predict_batch, self.router, x.values)
        return self.y_min + self.y_range * np.clip(total / len(self.trees), 0, 1)

    def notes(self) -> Sequence[str]:
        return self.messages


@heldout.savable("class_ensemble")
@attrs.frozen(eq=False)
class ClassEnsemble(heldout.Model):
    """The mean of `trees`, whose leaves index `proportions`, each of shape (leaves, classes)."""

    trees: Sequence[Tree]
    router: Router
    proportions: Sequence[Array]
    messages: Sequence[str] = ()

    def check_state(self) -> None:
        check_trees(self.trees, self.router.is_factor, self.router.max_levels)

    def predict(self, x: Features) -> Array:
        total = np.zeros((len(x), self.proportions[0].shape[1]))

        def predict_batch(rows: slice, columns: Array) -> None:
            for tree, proportions in zip(self.trees, self.proportions, strict=True):
                total[rows] += proportions.take(self.router.find_leaves(tree, columns), axis=0)

        _run_batches(predict_batch, self.router, x.values)
        return total / len(self.trees)

    def notes(self) -> Sequence[str]:
        return self.messages


@heldout.savable("survival_ensemble")
@attrs.frozen(eq=False)
class SurvivalEnsemble(heldout.Model, heldout.IncidenceFunction):
    """The Aalen-Johansen estimate from a row's leaves in `trees`, whose values index `events`.

    A curve's inputs are the predictors. `times` and `status` describe the exits of `events`.
    """

    trees: Sequence[Tree]
    events: LeafEvents
    times: Array
    status: NDArray[np.uint8]
    router: Router
    horizon: float
    messages: Sequence[str] = ()

    holds_rows = "Its leaves list the follow-up time and status of each of their training rows."

    def check_state(self) -> None:
        check_trees(self.trees, self.router.is_factor, self.router.max_levels)
        check_leaf_events(self.trees, self.events, len(self.status))

    def predict(self, x: Features) -> heldout.Incidence:
        return heldout.Incidence.from_function(self, x.values, self.horizon)

    def compute_risks(self, inputs: Array, times: Array) -> Array:
        risks, exit_counts = np.empty(len(inputs)), np.searchsorted(self.times, times, side="right")

        def predict_batch(rows: slice, columns: Array) -> None:
            leaves = np.empty((len(self.trees), columns.shape[1]), np.uint32)
            for tree, out in zip(self.trees, leaves, strict=True):
                out[:] = self.router.find_leaves(tree, columns)
            # Sorting makes rows with the same leaves consecutive, and similar rows close in cache.
            order = np.lexsort((leaves.sum(axis=0), leaves[0]))
            risks[rows][order] = compute_pooled_risks(
                self.events, self.status, leaves.T[order], exit_counts[rows][order]
            )

        _run_batches(predict_batch, self.router, inputs, len(self.trees))
        return risks

    def list_times(self) -> Array:
        return self.times.compress(self.status == 1)

    def notes(self) -> Sequence[str]:
        return self.messages


def _run_batches(
    predict_batch: Callable[[slice, Array], None],
    router: Router,
    values: Array,
    extra_cells: int = 0,
) -> None:
    """Pass each batch's rows, and their values transposed. A row also needs `extra_cells`."""

    def run_batch(rows: slice) -> None:
        columns = np.array(values[rows].T, order="C")
        router.check_columns(columns)
        predict_batch(rows, columns)

    max_size = max(_CELLS_PER_BATCH // (values.shape[1] + extra_cells), _MIN_BATCH_ROWS)
    map_batches(run_batch, len(values), max_size)
