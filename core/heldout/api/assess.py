"""`assess` and `crossfit`: the report of one model on rows that it has not seen."""

from collections.abc import Sequence
from typing import Literal, Unpack

import attrs
import pandas as pd

from heldout.analyses.output import AnalysisOutput
from heldout.analyses.participants.characteristics import list_samples, list_test_samples
from heldout.analyses.run import Run
from heldout.api.fit import prepare_jobs
from heldout.api.output import describe_missing_data
from heldout.api.report_builder import ReportBuilder
from heldout.data.cells import read_labels
from heldout.data.cohort import Cohort
from heldout.data.features import Features
from heldout.data.imputer_spec import is_multiple
from heldout.data.roles import RoleKeywords, to_names
from heldout.data.table import Table, get_column, has_column, read_table
from heldout.errors import SettingsError
from heldout.execution.context import RunContext
from heldout.fitted.fit import Fit
from heldout.fitted.open_schema import list_new_labels
from heldout.fitted.outcome_model import AVERAGE_LEVEL, OutcomeModel
from heldout.fitted.unknown_levels import (
    UnknownLevels,
    accept_unknown_levels,
    describe_unknown_levels,
)
from heldout.guard.copies import group_copies, merge_units
from heldout.imputation.multiple import impute_cohort, list_tables
from heldout.messages import Failure, Note, report_failures
from heldout.registry.descriptions import describe_plugin
from heldout.registry.resolution import Spec, resolve, resolve_matching
from heldout.results.report import Report
from heldout.scoring.evaluator import Evaluator, Thresholds
from heldout.scoring.validation_plan import ValidationPlan
from heldout.splitting.partition import TestSet
from heldout.threads import allow_threads
from heldout.training.held_out import HeldOut, describe_fit, predict_held_out
from heldout.training.trained import Uncertainty, check_uncertainty

# For each use of rows: the argument that accepts them again, and the report's label if it does.
_REUSE_OPTIONS = {
    "fit": ("allow_in_sample", "in-sample"),
    "calibrate": ("allow_calibration_reuse", "calibration rows reused"),
}


