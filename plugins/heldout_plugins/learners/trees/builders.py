"""The interface to the tree kernels: what each outcome kind splits on and keeps in leaves."""

import abc
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import heldout
from heldout import Array, Features, Fold, Index, Sample
from heldout_plugins.learners.hazards import describe_absent_events
from heldout_plugins.learners.parallel import map_in_threads
from heldout_plugins.learners.trees.ensemble import (
    MIN_SHAREABLE_LEAF,
    ClassEnsemble,
    Router,
    SurvivalEnsemble,
    TreeEnsemble,
)
from heldout_plugins.learners.trees.growth import draw_bootstrap_counts, grow_tree
from heldout_plugins.learners.trees.histograms import COUNT
from heldout_plugins.learners.trees.leaf_events import tabulate_leaves
from heldout_plugins.learners.trees.nodes import LEAF, Integers, LeafEvents, Tree
from heldout_plugins.learners.trees.pruning import (
    FoldTree,
    GrownTree,
    keep_splits,
    select_by_misclassification,
    select_by_validation,
    sum_by_node,
)
from heldout_plugins.learners.trees.splits import Classes, Limits, RankedFeatures


class BuiltTree[T](NamedTuple):
    """A tree, and the table that its leaves index, if any."""

    tree: Tree
    table: T


class TreeBuilder[T](abc.ABC):
    """Builds trees on a sample that is rank-encoded once. Threads can share it.

    Attributes:
        counts_copies: Whether the copies of a row count separately toward the limits on sizes.
    """

    counts_copies = True

    def __init__(self, sample: Sample, limits: Limits, target: Array) -> None:
        self._sample, self._limits, self._target = sample, limits, target
        self._router = Router.from_features(sample.x)
        self._x = _encode_ranks(sample.x, self._router)
        self._y_min, self._y_range = float(target.min()), float(np.ptp(target)) or 1.0
        self._weights = weights = np.ones(len(sample)) if sample.weights is None else sample.weights
        scaled = (target - self._y_min) / self._y_range
        self._row_stats = np.column_stack([np.ones(len(sample)), weights, weights * scaled])

    def build_tree(self, *, by_misclassification: bool) -> BuiltTree[T]:
        """Fit a tree to the sample. A classification tree may be pruned as rpart does."""
        counts = self._sample.counts
        grown = self._grow_tree(counts)
        if by_misclassification and self._sample.kind in ("binary", "multiclass"):
            sums = self._sum_by_node(grown.tree, grown.row_leaves, self._sample.case_weights)
            grown = keep_splits(grown, select_by_misclassification(grown.tree, sums))
        return self._summarize(grown, counts)

    def build_validated_tree(self, folds: Sequence[Fold]) -> BuiltTree[T]:
        """Fit a tree to the sample, and prune it by its squared error in `folds`."""
        counts, weights = self._sample.counts, self._sample.case_weights
        columns, fold_trees = np.array(self._sample.x.values.T, order="C"), []
        for fold in folds:
            is_training = np.isin(np.arange(len(counts)), fold.train)
            tree = self._grow_tree(counts * is_training).tree
            numbered = np.where(tree.predictor == LEAF, np.arange(len(tree.value)), tree.value)
            leaves = self._router.find_leaves(tree._replace(value=numbered), columns)
            parts = (weights * is_training, weights * ~is_training)
            fold_trees.append(FoldTree(tree, *(self._sum_by_node(tree, leaves, w) for w in parts)))
        grown = self._grow_tree(counts)
        sums = self._sum_by_node(grown.tree, grown.row_leaves, weights)
        variance = float(np.var(self._targets, axis=0).sum())
        is_kept = select_by_validation(grown.tree, sums, fold_trees, variance)
        return self._summarize(keep_splits(grown, is_kept), counts)

    def build_root(self) -> BuiltTree[T]:
        """Return the tree without splits."""
        counts = self._sample.counts
        return self._summarize(self._grow_tree(counts, depth=0), counts)

    def build_forest(self, tree_count: int, seed: int) -> list[BuiltTree[T]]:
        """Fit trees to bootstrap samples. Each has its own random stream, for any thread count."""
        row_count = len(self._sample)
        row_indices = np.repeat(np.arange(row_count), self._sample.counts)

        def build_bootstrap_tree(rng: Integers) -> BuiltTree[T]:
            counts = draw_bootstrap_counts(row_indices, row_count, rng)
            return self._summarize(self._grow_tree(counts, rng), counts)

        states = np.random.SeedSequence(seed).generate_state(tree_count, np.uint64)
        return map_in_threads(
            build_bootstrap_tree, (state.copy() for state in states[:, None]), row_count
        )

    @abc.abstractmethod
    def build_model(
        self, trees: Sequence[BuiltTree[T]], notes: Sequence[str] = ()
    ) -> heldout.Model:
        """Return the ensemble of `trees`."""

    @abc.abstractmethod
    def _summarize(self, grown: GrownTree, counts: Index) -> BuiltTree[T]:
        """Fill the leaves of a tree that was grown on the rows repeated `counts` times."""

    def _allocate_classes(self) -> Classes | None:
        return None

    @functools.cached_property
    def _targets(self) -> Array:
        """The columns whose squared error the splits lower, or the class indicators."""
        if self._sample.kind in ("binary", "multiclass"):
            return np.equal.outer(self._target, np.unique(self._target)).astype(np.float64)
        return self._target[:, None] - self._target.mean()

    def _sum_by_node(self, tree: Tree, leaves: Integers, weights: Array) -> Array:
        return sum_by_node(tree, leaves, weights, self._targets)

    def _grow_tree(
        self, counts: Index, rng: Integers | None = None, depth: int | None = None
    ) -> GrownTree:
        row_stats, classes = self._row_stats, self._allocate_classes()
        if not self.counts_copies:
            row_stats, counts = row_stats * counts[:, None], np.minimum(counts, 1)
            row_stats[:, COUNT] = 1
        limits = self._limits if depth is None else self._limits._replace(depth=depth)
        rng = np.zeros(1, np.uint64) if rng is None else rng
        size = int(np.count_nonzero(counts))
        return GrownTree(*grow_tree(self._x, row_stats, classes, counts, size, limits, rng))


