"""The one refit loop: fit a learner to each replicate, in parallel and with checkpoints."""

import abc
import contextlib
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.contracts.learner import Learner
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.sample import Sample
from heldout.errors import PluginError, describe_error
from heldout.execution.checkpoints import ReplicateCache
from heldout.execution.context import RunContext
from heldout.execution.replicates import Replicates
from heldout.execution.tasks import Task
from heldout.execution.workers import count_task_slots, run_in_processes, split_into_blocks
from heldout.imputation.multiple import reduce_imputations
from heldout.messages import Failure
from heldout.training.trained import Trained, train

# Enough tasks to balance the load, and few enough that their overhead is negligible.
_TASKS_PER_WORKER = 6
_MAX_REFITS_PER_TASK = 50
_MAX_REPORTED_NOTES = 3
_BATCH_SIZE, _MAX_BATCHED_CELLS = 16, 50_000


class Measurement(NamedTuple):
    """The result of one refit.

    Attributes:
        values: Kept for each replicate.
        summands: Summed over the replicates. They are whole numbers, so that the sums are exact
            and independent of the order in which refits finish.
        notes: Counted over the replicates.
    """

    values: Array
    summands: Array
    notes: Sequence[str]


class RefitStatistic(abc.ABC):
    """What is measured on each refit of one learner."""

    @property
    @abc.abstractmethod
    def value_count(self) -> int:
        """The length of `Measurement.values`."""

    @abc.abstractmethod
    def is_defined(self, resample: Sample) -> bool:
        """Return whether the statistic exists on `resample`. If not, no model is fitted."""

    def select_training_rows(self, resample: Sample) -> Sample:
        """Return the rows of `resample` to which the model is fitted: by default, all."""
        return resample

    @abc.abstractmethod
    def measure(
        self, model: Trained, resample: Sample, sample: Sample, counts: Array
    ) -> Measurement:
        """Measure a model that was fitted to `resample`: the rows of `sample`, `counts` times."""


@attrs.define(eq=False)
class Refits:
    """The measurements of some replicates. A row of `values` is NaN if it was not measured."""

    values: Array
    sums: Array = attrs.field(factory=lambda: np.zeros(()))
    notes: Counter[str] = attrs.field(factory=Counter)
    errors: list[str] = attrs.field(factory=list)

    def merge(self, block: range, other: Refits) -> None:
        """Add `other`, which holds the replicates of `block`."""
        self.values[block] = other.values
        self.sums = self.sums + other.sums
        self.notes += other.notes
        self.errors += other.errors

    @contextlib.contextmanager
    def record_errors(self) -> Iterator[None]:
        """Add an exception to `errors`, and suppress it."""
        try:
            yield
        except Exception as error:
            self.errors.append(describe_error(error))

    def summarize_notes(self) -> list[str]:
        """Return the most frequent notes with their counts."""
        ranked = sorted(self.notes.items(), key=lambda item: (-item[1], item[0]))
        return [
            f"in {count:,} of {len(self.values):,} refits, {note}"
            for note, count in ranked[:_MAX_REPORTED_NOTES]
        ]

    def summarize_errors(self, label: str) -> Failure | None:
        stage = f"{len(self.errors):,} of {len(self.values):,} refits"
        return Failure("learner", label, stage, min(self.errors)) if self.errors else None