def assess(
    fit: Fit,
    data: Table,
    *,
    by: str | Sequence[str] | None = None,
    uncertainty: Uncertainty | None = None,
    average_over: str | Sequence[str] | None = None,
    unknown_levels: UnknownLevels = "error",
    metrics: Spec | Sequence[Spec] | None = None,
    resampler: Spec | None = None,
    threshold: Thresholds = None,
    analyses: Spec | Sequence[Spec] | None = None,
    allow_in_sample: bool = False,
    allow_calibration_reuse: bool = False,
    ids_restart: bool | None = None,
    weights: str | Literal[False] | None = None,
    cluster: str | Literal[False] | None = None,
    strata: str | Literal[False] | None = None,
    censoring_learner: Spec | None = None,
    imputer: Spec | None = None,
    seed: int = 1,
    n_jobs: int = -1,
) -> Report:
    """Assess a fit on new rows: overall, by group, along covariates and in the tails.

    Args:
        fit: The result of `fit`, `define_fit` or `calibrate`.
        data: The new rows, with the outcome and the predictors.
        by: Columns whose groups each get rows in `marginal`, `conditional` and `tail`. They are
            also columns of `scores`.
        uncertainty: "total" averages over the coefficients' uncertainty; "conditional" does not.
            By default, `Fit.uncertainty`.
        average_over: As in `Fit.predict`. The tables still have the rows' own levels. If some are
            new to the fit, the levels are the default clusters.
        unknown_levels: As in `Fit.predict`. The report counts those rows.
        metrics: Further columns for `overall`.
        resampler: With one, such as "bootstrap", `metrics` and `subgroups` give 95% intervals.
        threshold: As in `Assessment`. It adds the net benefit to the scores.
        analyses: As in `Assessment`, for a fit of one outcome.
        allow_in_sample: Accept training rows, or other rows of the same people, and label the
            report.
        allow_calibration_reuse: Accept calibration rows, and label the report.
        ids_restart: Whether `data` numbers its people anew, so that an `id` which it shares with
            the fit's rows is another person. By default, as the fit's `ids_restart`.
        weights: The column of sampling weights, or False for none. By default the fit's, if `data`
            has it.
        cluster: The column of clusters, likewise.
        strata: The column of strata, likewise.
        censoring_learner: For a time to event, as in `Assessment`. By default the fit's.
        imputer: "multiple", as in `Assessment`, imputes `data` for any fit. By default, missing
            predictors are handled as the fit's were.
        seed: Fixes the resamples.
        n_jobs: The number of cores to use; -1 for all.

    Returns:
        The report.

    Raises:
        ReuseError: If the fit was trained or calibrated on these rows or people.
        DataError: If a column is absent, or holds a level that is new to the fit.

    Example:
        >>> import heldout
        >>> data = heldout.datasets.nhanes()
        >>> fit = heldout.fit("gaussian", data[:3000], outcome="bmi", predictors="age_yr")
        >>> heldout.assess(fit, data[3000:], by="gender").marginal["group"].tolist()
        ['F', 'M']
    """
    if not isinstance(fit, Fit):
        raise SettingsError(
            f"assess() takes the result of heldout.fit(); got {type(fit).__name__}. For a model "
            "fitted elsewhere, see heldout.define_fit(), fixed_rule() and evaluate()."
        )
    if imputer is not None and not is_multiple(imputer):
        raise SettingsError(
            f"In assess(), `imputer` can only be 'multiple'; got {imputer!r}. Any other imputer is "
            "part of a model, so give it to fit()."
        )
    if (averaged := to_names(average_over)) and analyses:
        raise SettingsError(
            f"`analyses` describe the fit at each level, so they cannot have {average_over=}."
        )
    context, uncertainty = RunContext.create(seed, n_jobs), fit._select_uncertainty(uncertainty)
    table = read_table(data, next(iter(fit.fitted)))
    frame = fit._read_table(table, next(iter(fit.fitted)))
    code_notes = [Note("data", "caveat", text) for text in fit._describe_missing_codes(table)]
    design = {"weights": weights, "cluster": cluster, "strata": strata}
    allowed = {"fit": allow_in_sample, "calibrate": allow_calibration_reuse}
    builder = ReportBuilder(list(fit.failures), to_names(by), len(fit.fitted), analyses)
    labels = dict[str, None]()
    frame, averaging_notes = _add_averaged_columns(frame, averaged)
    for model in fit.fitted.values():
        fitted = model.accept_any_level(frame, averaged)
        fitted = accept_unknown_levels(fitted, frame, unknown_levels)
        roles, notes = fitted.adapt_roles(
            frame, design, ids_restart=ids_restart, censoring_learner=censoring_learner
        )
        roles = roles if imputer is None else attrs.evolve(roles, imputer=imputer)
        notes += [*code_notes, *averaging_notes]
        cohort = fitted.schema.read_cohort(frame, roles, fitted.group_columns)
        for guard in fitted.select_guards():
            option, label = _REUSE_OPTIONS[guard.purpose]
            remedy = (
                f"Assess on other rows, use crossfit(), or pass {option}=True for a labelled "
                "training diagnostic."
            )
            check = guard.check(cohort, "data", remedy, allowed[guard.purpose])
            cohort = check.cohort
            notes.append(check.note)
            if check.is_reused:
                labels[label] = None
        if cluster is None:
            cohort, cluster_notes = _cluster_by_new_levels(cohort, model, averaged)
            notes += cluster_notes
        cohort, copy_notes = group_copies(cohort)
        x, name = cohort.sample.x, fitted.learner.label
        is_outside = fitted.find_outside(_assign_average_levels(x, averaged))
        test_set = TestSet.from_single_model(cohort, fitted.baseline, is_outside)
        imputations = impute_cohort(cohort, to_names(by), seed)
        evaluator = Evaluator.create(
            attrs.evolve(test_set, imputations=imputations),
            context,
            by=to_names(by),
            metrics=metrics,
            resampler=resampler,
            threshold=threshold,
        )
        if threshold is not None:
            benefit = resolve_matching(
                "metric", evaluator.outcome, lambda plugin: plugin.name == "net_benefit"
            )
            reported = {metric.label: metric for metric in (*evaluator.report_metrics, *benefit)}
            evaluator = attrs.evolve(evaluator, report_metrics=list(reported.values()))
        has_uncertainty = fitted.model.with_uncertainty() is not None
        fit_notes = describe_fit(name, fitted.list_notes(uncertainty), uncertainty, has_uncertainty)
        with allow_threads(context.worker_count):
            predictions = [
                fitted.predict_rows(
                    cohort.frame, cohort.rows, _assign_average_levels(table, averaged), uncertainty
                )
                for table in list_tables(x, imputations)
            ]
        held_out = HeldOut.from_imputed(predictions, fit_notes)
        notes += [*copy_notes, *cohort.describe_exclusions(), *describe_missing_data(cohort)]
        for text in describe_unknown_levels(fitted.averaged_columns, x):
            notes.append(Note("data", "caveat", text))
        settings = attrs.asdict(roles) | {"cluster": cohort.roles.cluster}
        settings |= {"uncertainty": uncertainty, "fit": _describe_fit(fitted)}
        is_adapted = averaged or fitted.averaged_columns
        run = Run(
            evaluator=evaluator,
            testing=cohort,
            flow=cohort.flow,
            samples=list_test_samples(cohort),
            labels=[name],
            output=AnalysisOutput(notes=notes, settings=settings),
            given_fits={
                name: attrs.evolve(fit, fitted={roles.outcome: fitted}) if is_adapted else fit
            },
        )
        builder.add(run, held_out)
    return builder.build(", ".join(labels))


