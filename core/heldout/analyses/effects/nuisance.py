"""The cross-fitted outcome and propensity models that doubly robust estimators share."""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import attrs
import numpy as np

from heldout.analyses.effects.estimator import EffectProblem, ScenarioMeans
from heldout.analyses.effects.exposure import Exposure
from heldout.analyses.effects.targets import compute_expected_outcomes
from heldout.arrays import Array, Index
from heldout.contracts.learner import Learner, Model
from heldout.contracts.splitter import Fold
from heldout.data.features import Features
from heldout.data.sample import Sample
from heldout.errors import DataError
from heldout.messages import Failure
from heldout.splitting.folds import make_inner_folds
from heldout.splitting.partition import Partition
from heldout.training.cross_fitting import (
    CrossFitResult,
    FoldJob,
    Outputs,
    TestFold,
    cross_fit_in_workers,
)
from heldout.training.trained import Trained

# The folds' share of an estimate's variance falls as rows are added, while their cost rises.
_MAX_REPEATS, _MIN_REPEATS, _REPEATED_ROW_BUDGET = 10, 2, 100_000


@attrs.frozen(eq=False)
class Propensity:
    """Each row's exposure, as 0 or 1, and its out-of-fold probability of being exposed."""

    exposed: Array
    raw: Array

    @classmethod
    def average(cls, repeats: Sequence[Self]) -> Self:
        return cls(repeats[0].exposed, np.mean([repeat.raw for repeat in repeats], axis=0))

    @property
    def bound(self) -> float:
        """Gruber and others' 5 / (sqrt(n) log n), and at most 0.1."""
        return float(min(5 / (np.sqrt(len(self.raw)) * np.log(len(self.raw))), 0.1))

    @property
    def bounded(self) -> Array:
        return self.raw.clip(self.bound, 1 - self.bound)

    @property
    def inverse_weights(self) -> Array:
        """For each scenario, 1 over its probability in the rows that had it, shape (2, rows)."""
        return np.array([(1 - self.exposed) / (1 - self.bounded), self.exposed / self.bounded])


class CrossFitRepeat(NamedTuple):
    """One learner's cross-fitting under one assignment of rows to folds.

    Attributes:
        predictions: Each fold's model's predictions of all rows, each of shape
            (horizons, 2 scenarios, rows).
        fold: For each row, the index of the model that was not trained on it.
    """

    predictions: Sequence[Array]
    fold: Index
    propensity: Propensity


class NuisanceFit(NamedTuple):
    """One learner's repeats, and the notes of their fits."""

    repeats: Sequence[CrossFitRepeat]
    notes: tuple[str, ...]


def fit_nuisance_models(problem: EffectProblem) -> list[NuisanceFit | ScenarioMeans]:
    """Return each learner's fit, or undefined means that give the reason that it has none."""
    sample, exposure, context = problem.cohort.sample, problem.exposure, problem.context
    exposed = exposure.is_exposed(sample.x).astype(np.intp)
    if not (repeats := _make_repeated_folds(problem, exposed)):
        note = "too few exposed, unexposed or events for cross-fitting"
        return [ScenarioMeans(notes=(note,))] * len(problem.learners)
    folds = [fold for repeat in repeats for fold in repeat]
    run_jobs = partial(
        cross_fit_in_workers, seed=context.learner_seed, worker_count=context.worker_count
    )
    (propensity_fit,) = run_jobs(
        [_create_propensity_job(problem)], Partition(sample, sample, folds)
    )
    if isinstance(propensity_fit, Failure):
        return [ScenarioMeans.from_failure(propensity_fit)] * len(problem.learners)
    propensities = [
        Propensity(exposed.astype(np.float64), outputs["mean"])
        for outputs in propensity_fit.outputs
    ]
    average = Propensity.average(propensities)
    notes = [f"in the propensity model, {note}" for note in propensity_fit.notes]
    if count := int((average.raw != average.bounded).sum()):
        notes.append(f"{count:,} propensities were bounded at {average.bound:.3g} from 0 or 1")

    def group_by_repeat(fit: CrossFitResult) -> NuisanceFit:
        predictions = (outputs["scenarios"].T for outputs in fit.outputs)
        grouped = [
            CrossFitRepeat([next(predictions) for _ in repeat], _index_folds(repeat), propensity)
            for repeat, propensity in zip(repeats, propensities, strict=True)
        ]
        return NuisanceFit(grouped, (*fit.notes, *notes))

    # Each outcome model predicts all rows, so that the models of a repeat can be compared.
    rows, predict = np.arange(len(sample)), partial(_predict_scenarios, exposure)
    passes = [Fold(fold.train, rows, repeat=index) for index, fold in enumerate(folds)]
    jobs = [FoldJob(learner, predict, stage="cross-fitting") for learner in problem.learners]
    return [
        group_by_repeat(fit) if isinstance(fit, CrossFitResult) else ScenarioMeans.from_failure(fit)
        for fit in run_jobs(jobs, Partition(sample, sample, passes))
    ]


