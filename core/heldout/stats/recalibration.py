"""Logistic recalibration of predicted log odds."""

import math
from functools import cached_property
from typing import ClassVar, Literal, Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Index, Mask
from heldout.stats.linalg import compute_weighted_gram
from heldout.stats.logistic import LogisticProblem
from heldout.stats.newton import NewtonStep, run_newton
from heldout.stats.rows import Rows
from heldout.stats.splines import build_natural_spline
from heldout.stats.weights import Weights

type Shape = Literal["level", "line", "curve"]

_KNOT_QUANTILES = (np.array([0.05, 0.35, 0.65, 0.95]), np.array([0.1, 0.5, 0.9]))
_MIN_NODE_COUNT = 64
_FOLD_SIGNIFICANCE_LEVEL, _FOLD_SHIFT_STEPS = 0.01, 12
_FOLD_SHIFT_RIDGE = 0.1  # keeps the shift of a fold of one class finite


@attrs.frozen(eq=False, slots=False)
class Recalibration:
    """Logistic regressions of the outcome with the predicted log odds as offset.

    The `shape` "level" fits an intercept, "line" an intercept and a slope, and "curve" a restricted
    cubic spline with up to four knots, depending on ties.

    Slopes are fitted to `within`; differences between folds' mean log odds stay in the offset.
    Otherwise the negative correlation between a fold's event rate and that of its training rows
    would be reported as miscalibration. If the folds differ significantly in calibration, as
    held-out sites can, the "curve" has one more term for those differences.

    Attributes:
        y: Outcomes coded 0 or 1, shape (rows,).
        p: Predicted probabilities, shape (rows,).
        fold: Each row's fold index, shape (rows,).
        observed: The single weight vector of the observed sample.
        logit: Predicted log odds, shape (rows,).
        within: `logit` centred within folds, shape (rows,).
        centre: The weighted mean of `logit`.
        fold_shifts: The centred calibration-in-the-large of each row's fold, or zeros if the
            folds do not differ significantly.
        few_vectors: A block of no more vectors than this gains nothing from `thinned`, or from
            starting at the observed fit.
    """

    few_vectors: ClassVar[int] = 3

    y: Array
    p: Array
    fold: Index
    observed: Weights
    logit: Array
    within: Array
    centre: float
    fold_shifts: Array
    _knot_source: tuple[Array, Weights]  # `within` and `observed` before any thinning
    _starts: dict[Shape, Array] = attrs.field(factory=dict)

    @classmethod
    def from_rows(cls, rows: Rows) -> Self:
        """Prepare the regressions. Metrics share them with `rows.compute_once(from_rows)`.

        Args:
            rows: Binary outcomes with `Bernoulli` predictions.

        Returns:
            The recalibration problem for `rows`.
        """
        prediction = rows.prediction
        logit, weights = prediction.logit, rows.weights.matrix[0]
        # Rounded, so that rounding error cannot produce a slope among tied values.
        within = rows.within_folds(logit).round(11)
        centre = float((weights * logit).sum() / weights.sum())
        return cls(
            rows.y,
            prediction.p,
            rows.fold,
            rows.weights,
            logit,
            within,
            centre,
            _estimate_fold_shifts(rows, logit),
            (within, rows.weights),
        )

    @cached_property
    def knots(self) -> Array | None:
        """Spline knots on the scale of `within`, or None if ties leave fewer than three."""
        return _select_knots(*self._knot_source)

    def build_terms(self, shape: Shape, within: Array, fold_shifts: Array | float = 0.0) -> Array:
        """Evaluate a model's terms.

        Args:
            shape: "level", "line" or "curve".
            within: Centred log odds, shape (values,).
            fold_shifts: The shift of each value's fold. By default, that of the average fold.

        Returns:
            The terms, shape (coefficients, values).
        """
        if shape == "curve" and self.knots is not None:
            terms = np.ascontiguousarray(build_natural_spline(within, self.knots).T)
        else:
            intercept_only = shape == "level" or (shape == "curve" and np.ptp(self.within) == 0)
            terms = np.array([np.ones(len(within)), within][: 1 if intercept_only else 2])
        if shape == "curve" and self.fold_shifts.any():
            return np.vstack([terms, np.broadcast_to(fold_shifts, len(within))])
        return terms

    def build_test_terms(self) -> Array:
        """Build the terms of the test of calibration.

        Returns:
            An intercept, a slope and, if the folds differ significantly, an indicator of each
            fold. Shape (rows, terms).
        """
        folds = np.unique(self.fold) if self.fold_shifts.any() else ()
        return np.column_stack(
            [*self.build_terms("line", self.within), *(self.fold == k for k in folds)]
        )

    def build_problem(self, shape: Shape) -> LogisticProblem:
        """Build the logistic regression for one model.

        Args:
            shape: "level", "line" or "curve".

        Returns:
            The regression of `y` on the model's terms, with offset `logit`.
        """
        return LogisticProblem(
            self.build_terms(shape, self.within, self.fold_shifts), self.logit, self.y
        )

    def fit(self, shape: Shape, weights: Weights) -> Array:
        """Fit one model under each weight vector.

        Args:
            shape: "level", "line" or "curve".
            weights: Weight vectors over the same rows.

        Returns:
            Coefficients, shape (vectors, coefficients). NaN for a vector with only one class
            or, for "line", with separated classes.
        """
        defined = self._has_overlap(weights) if shape == "line" else self._has_both_classes(weights)
        if weights is self.observed:
            return np.where(defined[:, None], self._fit_observed(shape), np.nan)
        problem = self.build_problem(shape)
        coefficients = np.full((len(weights), len(problem.terms)), np.nan)
        if defined.any():
            is_warm = len(weights) > self.few_vectors
            start = np.nan_to_num(self._fit_observed(shape)) if is_warm else None
            coefficients[defined] = problem.fit(weights.matrix[defined], start)
        return coefficients

    def match_event_rate(self, weights: Weights) -> Array:
        """Find the shift in log odds at which the mean risk of all the rows is the event rate.

        It differs from `fit("level", weights)` only in that censored rows count in the mean risk.

        Args:
            weights: Weight vectors over the same rows.

        Returns:
            The shifts, shape (vectors,). NaN for a vector with only one class.
        """
        defined, shifts = self._has_both_classes(weights), np.full(len(weights), np.nan)
        if len(weights) <= self.few_vectors:
            logit, matrix = self.logit, weights.unadjusted.matrix
        else:
            logit, matrix = self.thinned[0].logit, weights.unadjusted.project(self.thinned[1]).T
        if defined.any():
            # Each row counts as an event and as a non-event, in proportion to the event rate.
            rates = (weights.sum(self.y)[defined] / weights.total[defined])[:, None]
            y = np.repeat([1.0, 0.0], len(logit))
            problem = LogisticProblem(np.ones((1, len(y))), np.tile(logit, 2), y)
            split = np.hstack([matrix[defined] * rates, matrix[defined] * (1 - rates)])
            shifts[defined] = problem.fit(split)[:, 0]
        return shifts

    def estimate_covariance(self, shape: Shape, rows: Rows) -> Array:
        """Estimate the covariance of the coefficients fitted to the observed sample.

        Args:
            shape: "level", "line" or "curve".
            rows: The rows given to `from_rows`, which supply the sampling design.

        Returns:
            Shape (coefficients, coefficients): the inverse information for independent rows,
            and otherwise the design-based sandwich estimate.
        """
        problem, weights = self.build_problem(shape), self.observed.matrix[0]
        p = problem.predict_probabilities(self.fit(shape, self.observed))[0]
        inverse = np.linalg.pinv(compute_weighted_gram(problem.terms.T, weights * p * (1 - p)))
        if rows.independent:
            return inverse
        scores = (problem.terms * (weights * (self.y - p))).T
        return np.asarray(inverse @ rows.design.estimate_covariance(scores) @ inverse)

    @cached_property
    def thinned(self) -> tuple[Recalibration, scipy.sparse.csc_array]:
        """The problem on a subset of rows (nodes), and an interpolation matrix (nodes, rows).

        The matrix divides each row's weight between its two nearest nodes. The likelihood is smooth
        in the log odds, so resampling changes the fit to the nodes almost as it changes the full
        fit. The node count grows with the square root of the row count.
        """
        node_count = max(_MIN_NODE_COUNT, math.isqrt(len(self.y)))
        node_rows: list[Index] = []
        targets, fractions = np.empty((len(self.y), 2), np.int32), np.empty((len(self.y), 2))
        stratum = 2 * self.fold + self.y
        order = np.lexsort((self.within, stratum))
        for member_rows in np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1):
            x = self.within[member_rows]
            nodes = _select_nodes(x, node_count)
            lower_node, upper_fraction = np.divmod(np.interp(x, x[nodes], np.arange(len(nodes))), 1)
            neighbours = np.column_stack([lower_node, np.minimum(lower_node + 1, len(nodes) - 1)])
            targets[member_rows] = neighbours + sum(map(len, node_rows))
            fractions[member_rows] = np.column_stack([1 - upper_fraction, upper_fraction])
            node_rows.append(member_rows[nodes])
        rows, starts = np.concatenate(node_rows), np.arange(0, targets.size + 1, 2, dtype=np.int32)
        interpolation = scipy.sparse.csc_array(
            (fractions.ravel(), targets.ravel(), starts), shape=(len(rows), len(self.y))
        )
        fields = {
            name: getattr(self, name)[rows]
            for name in ("y", "p", "fold", "logit", "within", "fold_shifts")
        }
        observed = Weights((interpolation @ self.observed.matrix.T).T)
        return attrs.evolve(self, **fields, observed=observed, starts={}), interpolation

    def _fit_observed(self, shape: Shape) -> Array:
        if shape not in self._starts:
            self._starts[shape] = self.build_problem(shape).fit(self.observed.matrix)
        return self._starts[shape]

    def _has_both_classes(self, weights: Weights) -> Mask:
        return (weights.sum(self.y) > 0) & (weights.sum(1 - self.y) > 0)

    def _has_overlap(self, weights: Weights) -> Mask:
        """Return whether no threshold separates the classes, so that the slope is finite."""
        ranges, is_weighted = [], np.ascontiguousarray(weights.matrix > 0)
        for outcome in (0, 1):
            x = np.where(is_weighted & (self.y == outcome), self.within, np.nan)
            ranges.append((np.fmin.reduce(x, axis=1), np.fmax.reduce(x, axis=1)))
        (low0, high0), (low1, high1) = ranges
        return np.asarray((low1 < high0) & (low0 < high1))


