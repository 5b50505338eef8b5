"""Standardization: fit on all rows, predict all rows under each exposure, and average."""

from collections.abc import Iterator, Sequence
from functools import partial

import attrs
import numpy as np
import pandas as pd

from heldout.analyses.effects.doubly_robust import attach_debiased_means
from heldout.analyses.effects.estimator import EffectProblem, Estimator, ScenarioMeans
from heldout.analyses.effects.exposure import Exposure
from heldout.analyses.effects.missing_values import select_known_outcomes
from heldout.analyses.effects.populations import TILT_GRADIENTS
from heldout.analyses.effects.propensity import fit_propensities
from heldout.analyses.effects.targets import Target, compute_expected_outcomes
from heldout.analyses.output import AnalysisOutput, stack_by_key
from heldout.arrays import Array, Index
from heldout.contracts.learner import Learner
from heldout.data.features import Features
from heldout.data.sample import Sample
from heldout.execution.tasks import Task
from heldout.execution.workers import run_in_processes
from heldout.messages import Failure
from heldout.stats.scaling import Scaling
from heldout.training.refits import Measurement, Refits, RefitStatistic, run_refits
from heldout.training.trained import Trained, train

_MAX_TRACKED_ROWS = 1000
# Changes in fitted values are rounded to this fraction of the outcome's sd, to sum exactly.
_RESOLUTION = 2.0**-16


class Standardization(Estimator):
    """The plug-in estimator, with intervals from refits."""

    name = description = "standardization"
    marker = "o"
    needs_refits = True

    def estimate(self, problem: EffectProblem, record: AnalysisOutput) -> list[list[ScenarioMeans]]:
        sample, context = problem.cohort.sample, problem.context
        memberships = _compute_memberships(problem)
        if isinstance(memberships, ScenarioMeans):
            return [[memberships] * len(problem.targets)] * len(problem.learners)
        averages = _Averages(problem.exposure, problem.targets, memberships)
        fit = partial(_fit_all_rows, averages, context.learner_seed)
        tasks = [
            Task(learner, "outcome regression", partial(fit, learner.plugin))
            for learner in problem.learners
        ]
        fits = run_in_processes(tasks, sample, context.worker_count, "Standardizing")
        means = [
            [ScenarioMeans.from_failure(f)] * len(problem.targets)
            if isinstance(f, Failure)
            else f[0]
            for f in fits
        ]
        if problem.replicates is None:
            return means
        indices = [index for index, fit in enumerate(fits) if not isinstance(fit, Failure)]
        jobs = [(problem.learners[index], fits[index][1]) for index in indices]
        all_refits, tables = run_refits(jobs, problem.replicates, context), {}
        for index, (learner, statistic), refits in zip(indices, jobs, all_refits, strict=True):
            by_target = np.split(refits.values, len(problem.targets), axis=1)
            means[index] = [
                attrs.evolve(
                    target_means,
                    notes=(*target_means.notes, *refits.summarize_notes()),
                    refits=values,
                    failure=refits.summarize_errors(learner.label),
                )
                for target_means, values in zip(means[index], by_target, strict=True)
            ]
            tables[learner.label] = statistic.build_tables(refits, problem.cohort.rows)
        record.tables |= stack_by_key("learner", tables)
        is_biased = partial(_has_unmeasured_bias, sample)
        # A contrast of groups is always widened, since the learner may have no term for it.
        if any(
            target.reference is not None or is_biased(learner.plugin, target)
            for learner in problem.learners
            for target in problem.targets
        ):
            return attach_debiased_means(problem, means, is_biased)
        return means


def _has_unmeasured_bias(sample: Sample, learner: Learner, target: Target) -> bool:
    """Return whether the plug-in estimate has a bias that refits cannot measure.

    A flexible learner shrinks the effect. No model can fit a subgroup whose column it lacks.
    """
    lacks_group = target.group is not None and target.group.by not in sample.x.names
    return lacks_group or not learner.parametric


def _compute_memberships(problem: EffectProblem) -> Array | ScenarioMeans:
    """Return each row's weight in each level's population, shape (levels, rows).

    An error in the propensities changes the means only to second order, so refits keep them fixed.
    """
    level_count, rows = len(problem.exposure.labels), np.arange(len(problem.levels))
    propensities = np.ones((level_count, len(rows)))
    if problem.population == "overlap":  # the others' memberships are constants
        if isinstance(fit := problem.compute_once(fit_propensities), ScenarioMeans):
            return fit
        propensities = fit.repeats[0].exposure
    differentiate = partial(TILT_GRADIENTS[problem.population], propensities)
    return np.array([differentiate(level)[problem.levels, rows] for level in range(level_count)])


@attrs.frozen(eq=False)
class _Averages:
    """What is averaged: each target's two scenarios, weighted by its level's `memberships`."""

    exposure: Exposure
    targets: Sequence[Target]
    memberships: Array

    def select_terms(
        self, predicted: Array, sample: Sample, rows: Index
    ) -> Iterator[tuple[Array, Array]]:
        """Yield each target's predictions and weights. `sample` holds the problem's `rows`."""
        row_weights = sample.case_weights
        for target in self.targets:
            weights = row_weights * self.memberships[target.level, rows]
            if target.group is not None:
                weights *= target.group.members[rows]
            yield predicted[target.horizon_index, target.scenarios], weights


