"""Each learner's predictions of the test rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.contracts.learner import Learner
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.sample import Sample
from heldout.distributions.predictive import Predictive
from heldout.errors import PluginError, describe_error
from heldout.execution.context import RunContext
from heldout.messages import Failure, Note
from heldout.splitting.fold_pairs import FoldPairs
from heldout.splitting.partition import Partition
from heldout.training.cross_fitting import (
    CrossFitResult,
    FoldJob,
    Outputs,
    TestFold,
    cross_fit_in_workers,
    train_distribution,
)
from heldout.training.trained import Trained, Uncertainty, describe_uncertainty

_MEASURE_PREFIX = "analysis "
_MEASURED_IMPUTATION_COUNT = 5
type FoldMeasure = Callable[[Trained, Sample, int], Array]


@attrs.frozen(eq=False)
class HeldOut:
    """A learner's predictions of the test rows.

    Attributes:
        predictions: For each repeat, the predictions in row order.
        notes: What the reader of the learner's report should know.
        histories: Each fold's training losses.
        measurements: What each analysis measured in the test rows, averaged over the repeats.
        fold_pairs: The refits without pairs of folds, if they were requested and are needed.
        imputed: Under multiple imputation, `predictions` in each imputation. They equal the first.
    """

    predictions: Sequence[Predictive]
    notes: Sequence[Note] = ()
    histories: Sequence[Sequence[float]] = ()
    measurements: Mapping[str, Array | Failure] = attrs.field(factory=dict)
    fold_pairs: FoldPairs | None = None
    imputed: Sequence[Sequence[Predictive]] = ()

    @classmethod
    def from_imputed(cls, predictions: Sequence[Predictive], notes: Sequence[Note] = ()) -> HeldOut:
        """Wrap one model's predictions in each imputation."""
        return cls(predictions[:1], notes, imputed=[[part] for part in predictions])

    def select_imputation(self, index: int) -> HeldOut:
        """The refits predicted the first imputation alone."""
        fold_pairs = None if index else self.fold_pairs
        return attrs.evolve(self, predictions=self.imputed[index], fold_pairs=fold_pairs)


def predict_held_out(
    learners: Sequence[LabelledPlugin[Learner]],
    partition: Partition,
    uncertainty: Uncertainty,
    context: RunContext,
    measures: Mapping[str, FoldMeasure] = frozendict(),
    *,
    fold_pairs: bool = False,
) -> dict[str, HeldOut | Failure]:
    """Return each learner's held-out predictions, or its failure, by label.

    `fold_pairs` adds the refits that intervals need under cross-validation.
    """
    predict = partial(_predict_fold, uncertainty, measures, context.learner_seed)
    jobs = [FoldJob(learner, predict, train_distribution) for learner in learners]
    fits = cross_fit_in_workers(jobs, partition, context.learner_seed, context.worker_count)
    imputation_count = max(map(len, partition.imputations), default=1)
    results: dict[str, HeldOut | Failure] = {
        learner.label: fit
        if isinstance(fit, Failure)
        else _collect(fit, learner.label, uncertainty, measures, imputation_count)
        for learner, fit in zip(learners, fits, strict=True)
    }
    if fold_pairs and (pairs := FoldPairs.select(partition, context.seed)) is not None:
        successes = {k: fit for k, fit in results.items() if isinstance(fit, HeldOut)}
        predict = partial(_predict_fold, uncertainty, {}, context.learner_seed)
        jobs = [attrs.evolve(j, predict=predict) for j in jobs if j.learner.label in successes]
        refits = cross_fit_in_workers(
            jobs, pairs.partition, context.learner_seed, context.worker_count
        )
        for (label, fit), refit in zip(successes.items(), refits, strict=True):
            outputs = [] if isinstance(refit, Failure) else refit.outputs
            refitted = attrs.evolve(pairs, predictions=[pair["prediction 0"] for pair in outputs])
            results[label] = attrs.evolve(fit, fold_pairs=refitted)
    return results


def describe_fit(
    label: str, notes: Sequence[str], uncertainty: Uncertainty, has_uncertainty: bool
) -> list[Note]:
    """Return the notes of a fit, after one that names the uncertainty setting."""
    setting = describe_uncertainty(uncertainty, "" if has_uncertainty else label)
    return [setting, *(Note("training", "fit", text, label) for text in notes)]


def _predict_fold(
    uncertainty: Uncertainty,
    measures: Mapping[str, FoldMeasure],
    seed: int,
    model: Trained,
    fold: TestFold,
) -> Outputs:
    model = model.select_uncertainty(uncertainty)
    test, imputations = fold.sample, fold.imputations
    if imputations is None:
        tests, predictions = [test], [model.predict(test.x)]
    else:
        indices = range(min(len(imputations), _MEASURED_IMPUTATION_COUNT))
        tests = [attrs.evolve(test, x=imputations.complete(index)) for index in indices]
        predictions = imputations.predict(model.predict)
    outputs: Outputs = {f"prediction {index}": part for index, part in enumerate(predictions)}
    for label, measure in measures.items():
        try:
            values = np.mean(
                [measure(model, rows, seed) for rows in tests], axis=0, dtype=np.float64
            )
            if values.shape[:1] != (len(test),):
                raise PluginError(f"It must return {len(test)} rows; got shape {values.shape}.")
            outputs[_MEASURE_PREFIX + label] = values
        except Exception as error:
            failure = Failure("analysis", label, "measure_fold()", describe_error(error))
            outputs[_MEASURE_PREFIX + label] = failure
    return outputs


def _collect(
    result: CrossFitResult,
    label: str,
    uncertainty: Uncertainty,
    measures: Iterable[str],
    imputation_count: int,
) -> HeldOut:
    measurements = {}
    for name in measures:
        repeats = [outputs[_MEASURE_PREFIX + name] for outputs in result.outputs]
        failures = [values for values in repeats if isinstance(values, Failure)]
        measurements[name] = failures[0] if failures else np.mean(repeats, axis=0)
    imputed = [[o[f"prediction {i}"] for o in result.outputs] for i in range(imputation_count)]
    return HeldOut(
        imputed[0],
        describe_fit(label, result.notes, uncertainty, result.has_uncertainty),
        result.histories,
        measurements,
        imputed=imputed,
    )
