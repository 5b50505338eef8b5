"""The mean prediction over some rows, with one predictor set to each of its values."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import attrs
import numpy as np

import heldout
from heldout import Array, Features, Index, Sample
from heldout_plugins.analyses import predictor_values, targets

_MAX_VALUE_COUNT = 16
_TAIL_PROBABILITY = 0.025
_MAX_CELLS_PER_BATCH = 2**22


def select_values(sample: Sample, column: heldout.Column) -> Array:
    """Return a factor's most frequent levels, or values over the central 95% of a number."""
    distinct, totals = predictor_values.count_values(sample, column.name)
    if column.levels is not None or len(distinct) <= _MAX_VALUE_COUNT:
        return distinct[np.sort(np.argsort(-totals, kind="stable")[:_MAX_VALUE_COUNT])]
    probabilities = np.linspace(_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY, _MAX_VALUE_COUNT)
    quantiles = predictor_values.compute_quantiles(sample, column.name, probabilities)
    if quantiles[0] == quantiles[-1]:  # almost every row has one value
        quantiles = np.quantile(distinct, np.linspace(0, 1, _MAX_VALUE_COUNT))
    # Halfway between equal steps and equal counts resolves both a skewed column and its tail.
    values = (quantiles + np.linspace(quantiles[0], quantiles[-1], len(quantiles))) / 2
    is_integer = (distinct % 1 == 0).all()
    decimals = 0 if is_integer else 2 - int(np.floor(np.log10(np.diff(values).min())))
    return np.unique(values.round(decimals).clip(distinct[0], distinct[-1]))


@attrs.frozen(eq=False)
class Population:
    """Weighted rows, in the order of their predictions, over which a prediction is averaged."""

    x: Features
    weights: Array

    @classmethod
    def from_sample(cls, sample: Sample, model: heldout.Trained, max_count: int) -> Self:
        predicted = targets.predict_targets(model, sample.x)[:, 0]
        rows, weights = targets.select_rows(predicted, sample.case_weights, max_count)
        order = np.argsort(predicted[rows], kind="stable")
        return cls(sample.x.take(rows[order]), weights[order])

    def select_subset(self, max_count: int) -> Self:
        ranks = np.arange(len(self.x), dtype=np.float64)
        rows, weights = targets.select_rows(ranks, self.weights, max_count)
        return type(self)(self.x.take(rows), weights)

    def average(
        self,
        function: Callable[[Features], Array],
        grids: Sequence[tuple[str, Array]],
        width: int = 0,
    ) -> Array:
        """Return the mean of `function` at each value of each (predictor, values) in `grids`.

        `width` is the number of values that `function` gives for a row, if that may be large.
        """
        x, parts = self.x, []
        indices: Index = np.repeat([x.names.index(n) for n, _ in grids], [len(v) for _, v in grids])
        values = np.concatenate([values for _, values in grids])
        size = max(_MAX_CELLS_PER_BATCH // (len(x) * max(len(x.terms), width, 1)), 1)
        for start in range(0, len(values), size):
            batch = slice(start, start + size)
            copies = np.tile(x.values.T[:, None], (1, count := len(values[batch]), 1))
            copies[indices[batch], np.arange(count)] = values[batch, None]
            outputs = function(Features(x.columns, copies.reshape(len(copies), -1).T))
            means = self.weights @ outputs.reshape(count, len(x), -1) / self.weights.sum()
            parts.append(means.reshape(count, *outputs.shape[1:]))
        return np.concatenate(parts)

    def predict_means(self, model: heldout.Trained, grids: Sequence[tuple[str, Array]]) -> Array:
        """Return the mean predictions, shape (values, targets)."""
        return self.average(partial(targets.predict_targets, model), grids)
