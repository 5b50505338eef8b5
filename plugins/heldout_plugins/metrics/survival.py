"""Metrics of a survival outcome, where the binary metric under censoring weights is not right.

What is known of every row, such as its prediction, is averaged without censoring weights.
"""

from typing import Any, ClassVar

import attrs
import numpy as np

import heldout
from heldout import Array, Scored, Weights
from heldout.stats import FollowUp, Recalibration
from heldout_plugins.metrics import calibration, probability, threshold
from heldout_plugins.metrics.errors import Brier, divide_or_nan, linearize_ratio, square_deviations
from heldout_plugins.metrics.survival_times import (
    CoxSlope,
    HarrellC,
    IntegratedBrier,
    UnoC,
    get_follow_up,
)

# Untyped, because mypy narrows the base classes' `outcomes` to their own kinds.
_SURVIVAL: Any = ("survival",)


@attrs.frozen
class IndexOfPredictionAccuracy(heldout.Metric):
    """1 - the Brier score over that of predicting the scored rows' own event rate."""

    name = "ipa"
    title = "Index of prediction accuracy"
    outcomes = ("binary",)
    better = "higher"
    bounds = (-np.inf, 1)
    default = False

    def score(self, rows: Scored, weights: Weights) -> Array:
        null_brier = weights.mean(rows.y) * weights.mean(1 - rows.y)
        return 1 - divide_or_nan(Brier().score(rows, weights), null_brier)

    def linearize(self, rows: Scored) -> Array:
        return -linearize_ratio(rows, Brier().linearize(rows), square_deviations(rows, rows.y))

    def why_undefined(self, rows: Scored) -> str:
        reason = rows.follow_up and rows.follow_up.undefined_reason
        return reason or f"there are no {'non-events' if rows.y.any() else 'events'}"


@attrs.frozen
class SurvivalIndexOfPredictionAccuracy(IndexOfPredictionAccuracy):
    """1 - the Brier score over that of predicting the scored rows' own risk by the horizon."""

    outcomes = _SURVIVAL
    table = "overall"
    default = True


@attrs.frozen
class RowCount(probability.RowCount):
    """The number of rows, censored ones included."""

    outcomes = _SURVIVAL


@attrs.frozen
class EventCount(probability.EventCount):
    """The number of rows with the event by the horizon."""

    outcomes = _SURVIVAL

    def score(self, rows: Scored, weights: Weights) -> Array:
        return super().score(rows, weights.unadjusted)


class _UnadjustedMetric(heldout.Metric):
    """A binary metric of the predictions alone, which needs no censoring weights."""

    outcomes = _SURVIVAL

    def score(self, rows: Scored, weights: Weights) -> Array:
        scores = super().score(rows, weights.unadjusted)  # type: ignore[safe-super]
        return np.where(weights.total > 0, scores, np.nan)

    def why_undefined(self, rows: Scored) -> str:
        return get_follow_up(rows).undefined_reason


@attrs.frozen
class MeanPrediction(_UnadjustedMetric, probability.MeanPrediction):
    """The mean predicted risk by the horizon, censored rows included."""


@attrs.frozen
class ObservedOverExpected(probability.ObservedOverExpected):
    """The censoring-weighted observed risk by the horizon over the mean predicted risk."""

    outcomes = _SURVIVAL

    def score(self, rows: Scored, weights: Weights) -> Array:
        return divide_or_nan(weights.mean(rows.y), weights.unadjusted.mean(rows.prediction.mean))

    def why_undefined(self, rows: Scored) -> str:
        return get_follow_up(rows).undefined_reason or super().why_undefined(rows)


@attrs.frozen
class CalibrationInTheLarge(calibration.CalibrationInTheLarge):
    """The shift in log odds that makes the mean predicted risk the observed risk."""

    outcomes = _SURVIVAL

    def score(self, rows: Scored, weights: Weights) -> Array:
        if get_follow_up(rows).undefined_reason:
            return np.full(len(weights), np.nan)
        return rows.compute_once(Recalibration.from_rows).match_event_rate(weights)

    def why_undefined(self, rows: Scored) -> str:
        return get_follow_up(rows).undefined_reason or super().why_undefined(rows)


@attrs.frozen
class PredictedPositiveFraction(_UnadjustedMetric, threshold.PredictedPositiveFraction):
    """The share of rows classified as positive, censored ones included."""


def _select_side(rows: Scored, is_positive: bool) -> tuple[heldout.Index, FollowUp]:
    """Return the indices and follow-up of the rows classified as positive, or as negative."""
    assert rows.threshold is not None
    indices = np.flatnonzero((rows.prediction.mean >= rows.threshold) == is_positive)
    return indices, get_follow_up(rows).take(indices)


