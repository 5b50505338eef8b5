"""Matrix products computed in blocks of rows for cache locality."""

import numpy as np

from heldout.arrays import Array, Index
from heldout.threads import MIN_CELLS_PER_THREAD, map_in_threads

_BLOCK_ROW_COUNT = 2048
# Sums are grouped by task whatever the number of threads, so their rounding is always the same.
_BLOCKS_PER_TASK = 4
# With fewer classes, or more terms for each, Gram matrices are faster than products of pairs.
_MIN_PAIRED_CLASSES, _MAX_PAIRED_TERMS_PER_CLASS = 4, 10
_PAIRED_BLOCK_ROW_COUNT, _CLASS_PAIRS_PER_TASK = 256, 320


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
        if len(weights) and weights[0] == weights[-1] and (weights == weights[0]).all():
            columns = columns.astype(np.float64, copy=False)
            return np.asarray(weights[0] * (columns.T @ columns))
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
    class_count, term_count = len(p), columns.shape[1]
    blocks = np.empty((class_count, term_count) * 2)
    if class_count >= max(_MIN_PAIRED_CLASSES, term_count / _MAX_PAIRED_TERMS_PER_CLASS):
        _fill_from_pairs(blocks, p, weighted, columns)
    else:
        for k in range(class_count):
            blocks[k, :, k] = compute_weighted_gram(columns, weighted[k] * (1 - p[k]))
            for m in range(k):
                gram = compute_weighted_gram(columns, weighted[k] * p[m])
                blocks[k, :, m] = blocks[m, :, k] = -gram
    return blocks.reshape((class_count * term_count,) * 2)


def _fill_from_pairs(blocks: Array, p: Array, weighted: Array, columns: Array) -> None:
    """Multiply the rows' covariances of pairs of classes by their products of pairs of terms."""
    term_count = columns.shape[1]
    first, second = np.tril_indices(term_count)
    pair_indices = np.empty((term_count, term_count), np.intp)
    pair_indices[first, second] = pair_indices[second, first] = np.arange(len(first))

    def fill_blocks(class_pairs: Index) -> None:
        k, m = class_pairs
        totals, is_diagonal = np.zeros((len(k), len(first))), k == m
        for start in range(0, len(columns), _PAIRED_BLOCK_ROW_COUNT):
            rows = slice(start, start + _PAIRED_BLOCK_ROW_COUNT)
            terms, covariances = np.ascontiguousarray(columns[rows].T), p[m, rows]
            covariances[is_diagonal] -= 1
            covariances *= weighted[k, rows]
            products = terms[first]
            products *= terms[second]
            totals -= covariances @ products.T
        blocks[k, :, m] = blocks[m, :, k] = totals[:, pair_indices]

    class_pairs = np.array(np.tril_indices(len(p)))
    tasks = np.array_split(class_pairs, -(-class_pairs.shape[1] // _CLASS_PAIRS_PER_TASK), axis=1)
    map_in_threads(fill_blocks, tasks, len(tasks))


def _split_rows(matrix: Array) -> list[slice]:
    return [slice(row, row + _BLOCK_ROW_COUNT) for row in range(0, len(matrix), _BLOCK_ROW_COUNT)]


def _split_tasks(matrix: Array) -> list[list[slice]]:
    blocks = _split_rows(matrix)
    return [blocks[k : k + _BLOCKS_PER_TASK] for k in range(0, len(blocks), _BLOCKS_PER_TASK)]
