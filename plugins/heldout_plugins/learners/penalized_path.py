"""Elastic net paths by proximal Newton steps, each solved by scikit-learn's coordinate descent.

The steps of a large multinomial model are solved by proximal gradients, with no information matrix.
"""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import attrs
import numpy as np
import scipy
lazy import sklearn
lazy from sklearn.linear_model import enet_path

from heldout import Array, Mask, Sample
from heldout.stats import NewtonStep, compute_softmax_information, compute_weighted_gram, run_newton
from heldout_plugins.learners.risk_sets import RiskSets

_MAX_ITERATIONS = 100
# Added to the information, which may be singular. It shortens steps but does not move the optimum.
_DAMPING = 1e-9
# For more coefficients than this, products with the information cost less than the matrix does.
_MAX_DENSE_COEFFICIENTS = 600
# Proximal gradient steps stop once their squared length has fallen to this fraction of the first's.
_MAX_GRADIENT_STEPS, _GRADIENT_STEP_TOLERANCE = 300, 1e-3


class Curvature(NamedTuple):
    """The second derivatives of a loss in the linear predictors."""

    apply: Callable[[Array], Array]  # multiplies changes of shape (outputs, rows), in place
    compute_totals: Callable[[], Array]  # each output's own derivative, summed over the rows


class Expansion(NamedTuple):
    """A negative log likelihood and its derivatives, at some linear predictors."""

    loss: float
    residuals: Array  # the negative gradient, shape (outputs, rows)
    compute_information: Callable[[Array], Array]  # from k columns, shape (outputs * k,) * 2
    curvature: Curvature | None = None  # if there are several outputs


type Loss = Callable[[Array], Expansion]
type _Iterate = tuple[Array, Expansion]  # the coefficients, and the loss there


def build_squared_loss(sample: Sample) -> Loss:
    weights = sample.case_weights

    def expand_loss(means: Array) -> Expansion:
        errors = sample.y - means
        loss = float(weights @ errors[0] ** 2 / 2)
        return Expansion(loss, weights * errors, lambda x: compute_weighted_gram(x, weights))

    return expand_loss


def build_binary_loss(sample: Sample) -> Loss:
    weights = sample.case_weights

    def expand_loss(log_odds: Array) -> Expansion:
        p = scipy.special.expit(log_odds[0])
        return Expansion(
            float(weights @ np.logaddexp(0, (1 - 2 * sample.y) * log_odds[0])),
            (weights * (sample.y - p))[None],
            lambda x: compute_weighted_gram(x, weights * p * (1 - p)),
        )

    return expand_loss


def build_softmax_loss(sample: Sample) -> Loss:
    """Every class has coefficients, so that the penalty does not depend on their order."""
    weights, observed = sample.case_weights, (sample.y.astype(np.intp), np.arange(len(sample)))

    def expand_loss(logits: Array) -> Expansion:
        p = logits - logits.max(axis=0)
        observed_logits, totals = p[observed], np.exp(p, out=p).sum(axis=0)
        p /= totals
        residuals = -weights * p
        residuals[observed] += weights

        def apply_curvature(changes: Array) -> Array:
            changes -= np.einsum("kr,kr->r", p, changes)
            changes *= p
            return np.multiply(changes, weights, out=changes)

        return Expansion(
            float(weights @ (np.log(totals) - observed_logits)),
            residuals,
            lambda x: compute_softmax_information(p, weights, x),
            Curvature(apply_curvature, lambda: (p * (1 - p)) @ weights),
        )

    return expand_loss


def build_cox_loss(sample: Sample, cause: int) -> Loss:
    risk_sets = RiskSets(sample, cause)

    def expand_loss(log_ratios: Array) -> Expansion:
        likelihood = risk_sets.evaluate_likelihood(log_ratios[0, risk_sets.order])
        residuals = np.empty_like(log_ratios)
        residuals[0, risk_sets.order] = risk_sets.observed - likelihood.expected
        return Expansion(
            -likelihood.log_value,
            residuals,
            lambda x: risk_sets.compute_information(x[risk_sets.order], likelihood),
        )

    return expand_loss


