"""Case-weight vectors for the observed sample or for a block of resamples."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, Concatenate, Self, cast

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Index
from heldout.stats.quantiles import compute_weighted_quantiles

_ABSENT = object()


@attrs.frozen(eq=False, slots=False)
class Memoized:
    """A base class with a per-instance cache, through which metrics share computations."""

    _cache: dict[tuple[Hashable, ...], Any] = attrs.field(factory=dict, init=False, repr=False)

    def compute_once[**P, T](
        self,
        function: Callable[Concatenate[Self, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Call `function(self, *args, **kwargs)` once and cache the result on this object.

        Metrics that score the same predictions receive the same `rows` object and, for each block
        of resamples, the same `weights` object. The cache key is the function and its arguments,
        so the first metric to make a call computes the result and the others reuse it.

        Use `rows.compute_once(function)` for work that is independent of the weights, such as a
        sort, which all blocks then share. Use `weights.compute_once(function, rows)` for work
        that depends on them, such as a confusion matrix, which is shared within one block.

        Args:
            function: A pure function whose first parameter is this object. Define it at module
                level: a lambda or closure created in each call is a new key and is never reused.
            *args: Further hashable arguments. Arrays are not hashable; pass `rows` instead.
            **kwargs: Further hashable keyword arguments.

        Returns:
            The cached result itself, not a copy. Do not modify it.

        Raises:
            TypeError: If an argument is not hashable.
        """
        key = (function, *args, *kwargs.items())
        # Each access is atomic, since another thread may clear the cache.
        if (value := self._cache.get(key, _ABSENT)) is _ABSENT:
            value = self._cache.setdefault(key, function(self, *args, **kwargs))
        return cast(T, value)

    def clear_cache(self) -> None:
        """Release the results cached by `compute_once`."""
        self._cache.clear()


def _to_column_major(counts: Any) -> Array:
    """Convert to Fortran order, in which the counts of one data row are contiguous."""
    return np.asfortranarray(counts, np.float64)


@attrs.frozen(eq=False, slots=False)
class Weights(Memoized):
    """Weight vectors over the same rows. `len` gives the number of vectors.

    Attributes:
        counts: The multiplicity of each row in each vector, shape (vectors, rows).
        sampling: Sampling weights with mean one, shape (rows,), or None.
    """

    counts: Array = attrs.field(converter=_to_column_major)
    sampling: Array | None = None

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def unadjusted(self) -> Weights:
        """The same vectors without the censoring weights of a time-to-event outcome."""
        return self

    @cached_property
    def matrix(self) -> Array:
        """Counts times sampling weights, shape (vectors, rows)."""
        return self.counts if self.sampling is None else self.counts * self.sampling

    @cached_property
    def n(self) -> Array:
        """The row count including repeats, shape (vectors,)."""
        return self.counts @ np.ones(self.counts.shape[1])

    @cached_property
    def total(self) -> Array:
        """The sum of the weights, shape (vectors,)."""
        return self.n if self.sampling is None else self.counts @ self.sampling

    def take(self, rows: Index) -> Weights:
        """Select rows.

        Args:
            rows: Row indices, shape (selected,).

        Returns:
            Weights with counts of shape (vectors, selected). Sampling weights are not rescaled.
        """
        sampling = None if self.sampling is None else self.sampling[rows]
        return Weights(self.counts.T.take(rows, axis=0).T, sampling)

    def sum(self, values: Array) -> Array:
        """Compute weighted sums.

        Args:
            values: Shape (rows,). A row with zero weight is ignored, even if infinite or NaN.

        Returns:
            The sums, shape (vectors,).
        """
        with np.errstate(invalid="ignore"):
            sums = self._multiply(np.asarray(values))
        if np.isfinite(sums).all():
            return sums
        finite = np.isfinite(values)
        nonfinite_sums = np.where(self.matrix[:, ~finite] > 0, values[~finite], 0.0).sum(axis=1)
        return cast(Array, self.matrix @ np.where(finite, values, 0.0) + nonfinite_sums)

    def project(self, matrix: scipy.sparse.csc_array) -> Array:
        """Compute many weighted sums at once.

        Args:
            matrix: The values of each sum, shape (sums, rows).

        Returns:
            The sums, shape (sums, vectors).
        """
        return np.asarray(matrix @ self.matrix.T)

    def index_counts(self, rows: Index) -> tuple[Array, Index]:
        """Locate the counts of some rows, for a compiled loop over them.

        Args:
            rows: Row indices.

        Returns:
            A C-ordered table with a column for each vector, and the index in it of each of `rows`.
        """
        return self.counts.T, rows

    def mean(self, values: Array) -> Array:
        """Compute weighted means.

        Args:
            values: Shape (rows,). A row with zero weight is ignored, even if infinite or NaN.

        Returns:
            The means, shape (vectors,). NaN for a vector whose total weight is zero.
        """
        return self.sum(values) / self.total

    def variance(self, values: Array) -> Array:
        """Compute weighted variances with the correction n / (n - 1).

        Args:
            values: Shape (rows,).

        Returns:
            The variances, shape (vectors,). NaN where `n` is at most 1.
        """
        centred = values - np.median(values[:: len(values) // 64 + 1])
        mean_square = self.mean(centred**2)
        variance = mean_square - self.mean(centred) ** 2
        variance[variance < 1e-13 * mean_square] = (
            0.0  # rounding error, if the values are all equal
        )
        return np.where(self.n > 1, variance * self.n / np.maximum(self.n - 1, 1e-12), np.nan)

    def quantiles(self, values: Array, q: Array) -> Array:
        """Compute weighted quantiles of Hyndman and Fan's type 7, the default in NumPy and R.

        Args:
            values: Shape (rows,) or (vectors, rows).
            q: Quantile levels in [0, 1], shape (levels,).

        Returns:
            The quantiles, shape (vectors, levels). NaN where `n` is zero.
        """
        return compute_weighted_quantiles(values, self.matrix, q, row_counts=self.n)

    def _multiply(self, values: Array) -> Array:
        return self.matrix @ values
