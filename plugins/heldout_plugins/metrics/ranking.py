"""Summaries of the ROC and precision-recall curves, other than the AUC."""

import abc
from typing import NamedTuple

import attrs
import numpy as np
import scipy
from attrs.validators import gt, le

import heldout
from heldout import Array, Scored, Weights
from heldout_plugins.metrics.auc import rank_by_fold
from heldout_plugins.metrics.errors import divide_or_nan
from heldout_plugins.metrics.probability import describe_missing_class


class _Steps(NamedTuple):
    """One fold's weights at each step from the highest score down, shape (steps, vectors)."""

    events: Array
    non_events: Array


def _build_step_indicators(rows: Scored) -> list[scipy.sparse.csc_array]:
    """Map each fold's rows to steps. Adjacent scores without an event share one step."""
    matrices = []
    for indices, ranks in rank_by_fold(rows):
        is_event, ranks = rows.y[indices] == 1, ranks.max() - ranks
        has_event = np.bincount(ranks, is_event) > 0
        steps = np.r_[0, (has_event[1:] | has_event[:-1]).cumsum()]
        entries = np.ones(len(indices)), (2 * steps[ranks] + ~is_event, indices)
        matrices.append(scipy.sparse.csc_array(entries, (2 * steps[-1] + 2, len(rows))))
    return matrices


def _sum_steps(weights: Weights, rows: Scored) -> list[_Steps]:
    totals = (matrix @ weights.matrix.T for matrix in rows.compute_once(_build_step_indicators))
    return [_Steps(total[0::2], total[1::2]) for total in totals]


class _CurveSummary(heldout.Metric):
    """As for the AUC, only rows of one fold are compared."""

    outcomes = ("binary",)
    better = "higher"
    bounds = (0, 1)
    ranking = True
    default = False

    @abc.abstractmethod
    def sum_fold(self, steps: _Steps) -> tuple[Array, Array]:
        """Return the fold's value times its weight, and that weight."""

    def score(self, rows: Scored, weights: Weights) -> Array:
        sums = [self.sum_fold(steps) for steps in weights.compute_once(_sum_steps, rows)]
        return divide_or_nan(*np.sum(sums, axis=0))

    def why_undefined(self, rows: Scored) -> str:
        return describe_missing_class(rows) or "no fold has both an event and a non-event"


@attrs.frozen
class AveragePrecision(_CurveSummary):
    """The mean, over the events, of the precision with the event's own score as the threshold."""

    name = "average_precision"
    title = "Average precision"

    def sum_fold(self, steps: _Steps) -> tuple[Array, Array]:
        true = steps.events.cumsum(axis=0)
        positives = np.maximum(true + steps.non_events.cumsum(axis=0), 1e-300)
        return (steps.events * true / positives).sum(axis=0), true[-1]


@attrs.frozen
class PartialAuc(_CurveSummary):
    """The area under the start of the ROC curve, scaled so that chance is 0.5 and perfection 1.

    Attributes:
        max_fpr: The false positive rate at which the area ends.
    """

    name = "partial_auc"
    title = "Partial AUC"

    max_fpr: float = attrs.field(default=0.1, validator=[gt(0), le(1)])

    def sum_fold(self, steps: _Steps) -> tuple[Array, Array]:
        true, false = steps.events.cumsum(axis=0), steps.non_events.cumsum(axis=0)
        widths = np.clip(self.max_fpr * false[-1] - (false - steps.non_events), 0, steps.non_events)
        fractions = widths / np.maximum(steps.non_events, 1e-300)
        area = (widths * (true - steps.events * (1 - fractions / 2))).sum(axis=0)
        pair_weight, chance = true[-1] * false[-1], self.max_fpr**2 / 2
        excess = (area - chance * pair_weight) / (self.max_fpr - chance)
        return (pair_weight + excess) / 2, pair_weight
