"""The binary or multinomial log likelihood and its derivatives, on the orthonormal basis."""

from collections.abc import Callable
from typing import NamedTuple, Self

import attrs
import numpy as np

import heldout
from heldout import Array
from heldout.stats import compute_softmax_information, compute_weighted_gram
from heldout_plugins.learners.terms import Terms

# Relative to the total weight, less information than this is rounding error.
MIN_INFORMATION = 1e-14
_MAX_EXPONENT = 600.0
# Blocks do not depend on the thread count, so sums over the rows always have the same order.
_CELLS_PER_BLOCK, _MIN_BLOCK_ROWS = 2**20, 512


class Iterate(NamedTuple):
    coefficients: Array
    log_odds: Array  # at the null model, one column that all rows share
    p: Array
    score: Array
    max_change: float = np.inf  # in any log odds, by the step to this iterate


@attrs.frozen(eq=False)
class LogisticLikelihood:
    """The arguments of `maximize_likelihood`, with their sums.

    Attributes:
        total: The sum of the weights.
        means: The weighted means of the orthonormal terms. They are the coefficients of a constant.
        class_sums: The weighted sums of those terms in each class but the reference.
    """

    terms: Terms
    design: Array
    indicators: Array
    weights: Array
    total: float
    means: Array
    class_sums: Array

    @classmethod
    def create(cls, terms: Terms, design: Array, indicators: Array, weights: Array) -> Self:
        total = float(weights.sum())
        sums, class_sums = heldout.map_in_threads(
            lambda multiples: terms.rotate(multiples @ design),
            (weights, weights * indicators),
            design.size // _CELLS_PER_BLOCK,
        )
        return cls(terms, design, indicators, weights, total, sums / total, class_sums)

    def build_start(self, offset: Array | None) -> Iterate:
        """Return the null model."""
        terms, design, weights, total = self.terms, self.design, self.weights, self.total
        shares = self.indicators @ weights / total
        reference_share = float(1 - shares.sum())
        if not terms.intercept.any() or min(shares.min(), reference_share) < 1e-12:
            shares[:] = reference_share = 1 / (len(shares) + 1)
        log_odds, p = np.log(shares[:, None] / reference_share), shares[:, None]
        score = self.class_sums - total * p * self.means
        null_model = Iterate(log_odds * self.means, log_odds, p, score)
        if offset is None or not offset.any():
            return null_model
        # The terms start by cancelling what they can of the offset.
        projection = terms.rotate((weights * offset) @ design) / total
        return self.move(null_model._replace(log_odds=log_odds + offset), -projection[None])

    def move(self, current: Iterate, step: Array) -> Iterate:
        """Return the iterate after `step`."""
        direction, previous = self.terms.unrotate(step), current.log_odds
        log_odds, p = np.empty(self.indicators.shape), np.empty(self.indicators.shape)

        def fill_block(rows: slice) -> tuple[Array, float]:
            change = direction @ (design := self.design[rows]).T
            start = previous if previous.shape[1] == 1 else previous[:, rows]
            _compute_probabilities(np.add(start, change, out=log_odds[:, rows]), out=p[:, rows])
            max_change = float(np.abs(change, out=change).max())
            residuals = np.subtract(self.indicators[:, rows], p[:, rows], out=change)
            residuals *= self.weights[rows]
            return residuals @ design, max_change

        (score, max_change), *others = self._map_blocks(fill_block)
        for block_score, block_change in others:
            score, max_change = score + block_score, max(max_change, block_change)
        score = self.terms.rotate(score)
        return Iterate(current.coefficients + step, log_odds, p, score, max_change)

    def _map_blocks[T](self, function: Callable[[slice], T]) -> list[T]:
        """Return `function` of each block of rows, whose arrays stay in the CPU cache."""
        row_count, term_count = self.design.shape
        size = max(_CELLS_PER_BLOCK // (term_count + 8 * len(self.indicators)), _MIN_BLOCK_ROWS)
        if row_count <= size:
            return [function(slice(None))]
        blocks = [slice(row, row + size) for row in range(0, row_count, size)]
        return heldout.map_in_threads(function, blocks, len(blocks) // 2)

    def compute_loss(self, iterate: Iterate) -> float:
        _, totals, shift = compute_odds(log_odds := iterate.log_odds)
        observed = (self.indicators * log_odds).sum(axis=0)
        return float(self.weights @ (shift - observed + np.log(totals)))

    def compute_information(self, p: Array) -> Array:
        """Return the information, which a constant `p` makes trivial."""
        terms, size = self.terms, self.class_sums.size
        if p.shape[1] == 1:
            variance = compute_softmax_information(p, np.array([self.total]))
            return (variance[:, None, :, None] * np.eye(len(self.means))[:, None]).reshape(size, -1)
        if len(p) == 1:
            gram = compute_weighted_gram(self.design, self.weights * p[0] * (1 - p[0]))
            return terms.rotate(terms.rotate(gram).T)
        information = compute_softmax_information(p, self.weights, self.design)
        for _ in range(2):  # the columns of each block, and then its rows
            information = terms.rotate(information.reshape(-1, len(terms.names)))
            information = information.reshape(-1, size).T
        return information

    def build_preconditioner(self, current: Iterate) -> Callable[[Array], Array]:
        """Return the product with an approximation of the inverse information.

        It gives every row the mean covariance of the classes, and centres the terms at each class's
        own means, without which the intercepts and slopes of strong effects are nearly collinear.
        The reference class is treated as any other.
        """
        p = np.broadcast_to(current.p, self.indicators.shape)
        parts = self._map_blocks(
            lambda rows: compute_softmax_information(p[:, rows], self.weights[rows])
        )
        contrasts = np.eye(len(p) + 1, len(p), -1)
        contrasts[0] = -1
        sizes, sums = contrasts @ (p @ self.weights), contrasts @ (self.class_sums - current.score)
        sizes[0] += self.total
        sums[0] += self.total * self.means
        sizes = sizes.clip(ridge := MIN_INFORMATION * self.total)
        shifts = (sums / sizes[:, None] - self.means) * self.terms.intercept.any()
        variance = contrasts @ sum(parts, ridge * np.eye(len(p))) @ contrasts.T
        precision = np.linalg.inv(variance + np.outer(sizes, sizes) / self.total)

        def precondition(score: Array) -> Array:
            score = contrasts @ score
            step = precision @ (score - shifts * (score @ self.means)[:, None])
            step -= np.vecdot(shifts, step)[:, None] * self.means
            return np.asarray(contrasts.T @ step)

        return precondition


def compute_odds(log_odds: Array, out: Array | None = None) -> tuple[Array, Array, Array | float]:
    """Return the odds and their total with the reference's, both divided by exp(shift)."""
    shift: Array | float = 0.0
    if log_odds.max() > _MAX_EXPONENT:
        log_odds = log_odds - (shift := log_odds.max(axis=0, initial=0))
    odds = np.exp(log_odds, out=out)
    return odds, (odds[0] if len(odds) == 1 else odds.sum(axis=0)) + np.exp(-shift), shift


def _compute_probabilities(log_odds: Array, out: Array | None = None) -> Array:
    odds, totals, _ = compute_odds(log_odds, out)
    return np.divide(odds, totals, out=odds)
