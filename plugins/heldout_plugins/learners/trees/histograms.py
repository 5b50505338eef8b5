"""The histogram of a node's rows over the ranks of one predictor, without sorting.

Only the occupied bins are kept, consecutively and in the order of their ranks.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64 as u64

from heldout import Array
from heldout_plugins.compiled import (
    add_row,
    compile_inline,
    compile_kernel,
    copy_row,
    count_set_bits,
    count_trailing_zeros,
)
from heldout_plugins.learners.trees.nodes import Integers

# The columns of `cases` and of `Histogram.bins`. A fourth is padding, for vector instructions.
COUNT, WEIGHT, TOTAL = range(3)
# Consecutive additions to one bin wait for each other, so few bins are accumulated in four lanes.
_MAX_LANE_RANKS, _MIN_LANE_ROWS = 8, 64


class Histogram(NamedTuple):
    """The occupied bins and their ranks, followed by working memory."""

    bins: Array
    ranks: Integers
    row_ranks: Integers
    bits: Integers  # one for each rank; zero between calls
    words: Integers  # one bit for each word of `bits`; zero between calls
    offsets: Integers  # the number of set bits before each word of `bits`


@compile_kernel
def allocate_histogram(rank_count: int, row_count: int) -> Histogram:
    """Allocate for at most `rank_count` ranks and `row_count` rows, with one spare bin."""
    return Histogram(
        np.empty((max(rank_count + 1, 4 * _MAX_LANE_RANKS), 4)),
        np.empty(rank_count + 1, np.uint32),
        np.empty(row_count, np.uint32),
        np.zeros(rank_count // 64 + 1, np.uint64),
        np.zeros(rank_count // 4096 + 1, np.uint64),
        np.empty(rank_count // 64 + 1, np.uint32),
    )


@compile_inline
def fill_histogram(
    histogram: Histogram, ranks: Integers, rank_count: int, rows: Integers, cases: Array
) -> int:
    """Accumulate `cases[k]` by `ranks[rows[k]]`, and return the number of occupied bins."""
    bins = histogram.bins
    if rank_count > 2 * len(rows):
        return _fill_sparse_bins(histogram, ranks, rank_count, rows, cases)
    if rank_count <= _MAX_LANE_RANKS and len(rows) >= _MIN_LANE_ROWS:
        _clear_bins(bins, 4 * _MAX_LANE_RANKS)
        for k in range(u64(len(rows))):
            add_row(bins, ranks[rows[k]] + (k & u64(3)) * u64(_MAX_LANE_RANKS), cases, k)
        for index in range(_MAX_LANE_RANKS, 4 * _MAX_LANE_RANKS):
            add_row(bins, index % _MAX_LANE_RANKS, bins, index)
    else:
        _clear_bins(bins, rank_count)
        for k in range(u64(len(rows))):
            add_row(bins, ranks[rows[k]], cases, k)
    bin_count = u64(0)
    for rank in range(u64(rank_count)):
        is_occupied = u64(bins[rank, COUNT] > 0)
        histogram.ranks[bin_count] = rank
        copy_row(bins, bin_count, bins, rank)
        bin_count += is_occupied
    return int(np.int64(bin_count))


@compile_inline
def _clear_bins(bins: Array, bin_count: int) -> None:
    cells = bins.flat
    for index in range(u64(4 * bin_count)):
        cells[index] = 0.0


@compile_inline
def _fill_sparse_bins(
    histogram: Histogram, ranks: Integers, rank_count: int, rows: Integers, cases: Array
) -> int:
    """Mark the ranks in a bitmap. The index of a rank's bin is the number of set bits before it."""
    bits, row_ranks = histogram.bits, histogram.row_ranks[: len(rows)]
    for k in range(u64(len(rows))):
        row_ranks[k] = rank = u64(ranks[rows[k]])
        bits[rank >> u64(6)] |= u64(1) << (rank & u64(63))
    bin_count = _compute_offsets(histogram, rank_count, row_ranks)
    has_ties = bin_count < len(rows)
    if has_ties:
        _clear_bins(histogram.bins, bin_count)
    for k in range(u64(len(rows))):
        rank = u64(row_ranks[k])
        earlier = bits[rank >> u64(6)] & (u64(1) << (rank & u64(63))) - u64(1)
        index = histogram.offsets[rank >> u64(6)] + count_set_bits(earlier)
        histogram.ranks[index] = rank
        if has_ties:
            add_row(histogram.bins, index, cases, k)
        else:
            copy_row(histogram.bins, index, cases, k)
    if rank_count // 64 <= 4 * len(rows):
        for word in range(u64(rank_count // 64 + 1)):
            bits[word] = 0
    else:
        for k in range(u64(len(rows))):
            bits[u64(row_ranks[k]) >> u64(6)] = 0
    return bin_count


@compile_inline
def _compute_offsets(histogram: Histogram, rank_count: int, row_ranks: Integers) -> int:
    """Set `offsets` for the nonzero words of `bits`, and return the number of set bits."""
    bits, words, offsets, total = histogram.bits, histogram.words, histogram.offsets, u64(0)
    if rank_count // 64 <= 6 * len(row_ranks):
        for word in range(u64(rank_count // 64 + 1)):
            offsets[word] = total
            total += count_set_bits(bits[word])
        return int(np.int64(total))
    for k in range(u64(len(row_ranks))):  # a second level skips 4,096 absent ranks at a time
        rank = u64(row_ranks[k])
        words[rank >> u64(12)] |= u64(1) << (rank >> u64(6) & u64(63))
    for block in range(u64(rank_count // 4096 + 1)):
        mask, words[block] = words[block], 0
        while mask:
            word = block * u64(64) + count_trailing_zeros(mask)
            mask &= mask - u64(1)
            offsets[word] = total
            total += count_set_bits(bits[word])
    return int(np.int64(total))