@attrs.frozen(eq=False)
class _ScenarioStatistic(RefitStatistic):
    """Each target's means, and the change in the fitted values of some rows, in steps of `unit`."""

    averages: _Averages
    tracked_indices: Index
    fitted: Array
    unit: float

    @property
    def value_count(self) -> int:
        return 2 * len(self.averages.targets)

    def is_defined(self, resample: Sample) -> bool:
        has_levels = self.averages.exposure.count_known_outcomes(resample).all()
        return bool(has_levels and np.nanmin(resample.y) < np.nanmax(resample.y))

    def select_training_rows(self, resample: Sample) -> Sample:
        return select_known_outcomes(resample)

    def measure(
        self, model: Trained, resample: Sample, sample: Sample, counts: Array
    ) -> Measurement:
        tracked = sample.x.take(self.tracked_indices)
        predicted, refitted = _predict_scenarios(self.averages.exposure, model, resample, tracked)
        terms = self.averages.select_terms(predicted, resample, np.flatnonzero(counts))
        means = [_average_rows(scenarios, weights) for scenarios, weights in terms]
        change = np.rint((refitted - self.fitted) / self.unit)
        summands = np.array([change, change**2])
        return Measurement(np.concatenate(means), summands, _list_notes(model, predicted))

    def build_tables(self, refits: Refits, table_rows: Index) -> dict[str, pd.DataFrame]:
        """Return the `instability` table, if at least two refits succeeded."""
        if (count := int(np.isfinite(refits.values[:, 0]).sum())) < 2:
            return {}
        total, squares = refits.sums
        variance = (squares - total**2 / count).clip(0) / (count - 1) * self.unit**2
        rows = table_rows[self.tracked_indices]
        return {
            "instability": pd.DataFrame({"row": rows, "fitted": self.fitted, "variance": variance})
        }


def _fit_all_rows(
    averages: _Averages, seed: int, learner: Learner, sample: Sample
) -> tuple[list[ScenarioMeans], _ScenarioStatistic]:
    model = train(learner, select_known_outcomes(sample), seed)
    tracked = np.unique(np.linspace(0, len(sample) - 1, _MAX_TRACKED_ROWS).astype(np.intp))
    predicted, fitted = _predict_scenarios(averages.exposure, model, sample, sample.x.take(tracked))
    terms, means = averages.select_terms(predicted, sample, np.arange(len(sample))), []
    for target, (scenarios, weights) in zip(averages.targets, terms, strict=True):
        row_values = {"predicted_unexposed": scenarios[0], "predicted_exposed": scenarios[1]}
        scenarios, weights = scenarios[:, weights > 0], weights[weights > 0]
        by_row = np.column_stack([*scenarios, scenarios[1] - scenarios[0]])
        sds = Scaling.learn(by_row, weights / weights.mean()).sd
        # A linear model's differences are equal, up to rounding error.
        is_varying = np.ptp(by_row, axis=0) > 1e-12 * np.abs(scenarios).max()
        means.append(
            ScenarioMeans(
                _average_rows(scenarios, weights),
                _list_notes(model, scenarios),
                spread=np.where(is_varying, sds, 0.0),
                row_values=row_values if target.group is None else {},
            )
        )
    # A status is constant if no row is censored.
    unit = _RESOLUTION * (float(np.nanstd(sample.y)) or 1.0)
    return means, _ScenarioStatistic(averages, tracked, fitted, unit)


def _predict_scenarios(
    exposure: Exposure, model: Trained, sample: Sample, tracked: Features
) -> tuple[Array, Array]:
    """Predict `sample`, shape (horizons, levels, rows), and `tracked`, in one call."""
    values = np.vstack([exposure.expand_scenarios(sample.x).values, tracked.values])
    prediction = model.predict(attrs.evolve(tracked, values=values))
    expected = compute_expected_outcomes(prediction, sample.outcome.horizons)
    predicted, fitted = np.split(expected, [len(exposure.labels) * len(sample)], axis=1)
    return predicted.reshape(len(expected), -1, len(sample)), fitted[0].copy()


def _average_rows(scenarios: Array, weights: Array) -> Array:
    """Return each scenario's weighted mean, or NaN if no row has weight."""
    if not weights.any():
        return np.full(2, np.nan)
    # One summation order for both scenarios, so that equal predictions give an effect of exactly 0.
    return np.array([np.average(scenario, weights=weights) for scenario in scenarios])


def _list_notes(model: Trained, scenarios: Array) -> tuple[str, ...]:
    """Return the notes of a fit. `scenarios` has the shape (..., levels, rows)."""
    if np.diff(scenarios, axis=-2).any():
        return tuple(model.notes())
    return (*model.notes(), "the fitted model does not depend on the exposure")
