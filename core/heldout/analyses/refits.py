"""The refits that analyses share: one fit for each learner and replicate, measured by each."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import attrs
import numpy as np

from heldout.analyses.run import Run
from heldout.arrays import Array
from heldout.data.features import Features
from heldout.data.sample import Sample
from heldout.distributions.predictive import Predictive
from heldout.errors import PluginError, describe_error
from heldout.execution.replicates import Replicates
from heldout.messages import Failure
from heldout.registry.resolution import Spec
from heldout.training.refits import Measurement, RefitStatistic, run_refits
from heldout.training.spread import Spread
from heldout.training.trained import Trained, Uncertainty


@attrs.frozen(eq=False)
class Refit:
    """A learner's model in one replicate.

    Attributes:
        model: It predicts under the study's `uncertainty`.
        resample: The rows that it was fitted to.
        sample: All the analysed rows.
        counts: How many times `resample` holds each of them.
    """

    model: Trained
    resample: Sample
    sample: Sample
    counts: Array

    def predict(self, x: Features | None = None) -> Predictive:
        """Predict some rows.

        Args:
            x: Their predictors. By default those of `sample`, whose predictions analyses share.

        Returns:
            The model's predictions.
        """
        return self._prediction if x is None or x is self.sample.x else self.model.predict(x)

    @cached_property
    def _prediction(self) -> Predictive:
        return self.model.predict(self.sample.x)


@attrs.frozen(eq=False)
class RefitPlan:
    """What an analysis measures on each refit of one learner.

    Attributes:
        measure: A function from a `Refit` to numbers. It is pickled, and runs in a worker.
        value_count: How many numbers it returns.
        resampler: By default the study's `optimism_resampler`, or else 200 bootstrap replicates.
    """

    measure: Callable[[Refit], Array]
    value_count: int
    resampler: Spec | None = None


@attrs.frozen(eq=False)
class _SharedStatistic(RefitStatistic):
    """Each analysis's values in turn. An error is a note: [analysis, cause], in JSON."""

    measures: Mapping[str, tuple[Callable[[Refit], Array], int]]
    uncertainty: Uncertainty
    spread: Spread | None

    @property
    def value_count(self) -> int:
        return sum(count for _, count in self.measures.values())

    def is_defined(self, resample: Sample) -> bool:
        return True

    def measure(
        self, model: Trained, resample: Sample, sample: Sample, counts: Array
    ) -> Measurement:
        model = attrs.evolve(model, spread=self.spread)
        refit = Refit(model.select_uncertainty(self.uncertainty), resample, sample, counts)
        values, errors = [], []
        for label, (measure, count) in self.measures.items():
            try:
                if (measured := np.asarray(measure(refit), np.float64)).size != count:
                    raise PluginError(f"It gave {measured.size:,} values for value_count={count}.")
                values.append(measured.reshape(count))
            except Exception as error:
                values.append(np.full(count, np.nan))
                errors.append(json.dumps([label, describe_error(error)]))
        return Measurement(np.concatenate(values), np.zeros(()), errors)


def run_shared_refits(
    run: Run, replicates: Replicates, plans: Mapping[str, Mapping[str, RefitPlan]]
) -> Iterator[tuple[str, str, Array]]:
    """Yield each analysis, learner and values. `plans` is by learner, then by analysis."""
    jobs = []
    for learner, by_analysis in plans.items():
        plugin, model = run.final_models[learner]
        measures = {label: (plan.measure, plan.value_count) for label, plan in by_analysis.items()}
        statistic = _SharedStatistic(measures, run.uncertainty, model.spread)
        jobs.append((plugin, statistic))
    all_refits = run_refits(jobs, replicates, run.evaluator.context)
    for (learner, by_analysis), refits in zip(plans.items(), all_refits, strict=True):
        if failure := refits.summarize_errors(learner):
            run.output.failures.append(failure)
        for note, count in sorted(refits.notes.items()):
            label, cause = json.loads(note)
            stage = f"{count:,} of {len(replicates):,} refits of {learner}"
            run.output.failures.append(Failure("analysis", label, stage, cause))
        ends = np.cumsum([plan.value_count for plan in by_analysis.values()])
        for label, values in zip(by_analysis, np.split(refits.values, ends, axis=1), strict=False):
            yield label, learner, values
