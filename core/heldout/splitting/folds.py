"""Getting folds from a splitter, and validating them."""

from typing import Self

import attrs
import numpy as np

from heldout.contracts.plugin import LabelledPlugin
from heldout.contracts.splitter import Fold, Splitter
from heldout.data.cells import read_labels
from heldout.data.cohort import Cohort
from heldout.data.groups import check_group_count
from heldout.data.sample import Sample
from heldout.data.table import get_column
from heldout.data.times import read_times
from heldout.errors import DataError, HeldoutError, PluginError, describe_error, format_count
from heldout.execution.seeds import Stream, make_generator
from heldout.registry.resolution import resolve


class ConstantFoldError(DataError):
    """The outcome is the same in every training row of a fold."""

    @classmethod
    def create(cls, context: str, outcome_name: str) -> Self:
        return cls(
            f"{context}, the outcome {outcome_name!r} is the same in every training row of a fold. "
            "It varies too rarely to be split."
        )


def get_key_column(splitter: Splitter) -> str:
    """Return the column named by a splitter that declares `reads`."""
    name = getattr(splitter, "column", None)
    if not isinstance(name, str):
        raise PluginError(f"The splitter {splitter.name!r} declares `reads` but has no `column`.")
    return name


def attach_keys(cohort: Cohort, splitter: Splitter) -> Sample:
    """Return the sample, with the column that the splitter reads as its `keys`."""
    if splitter.reads is None:
        return cohort.sample
    name = get_key_column(splitter)
    series = get_column(cohort.frame, name).iloc[cohort.rows]
    if splitter.reads == "times":
        keys = read_times(series, getattr(splitter, "date_format", None))
    else:
        keys = read_labels(series)
    if missing_count := int(np.isnan(keys.values).sum()):
        raise DataError(f"Column {name!r} is missing in {format_count(missing_count)}. Fill it in.")
    if splitter.reads == "groups":
        check_group_count(name, len(np.unique(keys.values)))
    return attrs.evolve(cohort.sample, keys=keys)


def make_folds(splitter: LabelledPlugin[Splitter], sample: Sample, seed: int) -> list[Fold]:
    """Return the splitter's folds, after checking them for leaks."""
    try:
        folds = list(splitter.plugin.split(sample, make_generator(seed, Stream.SPLIT)))
        violation = find_fold_violation(folds, sample, splitter.plugin)
    except HeldoutError:
        raise
    except Exception as error:
        raise PluginError(
            f"The splitter {splitter.label!r} failed: {describe_error(error)}"
        ) from error
    if violation:
        raise PluginError(f"The splitter {splitter.label!r} failed: {violation}.")
    return _check_outcome_varies(folds, sample, f"With the splitter {splitter.label!r}")


def _check_outcome_varies(folds: list[Fold], sample: Sample, context: str) -> list[Fold]:
    if any(sample.outcome.is_constant(sample.take(fold.train)) for fold in folds):
        raise ConstantFoldError.create(context, sample.outcome.name)
    return folds


def find_fold_violation(
    folds: list[Fold], sample: Sample, splitter: Splitter | None = None
) -> str | None:
    """Return how the folds violate the splitter's contract, or None if they do not."""
    if not folds or not all(isinstance(fold, Fold) for fold in folds):
        return "split() must give at least one heldout.Fold"
    for fold in folds:
        for rows in (fold.train, fold.test):
            if rows.size == 0:
                return "a fold has no training rows or no test rows"
            if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= len(sample):
                return "a fold must hold row positions, from 0 (np.flatnonzero makes them)"
        if np.isin(fold.test, fold.train).any():
            return "a fold has the same row in training and in test"
        cluster = sample.cluster
        if cluster is not None and np.isin(cluster[fold.test], cluster[fold.train]).any():
            if not (splitter and splitter.keep_returning and splitter.reads == "times"):
                return "a fold has the same cluster or person in training and in test"
            assert sample.keys is not None
            if sample.keys.values[fold.train].max() >= sample.keys.values[fold.test].min():
                return "with `keep_returning`, every test row must be later than the training rows"
    passes = [
        np.sort(np.concatenate([fold.test for fold in folds if fold.repeat == repeat]))
        for repeat in {fold.repeat for fold in folds}
    ]
    if not all(np.diff(tested).all() for tested in passes):
        return "a row is tested twice (give each pass over the rows its own `repeat`)"
    if not all(np.array_equal(tested, passes[0]) for tested in passes):
        return "its repeats do not all test the same rows"
    return None


def draw_inner_folds(sample: Sample, fold_count: int, rng: np.random.Generator) -> list[Fold]:
    """Split training rows into k folds, as `out_of_fold` does.

    Args:
        sample: The rows. A cluster, and the copies of a row, stay in one fold.
        fold_count: The number of folds, which is reduced to the number of sampling units.
        rng: The source of randomness.

    Returns:
        The folds.
    """
    if (unit_count := int(sample.units.max()) + 1) < 2:
        sample, unit_count = attrs.evolve(sample, cluster=None), len(sample)
    fold_count = max(min(fold_count, unit_count), 2)
    splitter = resolve("splitter", "heldout:kfold", sample.outcome, folds=fold_count)
    return list(splitter.plugin.split(sample, rng))


def make_inner_folds(sample: Sample, seed: int, fold_count: int = 5) -> list[Fold]:
    """Return the inner folds of `seed`, in each of which any learner can be trained."""
    folds = draw_inner_folds(sample, fold_count, make_generator(seed, Stream.SPLIT))
    return _check_outcome_varies(folds, sample, "In inner cross-validation")