def crossfit(
    learner: Spec,
    data: Table,
    *,
    outcome: str | Sequence[str],
    exclude: str | Sequence[str] | None = None,
    by: str | Sequence[str] | None = None,
    uncertainty: Uncertainty = "total",
    metrics: Spec | Sequence[Spec] | None = None,
    resampler: Spec | None = None,
    folds: int = 5,
    seed: int = 1,
    n_jobs: int = -1,
    **roles: Unpack[RoleKeywords],
) -> Report:
    """Assess a learner by cross-validation: each row is predicted by a model that did not see it.

    Args:
        learner: As in `fit`.
        data: As in `fit`.
        outcome: As in `fit`.
        exclude: As in `Assessment`.
        by: As in `assess`.
        uncertainty: As in `assess`.
        metrics: As in `assess`.
        resampler: As in `assess`.
        folds: The number of folds.
        seed: Fixes every random number.
        n_jobs: The number of cores to use; -1 for all.
        **roles: `predictors` and the other column roles of `Assessment`.

    Returns:
        The report that `assess` gives.

    Raises:
        DataError: If the table cannot be used.
        SettingsError: If a setting is invalid, or does not suit the data.
        PluginError: If the learner fails for every outcome.
    """
    check_uncertainty(uncertainty)
    context = RunContext.create(seed, n_jobs)
    jobs, failures, selection = prepare_jobs(learner, data, outcome, roles, exclude, metrics)
    builder = ReportBuilder(failures, to_names(by), len(to_names(outcome)))
    method = Note(
        "scoring", "caveat", f"Each row is predicted out of fold, in {folds}-fold cross-validation."
    )
    for name, (resolved, cohort) in jobs.items():
        splitter = resolve(
            "splitter", {"name": "heldout:kfold", "folds": folds}, cohort.sample.outcome
        )
        plan = ValidationPlan.from_splitter(cohort, splitter, seed)
        guard_notes = plan.check_learners([resolved])
        plan.impute_test_rows(to_names(by), seed)
        evaluator = Evaluator.create(
            plan.build_test_set(),
            context,
            by=to_names(by),
            metrics=metrics,
            resampler=resampler,
        )
        (held_out,) = predict_held_out(
            [resolved], plan.partition, uncertainty, context, fold_pairs=resampler is not None
        ).values()
        if isinstance(held_out, Failure):
            builder.failures.append(attrs.evolve(held_out, stage=f"{held_out.stage} of {name}"))
        else:
            notes = [
                *(selection.list_notes() if selection else ()),
                method,
                *plan.notes,
                *guard_notes,
                *cohort.describe_exclusions(),
                *describe_missing_data(cohort),
            ]
            settings = attrs.asdict(cohort.roles) | {
                "learners": [describe_plugin(resolved)],
                "splitter": describe_plugin(splitter),
                "uncertainty": uncertainty,
                **(selection.build_settings() if selection else {}),
            }
            run = Run(
                evaluator=evaluator,
                testing=plan.testing,
                flow=plan.flow,
                samples=list_samples(cohort, plan),
                labels=[resolved.label],
                output=AnalysisOutput(notes=notes, settings=settings),
            )
            builder.add(run, held_out)
    report_failures(builder.failures, fatal=not builder.parts)
    return builder.build()


def _add_averaged_columns(
    frame: pd.DataFrame, names: Sequence[str]
) -> tuple[pd.DataFrame, list[Note]]:
    """Return the frame with a constant for each of these columns that it lacks, and the notes."""
    absent = [name for name in names if not has_column(frame, name)]
    texts = [
        f"Every row is predicted by the population's curve, averaged over {name!r}."
        + " Without that column, only `id` can reveal a reused row." * (name in absent)
        for name in names
    ]
    notes = [Note("data", "caveat", text) for text in texts]
    return frame.assign(**dict.fromkeys(absent, "(unknown)")), notes


def _cluster_by_new_levels(
    cohort: Cohort, model: OutcomeModel, names: Sequence[str]
) -> tuple[Cohort, list[Note]]:
    """Cluster the rows by each of the averaged factors `names` that has a level new to `model`.

    The rows of a level share its effect, which the prediction omits. One level is the whole
    population assessed, and strata belong to a declared sampling design, so neither is clustered.
    """
    notes: list[Note] = []
    factors = {column.name: column for column in model.list_input_columns() if column.name in names}
    for name, factor in factors.items():
        series, sample = get_column(cohort.frame, name).iloc[cohort.rows], cohort.sample
        cluster = merge_units(sample.units, read_labels(series).values)
        if sample.strata is None and cluster.any() and list_new_labels(factor, series):
            roles = attrs.evolve(cohort.roles, cluster=name)
            cohort = attrs.evolve(cohort, roles=roles, sample=attrs.evolve(sample, cluster=cluster))
            text = (
                f"Tests and intervals are clustered by {name!r}, since the rows of a level share "
                "its effect. To test these particular levels, pass cluster=False."
            )
            notes.append(Note("data", "caveat", text))
    return cohort, notes


def _assign_average_levels(x: Features, names: Sequence[str]) -> Features:
    for column in x.columns:
        if column.name in names:
            x = x.assign(column.name, (column.levels or ()).index(AVERAGE_LEVEL))
    return x


def _describe_fit(fitted: OutcomeModel) -> dict[str, object]:
    return {"learner": fitted.learner.label, "calibrated": bool(fitted.calibrations)}
