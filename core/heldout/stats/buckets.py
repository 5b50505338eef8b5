"""Resamples of buckets of rows, which cost little however many rows there are.

A bucket is a cluster, or a random set of independent rows or clusters. A statistic of many rows is
close to a sum over them, and so over any random partition of them. Resampling the parts then gives
it the variance and the skewness that resampling the rows would.
"""

from functools import cached_property
from typing import NoReturn

import numpy as np
import scipy

from heldout.arrays import Array, Index
from heldout.stats.weights import Weights

_MAX_PROJECTION_SIZE = 2**12
_MAX_DENSE_CELLS = 2**23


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
        if shape[0] > _MAX_PROJECTION_SIZE:
            raise RowCountsNeeded
        entry_counts, values = np.diff(matrix.indptr), matrix.data
        if self.sampling is not None:
            values = values * self.sampling.repeat(entry_counts)
        buckets = self.buckets.repeat(entry_counts)
        if shape[0] * shape[1] > _MAX_DENSE_CELLS:
            totals = scipy.sparse.csr_array((values, (matrix.indices, buckets)), shape)
            return np.asarray(totals @ self.bucket_counts)
        cells = matrix.indices * shape[1] + buckets
        return np.bincount(cells, values, shape[0] * shape[1]).reshape(shape) @ self.bucket_counts

    def _multiply(self, values: Array) -> Array:
        if values.ndim != 1:
            raise RowCountsNeeded
        return self._sum_counts(values if self.sampling is None else values * self.sampling)

    def _sum_counts(self, values: Array | None) -> Array:
        return np.bincount(self.buckets, values, len(self.bucket_counts)) @ self.bucket_counts


class CensoredBucketWeights(Weights):
    """Bucket counts times censoring weights that are estimated again in each vector.

    A sum is multiplied by its relative change under the counts alone, and by that under the new
    censoring weights alone. That is exact to first order, and keeps the sum's sign.
    """

    _source: BucketWeights
    _scales: Array  # each row's observed censoring weight times its sampling weight
    _by_bucket: BucketWeights
    _by_step: BucketWeights

    def __init__(self, source: BucketWeights, factors: Array, ratios: Array, steps: Index) -> None:
        """In vector v, the censoring weight of row i is `factors[i] * ratios[steps[i], v]`."""
        scales = factors if source.sampling is None else factors * source.sampling
        vars(self).update(
            sampling=source.sampling,
            # A new object, so that caching this one on `source` makes no reference cycle.
            _source=BucketWeights(source.bucket_counts, source.buckets, source.sampling),
            _scales=scales,
            _by_bucket=BucketWeights(source.bucket_counts, source.buckets, scales),
            _by_step=BucketWeights(ratios, steps, scales),
            _cache={},
        )

    def __len__(self) -> int:
        return len(self._source)

    @property
    def unadjusted(self) -> Weights:
        return self._source

    @property
    def counts(self) -> NoReturn:
        raise RowCountsNeeded

    @cached_property
    def n(self) -> Array:
        return self._source.n

    @cached_property
    def total(self) -> Array:
        return self._multiply(np.ones(len(self._scales)))

    def project(self, matrix: scipy.sparse.csc_array) -> Array:
        if (matrix.data < 0).any():
            raise RowCountsNeeded
        observed = np.maximum(matrix @ self._scales, 1e-300)[:, None]
        ratios: Array = self._by_step.project(matrix) / observed
        return self._by_bucket.project(matrix) * ratios

    def _multiply(self, values: Array) -> Array:
        values = values.astype(np.float64, copy=False)
        if (values < 0).any():
            return self._multiply(values.clip(min=0)) - self._multiply(-values.clip(max=0))
        by_bucket, by_step = self._by_bucket._multiply(values), self._by_step._multiply(values)
        return by_bucket * (by_step / max(float(values @ self._scales), 1e-300))
