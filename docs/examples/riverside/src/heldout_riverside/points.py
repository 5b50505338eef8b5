"""A risk score that a nurse can add up on paper."""

import attrs
import numpy as np
import scipy
lazy from sklearn.linear_model import LogisticRegression

import heldout
from heldout import Array, Features, Sample


@attrs.frozen(eq=False)
class Scorecard(heldout.Model):
    """Whole points for each band or level, and a logistic curve from their total to a risk."""

    cuts: dict[int, Array]
    points: Array
    intercept: float
    slope: float

    def predict(self, x: Features) -> Array:
        total = _ticks(x, self.cuts) @ self.points
        return scipy.special.expit(self.intercept + self.slope * total)


@attrs.frozen
class PointsScore(heldout.Learner):
    """Cuts numbers into bands, and rounds a logistic regression on them to whole points.

    Attributes:
        bands: How many bands for each number, at its training quantiles.
        most_points: What the strongest item is worth.
    """

    name = "points_score"
    outcomes = ("binary",)
    requires = ("sklearn",)
    takes_weights = True

    bands: int = attrs.field(default=4, validator=attrs.validators.ge(2))
    most_points: int = attrs.field(default=10, validator=attrs.validators.ge(1))

    def fit(self, sample: Sample, seed: int) -> heldout.Model:
        shares = np.arange(1, self.bands) / self.bands
        cuts = {
            j: np.unique(np.quantile(sample.x.values[:, j], shares))
            for j, column in enumerate(sample.x.columns)
            if column.levels is None
        }
        ticks = _ticks(sample.x, cuts)
        slopes = LogisticRegression().fit(ticks, sample.y, sample.weights).coef_[0]
        points = np.rint(slopes / np.abs(slopes).max() * self.most_points)
        curve = LogisticRegression().fit((ticks @ points)[:, None], sample.y, sample.weights)
        return Scorecard(cuts, points, curve.intercept_[0], curve.coef_[0, 0])


def _ticks(x: Features, cuts: dict[int, Array]) -> Array:
    """Which boxes each row ticks: above each cut of a number, and at each level of a factor."""
    boxes = [
        values[:, None] > cuts[j] if j in cuts else values[:, None] == range(len(column.levels))
        for j, (column, values) in enumerate(zip(x.columns, x.values.T, strict=True))
    ]
    return np.hstack(boxes).astype(float)
