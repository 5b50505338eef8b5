"""A study's fits to all of its rows, and their internal validation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import attrs

from heldout.api.fit import TrainingJob, fit_models
from heldout.data.cohort import Cohort
from heldout.evaluation.evaluator import Evaluator
from heldout.evaluation.optimism import estimate_optimism
from heldout.evaluation.record import RunRecord
from heldout.execution.context import RunContext
from heldout.execution.replicates import Replicates, bind_resampler
from heldout.execution.seeds import Stream
from heldout.messages import Note
from heldout.plugins.descriptions import describe_plugin
from heldout.plugins.learner import Learner
from heldout.plugins.resolution import LabelledPlugin
from heldout.training.coefficients import build_coefficient_tables
from heldout.training.copies import group_copies
from heldout.training.fit import Fit
from heldout.training.fit_learner import find_fitted_models
from heldout.training.partition import TestSet
from heldout.training.trained import Uncertainty

if TYPE_CHECKING:
    from heldout.api.assessment import Assessment

_OPTIMISM_REPLICATE_COUNT = 200


@attrs.frozen(eq=False)
class FinalFits:
    """Validated settings. `optimism` holds what scores all the rows, and what resamples them."""

    cohort: Cohort
    context: RunContext
    uncertainty: Uncertainty
    optimism: tuple[Evaluator, Replicates] | None

    @classmethod
    def create(cls, study: Assessment, cohort: Cohort, context: RunContext) -> Self | None:
        """Return None if the study asks for neither `final_fit` nor `optimism_resampler`."""
        if study.optimism_resampler is None:
            return cls(cohort, context, study.uncertainty, None) if study.final_fit else None
        grouped = group_copies(cohort)[0]
        sample, resampler = grouped.sample, study.optimism_resampler
        test_set = TestSet.from_single_model(grouped, sample.outcome.fit_baseline(sample))
        evaluator = Evaluator.create(
            test_set,
            context,
            by=[],
            metrics=study.metrics,
            resampler=None,
            threshold=study.threshold,
        )
        replicates = bind_resampler(
            resampler, sample, sample, context.seed, Stream.REFIT, _OPTIMISM_REPLICATE_COUNT
        )
        assert replicates is not None
        return cls(cohort, context, study.uncertainty, (evaluator, replicates))

    def fit_learners(
        self, learners: Sequence[LabelledPlugin[Learner]], record: RunRecord
    ) -> dict[str, Fit]:
        """Return the fits, and add their tables, notes and failures to `record`."""
        jobs = {}
        for learner in learners:
            if any(find_fitted_models(learner.plugin)):
                text = "It holds a Fit, which is not fitted again."
                record.notes.append(Note("training", "caveat", text, learner.label))
            else:
                jobs[learner.label] = TrainingJob(learner, self.cohort)
        if not jobs:
            return {}
        models, failures = fit_models(jobs, self.context, "the final fit")
        record.failures += failures
        record.settings["final_fit"] = True
        if self.optimism is not None:
            record.merge(estimate_optimism(models, *self.optimism, self.uncertainty))
            record.settings["optimism_resampler"] = describe_plugin(self.optimism[1].resampler)
        name = self.cohort.sample.outcome.name
        fits = {
            label: Fit({name: model}, (), False, uncertainty=self.uncertainty)
            for label, model in models.items()
        }
        record.tables |= build_coefficient_tables(fits)
        return fits
