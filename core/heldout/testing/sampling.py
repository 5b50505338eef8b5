"""Conformance checks for splitters and resamplers."""

from collections.abc import Callable, Iterator

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.contracts.plugin import LabelledPlugin
from heldout.contracts.splitter import Fold
from heldout.data.sample import Sample
from heldout.execution.replicates import Replicates
from heldout.execution.seeds import Stream
from heldout.splitting.folds import attach_keys, find_fold_violation
from heldout.testing.case import Case, copy_by_pickling, hash_state, require, require_unchanged

_REPLICATE_COUNT = 256
_MIN_COUNT_VARIANCE, _MAX_COUNT_VARIANCE = 0.8, 1.25


def select_splitter_checks(case: Case) -> Iterator[Callable[[Case], None]]:
    yield from (check_folds, check_cluster_folds, check_split_determinism)
    if case.original.reads == "times":
        yield check_time_order


def select_resampler_checks(case: Case) -> Iterator[Callable[[Case], None]]:
    yield from (check_draw_determinism, check_mean_counts, check_count_variance)
    if case.original.takes_clusters:
        yield check_cluster_draws


def check_folds(case: Case) -> None:
    sample = _make_keyed_sample(case)
    violation = find_fold_violation(_make_folds(case, sample), sample, case.plugin)
    require(violation is None, f"split() violates the contract: {violation}.")


def check_cluster_folds(case: Case) -> None:
    sample = _add_clusters(_make_keyed_sample(case))
    violation = find_fold_violation(_make_folds(case, sample), sample, case.plugin)
    require(violation is None, f"With clusters, {violation}. Split `sample.units`, and not rows.")


def check_time_order(case: Case) -> None:
    sample = _make_keyed_sample(case)
    assert sample.keys is not None
    times = sample.keys.values
    for rows in (sample, _add_clusters(sample)):
        require(
            all(
                times[fold.train].max(initial=-np.inf) <= times[fold.test].min(initial=np.inf)
                for fold in _make_folds(case, rows)
            ),
            "The splitter declares reads = 'times', but a fold trains on rows that are later than "
            "one of its test rows. Order the rows by `sample.keys.values`.",
        )


def check_split_determinism(case: Case) -> None:
    sample = _make_keyed_sample(case)
    sample_hash = hash_state(sample)
    first, second = (
        [(fold.train.tolist(), fold.test.tolist()) for fold in _make_folds(case, sample)]
        for _ in range(2)
    )
    require_unchanged(hash_state(sample) == sample_hash, "split()")
    require(first == second, "One seed gives two splits. Draw every random number from `rng`.")


def check_draw_determinism(case: Case) -> None:
    sample = case.sample
    sample_hash, draws = hash_state(sample), _draw_replicates(case, sample)
    require_unchanged(hash_state(sample) == sample_hash, "prepare() or draw()")
    require(
        np.array_equal(draws[::-1], _draw_replicates(case, sample, reverse=True)),
        "A replicate depends on more than its `rng`. Draw every random number from `rng`, and "
        "keep no state between draws.",
    )
    require(np.ptp(draws, axis=0).any(), "draw() returns identical replicates.")


def check_mean_counts(case: Case) -> None:
    draws = _draw_replicates(case, case.sample)
    require(
        (
            np.abs(draws.mean(axis=0) - 1) <= 6 * draws.std(axis=0) / _REPLICATE_COUNT**0.5 + 1e-9
        ).all(),
        "draw() must return the count of each row, with mean 1 over replicates. Convert row "
        "indices to counts with np.bincount.",
    )


def check_count_variance(case: Case) -> None:
    variance = _draw_replicates(case, case.sample).var(axis=0, ddof=1).mean()
    require(
        _MIN_COUNT_VARIANCE <= variance <= _MAX_COUNT_VARIANCE,
        f"The counts of independent rows have variance {variance:.3g}, so intervals would have "
        f"{variance**0.5:.2g} times the correct width. draw() must return counts with variance "
        "about 1.",
    )


def check_cluster_draws(case: Case) -> None:
    sample = _add_clusters(case.sample)
    draws, first = _draw_replicates(case, sample), np.unique(sample.units, return_index=True)[1]
    require(
        np.array_equal(draws, draws[:, first[sample.units]]),
        "The resampler declares takes_clusters, but counts differ within a cluster. Draw "
        "`sample.units`, or set takes_clusters = False.",
    )


def _make_keyed_sample(case: Case) -> Sample:
    return copy_by_pickling(attach_keys(case.cohort, case.plugin))


def _add_clusters(sample: Sample) -> Sample:
    """Assign clusters of up to three rows that share the value of the splitter's column."""
    key = np.zeros(len(sample)) if sample.keys is None else sample.keys.values
    pairs = np.column_stack([key, np.argsort(np.argsort(key, stable=True)) // 3])
    return attrs.evolve(sample, cluster=np.unique(pairs, axis=0, return_inverse=True)[1])


def _make_folds(case: Case, sample: Sample) -> list[Fold]:
    return list(case.plugin.split(sample, np.random.default_rng(1)))


def _draw_replicates(case: Case, sample: Sample, reverse: bool = False) -> Array:
    resampler = LabelledPlugin(case.original.name, case.plugin)
    Replicates(resampler, sample, sample, 1, Stream.SCORING)  # checks the shape of a large batch
    replicates = Replicates(resampler, sample, sample, 1, Stream.REFIT)
    indices = range(_REPLICATE_COUNT)[:: -1 if reverse else 1]
    return np.vstack([replicates.draw(range(index, index + 1)) for index in indices])
