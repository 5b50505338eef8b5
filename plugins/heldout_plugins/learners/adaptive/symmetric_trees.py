"""The numba kernels of symmetric trees, in which all the nodes at one depth share a split.

Predictors are bins of shape (predictors, rows). A split is a predictor and a rule: for a factor,
the bit mask of the bins that go right; otherwise, the last bin that goes left. Bit d of a row's
leaf is its side of split d. A node skips a split that would leave too few rows on one side, and
the leaves that it thus joins are one group, with one value.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64 as u64

from heldout import Array, Mask
from heldout_plugins.compiled import add_row, compile_inline, compile_kernel
from heldout_plugins.learners.trees.nodes import Integers
from heldout_plugins.learners.trees.splits import draw_integer

_MAX_BINS = 256
# Adjacent bins are merged, at a random offset, until a node has this many rows for each threshold.
_ROWS_PER_BUCKET, _MIN_BUCKETS = 8, 16
# Splits are searched on this many projections of the gradient, whatever the number of outputs.
PROJECTION_COUNT = 2
# The columns of `cases` and of a histogram that follow the projections.
_HESSIAN, _COUNT = 2, 3


class Binned(NamedTuple):
    """The training rows' predictors."""

    bins: Integers
    bin_counts: Integers
    is_factor: Mask


class Settings(NamedTuple):
    """How a tree is grown.

    Attributes:
        rate: The multiplier of each leaf's Newton step.
        ridge: What is added to each leaf's Hessian.
        candidates: The number of predictors that are drawn for each split.
        min_leaf: The least number of distinct training rows in a group.
    """

    rate: float
    ridge: float
    candidates: int
    min_leaf: int


