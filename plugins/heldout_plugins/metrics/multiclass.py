"""Metrics of a multiclass outcome."""

import attrs
import numpy as np

import heldout
from heldout import Array, Predictive, Scored, Weights
from heldout_plugins.metrics.class_counts import (
    ClassAverage,
    count_confusion,
    find_observed_classes,
    get_categorical,
    sum_by_code,
)
from heldout_plugins.metrics.errors import divide_or_nan
from heldout_plugins.metrics.multiclass_ranking import (
    HandTillM,
    MulticlassAuc,
    PolytomousDiscriminationIndex,
)
from heldout_plugins.metrics.scores import MeanLogScore, StandardizedLogScore


@attrs.frozen
class MulticlassBrier(heldout.MeanLoss):
    """The mean over rows of the sum over classes of the squared error, from 0 to 2."""

    name = "brier"
    title = "Brier score"
    outcomes = ("multiclass",)
    table = "overall"
    bounds = (0, 2)
    headline = True

    def loss(self, y: Array, prediction: Predictive) -> Array:
        return get_categorical(prediction).compute_squared_errors(y)


@attrs.frozen
class MulticlassBrierSkill(heldout.Metric):
    """1 - the Brier score over that of predicting the training class proportions."""

    name = "brier_skill"
    title = "Brier skill score"
    outcomes = ("multiclass",)
    table = "overall"
    better = "higher"
    bounds = (-np.inf, 1)
    needs = ("baseline",)
    default = False

    def score(self, rows: Scored, weights: Weights) -> Array:
        baseline = weights.mean(rows.compute_once(_square_baseline_errors))
        return 1 - divide_or_nan(MulticlassBrier().score(rows, weights), baseline)

    def why_undefined(self, rows: Scored) -> str:
        return "the baseline makes no error"


@attrs.frozen
class MulticlassIpa(heldout.Metric):
    """1 - the Brier score over that of predicting the scored rows' own class proportions."""

    name = "ipa"
    title = "Index of prediction accuracy"
    outcomes = ("multiclass",)
    better = "higher"
    bounds = (-np.inf, 1)
    default = False

    def score(self, rows: Scored, weights: Weights) -> Array:
        totals = sum_by_code(weights, rows.y.astype(np.intp), int(rows.y.max()) + 1)
        null_brier = 1 - ((totals / totals.sum(axis=0)) ** 2).sum(axis=0)
        return 1 - divide_or_nan(MulticlassBrier().score(rows, weights), null_brier)

    def why_undefined(self, rows: Scored) -> str:
        return "only one class occurs"


@attrs.frozen
class MulticlassLogLoss(heldout.MeanLoss):
    """Minus the mean natural log of the probability of the observed class."""

    name = "log_loss"
    title = "Log loss"
    outcomes = ("multiclass",)
    table = "overall"
    bounds = (0, np.inf)
    headline = True

    def loss(self, y: Array, prediction: Predictive) -> Array:
        return -get_categorical(prediction).log_density(y)

    def note(self, rows: Scored) -> str:
        p = get_categorical(rows.prediction).p[np.arange(len(rows)), rows.y.astype(np.intp)]
        clipped = np.count_nonzero(p < 1e-7)
        return f"{clipped:,} of {len(rows):,} predictions clipped to 1e-7" if clipped else ""


@attrs.frozen
class MulticlassMeanLogScore(MeanLogScore):
    """The mean natural log of the probability of the observed class."""

    outcomes = ("multiclass",)
    default = False

    def note(self, rows: Scored) -> str:
        return MulticlassLogLoss().note(rows)


@attrs.frozen
class MulticlassStandardizedLogScore(StandardizedLogScore):
    """The mean log score, less that of predicting the training class proportions."""

    outcomes = ("multiclass",)
    default = False


@attrs.frozen
class MulticlassAccuracy(heldout.MeanLoss):
    """The proportion of rows whose most probable class is the observed one."""

    name = "accuracy"
    title = "Accuracy"
    outcomes = ("multiclass",)
    better = "higher"
    bounds = (0, 1)
    headline = True

    def loss(self, y: Array, prediction: Predictive) -> Array:
        return np.asarray(prediction.point == y, np.float64)


@attrs.frozen
class MulticlassBalancedAccuracy(ClassAverage):
    """The mean over classes of the recall of the most probable class."""

    name = "balanced_accuracy"
    title = "Balanced accuracy"

    def score(self, rows: Scored, weights: Weights) -> Array:
        correct, observed, _ = _sum_confusion(rows, weights)
        return np.mean(divide_or_nan(correct, observed), axis=0)


@attrs.frozen
class MulticlassF1(ClassAverage):
    """The mean over classes of the F1 score of the most probable class."""

    name = "f1"
    title = "F1 score"

    def score(self, rows: Scored, weights: Weights) -> Array:
        correct, observed, predicted = _sum_confusion(rows, weights)
        return np.mean(divide_or_nan(2 * correct, observed + predicted), axis=0)


def _square_baseline_errors(rows: Scored) -> Array:
    return get_categorical(rows.baseline).compute_squared_errors(rows.y)


def _sum_confusion(rows: Scored, weights: Weights) -> tuple[Array, Array, Array]:
    """Return the correct, observed and predicted weights of each class that occurs."""
    confusion = weights.compute_once(count_confusion, rows)
    classes = rows.compute_once(find_observed_classes)
    return confusion[classes, classes], confusion[classes].sum(1), confusion[:, classes].sum(0)


METRICS: list[type[heldout.Metric]] = [
    MulticlassAuc,
    HandTillM,
    PolytomousDiscriminationIndex,
    MulticlassBrier,
    MulticlassBrierSkill,
    MulticlassIpa,
    MulticlassLogLoss,
    MulticlassMeanLogScore,
    MulticlassStandardizedLogScore,
    MulticlassAccuracy,
    MulticlassBalancedAccuracy,
    MulticlassF1,
]
