"""The shareable form of a baseline hazard.

An increment is 1 / (the sum of the hazard ratios at risk), so two consecutive ones give one row's
hazard ratio, and hence its predictors. A sum of five increments could still be solved for a few
discrete predictors in double precision, so the sums are also rounded. The steps keep their order,
on which competing risks depend.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from heldout import Array, Index

MIN_EVENT_COUNT = 5
# Limits of the rounding error, as proportions of one event's increment.
_ROUNDING, _SPARSE_ROUNDING = 0.01, 0.25


class _Interval(NamedTuple):
    """The steps in (low, high], in blocks of five events or more unless it `is_sparse`."""

    low: float
    high: float
    blocks: list[Index]
    is_sparse: bool


def pool_increments(
    times: Array, increments: Array, event_counts: Array, horizons: Sequence[float]
) -> Array:
    """Give all the events of a block the same increment.

    The cumulative hazard is exact at the earliest horizon, and at any other that is five events or
    more after the one before. Fewer events than that after the last horizon get 0.
    """
    cumulative, pooled, previous = np.cumsum(increments), np.zeros(len(times)), 0.0
    for low, high, blocks, is_sparse in _split_intervals(times, event_counts, horizons):
        if is_sparse and high == np.inf:
            break
        has_exact_end = low == -np.inf or not (is_sparse or high == np.inf)
        rounding = _SPARSE_ROUNDING if is_sparse else _ROUNDING
        for block in blocks:
            total, counts = cumulative[block[-1]], event_counts[block]
            if not (has_exact_end and block is blocks[-1]):
                total = _round_down(total, rounding * increments[block].sum() / counts.sum())
            pooled[block] = max(total - previous, 0) / counts.sum() * counts
            previous = max(total, previous)
    return pooled


def pool_times(times: Array, event_counts: Array, horizons: Sequence[float]) -> Array:
    """Space the times of each block evenly. A block of one time, with five events, keeps it."""
    pooled = times.copy()
    for low, high, blocks, is_sparse in _split_intervals(times, event_counts, horizons):
        edges = [max(low, 0), *((times[b[0] - 1] + times[b[0]]) / 2 for b in blocks[1:])]
        edges.append(high if high < np.inf else 2 * times[blocks[-1]].mean() - edges[-1])
        for block, (start, stop) in zip(blocks, itertools.pairwise(edges), strict=True):
            if len(block) > 1 or is_sparse:
                pooled[block] = start + (stop - start) * (np.arange(len(block)) + 0.5) / len(block)
    return pooled


def _split_intervals(
    times: Array, event_counts: Array, horizons: Sequence[float]
) -> Iterator[_Interval]:
    """Yield each interval between horizons that has events. A remainder joins the last block."""
    for low, high in itertools.pairwise([-np.inf, *sorted(horizons), np.inf]):
        indices = np.flatnonzero((times > low) & (times <= high) & (event_counts > 0))
        total = float(event_counts[indices].sum())
        blocks, start, count, remaining = [], 0, 0.0, total
        for stop, added in enumerate(event_counts[indices].tolist(), start=1):
            count, remaining = count + added, remaining - added
            if min(count, remaining) >= MIN_EVENT_COUNT or stop == len(indices):
                blocks.append(indices[start:stop])
                start, count = stop, 0.0
        if blocks:
            yield _Interval(low, high, blocks, total < MIN_EVENT_COUNT)


def _round_down(value: float, max_error: float) -> float:
    unit = 10 ** np.floor(np.log10(max(max_error, np.spacing(value))))
    return float(np.floor(value / unit) * unit)
