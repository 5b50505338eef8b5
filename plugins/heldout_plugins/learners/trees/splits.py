"""The search for a node's best split.

The histogram of each candidate predictor is scanned for the cut that removes most variance (on a
0/1 outcome, that is the Gini criterion). Only factor levels are sorted.

With `classes`, the variances of all the class indicators are summed, which is the multiclass Gini
criterion. numba compiles `classes=None` separately and removes those branches from it.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from heldout import Array
from heldout_plugins.compiled import compile_inline, compile_kernel, copy_row
from heldout_plugins.learners.trees.histograms import (
    COUNT,
    TOTAL,
    WEIGHT,
    Histogram,
    allocate_histogram,
    fill_histogram,
)
from heldout_plugins.learners.trees.nodes import LEAF, Integers

# The outcome is scaled to [0, 1], so a smaller gain per unit of weight is rounding error.
_MIN_GAIN = 1e-22
_POWER_ITERATIONS = 8


class RankedFeatures(NamedTuple):
    """Predictors as ranks, shape (predictors, rows).

    Rank r of predictor j encodes `values[starts[j] + r]`.
    """

    ranks: Integers
    values: Array
    starts: Integers
    is_factor: NDArray[np.bool_]
    max_levels: int  # of any factor
    max_ranks: int  # of any predictor


class Classes(NamedTuple):
    """The rows' classes, and working memory with a last axis of one entry a class."""

    codes: Integers
    histogram: Array  # the class weights at each rank; zero between calls
    node: Array  # the class weights in the node
    left: Array  # those on the left of a cut
    axes: Array  # two directions, for the power iteration


class Limits(NamedTuple):
    """Stopping criteria. Sizes are row counts, including repeated rows."""

    depth: int
    min_split: int
    min_leaf: int
    candidates: int


class Search(NamedTuple):
    """The working memory of `find_best_split`."""

    histogram: Histogram
    cases: Array  # those of the node's rows
    order: Integers  # a permutation of the predictors, whose start holds the candidates
    scores: Array  # for each bin, its sort key and then the squared excess of the cut after it
    left_levels: Integers


@compile_kernel
def allocate_search(x: RankedFeatures, row_count: int) -> Search:
    """Allocate for nodes of at most `row_count` distinct rows."""
    rank_count = x.max_ranks
    return Search(
        allocate_histogram(rank_count, row_count),
        np.empty((row_count, 4)),
        np.arange(len(x.ranks)),
        np.empty(rank_count),
        np.empty(rank_count, np.uint32),
    )


@compile_inline
def draw_integer(limit: int, rng: Integers) -> int:
    """Draw from range(`limit`) by SplitMix64. Passing a Generator costs as much as a split."""
    rng[0] += u64(0x9E3779B97F4A7C15)
    bits = (rng[0] ^ rng[0] >> u64(30)) * u64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> u64(27)) * u64(0x94D049BB133111EB)
    return int(np.int64((bits ^ bits >> u64(31)) >> u64(11)) * 2.0**-53 * limit)


@compile_inline
def find_best_split(
    x: RankedFeatures,
    cases: Array,
    classes: Classes | None,
    rows: Integers,
    node: Array,
    children: Array,
    limits: Limits,
    search: Search,
    rng: Integers,
) -> tuple[int, int, int]:
    """Return the best predictor, or LEAF. `node` holds the sums, and `children` receives theirs.

    Also return the ranks on both sides of the cut or, for a factor, the number of levels in
    `search.left_levels`. Further candidates are drawn until one is not constant.
    """
    histogram, order = search.histogram, search.order
    for index in range(u64(len(rows))):
        copy_row(search.cases, index, cases, rows[index])
    best, cut, above = LEAF, 0, 0
    best_gain, any_varies = _MIN_GAIN * node[WEIGHT] ** 2, False
    for k in range(len(order)):
        if k >= limits.candidates and any_varies:
            break
        if limits.candidates < len(order):
            other = k + draw_integer(len(order) - k, rng)
            order[k], order[other] = order[other], order[k]
        j = u64(order[k])
        rank_count = x.starts[j + u64(1)] - x.starts[j]
        bin_count = fill_histogram(histogram, x.ranks[j], rank_count, rows, search.cases)
        if bin_count == 1:
            continue
        any_varies = True
        if classes is not None:
            _fill_class_histogram(x.ranks[j], search.cases, rows, classes)
        if x.is_factor[j]:
            if classes is None:
                _compute_level_means(search, bin_count)
            else:
                _project_levels(search, bin_count, classes, node[WEIGHT])
            _sort_levels(search, bin_count)
        # The margin lets `_select_cut` decide between gains that differ by rounding.
        threshold = _score_cuts(search, classes, bin_count, node, limits.min_leaf) * (1 - 1e-9)
        if threshold < best_gain * (1 - 2e-9):
            continue
        gain, last = _select_cut(search, bin_count, node, children, max(threshold, best_gain))
        if last >= 0:
            best, best_gain = order[k], gain
            cut, above = histogram.ranks[last], histogram.ranks[last + 1]
            if x.is_factor[j]:
                cut = _select_left_levels(search, bin_count, last, children)
    return best, cut, above