def _estimate_side(weights: Weights, rows: Scored, is_positive: bool) -> tuple[Array, Array]:
    """Return the weight of one side of the threshold, and that side's own risk by the horizon."""
    indices, follow_up = rows.compute_once(_select_side, is_positive)
    side = weights.unadjusted.take(indices)
    # An empty side has no events, but its weight of 0 must not make a count undefined.
    risk = np.where(side.total > 0, follow_up.estimate_event_rate(side), 0.0)
    return side.total, np.where(weights.total > 0, risk, np.nan)


class _SideMetric(heldout.Metric):
    """A function of the positives' and negatives' own censoring-weighted risks."""

    outcomes = _SURVIVAL

    def score(self, rows: Scored, weights: Weights) -> Array:
        assert isinstance(self, threshold._ThresholdMetric)
        positives, positive_risk = weights.compute_once(_estimate_side, rows, True)
        negatives, negative_risk = weights.compute_once(_estimate_side, rows, False)
        tp, fn = positives * positive_risk, negatives * negative_risk
        return self.score_counts(threshold.ConfusionCounts(tp, positives - tp, negatives - fn, fn))

    def why_undefined(self, rows: Scored) -> str:
        return _describe_lost_side(rows) or super().why_undefined(rows)


def _describe_lost_side(rows: Scored) -> str:
    """Return which rows have no estimate of their risk, or an empty string."""
    if reason := get_follow_up(rows).undefined_reason:
        return reason
    for is_positive, name in ((True, "positives"), (False, "negatives")):
        indices, follow_up = rows.compute_once(_select_side, is_positive)
        if len(indices) and follow_up.undefined_reason:
            return f"among the {name}, {follow_up.undefined_reason}"
    return ""


@attrs.frozen
class TruePositives(_SideMetric, threshold.TruePositives):
    """The estimated number of positives with the event by the horizon."""

    default = False


@attrs.frozen
class FalsePositives(_SideMetric, threshold.FalsePositives):
    """The estimated number of positives without the event by the horizon."""

    default = False


@attrs.frozen
class TrueNegatives(_SideMetric, threshold.TrueNegatives):
    """The estimated number of negatives without the event by the horizon."""

    default = False


@attrs.frozen
class FalseNegatives(_SideMetric, threshold.FalseNegatives):
    """The estimated number of negatives with the event by the horizon."""

    default = False


@attrs.frozen
class PositivePredictiveValue(_SideMetric, threshold.PositivePredictiveValue):
    """The positives' own risk by the horizon."""


@attrs.frozen
class NegativePredictiveValue(_SideMetric, threshold.NegativePredictiveValue):
    """1 - the negatives' own risk by the horizon."""


@attrs.frozen
class NetBenefit(threshold.NetBenefit):
    """True less false positives times the threshold's odds, from the positives' own risk."""

    outcomes = _SURVIVAL

    def score(self, rows: Scored, weights: Weights) -> Array:
        positives, risk = weights.compute_once(_estimate_side, rows, True)
        costs = weights.unadjusted.sum(rows.compute_once(_compute_positive_odds))
        return (positives * risk - (1 - risk) * costs) / weights.unadjusted.total

    def why_undefined(self, rows: Scored) -> str:
        return _describe_lost_side(rows) or super().why_undefined(rows)


def _compute_positive_odds(rows: Scored) -> Array:
    """Return the odds of each positive's threshold, which can differ by fold."""
    assert rows.threshold is not None
    odds = rows.threshold / (1 - rows.threshold)
    return np.where(rows.prediction.mean >= rows.threshold, odds, 0.0)


@attrs.frozen
class StandardizedNetBenefit(threshold.StandardizedNetBenefit):
    """Net benefit over the observed risk by the horizon."""

    outcomes = _SURVIVAL
    net_benefit: ClassVar = NetBenefit()


METRICS: list[type[heldout.Metric]] = [
    IndexOfPredictionAccuracy,
    SurvivalIndexOfPredictionAccuracy,
    UnoC,
    HarrellC,
    CoxSlope,
    IntegratedBrier,
    RowCount,
    EventCount,
    MeanPrediction,
    ObservedOverExpected,
    CalibrationInTheLarge,
    TruePositives,
    FalsePositives,
    TrueNegatives,
    FalseNegatives,
    PositivePredictiveValue,
    NegativePredictiveValue,
    PredictedPositiveFraction,
    NetBenefit,
    StandardizedNetBenefit,
]
