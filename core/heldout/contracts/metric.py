"""The metric contract."""

import abc
from functools import cached_property
from typing import ClassVar, Literal

import attrs
import numpy as np

from heldout.arrays import Array, Index
from heldout.contracts.plugin import Plugin
from heldout.contracts.weights import Remembering, Weights
from heldout.data.sample import Sample
from heldout.distributions.predictive import Distribution, Predictive
from heldout.numerics.design import Design


@attrs.frozen(eq=False, slots=False)
class Scored(Remembering):
    """One learner's predictions of held-out rows. Every field has one entry a row.

    Attributes:
        y: The observed outcome.
        prediction: What was predicted.
        weights: The rows as they were observed: a block of one vector.
        fold: Which fitted model made the prediction.
        design: How the rows were sampled.
        threshold: The probability from which a row is called positive, if there is one.
        baseline: The prediction from the training outcomes alone, if there is one.
    """

    y: Array
    prediction: Predictive
    weights: Weights = attrs.field()
    fold: Index = attrs.field()
    design: Design = attrs.field()
    threshold: Array | None = None
    baseline: Predictive | None = None

    @weights.default
    def _once_each(self) -> Weights:
        return Weights(np.ones((1, len(self.y))))

    @fold.default
    def _one_fold(self) -> Index:
        return np.zeros(len(self.y), dtype=np.intp)

    @design.default
    def _one_by_one(self) -> Design:
        return Design.of(len(self.y))

    @classmethod
    def of(
        cls,
        sample: Sample,
        prediction: Predictive,
        fold: Index | None = None,
        baseline: Predictive | None = None,
        threshold: float | None = None,
    ) -> Scored:
        """A sample's rows. With no `threshold`, a binary outcome's is the training prevalence."""
        cut = baseline.mean if baseline is not None and sample.kind == "binary" else None
        if threshold is not None:
            cut = np.broadcast_to(threshold, len(sample))
        weights = Weights(sample.counts[None], sample.weights)
        fold = np.zeros(len(sample), dtype=np.intp) if fold is None else fold
        return cls(sample.y, prediction, weights, fold, sample.design, cut, baseline)

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def error(self) -> Array:
        """The outcome minus the point prediction: positive means under-prediction."""
        return self.y - self.prediction.point

    @property
    def distribution(self) -> Distribution | None:
        """The prediction, unless it is a bare point."""
        return self.prediction if isinstance(self.prediction, Distribution) else None

    @property
    def independent(self) -> bool:
        """Whether the rows have neither sampling weights nor clusters."""
        return self.weights.sampling is None and self.design.cluster is None

    @cached_property
    def z(self) -> Array:
        """The normal quantile of each outcome's centile."""
        assert self.distribution is not None
        return self.distribution.z(self.y)

    @cached_property
    def log_density(self) -> Array:
        assert self.distribution is not None
        return self.distribution.log_density(self.y)

    @cached_property
    def crps(self) -> Array:
        assert self.distribution is not None
        return self.distribution.crps(self.y)

    def forget(self) -> None:
        super().forget()
        self.weights.forget()
        vars(self).pop("error", None)

    def within_folds(self, values: Array) -> Array:
        """One value a row, less the weighted mean of its fold."""
        weights = self.weights.matrix[0]
        totals = np.maximum(np.bincount(self.fold, weights), 1e-300)
        return np.asarray(values - (np.bincount(self.fold, weights * values) / totals)[self.fold])

    def take(self, rows: Index) -> Scored:
        """Some of the rows."""
        return Scored(
            self.y[rows],
            self.prediction.take(rows),
            self.weights.take(rows),
            self.fold[rows],
            self.design.take(rows),
            None if self.threshold is None else self.threshold[rows],
            None if self.baseline is None else self.baseline.take(rows),
        )


class Metric(Plugin):
    """A number that describes held-out predictions.

    Attributes:
        better: "lower", "higher", the ideal value, or None for a descriptive metric.
        bounds: The least and the greatest possible value.
        needs: Parts of `Scored` without which it is undefined.
        takes_weights: It is valid under sampling weights.
        resampled: Resampling gives it a valid interval.
        table: The table of `assess` that always has it as a column, if any.
        default: A study that names no metrics reports it.
        headline: Summaries show it first.
    """

    better: ClassVar[Literal["lower", "higher"] | float | None] = None
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    needs: ClassVar[tuple[Literal["threshold", "baseline", "distribution"], ...]] = ()
    takes_weights: ClassVar[bool] = True
    resampled: ClassVar[bool] = True
    table: ClassVar[Literal["overall", "marginal"] | None] = None
    default: ClassVar[bool] = True
    headline: ClassVar[bool] = False

    @abc.abstractmethod
    def score(self, rows: Scored, weights: Weights) -> Array:
        """The metric under each weight vector, shape (vectors,). NaN where it is undefined."""

    def why_undefined(self, rows: Scored) -> str:
        """The reason that the metric is NaN on these rows."""
        return "undefined on these rows"

    def note(self, rows: Scored) -> str:
        """What a reader should know about its value on these rows."""
        return ""

    def influence(self, rows: Scored) -> Array | None:
        """For a metric with an analytic variance: one number a row, whose squares add up to it.

        It is asked only of independent, equally weighted rows.
        """
        return None

    def correct_limits(
        self, limits: tuple[float, float], estimate: float, replicates: Array
    ) -> tuple[float, float]:
        """The 95% limits to report, for a metric whose bootstrap limits are known to be off."""
        return limits


class MeanLoss(Metric):
    """A metric that is the mean of a loss for each row."""

    better: ClassVar[Literal["lower", "higher"] | float | None] = "lower"

    @abc.abstractmethod
    def loss(self, y: Array, prediction: Predictive) -> Array:
        """Each row's loss."""

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.mean(rows.once(self._losses))

    def _losses(self, rows: Scored) -> Array:
        losses = np.asarray(self.loss(rows.y, rows.prediction), dtype=np.float64)
        if losses.shape != rows.y.shape:
            raise ValueError(f"loss() must return one number a row; got shape {losses.shape}")
        return losses
