"""The cross-fitted outcome models that doubly robust estimators share."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from heldout.analyses.effects.estimator import EffectProblem, ScenarioMeans
from heldout.analyses.effects.exposure import Exposure
from heldout.analyses.effects.folds import index_folds, make_repeated_folds, summarize_fold_notes
from heldout.analyses.effects.propensity import PropensityFit, cross_fit_propensities
from heldout.analyses.effects.targets import compute_expected_outcomes
from heldout.arrays import Array, Index
from heldout.contracts.splitter import Fold
from heldout.splitting.partition import Partition
from heldout.training.cross_fitting import (
    CrossFitResult,
    FoldJob,
    Outputs,
    TestFold,
    cross_fit_in_workers,
)
from heldout.training.trained import Trained


class CrossFitRepeat(NamedTuple):
    """One learner's cross-fitting under one assignment of rows to folds.

    Attributes:
        predictions: Each fold's model's predictions of all rows, each of shape
            (horizons, levels, rows).
        fold: For each row, the index of the model that was not trained on it.
    """

    predictions: Sequence[Array]
    fold: Index


class NuisanceFit(NamedTuple):
    """One learner's repeats, the propensities from the same folds, and the notes of their fits."""

    repeats: Sequence[CrossFitRepeat]
    propensities: PropensityFit
    notes: tuple[str, ...]


def fit_nuisance_models(problem: EffectProblem) -> list[NuisanceFit | ScenarioMeans]:
    """Return each learner's fit, or undefined means that give the reason that it has none."""
    sample, context = problem.cohort.sample, problem.context
    propensities = problem.compute_once(cross_fit_propensities)
    if isinstance(propensities, ScenarioMeans):
        return [propensities] * len(problem.learners)
    repeats = problem.compute_once(make_repeated_folds)

    def group_by_repeat(fit: CrossFitResult) -> NuisanceFit:
        predictions = (outputs["scenarios"].T for outputs in fit.outputs)
        grouped = [
            CrossFitRepeat([next(predictions) for _ in folds], index_folds(folds))
            for folds in repeats
        ]
        notes = (*summarize_fold_notes(fit.notes), *propensities.notes)
        return NuisanceFit(grouped, propensities, notes)

    # Each outcome model predicts all rows, so that the models of a repeat can be compared.
    rows, is_known = np.arange(len(sample)), ~np.isnan(sample.y)
    passes = [
        Fold(fold.train[is_known[fold.train]], rows, repeat=index)
        for index, fold in enumerate(fold for folds in repeats for fold in folds)
    ]
    predict = partial(_predict_scenarios, problem.exposure)
    jobs = [FoldJob(learner, predict, stage="cross-fitting") for learner in problem.learners]
    partition = Partition(sample, sample, passes)
    return [
        group_by_repeat(fit) if isinstance(fit, CrossFitResult) else ScenarioMeans.from_failure(fit)
        for fit in cross_fit_in_workers(jobs, partition, context.learner_seed, context.worker_count)
    ]


def _predict_scenarios(exposure: Exposure, model: Trained, test: TestFold) -> Outputs:
    prediction = model.predict(exposure.expand_scenarios(test.sample.x))
    expected = compute_expected_outcomes(prediction, test.sample.outcome.horizons)
    return {"scenarios": expected.reshape(len(expected), len(exposure.labels), -1).T}
