"""Concordance and the Cox slope of every weight vector. Importing this module imports numba."""

import numpy as np

from heldout import Array, Index, Mask
from heldout_plugins.compiled import compile_kernel

_MAX_ITERATIONS = 50


@compile_kernel
def count_ordered_pairs(
    case_weights: Array, weights: Array, rows: Index, ranks: Index, is_case: Mask, by_case: bool
) -> Array:
    """The weight of concordant pairs, and of all pairs. Weights have shape (rows, vectors).

    Each entry of `rows` is either added to a Fenwick tree at its rank, which starts from 1, or,
    as a case, compared with the entries added before it. The result has shape (2, rows, vectors)
    if `by_case`, and otherwise (2, 1, vectors).
    """
    vector_count, size = weights.shape[1], ranks.max() + 1
    tree = np.zeros((size, vector_count))
    sums = np.zeros((2, len(weights) if by_case else 1, vector_count))
    added, lower = np.zeros((2, vector_count))
    # The entries before the first case are added in linear time.
    first_case = np.argmax(is_case)
    for index in range(first_case):
        for vector in range(vector_count):
            tree[ranks[index], vector] += weights[rows[index], vector]
            added[vector] += weights[rows[index], vector]
    for node in range(1, size):
        parent = node + (node & -node)
        if parent < size:
            for vector in range(vector_count):
                tree[parent, vector] += tree[node, vector]
    for index in range(first_case, len(rows)):
        rank = ranks[index]
        if is_case[index]:
            lower[:] = 0
            for start in (rank - 1, rank):  # both sums give half credit for ties
                node = start
                while node > 0:
                    totals = tree[node]
                    for vector in range(vector_count):
                        lower[vector] += totals[vector]
                    node &= node - 1
            row_weights, target = case_weights[rows[index]], rows[index] if by_case else 0
            concordant, pairs = sums[0, target], sums[1, target]
            for vector in range(vector_count):
                concordant[vector] += row_weights[vector] * lower[vector] / 2
                pairs[vector] += row_weights[vector] * added[vector]
        else:
            row_weights = weights[rows[index]]
            for vector in range(vector_count):
                added[vector] += row_weights[vector]
            while rank < size:
                totals = tree[rank]
                for vector in range(vector_count):
                    totals[vector] += row_weights[vector]
                rank += rank & -rank
    return sums


@compile_kernel
def fit_cox_slopes(
    counts: Array, sampling: Array, x: Array, is_event: Mask, boundaries: Index, start: float
) -> Array:
    """The Cox coefficient of `x` for each vector of `counts`, shape (vectors, rows).

    The rows are sorted by stratum and then by decreasing time. `boundaries` is 2 for the last row
    of a stratum, 1 for the last row of a time, and otherwise 0. NaN without a finite maximum.
    """
    # Not `run_newton`: compiled code cannot call it, and this loop must not hold the GIL.
    slopes = np.full(len(counts), np.nan)
    for vector in range(len(counts)):
        slope, low, high = start, -np.inf, np.inf
        for _ in range(_MAX_ITERATIONS):
            score, information = _sum_efron_terms(
                counts[vector], sampling, x, is_event, boundaries, slope
            )
            if not information > 1e-9:
                break
            step = score / information
            if abs(step) < 1e-4:  # Newton's method leaves an error near the square of this
                slopes[vector] = slope + step
                break
            low, high = (slope, high) if score > 0 else (low, slope)
            slope += max(min(step, 5.0), -5.0)
            if not low < slope < high:
                slope = (low + high) / 2
    return slopes


@compile_kernel
def _sum_efron_terms(
    counts: Array, sampling: Array, x: Array, is_event: Mask, boundaries: Index, slope: float
) -> tuple[float, float]:
    """The score and the information. Counts are repeated rows, and so ties."""
    score = information = 0.0
    risk0 = risk1 = risk2 = tied0 = tied1 = tied2 = tied_weight = tied_count = 0.0
    for row in range(len(x)):
        if counts[row] > 0:
            weight = counts[row] * sampling[row]
            hazard = weight * np.exp(slope * x[row])
            moment1, moment2 = hazard * x[row], hazard * x[row] ** 2
            risk0, risk1, risk2 = risk0 + hazard, risk1 + moment1, risk2 + moment2
            if is_event[row]:
                tied0, tied1, tied2 = tied0 + hazard, tied1 + moment1, tied2 + moment2
                tied_weight += weight
                tied_count += max(np.rint(counts[row]), 1.0)
                score += weight * x[row]
        if boundaries[row] > 0 and tied_count > 0:
            for index in range(int(tied_count)):
                fraction = index / tied_count
                total = risk0 - fraction * tied0
                mean = (risk1 - fraction * tied1) / total
                score -= tied_weight / tied_count * mean
                variance = (risk2 - fraction * tied2) / total - mean**2
                information += tied_weight / tied_count * variance
            tied0 = tied1 = tied2 = tied_weight = tied_count = 0.0
        if boundaries[row] == 2:
            risk0 = risk1 = risk2 = 0.0
    return score, information
