"""The area under the ROC curve."""

import attrs
import numpy as np

import heldout
from heldout import Array, Index, Mask, Scored, Weights
from heldout_plugins.metrics.errors import divide_or_nan
from heldout_plugins.metrics.linearization import Linearization, can_linearize
from heldout_plugins.metrics.probability import describe_missing_class
lazy from heldout_plugins.metrics.concordance import count_concordant_pairs

type _SortedRows = tuple[Index, Mask, Array]


@attrs.frozen
class Auc(heldout.Metric):
    """The probability that an event is ranked above a non-event, with half credit for ties.

    Only rows of one fold are compared: the mean prediction of a fold's model is negatively
    correlated with the fold's event rate, which would bias a pooled AUC downwards.
    """

    name = "auc"
    title = "AUC"
    table = "overall"
    outcomes = ("binary",)
    better = "higher"
    bounds = (0, 1)
    requires = ("numba",)
    ranking = headline = True

    def score(self, rows: Scored, weights: Weights) -> Array:
        if can_linearize(rows, weights):
            return rows.compute_once(_linearize_auc).score(rows, weights)
        pairs = [
            count_concordant_pairs(
                *weights.index_counts(order),
                is_event,
                fractions if weights.sampling is None else fractions * weights.sampling[order],
            )
            for order, is_event, fractions in rows.compute_once(_sort_folds)
        ]
        return divide_or_nan(*np.sum(pairs, axis=0))

    def count_trials(self, rows: Scored) -> Array | None:
        """Count up to four trials for each row of the smaller class, unless it has only one.

        With m and n rows in the classes, Hanley and McNeil's variance of a high AUC is about that
        of a proportion of 4mn / (m + n) trials.
        """
        is_observed = rows.weights.matrix[0] > 0
        event_share = rows.y[is_observed].mean()
        is_minority = rows.y == (event_share < 0.5)
        if np.count_nonzero(is_minority & is_observed) < 2:
            return None
        return np.where(is_minority, 4 * max(event_share, 1 - event_share), 0.0)

    def influence(self, rows: Scored) -> Array | None:
        """Return DeLong's influence values: each row's placement value minus its class mean."""
        influence, pair_count = np.zeros(len(rows)), 0
        for indices, ranks in rank_by_fold(rows):
            y = rows.y[indices].astype(np.intp)
            counts = np.bincount(2 * ranks + y, minlength=2 * ranks.max() + 2).reshape(-1, 2)
            sizes = counts.sum(axis=0)
            if sizes.min() == 1:
                return None
            if sizes.min() > 0:
                placements = (counts.cumsum(axis=0) - counts / 2)[:, ::-1]
                placements -= (placements * counts).sum(axis=0) / sizes
                influence[indices] = (placements * [-1, 1] * (1 - 1 / sizes) ** -0.5)[ranks, y]
                pair_count += int(sizes.prod())
        return influence / pair_count

    def why_undefined(self, rows: Scored) -> str:
        return describe_missing_class(rows) or "no fold has both an event and a non-event"


def rank_by_fold(rows: Scored) -> list[tuple[Index, Index]]:
    """Return each fold's row indices and the dense ranks of their predictions."""
    folds = (np.flatnonzero(rows.fold == fold) for fold in np.bincount(rows.fold).nonzero()[0])
    return [(fold, np.unique(rows.prediction.mean[fold], return_inverse=True)[1]) for fold in folds]


def _linearize_auc(rows: Scored) -> Linearization:
    concordant, pairs = np.zeros((2, len(rows)))  # the weight of the pairs that hold each row
    for order, is_event, fractions in rows.compute_once(_sort_folds):
        weights = rows.weights.matrix[0, order] * fractions
        events, non_events = (weights * is_event).cumsum(), (weights * ~is_event).cumsum()
        np.add.at(concordant, order, weights * np.where(is_event, non_events, events[-1] - events))
        np.add.at(pairs, order, weights * np.where(is_event, non_events[-1], events[-1]))
    auc = concordant.sum() / pairs.sum()
    return Linearization(auc, adjusted=(concordant - auc * pairs) / (pairs.sum() / 2))


def _sort_folds(rows: Scored) -> list[_SortedRows]:
    return [_sort_rows(rows, *fold) for fold in rank_by_fold(rows)]


def _sort_rows(rows: Scored, indices: Index, ranks: Index) -> _SortedRows:
    """Sort rows by rank. A non-event tied with events is listed before and after them, halved."""
    is_event = rows.y[indices] == 1
    tied = ~is_event & (np.bincount(ranks, is_event)[ranks] > 0)
    order = np.argsort(np.append(3 * ranks + is_event, 3 * ranks[tied] + 2), kind="stable")
    fractions = np.append(1 - tied / 2, np.full(tied.sum(), 0.5))
    entries = np.append(indices, indices[tied])[order]
    return entries, rows.y[entries] == 1, fractions[order]