class _MeanTreeBuilder(TreeBuilder[bool]):
    """Splits on the outcome. Leaves hold means. A tree's table is its `has_small_leaves`."""

    def __init__(self, sample: Sample, limits: Limits) -> None:
        super().__init__(sample, limits, sample.y)

    def build_model(
        self, trees: Sequence[BuiltTree[bool]], notes: Sequence[str] = ()
    ) -> heldout.Model:
        return TreeEnsemble(
            [tree for tree, _ in trees],
            self._router,
            self._y_min,
            self._y_range,
            messages=notes,
            has_small_leaves=any(table for _, table in trees),
        )

    def _summarize(self, grown: GrownTree, counts: Index) -> BuiltTree[bool]:
        tree, sums, row_leaves = grown
        if self._sample.kind == "binary":
            return BuiltTree(tree, False)
        sizes = sums[:, COUNT].astype(np.intp)
        if sizes.min() >= MIN_SHAREABLE_LEAF:  # copies of a row may have made up the number
            sizes = np.bincount(row_leaves[counts > 0])
        return BuiltTree(tree, bool(sizes[sizes > 0].min() < MIN_SHAREABLE_LEAF))


class _ClassTreeBuilder(TreeBuilder[Array]):
    """Splits by the multiclass Gini criterion. Leaves index a table of class proportions."""

    def __init__(self, sample: Sample, limits: Limits) -> None:
        super().__init__(sample, limits, sample.y)
        self._class_count = len(sample.outcome.labels or ())
        self._codes = sample.y.astype(np.uint32)

    def build_model(
        self, trees: Sequence[BuiltTree[Array]], notes: Sequence[str] = ()
    ) -> heldout.Model:
        return ClassEnsemble(
            [tree for tree, _ in trees], self._router, [table for _, table in trees], notes
        )

    def _allocate_classes(self) -> Classes:
        class_count = self._class_count
        histogram = np.zeros((self._x.max_ranks, class_count))
        node, left, axes = np.empty(class_count), np.empty(class_count), np.empty((2, class_count))
        return Classes(self._codes, histogram, node, left, axes)

    def _summarize(self, grown: GrownTree, counts: Index) -> BuiltTree[Array]:
        (tree, sums, row_leaves), class_count = grown, self._class_count
        rows = np.flatnonzero(counts)
        cells = row_leaves[rows].astype(np.intp) * class_count + self._codes[rows]
        weights = (counts * self._weights)[rows]
        totals = np.bincount(cells, weights, len(sums) * class_count).reshape(len(sums), -1)
        totals = totals.compress(tree.predictor == LEAF, axis=0)
        return BuiltTree(_number_leaves(tree), totals / totals.sum(axis=1, keepdims=True))


