"""Matrix products computed in blocks of 2,048 rows for cache locality."""

import numpy as np

from heldout.arrays import Array
from heldout.threads import MIN_CELLS_PER_THREAD, map_in_threads

_BLOCK_ROW_COUNT = 2048
# Sums are grouped by task whatever the number of threads, so their rounding is always the same.
_BLOCKS_PER_TASK = 4


def compute_weighted_gram(columns: Array, weights: Array) -> Array:
    """Compute the weighted Gram matrix X'WX.

    Args:
        columns: X, shape (rows, k).
        weights: The non-negative diagonal of W, shape (rows,).

    Returns:
        A symmetric matrix, shape (k, k).
    """
    if len(columns) <= _BLOCK_ROW_COUNT:
        # BLAS computes only one triangle of the product of a matrix with its transpose.
        scaled = columns.T * np.sqrt(weights)
        return np.asarray(scaled @ scaled.T)

    def sum_blocks(blocks: list[slice]) -> Array:
        total = np.zeros((columns.shape[1],) * 2)
        for rows in blocks:
            total += compute_weighted_gram(columns[rows], weights[rows])
        return total

    totals = map_in_threads(sum_blocks, _split_tasks(columns), columns.size // MIN_CELLS_PER_THREAD)
    return sum(totals[1:], totals[0])


def compute_weighted_product(wide: Array, weights: Array, narrow: Array) -> Array:
    """Compute the weighted cross product X'WZ.

    Args:
        wide: X, shape (rows, k).
        weights: The diagonal of W, of any sign, shape (rows,).
        narrow: Z, shape (rows, m). The weights multiply Z, so m <= k is the faster order.

    Returns:
        The product, shape (k, m).
    """
    total = np.zeros((wide.shape[1], narrow.shape[1]))
    for rows in _split_rows(wide):
        total += wide[rows].T @ (narrow[rows] * weights[rows, None])
    return total


def compute_row_products(left: Array, middle: Array, right: Array) -> Array:
    """Compute the diagonal of XMZ' without forming the full product.

    Args:
        left: X, shape (rows, k).
        middle: M, shape (k, m).
        right: Z, shape (rows, m).

    Returns:
        The diagonal, shape (rows,).
    """
    diagonal = np.empty(len(left))

    def fill_blocks(blocks: list[slice]) -> None:
        for rows in blocks:
            diagonal[rows] = np.einsum("cr,rc->r", middle.T @ left[rows].T, right[rows])

    map_in_threads(fill_blocks, _split_tasks(left), left.size // MIN_CELLS_PER_THREAD)
    return diagonal


def compute_softmax_information(p: Array, weights: Array, columns: Array | None = None) -> Array:
    """Compute the Hessian of a multinomial log loss, in which each class has its own coefficients.

    Args:
        p: The probabilities, shape (classes, rows). A reference class is left out.
        weights: The case weights, shape (rows,).
        columns: The design matrix, shape (rows, k). By default, only an intercept.

    Returns:
        A symmetric matrix of one (k, k) block for each pair of classes.
    """
    weighted = weights * p
    if columns is None:
        return np.asarray(np.diag(weighted.sum(axis=1)) - weighted @ p.T)
    blocks = np.empty((len(p), columns.shape[1]) * 2)
    for k in range(len(p)):
        blocks[k, :, k] = compute_weighted_gram(columns, weighted[k] * (1 - p[k]))
        for m in range(k):
            blocks[k, :, m] = blocks[m, :, k] = -compute_weighted_gram(columns, weighted[k] * p[m])
    return blocks.reshape((len(p) * columns.shape[1],) * 2)


def _split_rows(matrix: Array) -> list[slice]:
    return [slice(row, row + _BLOCK_ROW_COUNT) for row in range(0, len(matrix), _BLOCK_ROW_COUNT)]


def _split_tasks(matrix: Array) -> list[list[slice]]:
    blocks = _split_rows(matrix)
    return [blocks[k : k + _BLOCKS_PER_TASK] for k in range(0, len(blocks), _BLOCKS_PER_TASK)]
