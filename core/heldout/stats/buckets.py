"""Resamples of random buckets of rows, which cost little however many rows there are.

A statistic of many rows is close to a sum over them, and so over any random partition of them.
Resampling the parts then gives it the variance and the skewness that resampling the rows would.
"""

from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from heldout.arrays import Array, Index
from heldout.stats.weights import Weights

if TYPE_CHECKING:
    import scipy

_MAX_PROJECTION_CELLS = 2**23


class RowCountsNeeded(BaseException):
    """A metric asked for a matrix of vectors by rows, so it must be given smaller blocks.

    It is no `Exception`, so that a metric's own error handling does not intercept it.
    """


class BucketWeights(Weights):
    """A block in which the rows of a bucket share a count. It is too large to have `counts`."""

    bucket_counts: Array  # shape (buckets, vectors)
    buckets: Index  # each row's bucket

    def __init__(self, bucket_counts: Array, buckets: Index, sampling: Array | None) -> None:
        vars(self).update(
            bucket_counts=bucket_counts, buckets=buckets, sampling=sampling, _cache={}
        )

    def __len__(self) -> int:
        return int(self.bucket_counts.shape[1])

    @property
    def counts(self) -> NoReturn:
        raise RowCountsNeeded

    @cached_property
    def n(self) -> Array:
        return self._sum_counts(None)

    @cached_property
    def total(self) -> Array:
        return self.n if self.sampling is None else self._sum_counts(self.sampling)

    def expand(self, vectors: slice) -> Weights:
        """Return a few of the vectors, with a count for each row."""
        counts = np.ascontiguousarray(self.bucket_counts[:, vectors])
        return Weights(counts.take(self.buckets, axis=0).T, self.sampling)

    def take(self, rows: Index) -> Weights:
        sampling = None if self.sampling is None else self.sampling[rows]
        return BucketWeights(self.bucket_counts, self.buckets[rows], sampling)

    def index_counts(self, rows: Index) -> tuple[Array, Index]:
        return self.bucket_counts, self.buckets[rows]

    def project(self, matrix: scipy.sparse.csc_array) -> Array:
        shape = matrix.shape[0], len(self.bucket_counts)
        if shape[0] * shape[1] > _MAX_PROJECTION_CELLS:
            raise RowCountsNeeded
        entry_counts, values = np.diff(matrix.indptr), matrix.data
        if self.sampling is not None:
            values = values * self.sampling.repeat(entry_counts)
        cells = matrix.indices * shape[1] + self.buckets.repeat(entry_counts)
        return np.bincount(cells, values, shape[0] * shape[1]).reshape(shape) @ self.bucket_counts

    def _multiply(self, values: Array) -> Array:
        if values.ndim != 1:
            raise RowCountsNeeded
        return self._sum_counts(values if self.sampling is None else values * self.sampling)

    def _sum_counts(self, values: Array | None) -> Array:
        return np.bincount(self.buckets, values, len(self.bucket_counts)) @ self.bucket_counts
