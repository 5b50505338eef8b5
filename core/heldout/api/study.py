"""The stages of a study of one outcome: every setting is validated, and then all is fitted."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import pandas as pd

from heldout.analyses.contract import Analysis
from heldout.analyses.effects.analysis import Effects
from heldout.analyses.effects.exposure import MAX_LEVEL_COUNT
from heldout.analyses.effects.missing_values import select_known_outcomes
from heldout.analyses.effects.outcome_regression import OutcomeRegression
from heldout.analyses.leakage import Leakage
from heldout.analyses.optimism.analysis import Optimism
from heldout.analyses.output import AnalysisOutput
from heldout.analyses.participants.characteristics import (
    list_samples,
)
from heldout.analyses.run import Run
from heldout.analyses.runner import AnalysisRunner, measures_folds
from heldout.api.fit import add_declared_factors
from heldout.api.output import build_result, create_runner, describe_missing_data
from heldout.api.predictor_selection import PredictorSelection
from heldout.api.study_settings import StudySettings
from heldout.contracts.learner import Learner
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.class_labels import count_classes
from heldout.data.cohort import Cohort, read_cohort
from heldout.data.imputer_spec import is_multiple
from heldout.data.roles import to_names
from heldout.data.table import get_column, has_column
from heldout.data.validation import check_training_sample, explain_lost_rows
from heldout.errors import SettingsError
from heldout.execution.context import RunContext
from heldout.fitted.fit import Fit
from heldout.fitted.fit_learner import find_fitted_models
from heldout.fitted.missing_codes import apply_missing_codes
from heldout.fitted.unknown_levels import accept_unknown_levels
from heldout.guard.copies import group_copies
from heldout.messages import Failure, Note, report_failures
from heldout.outcomes import detect_outcome
from heldout.registry.descriptions import describe_plugin
from heldout.registry.resolution import Spec, resolve, resolve_all
from heldout.results.result import Result
from heldout.scoring.evaluator import Evaluator
from heldout.scoring.validation_plan import ValidationPlan
from heldout.training.held_out import predict_held_out
from heldout.training.trained import describe_uncertainty


def run_study(
    study: StudySettings,
    frame: pd.DataFrame,
    test: pd.DataFrame | None,
    context: RunContext,
    selection: PredictorSelection | None,
) -> Result:
    """Run a study whose column names are resolved. `selection` chose its `predictors`."""
    learners = resolve_all("learner", study.learners, detect_outcome(frame, study))
    named, study = to_names(study.predictors), add_declared_factors(study, learners)
    predictors = to_names(study.predictors)
    codes = [m.missing_codes for learner in learners for m in find_fitted_models(learner.plugin)]
    frame = apply_missing_codes(frame, codes)
    test = None if test is None else apply_missing_codes(test, codes)
    if study.unknown_levels == "average" and codes:
        specs = _adapt_fits(study.learners, frame if test is None else test)
        learners = resolve_all("learner", specs, detect_outcome(frame, study))
    study = _declare_exposure_factor(study, frame)
    # The effect's covariates also serve the scores' censoring model, but exclude no row from them.
    regressors = _list_regressors(study) if study.imputer is None else []
    roles = study._build_roles([*predictors, *regressors])
    auxiliary = set(regressors) - set(predictors)
    cohort = read_cohort(frame, roles, detect_outcome(frame, roles), auxiliary_predictors=auxiliary)
    cohort = cohort.reserve([name for name in predictors if name not in named])
    with explain_lost_rows(training := cohort.select(predictors)):
        check_training_sample(training.sample)
        plan = _plan_validation(study, training, test, learners)
    exposures = [name for name in to_names(study.exposure) if has_column(plan.testing.frame, name)]
    by = [*study.by, *exposures]
    run = _create_run(study, learners, cohort, plan, by, context)
    if selection is not None:
        run.output.notes[:0] = selection.list_notes()
        run.output.settings |= selection.build_settings()
    selected: list[Analysis] = [Leakage()]
    if study.optimism_resampler is not None:
        selected.append(Optimism(study.metrics, study.threshold))
    if study.exposure is not None:
        regression = _plan_outcome_regression(study, learners, cohort, context)
        selected.append(Effects(regression))
        listed = {stage.stage for stage in run.flow}
        missing = (stage for stage in regression.cohort.flow if stage.kind == "missing")
        run.flow = (*run.flow, *(stage for stage in missing if stage.stage not in listed))
    final_fit = study.final_fit or study.optimism_resampler is not None
    adds_defaults = run.is_development and study.analyses is None
    runner = create_runner(run, _list_analyses(study), by, final_fit, selected, adds_defaults)
    _predict_rows(runner, plan)
    cohorts = {"data": cohort} if test is None else {"data": cohort, "test": plan.testing}
    return build_result(
        runner, {k: table.compute_digest() for k, table in cohorts.items()}, final_fit
    )


def _adapt_fits(spec: Any, frame: pd.DataFrame) -> Any:
    """Return `spec`, with each `Fit` in it predicting every factor level of `frame`."""
    if isinstance(spec, Fit):
        models = {k: accept_unknown_levels(m, frame, "average") for k, m in spec.fitted.items()}
        return attrs.evolve(spec, fitted=models)
    if isinstance(spec, Mapping):
        return {key: _adapt_fits(value, frame) for key, value in spec.items()}
    if isinstance(spec, list | tuple):
        return [_adapt_fits(item, frame) for item in spec]
    return spec


def _create_run(
    study: StudySettings,
    learners: Sequence[LabelledPlugin[Learner]],
    cohort: Cohort,
    plan: ValidationPlan,
    by: Sequence[str],
    context: RunContext,
) -> Run:
    """Validate the learners and the scoring, and record the settings and notes."""
    training = cohort.select(to_names(study.predictors))
    if study.unknown_levels == "average":  # analyses apply what they fit to the test rows' codes
        x = attrs.evolve(training.sample.x, columns=plan.testing.sample.x.columns)
        training = attrs.evolve(training, sample=attrs.evolve(training.sample, x=x))
    guard_notes = plan.check_learners(learners)
    is_development = not plan.is_split and not all(learner.plugin.is_fixed for learner in learners)
    plan.impute_test_rows(by, study.seed)
    evaluator = Evaluator.create(
        test_set := plan.build_test_set(),
        context,
        by=by,
        metrics=study.metrics,
        resampler=None if is_development else study.resampler,
        threshold=study.threshold,
    )
    if is_development and len(evaluator.sample) < len(training.sample):
        raise SettingsError(
            "Some rows are those of a Fit among the `learners`, so they cannot serve both to "
            "develop a model and to validate that Fit. Remove them, or name a `splitter`."
        )
    settings = attrs.asdict(training.roles) | {
        "learners": list(map(describe_plugin, learners)),
        "splitter": describe_plugin(plan.splitter if plan.is_split else None),
        "is_split": plan.is_split,
        "has_training_baseline": plan.is_split or plan.baseline is not None,
        "uncertainty": study.uncertainty,
        "importance": study.importance,
        "learner_seed": context.learner_seed,
    }
    if test_set.stratified:
        settings["is_stratified"] = True
    if is_development:
        settings["development"] = "apparent" if plan.splitter is None else "cross-validated"
    notes = [describe_uncertainty(study.uncertainty), *plan.notes, *guard_notes]
    for name in cohort.sample.reserved:
        text = f"{name!r} is not among `predictors`, so only a learner whose group it is uses it."
        notes.append(Note("training", "caveat", text))
    if study.unknown_levels != "error":
        settings["unknown_levels"] = study.unknown_levels
    if cohort.sample.reserved:
        settings["reserved"] = list(cohort.sample.reserved)
    for learner in learners:
        if method := learner.plugin.describe_method(training.sample):
            notes.append(Note("training", "method", method, learner.label))
    notes += describe_missing_data(training, has_effects=study.exposure is not None)
    for note in () if plan.testing.frame is cohort.frame else describe_missing_data(plan.testing):
        notes.append(attrs.evolve(note, text=f"Test table: {note.text}"))
    return Run(
        evaluator=evaluator,
        testing=plan.testing,
        flow=plan.flow,
        samples=list_samples(training, plan),
        labels=[learner.label for learner in learners],
        output=AnalysisOutput(notes=notes, settings=settings),
        training=training,
        learners=learners,
        uncertainty=study.uncertainty,
        refit_resampler=study.optimism_resampler,
        is_development=is_development,
    )


def _predict_rows(runner: AnalysisRunner, plan: ValidationPlan) -> None:
    """Give the run each learner's predictions. Raises `PluginError` if every learner fails."""
    run, evaluator = runner.run, runner.run.evaluator
    if run.is_development and plan.splitter is None:
        held_out = run.predict_own_rows()
    else:
        held_out = predict_held_out(
            run.learners,
            plan.partition,
            run.uncertainty,
            evaluator.context,
            runner.list_fold_measures(),
            fold_pairs=evaluator.replicates is not None,
        )
    run.held_out = run.adopt_final_notes(held_out) if run.is_development else held_out
    failures = [value for value in run.held_out.values() if isinstance(value, Failure)]
    if len(failures) == len(run.learners):
        report_failures(failures, fatal=True)


