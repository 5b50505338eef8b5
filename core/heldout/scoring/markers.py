"""Markers: scores that rank rows, and are not probabilities."""

from collections.abc import Mapping

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array

# The tables of a marker, each with its column that is on the marker's scale.
_SCALED_COLUMNS = {"predictions": "predicted", "roc": "threshold", "precision_recall": "threshold"}


@attrs.frozen(eq=False)
class Marker:
    """A marker's distinct values. It is scored as a risk that has the same ranks."""

    values: Array

    def convert_to_risks(self, values: Array) -> Array:
        return np.asarray((self.values.searchsorted(values) + 1) / (len(self.values) + 1))

    def restore_tables(self, tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        """Return the tables that depend only on ranks, with the marker's own values."""
        values, restored = np.append(self.values, np.inf), {}
        for name, column in _SCALED_COLUMNS.items():
            if name in tables:
                ranks = np.rint(tables[name][column].clip(upper=1) * len(values)).astype(np.intp)
                restored[name] = tables[name].assign(**{column: values[ranks - 1]})
        return restored
