"""Newton's method for binary and multinomial logistic regression.

A large multinomial model takes its steps by conjugate gradients, and forms no information matrix.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from heldout import Array
from heldout.stats import compute_weighted_gram
from heldout_plugins.learners.terms import Terms

# The information matrix of this many coefficients takes 72 MB.
MAX_DENSE_COEFFICIENTS = 3000
_MAX_ITERATIONS = 100
_MAX_CG_ITERATIONS, _CG_TOLERANCE = 50, 0.1
_MAX_HALVINGS = 60
# The third derivative of the loss is bounded by the second, so a Newton step that changes no log
# odds by more than this always decreases the loss, for any number of classes.
_MAX_UNCHECKED_CHANGE = 0.5
# The information's relative error is at most the largest change that remains in any log odds.
_CHANGE_TOLERANCE = 1e-6
# Under separation, each step changes some log odds by about 1 while the loss stays level.
_MIN_DIVERGENT_CHANGE = 0.1
# Relative to the total weight, less information than this is rounding error.
_MIN_INFORMATION = 1e-14
_MAX_EXPONENT = 600.0
# In the exponential tail of a separated fit, each step divides the Newton decrement by e. Such a
# step is lengthened, once the rest of the fit has converged.
_TAIL_RATIO_TOLERANCE, _TAIL_STEP_MULTIPLE = 0.02, 6


class Solution(NamedTuple):
    """A fit. Arrays have a row for each class but the reference."""

    coefficients: Array  # on the orthonormal basis
    log_odds: Array
    p: Array
    is_converged: bool  # whether it reached a finite maximum
    inverse_information: Array | None = None  # None unless converged and of a dense size


def maximize_likelihood(terms: Terms, design: Array, indicators: Array, weights: Array) -> Solution:
    """Fit the log odds of each class against the reference.

    Args:
        terms: The transformation that makes `design` orthonormal under `weights`.
        design: The centred design, shape (rows, terms).
        indicators: Each row's membership of each other class, shape (classes - 1, rows).
        weights: The case weights, shape (rows,).
    """
    total = weights.sum()
    coefficients, log_odds, p = _fit_null_model(terms, design, indicators, weights)
    is_dense = len(p) == 1 or coefficients.size <= MAX_DENSE_COEFFICIENTS
    information = _compute_null_information(p, total, coefficients.shape[1]) if is_dense else None

    def compute_score(p: Array) -> Array:
        residuals = indicators - p
        residuals *= weights
        return terms.rotate(residuals @ design)

    score, divergent_count, last_decrement = compute_score(p), 0, np.inf
    for _ in range(_MAX_ITERATIONS):
        if information is None:
            step = _solve_iteratively(terms, design, p, weights, score)
        else:
            damped = information + np.eye(score.size) * (_MIN_INFORMATION * total)
            step = scipy.linalg.lapack.dgesv(damped, score.reshape(-1, 1))[2].reshape(score.shape)
        change = terms.unrotate(step) @ design.T
        max_change, decrement = max(change.max(), -change.min()), float(np.vdot(score, step))
        if max_change < _CHANGE_TOLERANCE or (abs(decrement) < 1e-16 and max_change < 1e-3):
            inverse = None if information is None else _invert(information, total)
            is_converged = inverse is not None or not is_dense
            return Solution(coefficients + step, log_odds, p, is_converged, inverse)
        is_level = decrement < 1e-9 + 10 * _MIN_INFORMATION * total
        divergent_count += int(is_level and max_change > _MIN_DIVERGENT_CHANGE)
        if divergent_count == 2:
            break
        if abs(math.e * decrement - last_decrement) < _TAIL_RATIO_TOLERANCE * decrement:
            step, change = _TAIL_STEP_MULTIPLE * step, _TAIL_STEP_MULTIPLE * change
            max_change *= _TAIL_STEP_MULTIPLE
        moved, last_decrement = log_odds + change, decrement
        score = compute_score(p := _compute_probabilities(moved))
        # The likelihood is concave, so it rose if it is still rising at the end of the step.
        if max_change > _MAX_UNCHECKED_CHANGE and np.vdot(score, step) < 0:
            fraction = _backtrack(log_odds, change, indicators, weights)
            if fraction < 1:
                step, moved = fraction * step, log_odds + fraction * change
                score = compute_score(p := _compute_probabilities(moved))
        coefficients, log_odds = coefficients + step, moved
        information = _compute_information(terms, design, p, weights) if is_dense else None
    return Solution(coefficients, log_odds, p, is_converged=False)


def _fit_null_model(
    terms: Terms, design: Array, indicators: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Return the coefficients, and the log odds and p that all rows share."""
    total = weights.sum()
    shares = indicators @ weights / total
    reference_share = float(1 - shares.sum())
    if not terms.intercept.any() or min(shares.min(), reference_share) < 1e-12:
        shares[:] = reference_share = 1 / (len(shares) + 1)
    p = shares[:, None]
    log_odds = np.log(p / reference_share)
    constant = terms.rotate(weights @ design) / total
    return log_odds * constant, log_odds, p


