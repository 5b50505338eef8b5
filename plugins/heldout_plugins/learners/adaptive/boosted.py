"""Gradient boosting of symmetric trees, in all the inner folds at once, with early stopping."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import attrs
import numpy as np

import heldout
from heldout import Array, Features, Mask
from heldout_plugins.learners.adaptive.models import Scorer
from heldout_plugins.learners.adaptive.validation import Candidate, EarlyStopping, InnerValidation
from heldout_plugins.learners.parallel import map_batches
from heldout_plugins.learners.trees.ensemble import MIN_SHAREABLE_LEAF
from heldout_plugins.learners.trees.nodes import Integers
lazy from heldout_plugins.learners.adaptive import symmetric_trees

_MAX_EDGES = 254  # bin 0 is for missing values
_BATCH_ROWS = 2**12  # for cache locality
_MAX_ROUNDS, _MAX_STALLED_ROUNDS = 1000, 25


class TreeStyle(NamedTuple):
    """The settings of the trees.

    Attributes:
        depth: The number of splits, at most 8.
        candidate_share: The share of the predictors that are drawn for each split.
        ridge: What is added to each leaf's Hessian.
        rate: The learning rate.
    """

    depth: int
    candidate_share: float
    ridge: float
    rate: float = 0.1


@heldout.savable("binning")
@attrs.frozen(eq=False)
class Binning:
    """The map from predictors to bins.

    Attributes:
        edges: For each numeric predictor, the values that separate its bins. None for a factor.
        gapped: The numeric predictors that also get an indicator of missing values.
    """

    edges: Sequence[Array | None]
    gapped: Sequence[int]

    @classmethod
    def learn(cls, x: Features) -> Self:
        edges = [
            None if c.levels else _find_edges(v) for c, v in zip(x.columns, x.values.T, strict=True)
        ]
        has_gaps = np.isnan(x.values).any(axis=0)
        return cls(edges, [j for j, item in enumerate(edges) if item is not None and has_gaps[j]])

    @property
    def is_factor(self) -> Mask:
        return np.array([item is None for item in self.edges] + [False] * len(self.gapped))

    def apply(self, x: Features) -> Integers:
        """Return the bins, shape (predictors, rows)."""
        bins = np.empty((len(self.is_factor), len(x)), np.uint8)
        for out, edges, values in zip(bins, self.edges, x.values.T, strict=False):
            indices = values if edges is None else np.searchsorted(edges, values)
            out[:] = np.where(np.isnan(values), 0, indices + 1)
        bins[len(self.edges) :] = bins[self.gapped] == 0
        return bins


def _find_edges(values: Array) -> Array:
    """Return midpoints between distinct values: all of them, or else those nearest to quantiles."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    midpoints = distinct[:-1] / 2 + distinct[1:] / 2
    if len(midpoints) <= _MAX_EDGES:
        return midpoints
    ranks = np.linspace(0, counts.sum(), _MAX_EDGES + 2)[1:-1]
    return np.unique(midpoints.take(np.searchsorted(counts.cumsum(), ranks), mode="clip"))


@heldout.savable("symmetric_tree_scorer")
@attrs.frozen(eq=False)
class _TreeScorer(Scorer):
    """The sum of the trees, whose `splits` and `values` are as in `symmetric_trees`."""

    binning: Binning
    splits: Integers
    values: Array

    def check_state(self) -> None:
        """The kernel does not check its indices."""
        predictors, (tree_count, depth, _) = self.splits[..., 0], self.splits.shape
        is_valid = (
            self.splits.shape[2] == 2
            and self.values.shape[::2] == (tree_count, 2**depth)
            and ((predictors >= 0) & (predictors < len(self.binning.is_factor))).all()
        )
        if not is_valid:
            raise ValueError("a boosted tree has a predictor or leaf index out of range")

    def compute_scores(self, x: Features) -> Array:
        def compute_batch(rows: slice) -> Array:
            bins, is_factor = self.binning.apply(x.take(rows)), self.binning.is_factor
            return symmetric_trees.sum_trees(bins, is_factor, self.splits, self.values)

        return np.concatenate(map_batches(compute_batch, len(x), _BATCH_ROWS))


def boost_trees(
    validation: InnerValidation, start: Candidate, seed: int, style: TreeStyle
) -> Candidate:
    """Add trees to the fits of `start`, up to the round with the least held-out loss."""
    binning, bins = validation.build_once(_bin_training_rows)
    if len(bins) == 0:
        return start
    x = symmetric_trees.Binned(bins, bins.max(axis=1).astype(np.intp) + 1, binning.is_factor)
    candidate_count = math.ceil(style.candidate_share * len(bins))
    settings = symmetric_trees.Settings(
        style.rate, style.ridge, candidate_count, MIN_SHAREABLE_LEAF
    )
    rng = np.random.default_rng(seed)
    state = rng.integers(2**63, size=1, dtype=np.uint64)
    scores, stopping = start.scores.copy(), EarlyStopping(_MAX_STALLED_ROUNDS)
    fit_count, output_count, _ = scores.shape
    splits: list[Integers] = []
    values: list[Array] = []
    while len(splits) < _MAX_ROUNDS and not stopping.is_stalled:
        splits.append(np.empty((fit_count, style.depth, 2), np.int32))
        values.append(np.empty((fit_count, output_count, 2**style.depth)))
        gradient, hessian = validation.likelihood.differentiate(scores, validation.training_weights)
        projection = _draw_projection(output_count, rng)
        symmetric_trees.grow_trees(
            x, gradient, hessian, projection, settings, state, splits[-1], values[-1], scores
        )
        if stopping.update(validation.compute_loss(scores)):
            best_scores = scores.copy()
    kept = slice(stopping.best_count)
    leaf_values = np.concatenate(values[kept], dtype=np.float32) / fit_count
    scorer = _TreeScorer(binning, np.concatenate(splits[kept]), leaf_values)
    return Candidate([*start.scorers, scorer], best_scores)


def _bin_training_rows(validation: InnerValidation) -> tuple[Binning, Integers]:
    binning = Binning.learn(validation.sample.x)
    return binning, binning.apply(validation.sample.x)


def _draw_projection(output_count: int, rng: np.random.Generator) -> Array:
    """Return orthonormal directions among the outputs. With many, they are random contrasts."""
    shape = output_count, symmetric_trees.PROJECTION_COUNT
    if output_count == 1:
        return np.eye(*shape)
    directions = rng.normal(size=shape)
    directions -= directions.mean(axis=0) * (output_count > shape[1])
    return np.ascontiguousarray(np.linalg.qr(directions).Q)
