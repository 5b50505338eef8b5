"""The state that the analyses of one run share."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import attrs

from heldout.analyses.output import AnalysisOutput
from heldout.arrays import Index
from heldout.contracts.learner import Learner
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.cohort import Cohort, FlowStage
from heldout.execution.replicates import Replicates, bind_resampler
from heldout.execution.seeds import Stream
from heldout.execution.tasks import limit_threads
from heldout.fitted.fit import Fit
from heldout.fitted.fit_learner import find_fitted_models
from heldout.fitted.fitting import TrainingJob, fit_models
from heldout.guard.copies import group_copies
from heldout.imputation.multiple import list_tables
from heldout.messages import Failure, Note
from heldout.registry.resolution import Spec
from heldout.scoring.evaluation import Evaluation, ScoreSet
from heldout.scoring.evaluator import Evaluator
from heldout.training.cross_fitting import train_distribution
from heldout.training.held_out import HeldOut, describe_fit
from heldout.training.trained import Trained, Uncertainty

_REFIT_COUNT = 200


@attrs.define(eq=False, slots=False, kw_only=True)
class Run:
    """The inputs of every analysis, and their output so far.

    Attributes:
        testing: The table that holds the scored rows.
        samples: The sets of rows to describe, by name: a table, and indices of its frame's rows.
        labels: The learners, or the stored predictions.
        held_out: Their predictions. It is empty until the analyses have been validated.
        training: All the analysed rows of a study. None if the run fits nothing.
        refit_resampler: What the shared refits use, unless an analysis names its own.
        given_fits: The fit that `assess` was given.
        is_development: Whether `scores` are the final models', corrected for optimism.
    """

    evaluator: Evaluator
    testing: Cohort
    flow: Sequence[FlowStage]
    samples: Mapping[str, tuple[Cohort, Index]]
    labels: Sequence[str]
    output: AnalysisOutput
    held_out: Mapping[str, HeldOut | Failure] = attrs.field(factory=dict)
    training: Cohort | None = None
    learners: Sequence[LabelledPlugin[Learner]] = ()
    uncertainty: Uncertainty = "conditional"
    refit_resampler: Spec | None = None
    given_fits: Mapping[str, Fit] = attrs.field(factory=dict)
    is_development: bool = False

    @cached_property
    def evaluation(self) -> Evaluation:
        return Evaluation(self.evaluator, self.held_out)

    @cached_property
    def scores(self) -> ScoreSet:
        return self.evaluation.compute_scores(self.evaluator.metrics)

    @cached_property
    def fits(self) -> Mapping[str, Fit]:
        """Each learner's fit to all the analysed rows."""
        if self.training is None:
            return self.given_fits
        jobs = {}
        for learner in self.learners:
            if any(find_fitted_models(learner.plugin)):
                text = "It holds a Fit, which is not fitted again."
                self.output.notes.append(Note("training", "caveat", text, learner.label))
            else:
                jobs[learner.label] = TrainingJob(learner, self.training)
        if not jobs:
            return {}
        models, failures = fit_models(jobs, self.evaluator.context, "the final fit")
        self.output.failures += failures
        name = self.training.sample.outcome.name
        return {
            label: Fit({name: model}, (), False, uncertainty=self.uncertainty)
            for label, model in models.items()
        }

    @cached_property
    def final_models(self) -> Mapping[str, tuple[LabelledPlugin[Learner], Trained]]:
        """The models of `fits`. A development study also has those of learners that hold a Fit."""
        models = {}
        for learner in self.learners:
            if learner.label in self.fits:
                (fitted,) = self.fits[learner.label].fitted.values()
                models[learner.label] = learner, fitted.model
            elif self.is_development and any(find_fitted_models(learner.plugin)):
                sample, seed = self.refit_cohort.sample, self.evaluator.context.learner_seed
                with limit_threads(learner.plugin.requires):
                    models[learner.label] = (
                        learner,
                        train_distribution(learner.plugin, sample, seed),
                    )
        return models

    def predict_own_rows(self) -> dict[str, HeldOut | Failure]:
        """Return each final model's predictions of its own training rows."""
        tables = list_tables(self.evaluator.sample.x, self.evaluator.imputations)
        results: dict[str, HeldOut | Failure] = {}
        for label, (learner, model) in self.final_models.items():
            with limit_threads(learner.plugin.requires):
                predictions = list(map(model.select_uncertainty(self.uncertainty).predict, tables))
            results[label] = HeldOut.from_imputed(predictions)
        return results

    def adopt_final_notes(
        self, held_out: Mapping[str, HeldOut | Failure]
    ) -> dict[str, HeldOut | Failure]:
        """Give each learner's predictions the notes of its final model, or that model's failure."""
        models, results = self.final_models, dict(held_out)
        results |= {f.plugin: f for f in self.output.failures if f.plugin not in models}
        for label, (_, model) in models.items():
            if isinstance(result := results[label], HeldOut):
                has_uncertainty = model.with_uncertainty() is not None
                notes = describe_fit(label, model.notes(), self.uncertainty, has_uncertainty)
                results[label] = attrs.evolve(result, notes=notes)
        return {label: results[label] for label in self.labels}

    @cached_property
    def refit_cohort(self) -> Cohort:
        """All the analysed rows, with the copies of a row in one cluster."""
        assert self.training is not None
        return group_copies(self.training)[0]

    def bind_refit_resampler(self, resampler: Spec | None = None) -> Replicates:
        spec = resampler or self.refit_resampler or "heldout:bootstrap"
        sample, seed = self.refit_cohort.sample, self.evaluator.context.seed
        replicates = bind_resampler(spec, sample, sample, seed, Stream.REFIT, _REFIT_COUNT)
        assert replicates is not None
        return replicates
