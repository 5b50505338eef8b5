"""Sampling designs and the design-based variance of totals."""

from functools import cached_property
from typing import Self

import attrs
import numpy as np

from heldout.arrays import Array, Index, Mask
from heldout.stats.linalg import compute_weighted_product

# A stratum with one outcome value was defined by the outcome if chance is less likely than this.
_MAX_CHANCE_PROBABILITY = 1e-6


@attrs.frozen(eq=False)
class SurveyDesign:
    """A design in which units (rows or clusters) are sampled within strata.

    Attributes:
        cluster: Each row's cluster code, or None if the units are rows.
        stratum: Each row's stratum code.
        sizes: The unit count of each stratum. A subgroup keeps the whole sample's counts.
        cohort_sizes: In a two-phase design, each stratum's unit count in the first phase, and
            otherwise None. Those counts are random, which adds a variance between the strata.
    """

    cluster: Index | None
    stratum: Index
    sizes: Index
    cohort_sizes: Array | None = None

    @classmethod
    def from_codes(
        cls, rows: int, cluster: Index | None = None, strata: Index | None = None
    ) -> Self:
        stratum = np.broadcast_to(np.intp(0), rows) if strata is None else strata
        return cls(cluster, stratum, np.bincount(_index_units(cluster, stratum)[1]))

    def add_first_phase(self, y: Array, weights: Array | None) -> Self:
        """Return the design of a stratified sample, with two phases if its strata fix `y`.

        The weights have no scale, so the smallest is taken to be 1. That is exact if some stratum,
        such as the cases, was sampled in full, and otherwise overstates the cohort's variance.
        """
        if not self._is_stratified_by(y):
            return self
        unit, stratum = _index_units(self.cluster, self.stratum)
        means = np.bincount(unit, weights) / np.bincount(unit)
        return attrs.evolve(self, cohort_sizes=np.bincount(stratum, means / means.min()))

    def _is_stratified_by(self, y: Array) -> bool:
        """Whether `y` is constant in every stratum, or in one that is too large for chance."""
        _, value, counts = np.unique(y, return_inverse=True, return_counts=True)
        _, first, stratum = np.unique(self.stratum, return_index=True, return_inverse=True)
        is_constant = np.bincount(stratum, value != value[first][stratum]) == 0
        probabilities = (counts[value[first]] / len(y)) ** self.sizes[self.stratum[first]]
        is_improbable = is_constant & (probabilities < _MAX_CHANCE_PROBABILITY)
        return len(counts) > 1 and bool(is_constant.all() or is_improbable.any())

    def take(self, rows: Index | Mask) -> Self:
        """Return the design restricted to the subgroup `rows`."""
        cluster = None if self.cluster is None else self.cluster[rows]
        return attrs.evolve(self, cluster=cluster, stratum=self.stratum[rows])

    @cached_property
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

    @property
    def cohort_variances(self) -> Array:
        """The relative variance of each stratum's first-phase count; 0 without a first phase.

        It is also 0 for a single-unit stratum, whose variance is already about the overall mean.
        """
        if self.cohort_sizes is None:
            return np.zeros(len(self.sizes))
        return np.where(self.sizes > 1, 1 / np.maximum(self.cohort_sizes, 1), 0.0)

    @property
    def centring_factors(self) -> Array:
        """The multiple of each stratum's squared total that is subtracted from a variance."""
        return self.corrections - self.cohort_variances

    def estimate_covariance(self, contributions: Array) -> Array:
        """Estimate the covariance of the column totals of centred `contributions`, shape (rows, k).

        A single-unit stratum is centred at zero, the overall mean. This is conservative, because
        it includes between-stratum variance.
        """
        unit, stratum = _index_units(self.cluster, self.stratum)
        totals = contributions if self.cluster is None else _sum_by_group(contributions, unit)
        by_stratum = _sum_by_group(totals, stratum)
        factors = self.centring_factors[: len(by_stratum)]
        # compute_weighted_gram takes square roots, after which equal terms would not cancel.
        uncentred = compute_weighted_product(totals, (1 + self.corrections)[stratum], totals)
        return uncentred - compute_weighted_product(by_stratum, factors, by_stratum)

    def estimate_variance(self, contributions: Array) -> float:
        """Estimate the variance of the total of centred `contributions`, shape (rows,)."""
        return max(float(self.estimate_covariance(contributions[:, None])[0, 0]), 0.0)


def _index_units(cluster: Index | None, stratum: Index) -> tuple[Index, Index]:
    """Return each row's unit index and each unit's stratum code."""
    if cluster is None:
        return np.arange(len(stratum)), stratum
    unit = (np.cumsum(np.bincount(cluster) > 0) - 1)[cluster]  # ten times as fast as a sort
    unit_strata = np.empty(unit.max(initial=-1) + 1, np.intp)
    unit_strata[unit] = stratum
    return unit, unit_strata


def _sum_by_group(values: Array, group: Index) -> Array:
    return np.column_stack([np.bincount(group, column) for column in values.T])
