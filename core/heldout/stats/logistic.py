"""Logistic regression with an offset, vectorized over weight vectors."""

from functools import cache, cached_property

import attrs
import numpy as np

from heldout.arrays import Array, Index
from heldout.stats.newton import NewtonStep, run_newton

_MAX_ITERATIONS = 200
# The third derivative of the logistic loss is bounded by the second, so a Newton step that changes
# no row's log odds by more than this always decreases the loss.
_MAX_UNCHECKED_STEP = 1.7
# Convergence is quadratic: the remaining error is about the square of the last step.
_STEP_TOLERANCE = 5e-4
# A spline that separates few rows is so ill-conditioned that its last gains take hundreds of steps
# and barely change a probability. So from the 15th step the tolerance doubles, up to a limit.
_DECREMENT_TOLERANCES = (1e-12 * 2.0 ** (np.arange(_MAX_ITERATIONS) - 15)).clip(1e-12, 1e-5)


@attrs.frozen(eq=False, slots=False)
class LogisticProblem:
    """The model logit P(y = 1) = offset + coefficients @ terms.

    Attributes:
        terms: The transposed design matrix, shape (coefficients, rows).
        offset: Fixed log odds, shape (rows,).
        y: Outcomes coded 0 or 1, shape (rows,).
    """

    terms: Array
    offset: Array
    y: Array

    def fit(self, weights: Array, start: Array | None = None) -> Array:
        """Maximize the weighted likelihood by Newton's method.

        Args:
            weights: Non-negative weights, shape (vectors, rows).
            start: Initial coefficients, shape (1, coefficients). By default zero.

        Returns:
            Coefficients, shape (vectors, coefficients); NaN for a vector that does not converge.
            Under separation they are finite, and the fitted probabilities have converged.
        """
        start = np.zeros((1, len(self.terms))) if start is None else start
        weights = np.ascontiguousarray(weights)
        first, second, pair_indices = _list_term_pairs(len(self.terms))
        products = self.terms[first]
        for row, term_index in zip(products, second, strict=True):
            row *= self.terms[term_index]
        # Large collinear terms absorb an absolute ridge in rounding, and leave it singular.
        products[first == second] *= 1 + 1e-13
        target, total = weights @ (self.terms * self.y).T, weights.sum(axis=1) + 1e-300
        ridges = np.multiply.outer(1e-14 * total, first == second)
        tolerances = iter(_DECREMENT_TOLERANCES)
        initial, pending = start.repeat(len(weights), axis=0), np.arange(len(weights))

        def compute_step(coefficients: Array) -> NewtonStep[Array]:
            nonlocal pending
            active = pending
            if coefficients is initial:  # all vectors share `start`, so p is computed once
                p = self.predict_probabilities(start)
                fitted = weights @ (self.terms * p).T
                upper_triangle = (weights * (p * (1 - p))) @ products.T
            else:
                p = self.predict_probabilities(coefficients.take(active, axis=0))
                expected = weights.take(active, axis=0)
                fitted = np.multiply(expected, p, out=expected) @ self.terms.T
                expected *= np.subtract(1, p, out=p)
                upper_triangle = expected @ products.T
            upper_triangle += ridges.take(active, axis=0)
            gradient = target.take(active, axis=0) - fitted
            hessian = upper_triangle.take(pair_indices, axis=1)
            step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
            step_size = np.abs(step @ self._probe_terms).max(axis=1)
            is_improving = np.vecdot(gradient, step) > next(tolerances) * total[active]
            pending = active[(step_size > _STEP_TOLERANCE) & is_improving]
            oversized = active[step_size > _MAX_UNCHECKED_STEP]
            change = np.zeros(coefficients.shape)
            change[active] = step

            def move(fractions: Array) -> Array:
                moved = coefficients + change
                moved[oversized] = coefficients[oversized] + (change[oversized].T * fractions).T
                return moved

            def compute_loss(trial: Array) -> Array:
                return self._compute_loss(weights[oversized], trial[oversized])

            if len(oversized):
                return NewtonStep(move, not len(pending), compute_loss)
            return NewtonStep(lambda _: coefficients + change, not len(pending))

        coefficients, _ = run_newton(compute_step, initial, _MAX_ITERATIONS)
        coefficients[pending] = np.nan
        return coefficients

    @np.errstate(over="ignore")
    def predict_probabilities(self, coefficients: Array) -> Array:
        """Compute fitted probabilities.

        Args:
            coefficients: Shape (vectors, coefficients).

        Returns:
            Probabilities, shape (vectors, rows).
        """
        fitted = -coefficients @ self.terms
        fitted -= self.offset
        np.exp(fitted, out=fitted)
        fitted += 1
        return np.reciprocal(fitted, out=fitted)

    @cached_property
    def _probe_terms(self) -> Array:
        """The terms at evenly spaced and extreme rows, for measuring a step in log odds."""
        indices = np.arange(32) * (len(self.y) - 1) // 31
        extremes = self.terms.argmin(axis=1), self.terms.argmax(axis=1)
        return self.terms[:, np.concatenate([indices, *extremes])]

    def _compute_loss(self, weights: Array, coefficients: Array) -> Array:
        log_odds = coefficients @ self.terms + self.offset
        loss = np.log1p(np.exp(-np.abs(log_odds))) + log_odds * ((log_odds > 0) - self.y)
        return np.asarray(np.vecdot(weights, loss))


@cache
def _list_term_pairs(term_count: int) -> tuple[Index, Index, Index]:
    """Return the upper triangle's indices, and the index in it of each entry of the matrix."""
    first, second = np.triu_indices(term_count)
    pair_indices = np.empty((term_count, term_count), np.intp)
    pair_indices[first, second] = pair_indices[second, first] = np.arange(len(first))
    return first, second, pair_indices
