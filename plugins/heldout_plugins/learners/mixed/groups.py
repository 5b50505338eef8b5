"""The groups of a random intercept, and what a fit estimates of them."""

from typing import Any, NamedTuple, Self

import attrs
import numpy as np
import scipy

from heldout import Array, Index, Sample


@attrs.frozen(eq=False)
class Groups:
    """The groups that occur in some training rows.

    Attributes:
        labels: Their labels.
        codes: Each row's index in `labels`.
        copies: How many times a resample of clusters holds each group. A copy is another group.
        counts: How many times each copy of its group holds the row.
    """

    labels: tuple[Any, ...]
    codes: Index
    copies: Array
    counts: Array
    _indicators: Any

    @classmethod
    def from_sample(cls, sample: Sample, name: str) -> Self:
        x, rows = sample.x.select([name]), np.arange(len(sample))
        values, first, codes = np.unique(x.values[:, 0], return_index=True, return_inverse=True)
        copies = np.ones(len(values))
        if sample.cluster is not None and all(
            (each == each[first][codes]).all() for each in (sample.cluster, sample.counts)
        ):
            copies = sample.counts[first].astype(np.float64)
        counts = sample.counts / copies[codes]
        indicators = scipy.sparse.csr_array((counts, (codes, rows)))
        return cls(tuple(map(x.columns[0].get_label, values)), codes, copies, counts, indicators)

    @property
    def sizes(self) -> Array:
        """The number of rows in one copy of each group."""
        return self.sum_rows(np.ones(len(self.codes)))

    def sum_rows(self, values: Array) -> Array:
        """Sum the first axis of `values` over one copy of each group."""
        return np.asarray(self._indicators @ values)

    def compute_means(self, columns: Array) -> Array:
        return self.sum_rows(columns) / self.sizes[:, None]

    def merge_clusters(self, sample: Sample) -> Index | None:
        """Return the independent unit of each group, or None if its model-based errors hold.

        Groups that share a cluster are one unit. The errors hold if no two rows share a cluster
        unless they share a group, and every cluster is a single row or a whole group.
        """
        units, count = sample.units, len(self.labels)
        cluster_count = int(units.max()) + 1
        size = count + cluster_count
        edges = scipy.sparse.coo_array(
            (np.ones(len(units)), (self.codes, count + units)), (size, size)
        )
        unit_count, codes = scipy.sparse.csgraph.connected_components(edges, directed=False)
        is_modelled = unit_count == count and cluster_count in (count, len(units))
        return None if is_modelled else codes[:count].astype(np.intp)


class Solution(NamedTuple):
    """A fit with k coefficients and g groups.

    Attributes:
        covariance: That of the coefficients, from the model.
        influences: Each group's part of the coefficients' error, shape (g, k).
        group_variance: The variance of the random intercept.
        residual_variance: That within groups, for a continuous outcome.
        effects: The posterior mode of each group's intercept.
        effect_variances: Their posterior variances, given the coefficients.
        sensitivities: Minus their derivatives in the coefficients, shape (g, k).
    """

    coefficients: Array
    covariance: Array
    influences: Array
    group_variance: float
    residual_variance: float | None
    effects: Array
    effect_variances: Array
    sensitivities: Array
    is_converged: bool = True
