"""Standardization: fit on all rows, predict all rows under each exposure, and average."""

from collections.abc import Sequence
from functools import partial

import attrs
import numpy as np
import pandas as pd

from heldout.analyses.effects.doubly_robust import Aipw
from heldout.analyses.effects.estimator import EffectProblem, Estimator, ScenarioMeans
from heldout.analyses.effects.exposure import Exposure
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
        fit = partial(_fit_all_rows, problem.exposure, problem.targets, context.learner_seed)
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
        return _attach_debiased_means(problem, means)


def has_unmeasured_bias(learner: Learner, target: Target, sample: Sample) -> bool:
    """Return whether the plug-in estimate has a bias that refits cannot measure.

    A flexible learner shrinks the effect. No model can fit a subgroup whose column it lacks.
    """
    lacks_group = target.group is not None and target.group.by not in sample.x.names
    return lacks_group or not learner.parametric


def _attach_debiased_means(
    problem: EffectProblem, means: list[list[ScenarioMeans]]
) -> list[list[ScenarioMeans]]:
    """Give each biased estimate the aipw means of the same learner and target."""
    sample = problem.cohort.sample
    is_biased = [
        [has_unmeasured_bias(learner.plugin, target, sample) for target in problem.targets]
        for learner in problem.learners
    ]
    if np.any(is_biased):
        debiased = Aipw().estimate(problem, AnalysisOutput())
        for row, column in np.argwhere(is_biased):
            plug_in, aipw = means[row][column], debiased[row][column]
            failure = plug_in.failure or aipw.failure
            means[row][column] = attrs.evolve(plug_in, debiased=aipw, failure=failure)
    return means


@attrs.frozen(eq=False)
class _ScenarioStatistic(RefitStatistic):
    """Each target's means, and the change in the fitted values of some rows, in steps of `unit`."""

    exposure: Exposure
    targets: Sequence[Target]
    tracked_indices: Index
    fitted: Array
    unit: float

    @property
    def value_count(self) -> int:
        return 2 * len(self.targets)

    def is_defined(self, resample: Sample) -> bool:
        exposed = self.exposure.is_exposed(resample.x)
        return bool(exposed.any() and not exposed.all())

    def measure(
        self, model: Trained, resample: Sample, sample: Sample, counts: Array
    ) -> Measurement:
        tracked = sample.x.take(self.tracked_indices)
        predicted, refitted = _predict_scenarios(self.exposure, model, resample, tracked)
        drawn, weights = np.flatnonzero(counts), resample.case_weights
        means = [
            _average_rows(
                predicted[target.horizon_index],
                weights if target.group is None else weights * target.group.members[drawn],
            )
            for target in self.targets
        ]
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
    exposure: Exposure, targets: Sequence[Target], seed: int, learner: Learner, sample: Sample
) -> tuple[list[ScenarioMeans], _ScenarioStatistic]:
    model = train(learner, sample, seed)
    tracked = np.unique(np.linspace(0, len(sample) - 1, _MAX_TRACKED_ROWS).astype(np.intp))
    predicted, fitted = _predict_scenarios(exposure, model, sample, sample.x.take(tracked))
    means = []
    for target in targets:
        scenarios = predicted[target.horizon_index][:, target.indices]
        weights = sample.case_weights[target.indices]
        by_row = np.column_stack([*scenarios, scenarios[1] - scenarios[0]])
        spread = np.where(np.ptp(by_row, axis=0) > 0, Scaling.learn(by_row, weights).sd, 0.0)
        notes = _list_notes(model, scenarios)
        means.append(ScenarioMeans(_average_rows(scenarios, weights), notes, spread=spread))
    # A status is constant if no row is censored.
    unit = _RESOLUTION * (float(sample.y.std()) or 1.0)
    return means, _ScenarioStatistic(exposure, targets, tracked, fitted, unit)


def _predict_scenarios(
    exposure: Exposure, model: Trained, sample: Sample, tracked: Features
) -> tuple[Array, Array]:
    """Predict `sample`, shape (horizons, 2 scenarios, rows), and `tracked`, in one call."""
    values = np.vstack([exposure.expand_scenarios(sample.x).values, tracked.values])
    prediction = model.predict(attrs.evolve(tracked, values=values))
    expected = compute_expected_outcomes(prediction, sample.outcome.horizons)
    predicted, fitted = np.split(expected, [2 * len(sample)], axis=1)
    return predicted.reshape(len(expected), 2, -1), fitted[0].copy()


def _average_rows(scenarios: Array, weights: Array) -> Array:
    """Return each scenario's weighted mean, or NaN if no row has weight."""
    if not weights.any():
        return np.full(2, np.nan)
    # One summation order for both scenarios, so that equal predictions give an effect of exactly 0.
    return np.array([np.average(scenario, weights=weights) for scenario in scenarios])


def _list_notes(model: Trained, scenarios: Array) -> tuple[str, ...]:
    """Return the notes of a fit. `scenarios` has the shape (..., 2 scenarios, rows)."""
    if np.diff(scenarios, axis=-2).any():
        return tuple(model.notes())
    return (*model.notes(), "the fitted model does not depend on the exposure")