@attrs.frozen(eq=False)
class PenalizedProblem:
    """Minimize loss / total + penalty * sum(l1_ratio * abs(b) + (1 - l1_ratio) * b**2 / 2).

    Attributes:
        loss: The negative log likelihood of the linear predictors.
        total: The sum of the case weights.
        columns: The scaled design, shape (rows, k).
        is_free: Whether each coefficient is unpenalised, shape (outputs, k).
        l1_ratio: The lasso's share of the penalty.
    """

    loss: Loss
    total: float
    columns: Array
    is_free: Mask
    l1_ratio: float

    def compute_mean_loss(self, coefficients: Array) -> float:
        return self.loss(coefficients @ self.columns.T).loss / self.total

    def compute_max_gradient(self) -> float:
        """Return the least lasso penalty at which every penalised coefficient is zero."""
        is_free = self.is_free[0]
        null = attrs.evolve(self, columns=self.columns * is_free)
        coefficients = next(null.iterate_path(np.ones(1), tolerance=1e-12))
        gradient = self.loss(coefficients @ self.columns.T).residuals @ self.columns / self.total
        return float(np.abs(gradient[:, ~is_free]).max(initial=0))

    def iterate_path(self, penalties: Array, tolerance: float) -> Iterator[Array]:
        """Yield the coefficients for each of the decreasing `penalties`, with warm starts."""
        current = self._evaluate(np.zeros(self.is_free.shape))
        for penalty in penalties:
            compute_step = functools.partial(self._compute_step, penalty, tolerance)
            current, is_converged = run_newton(compute_step, current, _MAX_ITERATIONS)
            if not is_converged:
                warnings.warn("the penalised fit did not converge", stacklevel=1)
            yield current[0]

    def _evaluate(self, coefficients: Array) -> _Iterate:
        return coefficients, self.loss(coefficients @ self.columns.T)

    def _compute_step(
        self, penalty: float, tolerance: float, current: _Iterate
    ) -> NewtonStep[_Iterate]:
        step, decrement = self._solve_quadratic(*current, penalty, tolerance)
        if decrement < tolerance:
            return NewtonStep(lambda _: self._evaluate(current[0] + step * ~self.is_free), True)
        return NewtonStep(
            lambda fraction: self._evaluate(current[0] + fraction * step),
            False,
            lambda iterate: self._compute_objective(*iterate, penalty),
        )

    def _compute_objective(
        self, coefficients: Array, expansion: Expansion, penalty: float
    ) -> float:
        b = coefficients[~self.is_free]
        size = self.l1_ratio * np.abs(b).sum() + (1 - self.l1_ratio) * (b @ b) / 2
        return float(expansion.loss / self.total + penalty * size)

    def _solve_quadratic(
        self, coefficients: Array, expansion: Expansion, penalty: float, tolerance: float
    ) -> tuple[Array, float]:
        """Return the step to the quadratic model's optimum, and its squared norm in that model."""
        score = expansion.residuals @ self.columns / self.total
        # A zero coefficient whose score is within the lasso's threshold stays zero in this step.
        can_move = self.is_free | (coefficients != 0) | (np.abs(score) > penalty * self.l1_ratio)
        active, step = np.flatnonzero(can_move.any(axis=0)), np.zeros_like(coefficients)
        if len(active) == 0:
            return step, 0.0
        if expansion.curvature and len(step) * len(active) > _MAX_DENSE_COEFFICIENTS:
            problem = attrs.evolve(
                self, columns=self.columns[:, active], is_free=self.is_free[:, active]
            )
            step[:, active], decrement = problem._run_proximal_gradients(
                coefficients[:, active], score[:, active], expansion.curvature, penalty
            )
            return step, decrement
        information = expansion.compute_information(self.columns[:, active]) / self.total
        information[np.diag_indices_from(information)] += _DAMPING
        is_free, current = self.is_free[:, active].ravel(), coefficients[:, active].ravel()
        # With the free coefficients first, the triangular system solves for them last, exactly.
        order, free_count = np.argsort(~is_free, kind="stable"), is_free.sum()
        root, current = np.linalg.cholesky(information[np.ix_(order, order)]).T, current[order]
        target = scipy.linalg.solve_triangular(root, score[:, active].ravel()[order], trans="T")
        free, penalized = slice(free_count), slice(free_count, None)
        change = np.zeros(len(order))
        if free_count < len(order):
            block, start = root[penalized, penalized], current[penalized]
            y = target[penalized] + block @ start
            change[penalized] = self._run_descent(block, y, start, penalty, tolerance) - start
        change[free] = np.linalg.solve(root[free, free], target[free] - root[free] @ change)
        step[:, active] = change[np.argsort(order)].reshape(len(step), -1)
        return step, float(np.square(root @ change).sum())

    def _run_proximal_gradients(
        self, coefficients: Array, score: Array, curvature: Curvature, penalty: float
    ) -> tuple[Array, float]:
        """Approximate `_solve_quadratic` by FISTA, with backtracking and adaptive restarts."""
        metric = curvature.compute_totals()[:, None] / self.total + _DAMPING
        lasso, ridge = (penalty * r * ~self.is_free for r in (self.l1_ratio, 1 - self.l1_ratio))
        # A point holds a step, and the product of the information with it.
        best = probe = np.zeros((2, *score.shape))
        lipschitz, momentum_count, first_square = 1.0, 0, 0.0
        for _ in range(_MAX_GRADIENT_STEPS):
            start = coefficients + probe[0]
            target = lipschitz * metric * start + score - probe[1]
            change = (target - target.clip(-lasso, lasso)) / (lipschitz * metric + ridge) - start
            if (square := float(np.vdot(change, metric * change))) == 0:
                best = probe
                break
            product = curvature.apply(change @ self.columns.T) @ self.columns / self.total
            if (ratio := float(np.vdot(change, product)) / square) > lipschitz:
                lipschitz = 1.2 * ratio
                continue
            previous, best = best, probe + np.array([change, product])
            first_square = first_square or lipschitz**2 * square
            if lipschitz**2 * square < _GRADIENT_STEP_TOLERANCE * first_square:
                break
            is_aligned = np.vdot(metric * change, best[0] - previous[0]) > 0
            momentum_count = momentum_count + 1 if is_aligned else 0
            probe = best + momentum_count / (momentum_count + 3) * (best - previous)
        return best[0], float(np.vdot(*best))

    def _run_descent(
        self, x: Array, y: Array, start: Array, penalty: float, tolerance: float
    ) -> Array:
        """Minimize half the squared norm of y - x @ b, plus the penalty."""
        # If a descent stops early, the next Newton step continues it.
        with (
            warnings.catch_warnings(action="ignore"),
            sklearn.config_context(skip_parameter_validation=True),
        ):
            path = enet_path(
                np.asfortranarray(x),
                y,
                l1_ratio=self.l1_ratio,
                alphas=[penalty / len(y)],
                precompute=False,
                coef_init=start.copy(),
                check_input=False,
                tol=tolerance,
            )
        return np.asarray(path[1][:, 0])