@compile_kernel
def grow_trees(
    x: Binned,
    gradient: Array,
    hessian: Array,
    projection: Array,
    settings: Settings,
    rng: Integers,
    splits: Integers,
    values: Array,
    scores: Array,
) -> None:
    """Grow one tree for each fit, on the rows whose Hessian is positive, and add it to `scores`.

    `gradient`, `hessian` and `scores` have shape (fits, outputs, rows). The trees are written to
    `splits`, shape (fits, depth, 2), and `values`, shape (fits, outputs, leaves).
    """
    row_count, leaf_count = scores.shape[2], values.shape[2]
    work = _Work(
        np.empty((row_count, 4)),
        np.empty(row_count, np.uint32),
        np.empty(row_count, np.uint8),
        np.empty(row_count, np.uint8),
        np.empty(leaf_count, np.uint8),
        np.arange(len(x.bins)),
        np.empty((leaf_count * _MAX_BINS // 2, 4)),
        np.empty(_MAX_BINS),
        np.empty(_MAX_BINS, np.uint8),
    )
    for fit in range(len(scores)):
        size = _collect_rows(gradient[fit], hessian[fit], projection, work)
        _grow_tree(x, work.rows[:size], settings, rng, work, splits[fit])
        for k in range(scores.shape[1]):
            _compute_values(gradient[fit, k], hessian[fit, k], settings, work, values[fit, k])
            _add_values(values[fit, k], work.leaves, scores[fit, k])


@compile_kernel
def sum_trees(bins: Integers, is_factor: Mask, splits: Integers, values: Array) -> Array:
    """Return each row's sum of leaf values over the trees, shape (rows, outputs)."""
    totals = np.zeros((values.shape[1], bins.shape[1]))
    leaves = np.empty(bins.shape[1], np.uint8)
    for tree in range(len(splits)):
        _clear(leaves)
        for depth in range(splits.shape[1]):
            j = splits[tree, depth, 0]
            _apply_split(bins[j], is_factor[j], splits[tree, depth, 1], depth, leaves)
        for output in range(len(totals)):
            _add_values(values[tree, output], leaves, totals[output])
    return totals.T


class _Work(NamedTuple):
    cases: Array  # the sums of each training row
    rows: Integers  # the training rows
    nodes: Integers  # their groups
    leaves: Integers  # of all rows
    groups: Integers  # of each leaf
    order: Integers  # a permutation of the predictors, whose start holds the candidates
    histogram: Array
    gains: Array  # of the cut after each bucket
    buckets: Integers  # of each bin


@compile_inline
def _clear(array: Integers) -> None:
    cells = array.flat
    for index in range(u64(array.size)):
        cells[index] = 0


@compile_inline
def _apply_split(bins: Integers, is_factor: bool, rule: int, depth: int, leaves: Integers) -> None:
    bit, mask, last = np.uint8(1 << depth), np.uint32(rule), np.uint8(rule)
    if is_factor:
        for row in range(u64(len(leaves))):
            leaves[row] |= bit if mask >> np.uint32(bins[row]) & np.uint32(1) else np.uint8(0)
    else:
        for row in range(u64(len(leaves))):
            leaves[row] |= bit if bins[row] > last else np.uint8(0)


@compile_inline
def _add_values(values: Array, leaves: Integers, scores: Array) -> None:
    for row in range(u64(len(leaves))):
        scores[row] += values[leaves[row]]


@compile_inline
def _collect_rows(gradient: Array, hessian: Array, projection: Array, work: _Work) -> int:
    """Fill `work.rows` and `work.cases`, and return the number of rows."""
    size, cases, share = u64(0), work.cases, 1 / len(gradient)
    for row in range(u64(len(cases))):
        first = second = weight = 0.0
        for output in range(u64(len(gradient))):
            first += gradient[output, row] * projection[output, 0]
            second += gradient[output, row] * projection[output, 1]
            weight += hessian[output, row]
        work.rows[size], cases[size, 0], cases[size, 1] = row, first, second
        cases[size, _HESSIAN], cases[size, _COUNT] = weight * share, 1
        size += u64(weight > 0)
    return int(np.int64(size))


@compile_inline
def _grow_tree(
    x: Binned, rows: Integers, settings: Settings, rng: Integers, work: _Work, splits: Integers
) -> None:
    """Choose `splits`, and set `work.leaves` and `work.groups`."""
    leaves, groups, nodes, sizes = work.leaves, work.groups, work.nodes, work.gains
    _clear(leaves)
    _clear(groups)
    for depth in range(len(splits)):
        bit = 1 << depth
        for index in range(u64(len(rows))):
            nodes[index] = groups[leaves[rows[index]]]
        j, rule = _find_split(x, rows, bit, settings, rng, work)
        splits[depth, 0], splits[depth, 1] = j, rule
        _apply_split(x.bins[j], x.is_factor[j], rule, depth, leaves)
        _clear(sizes[: 2 * bit])
        for index in range(u64(len(rows))):
            sizes[nodes[index] | leaves[rows[index]] & u64(bit)] += 1
        for leaf in range(bit):
            group = np.intp(groups[leaf])
            is_split = min(sizes[group], sizes[group + bit]) >= settings.min_leaf
            groups[leaf + bit] = group + bit * is_split


@compile_inline
def _find_split(
    x: Binned, rows: Integers, node_count: int, settings: Settings, rng: Integers, work: _Work
) -> tuple[int, int]:
    """Return the predictor and the rule with the greatest gain, summed over the nodes."""
    best, best_rule, best_gain = 0, 0, -1.0
    order, buckets = work.order, work.buckets
    max_buckets = max(len(rows) // (node_count * _ROWS_PER_BUCKET), _MIN_BUCKETS)
    for k in range(settings.candidates):
        other = k + draw_integer(len(order) - k, rng)
        order[k], order[other] = order[other], order[k]
        j = order[k]
        bins, bin_count = x.bins[j], x.bin_counts[j]
        if x.is_factor[j]:
            _rank_levels(bins, bin_count, rows, settings.ridge, work)
            bucket_count = bin_count
        else:
            bucket_count = _merge_bins(bin_count, max_buckets, rng, buckets)
        _clear(work.histogram[: node_count * bucket_count])
        for index in range(u64(len(rows))):
            cell = work.nodes[index] * u64(bucket_count) + buckets[bins[rows[index]]]
            add_row(work.histogram, cell, work.cases, index)
        _sum_gains(node_count, bucket_count, settings, work)
        last = -1
        for bucket in range(bucket_count - 1):
            if work.gains[bucket] > best_gain:
                last, best_gain = bucket, work.gains[bucket]
        if last >= 0:
            best, best_rule = j, 0 if x.is_factor[j] else -1
            for index in range(bin_count):
                if x.is_factor[j]:
                    best_rule |= int(buckets[index] > last) << index
                else:
                    best_rule += int(buckets[index] <= last)
    return best, best_rule


@compile_inline
def _merge_bins(bin_count: int, max_buckets: int, rng: Integers, buckets: Integers) -> int:
    """Give runs of adjacent bins one bucket each, and return the number of buckets."""
    width = (bin_count - 1) // max_buckets + 1
    bucket, filled = 0, draw_integer(width, rng)
    for index in range(bin_count):
        if filled == width:
            bucket, filled = bucket + 1, 0
        buckets[index], filled = bucket, filled + 1
    return bucket + 1


@compile_inline
def _rank_levels(bins: Integers, bin_count: int, rows: Integers, ridge: float, work: _Work) -> None:
    """Make each level's bucket the rank of its Newton step."""
    levels = work.histogram[:bin_count]
    _clear(levels)
    for index in range(u64(len(rows))):
        add_row(levels, bins[rows[index]], work.cases, index)
    for level in range(bin_count):
        levels[level, 0] /= levels[level, _HESSIAN] + ridge
    for level in range(bin_count):
        rank, key = 0, levels[level, 0]
        for other in range(bin_count):
            rank += int(levels[other, 0] <= key if other < level else levels[other, 0] < key)
        work.buckets[level] = rank


@compile_inline
def _sum_gains(node_count: int, bucket_count: int, settings: Settings, work: _Work) -> None:
    _clear(work.gains[:bucket_count])
    for node in range(node_count):
        sums = work.histogram[node * bucket_count : (node + 1) * bucket_count]
        for bucket in range(u64(1), u64(bucket_count)):
            add_row(sums, bucket, sums, bucket - u64(1))
        first, second = sums[-1, 0], sums[-1, 1]
        weight, count = sums[-1, _HESSIAN] + settings.ridge, sums[-1, _COUNT]
        if count < 2 * settings.min_leaf:
            continue
        unsplit = (first**2 + second**2) / weight
        for bucket in range(u64(bucket_count - 1)):
            left = sums[bucket, 0] ** 2 + sums[bucket, 1] ** 2
            right = (first - sums[bucket, 0]) ** 2 + (second - sums[bucket, 1]) ** 2
            left_weight = sums[bucket, _HESSIAN] + settings.ridge
            right_weight = weight - sums[bucket, _HESSIAN]
            gain = (left * right_weight + right * left_weight) / (left_weight * right_weight)
            is_split = min(sums[bucket, _COUNT], count - sums[bucket, _COUNT]) >= settings.min_leaf
            work.gains[bucket] += gain - unsplit if is_split else 0.0


@compile_inline
def _compute_values(
    gradient: Array, hessian: Array, settings: Settings, work: _Work, values: Array
) -> None:
    """Give each leaf its group's Newton step, from all the fit's training rows."""
    sums = work.histogram[: len(values)]
    _clear(sums)
    for row in range(u64(len(gradient))):
        group = work.groups[work.leaves[row]]
        sums[group, 0] += gradient[row]
        sums[group, _HESSIAN] += hessian[row]
    for leaf in range(len(values)):
        group = work.groups[leaf]
        values[leaf] = -settings.rate * sums[group, 0] / (sums[group, _HESSIAN] + settings.ridge)