def _list_analyses(study: StudySettings) -> list[Spec]:
    specs = study.analyses if isinstance(study.analyses, list | tuple) else [study.analyses]
    is_implied = study.importance and "importance" not in specs
    return [
        *filter(None, specs),
        *[{"name": "heldout:importance", "label": "importance"}] * is_implied,
    ]


def _declare_exposure_factor(study: StudySettings, frame: pd.DataFrame) -> StudySettings:
    """As a number, an exposure with more than two levels would get one slope for all of them."""
    if study.exposure is None or study.unexposed is None or study.exposure in study.categorical:
        return study
    if not 2 < len(count_classes(get_column(frame, study.exposure))) <= MAX_LEVEL_COUNT:
        return study
    return attrs.evolve(study, categorical=(*study.categorical, study.exposure))


def _list_regressors(study: StudySettings) -> list[str]:
    """Return the exposure and its covariates."""
    if study.exposure is None:
        return []
    covariates = to_names(study.predictors if study.adjust is None else study.adjust)
    return list(covariates if study.exposure in covariates else (study.exposure, *covariates))


def _plan_validation(
    study: StudySettings,
    cohort: Cohort,
    test: pd.DataFrame | None,
    learners: Sequence[LabelledPlugin[Learner]],
) -> ValidationPlan:
    outcome, plugins = cohort.sample.outcome, [learner.plugin for learner in learners]
    if test is not None:
        return ValidationPlan.from_test_table(cohort, test, plugins, study.unknown_levels)
    if study.splitter is None and all(plugin.is_fixed for plugin in plugins):
        models = [m for m in find_fitted_models(plugins) if m.schema.outcome.name == outcome.name]
        is_one_fit = len(models) == len(plugins) == 1
        return ValidationPlan.from_all_rows(cohort, models[0].baseline if is_one_fit else None)
    if study.splitter is None and study.optimism_resampler is not None:
        analyses = (
            resolve_all("analysis", specs, outcome) if (specs := _list_analyses(study)) else []
        )
        is_measured = any(measures_folds(analysis.plugin) for analysis in analyses)
        if not is_measured and all(plugin.is_regression or plugin.is_fixed for plugin in plugins):
            return ValidationPlan.from_all_rows(cohort)
        # A flexible model's predictions of its own rows would make every curve meaningless.
        plan = ValidationPlan.from_splitter(
            cohort, resolve("splitter", "heldout:kfold", outcome), study.seed
        )
        notes = ValidationPlan.from_all_rows(cohort).notes  # the splitter's are about intervals
        return attrs.evolve(plan, flow=cohort.flow, notes=notes, is_split=False)
    default = "heldout:holdout" if study.cluster is None else "heldout:kfold"
    splitter = resolve("splitter", study.splitter or default, outcome)
    return ValidationPlan.from_splitter(cohort, splitter, study.seed)


