"""Discrimination among several classes. As for a binary AUC, only rows of one fold are compared."""

from typing import NamedTuple

import attrs
import numpy as np

from heldout import Array, Index, Scored, Weights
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


class _Ranking(NamedTuple):
    """The rows' order by each observed class's probability.

    Attributes:
        classes: Each row's index among the observed classes.
        orders: By fold and class, the sorted row indices and the ends of the runs of ties.
        cells: Each row's fold index times the class count, plus its class.
    """

    classes: Index
    orders: list[list[tuple[Index, Index]]]
    cells: Index


class _RankMetric(ClassAverage):
    requires = ("numba",)

    def why_undefined(self, rows: Scored) -> str:
        if len(find_observed_classes(rows)) < 2:
            return "only one class occurs"
        return "too few classes occur together in one fold"


@attrs.frozen
class MulticlassAuc(_RankMetric):
    """The mean over classes of the AUC of a class against the rest."""

    name = "auc"
    title = "AUC"
    table = "overall"
    ranking = headline = True

    def score(self, rows: Scored, weights: Weights) -> Array:
        concordant, pairs = weights.compute_once(_count_pairs, rows)
        return np.mean(divide_or_nan(concordant.sum(axis=1), pairs.sum(axis=1)), axis=0)


@attrs.frozen
class HandTillM(_RankMetric):
    """The mean over ordered pairs of classes of the AUC of the first against the second."""

    name = "hand_till_m"
    title = "Hand-Till M"
    table = "overall"

    def score(self, rows: Scored, weights: Weights) -> Array:
        concordant, pairs = weights.compute_once(_count_pairs, rows)
        distinct = ~np.eye(len(pairs), dtype=bool)
        if not distinct.any():
            return np.full(len(weights), np.nan)
        return np.mean(divide_or_nan(concordant[distinct], pairs[distinct]), axis=0)


@attrs.frozen
class PolytomousDiscriminationIndex(_RankMetric):
    """How often, among one row of each class, a class's own row has its highest probability.

    Chance gives 1 over the number of classes. Folds that have every class are averaged by size.
    """

    name = "pdi"
    title = "Polytomous discrimination index"
    table = "overall"

    def score(self, rows: Scored, weights: Weights) -> Array:
        ranking, totals = rows.compute_once(_rank_rows), weights.compute_once(_sum_cells, rows)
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


def _rank_rows(rows: Scored) -> _Ranking:
    observed, classes = np.unique(rows.y.astype(np.intp), return_inverse=True)
    folds, p = np.unique(rows.fold, return_inverse=True)[1], get_categorical(rows.prediction).p
    by_fold = np.split(np.argsort(folds, kind="stable"), np.bincount(folds).cumsum()[:-1])
    orders = [[_sort_rows(fold, p[fold, column]) for column in observed] for fold in by_fold]
    return _Ranking(classes, orders, folds * len(observed) + classes)


def _sort_rows(indices: Index, values: Array) -> tuple[Index, Index]:
    order = np.argsort(values)
    return indices[order], np.flatnonzero(np.diff(values[order], append=np.inf)) + 1


def _sum_cells(weights: Weights, rows: Scored) -> Array:
    """Return the weight of each observed class in each fold, shape (folds, classes, vectors)."""
    ranking = rows.compute_once(_rank_rows)
    shape = len(ranking.orders), len(ranking.orders[0])
    return sum_by_code(weights, ranking.cells, shape[0] * shape[1]).reshape(*shape, -1)


def _count_pairs(weights: Weights, rows: Scored) -> tuple[Array, Array]:
    """Return the weights of concordant pairs and of all pairs, each (classes, classes, vectors)."""
    ranking, totals = rows.compute_once(_rank_rows), weights.compute_once(_sum_cells, rows)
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
