"""The stages of a study of one outcome: every setting is validated, and then all is fitted."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np
import pandas as pd

from heldout.api.final_fits import FinalFits
from heldout.api.fit import add_declared_factors
from heldout.api.output import build_result, describe_lost_rows, score_learners
from heldout.arrays import Index
from heldout.data.cohort import Cohort, read_cohort
from heldout.data.roles import Roles, to_names
from heldout.data.table import Table, has_column, read_table
from heldout.data.validation import check_training_sample
from heldout.effects.outcome_regression import OutcomeRegression
from heldout.errors import format_count
from heldout.evaluation.characteristics import build_characteristics_table, find_excluded_rows
from heldout.evaluation.evaluation import Evaluation
from heldout.evaluation.evaluator import Evaluator
from heldout.execution.context import RunContext
from heldout.messages import Failure, Note, report_failures
from heldout.outcomes import detect_outcome
from heldout.plugins.descriptions import describe_plugin
from heldout.plugins.learner import Learner
from heldout.plugins.resolution import LabelledPlugin, resolve, resolve_all
from heldout.results.result import Result
from heldout.training.copies import group_copies
from heldout.training.fit_learner import find_fitted_models
from heldout.training.held_out import predict_held_out
from heldout.training.missing_codes import apply_missing_codes
from heldout.training.trained import describe_uncertainty
from heldout.training.validation_plan import ValidationPlan

if TYPE_CHECKING:
    from heldout.api.assessment import Assessment


def run_study(
    study: Assessment, frame: pd.DataFrame, test: Table | None, context: RunContext
) -> Result:
    """Run a study whose column names are resolved."""
    learners = resolve_all("learner", study.learners, detect_outcome(frame, study))
    study = add_declared_factors(study, learners)
    codes = [m.missing_codes for learner in learners for m in find_fitted_models(learner.plugin)]
    frame = apply_missing_codes(frame, codes)
    test = None if test is None else apply_missing_codes(read_table(test, study.outcome), codes)
    # Without an imputer, performance and effects use the same complete rows.
    regressors = _list_regressors(study) if study.imputer is None else []
    roles = _build_roles(study, [*study.predictors, *regressors])
    cohort = read_cohort(frame, roles, detect_outcome(frame, roles))
    check_training_sample(cohort.sample)
    training = cohort.select(study.predictors)
    plan = _plan_validation(study, training, test)
    guard_notes = plan.check_learners(learners)
    exposures = [name for name in to_names(study.exposure) if has_column(plan.testing.frame, name)]
    by = [*study.by, *exposures]
    evaluator = Evaluator.create(
        plan.build_test_set(),
        context,
        by=by,
        metrics=study.metrics,
        resampler=study.resampler,
        threshold=study.threshold,
    )
    regression = _plan_outcome_regression(study, learners, cohort, context)
    final_fits = FinalFits.create(study, training, context)

    has_intervals = study.resampler is not None
    held_out = predict_held_out(
        learners,
        plan.partition,
        study.uncertainty,
        context,
        study.importance,
        fold_pairs=has_intervals,
    )
    failures = [fit for fit in held_out.values() if isinstance(fit, Failure)]
    if len(failures) == len(learners):
        report_failures(failures, fatal=True)
    evaluation = Evaluation(evaluator, held_out)
    record = score_learners(evaluation)
    record.notes += [describe_uncertainty(study.uncertainty), *plan.notes, *guard_notes]
    record.notes += dict.fromkeys(n for c in (cohort, plan.testing) for n in describe_lost_rows(c))
    record.tables["characteristics"] = build_characteristics_table(
        _list_samples(training, plan), by
    )
    record.settings |= attrs.asdict(training.roles) | {
        "learners": list(map(describe_plugin, learners)),
        "splitter": describe_plugin(plan.splitter),
        "uncertainty": study.uncertainty,
        "importance": study.importance,
        "learner_seed": context.learner_seed,
    }
    fits = {} if final_fits is None else final_fits.fit_learners(learners, record)
    if regression is not None:
        record.merge(regression.estimate(record.tables["metrics"]))
        if study.imputer is not None:
            count = format_count(len(regression.problem.cohort.sample), "complete row")
            text = f"Effects use the {count}: imputed values would bias them and their intervals."
            record.notes.append(Note("effects", "caveat", text))
    cohorts = {"data": cohort} if test is None else {"data": cohort, "test": plan.testing}
    digests = {name: table.compute_digest() for name, table in cohorts.items()}
    return build_result(evaluation, record, plan.flow, digests, fits)


def _list_regressors(study: Assessment) -> list[str]:
    """Return the exposure and its covariates."""
    if study.exposure is None:
        return []
    covariates = study.predictors if study.adjust is None else study.adjust
    return list(covariates if study.exposure in covariates else (study.exposure, *covariates))


def _build_roles(study: Assessment, predictors: Sequence[str]) -> Roles:
    roles = {field.name: getattr(study, field.name) for field in attrs.fields(Roles)}
    roles["predictors"] = dict.fromkeys(predictors)
    return Roles(**roles)


def _plan_validation(
    study: Assessment, cohort: Cohort, test: pd.DataFrame | None
) -> ValidationPlan:
    if test is not None:
        return ValidationPlan.from_test_table(cohort, test)
    default = "heldout:holdout" if study.cluster is None else "heldout:kfold"
    splitter = resolve("splitter", study.splitter or default, cohort.sample.outcome)
    return ValidationPlan.from_splitter(cohort, splitter, study.seed)


def _plan_outcome_regression(
    study: Assessment,
    learners: Sequence[LabelledPlugin[Learner]],
    cohort: Cohort,
    context: RunContext,
) -> OutcomeRegression | None:
    if study.exposure is None:
        return None
    regressors = _list_regressors(study)
    if study.imputer is not None:
        roles = attrs.evolve(_build_roles(study, regressors), imputer=None)
        cohort = read_cohort(cohort.frame, roles, cohort.sample.outcome)
        check_training_sample(cohort.sample)
    return OutcomeRegression.create(
        learners,
        group_copies(cohort.select(regressors))[0],
        context,
        exposure=study.exposure,
        exposed=study.exposed,
        estimands=study.estimands,
        estimators=study.estimators,
        propensity_learner=study.propensity_learner,
        refit_resampler=study.refit_resampler,
        by=study.by,
    )


def _list_samples(cohort: Cohort, plan: ValidationPlan) -> dict[str, tuple[Cohort, Index]]:
    """Name the sets of rows that `characteristics` describes."""
    folds, testing = plan.partition.folds, plan.testing
    trained = np.flatnonzero(np.bincount(np.concatenate([fold.train for fold in folds])))
    tested = np.flatnonzero(np.bincount(np.concatenate([fold.test for fold in folds])))
    samples = {"training": (cohort, cohort.rows[trained]), "test": (testing, testing.rows[tested])}
    if plan.splitter is not None and np.array_equal(trained, tested):
        samples = {"training and test": samples["training"]}
    samples["excluded"] = cohort, find_excluded_rows(cohort)
    if plan.splitter is None:
        samples["excluded from test"] = testing, find_excluded_rows(testing)
    return samples
