"""The models of each row's exposure level, and of whether its outcome is known at each level."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import attrs
import numpy as np

from heldout.analyses.effects.estimator import EffectProblem, ScenarioMeans
from heldout.analyses.effects.exposure import Exposure
from heldout.analyses.effects.folds import NO_FOLDS_NOTE, make_repeated_folds, summarize_fold_notes
from heldout.analyses.effects.missing_values import build_response_sample
from heldout.arrays import Array, Index
from heldout.contracts.learner import Learner, Model
from heldout.contracts.splitter import Fold
from heldout.data.features import Features
from heldout.data.sample import Sample
from heldout.fitted.limits import linearize_model
from heldout.messages import Failure
from heldout.splitting.partition import Partition
from heldout.stats.linalg import compute_weighted_gram
from heldout.training.cross_fitting import FoldJob, Outputs, TestFold, cross_fit_in_workers
from heldout.training.trained import Trained, train

_MIN_PROBABILITY = 1e-12
_MIN_MODELLED_ROW_COUNT = 10


@attrs.frozen(eq=False, slots=False)
class ModelScores:
    """How a regression's fitted probabilities depend on its k coefficients, and those on the rows.

    Attributes:
        probabilities: Shape (classes, rows).
        gradients: Their derivatives in the coefficients, shape (classes, rows, k).
        scores: The derivatives of the log probability of each row's own class, shape (rows, k).
        weights: Each row's weight in the fit; 0 if it was not a training row.
    """

    probabilities: Array
    gradients: Array
    scores: Array
    weights: Array

    def compute_influence(self, derivatives: Array) -> Array:
        """Map some totals' derivatives in the coefficients to each row's influence on them."""
        return np.asarray(derivatives @ self._inverse_information @ self.scores.T * self.weights)

    @cached_property
    def _inverse_information(self) -> Array:
        pairs = zip(self.gradients, self.weights / self.probabilities, strict=True)
        information = np.sum([compute_weighted_gram(*pair) for pair in pairs], axis=0)
        return np.linalg.pinv(information, hermitian=True)


class Probabilities(NamedTuple):
    """For each level and row, shape (levels, rows), the probabilities of two events.

    Attributes:
        exposure: That the row has the level.
        response: That its outcome is known, if it has the level.
    """

    exposure: Array
    response: Array


@attrs.frozen(eq=False)
class PropensityFit:
    """The probabilities from one or more passes over the rows.

    Attributes:
        repeats: Those of each pass.
        notes: The notes of the fits.
        exposure_scores: Set for a regression that was fitted to all the rows.
        response_scores: Likewise, for each level at which outcomes are missing.
    """

    repeats: Sequence[Probabilities]
    notes: tuple[str, ...]
    exposure_scores: ModelScores | None = None
    response_scores: Sequence[ModelScores] = ()


def fit_propensities(problem: EffectProblem) -> PropensityFit | ScenarioMeans:
    """Fit a regression to all the rows, or cross-fit a learner that could memorise them.

    Returns:
        A fit with one pass, or undefined means that give the reason that there is none.
    """
    if problem.propensity_learner.plugin.parametric:
        rows = np.arange(len(problem.cohort.sample))
        return _fit_passes(problem, [Fold(rows, rows)], is_linearized=True)
    if isinstance(fit := problem.compute_once(cross_fit_propensities), ScenarioMeans):
        return fit
    return attrs.evolve(fit, repeats=[Probabilities(*np.mean(fit.repeats, axis=0))])


def cross_fit_propensities(problem: EffectProblem) -> PropensityFit | ScenarioMeans:
    """Return the out-of-fold probabilities of each repeat, or undefined means with the reason."""
    if not (repeats := problem.compute_once(make_repeated_folds)):
        return ScenarioMeans(notes=(NO_FOLDS_NOTE,))
    return _fit_passes(problem, [fold for folds in repeats for fold in folds], is_linearized=False)


def _fit_passes(
    problem: EffectProblem, folds: list[Fold], is_linearized: bool
) -> PropensityFit | ScenarioMeans:
    sample, exposure, context = problem.cohort.sample, problem.exposure, problem.context
    is_known = ~np.isnan(sample.y)
    incomplete_levels = np.unique(problem.levels[~is_known]).tolist()
    learner = problem.propensity_learner
    predict = partial(_predict_classes, exposure, is_linearized)
    trainers = [partial(_train_exposure_model, exposure)]
    trainers += [partial(_train_response_model, exposure, level) for level in incomplete_levels]
    stages = ["the propensity model", *["the model of missing outcomes"] * len(incomplete_levels)]
    jobs = [FoldJob(learner, predict, t, stage=s) for t, s in zip(trainers, stages, strict=True)]
    partition = Partition(sample, sample, folds)
    results = cross_fit_in_workers(jobs, partition, context.learner_seed, context.worker_count)
    outputs, notes = [], []
    response_title = f"whether {sample.outcome.name} is known"
    subjects = [
        f"{stage}, whose outcome is {response_title if index else exposure.name}"
        for index, stage in enumerate(stages)
    ]
    for subject, result in zip(subjects, results, strict=True):
        if isinstance(result, Failure):
            return ScenarioMeans.from_failure(result)
        outputs.append(result.outputs)
        notes += [f"in {subject}, {note}" for note in summarize_fold_notes(result.notes)]
    repeats = []
    for exposure_output, *response_outputs in zip(*outputs, strict=True):
        response = np.ones((len(exposure.labels), len(sample)))
        for level, output in zip(incomplete_levels, response_outputs, strict=True):
            response[level] = output["probabilities"][:, 1]
        repeats.append(Probabilities(exposure_output["probabilities"].T.copy(), response))
    weights = sample.case_weights
    response_scores = [
        _build_scores(output, is_known.astype(np.intp), weights * (problem.levels == level))
        for level, (output, *_) in zip(incomplete_levels, outputs[1:], strict=True)
    ]
    return PropensityFit(
        repeats,
        tuple(dict.fromkeys(notes)),
        _build_scores(outputs[0][0], problem.levels, weights),
        list(filter(None, response_scores)),
    )


def _build_scores(output: Outputs, classes: Index, weights: Array) -> ModelScores | None:
    if "gradients" not in output:
        return None
    probabilities, gradients = output["probabilities"].T, output["gradients"].swapaxes(0, 1)
    own_class = classes, np.arange(len(classes))
    scores = gradients[own_class] / probabilities[own_class][:, None]
    return ModelScores(probabilities, gradients, scores, weights)


def _train_exposure_model(
    exposure: Exposure, learner: Learner, sample: Sample, seed: int
) -> Trained:
    sample = exposure.build_propensity_sample(sample)
    return train(learner if sample.x.columns else _InterceptOnly(), sample, seed)


def _train_response_model(
    exposure: Exposure, level: int, learner: Learner, sample: Sample, seed: int
) -> Trained:
    """Each level has its own model, since the causes of dropout may differ between levels."""
    sample = build_response_sample(sample.take(exposure.get_levels(sample.x) == level))
    sample = attrs.evolve(sample, x=exposure.select_covariates(sample.x))
    row_count = min(sample.y.sum(), len(sample) - sample.y.sum())
    if not sample.x.columns:
        learner = _InterceptOnly()
    elif row_count < max(_MIN_MODELLED_ROW_COUNT, len(sample.x.terms)):
        label = f"{exposure.name} = {exposure.labels[level]}"
        learner = _InterceptOnly((f"the covariates are omitted at {label}, for too few rows",))
    return train(learner, sample, seed)


def _predict_classes(
    exposure: Exposure, is_linearized: bool, model: Trained, test: TestFold
) -> Outputs:
    """Return `probabilities`, shape (rows, classes), and any `gradients`, (rows, classes, k)."""
    x = exposure.select_covariates(test.sample.x)
    p = model.predict(x).mean
    outputs = {"probabilities": p if p.ndim == 2 else np.column_stack([1 - p, p])}
    outputs["probabilities"] = outputs["probabilities"].clip(_MIN_PROBABILITY)
    if is_linearized and (linearization := linearize_model(model)) is not None:
        gradients = linearization.differentiate(x)[..., 1:]
        outputs["gradients"] = gradients if p.ndim == 2 else np.hstack([-gradients, gradients])
    return outputs


@attrs.frozen(eq=False)
class _InterceptOnly(Learner, Model):
    """Predicts the training proportion of each class."""

    name = "intercept_only"
    takes_counts = takes_weights = takes_new_levels = True

    messages: tuple[str, ...] = ()
    proportions: Array = attrs.field(factory=lambda: np.empty(0))

    def fit(self, sample: Sample, seed: int) -> Model:
        class_count = len(sample.outcome.labels or ())
        totals = np.bincount(sample.y.astype(np.intp), sample.case_weights, class_count)
        return attrs.evolve(self, proportions=totals / totals.sum())

    def predict(self, x: Features) -> Array:
        p = np.tile(self.proportions, (len(x), 1))
        return p[:, 1] if len(self.proportions) == 2 else p

    def notes(self) -> Sequence[str]:
        return self.messages
