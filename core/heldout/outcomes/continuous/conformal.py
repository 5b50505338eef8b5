"""Split conformal calibration, with the z-scores of the fit's own distribution as the scores."""

import math
from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.contracts.calibrator import Calibrator
from heldout.contracts.scored import Scored
from heldout.distributions.conformal import Conformal, ConformalTail, compute_conformal_scores
from heldout.distributions.discrete import randomize_jitter
from heldout.distributions.predictive import Distribution
from heldout.errors import DataError
from heldout.state import savable

# Scores are rounded outwards, which keeps the guarantee, so that no row's score is stored.
_STEPS_PER_INTERQUARTILE_RANGE = 32
_EXTREME_ROW_COUNT, _EXTREME_STEP_MULTIPLE = 4, 8


@savable("conformal_calibrator")
@attrs.frozen(eq=False)
class ConformalCalibrator(Calibrator):
    """Limits from the ranks of the calibration rows' scores.

    Attributes:
        basis: The rows on which the limits rest, and any condition of the guarantee, in words.
    """

    lower: ConformalTail
    upper: ConformalTail
    basis: str

    @classmethod
    def fit(cls, rows: Scored, group: str) -> Self:
        """Weighted conformal prediction (Tibshirani et al. 2019), with clusters as the units.

        The new row's weight, or its cluster's, is unknown, so it is taken to be the largest.
        """
        assert rows.distribution is not None
        scores = compute_conformal_scores(randomize_jitter(rows.distribution), rows.y)
        weights, cluster = rows.weights.matrix[0], rows.design.cluster
        totals = weights if cluster is None else np.bincount(cluster, weights)
        unit_count = np.count_nonzero(totals)
        if unit_count == 1 < len(rows):
            raise DataError(
                f"Conformal limits need several clusters, and the rows{group} are all of one. If "
                "new rows will come from this cluster, pass cluster=False."
            )
        basis = f"{len(rows):,} row" + "s" * (len(rows) > 1)
        if unit_count < len(rows):
            basis += f" in {unit_count:,} clusters, for a row of a new cluster"
        if np.ptp(totals[totals > 0]) > 0:
            unit = "row" if unit_count == len(rows) else "cluster"
            basis += f", provided that no new {unit} has more weight than the largest here"
        proportions, step = weights / (totals.sum() + totals.max()), _choose_step(scores)
        lower, upper = (_build_tail(sign * scores, proportions, step) for sign in (-1, 1))
        return cls(lower, upper, basis)

    @classmethod
    def create_unbounded(cls) -> Self:
        """Return the calibrator of a group without rows."""
        tail = ConformalTail(np.empty(0), np.empty(0))
        return cls(tail, tail, "no rows")

    def apply(self, prediction: Distribution) -> Distribution:
        return Conformal(prediction, self.lower, self.upper)

    def format_equation(self, outputs: Sequence[str]) -> list[str]:
        return ["# The quantiles are conformal limits, which Fit.predict_table gives."]

    def describe(self) -> str:
        level = min(
            tail.levels[tail.limits < np.inf].max(initial=0) for tail in (self.lower, self.upper)
        )
        coverage = max(math.floor(1e4 * (2 * level - 1) + 1e-6) / 100, 0)
        return (
            f"set conformal limits from {self.basis}; a central interval of over {coverage:g}% is "
            "infinite"
        )


def _choose_step(scores: Array) -> float:
    """Return a power of two, so that the grid says little about the scores."""
    interquartile_range = np.ptp(np.quantile(scores.clip(-1e6, 1e6), [0.25, 0.75])) or 1
    return float(2 ** np.floor(np.log2(interquartile_range / _STEPS_PER_INTERQUARTILE_RANGE)))


def _build_tail(scores: Array, proportions: Array, step: float) -> ConformalTail:
    order = np.argsort(scores)
    steps = np.full(len(scores), step)
    steps[-_EXTREME_ROW_COUNT:] *= _EXTREME_STEP_MULTIPLE
    limits, levels = (np.floor(scores[order] / steps) + 1) * steps, proportions[order].cumsum()
    is_stored = np.append(limits[1:] > limits[:-1], True) & (levels > 0.499)
    return ConformalTail(limits[is_stored], levels[is_stored])
