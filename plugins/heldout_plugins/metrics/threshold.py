"""Classification metrics, where a row is classified as positive if p >= threshold."""

import abc
from typing import ClassVar, Literal, NamedTuple

import attrs
import numpy as np
import scipy

import heldout
from heldout import Array, Scored, Weights
from heldout_plugins.metrics.errors import divide_or_nan
from heldout_plugins.metrics.probability import describe_missing_class


class ConfusionCounts(NamedTuple):
    """Weighted counts of true and false positives and negatives."""

    tp: Array
    fp: Array
    tn: Array
    fn: Array


def _build_cell_indicators(rows: Scored) -> scipy.sparse.csc_array:
    """Return the indicator matrix of each row's confusion matrix cell, shape (4, rows)."""
    assert rows.threshold is not None
    cell = np.where(rows.prediction.mean >= rows.threshold, 1 - rows.y, 2 + rows.y)
    starts = np.arange(len(cell) + 1, dtype=np.int32)
    entries = np.ones(len(cell)), cell.astype(np.int32), starts
    return scipy.sparse.csc_array(entries, (4, len(cell)))


def _count_confusion(weights: Weights, rows: Scored) -> ConfusionCounts:
    return ConfusionCounts(*weights.project(rows.compute_once(_build_cell_indicators)))


def _sum_cells(counts: ConfusionCounts, cells: tuple[str, ...]) -> Array:
    return np.asarray(sum(getattr(counts, cell) for cell in cells))


def _flag_cells(rows: Scored, cells: tuple[str, ...]) -> Array:
    """Return 1 for each row in one of `cells`, and 0 for the others."""
    is_selected = np.array([cell in cells for cell in ConfusionCounts._fields], np.float64)
    return np.asarray(is_selected @ rows.compute_once(_build_cell_indicators))


class _ThresholdMetric(heldout.Metric):
    outcomes = ("binary",)
    needs = ("threshold",)
    better: ClassVar[Literal["lower", "higher"] | None] = "higher"
    bounds = (0.0, 1.0)
    undefined_reason: ClassVar[str] = ""

    @abc.abstractmethod
    def score_counts(self, counts: ConfusionCounts) -> Array: ...

    def score(self, rows: Scored, weights: Weights) -> Array:
        return self.score_counts(weights.compute_once(_count_confusion, rows))

    def why_undefined(self, rows: Scored) -> str:
        return self.undefined_reason or describe_missing_class(rows)


class _Count(_ThresholdMetric):
    better = None
    bounds = (0, np.inf)
    cell: ClassVar[str]

    def score_counts(self, counts: ConfusionCounts) -> Array:
        return _sum_cells(counts, (self.cell,))

    def linearize(self, rows: Scored) -> Array:
        return _flag_cells(rows, (self.cell,)) * rows.weights.total


class _Proportion(_ThresholdMetric):
    numerator: ClassVar[tuple[str, ...]]
    denominator: ClassVar[tuple[str, ...]]

    def score_counts(self, counts: ConfusionCounts) -> Array:
        return divide_or_nan(
            _sum_cells(counts, self.numerator), _sum_cells(counts, self.denominator)
        )

    def count_trials(self, rows: Scored) -> Array:
        return _flag_cells(rows, self.denominator)


@attrs.frozen
class TruePositives(_Count):
    """Events classified as positive."""

    name = "true_positives"
    title = "True positives"
    cell = "tp"


@attrs.frozen
class FalsePositives(_Count):
    """Non-events classified as positive."""

    name = "false_positives"
    title = "False positives"
    cell = "fp"


@attrs.frozen
class TrueNegatives(_Count):
    """Non-events classified as negative."""

    name = "true_negatives"
    title = "True negatives"
    cell = "tn"


@attrs.frozen
class FalseNegatives(_Count):
    """Events classified as negative."""

    name = "false_negatives"
    title = "False negatives"
    cell = "fn"


@attrs.frozen
class Sensitivity(_Proportion):
    """The share of events classified as positive."""

    name = "sensitivity"
    title = "Sensitivity"
    numerator = ("tp",)
    denominator = ("tp", "fn")


@attrs.frozen
class Specificity(_Proportion):
    """The share of non-events classified as negative."""

    name = "specificity"
    title = "Specificity"
    numerator = ("tn",)
    denominator = ("tn", "fp")


@attrs.frozen
class FalsePositiveRate(_Proportion):
    """The share of non-events classified as positive."""

    name = "false_positive_rate"
    title = "False positive rate"
    better = "lower"
    numerator = ("fp",)
    denominator = ("tn", "fp")


