"""The numba kernel that sends rows to a tree's leaves."""

from typing import Any

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from heldout import Array, Mask
from heldout_plugins.compiled import compile_inline, compile_kernel
from heldout_plugins.learners.trees.nodes import LEAF, Integers, Tree


@compile_kernel
def add_predictions(
    tree: Tree, columns: Array, is_factor: Mask, max_levels: int, vote: bool, out: Array
) -> None:
    """Add each row's leaf mean, or its leaf's vote, to `out`. `columns` is (predictors, rows)."""
    rows, stack = np.empty((2, len(out)), np.uint32), np.empty((len(tree.left) + 1, 4), np.int64)
    _descend(tree, columns, is_factor, vote, out, rows, stack, np.zeros(max_levels, np.uint8))


@compile_inline
def _descend(
    tree: Tree,
    columns: Array,
    is_factor: Mask,
    vote: bool,
    out: Array,
    rows: Integers,
    stack: Integers,
    goes_left: Integers,
) -> None:
    for row in range(u64(len(out))):
        rows[0, row] = row
    push_node(stack, 0, 0, 0, len(out), 0)
    top = 1
    while top:
        top -= 1
        node, start, stop, depth = pop_node(stack, top)
        source, target = rows[depth & 1, start:stop], rows[1 - depth & 1, start:stop]
        j, value = tree.predictor[node], tree.value[node]
        if j == LEAF:
            prediction = (np.sign(value - 0.5) + 1) / 2 if vote else value
            for k in range(u64(len(source))):
                out[source[k]] += prediction
        elif stop > start:
            if is_factor[j]:
                size = partition_by_levels(
                    columns[j], source, target, tree.subsets, int(value), goes_left
                )
            else:
                size = partition_by_threshold(columns[j], source, target, value)
            push_node(stack, top, tree.left[node] + 1, start + size, stop, depth + 1)
            push_node(stack, top + 1, tree.left[node], start, start + size, depth + 1)
            top += 2


@compile_inline
def push_node(stack: Integers, top: int, node: int, start: int, stop: int, depth: int) -> None:
    stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3] = node, start, stop, depth


@compile_inline
def pop_node(stack: Integers, top: int) -> tuple[int, int, int, int]:
    return stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3]


@compile_inline
def partition_by_threshold(
    values: NDArray[Any], source: Integers, target: Integers, threshold: float
) -> int:
    """Move the rows that go left to the front of `target` and the rest to its back.

    Each row is written at both indices and one index advances, which avoids a branch.
    """
    front, back = u64(0), u64(len(source) - 1)
    for k in range(u64(len(source))):
        row = source[k]
        target[front] = target[back] = row
        is_left = u64(values[row] <= threshold)
        front, back = front + is_left, back + is_left - u64(1)
    return int(np.int64(front))


@compile_inline
def partition_by_levels(
    levels: NDArray[Any],
    source: Integers,
    target: Integers,
    subsets: Integers,
    offset: int,
    goes_left: Integers,
) -> int:
    """As `partition_by_threshold`, for the levels listed in `subsets` at `offset`."""
    for k in range(subsets[offset]):
        goes_left[subsets[offset + 1 + k]] = 1
    front, back = u64(0), u64(len(source) - 1)
    for k in range(u64(len(source))):
        row = source[k]
        target[front] = target[back] = row
        is_left = u64(goes_left[np.uint32(levels[row])])
        front, back = front + is_left, back + is_left - u64(1)
    for k in range(subsets[offset]):
        goes_left[subsets[offset + 1 + k]] = 0
    return int(np.int64(front))
