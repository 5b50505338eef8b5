"""Encoded predictor values and their conversion to design matrices and frames."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array, Index, Mask
from heldout.data.cells import (
    UNTYPED_KEY,
    VALUE_LABELS_KEY,
    ColumnValues,
    describe_counts,
    is_ordered,
    read_labels,
    read_values,
)
from heldout.data.class_labels import read_numbers
from heldout.errors import DataError, format_list
from heldout.labels import YES_NO_VALUES, Label, find_boolean_synonym, get_code
from heldout.state import savable
from heldout.threads import MIN_CELLS_PER_THREAD, map_in_threads

_SCREENED_ROW_COUNT = 100  # these rows usually show that a column is no indicator


@savable("column")
@attrs.frozen
class Column:
    """The name and encoding of one predictor.

    Attributes:
        name: The column name.
        levels: A factor's labels, of which the first is the reference. None if numeric. They are
            sorted, unless the column is an ordered categorical.
        is_indicator: Whether a numeric column held only 0 and 1, so that no and yes encode too.
        is_ordered: Whether the data give the order of `levels`, by a dtype or by labelled codes.
    """

    name: str
    levels: tuple[Label, ...] | None = None
    is_indicator: bool = attrs.field(default=False, eq=False, repr=False)
    is_ordered: bool = attrs.field(default=False, eq=False, repr=False)

    @property
    def terms(self) -> list[str]:
        """The names of this predictor's design matrix columns: `name`, or `name[level]`."""
        if self.levels is None:
            return [self.name]
        return [f"{self.name}[{level}]" for level in self.levels[1:]]

    def get_label(self, value: float) -> Label:
        """Decode one value.

        Args:
            value: A number or, for a factor, an index into `levels`.

        Returns:
            The level's label, or the number (as an int if it is integral).

        Raises:
            IndexError: If `value` is beyond the last level.
        """
        return ColumnValues(np.empty(0), self.levels).get_label(value)

    def decode(self, values: Array) -> Array | pd.Categorical:
        """Convert encoded values to those of a frame's column.

        Args:
            values: Numbers or level indices, shape (rows,). Missing cells are NaN.

        Returns:
            A factor's labels. For a numeric column, `values` itself.
        """
        if self.levels is None:
            return values
        codes = np.where(np.isnan(values), -1, values).astype(np.intp)
        return pd.Categorical.from_codes(codes, dtype=self._dtype)

    @cached_property
    def _dtype(self) -> pd.CategoricalDtype:
        return pd.CategoricalDtype(pd.Index(self.levels or ()))

    def encode(self, series: pd.Series[Any]) -> Array:
        """Encode new data with this column's levels.

        Args:
            series: The raw cells, length rows.

        Returns:
            Numbers or level indices, shape (rows,). Missing cells are NaN.

        Raises:
            DataError: If a factor has a label that is not in `levels`, or a numeric column
                has text, dates or infinite values.
        """
        if self.levels is None:
            if self.is_indicator and _has_yes_or_no(series):
                return Column(self.name, (0, 1)).encode(series)
            return read_numbers(series)
        cells = _read_factor(series)
        codes = _match_levels(self.levels, cells.levels or ())
        counts = {} if codes.keys() >= set(cells.levels or ()) else cells.count_labels()
        if unseen := {label: n for label, n in counts.items() if label not in codes}:
            raise DataError(
                f"Column {self.name!r} has {'a level' if len(unseen) == 1 else 'levels'} that "
                f"the model was not fitted on: {describe_counts(unseen)}. The fitted levels are "
                f"{format_list(map(repr, self.levels))}. Recode or drop those rows, or refit; "
                "or predict them at the average of the fitted levels, with "
                "unknown_levels='average' or `--unknown-levels average`. "
                f"For a new site, adapt the fit on some of its rows with calibrate(fit, rows, "
                f"by={self.name!r}) or `heldout calibrate`; harmonize() requires that. To predict "
                f"or score it on the population's curve, pass average_over={self.name!r} or "
                "`--average-over`."
            )
        lookup = np.array([codes.get(level, np.nan) for level in cells.levels or ()] + [np.nan])
        return lookup[np.fmin(cells.values, len(lookup) - 1).astype(np.intp)]  # NaN is last


def read_column(series: pd.Series[Any], *, categorical: bool) -> tuple[Column, Array]:
    """Parse a predictor into its `Column` and encoded values."""
    is_factor = categorical or isinstance(series.dtype, pd.CategoricalDtype)
    cells = _read_factor(series) if is_factor else read_values(series)
    values = cells.values
    is_indicator = cells.levels is None and all(
        ((part == 0) | (part == 1) | np.isnan(part)).all()
        for part in (values[:_SCREENED_ROW_COUNT], values)
    )
    has_order = is_ordered(series) or bool(series.attrs.get(VALUE_LABELS_KEY))
    return Column(str(series.name), cells.levels, bool(is_indicator), has_order), values


