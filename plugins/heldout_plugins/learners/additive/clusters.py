"""What correlation within clusters, such as a person's visits, does to a penalised fit."""

import numpy as np
import scipy

from heldout import Array, Sample

_MAX_CORRELATION = 0.99


class Clusters:
    """A working model in which the scores of two rows of a cluster have one correlation.

    As in `Sample.repeated`, the copies of a row in a resample belong to one cluster.
    """

    def __init__(self, sample: Sample) -> None:
        self._weights = sample.case_weights
        cells = np.sqrt(sample.counts), (sample.units, np.arange(len(sample)))
        self._membership = scipy.sparse.csr_array(cells)
        self._pair_weight = self._sum_pair_products(np.sqrt(self._weights))

    def correlate_columns(self, columns: Array, scores: Array) -> Array:
        """Multiply `columns` by the rows' correlation matrix, as estimated from `scores`.

        `scores` are divided by the square root of each row's weighted information.
        """
        covariance = self._sum_pair_products(scores) / self._pair_weight
        variance = max(float(scores @ scores / self._weights.sum()), 1e-300)
        correlation = np.clip(covariance / variance, 0, _MAX_CORRELATION)
        totals = self._membership.T @ (self._membership @ columns)
        return np.asarray(columns + correlation * (totals - columns))

    def _sum_pair_products(self, values: Array) -> float:
        totals = self._membership @ values
        return float(totals @ totals - values @ values)
