"""The one fold loop: fit on each fold's training rows, and predict its test rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import attrs
import numpy as np

from heldout.arrays import Index
from heldout.contracts.learner import Learner
from heldout.contracts.plugin import LabelledPlugin
from heldout.contracts.scored import Scored
from heldout.data.sample import Sample
from heldout.distributions.predictive import Point, Predictive
from heldout.execution.tasks import Task
from heldout.execution.workers import run_in_processes
from heldout.imputation.imputations import Imputations
from heldout.imputation.multiple import impute_sample, reduce_imputations
from heldout.messages import Failure
from heldout.splitting.folds import ConstantFoldError, make_inner_folds
from heldout.splitting.partition import Partition
from heldout.training.spread import Spread
from heldout.training.trained import Trained, train

# Named predictions or arrays, each with one entry for each test row.
type Outputs = dict[str, Any]


class TestFold(NamedTuple):
    """A fold's test rows, their indices and, under multiple imputation, their completions."""

    sample: Sample
    indices: Index
    imputations: Imputations | None


@attrs.frozen(eq=False)
class FoldJob:
    """What to do in each fold.

    Attributes:
        learner: What to fit.
        predict: Computes the outputs from the model and the test rows.
        train: Fits the learner.
        transform: Maps the training rows and the test rows to those that the learner sees.
        stage: The name of the work in a `Failure`.
    """

    learner: LabelledPlugin[Learner]
    predict: Callable[[Trained, TestFold], Outputs]
    train: Callable[[Learner, Sample, int], Trained] = train
    transform: Callable[[Sample], Sample] = lambda sample: sample
    stage: str = "training"


@attrs.frozen(eq=False)
class CrossFitResult:
    """The results of one job in all folds.

    Attributes:
        outputs: For each repeat, the outputs in row order.
        notes: The distinct notes of the fits. One that only some folds have says how many.
        histories: Each fold's training losses.
        has_uncertainty: Whether the coefficients have a sampling distribution.
    """

    outputs: list[Outputs]
    notes: tuple[str, ...]
    histories: tuple[Sequence[float], ...]
    has_uncertainty: bool


def cross_fit(job: FoldJob, partition: Partition, seed: int) -> CrossFitResult:
    """Run a job in this process. An error in the learner propagates."""
    fits = [_run_fold(job, index, seed, partition) for index in range(len(partition.folds))]
    return _merge_folds(fits, partition)


def cross_fit_in_workers(
    jobs: Sequence[FoldJob], partition: Partition, seed: int, worker_count: int
) -> list[CrossFitResult | Failure]:
    """Run each job in parallel. An error in a learner becomes that job's `Failure`."""
    fold_indices = range(len(partition.folds))
    tasks = [
        Task(job.learner, job.stage, partial(_run_fold, job, index, seed))
        for job in jobs
        for index in fold_indices
    ]
    results = iter(run_in_processes(tasks, partition, worker_count, "Fitting"))
    by_job = ([next(results) for _ in fold_indices] for _ in jobs)
    return [_find_failure(fits) or _merge_folds(fits, partition) for fits in by_job]


def out_of_fold(learner: Learner, sample: Sample, seed: int, folds: int = 5) -> Scored:
    """Predict each row with a model that was not trained on it.

    Args:
        learner: The learner.
        sample: The rows. A cluster, and the copies of a row, stay in one fold.
        seed: The seed of the folds and of the fits. One seed gives one set of folds.
        folds: The number of folds.

    Returns:
        The rows with their predictions, ready for a metric.

    Raises:
        DataError: If the outcome is constant in the training rows of a fold.
    """
    partition = Partition(sample, sample, make_inner_folds(sample, seed, folds))
    job = FoldJob(LabelledPlugin(learner.name, learner), _predict_rows)
    (outputs,) = cross_fit(job, partition, seed).outputs
    repeat = partition.describe_repeat(range(len(partition.folds)))
    return Scored.from_sample(sample, outputs["prediction"], repeat.fold, repeat.baseline)


def train_distribution(learner: Learner, sample: Sample, seed: int) -> Trained:
    """As `train`, but a model of points gets a `Spread` from its out-of-fold predictions."""
    trained = train(learner, sample, seed)
    if not sample.outcome.allows_points or not isinstance(
        trained.predict(sample.x.take(slice(1))), Point
    ):
        return trained
    predicted = trained.model.predict_held_out()
    if predicted is not None and len(predicted) == len(sample):
        sample, predicted = sample.take(is_known := ~np.isnan(predicted)), predicted[is_known]
    else:
        # The spread is that of people with every predictor, and a gap adds its own.
        if (imputations := impute_sample(reduce_imputations(sample), seed)) is not None:
            sample = attrs.evolve(sample, x=imputations.complete(0), imputer=None)
        try:
            predicted = out_of_fold(learner, sample, seed).prediction.mean
        except ConstantFoldError:  # the one fold that varies could only be predicted by a constant
            variance = np.cov(sample.y, aweights=sample.case_weights, ddof=0)
            return attrs.evolve(trained, spread=Spread(float(variance**0.5)))
    spread = Spread.fit(sample, predicted, seed, may_shift=not learner.is_fixed)
    return attrs.evolve(trained, spread=spread)


def _predict_rows(model: Trained, test: TestFold) -> Outputs:
    return {"prediction": model.predict(test.sample.x)}


def _run_fold(job: FoldJob, fold_index: int, seed: int, partition: Partition) -> CrossFitResult:
    fold = partition.folds[fold_index]
    model = job.train(job.learner.plugin, job.transform(partition.training.take(fold.train)), seed)
    test = job.transform(partition.testing.take(fold.test))
    imputations = partition.imputations[fold_index] if partition.imputations else None
    return CrossFitResult(
        [job.predict(model, TestFold(test, fold.test, imputations))],
        (*model.notes(), *model.levels.describe_absent_levels(test.x)),
        (tuple(model.history()),),
        model.with_uncertainty() is not None,
    )


def _find_failure(results: Sequence[CrossFitResult | Failure]) -> Failure | None:
    for number, result in enumerate(results, start=1):
        if isinstance(result, Failure):
            suffix = f" (fold {number})" if len(results) > 1 else ""
            return attrs.evolve(result, stage=result.stage + suffix)
    return None


def _merge_folds(fits: Sequence[CrossFitResult], partition: Partition) -> CrossFitResult:
    outputs = []
    for fold_indices in partition.group_by_repeat():
        order = partition.get_row_order(fold_indices)
        parts = [fits[index].outputs[0] for index in fold_indices]
        outputs.append({name: _merge_rows([p[name] for p in parts], order) for name in parts[0]})
    counts = Counter(note for fit in fits for note in dict.fromkeys(fit.notes))
    return CrossFitResult(
        outputs,
        tuple(
            n if k == len(fits) else f"in {k} of {len(fits)} folds, {n}" for n, k in counts.items()
        ),
        tuple(history for fit in fits for history in fit.histories),
        any(fit.has_uncertainty for fit in fits),
    )


def _merge_rows(parts: list[Any], order: Index) -> Any:
    for part in parts:
        if isinstance(part, Failure):
            return part
    if isinstance(parts[0], Predictive):
        return Predictive.concatenate(parts).take(order)
    return np.concatenate(parts)[order]
