"""Calibrators of predicted risks."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Index
from heldout.contracts.calibrator import Calibrator
from heldout.contracts.equation import Equation
from heldout.contracts.scored import Scored
from heldout.distributions.bernoulli import CLIP_EPSILON, Bernoulli
from heldout.distributions.predictive import Distribution
from heldout.state import savable
from heldout.stats.recalibration import Recalibration

_MIN_BLOCK_ROWS = 5


@savable("logistic_calibrator")
@attrs.frozen
class LogisticCalibrator(Calibrator):
    """A line on the log odds. Its coefficients are NaN if they could not be estimated."""

    intercept: float
    slope: float

    @classmethod
    def fit(cls, rows: Scored, fit_slope: bool) -> Self:
        recalibration = Recalibration.from_rows(rows)
        shift, *tilts = recalibration.fit("line" if fit_slope else "level", rows.weights)[0]
        tilt = float(sum(tilts))
        return cls(float(shift - tilt * recalibration.centre), 1 + tilt)

    def format_equation(self, outputs: Sequence[str]) -> list[str]:
        slope = "+" if self.slope == 1 else f"{Equation.format_summand(self.slope)} *"
        return [
            f"{risk} = 1 / (1 + exp(-({self.intercept:.8g} {slope} "
            f"logit(clip({risk}, {CLIP_EPSILON:g}, 1 - {CLIP_EPSILON:g})))))"
            for risk in outputs
        ]

    def describe(self) -> str:
        if self.slope == 1:
            return f"added {self.intercept:+z.2f} to the log odds"
        return (
            f"multiplied the log odds by {self.slope:.2f} (1 is no change), and added "
            f"{self.intercept:+z.2f}"
        )

    def apply(self, prediction: Distribution) -> Distribution:
        log_odds = Bernoulli(prediction.mean).logit
        return Bernoulli(scipy.special.expit(self.intercept + self.slope * log_odds))


@savable("isotonic_calibrator")
@attrs.frozen(eq=False)
class IsotonicCalibrator(Calibrator):
    """A non-decreasing map, interpolated between the centres of the isotonic fit's steps."""

    centres: Array
    risks: Array

    @classmethod
    def fit(cls, rows: Scored, rows_per_person: int = 1) -> Self:
        """Each step gains one pseudo-row at its predicted risk, so that no risk is 0 or 1."""
        p, inverse = np.unique(rows.prediction.mean, return_inverse=True)
        row_weights = rows.weights.matrix[0]
        weights, events = (
            np.bincount(inverse, row_weights),
            np.bincount(inverse, row_weights * rows.y),
        )
        starts = scipy.optimize.isotonic_regression(events / weights, weights=weights).blocks[:-1]
        starts = _merge_small_blocks(
            starts, np.bincount(inverse), _MIN_BLOCK_ROWS * rows_per_person
        )
        weights, events, expected = (
            np.add.reduceat(v, starts) for v in (weights, events, weights * p)
        )
        centres = expected / weights
        risks = (events + centres) / (weights + 1)
        return cls(centres, scipy.optimize.isotonic_regression(risks, weights=weights).x)

    def format_equation(self, outputs: Sequence[str]) -> list[str]:
        points = (", ".join(f"{v:.8g}" for v in values) for values in (self.centres, self.risks))
        arguments = ", ".join(f"[{text}]" for text in points)
        return [f"{risk} = interp({risk}, {arguments})" for risk in outputs]

    def describe(self) -> str:
        index = np.abs(self.risks - self.centres).argmax()
        return (
            "applied an isotonic map, whose largest change at a knot is from a risk of "
            f"{self.centres[index]:.3g} to {self.risks[index]:.3g}"
        )

    def apply(self, prediction: Distribution) -> Distribution:
        return Bernoulli(np.interp(prediction.mean, self.centres, self.risks))


def _merge_small_blocks(starts: Index, row_counts: Index, min_count: int) -> Index:
    """Merge neighbouring steps until each has enough rows not to reveal one person's outcome."""
    offsets, kept = np.append(0, row_counts.cumsum()), [0]
    for start in starts[1:]:
        if min(offsets[start] - offsets[kept[-1]], offsets[-1] - offsets[start]) >= min_count:
            kept.append(start)
    return np.array(kept)
