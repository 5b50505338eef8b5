"""Fitting learners to all the rows of their tables."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from heldout.contracts.learner import Learner
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.cohort import Cohort
from heldout.data.sample import Sample
from heldout.errors import SettingsError
from heldout.execution.context import RunContext
from heldout.execution.tasks import Task
from heldout.execution.workers import run_in_processes_if_slow
from heldout.fitted.fit_learner import find_fitted_models
from heldout.fitted.outcome_model import OutcomeModel
from heldout.guard.copies import group_copies
from heldout.messages import Failure
from heldout.training.cross_fitting import train_distribution
from heldout.training.trained import Trained


class TrainingJob(NamedTuple):
    """A learner, and the rows of one outcome that it is to be fitted to."""

    learner: LabelledPlugin[Learner]
    cohort: Cohort


def fit_models(
    jobs: Mapping[str, TrainingJob], context: RunContext, stage: str = ""
) -> tuple[dict[str, OutcomeModel], list[Failure]]:
    """Fit each job to all of its rows. `stage` names the work in a failure."""
    for learner, _ in jobs.values():
        if any(find_fitted_models(learner.plugin)):
            raise SettingsError(
                f"The learner {learner.label!r} holds a Fit, which cannot be fitted again. Pass "
                "that Fit to assess() or calibrate(), or name it among a study's `learners`."
            )
    tasks = [
        Task(
            job.learner,
            stage or f"fitting {name}",
            partial(_train, job.learner.plugin, group_copies(job.cohort)[0].sample),
        )
        for name, job in jobs.items()
    ]
    models = run_in_processes_if_slow(tasks, context.learner_seed, context.worker_count, "Fitting")
    fitted = {
        name: OutcomeModel.from_training(job.learner, job.cohort, context.seed, model)
        for (name, job), model in zip(jobs.items(), models, strict=True)
        if not isinstance(model, Failure)
    }
    return fitted, [model for model in models if isinstance(model, Failure)]


def _train(learner: Learner, sample: Sample, seed: int) -> Trained:
    return train_distribution(learner, sample, seed)
