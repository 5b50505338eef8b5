"""A smooth calibration curve that is cheap in each refit, which only sums its rows in bins."""

from typing import Self

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.contracts.scored import Scored
from heldout.stats.weights import Weights

_BIN_COUNT, _GRID_SIZE = 40, 50
# The proportion of the rows that each local line is fitted to, as in lowess.
_SPAN = 2 / 3


@attrs.frozen(eq=False)
class BinnedCurve:
    """Local linear regression of the outcome on the prediction, with tricube weights.

    Attributes:
        edges: The inner edges of the bins.
        grid: The predictions at which the curve is evaluated.
        kernel: The weight of each bin at each of them, shape (bins, grid).
    """

    edges: Array
    grid: Array
    kernel: Array

    @classmethod
    def from_predictions(cls, predicted: Array) -> Self:
        """Cover the 1st to the 99th percentile of `predicted`."""
        edges = np.unique(np.quantile(predicted, np.arange(1, _BIN_COUNT) / _BIN_COUNT))
        low, high = np.quantile(predicted, [0.01, 0.99]).tolist()
        grid = np.unique(np.linspace(low, high, _GRID_SIZE))
        centres = np.r_[edges[0], (edges[1:] + edges[:-1]) / 2, edges[-1]]
        quantiles = np.quantile(predicted, np.linspace(0, 1, 201))
        widths = np.quantile(np.abs(quantiles[:, None] - grid), _SPAN, axis=0)
        distances = np.abs(centres[:, None] - grid) / np.maximum(widths, 1e-300)
        # The floor keeps the curve defined between the few values of a discrete prediction.
        return cls(edges, grid, (1 - distances.clip(0, 1) ** 3) ** 3 + 1e-6)

    @property
    def value_count(self) -> int:
        return 3 * len(self.kernel)

    def sum_bins(self, rows: Scored, weights: Weights) -> Array:
        """Return the weights, predictions and errors of each bin, shape (value_count, vectors)."""
        predicted, size = rows.prediction.mean, len(self.kernel)
        cells = (
            self.edges.searchsorted(predicted) * len(weights) + np.arange(len(weights))[:, None]
        ).ravel()
        terms = (weights.matrix, weights.matrix * predicted, weights.matrix * (rows.y - predicted))
        sums = [np.bincount(cells, term.ravel(), size * len(weights)) for term in terms]
        return np.reshape(sums, (3 * size, len(weights)))

    def evaluate(self, sums: Array) -> Array:
        """Return the observed mean on the grid, given `sum_bins` along the last axis."""
        weights, predicted, errors = np.split(sums, 3, axis=-1)
        with np.errstate(invalid="ignore", divide="ignore"):
            x = np.where(weights > 0, predicted / weights - self.grid[0], 0)
            total = weights @ self.kernel
            mean, square, error, product = (
                terms @ self.kernel / total
                for terms in (weights * x, weights * x * x, errors, errors * x)
            )
            ridge = 1e-4 * np.ptp(self.grid) ** 2 + 1e-300
            slope = (product - mean * error) / (square - mean**2 + ridge)
        return np.asarray(self.grid + error + slope * (self.grid - self.grid[0] - mean))
