"""The data of one chained equation, batched over the chains."""

import functools
from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Index

# The prior precision of a standardized coefficient. It is the information of about one row, and
# keeps the posterior proper under collinearity, separation, and more terms than rows.
PRIOR_PRECISION = 0.5


@attrs.frozen(eq=False)
class Grouping:
    """A factor that enters as a random intercept. Each chain has its own copy of each level.

    Attributes:
        donor_groups: Each donor's index among the levels of all chains, shape (chains, donors).
        recipient_groups: The same for the recipients.
        sizes: The number of donors, shape (chains, levels).
    """

    donor_groups: Index
    recipient_groups: Index
    sizes: Array

    @classmethod
    def from_codes(cls, codes: Index, level_count: int, donors: Index, recipients: Index) -> Self:
        groups = codes + level_count * np.arange(len(codes))[:, None]
        donor_groups = groups.take(donors, axis=1)
        sizes = np.bincount(donor_groups.ravel(), minlength=len(codes) * level_count)
        sizes_by_chain = sizes.reshape(len(codes), level_count).astype(np.float64)
        return cls(donor_groups, groups.take(recipients, axis=1), sizes_by_chain)

    def sum_levels(self, values: Array) -> Array:
        """Sum (chains, donors, k) `values` within levels, to shape (chains, levels, k)."""
        sums = self._indicators @ values.reshape(self.donor_groups.size, -1)
        return np.reshape(sums, (*self.sizes.shape, -1))

    def expand_to_donors(self, by_level: Array) -> Array:
        """Index (chains, levels, k) values by each donor's level."""
        return by_level.reshape(self.sizes.size, -1).take(self.donor_groups, axis=0)

    def expand_to_recipients(self, by_level: Array) -> Array:
        """Index (chains, levels, k) values by each recipient's level."""
        return by_level.reshape(self.sizes.size, -1).take(self.recipient_groups, axis=0)

    def estimate_correlation(self, residuals: Array) -> Array:
        """Estimate each chain's intraclass correlation of (chains, donors, k) `residuals`.

        It is the one-way ANOVA estimate, shape (chains, 1, 1), and near 0 if it is not identified.
        """
        row_count, level_counts = residuals.shape[1], np.count_nonzero(self.sizes, axis=1)
        centred = residuals - residuals.mean(axis=1, keepdims=True)
        squared_sums = np.square(self.sum_levels(centred)).sum(axis=2)
        between = (squared_sums / np.maximum(self.sizes, 1)).sum(axis=1)
        within = np.square(centred).sum(axis=(1, 2)) - between
        noise = within / np.maximum(row_count - level_counts, 1)
        effective_count = row_count - np.square(self.sizes).sum(axis=1) / row_count
        variance = (between - (level_counts - 1) * noise) / np.maximum(effective_count, 1)
        variance = np.where(row_count > level_counts, variance, 0)
        correlation: Array = variance / np.maximum(variance + noise, 1e-12)
        return correlation.clip(1e-6, 1 - 1e-4)[:, None, None]

    @functools.cached_property
    def _indicators(self) -> scipy.sparse.csc_array:
        count = self.donor_groups.size
        entries = np.ones(count), self.donor_groups.ravel(), np.arange(count + 1)
        return scipy.sparse.csc_array(entries, shape=(self.sizes.size, count))


@attrs.frozen(eq=False)
class Regression:
    """The design of the rows where a column is observed (donors) and missing (recipients).

    Attributes:
        donors: Shape (chains, donors, terms). The column's own terms are among them.
        recipients: Shape (chains, recipients, terms).
        predictors: The indices of the terms that predict the column.
        groupings: The random intercepts.
    """

    donors: Array
    recipients: Array
    predictors: Index
    groupings: list[Grouping]
