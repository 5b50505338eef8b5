"""The metrics behind `loss_metric` and `function_metric`."""

from typing import Any, ClassVar

import numpy as np

from heldout.arrays import Array, Index
from heldout.contracts.metric import MeanLoss, Metric
from heldout.contracts.scored import Scored
from heldout.distributions.bernoulli import Bernoulli
from heldout.distributions.predictive import Predictive
from heldout.stats.weights import Weights

_PROBE_ROW_COUNT = 500


class LossMetric(MeanLoss):
    """The mean of `source(y, predicted)`."""

    source: ClassVar[Any]

    def loss(self, y: Array, prediction: Predictive) -> Array:
        return np.asarray(self.source(y, prediction.mean))


class FunctionMetric(Metric):
    """The value of `source(y, predicted)`, averaged over folds unless `pooled` or additive."""

    source: ClassVar[Any]
    pooled: ClassVar[bool] = False

    def score(self, rows: Scored, weights: Weights) -> Array:
        folds = rows.compute_once(self._list_folds)
        vectors = zip(weights.counts, weights.matrix, strict=True)
        return np.array([self._score_folds(rows, folds, *vector) for vector in vectors])

    def why_undefined(self, rows: Scored) -> str:
        if len(rows.compute_once(self._list_folds)) == 1:
            return super().why_undefined(rows)
        return "undefined within every fold; function_metric(..., pooled=True) pools the folds"

    def _list_folds(self, rows: Scored) -> list[Index]:
        folds = np.unique(rows.fold)
        if len(folds) <= 1 or self.pooled or self._is_additive(rows):
            return [np.arange(len(rows))]
        return [np.flatnonzero(rows.fold == fold) for fold in folds]

    def _is_additive(self, rows: Scored) -> bool:
        """Return whether the function is a mean, a root mean square or a sum over rows.

        Such a function compares no rows across folds, so pooling is exact. It is recognized by its
        values on two unlike sets of rows and on their union.
        """
        generator, predicted = np.random.default_rng(0), rows.prediction.mean
        required = np.unique(rows.y, return_index=True)[1][:_PROBE_ROW_COUNT]  # every class
        first, second = (
            np.r_[required, generator.integers(len(rows), size=size)]
            for size in (_PROBE_ROW_COUNT, _PROBE_ROW_COUNT // 3)
        )
        y = rows.y[np.r_[first, second]]
        predicted = predicted[np.r_[first, generator.integers(len(rows), size=len(second))]]
        parts = slice(len(first)), slice(len(first), None), slice(None)
        *values, union = (self._call_function(y[part], predicted[part]) for part in parts)
        sizes = len(first), len(second)
        mean, mean_square = (np.average(np.power(values, k), weights=sizes) for k in (1, 2))
        return bool(np.isclose(union, [mean, mean_square**0.5, sum(values)], 1e-10, 0).any())

    def _score_folds(
        self, rows: Scored, folds: list[Index], counts: Array, weights: Array
    ) -> float:
        if len(folds) == 1:
            return self._score_rows(rows, np.flatnonzero(weights), counts, weights)
        total = total_size = 0.0
        for fold in folds:
            drawn = fold[weights[fold] > 0]
            size = float(weights[drawn].sum())
            if isinstance(rows.prediction, Bernoulli):  # event and non-event pairs, as in `auc`
                y = rows.y[drawn]
                size = float((weights[drawn] @ y) * (weights[drawn] @ (1 - y)))
            if size > 0 and not np.isnan(value := self._score_rows(rows, drawn, counts, weights)):
                total, total_size = total + size * value, total_size + size
        return total / total_size if total_size else np.nan

    def _score_rows(self, rows: Scored, drawn: Index, counts: Array, weights: Array) -> float:
        if len(drawn) == 0:
            return np.nan
        repeats = np.maximum(np.rint(counts[drawn]), 1).astype(np.intp)
        remainders, keywords = weights[drawn] / repeats, {}
        if np.ptp(remainders) > 1e-9:
            if self.takes_weights:
                keywords["sample_weight"] = remainders.repeat(repeats)
            elif (multiples := _scale_to_integers(weights[drawn])) is not None:
                repeats = multiples
            else:
                return np.nan
        indices = drawn.repeat(repeats)
        predicted = rows.prediction.mean[indices]
        return self._call_function(rows.y[indices], predicted, **keywords)

    def _call_function(self, y: Array, predicted: Array, **keywords: Array) -> float:
        try:
            return float(self.source(y, predicted, **keywords))
        except ValueError:
            # Many functions raise ValueError for a constant outcome, or for an absent class.
            if len(np.unique(y)) >= (2 if predicted.ndim == 1 else predicted.shape[1]):
                raise
            return np.nan


def _scale_to_integers(counts: Array) -> Index | None:
    """Return small integers proportional to `counts`, as most rescaled cluster draws allow."""
    for min_count in range(1, 13):
        multiples = counts * (min_count / counts.min())
        if np.abs(multiples - np.rint(multiples)).max() < 1e-9:
            return np.asarray(np.rint(multiples), dtype=np.intp)
    return None