@compile_inline
def _score_cuts(
    search: Search, classes: Classes | None, bin_count: int, node: Array, min_leaf: int
) -> float:
    """Set `search.scores` and return the largest gain, with no branch that depends on the data.

    A gain is the reduction in the sum of squares times the node's weight.
    """
    bins = search.histogram.bins
    node_rows, node_weight, node_total = node[COUNT], node[WEIGHT], node[TOTAL]
    count = weight = total = max_gain = 0.0
    for k in range(u64(bin_count)):
        count += bins[k, COUNT]
        weight += bins[k, WEIGHT]
        total += bins[k, TOTAL]
        excess = total * node_weight - node_total * weight
        score = excess * excess
        if classes is not None:
            score = _move_class_bin(classes, search.histogram.ranks[k], weight, node_weight)
        search.scores[k] = score = score if min(count, node_rows - count) >= min_leaf else 0.0
        gain = score / (weight * (node_weight - weight))
        max_gain = gain if gain > max_gain else max_gain
    return max_gain


@compile_inline
def _select_cut(
    search: Search, bin_count: int, node: Array, children: Array, best_gain: float
) -> tuple[float, int]:
    """Return the best gain and its last left bin, or -1 if no gain exceeds `best_gain`."""
    bins, node_weight = search.histogram.bins, node[WEIGHT]
    count = weight = total = 0.0
    last = -1
    for k in range(u64(bin_count - 1)):
        count += bins[k, COUNT]
        weight += bins[k, WEIGHT]
        total += bins[k, TOTAL]
        balance = weight * (node_weight - weight)
        if search.scores[k] > best_gain * balance and search.scores[k] > 0:
            best_gain, last = search.scores[k] / balance, int(np.int64(k))
            children[0, COUNT], children[0, WEIGHT], children[0, TOTAL] = count, weight, total
    if last >= 0:
        for column in range(3):
            children[1, column] = node[column] - children[0, column]
    return best_gain, last


@compile_inline
def _fill_class_histogram(ranks: Integers, cases: Array, rows: Integers, classes: Classes) -> None:
    for code in range(len(classes.node)):
        classes.node[code] = classes.left[code] = 0.0
    for k in range(u64(len(rows))):
        row = rows[k]
        classes.histogram[ranks[row], classes.codes[row]] += cases[k, WEIGHT]
        classes.node[classes.codes[row]] += cases[k, WEIGHT]


@compile_inline
def _move_class_bin(classes: Classes, rank: int, left_weight: float, node_weight: float) -> float:
    """Move a bin to the left of the cut, and return the sum of the classes' squared excesses."""
    squared_excess = 0.0
    for code in range(u64(len(classes.node))):
        classes.left[code] += classes.histogram[rank, code]
        classes.histogram[rank, code] = 0.0
        excess = classes.left[code] * node_weight - classes.node[code] * left_weight
        squared_excess += excess * excess
    return squared_excess


@compile_inline
def _compute_level_means(search: Search, bin_count: int) -> None:
    bins = search.histogram.bins
    for k in range(u64(bin_count)):
        search.scores[k] = bins[k, TOTAL] / bins[k, WEIGHT]


@compile_inline
def _project_levels(search: Search, bin_count: int, classes: Classes, node_weight: float) -> None:
    """Set `search.scores` to the first principal component of the levels' class proportions.

    No order makes the optimal subset a prefix for three classes or more. This one approximates it.
    """
    axes, class_count = classes.axes, len(classes.node)
    for code in range(class_count):
        axes[1, code] = np.sqrt(code + 0.5)  # irrational, so orthogonal to no symmetric pattern
    for _ in range(_POWER_ITERATIONS):
        norm = 1e-300
        for code in range(class_count):
            norm += abs(axes[1, code])
        for code in range(class_count):
            axes[0, code], axes[1, code] = axes[1, code] / norm, 0.0
        for k in range(bin_count):
            level, projection = search.histogram.ranks[k], 0.0
            weight = search.histogram.bins[k, WEIGHT]
            share = weight / node_weight
            for code in range(class_count):
                excess = classes.histogram[level, code] - share * classes.node[code]
                projection += excess * axes[0, code]
            search.scores[k] = projection / weight
            for code in range(class_count):
                excess = classes.histogram[level, code] - share * classes.node[code]
                axes[1, code] += excess * search.scores[k]


@compile_inline
def _sort_levels(search: Search, bin_count: int) -> None:
    """Shell-sort the bins by `search.scores`, so that the optimal subset is a prefix."""
    bins, levels, keys = search.histogram.bins, search.histogram.ranks, search.scores
    gap = 1
    while gap < bin_count // 9:
        gap = 3 * gap + 1
    while gap:
        for k in range(gap, bin_count):
            level, key, index = levels[k], keys[k], k
            copy_row(bins, bin_count, bins, k)
            while index >= gap and keys[index - gap] > key:
                levels[index], keys[index] = levels[index - gap], keys[index - gap]
                copy_row(bins, index, bins, index - gap)
                index -= gap
            levels[index], keys[index] = level, key
            copy_row(bins, index, bins, bin_count)
        gap //= 3


@compile_inline
def _select_left_levels(search: Search, bin_count: int, last: int, children: Array) -> int:
    """Make the child with less weight the left one, so that unseen levels follow the majority."""
    start, stop = 0, last + 1
    if children[0, WEIGHT] > children[1, WEIGHT]:
        start, stop = stop, bin_count
        for column in range(3):
            children[0, column], children[1, column] = children[1, column], children[0, column]
    for k in range(start, stop):
        search.left_levels[k - start] = search.histogram.ranks[k]
    return stop - start
