"""First-order replicates of the metrics of a time to event that are no functions of sums."""

from typing import NamedTuple

import numpy as np

from heldout import Array, Scored, Weights
from heldout.stats import Recalibration


def can_linearize(rows: Scored, weights: Weights) -> bool:
    """Return whether `weights` is a block of replicates for which first order is accurate."""
    return len(weights) > Recalibration.few_vectors and rows.is_nearly_linear


class Linearization(NamedTuple):
    """A metric's observed value, and its derivatives with respect to each row's log weight.

    Attributes:
        adjusted: The derivatives for the weights that include the censoring weights. They sum to 0.
        unadjusted: Those for the weights that do not. They also sum to 0.
    """

    estimate: float
    adjusted: Array | None = None
    unadjusted: Array | None = None

    def score(self, rows: Scored, weights: Weights) -> Array:
        scores = np.full(len(weights), self.estimate)
        for derivatives, observed, replicates in (
            (self.adjusted, rows.weights, weights),
            (self.unadjusted, rows.weights.unadjusted, weights.unadjusted),
        ):
            if derivatives is not None and derivatives.any():
                values = derivatives / np.maximum(observed.matrix[0], 1e-300)
                scores += replicates.mean(values) * observed.total
        return scores
