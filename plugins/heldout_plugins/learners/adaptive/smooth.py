"""An additive regression whose penalties are estimated from the data, in each inner fold.

Each block of terms has a normal prior. Its variance is estimated by MacKay's updates of the
marginal likelihood, and shrunk toward the variance of the other linear or curved blocks.
"""

from typing import NamedTuple, Self

import attrs
import numpy as np

import heldout
from heldout import Array, Features, Index
from heldout.stats import NewtonStep, compute_weighted_gram, run_newton
from heldout_plugins.learners.adaptive.basis import SmoothBasis
from heldout_plugins.learners.adaptive.models import Scorer
from heldout_plugins.learners.adaptive.validation import Candidate, InnerValidation

_MAX_COSINES = 6
_MAX_TERMS = 300
_MAX_PRODUCTS = 2e9  # in the information matrices of one iteration, unless no term is curved
_PRIOR_DF = 1.0  # the weight of the pooled variance in each block's, in degrees of freedom
_INTERCEPT_PENALTY = 0.01  # it fixes the level to which a softmax or a Cox model is indifferent


class SmoothDesign(NamedTuple):
    """The training rows in a `SmoothBasis`: `columns` is centred by `means`."""

    basis: SmoothBasis
    means: Array
    columns: Array
    blocks: Index

    @classmethod
    def build(cls, validation: InnerValidation, max_cosines: int = _MAX_COSINES) -> Self:
        x, weights = validation.sample.x, validation.sample.case_weights
        max_terms = min((_MAX_PRODUCTS / validation.null.scores.size) ** 0.5, _MAX_TERMS)
        cosine_count = int(np.clip(max_terms // max(len(x.columns), 1) - 1, 0, max_cosines))
        basis = SmoothBasis.learn(x, weights, cosine_count)
        columns, blocks = basis.expand(x)
        means = weights @ columns / weights.sum()
        return cls(basis, means, columns - means, blocks)


@heldout.savable("additive_scorer")
@attrs.frozen(eq=False)
class _AdditiveScorer(Scorer):
    basis: SmoothBasis
    coefficients: Array
    intercepts: Array

    def compute_scores(self, x: Features) -> Array:
        return np.asarray(self.basis.expand(x)[0] @ self.coefficients.T + self.intercepts)


def fit_additive(validation: InnerValidation, *, is_linear: bool = False) -> Candidate:
    design = (
        SmoothDesign.build(validation, 0)
        if is_linear
        else validation.build_once(SmoothDesign.build)
    )
    intercepts, slopes = estimate_coefficients(validation, design, 5 if is_linear else 8)
    mean = slopes.mean(axis=0)
    scorer = _AdditiveScorer(design.basis, mean, intercepts.mean(axis=0) - mean @ design.means)
    scores = validation.null.scores + intercepts[..., None] + slopes @ design.columns.T
    return Candidate([scorer], scores)


def estimate_coefficients(
    validation: InnerValidation, design: SmoothDesign, iteration_count: int
) -> tuple[Array, Array]:
    """Return the intercepts, shape (fits, outputs), and the slopes, shape (fits, outputs, terms).

    A design of too many terms is replaced by its leading principal components, as one block.
    """
    columns, blocks, axes = design.columns, design.blocks, None
    if len(blocks) > 2 * _MAX_TERMS:
        rows = slice(None, None, len(columns) // (4 * _MAX_TERMS) + 1)
        axes = np.linalg.svd(columns[rows], full_matrices=False).Vh[:_MAX_TERMS]
        columns, blocks = columns @ axes.T, np.zeros(len(axes), np.intp)
    solver = _Solver(validation, np.column_stack([np.ones(len(columns)), columns]), blocks)
    coefficients = run_newton(solver.compute_step, solver.start, iteration_count)[0].coefficients
    slopes = coefficients[..., 1:]
    return coefficients[..., 0], slopes if axes is None else slopes @ axes


class _Iterate(NamedTuple):
    coefficients: Array
    scores: Array
    losses: Array


class _Solver:
    """Newton steps for every fit and output at once, each after an update of the variances."""

    def __init__(self, validation: InnerValidation, columns: Array, blocks: Index) -> None:
        self._likelihood, self._weights = validation.likelihood, validation.training_weights
        self._columns, scores = columns, validation.null.scores
        present, self._blocks = np.unique(blocks, return_inverse=True)
        self._members = 1.0 * (self._blocks[:, None] == np.arange(len(present)))
        self._peers = 1.0 * (present[:, None] % 2 == present % 2)
        initial = np.where(present % 2, 0.1, 0.5) / max(len(present), 1) ** 0.5
        self._variances = np.tile(initial, (len(scores), 1))
        self._hessian = self._information = np.empty(0)
        self._df: Array | None = None
        self.start = self._evaluate(np.zeros((*scores.shape[:2], columns.shape[1])), scores)

    def compute_step(self, current: _Iterate) -> NewtonStep[_Iterate]:
        penalties = self._update_penalties(current)
        gradient, hessian = self._likelihood.differentiate(current.scores, self._weights)
        if hessian is not self._hessian:  # that of a squared error does not change
            grams = [[compute_weighted_gram(self._columns, h) for h in fit] for fit in hessian]
            self._hessian, self._information = hessian, np.array(grams)
        identity = np.eye(self._columns.shape[1])
        inverse = np.linalg.inv(self._information + penalties[..., None] * identity)
        self._df = (1 - penalties * inverse.diagonal(axis1=2, axis2=3)).sum(axis=1)[:, 1:]
        step = -np.matvec(inverse, gradient @ self._columns + penalties * current.coefficients)
        change = step @ self._columns.T

        def compute_objective(iterate: _Iterate) -> Array:
            squares = (penalties * iterate.coefficients**2).sum(axis=(1, 2))
            return np.asarray(iterate.losses + squares / 2)[:, None, None]

        return NewtonStep(
            lambda f: self._evaluate(current.coefficients + f * step, current.scores + f * change),
            False,
            compute_objective,
        )

    def _evaluate(self, coefficients: Array, scores: Array) -> _Iterate:
        return _Iterate(coefficients, scores, self._likelihood.compute_loss(scores, self._weights))

    def _update_penalties(self, current: _Iterate) -> Array:
        """Return the ridge penalty of each column, shape (fits, 1, columns)."""
        if self._df is not None:
            df = self._df.clip(0) @ self._members
            squares = (current.coefficients[..., 1:] ** 2).sum(axis=1) @ self._members
            pooled = (squares @ self._peers + 1e-3) / (df @ self._peers + 0.5)
            self._variances = (squares + _PRIOR_DF * pooled) / (df + _PRIOR_DF)
        mean_losses = current.losses / self._weights.sum(axis=(1, 2))
        dispersions = np.reshape(self._likelihood.estimate_dispersion(mean_losses), (-1, 1))
        penalties = dispersions / self._variances[:, self._blocks]
        return np.asarray(np.insert(penalties, 0, _INTERCEPT_PENALTY, axis=1)[:, None])
