"""The range of the predictors in the training rows."""

from typing import Self

import attrs
import numpy as np

from heldout.arrays import Array, Mask
from heldout.data.features import Features
from heldout.state import savable


@savable("training_range")
@attrs.frozen(eq=False)
class TrainingRange:
    """The minimum and maximum of each numeric predictor. A factor's are infinite."""

    low: Array
    high: Array

    @classmethod
    def from_features(cls, x: Features) -> Self:
        is_numeric = [column.levels is None for column in x.columns]
        low = np.where(is_numeric, np.fmin.reduce(x.values), -np.inf)
        return cls(low, np.where(is_numeric, np.fmax.reduce(x.values), np.inf))

    def find_outside(self, x: Features) -> Mask:
        """Return the mask of rows with a predictor outside its range."""
        return np.asarray(((x.values < self.low) | (x.values > self.high)).any(axis=1))
