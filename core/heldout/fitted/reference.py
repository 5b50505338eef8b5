"""The joint distribution of a fit's z-scores in its training rows, predicted out of fold."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array
from heldout.data.cohort import Cohort
from heldout.data.sample import Sample
from heldout.distributions.predictive import Distribution
from heldout.execution.context import RunContext
from heldout.execution.seeds import Stream, make_generator
from heldout.execution.tasks import Task, limit_threads
from heldout.execution.workers import run_in_processes_if_slow
from heldout.fitted.fitting import TrainingJob
from heldout.guard.copies import group_copies
from heldout.messages import Failure
from heldout.splitting.folds import draw_inner_folds, make_inner_folds
from heldout.splitting.partition import Partition
from heldout.state import savable
from heldout.training.cross_fitting import FoldJob, Outputs, TestFold, cross_fit, train_distribution
from heldout.training.trained import Trained

EXTREME_Z, MAX_Z = 1.96, 10.0
MIN_REFERENCE_ROWS = 50
MIN_OBSERVED_SHARE = 0.9
# Many folds, so that each correlation matrix is nearly as precise as the one for new people.
_CORRELATION_FOLD_COUNT = 25
_MAX_CORRELATED_Z = 4.0
_MIN_SHRINKAGE = 0.01
_MIN_BLOCK_SIZE, _MAX_BLOCK_COUNT = 5, 1000


@savable("joint_reference")
@attrs.frozen(eq=False)
class Reference:
    """Summaries of the out-of-fold z-scores. None of them is one person's value.

    Attributes:
        outcomes: The outcomes that could be cross-fitted.
        unit_count: The number of people or clusters.
        extreme_shares: The shares below -`EXTREME_Z` and above it, shape (2, outcomes).
        correlation: The shrunk correlation matrix.
        log_distances: The mean log distance in each block of the rows, sorted by distance.
        probits: The normal quantile of each block's centile.
    """

    outcomes: tuple[str, ...]
    unit_count: int
    extreme_shares: Array
    correlation: Array
    log_distances: Array
    probits: Array

    @classmethod
    def estimate(cls, z_by_outcome: Mapping[str, Array], cohort: Cohort, seed: int) -> Self | None:
        """Summarize the z-scores of the rows of `cohort`. None if too few rows have them."""
        z, sample = np.column_stack(list(z_by_outcome.values())), cohort.sample
        weights, distances = sample.case_weights, np.full(len(z), np.nan)
        rng = make_generator(seed, Stream.SPLIT)
        for fold in draw_inner_folds(sample, _CORRELATION_FOLD_COUNT, rng):
            correlation = _estimate_correlation(z[fold.train], weights[fold.train])
            distances[fold.test] = compute_distances(z[fold.test], correlation)
        order = np.argsort(distances)[: np.count_nonzero(~np.isnan(distances))]
        if len(order) < MIN_REFERENCE_ROWS:
            return None
        ranks = np.cumsum(weights[order]) - weights[order] / 2
        columns = (
            np.log(distances[order] + 1e-12),
            scipy.special.ndtri(ranks / weights[order].sum()),
        )
        block_count = min(len(order) // _MIN_BLOCK_SIZE, _MAX_BLOCK_COUNT)
        blocks = np.array_split(np.column_stack(columns), block_count)
        log_distances, probits = np.array([block.mean(axis=0) for block in blocks]).T
        return cls(
            tuple(z_by_outcome),
            int(sample.units.max()) + 1,
            weights @ np.array([z < -EXTREME_Z, z > EXTREME_Z]) / (weights @ ~np.isnan(z)),
            _estimate_correlation(z, weights),
            log_distances,
            probits,
        )

    def resolve(self) -> Self:
        return self

    def compute_centiles(self, distances: Array) -> Array:
        """Interpolate between the blocks. Beyond them, continue the line from the middle one."""
        x, knots, middle = np.log(distances + 1e-12), self.log_distances, len(self.probits) // 2
        probits = np.interp(x, knots, self.probits)
        for end, excess in (0, np.minimum(x - knots[0], 0)), (-1, np.maximum(x - knots[-1], 0)):
            span = max(abs(knots[end] - knots[middle]), 1e-12)
            probits += excess * abs(self.probits[end] - self.probits[middle]) / span
        return np.asarray(scipy.special.ndtr(probits))

    @property
    def is_shareable(self) -> bool:
        """With no more people than outcomes, the matrix's span could confirm that one took part."""
        return self.unit_count > len(self.outcomes)


