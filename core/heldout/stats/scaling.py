"""Centring and scaling, learned from training rows."""

from typing import Self

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.state import savable


@savable("scaling")
@attrs.frozen(eq=False)
class Scaling:
    """Standardization by a weighted mean and standard deviation.

    Attributes:
        mean: Shape (columns,), or a scalar if learned from a vector.
        sd: The standard deviation, in the shape of `mean`. Zero is replaced by 1.
    """

    mean: Array
    sd: Array

    @classmethod
    def learn(cls, values: Array, weights: Array) -> Self:
        """Estimate the mean and standard deviation.

        Args:
            values: Shape (rows, columns) or (rows,).
            weights: Frequency weights, shape (rows,). The variance divides by their sum minus 1.

        Returns:
            The fitted scaling.
        """
        total = weights.sum()
        # Subtracting the first row gives a constant column a variance of exactly zero.
        shifted = values - values[0]
        mean = weights @ shifted / total
        sd = np.sqrt(weights @ (shifted - mean) ** 2 / max(total - 1, 1))
        return cls(mean + values[0], np.where(sd > 0, sd, 1.0))

    def apply(self, values: Array) -> Array:
        """Standardize values.

        Args:
            values: Shape (rows, columns) or (rows,), as in `learn`.

        Returns:
            `(values - mean) / sd`, in the shape of `values`.
        """
        return (values - self.mean) / self.sd

    def invert(self, scaled: Array) -> Array:
        """Convert standardized values to the original units.

        Args:
            scaled: Shape (rows, columns) or (rows,), as in `learn`.

        Returns:
            `scaled * sd + mean`, in the shape of `scaled`.
        """
        return scaled * self.sd + self.mean
