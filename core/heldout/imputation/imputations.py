"""Several completions of one table, stored as the imputed cells alone."""

from collections.abc import Callable, Sequence
from typing import Self

import attrs
import numpy as np

from heldout.arrays import Array, Index, Mask
from heldout.data.features import Features
from heldout.distributions.predictive import Predictive


@attrs.frozen(eq=False)
class Imputations:
    """The imputed values of a table. `len` gives the number of imputations.

    Attributes:
        x: The incomplete table.
        values: Shape (imputations, missing cells), with the cells in row-major order.
    """

    x: Features
    values: Array

    def __len__(self) -> int:
        return len(self.values)

    def complete(self, index: int) -> Features:
        """Return a copy of `x` with the values of imputation `index`."""
        values = self.x.values.copy(order="K")
        values[np.isnan(values)] = self.values[index]
        return Features(self.x.columns, values)

    def interleave(self) -> Features:
        """Return one completed table, whose rows take the imputations in turn."""
        values, rows = self.x.values.copy(order="K"), np.nonzero(np.isnan(self.x.values))[0]
        values[np.isnan(values)] = self.values[rows % len(self), np.arange(len(rows))]
        return Features(self.x.columns, values)

    def predict(self, predict: Callable[[Features], Predictive]) -> list[Predictive]:
        """Return each imputation's predictions. A complete row is predicted only once."""
        is_incomplete = np.isnan(self.x.values).any(axis=1)
        if not is_incomplete.any():
            return [predict(self.x)] * len(self)
        incomplete, size = self.take(is_incomplete), int(is_incomplete.sum())
        tables = [incomplete.complete(index).values for index in range(len(self))]
        values = np.vstack([*tables, self.x.values[~is_incomplete]])
        stacked = predict(Features(self.x.columns, values))
        ranks = np.where(is_incomplete, is_incomplete.cumsum(), (~is_incomplete).cumsum()) - 1
        return [
            stacked.take(ranks + size * np.where(is_incomplete, index, len(self)))
            for index in range(len(self))
        ]

    def get_column(self, j: int) -> Array:
        """Return the imputed values of column `j`, shape (imputations, its missing rows)."""
        return self.values[:, np.nonzero(np.isnan(self.x.values))[1] == j]

    def take(self, rows: Index | Mask | slice) -> Self:
        """Select rows by indices, which may repeat, by a mask or by a slice."""
        is_missing = np.isnan(self.x.values)
        cells = is_missing.cumsum().reshape(is_missing.shape) - 1
        return type(self)(self.x.take(rows), self.values[:, cells[rows][is_missing[rows]]])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the rows of `parts`, which have the same columns and number of imputations."""
        x = Features(parts[0].x.columns, np.concatenate([part.x.values for part in parts]))
        return cls(x, np.concatenate([part.values for part in parts], axis=1))