def _compute_null_information(p: Array, total: float, rank: int) -> Array:
    """With constant `p` and orthonormal columns, the information needs no Gram matrix."""
    variance = total * p * (np.eye(len(p)) - p.T)
    return (variance[:, None, :, None] * np.eye(rank)[:, None]).reshape(len(p) * rank, -1)


def _solve_iteratively(
    terms: Terms, design: Array, p: Array, weights: Array, score: Array
) -> Array:
    """Approximate the Newton step, from products of the information with vectors."""
    ridge, weighted_p = _MIN_INFORMATION * weights.sum(), weights * p
    # The preconditioner is the information if every row had the rows' mean covariance of classes.
    variance = (
        np.diag(weighted_p.sum(axis=1) + ridge)
        - weighted_p @ np.broadcast_to(p, weighted_p.shape).T
    )
    precision = np.linalg.pinv(variance, hermitian=True)

    def apply_information(direction: Array) -> Array:
        change = terms.unrotate(direction) @ design.T
        change -= (p * change).sum(axis=0)
        change *= weighted_p
        return terms.rotate(change @ design) + ridge * direction

    def build_operator(function: Callable[[Array], Array]) -> Any:
        return scipy.sparse.linalg.LinearOperator(
            (score.size, score.size), lambda flat: function(flat.reshape(score.shape)), dtype=float
        )

    step, _ = scipy.sparse.linalg.cg(
        build_operator(apply_information),
        score.ravel(),
        rtol=_CG_TOLERANCE,
        maxiter=_MAX_CG_ITERATIONS,
        M=build_operator(lambda residual: precision @ residual),
    )
    return np.asarray(step).reshape(score.shape)


def _backtrack(log_odds: Array, change: Array, indicators: Array, weights: Array) -> float:
    """Return the fraction of a step, halved until it does not increase the loss."""
    limit = _compute_loss(log_odds, indicators, weights) * (1 + 1e-12)
    for halving_count in range(_MAX_HALVINGS):
        fraction = 0.5**halving_count
        if _compute_loss(log_odds + fraction * change, indicators, weights) <= limit:
            return fraction
    return 0.0


def _compute_odds(log_odds: Array) -> tuple[Array, Array, Array | float]:
    """Return the odds and their total with the reference's, both divided by exp(shift)."""
    shift: Array | float = 0.0
    if log_odds.max() > _MAX_EXPONENT:
        log_odds = log_odds - (shift := log_odds.max(axis=0, initial=0))
    odds = np.exp(log_odds)
    return odds, sum(odds[1:], odds[0] + np.exp(-shift)), shift


def _compute_probabilities(log_odds: Array) -> Array:
    odds, totals, _ = _compute_odds(log_odds)
    return np.divide(odds, totals, out=odds)


def _compute_loss(log_odds: Array, indicators: Array, weights: Array) -> float:
    _, totals, shift = _compute_odds(log_odds)
    return float(weights @ (shift - (indicators * log_odds).sum(axis=0) + np.log(totals)))


def _compute_information(terms: Terms, design: Array, p: Array, weights: Array) -> Array:
    def compute_block(k: int, m: int) -> Array:
        gram = compute_weighted_gram(design, weights * p[k] * (1 - p[k] if k == m else p[m]))
        return terms.rotate(terms.rotate(gram if k == m else -gram).T)

    if len(p) == 1:
        return compute_block(0, 0)
    size = len(terms.names) - terms.aliased_count
    information = np.empty((len(p), size, len(p), size))
    for k in range(len(p)):
        for m in range(k + 1):
            information[k, :, m] = information[m, :, k] = compute_block(k, m)
    return information.reshape(len(p) * size, -1)


def _invert(information: Array, total: float) -> Array | None:
    """Return the inverse, or None if the information is singular."""
    _, inverse, status = scipy.linalg.lapack.dposv(information, np.eye(len(information)))
    is_regular = status == 0 and inverse.diagonal().max() * total * _MIN_INFORMATION < 1
    return inverse if is_regular else None
