"""The numba kernel that grows a tree on ranked predictors.

A node is a slice of row indices. The candidates for its split are searched in `splits`.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64 as u64

from heldout import Array
from heldout_plugins.compiled import compile_inline, compile_kernel
from heldout_plugins.learners.trees.histograms import COUNT, TOTAL, WEIGHT
from heldout_plugins.learners.trees.nodes import LEAF, Integers, Tree
from heldout_plugins.learners.trees.routing import (
    partition_by_levels,
    partition_by_threshold,
    pop_node,
    push_node,
)
from heldout_plugins.learners.trees.splits import (
    Classes,
    Limits,
    RankedFeatures,
    Search,
    allocate_search,
    draw_integer,
    find_best_split,
)


class _Growth(NamedTuple):
    """The state of a growing tree. Nodes at even and odd depths use different halves of `rows`."""

    cases: Array
    rows: Integers
    stack: Integers
    sums: Array
    row_leaves: Integers
    goes_left: Integers


@compile_kernel
def grow_tree(
    x: RankedFeatures,
    row_stats: Array,
    classes: Classes | None,
    counts: Integers,
    size: int,
    limits: Limits,
    rng: Integers,
) -> tuple[Tree, Array, Integers]:
    """Return a tree, each node's count, weight and weighted outcome total, and each row's leaf.

    `row_stats` holds these three for one copy of each row. `size` is the number of nonzero
    `counts`. `rng` is the SplitMix64 state. The leaf is a node index, and is undefined where
    `counts` is 0.
    """
    row_count = len(counts)
    growth = _Growth(
        np.empty((row_count, 4)),
        np.empty((2, size + 1), np.uint32),
        np.empty((size + 1, 4), np.int64),
        np.empty((2 * size + 1, 3)),
        np.empty(row_count, np.uint32),
        np.zeros(x.max_levels, np.uint8),
    )
    _initialize_root(row_stats, counts, growth)
    predictor, left = np.empty(2 * size, np.int32), np.empty(2 * size, np.int32)
    value, subsets = np.empty(2 * size), np.empty(size * (x.max_levels + 1), np.uint32)
    tree, search = Tree(predictor, left, value, subsets), allocate_search(x, size)
    node_count, offset = _split_nodes(x, classes, limits, rng, growth, search, tree)
    nodes = predictor[:node_count].copy(), left[:node_count].copy(), value[:node_count].copy()
    tree = Tree(nodes[0], nodes[1], nodes[2], subsets[:offset].copy())
    return tree, growth.sums[:node_count], growth.row_leaves


@compile_kernel
def draw_bootstrap_counts(row_indices: Integers, row_count: int, rng: Integers) -> Integers:
    """Return each row's count in a bootstrap sample of `row_indices`."""
    counts = np.zeros(row_count, np.intp)
    for _ in range(len(row_indices)):
        counts[u64(row_indices[u64(draw_integer(len(row_indices), rng))])] += 1
    return counts


@compile_inline
def _initialize_root(row_stats: Array, counts: Integers, growth: _Growth) -> None:
    cases, sums = growth.cases, growth.sums
    size, count, weight, total = u64(0), 0.0, 0.0, 0.0
    for row in range(u64(len(cases))):
        cases[row, COUNT] = row_count = counts[row] * row_stats[row, COUNT]
        cases[row, WEIGHT] = row_weight = counts[row] * row_stats[row, WEIGHT]
        cases[row, TOTAL] = row_total = counts[row] * row_stats[row, TOTAL]
        cases[row, 3] = 0.0
        growth.rows[0, size] = row
        size += u64(counts[row] > 0)
        count, weight, total = count + row_count, weight + row_weight, total + row_total
    sums[0, COUNT], sums[0, WEIGHT], sums[0, TOTAL] = count, weight, total
    push_node(growth.stack, 0, 0, 0, int(np.int64(size)), 0)


@compile_inline
def _split_nodes(
    x: RankedFeatures,
    classes: Classes | None,
    limits: Limits,
    rng: Integers,
    growth: _Growth,
    search: Search,
    tree: Tree,
) -> tuple[int, int]:
    """Split nodes until the stack is empty. Return the node count and used length of `subsets`."""
    rows, stack, subsets = growth.rows, growth.stack, tree.subsets
    top, node_count, offset = 1, 1, 0
    while top:
        top -= 1
        node, start, stop, depth = pop_node(stack, top)
        source, target = rows[depth & 1, start:stop], rows[1 - depth & 1, start:stop]
        sums, children = growth.sums[node], growth.sums[node_count : node_count + 2]
        mean, j, cut, above = sums[TOTAL] / sums[WEIGHT], LEAF, 0, 0
        if depth < limits.depth and sums[COUNT] >= limits.min_split and 0 < mean < 1:
            j, cut, above = find_best_split(
                x, growth.cases, classes, source, sums, children, limits, search, rng
            )
        if j == LEAF:
            tree.predictor[node], tree.left[node], tree.value[node] = LEAF, 0, mean
            for k in range(u64(len(source))):
                growth.row_leaves[source[k]] = node
            continue
        if x.is_factor[j]:
            tree.value[node], subsets[offset] = offset, cut
            for k in range(cut):
                subsets[offset + 1 + k] = search.left_levels[k]
            size = partition_by_levels(
                x.ranks[j], source, target, subsets, offset, growth.goes_left
            )
            offset += cut + 1
        else:
            tree.value[node] = _compute_midpoint(
                x.values[x.starts[j] + cut], x.values[x.starts[j] + above]
            )
            size = partition_by_threshold(x.ranks[j], source, target, cut)
        tree.predictor[node], tree.left[node] = j, node_count
        push_node(stack, top, node_count + 1, start + size, stop, depth + 1)
        push_node(stack, top + 1, node_count, start, start + size, depth + 1)
        top, node_count = top + 2, node_count + 2
    return node_count, offset


@compile_inline
def _compute_midpoint(low: float, high: float) -> float:
    middle = low / 2 + high / 2
    return middle if middle < high else low
