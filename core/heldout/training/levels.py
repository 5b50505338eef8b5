"""Factor levels that are absent from the training rows.

The learner is not told of such a level. A row that has it is predicted once under each training
level, and `Model.predict_new_level` merges the predictions, given those levels' proportions. The
exception is a learner that declares `takes_new_levels`, whose models get every level and its label.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Self

import attrs
import numpy as np

from heldout.arrays import Array, Index
from heldout.contracts.learner import Model
from heldout.data.features import Column, Features
from heldout.distributions.predictive import Predictive
from heldout.errors import format_list
from heldout.state import savable

_MAX_CELLS_PER_BATCH = 2**22

type _Predict = Callable[[Features], Predictive]


@savable("training_levels")
@attrs.frozen(eq=False)
class TrainingLevels:
    """The factor levels of the training rows.

    Attributes:
        columns: The predictors, with only the levels that occur.
        proportions: Maps the index of a factor that lacks a level to each level's proportion.
        is_copied: Whether the learner gets a copy of the values even if no code changes.
    """

    columns: tuple[Column, ...]
    proportions: dict[int, Array]
    is_copied: bool = True

    @classmethod
    def learn(
        cls, x: Features, weights: Array, is_copied: bool = True, groups: Sequence[str] = ()
    ) -> Self:
        """The factors in `groups` keep every level."""
        columns, proportions = list(x.columns), {}
        for j, column in enumerate(x.columns):
            if column.levels is not None and column.name not in groups:
                totals = _sum_level_weights(x, j, weights)
                if not totals.all():
                    proportions[j] = totals / totals.sum()
                    levels = tuple(column.levels[code] for code in np.flatnonzero(totals))
                    columns[j] = attrs.evolve(column, levels=levels)
        return cls(tuple(columns), proportions, is_copied)

    @classmethod
    def from_extended(
        cls, columns: Sequence[Column], fitted: Sequence[Column], weights: Mapping[str, Array]
    ) -> Self:
        """Average over the `fitted` levels, for the levels that `columns` has after those.

        The levels of a factor that is not in `weights` are weighted equally.
        """
        proportions = {}
        for j, (column, original) in enumerate(zip(columns, fitted, strict=True)):
            if column != original:
                count = len(original.levels or ())
                proportions[j] = np.zeros(len(column.levels or ()))
                # A fitted level must keep its code, which a weight of exactly 0 would remove.
                proportions[j][:count] = np.maximum(weights.get(column.name, 1 / count), 1e-100)
        return cls(tuple(fitted), proportions, is_copied=False)  # the model copies for itself

    def recode(self, x: Features) -> Features:
        """Return `x` coded by the training levels. An absent level becomes -1."""
        values = x.values.copy(order="K") if self.is_copied or self.proportions else x.values
        for j, proportions in self.proportions.items():
            codes = np.where(proportions > 0, np.cumsum(proportions > 0) - 1, -1)
            present = ~np.isnan(values[:, j])
            values[present, j] = codes[values[present, j].astype(np.intp)]
        # A factor without `proportions` keeps its codes, so also any further levels of `x`.
        columns = (c if j in self.proportions else x.columns[j] for j, c in enumerate(self.columns))
        return Features(tuple(columns), values)

    def predict(
        self,
        predict: _Predict,
        x: Features,
        model: Model | None = None,
        averaged: Collection[str] = (),
    ) -> Predictive:
        """Apply `predict` to every row, whatever its levels.

        `model` merges the predictions for an absent level. Without it, and for the factors in
        `averaged`, their parameters are averaged.
        """
        factors = [
            (j, None if self.columns[j].name in averaged else model) for j in self.proportions
        ]
        return self._predict_averaged(predict, self.recode(x), factors)

    def list_restricted_columns(self) -> list[Column]:
        """Return the factors that lack a level, with only the levels that occur."""
        return [self.columns[j] for j in self.proportions]

    def describe_absent_levels(self, x: Features) -> list[str]:
        """Return one note for each factor in which `x` has an absent level."""
        notes = []
        for j in self._list_incomplete_factors(x):
            factor = x.select([self.columns[j].name])
            codes = np.unique(factor.values[~np.isnan(factor.values)].astype(np.intp))
            absent = codes[self.proportions[j][codes] == 0]
            if labels := format_list(repr(factor.columns[0].get_label(code)) for code in absent):
                noun, past, present = (
                    ("level", "was", "is") if len(absent) == 1 else ("levels", "were", "are")
                )
                notes.append(
                    f"{noun} {labels} of {factor.names[0]!r} {past} absent from the training rows, "
                    f"and {present} predicted at the average of the other levels"
                )
        return notes

    def _list_incomplete_factors(self, x: Features) -> list[int]:
        """They are matched by name, because an imputer may have rearranged the predictors."""
        return [j for j in self.proportions if self.columns[j].name in x.names]

    def _predict_averaged(
        self, predict: _Predict, x: Features, factors: list[tuple[int, Model | None]]
    ) -> Predictive:
        if not factors:
            return predict(x)
        (j, model), *other_factors = factors
        absent = np.flatnonzero(x.values[:, j] < 0)
        present = np.flatnonzero(~(x.values[:, j] < 0))
        parts = []
        if len(present):
            parts.append(self._predict_averaged(predict, x.take(present), other_factors))
        proportions = self.proportions[j][self.proportions[j] > 0]
        batch_size = max(_MAX_CELLS_PER_BATCH // (len(proportions) * len(x.terms) + 1), 1)
        for start in range(0, len(absent), batch_size):
            copies = _expand_levels(x, absent[start : start + batch_size], j, len(proportions))
            predictions = self._predict_averaged(predict, copies, other_factors)
            if model is None:
                parts.append(predictions.average_copies(proportions))
            else:
                parts.append(model.predict_new_level(predictions, proportions))
        return parts[0].concatenate(parts).take(np.argsort(np.concatenate([present, absent])))


def compute_level_proportions(x: Features, weights: Array) -> dict[str, Array]:
    """Return the weighted proportion of each level, for each factor that has a value."""
    factors = (j for j, column in enumerate(x.columns) if column.levels is not None)
    totals = {x.columns[j].name: _sum_level_weights(x, j, weights) for j in factors}
    return {name: values / values.sum() for name, values in totals.items() if values.any()}


def _sum_level_weights(x: Features, j: int, weights: Array) -> Array:
    level_count = len(x.columns[j].levels or ())
    codes = np.fmin(x.values[:, j], level_count).astype(np.intp)  # NaN is last
    return np.asarray(np.bincount(codes, weights, level_count + 1)[:-1], np.float64)


def _expand_levels(x: Features, rows: Index, j: int, level_count: int) -> Features:
    """Repeat each row once for each level of factor `j`."""
    codes = np.tile(np.arange(level_count, dtype=np.float64), len(rows))
    return x.take(rows.repeat(level_count)).assign(x.names[j], codes)