def make_balanced_folds(sample: Sample, exposed: Index, seed: int) -> list[Fold]:
    """Return inner folds that are also balanced by exposure."""
    strata = exposed + (0 if sample.strata is None else 2 * sample.strata)
    balanced = sample if sample.cluster is not None else attrs.evolve(sample, strata=strata)
    folds = make_inner_folds(balanced, seed)
    if any(np.ptp(exposed[fold.train]) == 0 for fold in folds):
        raise DataError("The training rows of a fold are all exposed, or all unexposed.")
    return folds


def _make_repeated_folds(problem: EffectProblem, exposed: Index) -> list[list[Fold]]:
    """Return the folds of each repeat in which every training set is usable."""
    sample, seed = problem.cohort.sample, problem.context.learner_seed
    row_budget = 0 if problem.is_bias_only else _REPEATED_ROW_BUDGET // problem.imputation_count
    repeat_count = min(max(row_budget // len(sample), _MIN_REPEATS), _MAX_REPEATS)
    repeats = []
    for repeat in range(repeat_count):
        with contextlib.suppress(DataError):
            folds = make_balanced_folds(sample, exposed, seed + repeat)
            repeats.append([attrs.evolve(fold, repeat=repeat) for fold in folds])
    return repeats


def _index_folds(folds: Sequence[Fold]) -> Index:
    """Return the index of the fold that tests each row."""
    order = np.argsort(np.concatenate([fold.test for fold in folds]))
    return np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])[order]


def _create_propensity_job(problem: EffectProblem) -> FoldJob:
    learner, transform = problem.propensity_learner, problem.exposure.build_propensity_sample
    assert learner is not None
    if len(problem.cohort.sample.x.columns) == 1:
        learner = attrs.evolve(learner, plugin=_InterceptOnly())
    return FoldJob(learner, _predict_mean, transform=transform, stage="the propensity model")


@attrs.frozen
class _InterceptOnly(Learner, Model):
    """The propensity model when there are no covariates."""

    name = "intercept_only"
    takes_counts = takes_weights = True

    mean: float = np.nan

    def fit(self, sample: Sample, seed: int) -> Model:
        return _InterceptOnly(float(np.average(sample.y, weights=sample.case_weights)))

    def predict(self, x: Features) -> Array:
        return np.full(len(x), self.mean)


def _predict_mean(model: Trained, test: TestFold) -> Outputs:
    return {"mean": model.predict(test.sample.x).mean}


def _predict_scenarios(exposure: Exposure, model: Trained, test: TestFold) -> Outputs:
    prediction = model.predict(exposure.expand_scenarios(test.sample.x))
    expected = compute_expected_outcomes(prediction, test.sample.outcome.horizons)
    return {"scenarios": expected.reshape(len(expected), 2, -1).T}
