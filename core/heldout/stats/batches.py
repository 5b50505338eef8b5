"""Batches of small problems. An array operation on a batch costs little more than on one."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from heldout.arrays import Array

_MAX_BATCH_ROWS = 2**15


def split_batches[T](
    items: Iterable[T], count_rows: Callable[[T], int], max_rows: int = _MAX_BATCH_ROWS
) -> Iterator[list[T]]:
    """Yield consecutive items, lazily. A batch ends with the item that reaches `max_rows`."""
    batch, row_count = [], 0
    for item in items:
        batch.append(item)
        if (row_count := row_count + count_rows(item)) >= max_rows:
            yield batch
            batch, row_count = [], 0
    if batch:
        yield batch


def stack_padded(vectors: Sequence[Array]) -> Array:
    """Stack `vectors` as the rows of a matrix, each padded with zeros to the greatest length."""
    stacked = np.zeros((len(vectors), max(map(len, vectors))))
    for row, vector in zip(stacked, vectors, strict=True):
        row[: len(vector)] = vector
    return stacked


def compute_stacked_products(left: Array, weights: Array, right: Array) -> Array:
    """Compute X'WZ for stacks of shapes (..., rows, k), (..., rows) and (..., rows, m)."""
    return np.asarray((left.mT * weights[..., None, :]) @ right)
