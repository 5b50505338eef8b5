"""The range of the predictors in the training rows."""

from collections.abc import Mapping
from typing import Self

import attrs
import numpy as np

from heldout.arrays import Array, Mask
from heldout.data.features import Features
from heldout.state import savable

_MAX_LEVEL_COUNT = 4
_SPAN_STEP_COUNT = 10
_MAX_MEDIAN_ROW_COUNT = 10_000


@savable("training_range")
@attrs.frozen(eq=False)
class TrainingRange:
    """The minimum and maximum of each numeric predictor. A factor's are infinite.

    Attributes:
        level_spans: For each factor of up to four levels, the range within each level, as
            proportions from `low` to `high`, shape (levels, 2, predictors). They are rounded
            outwards to tenths, since a rare level's would be one person's values.
        median: The lower median of each predictor in up to 10,000 random rows, or None if it
            was not recorded.
    """

    low: Array
    high: Array
    level_spans: Mapping[str, Array] = attrs.field(factory=dict)
    median: Array | None = None

    @classmethod
    def from_features(cls, x: Features) -> Self:
        is_numeric = [column.levels is None for column in x.columns]
        low = np.where(is_numeric, np.fmin.reduce(x.values), -np.inf)
        high = np.where(is_numeric, np.fmax.reduce(x.values), np.inf)

        def compute_span(rows: Mask) -> Array:
            values = x.values[rows]
            ends = np.array([end.reduce(values, initial=np.nan) for end in (np.fmin, np.fmax)])
            with np.errstate(invalid="ignore"):  # factors and constants have no span
                start, stop = (ends - low) / (high - low) * _SPAN_STEP_COUNT
            return np.asarray(np.array([np.floor(start), np.ceil(stop)]) / _SPAN_STEP_COUNT)

        spans = {
            column.name: np.array([compute_span(codes == i) for i in range(len(column.levels))])
            for column, codes in zip(x.columns, x.values.T, strict=True)
            if column.levels and len(column.levels) <= _MAX_LEVEL_COUNT
        }
        return cls(low, high, spans, _compute_medians(x.values))

    def get_centre(self, index: int) -> float:
        """Return the median of the predictor at `index`, or its midrange if `median` is None."""
        if self.median is None:
            return float(self.low[index] + self.high[index]) / 2
        return float(self.median[index])

    def find_outside(self, x: Features) -> Mask:
        """Return the mask of rows with a predictor outside its range."""
        return np.asarray(((x.values < self.low) | (x.values > self.high)).any(axis=1))


def _compute_medians(values: Array) -> Array:
    """Return each column's lower median, ignoring NaN, which sorts last."""
    row_count = min(len(values), _MAX_MEDIAN_ROW_COUNT)
    rows = np.random.default_rng(0).choice(len(values), row_count, replace=False)
    ordered = np.sort(values[rows], axis=0)
    indices = (np.count_nonzero(~np.isnan(ordered), axis=0) - 1) // 2
    return np.asarray(ordered[indices, np.arange(len(indices))])
