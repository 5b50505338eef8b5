"""Numba kernels for the Aalen-Johansen estimate from the training rows that share a row's leaves.

The leaves' rows are pooled, each leaf with a total weight of 1, and one curve is estimated. A mean
of the leaves' own curves would be too low: splits isolate rows that are censored early, and
their curves stay flat. For a single tree the two are the same.

An *exit* is a distinct pair of time and status. Exits are sorted by time, with censoring last.
"""

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from heldout import Array, Index
from heldout_plugins.compiled import (
    compile_inline,
    compile_kernel,
    count_trailing_zeros,
    prefetch_row,
)
from heldout_plugins.learners.trees.nodes import LeafEvents


@compile_kernel
def tabulate_leaves(leaves: Index, leaf_count: int, exits: Index, weights: Array) -> LeafEvents:
    """Sum the weights of each exit in each leaf. The rows must be sorted by exit."""
    starts, latest = np.zeros(leaf_count + 1, np.intp), np.full(leaf_count, -1)
    totals, positions = np.zeros(leaf_count), np.empty(len(leaves), np.intp)
    for row, leaf in enumerate(leaves):
        starts[leaf + 1] += exits[row] != latest[leaf]
        positions[row], latest[leaf] = starts[leaf + 1] - 1, exits[row]
        totals[leaf] += weights[row]
    starts = starts.cumsum()
    leaf_exits, shares = np.empty(starts[-1], np.uint32), np.zeros(starts[-1])
    for row, leaf in enumerate(leaves):
        leaf_exits[starts[leaf] + positions[row]] = exits[row]
        shares[starts[leaf] + positions[row]] += weights[row] / totals[leaf]
    return LeafEvents(starts, leaf_exits, shares.astype(np.float32))


@compile_kernel
def compute_pooled_risks(
    events: LeafEvents, status: NDArray[np.uint8], leaves: NDArray[np.uint32], exit_counts: Index
) -> Array:
    """Return each row's risk after its first `exit_counts` exits.

    `leaves` is (rows, trees) and `status` has one entry for each exit. Consecutive rows with the
    same leaves share one curve.
    """
    risks, weights = np.empty(len(leaves)), np.zeros(len(status))
    bits = np.zeros(len(status) // 64 + 1, np.uint64)
    exits, curve = np.empty(len(status), np.uint32), np.zeros(len(status) + 1)
    at_risk, size = np.empty(len(status)), 0
    for row in range(len(leaves)):
        if row == 0 or (leaves[row] != leaves[row - 1]).any():
            size = _pool_leaves(events, leaves[row], weights, bits, exits)
            _estimate_curve(exits[:size], status, weights, at_risk, curve)
        risks[row] = min(curve[np.searchsorted(exits[:size], exit_counts[row])], 1.0)
    return risks


@compile_inline
def _pool_leaves(
    events: LeafEvents,
    leaves: NDArray[np.uint32],
    weights: Array,
    bits: NDArray[np.uint64],
    exits: NDArray[np.uint32],
) -> int:
    """Add the leaves' shares to `weights`, list their `exits` in order, and return the count."""
    for leaf in leaves:  # a large forest's leaves are not in cache
        prefetch_row(events.exits, events.starts[leaf])
        prefetch_row(events.shares, events.starts[leaf])
    for leaf in leaves:
        for entry in range(u64(events.starts[leaf]), u64(events.starts[leaf + u64(1)])):
            index = u64(events.exits[entry])
            weights[index] += events.shares[entry]
            bits[index >> u64(6)] |= u64(1) << (index & u64(63))
    size = u64(0)
    for word in range(u64(len(bits))):
        mask, bits[word] = bits[word], 0
        while mask:
            exits[size] = word * u64(64) + count_trailing_zeros(mask)
            mask &= mask - u64(1)
            size += u64(1)
    return int(np.int64(size))


@compile_inline
def _estimate_curve(
    exits: NDArray[np.uint32],
    status: NDArray[np.uint8],
    weights: Array,
    at_risk: Array,
    curve: Array,
) -> None:
    """Write the risk after `exits[k]` to `curve[k + 1]`, and clear `weights`."""
    total = 0.0
    for k in range(len(exits) - 1, -1, -1):
        total += weights[exits[u64(k)]]
        at_risk[u64(k)] = total
    risk, survival = 0.0, 1.0
    for k in range(u64(len(exits))):
        index = exits[k]
        hazard, weights[index] = weights[index] / at_risk[k] * min(status[index], 1), 0.0
        risk += survival * hazard * (status[index] & 1)
        survival *= 1 - hazard
        curve[k + u64(1)] = risk
