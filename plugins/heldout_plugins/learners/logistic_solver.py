"""Maximum likelihood for binary and multinomial logistic regression.

If the information matrix is costly, quasi-Newton steps approach the maximum. Newton steps then
finish the fit and decide whether the maximum is finite, unless that matrix is too large to form.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy

from heldout import Array
from heldout.stats import NewtonStep, run_newton
from heldout_plugins.learners.logistic_likelihood import (
    MIN_INFORMATION,
    Iterate,
    LogisticLikelihood,
)
from heldout_plugins.learners.quasi_newton import SecantHistory
from heldout_plugins.learners.terms import Terms

# The information matrix of this many coefficients takes 72 MB.
MAX_DENSE_COEFFICIENTS = 3000
_MAX_ITERATIONS, _MAX_QUASI_NEWTON_ITERATIONS = 100, 1000
# With fewer coefficients, or rows times coefficients, the information costs about one more score.
_MIN_QUASI_NEWTON_COEFFICIENTS, _MIN_QUASI_NEWTON_CELLS = 20, 100_000
# The preconditioner is rebuilt after a step that changes some log odds by more than this.
_MAX_CHANGE_PER_PRECONDITIONER = 0.25
# The third derivative of the loss is bounded by the second, so a Newton step that changes no log
# odds by more than this always decreases the loss, for any number of classes.
MAX_UNCHECKED_CHANGE = 0.5
# The information's relative error is at most the largest change that remains in any log odds.
# That of the coefficients is about its square.
_CHANGE_TOLERANCE, _COSTLY_CHANGE_TOLERANCE = 1e-6, 1e-5
# Under separation, each step changes some log odds by about 1 while the loss stays level.
_MIN_DIVERGENT_CHANGE = 0.1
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
    likelihood = LogisticLikelihood.create(terms, design, indicators, weights)
    start = likelihood.build_start(offset)
    size = start.score.size
    if len(indicators) > 1 and size > MAX_DENSE_COEFFICIENTS:
        last, is_converged = _run_quasi_newton(likelihood, start, _MAX_QUASI_NEWTON_ITERATIONS)
        return Solution(last.coefficients, last.log_odds, last.p, is_converged)
    if size < _MIN_QUASI_NEWTON_COEFFICIENTS or size * len(design) < _MIN_QUASI_NEWTON_CELLS:
        return _run_newton(likelihood, start, _CHANGE_TOLERANCE)
    # A Newton step costs about as much as this many quasi-Newton steps.
    start, _ = _run_quasi_newton(likelihood, start, window=min(max(size // 30, 3), 20))
    return _run_newton(likelihood, start, _COSTLY_CHANGE_TOLERANCE)


def _run_newton(likelihood: LogisticLikelihood, start: Iterate, tolerance: float) -> Solution:
    total = likelihood.total
    # No row's leverage exceeds 1, so a step this short changes no log odds by `tolerance`.
    max_final_square = tolerance**2 * likelihood.weights.min() / total
    information, divergent_count, last_decrement = None, 0, np.inf

    def compute_step(current: Iterate) -> NewtonStep[Iterate] | None:
        nonlocal information, divergent_count, last_decrement
        score, information = current.score, likelihood.compute_information(current.p)
        damped = information.copy()
        damped.ravel()[:: score.size + 1] += MIN_INFORMATION * total
        step = scipy.linalg.lapack.dgesv(damped, score.reshape(-1, 1))[2].reshape(score.shape)
        final = NewtonStep(
            lambda _: current._replace(coefficients=current.coefficients + step), True
        )
        if np.vdot(step, step) < max_final_square:
            return final
        decrement = float(np.vdot(score, step))
        is_tail = abs(math.e * decrement - last_decrement) < _TAIL_RATIO_TOLERANCE * decrement
        multiple, last_decrement = _TAIL_STEP_MULTIPLE if is_tail else 1, decrement
        full = likelihood.move(current, lengthened := multiple * step)
        max_change = full.max_change / multiple
        if max_change < tolerance or (abs(decrement) < 1e-16 and max_change < 1e-3):
            return final
        divergent_count += _is_divergent(likelihood, decrement, max_change)
        if divergent_count == 2:
            return None
        return _build_line_search(likelihood, current, lengthened, full)

    last, is_converged = run_newton(compute_step, start, _MAX_ITERATIONS)
    inverse = _invert(information, total) if is_converged and information is not None else None
    return Solution(
        last.coefficients, last.log_odds, last.p, inverse is not None, inverse, information
    )


def _run_quasi_newton(
    likelihood: LogisticLikelihood, start: Iterate, window: int
) -> tuple[Iterate, bool]:
    """Take L-BFGS steps, while every `window` of them divides the decrement by 10 or more."""
    history, decrements = SecantHistory(), list[float]()
    precondition = likelihood.build_preconditioner(start)

    def compute_step(current: Iterate) -> NewtonStep[Iterate] | None:
        nonlocal precondition
        if current is not start and current.max_change > _MAX_CHANGE_PER_PRECONDITIONER:
            precondition = likelihood.build_preconditioner(current)
        history.record(current.coefficients, current.score)
        step = history.compute_step(precondition)
        decrements.append(decrement := float(np.vdot(current.score, step)))
        if len(decrements) > 2 * window and 10 * decrement > decrements[-1 - window]:
            return None
        full = likelihood.move(current, step)
        if _is_divergent(likelihood, decrement, full.max_change):
            return None
        # Among long steps, an isolated short one is no sign of convergence.
        is_final = full.max_change < _COSTLY_CHANGE_TOLERANCE / 4 and (
            current is start or current.max_change < 100 * _COSTLY_CHANGE_TOLERANCE
        )
        return _build_line_search(likelihood, current, step, full)._replace(is_final=is_final)

    return run_newton(compute_step, start, _MAX_QUASI_NEWTON_ITERATIONS)


def _is_divergent(likelihood: LogisticLikelihood, decrement: float, max_change: float) -> bool:
    """Return whether a step changes some log odds while the loss stays level."""
    is_level = decrement < 1e-9 + 10 * MIN_INFORMATION * likelihood.total
    return is_level and max_change > _MIN_DIVERGENT_CHANGE


def _build_line_search(
    likelihood: LogisticLikelihood, current: Iterate, step: Array, full: Iterate
) -> NewtonStep[Iterate]:
    """Return the step from `current` to `full`, with a loss if it may need halving."""
    # The likelihood is concave, so it rose if it is still rising at the end of the step. Along
    # a short step the curvature varies little, so a slight overshoot is safe too.
    is_short = full.max_change <= MAX_UNCHECKED_CHANGE
    min_slope = -np.vdot(current.score, step) / 2 if is_short else 0
    if np.vdot(full.score, step) >= min_slope:
        return NewtonStep(lambda _: full, False)
    return NewtonStep(
        lambda fraction: full if fraction == 1 else likelihood.move(current, fraction * step),
        False,
        likelihood.compute_loss,
    )


def _invert(information: Array, total: float) -> Array | None:
    """Return the inverse, or None if the information is singular."""
    root, status = scipy.linalg.lapack.dpotrf(information)
    if status:
        return None
    upper = scipy.linalg.lapack.dpotri(root, overwrite_c=True)[0]
    inverse = np.add(upper, upper.T, order="C")
    np.fill_diagonal(inverse, variances := upper.diagonal())
    return inverse if variances.max() * total * MIN_INFORMATION < 1 else None