def _plan_outcome_regression(
    study: StudySettings,
    learners: Sequence[LabelledPlugin[Learner]],
    cohort: Cohort,
    context: RunContext,
) -> OutcomeRegression:
    assert study.exposure is not None
    regressors = _list_regressors(study)
    roles = study._build_roles([*regressors, *to_names(study.predictors)])
    if not is_multiple(study.imputer):
        roles = attrs.evolve(roles, imputer=None)
    named, outcome = (study.exposure, *(study.adjust or ())), cohort.sample.outcome
    reserved = [name for name in cohort.sample.reserved if name not in named]
    cohort = read_cohort(
        cohort.frame,
        roles,
        outcome,
        keep_missing_outcomes=True,
        auxiliary_predictors=set(roles.predictors) - set(regressors),
    ).reserve(reserved)
    if not is_multiple(study.imputer):
        cohort = cohort.select(regressors)
    with explain_lost_rows(cohort):
        check_training_sample(select_known_outcomes(cohort.sample))
    return OutcomeRegression.create(
        learners,
        group_copies(cohort)[0],
        context,
        exposure=study.exposure,
        exposed=study.exposed,
        unexposed=study.unexposed,
        population=study.population,
        estimands=study.estimands,
        estimators=study.estimators,
        propensity_learner=study.propensity_learner,
        refit_resampler=study.refit_resampler,
        by=study.by,
        regressors=regressors,
    )
