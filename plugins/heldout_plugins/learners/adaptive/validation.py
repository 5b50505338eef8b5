"""Inner cross-validation in which each fold's fit is kept, and the fits are averaged."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, cast

import numpy as np

import heldout
from heldout import Array, Sample
from heldout_plugins.learners.adaptive.likelihoods import create_likelihood
from heldout_plugins.learners.adaptive.models import BlendedModel, Scorer
from heldout_plugins.learners.simplex import minimize_on_simplex

_PARTIAL_FOLD_COUNT = 10
_TOLERANCE = 1e-3
_MIN_BLEND_WEIGHT = 0.01
# The pull of the blend toward equal weights, in units of log likelihood.
_BLEND_PENALTY = 2.0


class Candidate(NamedTuple):
    """One method, fitted in each inner fold.

    Attributes:
        scorers: The parts that are added to the null scores.
        scores: Each fit's scores of all the training rows, shape (fits, outputs, rows).
    """

    scorers: Sequence[Scorer]
    scores: Array


class InnerValidation:
    """The training rows, split so that each fit has held-out rows. Clusters are kept together.

    Averaging fits gains less as the rows grow, so only as many folds are fitted as `max_rows`
    allows for their rows in total. If that is fewer than all, each holds out a tenth of the rows.

    Attributes:
        training_weights: Each fit's case weights, shape (fits, 1, rows), 0 where held out.
        null: The fits without predictors.
    """

    def __init__(self, sample: Sample, seed: int, max_rows: int, fold_count: int = 5) -> None:
        self.sample, self.likelihood = sample, create_likelihood(sample)
        if (fit_count := max(max_rows // len(sample), 1)) < fold_count:
            fold_count = _PARTIAL_FOLD_COUNT
        folds = heldout.draw_inner_folds(sample, fold_count, np.random.default_rng(seed))
        is_held_out = np.zeros((min(fit_count, len(folds)), len(sample)), np.bool_)
        for mask, fold in zip(is_held_out, folds, strict=False):
            mask[fold.test] = True
        weights = sample.case_weights[None, None]
        self.training_weights = weights * ~is_held_out[:, None]
        self._held_out_weights = weights * is_held_out.any(axis=0)
        scores = np.tile(self.likelihood.null_scores, (len(is_held_out), 1, len(sample)))
        self.null = Candidate((), scores)
        cells = np.arange(scores.size).reshape(scores.shape)
        self._held_out_cells = np.take_along_axis(cells, is_held_out.argmax(axis=0)[None, None], 0)
        self._designs: dict[object, Any] = {}

    def build_once[T](self, build: Callable[[Self], T]) -> T:
        """Return `build(self)`, an encoding of the predictors that the candidates share."""
        if build not in self._designs:
            self._designs[build] = build(self)
        return cast(T, self._designs[build])

    def compute_loss(self, scores: Array) -> float:
        """Return the total loss of the held-out rows, each under the fit that did not see it."""
        held_out = scores.take(self._held_out_cells)
        return float(self.likelihood.compute_loss(held_out, self._held_out_weights)[0])

    def blend(self, candidates: Sequence[Candidate]) -> BlendedModel:
        """Return the weighted mean of `candidates` with the least held-out loss."""
        held_out = np.array(
            [candidate.scores.take(self._held_out_cells) for candidate in candidates]
        )
        weights = self._optimize_weights(held_out) if len(candidates) > 1 else np.ones(1)
        totals: dict[Scorer, float] = {}
        for candidate, weight in zip(candidates, weights, strict=True):
            for scorer in candidate.scorers if weight else ():
                totals[scorer] = totals.get(scorer, 0) + weight
        scores = np.tensordot(weights, held_out, 1)[0]
        return BlendedModel(
            list(totals),
            np.array(list(totals.values())),
            self.likelihood.null_scores[:, 0],
            self.likelihood.build_link(scores),
            held_out_scores=np.where(self._held_out_weights[0] > 0, scores, np.nan).T,
        )

    def _optimize_weights(self, held_out: Array) -> Array:
        likelihood, row_weights = self.likelihood, self._held_out_weights
        equal = np.full(len(held_out), 1 / len(held_out))
        scale = float(likelihood.compute_loss(held_out.mean(axis=0), row_weights)[0]) + 1e-300
        penalty = _BLEND_PENALTY * likelihood.estimate_dispersion(scale / row_weights.sum())

        def compute_loss_and_gradient(weights: Array) -> tuple[float, Array]:
            scores, shift = np.tensordot(weights, held_out, 1), weights - equal
            loss = likelihood.compute_loss(scores, row_weights)[0] + penalty * shift @ shift
            gradient = np.tensordot(held_out, likelihood.differentiate(scores, row_weights)[0], 3)
            return loss / scale, (gradient + 2 * penalty * shift) / scale

        weights = minimize_on_simplex(compute_loss_and_gradient, len(held_out))
        weights[weights < _MIN_BLEND_WEIGHT] = 0
        return np.asarray(weights / weights.sum())


class EarlyStopping:
    """Tracks the held-out loss of an iterative fit.

    Attributes:
        best_count: The number of updates up to the least loss.
    """

    def __init__(self, max_stalled: int) -> None:
        self._max_stalled = max_stalled
        self._least_losses, self.best_count = [np.inf], 0

    def update(self, loss: float) -> bool:
        """Record `loss`, and return whether it is the least so far."""
        is_best = loss < self._least_losses[-1]
        self.best_count = len(self._least_losses) if is_best else self.best_count
        self._least_losses.append(loss if is_best else self._least_losses[-1])
        return is_best

    @property
    def is_stalled(self) -> bool:
        """Whether the last `max_stalled` updates lowered the loss by a negligible share."""
        if len(self._least_losses) <= self._max_stalled:
            return False
        return self._least_losses[-1] >= self._least_losses[-1 - self._max_stalled] * (
            1 - _TOLERANCE
        )