@attrs.frozen
class FalseNegativeRate(_Proportion):
    """The share of events classified as negative."""

    name = "false_negative_rate"
    title = "False negative rate"
    better = "lower"
    numerator = ("fn",)
    denominator = ("tp", "fn")


@attrs.frozen
class PositivePredictiveValue(_Proportion):
    """The share of positive classifications that are events."""

    name = "ppv"
    title = "Positive predictive value"
    undefined_reason = "no row is called positive"
    numerator = ("tp",)
    denominator = ("tp", "fp")


@attrs.frozen
class NegativePredictiveValue(_Proportion):
    """The share of negative classifications that are non-events."""

    name = "npv"
    title = "Negative predictive value"
    undefined_reason = "no row is called negative"
    numerator = ("tn",)
    denominator = ("tn", "fn")


@attrs.frozen
class Accuracy(_Proportion):
    """The share of rows classified correctly."""

    name = "accuracy"
    title = "Accuracy"
    numerator = ("tp", "tn")
    denominator = ConfusionCounts._fields


@attrs.frozen
class BalancedAccuracy(_ThresholdMetric):
    """The mean of sensitivity and specificity."""

    name = "balanced_accuracy"
    title = "Balanced accuracy"

    def score_counts(self, counts: ConfusionCounts) -> Array:
        return (Sensitivity().score_counts(counts) + Specificity().score_counts(counts)) / 2


@attrs.frozen
class F1(_ThresholdMetric):
    """The harmonic mean of sensitivity and positive predictive value."""

    name = "f1"
    title = "F1 score"
    undefined_reason = "there are no events, and no row is called positive"

    def score_counts(self, counts: ConfusionCounts) -> Array:
        return divide_or_nan(2 * counts.tp, 2 * counts.tp + counts.fp + counts.fn)


@attrs.frozen
class Youden(_ThresholdMetric):
    """Sensitivity plus specificity, minus 1."""

    name = "youden"
    title = "Youden's index"
    bounds = (-1.0, 1.0)
    default = False

    def score_counts(self, counts: ConfusionCounts) -> Array:
        return 2 * BalancedAccuracy().score_counts(counts) - 1


@attrs.frozen
class MatthewsCorrelation(_ThresholdMetric):
    """The correlation between the classification and the outcome."""

    name = "mcc"
    title = "Matthews correlation"
    bounds = (-1.0, 1.0)
    default = False

    def score_counts(self, counts: ConfusionCounts) -> Array:
        tp, fp, tn, fn = counts
        margins = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
        return divide_or_nan(tp * tn - fp * fn, np.sqrt(margins))

    def why_undefined(self, rows: Scored) -> str:
        return describe_missing_class(rows) or "every row is classified alike"


@attrs.frozen
class PredictedPositiveFraction(_Proportion):
    """The share of rows classified as positive."""

    name = "predicted_positive_fraction"
    title = "Proportion called positive"
    better = None
    numerator = ("tp", "fp")
    denominator = ConfusionCounts._fields


@attrs.frozen
class NetBenefit(heldout.Metric):
    """True positives less false positives times the threshold's odds, per row."""

    name = "net_benefit"
    title = "Net benefit"
    outcomes = ("binary",)
    needs = ("threshold",)
    better = "higher"
    bounds = (-np.inf, 1)

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.mean(rows.compute_once(_compute_benefits))

    def linearize(self, rows: Scored) -> Array:
        return rows.compute_once(_compute_benefits)

    def compute_bounds(self, rows: Scored) -> tuple[float, float]:
        assert rows.threshold is not None
        threshold = float(np.max(rows.threshold))
        return (-threshold / (1 - threshold), 1) if threshold < 1 else self.bounds


@attrs.frozen
class StandardizedNetBenefit(heldout.Metric):
    """Net benefit over the event rate, which is that of a perfect rule."""

    name = "standardized_net_benefit"
    title = "Standardized net benefit"
    outcomes = ("binary",)
    needs = ("threshold",)
    better = "higher"
    bounds = (-np.inf, 1)
    default = False
    net_benefit: ClassVar = NetBenefit()

    def score(self, rows: Scored, weights: Weights) -> Array:
        return divide_or_nan(self.net_benefit.score(rows, weights), weights.mean(rows.y))

    def why_undefined(self, rows: Scored) -> str:
        return describe_missing_class(rows)


def _compute_benefits(rows: Scored) -> Array:
    assert rows.threshold is not None
    utility = np.where(rows.y == 1, 1.0, -rows.threshold / (1 - rows.threshold))
    return np.where(rows.prediction.mean >= rows.threshold, utility, 0.0)
