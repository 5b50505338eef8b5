"""Newton's method and backward selection, for a batch of bootstrap replicates at once."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import attrs
import numpy as np

from heldout import Array, Index, Mask
from heldout_plugins.learners.adjustment.likelihoods import BatchLikelihood, Evaluation

_MAX_ITERATIONS = 100
_MAX_BATCH_CELLS = 2**17  # a batch's weighted designs stay in the CPU cache
# Relative to the mean information, this makes that of a replicate with a constant term invertible.
_RIDGE = 1e-12
_STATISTIC_MARGIN = 0.25


class Fits(NamedTuple):
    """The coefficients, log likelihood and information of each replicate."""

    coefficients: Array
    values: Array
    information: Array


class Candidates(NamedTuple):
    """The groups of columns that selection can drop.

    Attributes:
        members: The columns of each group, shape (groups, k).
        contains: Whether one group, the row, is an interaction that contains another, the column.
        penalties: What each group adds to the AIC.
    """

    members: Mask
    contains: Mask
    penalties: Array


@attrs.frozen(eq=False)
class BatchSolver:
    """Maximizes the likelihood of each replicate.

    Attributes:
        likelihoods: That of each imputation. Their mean is maximized.
        designs: The transposed design in each imputation, shape (1 or replicates, k, rows).
        counts: How many times each replicate holds each row.
        tolerance: A fit ends with the step that is to raise its log likelihood by less than this.
    """

    likelihoods: Sequence[BatchLikelihood]
    designs: Sequence[Array]
    counts: Index
    tolerance: float = 1e-9

    @classmethod
    def from_rows(cls, likelihoods: Sequence[BatchLikelihood], designs: Sequence[Array]) -> Self:
        """Return the solver of replicates that hold each row once."""
        return cls(likelihoods, designs, np.ones(designs[0].shape[::2], dtype=np.intp))

    def maximize(self, start: Array, is_free: Mask, replicates: Index | None = None) -> Fits:
        """Fit the coefficients that are `is_free`, and hold the others at `start`.

        `start` and `is_free` have one row, or a row for each of `replicates` (by default, all).
        """
        replicates = np.arange(len(self.counts)) if replicates is None else replicates
        shape = (len(replicates), self.designs[0].shape[1])
        start, is_free = np.broadcast_to(start, shape), np.broadcast_to(is_free, shape)
        # `start` is itself a step from the null model, so that a bad one is halved like any other.
        coefficients, steps = np.where(is_free, 0.0, start), np.where(is_free, start, 0.0)
        values = self.evaluate(coefficients, replicates, has_derivatives=False).values
        information, pending = np.zeros((*shape, shape[1])), np.arange(shape[0])
        for _ in range(_MAX_ITERATIONS):
            trial = self.evaluate(coefficients[pending] + steps[pending], replicates[pending])
            is_accepted = trial.values >= values[pending] - 1e-10 * (1 + np.abs(values[pending]))
            steps[pending[~is_accepted]] /= 2
            moved = pending[is_accepted]
            coefficients[moved] += steps[moved]
            values[moved], scores, information[moved] = (part[is_accepted] for part in trial)
            scores *= is_free[moved]
            matrices = _restrict_information(information[moved], is_free[moved])
            steps[moved] = np.linalg.solve(matrices, scores[..., None])[..., 0]
            gains = np.vecdot(scores, steps[moved]) / 2
            finished = moved[is_final := np.abs(gains) < self.tolerance]
            coefficients[finished] += steps[finished]
            values[finished] += gains[is_final]
            if not len(pending := np.setdiff1d(pending, finished, assume_unique=True)):
                break
        return Fits(coefficients, values, information)

    def evaluate(
        self, coefficients: Array, replicates: Index, *, has_derivatives: bool = True
    ) -> Evaluation:
        """Evaluate each of `replicates` at its row of `coefficients`."""

        def evaluate_batch(index: int, batch: slice) -> Evaluation:
            likelihood, design = self.likelihoods[index], self.designs[index]
            columns = design if len(design) == 1 else design[replicates[batch]]
            predictors = np.vecmat(coefficients[batch], columns)
            columns = columns if has_derivatives else columns[:, :0]
            return likelihood.evaluate(predictors, self.counts[replicates[batch]], columns)

        _, column_count, row_count = self.designs[0].shape
        size = max(_MAX_BATCH_CELLS // (row_count * (column_count if has_derivatives else 1)), 1)
        batches = [slice(start, start + size) for start in range(0, len(replicates), size)]
        imputations = [
            [np.concatenate(p) for p in zip(*(evaluate_batch(i, b) for b in batches), strict=True)]
            for i in range(len(self.designs))
        ]
        return Evaluation(*(np.mean(part, axis=0) for part in zip(*imputations, strict=True)))

    def select_backward(
        self, fits: Fits, is_free: Mask, candidates: Candidates, *, is_screened: bool
    ) -> tuple[Array, Mask]:
        """Drop the group that lowers each replicate's AIC most, until none lowers it.

        Args:
            fits: The fits of the columns that are `is_free`. They are overwritten.
            is_free: The columns of the full model, shape (k,).
            candidates: The groups.
            is_screened: Whether a group's Wald statistic alone decides if it is a contender, and
                so is fitted. Otherwise a wide margin allows for that statistic's error.

        Returns:
            Each replicate's coefficients, and which groups it keeps.
        """
        members, contains, penalties = candidates
        is_kept = np.ones((len(self.counts), len(members)), dtype=bool)
        pending = np.arange(len(self.counts) if len(members) else 0)
        while len(pending):
            is_active = is_free & ~(~is_kept[pending] @ members)
            current = Fits(*(part[pending] for part in fits))
            statistics, starts = _approximate_drops(current, is_active, members)
            is_untried = is_kept[pending] & ~(is_kept[pending] @ contains)
            bounds = statistics
            if not is_screened:
                bounds = self._bound_statistics(current, statistics, starts, is_untried, pending)
            bounds = bounds - penalties
            lowest, dropped = np.zeros(len(pending)), np.full(len(pending), -1)
            # The likeliest group is fitted first, and then any other whose bound beats its AIC.
            likeliest = np.where(is_untried, statistics - penalties, np.inf).argmin(axis=1)
            for is_tried in (likeliest[:, None] == np.arange(len(members)), None):
                rows, groups = np.nonzero(
                    is_untried & (bounds < lowest[:, None] if is_tried is None else is_tried)
                )
                if not len(rows):
                    continue
                is_untried[rows, groups] = False
                is_left = is_active[rows] & ~members[groups]
                trials = self.maximize(starts[rows, groups] * is_left, is_left, pending[rows])
                changes = 2 * (current.values[rows] - trials.values) - penalties[groups]
                np.minimum.at(lowest, rows, changes)
                best = np.flatnonzero((changes == lowest[rows]) & (changes < 0))
                best = best[np.unique(rows[best], return_index=True)[1]]
                dropped[rows[best]] = groups[best]
                for part, trial in zip(fits, trials, strict=True):
                    part[pending[rows[best]]] = trial[best]
            pending, dropped = pending[dropped >= 0], dropped[dropped >= 0]
            is_kept[pending, dropped] = False
        return fits.coefficients, is_kept

    def _bound_statistics(
        self, fits: Fits, statistics: Array, starts: Array, is_untried: Mask, replicates: Index
    ) -> Array:
        """Return a value well below each group's likelihood-ratio statistic.

        Where Wald's statistic is far too large, the likelihood at the one-step estimate shows it.
        """
        bounds, (rows, groups) = statistics.copy(), np.nonzero(is_untried)
        if len(rows):
            values = self.evaluate(starts[rows, groups], replicates[rows], has_derivatives=False)[0]
            bounds[rows, groups] = np.fmin(bounds[rows, groups], 2 * (fits.values[rows] - values))
        return _STATISTIC_MARGIN * bounds


def invert_information(information: Array, is_free: Mask) -> Array:
    """Return the covariance of the coefficients that are `is_free`, in each replicate."""
    return np.linalg.inv(_restrict_information(information, is_free))


def _restrict_information(information: Array, is_free: Mask) -> Array:
    """Return invertible matrices, with the identity's rows and columns where not `is_free`."""
    scales = np.abs(information.diagonal(0, 1, 2)).mean(axis=1, keepdims=True)
    diagonals = np.where(is_free, _RIDGE * scales + 1e-99, 1)
    restricted = information * (is_free[:, None] & is_free[..., None])
    return np.asarray(restricted + diagonals[..., None] * np.eye(is_free.shape[1]))


def _approximate_drops(fits: Fits, is_active: Mask, members: Mask) -> tuple[Array, Array]:
    """Return each group's Wald statistic, and a one-step estimate of the model without it."""
    covariances = invert_information(fits.information, is_active)
    statistics, starts = [], []
    for group in members:
        estimates, block = fits.coefficients[:, group], covariances[:, :, group]
        shifts = np.linalg.solve(block[:, group], estimates[..., None])[..., 0]
        statistics.append(np.vecdot(estimates, shifts))
        starts.append(fits.coefficients - np.matvec(block, shifts))
    return np.stack(statistics, axis=1), np.stack(starts, axis=1)
