"""Metrics of an ordinal outcome. As for a binary AUC, only rows of one fold are compared."""

import attrs
import numpy as np

import heldout
from heldout import Array, Categorical, Predictive, Scored, Weights
from heldout_plugins.metrics.auc import Auc
from heldout_plugins.metrics.class_counts import find_observed_classes, get_categorical
from heldout_plugins.metrics.errors import divide_or_nan
from heldout_plugins.metrics.multiclass_ranking import RankMetric, count_pairs


@attrs.frozen
class RankedProbabilityScore(heldout.MeanLoss):
    """The mean over rows and cuts of the squared error of the cumulative probability."""

    name = "rps"
    title = "Ranked probability score"
    outcomes = ("ordinal",)
    table = "overall"
    bounds = (0, 1)
    headline = True

    def loss(self, y: Array, prediction: Predictive) -> Array:
        return get_categorical(prediction).compute_ranked_scores(y)


@attrs.frozen
class OrdinalC(RankMetric):
    """The mean over pairs of classes of the AUC of the expected rank."""

    name = "ordinal_c"
    title = "Ordinal c-index"
    outcomes = ("ordinal",)
    table = "overall"
    headline = True

    def score(self, rows: Scored, weights: Weights) -> Array:
        concordant, pairs = weights.compute_once(count_pairs, rows, _compute_expected_ranks)
        if len(pairs) < 2:
            return np.full(len(weights), np.nan)
        is_higher = np.tri(len(pairs), k=-1, dtype=bool)
        return np.mean(divide_or_nan(concordant[is_higher], pairs[is_higher]), axis=0)


@attrs.frozen
class OrdinalAuc(RankMetric):
    """The mean over cuts of the AUC of a class or a higher one against the lower ones."""

    name = "auc"
    title = "AUC"
    outcomes = ("ordinal",)
    table = "overall"
    headline = True

    def score(self, rows: Scored, weights: Weights) -> Array:
        scores = [Auc().score(cut, weights) for cut in rows.compute_once(_split_at_cuts)]
        return np.mean(scores, axis=0) if scores else np.full(len(weights), np.nan)


def _compute_expected_ranks(prediction: Categorical) -> Array:
    ranks = prediction.exceedance.sum(axis=1).round(12)  # so that rounding error breaks no tie
    return np.broadcast_to(ranks[:, None], prediction.p.shape)


def _split_at_cuts(rows: Scored) -> list[Scored]:
    """Return the binary outcome y >= k for each observed class k but the lowest."""
    risks = get_categorical(rows.prediction).exceedance
    return [
        Scored(1.0 * (rows.y >= k), heldout.Bernoulli(risks[:, k - 1]), rows.weights, rows.fold)
        for k in find_observed_classes(rows)[1:]
    ]
