"""Adapters from binary learners and metrics to a time-to-event outcome."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from heldout.arrays import Array, LazySequence
from heldout.contracts.learner import Learner, Model
from heldout.contracts.metric import Metric
from heldout.contracts.scored import Scored
from heldout.data.sample import Sample, normalize_weights
from heldout.errors import DataError
from heldout.outcomes.binary.outcome import BinaryOutcome
from heldout.registry.descriptions import get_title
from heldout.stats.weights import Weights
from heldout.training.trained import train_on_tables


class HorizonLearner(Learner):
    """A binary learner, fitted to the event by the horizon under censoring weights."""

    outcomes = ("survival",)
    takes_counts = takes_weights = True

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        vars(self).update(
            name=learner.name,
            title=get_title(type(learner)),
            requires=learner.requires,
            takes_missing=learner.takes_missing,
            takes_new_levels=learner.takes_new_levels,
            is_fixed=learner.is_fixed,
        )

    @property
    def is_regression(self) -> bool:
        return self.learner.is_regression

    def fit(self, sample: Sample, seed: int) -> Model:
        return self.fit_imputed([sample], seed)

    def fit_imputed(self, samples: Sequence[Sample], seed: int) -> Model:
        sample = samples[0]
        follow_up = sample.outcome.build_follow_up(sample.isolate_censoring())
        assert follow_up is not None
        censoring_weights = follow_up.weights.counts[0] / sample.counts
        binary = build_binary_sample(sample)
        if len(known := np.flatnonzero(censoring_weights > 0)) == 0:
            raise DataError(
                f"No training row is followed to horizon={sample.outcome.horizons[0]:g}."
            )
        weights = censoring_weights * (1.0 if sample.weights is None else sample.weights)
        weighted = attrs.evolve(binary, weights=normalize_weights(weights, sample.counts))
        tables = LazySequence(lambda index: samples[index].x.take(known), len(samples))
        return train_on_tables(self.learner, weighted.take(known), tables, seed)

    def describe_method(self, sample: Sample) -> str:
        return "was fitted to the event by the horizon, under censoring weights"

    def list_factors(self) -> Sequence[str]:
        return self.learner.list_factors()

    def uses(self, sample: Sample) -> Sequence[str]:
        return self.learner.uses(build_binary_sample(sample))


class _HorizonMetric(Metric):
    """A binary metric that is undefined, and not called, where no row is followed to the horizon.

    It has no analytic variance, which would ignore the estimation of the censoring weights.
    """

    def __init__(self, metric: Metric) -> None:
        self.metric = metric

    def __getattribute__(self, name: str) -> Any:
        """Delegate the declarations and the other methods, which `Metric` would shadow."""
        if name.startswith("__") or name in ("metric", "score", "why_undefined", "influence"):
            return super().__getattribute__(name)
        return getattr(self.metric, name)

    def score(self, rows: Scored, weights: Weights) -> Array:
        is_defined = weights.total > 0
        if not is_defined.any():
            return np.full(len(weights), np.nan)
        scores = np.array(self.metric.score(rows, weights), np.float64)
        return np.where(is_defined, scores, np.nan) if scores.shape == is_defined.shape else scores

    def why_undefined(self, rows: Scored) -> str:
        assert rows.follow_up is not None
        return rows.follow_up.undefined_reason or self.metric.why_undefined(rows)


class _CorrectedHorizonMetric(_HorizonMetric):
    """The interval method is selected by whether the class overrides `correct_limits`."""

    def correct_limits(
        self, limits: tuple[float, float], estimate: float, replicates: Array
    ) -> tuple[float, float]:
        return self.metric.correct_limits(limits, estimate, replicates)


def adapt_metric(metric: Metric) -> Metric:
    """Return the metric as a view at a horizon scores it."""
    if "survival" in metric.outcomes:
        return metric
    is_corrected = type(metric).correct_limits is not Metric.correct_limits
    return _CorrectedHorizonMetric(metric) if is_corrected else _HorizonMetric(metric)


def build_binary_sample(sample: Sample) -> Sample:
    """Return the same rows, with the event by the first horizon as their outcome."""
    assert sample.time is not None
    y = 1.0 * ((sample.y == 1) & (sample.time <= sample.outcome.horizons[0]))
    return attrs.evolve(
        sample,
        y=y,
        outcome=BinaryOutcome(sample.outcome.name, (0, 1)),
        time=None,
        censoring_table=None,
        censoring_indices=None,
    )
