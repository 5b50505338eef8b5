"""The encoding of a fit whose factors may have levels that only a new table shows."""

from typing import Any, Self

import attrs
import numpy as np
import pandas as pd

from heldout.data.cells import find_nested_cells
from heldout.data.cohort import Schema
from heldout.data.features import Column, Features, read_column
from heldout.data.outcome_encoding import OutcomeEncoding
from heldout.data.sample import Sample
from heldout.data.table import get_column, has_column
from heldout.errors import DataError, format_list
from heldout.labels import Label
from heldout.state import savable


@savable("open_schema")
@attrs.frozen
class OpenSchema(Schema):
    """A new level gets the next code, so that the codes of the known levels never change.

    Attributes:
        open_factors: The factors in which the model predicts any level.
        unknown_references: The factors that list only the levels with a coefficient.
    """

    open_factors: tuple[str, ...] = ()
    unknown_references: tuple[str, ...] = ()

    def encode_features(self, frame: pd.DataFrame) -> Features:
        return Schema(self.outcome, self.add_levels(frame).columns).encode_features(frame)

    def add_levels(self, frame: pd.DataFrame) -> Self:
        """Return the schema with the new levels of `frame`.

        Raises:
            DataError: If `frame` does not determine a reference level that its rows need.
        """
        columns, unknown = [], list(self.unknown_references)
        for column in self.columns:
            if column.name in (*self.open_factors, *unknown) and has_column(frame, column.name):
                series = get_column(frame, column.name)
                if new := list_new_labels(column, series):
                    if column.name in unknown:
                        _check_reference(column, series, new)
                        unknown.remove(column.name)
                    column = attrs.evolve(column, levels=(*(column.levels or ()), *new))
            columns.append(column)
        return attrs.evolve(self, columns=tuple(columns), unknown_references=tuple(unknown))

    def predicts(self, outcome: OutcomeEncoding[Sample]) -> bool:
        """Return whether `outcome` is the model's, although its coding differs."""
        return False


def list_labels(series: pd.Series[Any]) -> dict[Label, int]:
    """Map each label of a factor to the index of its first row."""
    column, values = read_column(series, categorical=True)
    codes, rows = np.unique(values, return_index=True)
    return {column.get_label(c): row for c, row in zip(codes, rows, strict=True) if not np.isnan(c)}


def list_new_labels(factor: Column, series: pd.Series[Any]) -> list[Label]:
    """Return the labels of `series` that match no level of `factor`. A nested cell is none."""
    series = series[~find_nested_cells(series)]
    if _is_known(factor, series):
        return []
    labels = list_labels(series).items()
    return [label for label, row in labels if not _is_known(factor, series[row : row + 1])]


def _is_known(factor: Column, cells: pd.Series[Any]) -> bool:
    try:
        factor.encode(cells)
    except DataError:
        return False
    return True


def _check_reference(factor: Column, series: pd.Series[Any], new: list[Label]) -> None:
    """Accept one new label, and only beside every known level: else it may be a misspelt one."""
    labels = {label: row for label, row in list_labels(series).items() if label not in new}
    matched = set(factor.encode(series.iloc[list(labels.values())])) if labels else set()
    absent = [repr(k) for code, k in enumerate(factor.levels or ()) if code not in matched]
    if absent or len(new) > 1:
        raise DataError(
            f"The reference level of {factor.name!r} is unknown. No coefficient names "
            f"{format_list(map(repr, new))}, which the table has"
            + (f", and no row has {format_list(absent)}, which one names" if absent else "")
            + ". Correct the spelling, or list every level in define_fit(), as in "
            f"levels={{{factor.name!r}: [...]}}."
        )
