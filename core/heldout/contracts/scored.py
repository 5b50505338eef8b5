"""Held-out rows with their predictions, as metrics receive them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, cast

import attrs
import numpy as np
from numpy.typing import NDArray

from heldout.arrays import Array, Index
from heldout.data.sample import Sample
from heldout.distributions.bernoulli import Bernoulli
from heldout.distributions.predictive import Distribution, Predictive
from heldout.stats.censoring import MIN_LINEAR_UNIT_COUNT, FollowUp
from heldout.stats.survey import SurveyDesign
from heldout.stats.weights import Memoized, Weights

_MIN_LINEAR_UNITS_PER_FOLD = 20


@attrs.frozen(eq=False, slots=False)
class Scored(Memoized):
    """One learner's predictions of held-out rows. Every field has one entry a row.

    A time to event is scored as a binary outcome: `y` is 1 for the event by one horizon,
    `prediction` is the risk by then, and `weights` includes the censoring weights.

    Attributes:
        y: The observed outcome.
        prediction: What was predicted.
        weights: The rows as they were observed: a block of one vector.
        fold: The index of the fitted model that made the prediction.
        design: How the rows were sampled.
        threshold: The probability from which a row is called positive, if there is one.
        baseline: The prediction from the training outcomes alone, if there is one.
        follow_up: For a time to event, the times, the statuses and the horizon.
        curve: For a time to event, the prediction whose `cdf` is the risk by any time.
        columns: The user's columns that `Metric.list_columns` names, as numbers or labels.
    """

    y: Array
    prediction: Predictive
    weights: Weights = attrs.field()
    fold: Index = attrs.field()
    design: SurveyDesign = attrs.field()
    threshold: Array | None = None
    baseline: Predictive | None = None
    follow_up: FollowUp | None = None
    curve: Distribution | None = None
    columns: Mapping[str, NDArray[Any]] = attrs.field(factory=dict)

    @weights.default
    def _make_unit_weights(self) -> Weights:
        return Weights(np.ones((1, len(self.y))))

    @fold.default
    def _make_single_fold(self) -> Index:
        return np.zeros(len(self.y), dtype=np.intp)

    @design.default
    def _make_simple_design(self) -> SurveyDesign:
        return SurveyDesign.from_codes(len(self.y))

    @classmethod
    def from_sample(
        cls,
        sample: Sample,
        prediction: Predictive,
        fold: Index | None = None,
        baseline: Predictive | None = None,
        threshold: float | None = None,
        follow_up: FollowUp | None = None,
    ) -> Scored:
        """Pair a sample with predictions of its rows.

        Args:
            sample: The rows.
            prediction: One prediction for each of them.
            fold: Each row's fold. By default there is one fold.
            baseline: Each row's prediction from the training outcomes alone.
            threshold: The least risk called positive. By default, the baseline's risk.
            follow_up: For a time to event, its follow-up. By default, to the first horizon, with
                a censoring model of these rows alone.

        Returns:
            The rows as metrics receive them.
        """
        y, weights, curve = sample.y, Weights(sample.counts[None], sample.weights), None
        if follow_up := follow_up or sample.outcome.build_follow_up(sample.isolate_censoring()):
            y, weights, curve = follow_up.y, follow_up.weights, cast(Distribution, prediction)
            prediction = Bernoulli(curve.cdf(follow_up.horizon))
            if isinstance(baseline, Distribution):
                baseline = Bernoulli(baseline.cdf(follow_up.horizon))
        thresholds = None if baseline is None else sample.outcome.get_default_threshold(baseline)
        if threshold is not None:
            thresholds = np.broadcast_to(threshold, len(sample))
        fold = np.zeros(len(sample), dtype=np.intp) if fold is None else fold
        fields = y, prediction, weights, fold, sample.design, thresholds, baseline, follow_up, curve
        return cls(*fields, sample.columns)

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

    @cached_property
    def problem(self) -> str | None:
        """Why the predictions cannot be scored, or None."""
        return "some are not finite" if np.isnan(self.prediction.point).any() else None

    @property
    def independent(self) -> bool:
        """Whether the rows have no sampling weights, clusters, strata or censoring weights."""
        is_censored = self.follow_up is not None and self.follow_up.is_censored.any()
        is_simple = self.design.cluster is None and len(self.design.sizes) <= 1
        return self.weights.sampling is None and is_simple and not is_censored

    @cached_property
    def is_nearly_linear(self) -> bool:
        """Whether a smooth metric's replicates may be approximated to first order in the weights.

        It needs a time to event, with many sampling units both among the events and among the rows
        that are followed to the horizon.
        """
        if (follow_up := self.follow_up) is None:
            return False
        unit_count = min(
            follow_up.count_effective_units(rows, self.design.cluster)
            for rows in (self.y == 1, follow_up.time >= follow_up.horizon)
        )
        fold_count = int(np.count_nonzero(np.bincount(self.fold)))
        return unit_count >= max(MIN_LINEAR_UNIT_COUNT, _MIN_LINEAR_UNITS_PER_FOLD * fold_count)

    @cached_property
    def z(self) -> Array:
        """The normal quantile of each outcome's centile."""
        assert self.distribution is not None
        return self.distribution.z(self.y)

    @cached_property
    def log_density(self) -> Array:
        """The log density, or log probability, of each outcome."""
        assert self.distribution is not None
        return self.distribution.log_density(self.y)

    @cached_property
    def crps(self) -> Array:
        """Each row's continuous ranked probability score."""
        assert self.distribution is not None
        return self.distribution.crps(self.y)

    def adjust_weights(self, weights: Weights) -> Weights:
        """Convert a block of replicates to the weights under which these rows are scored.

        Args:
            weights: The replicates' counts and the sampling weights.

        Returns:
            The weights for `Metric.score`. Censoring weights are estimated again in each vector.
        """
        if self.follow_up is None:
            return weights
        return weights.compute_once(_add_censoring_weights, self.follow_up)

    def move_horizon(self, time: float, risks: Array | None = None) -> Scored:
        """Score a time to event by another time.

        Args:
            time: The new horizon.
            risks: `curve.cdf(time)`, if it is already computed.

        Returns:
            The same rows with the outcomes, risks and censoring weights by `time`, and with no
                threshold or baseline. The risks are NaN if no curve was predicted.
        """
        assert self.follow_up is not None
        assert self.curve is not None
        follow_up = attrs.evolve(self.follow_up, horizon=time)
        risks = self.curve.cdf(time) if risks is None else risks
        fields = follow_up.y, Bernoulli(risks), follow_up.weights
        return Scored(
            *fields, self.fold, self.design, None, None, follow_up, self.curve, self.columns
        )

    def clear_cache(self) -> None:
        """Release the memory of the cached values."""
        super().clear_cache()
        self.weights.clear_cache()
        vars(self).pop("error", None)

    def within_folds(self, values: Array) -> Array:
        """Centre values within folds.

        Args:
            values: One value a row.

        Returns:
            Each value minus the weighted mean of its fold.
        """
        weights = self.weights.matrix[0]
        totals = np.maximum(np.bincount(self.fold, weights), 1e-300)
        return np.asarray(values - (np.bincount(self.fold, weights * values) / totals)[self.fold])

    def take(self, rows: Index) -> Scored:
        """Select rows.

        Args:
            rows: Their indices.

        Returns:
            Those rows, with an empty cache.
        """
        follow_up = self.follow_up and self.follow_up.take(rows)
        return Scored(
            self.y[rows],
            self.prediction.take(rows),
            self.weights.take(rows) if follow_up is None else follow_up.weights,
            self.fold[rows],
            self.design.take(rows),
            None if self.threshold is None else self.threshold[rows],
            None if self.baseline is None else self.baseline.take(rows),
            follow_up,
            None if self.curve is None else self.curve.take(rows),
            {name: values[rows] for name, values in self.columns.items()},
        )


def _add_censoring_weights(weights: Weights, follow_up: FollowUp) -> Weights:
    return follow_up.compute_weights(weights)
