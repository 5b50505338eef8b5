"""Sampling designs and the design-based variance of totals."""

from typing import Self

import attrs
import numpy as np

from heldout.arrays import Array, Index, Mask
from heldout.stats.linalg import compute_weighted_product


@attrs.frozen(eq=False)
class SurveyDesign:
    """A design in which units (rows or clusters) are sampled within strata.

    Attributes:
        cluster: Each row's cluster code, or None if the units are rows.
        stratum: Each row's stratum code.
        sizes: The unit count of each stratum. A subgroup keeps the whole sample's counts.
    """

    cluster: Index | None
    stratum: Index
    sizes: Index

    @classmethod
    def from_codes(
        cls, rows: int, cluster: Index | None = None, strata: Index | None = None
    ) -> Self:
        stratum = np.broadcast_to(np.intp(0), rows) if strata is None else strata
        return cls(cluster, stratum, np.bincount(_index_units(cluster, stratum)[1]))

    def take(self, rows: Index | Mask) -> Self:
        """Return the design restricted to the subgroup `rows`."""
        cluster = None if self.cluster is None else self.cluster[rows]
        return attrs.evolve(self, cluster=cluster, stratum=self.stratum[rows])

    @property
    def df(self) -> int:
        """Degrees of freedom: units minus strata. Single-unit strata are pooled into one."""
        sizes = np.bincount(_index_units(self.cluster, self.stratum)[1])
        return int(sizes.sum() - (sizes > 1).sum() - (sizes == 1).any())

    @property
    def cluster_df(self) -> int | None:
        """`df` if there are clusters, and otherwise None."""
        return None if self.cluster is None else self.df

    @property
    def corrections(self) -> Array:
        """For each stratum of n units, 1 / (n - 1); 0 if it has a single unit."""
        return np.where(self.sizes > 1, 1 / np.maximum(self.sizes - 1, 1), 0.0)

    def estimate_covariance(self, contributions: Array) -> Array:
        """Estimate the covariance of the column totals of centred `contributions`, shape (rows, k).

        A single-unit stratum is centred at zero, the overall mean. This is conservative, because
        it includes between-stratum variance.
        """
        unit, stratum = _index_units(self.cluster, self.stratum)
        totals = contributions if self.cluster is None else _sum_by_group(contributions, unit)
        by_stratum = _sum_by_group(totals, stratum)
        corrections = self.corrections[: len(by_stratum)]
        # compute_weighted_gram takes square roots, after which equal terms would not cancel.
        uncentred = compute_weighted_product(totals, (1 + corrections)[stratum], totals)
        return uncentred - compute_weighted_product(by_stratum, corrections, by_stratum)

    def estimate_variance(self, contributions: Array) -> float:
        """Estimate the variance of the total of centred `contributions`, shape (rows,)."""
        return max(float(self.estimate_covariance(contributions[:, None])[0, 0]), 0.0)


def _index_units(cluster: Index | None, stratum: Index) -> tuple[Index, Index]:
    """Return each row's unit index and each unit's stratum code."""
    if cluster is None:
        return np.arange(len(stratum)), stratum
    _, first, unit = np.unique(cluster, return_index=True, return_inverse=True)
    return unit, stratum[first]


def _sum_by_group(values: Array, group: Index) -> Array:
    return np.column_stack([np.bincount(group, column) for column in values.T])
