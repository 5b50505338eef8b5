"""The metric contract."""

import abc
from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np

from heldout.arrays import Array
from heldout.contracts.plugin import Plugin
from heldout.contracts.scored import Scored
from heldout.distributions.predictive import Predictive
from heldout.stats.weights import Weights


class Metric(Plugin):
    """A scalar summary of held-out predictions.

    Attributes:
        better: "lower", "higher", the ideal value, or None for a descriptive metric.
        bounds: The minimum and maximum possible values. Intervals are computed on the logit or
            log scale between them.
        needs: The fields of `Scored` without which the metric is undefined.
        ranking: Whether it depends only on the order of the predictions, and so suits a marker.
        takes_weights: Whether the metric is valid under sampling weights.
        resampled: Whether resampling gives a valid interval.
        exponent: The power of the metric that is a mean: 2 for a root mean square. Limits from
            `linearize` are computed on that scale. Other than 1, it needs a lower bound of 0.
        table: The table of `assess` that always has the metric as a column, if any.
        default: Whether a study that names no metrics reports it.
        headline: Whether summaries show it first.
    """

    _plugin_kind = "metric"
    better: ClassVar[Literal["lower", "higher"] | float | None] = None
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    needs: ClassVar[tuple[Literal["threshold", "baseline", "distribution"], ...]] = ()
    ranking: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = True
    resampled: ClassVar[bool] = True
    exponent: ClassVar[int] = 1
    table: ClassVar[Literal["overall", "marginal"] | None] = None
    default: ClassVar[bool] = True
    headline: ClassVar[bool] = False

    @abc.abstractmethod
    def score(self, rows: Scored, weights: Weights) -> Array:
        """Compute the metric under each weight vector.

        Args:
            rows: The held-out outcomes and predictions.
            weights: A block of weight vectors over `rows`: the observed sample, or replicates.

        Returns:
            One value per vector, shape (vectors,). NaN where the metric is undefined.
        """

    def list_columns(self) -> Sequence[str]:
        """List the further columns of the user's table that the metric reads, such as a cost.

        Returns:
            Their names, which become the keys of `Scored.columns`. By default, none.
        """
        return ()

    def why_undefined(self, rows: Scored) -> str:
        """Explain a NaN score.

        Args:
            rows: The held-out outcomes and predictions.

        Returns:
            The reason that the metric is undefined on `rows`.
        """
        return "undefined on these rows"

    def note(self, rows: Scored) -> str:
        """Return a caveat to show with the score.

        Args:
            rows: The held-out outcomes and predictions.

        Returns:
            The message, or an empty string.
        """
        return ""

    def influence(self, rows: Scored) -> Array | None:
        """Compute influence values, for a metric with an analytic variance.

        Args:
            rows: The held-out outcomes and predictions. Always independent and equally weighted.

        Returns:
            Values whose squares sum to the variance, shape (rows,). None if there is no analytic
                variance.
        """
        return None

    def linearize(self, rows: Scored) -> Array | None:
        """Approximate the metric by a mean, so that its interval allows for skewed values.

        Args:
            rows: The held-out outcomes and predictions.

        Returns:
            Values whose weighted mean changes as the metric does when the weights change a little,
                shape (rows,). For a mean of losses, the losses. By default, None.
        """
        return None

    def count_trials(self, rows: Scored) -> Array | None:
        """Declare the metric a proportion, which gets a score interval even at 0 or 1.

        Args:
            rows: The held-out outcomes and predictions.

        Returns:
            Each row's number of trials before weighting, shape (rows,): 1 if the row is in the
                denominator, and otherwise 0. By default, None: the metric is not a proportion.
        """
        return None

    def compute_bounds(self, rows: Scored) -> tuple[float, float]:
        """Narrow `bounds`, for a metric whose range depends on a setting such as the threshold.

        Args:
            rows: The held-out outcomes and predictions.

        Returns:
            The minimum and maximum, to which the limits are clipped. By default, `bounds`.
        """
        return self.bounds

    def correct_limits(
        self, limits: tuple[float, float], estimate: float, replicates: Array
    ) -> tuple[float, float]:
        """Correct 95% bootstrap limits that are known to be biased.

        Args:
            limits: The uncorrected lower and upper limits.
            estimate: The metric on the observed rows.
            replicates: The metric on each replicate.

        Returns:
            The limits to report. By default, `limits`.
        """
        return limits


class MeanLoss(Metric):
    """A metric that is the weighted mean of a per-row loss."""

    better: ClassVar[Literal["lower", "higher"] | float | None] = "lower"

    @abc.abstractmethod
    def loss(self, y: Array, prediction: Predictive) -> Array:
        """Compute the loss of each row.

        Args:
            y: The observed outcomes, shape (rows,).
            prediction: The predictions of the same rows.

        Returns:
            The losses, shape (rows,).
        """

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.mean(rows.compute_once(self._compute_losses))

    def linearize(self, rows: Scored) -> Array | None:
        return rows.compute_once(self._compute_losses)

    def count_trials(self, rows: Scored) -> Array | None:
        if self.bounds == (0, 1) and np.isin(rows.compute_once(self._compute_losses), (0, 1)).all():
            return np.ones(len(rows))
        return None

    def _compute_losses(self, rows: Scored) -> Array:
        losses = np.asarray(self.loss(rows.y, rows.prediction), dtype=np.float64)
        if losses.shape != rows.y.shape:
            raise ValueError(f"loss() must return shape {rows.y.shape}; got shape {losses.shape}")
        return losses
