"""Discrimination among several classes. As for a binary AUC, only rows of one fold are compared."""

from collections.abc import Callable
from typing import NamedTuple

import attrs
import numpy as np

from heldout import Array, Categorical, Index, Scored, Weights
from heldout_plugins.metrics.class_counts import (
    ClassAverage,
    find_observed_classes,
    get_categorical,
    sum_by_code,
)
from heldout_plugins.metrics.errors import divide_or_nan
lazy from heldout_plugins.metrics.class_ranks import (
    compute_top_rank_probability,
    count_concordant_class_pairs,
)

# Returns the value by which each class ranks the rows, shape (rows, classes).
type ScoreFunction = Callable[[Categorical], Array]


class _Ranking(NamedTuple):
    """The rows' order by each observed class's score.

    Attributes:
        classes: Each row's index among the observed classes.
        orders: By fold and class, the sorted row indices and the ends of the runs of ties.
    """

    classes: Index
    orders: list[list[tuple[Index, Index]]]


class RankMetric(ClassAverage):
    """A mean of rank statistics of the classes."""

    requires = ("numba",)

    def why_undefined(self, rows: Scored) -> str:
        if len(find_observed_classes(rows)) < 2:
            return "only one class occurs"
        return "too few classes occur together in one fold"


@attrs.frozen
class MulticlassAuc(RankMetric):
    """The mean over classes of the AUC of a class against the rest."""

    name = "auc"
    title = "AUC"
    table = "overall"
    ranking = headline = True

    def score(self, rows: Scored, weights: Weights) -> Array:
        concordant, pairs = weights.compute_once(count_pairs, rows, _get_probabilities)
        return np.mean(divide_or_nan(concordant.sum(axis=1), pairs.sum(axis=1)), axis=0)


@attrs.frozen
class HandTillM(RankMetric):
    """The mean over ordered pairs of classes of the AUC of the first against the second."""

    name = "hand_till_m"
    title = "Hand-Till M"
    table = "overall"

    def score(self, rows: Scored, weights: Weights) -> Array:
        concordant, pairs = weights.compute_once(count_pairs, rows, _get_probabilities)
        distinct = ~np.eye(len(pairs), dtype=bool)
        if not distinct.any():
            return np.full(len(weights), np.nan)
        return np.mean(divide_or_nan(concordant[distinct], pairs[distinct]), axis=0)


@attrs.frozen
class PolytomousDiscriminationIndex(RankMetric):
    """How often, among one row of each class, a class's own row has its highest probability.

    Chance gives 1 over the number of classes. Folds that have every class are averaged by size.
    """

    name = "pdi"
    title = "Polytomous discrimination index"
    table = "overall"

    def score(self, rows: Scored, weights: Weights) -> Array:
        ranking = rows.compute_once(_rank_rows, _get_probabilities)
        totals = weights.compute_once(_sum_cells, rows)
        class_count, matrix = totals.shape[1], np.ascontiguousarray(weights.matrix.T)
        if class_count < 2:
            return np.full(len(weights), np.nan)
        nodes, node_weights = np.polynomial.legendre.leggauss((class_count + 1) // 2)
        sizes, total = totals.sum(axis=1) * totals.all(axis=1), np.zeros(len(weights))
        for orders, fold_totals, size in zip(ranking.orders, totals, sizes, strict=True):
            for target, order in enumerate(orders if size.any() else ()):
                probability = compute_top_rank_probability(
                    matrix,
                    *order,
                    ranking.classes,
                    target,
                    fold_totals,
                    (nodes + 1) / 2,
                    node_weights / 2,
                )
                total += np.where(size > 0, size * probability, 0)
        return divide_or_nan(total / class_count, sizes.sum(axis=0))


def _get_probabilities(prediction: Categorical) -> Array:
    return prediction.p


def _rank_rows(rows: Scored, get_scores: ScoreFunction) -> _Ranking:
    observed, classes = np.unique(rows.y.astype(np.intp), return_inverse=True)
    folds = np.unique(rows.fold, return_inverse=True)[1]
    scores = get_scores(get_categorical(rows.prediction))
    by_fold = np.split(np.argsort(folds, kind="stable"), np.bincount(folds).cumsum()[:-1])
    orders = [[_sort_rows(fold, scores[fold, column]) for column in observed] for fold in by_fold]
    return _Ranking(classes, orders)


def _find_cells(rows: Scored) -> tuple[Index, tuple[int, int]]:
    """Return each row's index in a table of the folds by the observed classes, and its shape."""
    folds, classes = (np.unique(codes, return_inverse=True)[1] for codes in (rows.fold, rows.y))
    shape = int(folds.max()) + 1, int(classes.max()) + 1
    return folds * shape[1] + classes, shape


def _sort_rows(indices: Index, values: Array) -> tuple[Index, Index]:
    order = np.argsort(values)
    return indices[order], np.flatnonzero(np.diff(values[order], append=np.inf)) + 1


def _sum_cells(weights: Weights, rows: Scored) -> Array:
    """Return the weight of each observed class in each fold, shape (folds, classes, vectors)."""
    cells, shape = rows.compute_once(_find_cells)
    return sum_by_code(weights, cells, shape[0] * shape[1]).reshape(*shape, -1)


def count_pairs(weights: Weights, rows: Scored, get_scores: ScoreFunction) -> tuple[Array, Array]:
    """Return the weights of concordant pairs and of all pairs, each (classes, classes, vectors)."""
    ranking = rows.compute_once(_rank_rows, get_scores)
    totals = weights.compute_once(_sum_cells, rows)
    class_count, matrix = totals.shape[1], np.ascontiguousarray(weights.matrix.T)
    pairs = np.einsum("fkv,flv->klv", totals, totals)
    concordant, diagonal = np.zeros(pairs.shape), np.arange(class_count)
    for orders in ranking.orders:
        for target, order in enumerate(orders):
            concordant[target] += count_concordant_class_pairs(
                matrix, *order, ranking.classes, target, class_count
            )
    concordant[diagonal, diagonal] = pairs[diagonal, diagonal] = 0
    return concordant, pairs