@attrs.define(eq=False, repr=False)
class PendingReference:
    """Cross-fitting costs five fits, so the training rows are kept until it is first needed."""

    _jobs: Mapping[str, TrainingJob]
    _context: RunContext
    _reference: Reference | None = None

    def resolve(self) -> Reference | None:
        """Compute the reference once, and release the rows."""
        if jobs := self._jobs:
            self._reference, self._jobs = _cross_fit_reference(jobs, self._context), {}
        return self._reference

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy has the summaries, and never the rows."""
        return PendingReference, ({}, self._context, self.resolve())


def compute_distances(z: Array, correlation: Array) -> Array:
    """Return z' R^-1 z of each row's observed outcomes, over their count. NaN if it has too few."""
    is_missing, precision = np.isnan(z), np.linalg.inv(correlation)
    filled, counts = np.nan_to_num(z.clip(-MAX_Z, MAX_Z)), (~is_missing).sum(axis=1)
    is_defined, products = counts >= MIN_OBSERVED_SHARE * z.shape[1], filled @ precision
    distances = (products * filled).sum(axis=1)
    for row in np.flatnonzero(is_defined & is_missing.any(axis=1)):
        gaps = is_missing[row]  # a Schur complement inverts the observed outcomes' correlation
        part = products[row, gaps]
        distances[row] -= part @ np.linalg.solve(precision[np.ix_(gaps, gaps)], part)
    return np.where(is_defined, distances.clip(0) / counts.clip(1), np.nan)


def _estimate_correlation(z: Array, weights: Array) -> Array:
    """Shrink towards the identity, by the intensity of Schäfer and Strimmer (2005)."""
    weights = weights / weights.sum()
    z = np.nan_to_num(z.clip(-_MAX_CORRELATED_Z, _MAX_CORRELATED_Z))
    z = z / np.sqrt(weights @ z**2).clip(1e-12)
    correlation, is_pair = (z.T * weights) @ z, ~np.eye(z.shape[1], dtype=bool)
    variances = ((z.T**2 * weights) @ z**2 - correlation**2) * (weights @ weights)
    intensity = variances[is_pair].sum() / max((correlation[is_pair] ** 2).sum(), 1e-12)
    return np.where(is_pair, correlation * (1 - np.clip(intensity, _MIN_SHRINKAGE, 1)), 1.0)


def _cross_fit_reference(jobs: Mapping[str, TrainingJob], context: RunContext) -> Reference | None:
    cohorts = {name: group_copies(job.cohort)[0] for name, job in jobs.items()}
    largest = max(cohorts.values(), key=lambda cohort: len(cohort.rows))
    if len(largest.rows) < MIN_REFERENCE_ROWS:
        return None
    tasks = [
        Task(
            job.learner,
            f"cross-fitting {name}",
            partial(
                _cross_fit_z,
                FoldJob(job.learner, _predict_z, train_distribution),
                cohorts[name].sample,
            ),
        )
        for name, job in jobs.items()
    ]
    results = run_in_processes_if_slow(
        tasks, context.learner_seed, context.worker_count, "Cross-fitting"
    )
    z_by_outcome = {}
    for (name, cohort), result in zip(cohorts.items(), results, strict=True):
        if not isinstance(result, Failure):
            z = np.full(len(cohort.frame), np.nan)
            z[cohort.rows] = result
            if not np.isnan(z[largest.rows]).all():
                z_by_outcome[name] = z[largest.rows]
    with limit_threads():
        return Reference.estimate(z_by_outcome, largest, context.seed) if z_by_outcome else None


def _cross_fit_z(job: FoldJob, sample: Sample, seed: int) -> Array:
    partition = Partition(sample, sample, make_inner_folds(sample, seed))
    return np.asarray(cross_fit(job, partition, seed).outputs[0]["z"])


def _predict_z(model: Trained, test: TestFold) -> Outputs:
    prediction = model.select_uncertainty("total").predict(test.sample.x)
    assert isinstance(prediction, Distribution)
    return {"z": prediction.z(test.sample.y)}
