"""Each learner's predictions of the test rows."""

from collections.abc import Sequence
from functools import partial

import attrs
import numpy as np

from heldout.arrays import Array, Index
from heldout.data.sample import Sample
from heldout.distributions.predictive import Predictive
from heldout.execution.context import RunContext
from heldout.messages import Failure, Note
from heldout.plugins.learner import Learner
from heldout.plugins.resolution import LabelledPlugin
from heldout.training.cross_fitting import (
    CrossFit,
    FoldJob,
    Outputs,
    cross_fit_in_workers,
    train_distribution,
)
from heldout.training.fold_pairs import FoldPairs
from heldout.training.partition import Partition
from heldout.training.trained import Trained, Uncertainty, describe_uncertainty

_PERMUTATION_COUNT = 5


@attrs.frozen(eq=False)
class HeldOut:
    """A learner's predictions of the test rows.

    Attributes:
        predictions: For each repeat, the predictions in row order.
        notes: What the reader of the learner's report should know.
        histories: Each fold's training losses.
        loss_increases: How much permuting each predictor adds to each row's squared error, if
            importance was requested. Shape (rows, predictors).
        fold_pairs: The refits without pairs of folds, if they were requested and are needed.
    """

    predictions: Sequence[Predictive]
    notes: Sequence[Note] = ()
    histories: Sequence[Sequence[float]] = ()
    loss_increases: Array | None = None
    fold_pairs: FoldPairs | None = None


def predict_held_out(
    learners: Sequence[LabelledPlugin[Learner]],
    partition: Partition,
    uncertainty: Uncertainty,
    context: RunContext,
    importance: bool = False,
    *,
    fold_pairs: bool = False,
) -> dict[str, HeldOut | Failure]:
    """Return each learner's held-out predictions, or its failure, by label.

    `fold_pairs` adds the refits that intervals need under cross-validation.
    """
    predict = partial(_predict_fold, uncertainty, context.learner_seed if importance else None)
    jobs = [FoldJob(learner, predict, train_distribution) for learner in learners]
    fits = cross_fit_in_workers(jobs, partition, context.learner_seed, context.worker_count)
    results: dict[str, HeldOut | Failure] = {
        learner.label: fit
        if isinstance(fit, Failure)
        else _collect(fit, learner.label, uncertainty)
        for learner, fit in zip(learners, fits, strict=True)
    }
    if fold_pairs and (pairs := FoldPairs.select(partition, context.seed)) is not None:
        survivors = {k: fit for k, fit in results.items() if isinstance(fit, HeldOut)}
        predict = partial(_predict_fold, uncertainty, None)
        jobs = [attrs.evolve(j, predict=predict) for j in jobs if j.learner.label in survivors]
        refits = cross_fit_in_workers(
            jobs, pairs.partition, context.learner_seed, context.worker_count
        )
        for (label, fit), refit in zip(survivors.items(), refits, strict=True):
            outputs = [] if isinstance(refit, Failure) else refit.outputs
            refitted = attrs.evolve(pairs, predictions=[pair["prediction"] for pair in outputs])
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
    permutation_seed: int | None,
    model: Trained,
    test: Sample,
    indices: Index,
) -> Outputs:
    model = model.select_uncertainty(uncertainty)
    prediction = model.predict(test.x)
    if permutation_seed is None:
        return {"prediction": prediction}
    increases = _compute_loss_increases(model, test, prediction, permutation_seed)
    return {"prediction": prediction, "loss_increases": increases}


def _compute_loss_increases(
    model: Trained, test: Sample, prediction: Predictive, seed: int
) -> Array:
    rng, increases = np.random.default_rng(seed), np.zeros(test.x.values.shape)
    probabilities = None if test.weights is None else test.weights / test.weights.sum()
    errors = test.outcome.compute_squared_errors(test, prediction)
    for _ in range(_PERMUTATION_COUNT):
        # Under sampling weights, replacement values are drawn as the population supplies them.
        donors = rng.choice(len(test), len(test), probabilities is not None, probabilities)
        for j, name in enumerate(test.x.names):
            permuted = model.predict(test.x.assign(name, test.x.values[donors, j]))
            increases[:, j] += test.outcome.compute_squared_errors(test, permuted) - errors
    return increases / _PERMUTATION_COUNT


def _collect(fit: CrossFit, label: str, uncertainty: Uncertainty) -> HeldOut:
    increases = [repeat["loss_increases"] for repeat in fit.outputs if "loss_increases" in repeat]
    return HeldOut(
        [repeat["prediction"] for repeat in fit.outputs],
        describe_fit(label, fit.notes, uncertainty, fit.has_uncertainty),
        fit.histories,
        np.mean(increases, axis=0) if increases else None,
    )
