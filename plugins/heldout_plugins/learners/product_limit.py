"""The numba kernels for the cumulative incidence under two cause-specific hazards.

The risk is the sum of S(u-) dH1(u), where S = prod(1 - dH1 - dH2). Over a block of event times,
that sum and that product are polynomials in a row's two total hazards in the block. A row whose
totals are small crosses the block in one step, by the polynomials' leading terms. Blocks are
nested, so a row's cost grows with the logarithm of the number of times.
"""

from typing import NamedTuple

import numpy as np

from heldout import Array, Index
from heldout_plugins.compiled import compile_inline, compile_kernel

_MIN_BLOCK_SIZE, _BRANCHING = 64, 4
# The truncation error is below _MAX_BLOCK_HAZARD ** _TERM_COUNT / _TERM_COUNT!, which is 5e-16.
_TERM_COUNT, _MAX_BLOCK_HAZARD = 11, 0.2


class Blocks(NamedTuple):
    """The complete blocks of event times, from the smallest size to the largest.

    Attributes:
        starts: The index of the first block of each size.
        totals: The sum of each cause's baseline increments, shape (blocks, 2).
        coefficients: Entry (block, i, j) multiplies `event**i * competing**j`, a row's total
            hazards. It is a pair: for the survival, and for the risk divided by `event`.
    """

    starts: Index
    totals: Array
    coefficients: Array


def expand_blocks(hazards: Array) -> Blocks:
    """Compute the polynomials of baseline increments `hazards`, shape (2, times)."""
    sizes = _MIN_BLOCK_SIZE * _BRANCHING ** np.arange(16, dtype=np.int64)
    counts = hazards.shape[1] // sizes
    starts = np.cumulative_sum(counts, include_initial=True)
    totals = np.empty((starts[-1], 2))
    coefficients = np.zeros((starts[-1], _TERM_COUNT, _TERM_COUNT, 2))
    for size, start, count in zip(sizes[counts > 0], starts, counts, strict=False):
        increments = hazards[:, : count * size].reshape(2, count, size)
        sums = increments.sum(axis=2, keepdims=True)
        shares = np.ascontiguousarray(increments / np.where(sums > 0, sums, 1))
        totals[start : start + count] = sums[:, :, 0].T
        _multiply_factors(shares, coefficients[start : start + count])
    return Blocks(starts, totals, coefficients)


@compile_kernel
def _multiply_factors(shares: Array, coefficients: Array) -> None:
    """Fill `coefficients`, from each time's share of its block's totals: (2, blocks, times)."""
    for block in range(len(coefficients)):
        product = np.zeros((_TERM_COUNT + 1, _TERM_COUNT + 1))  # padded with a zero row and column
        product[1, 1] = 1.0
        for step in range(shares.shape[2]):
            event, competing = shares[0, block, step], shares[1, block, step]
            for i in range(_TERM_COUNT, 0, -1):
                for j in range(_TERM_COUNT + 1 - i, 0, -1):
                    coefficients[block, i - 1, j - 1, 1] += event * product[i, j]
                    product[i, j] -= event * product[i - 1, j] + competing * product[i, j - 1]
        for i in range(_TERM_COUNT):
            for j in range(_TERM_COUNT):
                coefficients[block, i, j, 0] = product[i + 1, j + 1]


@compile_kernel
def compute_competing_risks(
    hazards: Array, blocks: Blocks, ratios: Array, step_counts: Index
) -> Array:
    """Return each row's risk after its first `step_counts` times.

    `hazards` is (2, times) and `ratios` is (rows, 2). Increments whose sum exceeds 1 are rescaled
    to sum to 1, so that a curve stays monotone and within [0, 1].
    """
    risks = np.empty(len(ratios))
    for row in range(len(ratios)):
        risks[row] = _compute_risk(
            hazards, blocks, ratios[row, 0], ratios[row, 1], step_counts[row]
        )
    return risks


@compile_inline
def _compute_risk(
    hazards: Array, blocks: Blocks, event_ratio: float, competing_ratio: float, stop: int
) -> float:
    risk, survival, start = 0.0, 1.0, 0
    while start < stop and risk + survival != risk:  # the risk can rise by at most `survival`
        block, size = _find_largest_block(blocks, event_ratio, competing_ratio, start, stop)
        if block < 0:
            for step in range(start, min(start + size, stop)):
                event = event_ratio * hazards[0, step]
                total = event + competing_ratio * hazards[1, step]
                risk += survival * event / max(total, 1.0)
                survival *= max(1.0 - total, 0.0)
        else:
            event = event_ratio * blocks.totals[block, 0]
            competing = competing_ratio * blocks.totals[block, 1]
            block_survival, block_risk = _evaluate_polynomials(
                blocks.coefficients[block], event, competing
            )
            risk += survival * event * block_risk
            survival *= block_survival
        start += size
    return min(risk, 1.0)


@compile_inline
def _find_largest_block(
    blocks: Blocks, event_ratio: float, competing_ratio: float, start: int, stop: int
) -> tuple[int, int]:
    """Return the largest block at `start` that a row can cross in one step, or -1, and its size."""
    largest, level, size = (-1, _MIN_BLOCK_SIZE), 0, _MIN_BLOCK_SIZE
    while start & size - 1 == 0 and start + size <= stop:
        block = blocks.starts[level] + start // size
        total = event_ratio * blocks.totals[block, 0] + competing_ratio * blocks.totals[block, 1]
        if not total <= _MAX_BLOCK_HAZARD:
            break
        largest, level, size = (block, size), level + 1, size * _BRANCHING
    return largest


@compile_inline
def _evaluate_polynomials(
    coefficients: Array, event: float, competing: float
) -> tuple[float, float]:
    """Evaluate both polynomials of a block by Horner's rule."""
    survival = risk = 0.0
    for i in range(_TERM_COUNT - 1, -1, -1):
        survival_term = risk_term = 0.0
        for j in range(_TERM_COUNT - 1 - i, -1, -1):
            survival_term = survival_term * competing + coefficients[i, j, 0]
            risk_term = risk_term * competing + coefficients[i, j, 1]
        survival, risk = survival * event + survival_term, risk * event + risk_term
    return survival, risk
