"""A design in which a linear model can fit smooth curves, whatever a predictor's distribution."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

import heldout
from heldout import Array, Features, Index, Scaling

_QUANTILE_COUNT = 17
_MAX_SCORE = 6.0  # standardized values are compressed smoothly toward this bound


@heldout.savable("curve_basis")
@attrs.frozen(eq=False)
class CurveBasis:
    """The terms of one numeric predictor: its scaled value, and cosines of its quantile level.

    Attributes:
        scaling: The predictor's mean and sd.
        knots: Its distinct quantiles.
        levels: The quantile level of each knot.
        cosine_count: The number of cosines. Their amplitudes fall, so a ridge penalty smooths.
        has_gaps: Whether a last term indicates a missing value, at which the others are 0.
    """

    scaling: Scaling
    knots: Array
    levels: Array
    cosine_count: int
    has_gaps: bool

    @classmethod
    def learn(cls, values: Array, weights: Array, max_cosines: int) -> Self:
        is_known = ~np.isnan(values)
        known, weights = values[is_known], weights[is_known]
        if len(known) == 0:
            known, weights = np.zeros(1), np.ones(1)
        grid = np.linspace(0, 1, _QUANTILE_COUNT)
        quantiles = np.quantile(known, grid, weights=weights, method="inverted_cdf")
        knots, indices = np.unique(quantiles, return_inverse=True)
        levels = np.bincount(indices, grid) / np.bincount(indices)
        cosine_count = min(max_cosines, max(len(np.unique(known)) - 2, 0))
        return cls(Scaling.learn(known, weights), knots, levels, cosine_count, not is_known.all())

    def expand(self, values: Array) -> list[Array]:
        """Return the blocks of terms, each of shape (terms, rows): linear, then curved."""
        is_missing = np.isnan(values)
        linear = _MAX_SCORE * np.tanh(self.scaling.apply(values) / _MAX_SCORE)
        frequencies = np.arange(1, self.cosine_count + 1)[:, None]
        angles = np.pi * frequencies * np.interp(values, self.knots, self.levels)
        blocks = [linear[None], np.cos(angles.astype(np.float32)) / frequencies]
        for block in blocks:
            block[:, is_missing] = 0
        return [np.vstack([blocks[0], is_missing]) if self.has_gaps else blocks[0], blocks[1]]


@heldout.savable("smooth_basis")
@attrs.frozen(eq=False)
class SmoothBasis:
    """The terms of all predictors. `curves` is None for a factor, which has one term a level."""

    curves: Sequence[CurveBasis | None]

    @classmethod
    def learn(cls, x: Features, weights: Array, max_cosines: int) -> Self:
        return cls(
            [
                None if column.levels else CurveBasis.learn(values, weights, max_cosines)
                for column, values in zip(x.columns, x.values.T, strict=True)
            ]
        )

    def expand(self, x: Features) -> tuple[Array, Index]:
        """Return the design, and each term's block: 2j for predictor j, 2j + 1 for its curve."""
        blocks: list[Array] = []
        for curve, column, values in zip(self.curves, x.columns, x.values.T, strict=True):
            if curve is None:
                indicators = values == np.arange(len(column.levels or ()))[:, None]
                blocks += [1.0 * indicators, np.empty((0, len(x)))]
            else:
                blocks += curve.expand(values)
        indices = np.arange(len(blocks)).repeat([len(block) for block in blocks])
        return np.vstack(blocks).T, indices