def _estimate_fold_shifts(rows: Rows, logit: Array) -> Array:
    weights, zeros = rows.weights.matrix[0], np.broadcast_to(0.0, len(rows))
    if (rows.fold == rows.fold[0]).all() or not 0 < rows.weights.mean(rows.y)[0] < 1:
        return zeros
    fold = np.unique(rows.fold, return_inverse=True)[1]
    overall = LogisticProblem(np.ones((1, len(rows))), logit, rows.y)
    p = overall.predict_probabilities(overall.fit(weights[None]))[0]
    variances = np.bincount(fold, weights**2 * p * (1 - p)).clip(1e-12)
    statistic = np.sum(np.bincount(fold, weights * (rows.y - p)) ** 2 / variances)
    if not scipy.special.chdtrc(fold.max(), statistic) < _FOLD_SIGNIFICANCE_LEVEL:
        return zeros

    def compute_step(shifts: Array) -> NewtonStep[Array]:
        shifted = scipy.special.expit(scipy.special.logit(p) + shifts[fold])
        gradient = np.bincount(fold, weights * (rows.y - shifted)) - _FOLD_SHIFT_RIDGE * shifts
        step = gradient / (np.bincount(fold, weights * shifted * (1 - shifted)) + _FOLD_SHIFT_RIDGE)
        return NewtonStep(lambda _: shifts + step.clip(-1, 1), np.abs(step).max() < 1e-7)

    shifts, _ = run_newton(compute_step, np.zeros(fold.max() + 1), _FOLD_SHIFT_STEPS)
    return np.asarray(shifts[fold] - np.average(shifts[fold], weights=weights))


def _select_knots(x: Array, weights: Weights) -> Array | None:
    for quantiles in _KNOT_QUANTILES:
        knots = np.unique(weights.quantiles(x, quantiles))
        if len(knots) == len(quantiles) <= len(np.unique(x)):
            return knots
    return None


def _select_nodes(x: Array, node_count: int) -> Index:
    """Return indices of distinct values in the sorted `x`, evenly spaced by rank and by value."""
    indices = np.flatnonzero(np.diff(x, prepend=-np.inf))
    if len(indices) > 2 * node_count:
        by_rank = x[np.linspace(0, len(x) - 1, node_count).astype(np.intp)]
        by_value = np.linspace(x[0], x[-1], node_count // 2)
        indices = np.unique(np.searchsorted(x, np.r_[by_rank, by_value]))
    return indices
