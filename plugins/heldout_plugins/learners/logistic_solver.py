"""Newton's method for binary and multinomial logistic regression.

A large multinomial model takes its steps by conjugate gradients, and forms no information matrix.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from heldout import Array
from heldout.stats import NewtonStep, compute_softmax_information, run_newton
from heldout_plugins.learners.terms import Terms

# The information matrix of this many coefficients takes 72 MB.
MAX_DENSE_COEFFICIENTS = 3000
_MAX_ITERATIONS = 100
_MAX_CG_ITERATIONS, _CG_TOLERANCE = 50, 0.1
# The third derivative of the loss is bounded by the second, so a Newton step that changes no log
# odds by more than this always decreases the loss, for any number of classes.
MAX_UNCHECKED_CHANGE = 0.5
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
    information: Array | None = None  # None unless of a dense size


class _Iterate(NamedTuple):
    coefficients: Array
    log_odds: Array  # at the null model, one column that all rows share
    p: Array
    score: Array


def maximize_likelihood(
    terms: Terms, design: Array, indicators: Array, weights: Array, offset: Array | None = None
) -> Solution:
    """Fit the log odds of each class against the reference.

    Args:
        terms: The transformation that makes `design` orthonormal under `weights`.
        design: The centred design, shape (rows, terms).
        indicators: Each row's membership of each other class, shape (classes - 1, rows).
        weights: The case weights, shape (rows,).
        offset: A fixed part of the log odds, shape (rows,).
    """
    total, null_model = float(weights.sum()), _fit_null_model(terms, design, indicators, weights)
    if offset is not None and offset.any():  # the terms start by cancelling what they can of it
        projection = terms.rotate((weights * offset) @ design) / total
        residuals = offset - design @ terms.unrotate(projection)
        null_model = null_model[0] - projection, null_model[1] + residuals
    is_dense = len(indicators) == 1 or null_model[0].size <= MAX_DENSE_COEFFICIENTS
    information, divergent_count, last_decrement = None, 0, np.inf

    def evaluate(coefficients: Array, log_odds: Array) -> _Iterate:
        residuals = indicators - (p := _compute_probabilities(log_odds))
        residuals *= weights
        return _Iterate(coefficients, log_odds, p, terms.rotate(residuals @ design))

    def compute_loss(iterate: _Iterate) -> float:
        _, totals, shift = _compute_odds(log_odds := iterate.log_odds)
        return float(weights @ (shift - (indicators * log_odds).sum(axis=0) + np.log(totals)))

    def compute_step(current: _Iterate) -> NewtonStep[_Iterate] | None:
        nonlocal information, divergent_count, last_decrement
        coefficients, log_odds, p, score = current
        if is_dense:
            information = _compute_information(terms, design, p, weights)
            damped = information.copy()
            damped.ravel()[:: score.size + 1] += _MIN_INFORMATION * total
            step = scipy.linalg.lapack.dgesv(damped, score.reshape(-1, 1))[2].reshape(score.shape)
        else:
            step = _solve_iteratively(terms, design, p, weights, score)
        change = terms.unrotate(step) @ design.T
        max_change, decrement = float(np.abs(change).max()), float(np.vdot(score, step))
        if max_change < _CHANGE_TOLERANCE or (abs(decrement) < 1e-16 and max_change < 1e-3):
            return NewtonStep(lambda _: current._replace(coefficients=coefficients + step), True)
        is_level = decrement < 1e-9 + 10 * _MIN_INFORMATION * total
        divergent_count += int(is_level and max_change > _MIN_DIVERGENT_CHANGE)
        if divergent_count == 2:
            return None
        if abs(math.e * decrement - last_decrement) < _TAIL_RATIO_TOLERANCE * decrement:
            step, change = _TAIL_STEP_MULTIPLE * step, _TAIL_STEP_MULTIPLE * change
            max_change *= _TAIL_STEP_MULTIPLE
        last_decrement, full = decrement, evaluate(coefficients + step, log_odds + change)
        # The likelihood is concave, so it rose if it is still rising at the end of the step.
        if max_change <= MAX_UNCHECKED_CHANGE or np.vdot(full.score, step) >= 0:
            return NewtonStep(lambda _: full, False)
        return NewtonStep(
            lambda f: full if f == 1 else evaluate(coefficients + f * step, log_odds + f * change),
            False,
            compute_loss,
        )

    last, is_converged = run_newton(compute_step, evaluate(*null_model), _MAX_ITERATIONS)
    inverse = _invert(information, total) if is_converged and information is not None else None
    is_converged &= inverse is not None or not is_dense
    return Solution(last.coefficients, last.log_odds, last.p, is_converged, inverse, information)


def _fit_null_model(
    terms: Terms, design: Array, indicators: Array, weights: Array
) -> tuple[Array, Array]:
    """Return the coefficients, and the log odds that all rows share."""
    total = weights.sum()
    shares = indicators @ weights / total
    reference_share = float(1 - shares.sum())
    if not terms.intercept.any() or min(shares.min(), reference_share) < 1e-12:
        shares[:] = reference_share = 1 / (len(shares) + 1)
    log_odds = np.log(shares[:, None] / reference_share)
    return log_odds * terms.rotate(weights @ design) / total, log_odds


def _solve_iteratively(
    terms: Terms, design: Array, p: Array, weights: Array, score: Array
) -> Array:
    """Approximate the Newton step, from products of the information with vectors."""
    ridge, weighted_p = _MIN_INFORMATION * weights.sum(), weights * p
    # The preconditioner is the information if every row had the rows' mean covariance of classes.
    variance = compute_softmax_information(np.broadcast_to(p, weighted_p.shape), weights)
    precision = np.linalg.pinv(variance + ridge * np.eye(len(p)), hermitian=True)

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


def _compute_information(terms: Terms, design: Array, p: Array, weights: Array) -> Array:
    """Return the information on the orthonormal basis, which a constant `p` makes trivial."""
    class_count, rank = len(p), len(terms.names) - terms.aliased_count
    if p.shape[1] == 1:
        variance = compute_softmax_information(p, weights.sum(keepdims=True))
        return (variance[:, None, :, None] * np.eye(rank)[:, None]).reshape(class_count * rank, -1)
    information = compute_softmax_information(p, weights, design)
    for _ in range(2):  # the columns of each block, and then its rows
        information = terms.rotate(information.reshape(-1, len(terms.names)))
        information = information.reshape(-1, class_count * rank).T
    return information


def _invert(information: Array, total: float) -> Array | None:
    """Return the inverse, or None if the information is singular."""
    _, inverse, status = scipy.linalg.lapack.dposv(information, np.eye(len(information)))
    is_regular = status == 0 and inverse.diagonal().max() * total * _MIN_INFORMATION < 1
    return inverse if is_regular else None