class _SurvivalTreeBuilder(TreeBuilder[LeafEvents]):
    """Splits on log-rank scores. Leaves, numbered across the trees, index their rows' exits."""

    def __init__(self, sample: Sample, limits: Limits) -> None:
        super().__init__(sample, limits, compute_log_rank_scores(sample))
        assert sample.time is not None
        self._order = np.lexsort((-sample.y, sample.time))
        times, status = sample.time[self._order], sample.y[self._order].astype(np.uint8)
        is_new = np.append(True, (times[1:] != times[:-1]) | (status[1:] != status[:-1]))
        self._times, self._status, self._exits = times[is_new], status[is_new], is_new.cumsum() - 1

    def build_model(
        self, trees: Sequence[BuiltTree[LeafEvents]], notes: Sequence[str] = ()
    ) -> heldout.Model:
        starts, exits, shares = zip(*(table for _, table in trees), strict=True)
        sizes = [np.diff(tree_starts) for tree_starts in starts]
        events = LeafEvents(
            np.cumulative_sum(np.concatenate(sizes), include_initial=True),
            np.concatenate(exits),
            np.concatenate(shares),
        )
        offsets = np.cumsum([0, *map(len, sizes[:-1])])
        numbered = [
            _number_leaves(tree, offset) for (tree, _), offset in zip(trees, offsets, strict=True)
        ]
        horizon = self._sample.outcome.horizons[0]
        notes = describe_absent_events(self._sample) or notes
        return SurvivalEnsemble(
            numbered, events, self._times, self._status, self._router, horizon, notes
        )

    def _summarize(self, grown: GrownTree, counts: Index) -> BuiltTree[LeafEvents]:
        tree, _, row_leaves = grown
        leaf_indices = np.cumsum(tree.predictor == LEAF) - 1
        weights = (counts * self._weights)[self._order]
        rows = np.flatnonzero(weights > 0)
        leaves = leaf_indices[row_leaves[self._order[rows]]]
        events = tabulate_leaves(leaves, leaf_indices[-1] + 1, self._exits[rows], weights[rows])
        return BuiltTree(tree, events)


def create_builder(sample: Sample, limits: Limits) -> TreeBuilder[Any]:
    """Return the builder for the sample's outcome kind."""
    if sample.kind == "multiclass":
        return _ClassTreeBuilder(sample, limits)
    if sample.kind == "survival":
        return _SurvivalTreeBuilder(sample, limits)
    return _MeanTreeBuilder(sample, limits)


def compute_log_rank_scores(sample: Sample) -> Array:
    """Return each row's event indicator minus its expected event count under the pooled hazard.

    The hazard is the subdistribution hazard, as in Gray's test, so that splits separate
    cumulative incidences: a row stays at risk after a competing event, with a weight that falls
    with the probability of remaining uncensored. With one cause it is Nelson and Aalen's.
    """
    assert sample.time is not None
    indices = np.unique(sample.time, return_inverse=True)[1]
    censored, events, competing = (
        np.bincount(indices, sample.case_weights * (sample.y == code)) for code in range(3)
    )
    at_risk = (censored + events + competing)[::-1].cumsum()[::-1]
    retention = at_risk[1:] / (at_risk[1:] + censored[:-1])
    uncensored = np.cumulative_prod(retention, include_initial=True)  # G(u-)
    earlier = np.cumulative_sum(competing / uncensored, include_initial=True)[:-1]
    hazards = events / (at_risk + uncensored * earlier)
    later = np.cumulative_sum((hazards * uncensored)[:0:-1], include_initial=True)[::-1]
    expected = hazards.cumsum()[indices] + (sample.y == 2) * (later / uncensored)[indices]
    return np.asarray((sample.y == 1) - expected)


def _number_leaves(tree: Tree, start: int = 0) -> Tree:
    """Return the tree with its leaves numbered from `start` in node order."""
    leaves, value = np.flatnonzero(tree.predictor == LEAF), tree.value.copy()
    value[leaves] = start + np.arange(len(leaves))
    return tree._replace(value=value)


def _encode_ranks(x: Features, router: Router) -> RankedFeatures:
    ranks = np.empty((len(x.columns), len(x)), np.uint32)

    def encode_column(j: int) -> Array:
        if (levels := x.columns[j].levels) is None:
            distinct, ranks[j] = np.unique(x.values[:, j], return_inverse=True)
        else:
            distinct, ranks[j] = np.arange(len(levels), dtype=np.float64), x.values[:, j]
        return distinct

    values = map_in_threads(encode_column, range(len(x.columns)), len(x))
    starts, max_ranks = np.cumsum([0, *map(len, values)]), max(map(len, values))
    return RankedFeatures(
        ranks, np.concatenate(values), starts, router.is_factor, router.max_levels, max_ranks
    )
