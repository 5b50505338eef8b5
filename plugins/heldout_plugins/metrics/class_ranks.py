"""Rank statistics of several classes for every weight vector. Importing this imports numba.

Each kernel takes one fold's `rows`, sorted by the ascending probability of class `target`; `ends`,
the end index in `rows` of each run of tied probabilities; the `classes` of all rows; and `weights`,
shape (rows, vectors).
"""

import numpy as np

from heldout import Array, Index
from heldout_plugins.compiled import compile_kernel


@compile_kernel
def count_concordant_class_pairs(
    weights: Array, rows: Index, ends: Index, classes: Index, target: int, class_count: int
) -> Array:
    """The weight of the pairs in which `target` ranks above each class, (classes, vectors)."""
    vector_count, start = weights.shape[1], 0
    concordant, below = np.zeros((2, class_count, vector_count))
    tied_target = np.zeros(vector_count)
    for end in ends:
        has_target = False
        for row in rows[start:end]:
            has_target |= classes[row] == target
        # A run with the target is added in two halves, so that a tie gets half credit.
        fraction = 0.5 if has_target else 1.0
        for row in rows[start:end]:
            _add_scaled(below[classes[row]], weights[row], fraction)
        if has_target:
            tied_target[:] = 0
            for row in rows[start:end]:
                if classes[row] == target:
                    _add_scaled(tied_target, weights[row], 1.0)
            for other in range(class_count):
                for vector in range(vector_count):
                    concordant[other, vector] += tied_target[vector] * below[other, vector]
            for row in rows[start:end]:
                _add_scaled(below[classes[row]], weights[row], fraction)
        start = end
    return concordant


@compile_kernel
def compute_top_rank_probability(
    weights: Array,
    rows: Index,
    ends: Index,
    classes: Index,
    target: int,
    totals: Array,
    nodes: Array,
    node_weights: Array,
) -> Array:
    """The probability that `target` ranks first among one row of each class, shape (vectors,).

    Ties are broken by a uniform number t, given which the target's row ranks above another
    class's with probability (below + t * tied) / total. The product over classes is a polynomial
    in t, which Gauss-Legendre `nodes` on [0, 1] integrate exactly. `totals` is the fold's weight
    of each class, shape (classes, vectors).
    """
    class_count, vector_count = totals.shape
    below, tied = np.zeros((2, class_count, vector_count))
    probability, product = np.zeros((2, vector_count))
    scales, start = 1 / totals, 0
    for end in ends:
        target_count = 0
        for row in rows[start:end]:
            target_count += int(classes[row] == target)
        accumulator = tied if target_count else below
        for row in rows[start:end]:
            _add_scaled(accumulator[classes[row]], weights[row], 1.0)
        if target_count:
            is_tied = target_count < end - start
            for node in range(len(nodes) if is_tied else 1):
                product[:] = node_weights[node] if is_tied else 1.0
                for other in range(class_count):
                    below_share, tied_share = (0.0, 1.0) if other == target else (1.0, nodes[node])
                    for vector in range(vector_count):
                        product[vector] *= scales[other, vector] * (
                            below_share * below[other, vector] + tied_share * tied[other, vector]
                        )
                _add_scaled(probability, product, 1.0)
            for other in range(class_count):
                _add_scaled(below[other], tied[other], 1.0)
            tied[:] = 0
        start = end
    return probability


@compile_kernel
def _add_scaled(total: Array, values: Array, factor: float) -> None:
    for index in range(len(total)):
        total[index] += factor * values[index]