def run_refits(
    jobs: Sequence[tuple[LabelledPlugin[Learner], RefitStatistic]],
    replicates: Replicates,
    context: RunContext,
) -> list[Refits]:
    """Refit each job's learner in every replicate that is not cached, and measure it."""
    slot_count = count_task_slots(context.worker_count)
    block_size = int(
        np.clip(len(replicates) // (_TASKS_PER_WORKER * slot_count), 1, _MAX_REFITS_PER_TASK)
    )
    totals, caches, pending = [], [], []
    for index, (learner, statistic) in enumerate(jobs):
        totals.append(_allocate_refits(len(replicates), statistic))
        caches.append(context.checkpoints.open_cache(replicates, learner.plugin, statistic))
        caches[index].verify(partial(_is_current, learner, statistic, replicates, context))
        missing = _restore_cached(caches[index], totals[index])
        pending += [(index, block) for block in split_into_blocks(missing, block_size)]
    pending.sort(key=lambda item: item[1].start)

    def store_result(task_index: int, result: Refits | Failure) -> None:
        index, block = pending[task_index]
        if isinstance(result, Failure):
            totals[index].errors += [result.cause] * len(block)
            return
        totals[index].merge(block, result)
        if not result.errors:
            notes = json.dumps(result.notes)
            arrays = {"values": result.values, "sums": result.sums, "notes": notes}
            caches[index].write_block(block, arrays)

    tasks = []
    for index, block in pending:
        learner, statistic = jobs[index]
        work = partial(_refit_block, learner.plugin, statistic, block, context.learner_seed)
        tasks.append(Task(learner, "refits", work, len(block)))
    run_in_processes(tasks, replicates, context.worker_count, "Refitting", store_result)
    return totals


def _allocate_refits(replicate_count: int, statistic: RefitStatistic) -> Refits:
    return Refits(np.full((replicate_count, statistic.value_count), np.nan))


def _is_current(
    learner: LabelledPlugin[Learner],
    statistic: RefitStatistic,
    replicates: Replicates,
    context: RunContext,
    block: range,
    arrays: Mapping[str, Array],
) -> bool:
    """Return whether refitting the first measured replicate of a cached block reproduces it."""
    offset = int(np.isfinite(arrays["values"]).any(axis=1).argmax())
    rows = slice(offset, offset + 1)
    work = partial(_refit_block, learner.plugin, statistic, block[rows], context.learner_seed)
    (result,) = run_in_processes([Task(learner, "refits", work)], replicates, 1, "Verifying")
    return isinstance(result, Refits) and np.array_equal(
        result.values, arrays["values"][rows], equal_nan=True
    )


def _restore_cached(cache: ReplicateCache, total: Refits) -> list[int]:
    """Merge the cached blocks into `total`, and return the replicates that are still missing."""
    missing = np.ones(len(total.values), dtype=bool)
    for block in cache.list_blocks():
        is_usable = block.stop <= len(missing) and missing[block].all()
        if is_usable and (arrays := cache.read_block(block)) is not None:
            notes = Counter(json.loads(str(arrays["notes"])))
            total.merge(block, Refits(arrays["values"], arrays["sums"], notes))
            missing[block] = False
    return np.flatnonzero(missing).tolist()


def _check_fractional_counts(learner: Learner, resample: Sample, replicates: Replicates) -> None:
    has_added_weights = resample.weights is not None and replicates.sample.weights is None
    if has_added_weights and not learner.takes_weights:
        raise PluginError(
            f"The resampler {replicates.resampler.label!r} drew fractional counts, which a refit "
            f"receives as sampling weights, but the learner {learner.name!r} has "
            "takes_weights=False. Use a resampler with integer counts, or another learner."
        )


def _refit_block(
    learner: Learner, statistic: RefitStatistic, block: range, seed: int, replicates: Replicates
) -> Refits:
    refits, sample = _allocate_refits(len(block), statistic), replicates.sample
    # Each stage runs for several refits in turn, so that its code stays in the CPU's caches. Their
    # resamples and models are in memory together, so they must be small.
    is_small = learner.parametric and sample.x.values.size <= _MAX_BATCHED_CELLS
    for batch in itertools.batched(block, _BATCH_SIZE if is_small else 1, strict=False):
        draws = {index: replicates.draw(range(index, index + 1))[0] for index in batch}
        resamples, models = {index: sample.resample(draws[index]) for index in batch}, {}
        for index, resample in resamples.items():
            if len(resample) and np.ptp(resample.y) and statistic.is_defined(resample):
                with refits.record_errors():
                    _check_fractional_counts(learner, resample, replicates)
                    training = reduce_imputations(statistic.select_training_rows(resample))
                    models[index] = train(learner, training, seed)
        for index, model in models.items():
            with refits.record_errors():
                measured = statistic.measure(model, resamples[index], sample, draws[index])
                single = Refits(measured.values[None], measured.summands, Counter(measured.notes))
                refits.merge(range(offset := index - block.start, offset + 1), single)
    return refits