def _has_yes_or_no(series: pd.Series[Any]) -> bool:
    if series.dtype.kind in "biuf":
        return False
    return any(str(label).casefold() in YES_NO_VALUES for label in read_labels(series).levels or ())


def _read_factor(series: pd.Series[Any]) -> ColumnValues:
    """Keep text as text. In a file without dtypes, only a leading zero marks digits as text."""
    is_untyped = series.attrs.get(UNTYPED_KEY, False)
    return read_labels(series, keep_text=not is_untyped or bool(series.str.match(r"0\d").any()))


def _match_levels(levels: Sequence[Label], labels: Sequence[Label]) -> dict[Label, float]:
    """Map labels to indices in `levels`: by equality, by an unambiguous code, or as yes/no."""
    indices = {level: float(index) for index, level in enumerate(levels)}
    levels_by_code: dict[Label, list[Label]] = {}
    for level in levels:
        levels_by_code.setdefault(get_code(level), []).append(level)
    for label in set(labels) - set(indices):
        matches = levels_by_code.get(get_code(label), [])
        if len(matches) == 1 and type(matches[0]) is not type(label):
            indices[label] = indices[matches[0]]
        elif (synonym := find_boolean_synonym(levels, label)) is not None:
            indices[label] = indices[synonym]
    return indices


@attrs.frozen(eq=False)
class Features:
    """The encoded predictors of a set of rows. `len` gives the row count.

    Attributes:
        columns: One `Column` per predictor.
        values: Shape (rows, columns). A factor is stored as its level index; missing is NaN.
    """

    columns: tuple[Column, ...]
    values: Array

    def __len__(self) -> int:
        return len(self.values)

    @property
    def names(self) -> list[str]:
        """The predictor names, in column order."""
        return [column.name for column in self.columns]

    @property
    def terms(self) -> list[str]:
        """The design matrix's column names."""
        return [term for column in self.columns for term in column.terms]

    def design(self, intercept: bool = False) -> Array:
        """Build the treatment-coded design matrix.

        Args:
            intercept: Whether a column of ones comes first.

        Returns:
            A new array, shape (rows, terms). A missing value is NaN in all its terms.
        """
        widths = (1 if c.levels is None else max(len(c.levels) - 1, 0) for c in self.columns)
        starts = list(itertools.accumulate(widths, initial=int(intercept)))
        matrix = np.empty((len(self), starts[-1]), order="F")
        matrix[:, : starts[0]] = 1

        def fill_terms(j: int) -> None:
            block, values = matrix[:, starts[j] : starts[j + 1]], self.values[:, j]
            if self.columns[j].levels is None:
                block[:, 0] = values
            else:
                np.equal(values, np.arange(1.0, block.shape[1] + 1)[:, None], out=block.T)
                if (is_missing := np.isnan(values)).any():
                    block[is_missing] = np.nan

        map_in_threads(fill_terms, range(len(self.columns)), matrix.size // MIN_CELLS_PER_THREAD)
        return matrix

    def frame(self) -> pd.DataFrame:
        """Build a pandas frame with the original column names.

        Returns:
            A new frame, shape (rows, columns), in which factors are pandas categoricals.
        """
        pairs = zip(self.columns, self.values.T, strict=True)
        columns = {c.name: c.decode(values) for c, values in pairs}
        return pd.DataFrame(columns, pd.RangeIndex(len(self)), copy=True)

    def take(self, rows: Index | Mask | slice) -> Self:
        """Select rows.

        Args:
            rows: Row indices, a boolean mask of shape (rows,), or a slice.

        Returns:
            The selected rows, with the same columns and levels.
        """
        return attrs.evolve(self, values=self.values[rows])

    def select(self, names: Sequence[str]) -> Self:
        """Select columns.

        Args:
            names: Predictor names, in the order required.

        Returns:
            Features with values of shape (rows, len(names)).

        Raises:
            ValueError: If a name is not a predictor.
        """
        indices = [self.names.index(name) for name in names]
        columns = tuple(self.columns[j] for j in indices)
        return attrs.evolve(self, columns=columns, values=self.values[:, indices])

    def assign(self, name: str, value: float | Array) -> Self:
        """Replace the values of one column.

        Args:
            name: The predictor's name.
            value: An encoded value (a level index for a factor), scalar or shape (rows,).

        Returns:
            A modified copy.

        Raises:
            ValueError: If `name` is not a predictor.
        """
        values = self.values.copy()
        values[:, self.names.index(name)] = value
        return attrs.evolve(self, values=values)
