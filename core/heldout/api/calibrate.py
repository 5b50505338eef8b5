"""`calibrate`: a fit corrected by its performance on some rows."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import attrs
import numpy as np
import pandas as pd

from heldout.api.calibration_groups import (
    accept_new_levels,
    describe_numeric_grouping,
    drop_fixed_cluster,
)
from heldout.api.update import add_predictors, update_model
from heldout.contracts.calibrator import IdentityCalibrator
from heldout.contracts.outcome_type import get_outcome_type
from heldout.contracts.scored import Scored
from heldout.data.class_labels import read_numbers
from heldout.data.cohort import Cohort
from heldout.data.features import Column
from heldout.data.imputer_spec import is_multiple
from heldout.data.roles import to_names
from heldout.data.sample import Sample, normalize_weights
from heldout.data.table import Table, get_column, has_column, read_table
from heldout.errors import DataError, SettingsError
from heldout.execution.seeds import derive_learner_seed
from heldout.execution.tasks import limit_threads
from heldout.fitted.calibration_map import CalibrationMap, describe_groups
from heldout.fitted.fit import Fit
from heldout.fitted.open_schema import list_labels, list_new_labels
from heldout.fitted.outcome_model import OutcomeModel
from heldout.fitted.unknown_levels import (
    UnknownLevels,
    accept_unknown_levels,
    describe_unknown_levels,
)
from heldout.fitted.updated_model import EarlierGuard
from heldout.guard.copies import group_copies
from heldout.guard.reuse import ReuseGuard
from heldout.imputation.multiple import impute_cohort
from heldout.outcomes.continuous.conformal import ConformalCalibrator
from heldout.outcomes.updating import list_update_methods
from heldout.progress import show_progress
from heldout.registry.resolution import Spec
from heldout.splitting.folds import make_inner_folds
from heldout.splitting.partition import Partition
from heldout.training.cross_fitting import FoldJob, Outputs, TestFold, cross_fit, train_distribution
from heldout.training.trained import UNCERTAINTY_SETTINGS, Trained, Uncertainty

_REUSE_REMEDY = "Calibrate on other rows, or on the whole training table, which is cross-fitted."
_CONFORMAL_REMEDY = (
    "The guarantee of method='conformal' needs rows that took no part in fitting or calibrating "
    "the model. Set some rows aside."
)
_REPEAT_REMEDY = (
    "A second calibration would count them twice. Use only the new rows, or calibrate the earlier "
    "fit once on all of them."
)
_UPDATE_REMEDY = "An updated model needs other rows. To use these, fit a new model to them."


def calibrate(
    fit: Fit,
    data: Table,
    by: str | None = None,
    method: Literal[
        "logistic", "intercept", "isotonic", "baseline", "cox", "conformal"
    ] = "logistic",
    *,
    add: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    unknown_levels: UnknownLevels = "error",
    ids_restart: bool | None = None,
    weights: str | Literal[False] | None = None,
    cluster: str | Literal[False] | None = None,
    strata: str | Literal[False] | None = None,
    censoring_learner: Spec | None = None,
    imputer: Spec | None = None,
) -> Fit:
    """Correct a fit's predictions by their performance on `data`.

    A continuous outcome's z-scores get a shift, a scale and a shape, each shrunk towards no change
    by how few people there are. For every kind of outcome, `Fit.notes` says what changed.

    Args:
        fit: The result of `fit`, `define_fit` or `calibrate`.
        data: Rows that the fit has not seen, or its whole training table, which is cross-fitted.
        by: A column whose groups are calibrated separately, such as a site. It may have new
            levels, and those that the fit knows and `data` lacks stay as they were. By default,
            an earlier `by` or a predictor of five levels or more, if its level is new in every row.
        method: For a binary outcome: "logistic" (intercept and slope), "intercept" or "isotonic".
            For a time to event, those correct the risks by the horizons. "baseline" instead
            estimates a Cox model's baseline hazard over all follow-up, and "cox" also its slope.
            For a continuous outcome, "intercept" only shifts the z-scores, until the mean error
            is 0. "conformal" gives quantiles a finite-sample guarantee of marginal coverage. It
            needs rows that the fit has not seen, and is the last calibration.
        add: The columns of new predictors. The outcome is regressed on them and on the fit's
            linear predictor, in rows that the fit has not seen.
        categorical: The columns of `add` that are factors although they hold numbers.
        unknown_levels: As in `Fit.predict`, for factors other than `by`. `Fit.notes` counts those
            rows. It is not for `add`, "baseline" or "cox".
        ids_restart: As in `assess`.
        weights: The column of sampling weights, or False for none. By default the fit's, which
            `data` must then have.
        cluster: As in `assess`.
        strata: As in `assess`.
        censoring_learner: As in `assess`.
        imputer: As in `assess`.

    Returns:
        A new fit.

    Raises:
        ReuseError: If `data` holds some of the training rows or people, but is not the training
            table; or, for a continuous outcome, rows of an earlier calibration with this `by`.
        DataError: If a group's rows do not determine a correction, or the fit's column of
            weights is absent.
        SettingsError: If `method` or `add` does not suit the outcome or the fit.
    """
    if not isinstance(fit, Fit):
        raise SettingsError(f"calibrate() takes a heldout.Fit; got {type(fit).__name__}.")
    if imputer is not None and not is_multiple(imputer):
        raise SettingsError(f"In calibrate(), `imputer` can only be 'multiple'; got {imputer!r}.")
    if method == "conformal" and imputer is not None:
        raise SettingsError(
            "method='conformal' must predict the rows as it will predict new ones, so it takes no "
            "`imputer`. Give the imputer to fit()."
        )
    table, calibrated = read_table(data, next(iter(fit.fitted))), {}
    frame = fit._read_table(table, next(iter(fit.fitted)))
    code_notes = fit._describe_missing_codes(table)
    design = {"weights": weights, "cluster": cluster, "strata": strata}
    _check_added_columns(frame, to_names(add))
    for name, original in fit.fitted.items():
        is_update = _check_method(original, method, by, to_names(add), to_names(categorical))
        if is_update and unknown_levels != "error":
            raise SettingsError(
                "With `add`, or with method='baseline' or 'cox', every row needs the fit's own "
                f"linear predictor; got {unknown_levels=}. Recode or drop rows with a new level."
            )
        if is_update:
            original = original.add_levels(frame)
            fitted, added = add_predictors(original, frame, to_names(add), to_names(categorical))
        else:
            fitted, grouping = accept_new_levels(original, frame, by)
        roles, notes = fitted.adapt_roles(
            frame, design, ids_restart=ids_restart, censoring_learner=censoring_learner
        )
        if weights is None and roles.weights != fitted.roles.weights:
            raise DataError(
                f"The fit has weights={fitted.roles.weights!r}, and `data` has no such column. "
                "Name the sampling weights of these rows with `weights`, or pass weights=False if "
                "they are a simple random sample of the population."
            )
        roles = roles if imputer is None else attrs.evolve(roles, imputer=imputer)
        if not is_update and method != "conformal":
            roles = drop_fixed_cluster(roles, frame, grouping)
        adapted = accept_unknown_levels(fitted, frame, unknown_levels)
        cohort = adapted.schema.read_cohort(frame, roles, fitted.group_columns)
        cohort, is_training_table, guard_notes = _guard_rows(fitted, cohort, method)
        texts = [*code_notes, *(note.text for note in notes), *guard_notes]
        texts += describe_unknown_levels(adapted.averaged_columns, cohort.sample.x)
        if not is_update:
            _guard_repeated_calibration(fitted, cohort, grouping)
            texts += describe_numeric_grouping(fitted, cohort, grouping)
        fitted = fitted.add_notes(f"in calibration, {text}" for text in texts)
        cohort = group_copies(cohort)[0]
        with show_progress("Calibrating"), limit_threads(fitted.learner.plugin.requires):
            if is_update:
                calibrated[name] = update_model(original, fitted, cohort, added, method)
                continue
            scored = _predict_held_out(adapted, cohort, is_training_table, method)
            calibration = _fit_calibration(cohort, scored, grouping, method)
        steps = fitted.calibrations
        calibrated[name] = attrs.evolve(
            fitted,
            calibrations=(*steps[:-1], *steps[-1].compose(calibration))
            if steps
            else (calibration,),
            guards=(*fitted.guards, ReuseGuard.from_cohort(cohort, "calibrate")),
        )
    # New predictors change the correlations of the z-scores.
    return attrs.evolve(fit, fitted=calibrated, reference=None if add else fit.reference)


def _check_added_columns(frame: pd.DataFrame, add: Sequence[str]) -> None:
    for name in add:
        if not has_column(frame, name) and re.search(r"\w\(|[*^:/+<>]", name):
            raise SettingsError(
                f"`add` takes column names, and `data` has no column {name!r}. For a "
                "transformation or an interaction, derive a column first, in this table and in "
                "every table that the new fit predicts."
            )


def _check_method(
    fitted: OutcomeModel,
    method: str,
    by: str | None,
    add: Sequence[str],
    categorical: Sequence[str],
) -> bool:
    """Validate the options. Returns whether they fit a new regression, and not a calibrator."""
    outcome = get_outcome_type(fitted.schema.outcome)
    update_methods = list_update_methods(outcome)
    if method not in (methods := (*outcome.calibration_methods, *update_methods)):
        raise SettingsError(
            f"For the {outcome.kind} outcome {outcome.name!r}, `method` must be "
            f"{' or '.join(map(repr, methods))}; got {method!r}."
        )
    calibrators = (c for step in fitted.calibrations for c in step.calibrators["total"])
    if any(isinstance(calibrator, ConformalCalibrator) for calibrator in calibrators):
        raise SettingsError(
            "The fit has conformal limits, whose guarantee a further calibration would void. "
            "Calibrate the fit from which it was made, and use method='conformal' last."
        )
    if categorical and not add:
        raise SettingsError("`categorical` is for the predictors in `add`; got no `add`.")
    if add and method not in ("logistic", "cox"):
        raise SettingsError(f"`add` also estimates the slope, so it cannot have {method=}.")
    is_update = bool(add) or method in update_methods
    if is_update and by is not None:
        raise SettingsError(
            f"With `add`, or with method='baseline' or 'cox', one model is fitted to all the rows; "
            f"got {by=}. List that column in `add`, or use one group's rows."
        )
    return is_update


def _guard_rows(
    fitted: OutcomeModel, cohort: Cohort, method: str
) -> tuple[Cohort, bool, list[str]]:
    """Return the accepted rows, whether they are the training table, and any exclusion's note."""
    if method == "conformal":  # even a fixed rule has learned its spread from its training rows
        notes = []
        for used in fitted.guards:
            check = used.check(cohort, "data", _CONFORMAL_REMEDY)
            notes += [check.note.text] * (len(check.cohort.rows) < len(cohort.rows))
            cohort = check.cohort
        return cohort, False, notes
    guard = next((g for g in fitted.select_guards() if g.purpose == "fit"), None)
    if guard is None:
        return cohort, False, []
    is_earlier = isinstance(guard, EarlierGuard)
    if not is_earlier and guard.is_same_table(cohort):
        return cohort, True, []
    check = guard.check(cohort, "data", _UPDATE_REMEDY if is_earlier else _REUSE_REMEDY)
    return check.cohort, False, [check.note.text] * (len(check.cohort.rows) < len(cohort.rows))


def _guard_repeated_calibration(
    fitted: OutcomeModel, cohort: Cohort, grouping: Column | None
) -> None:
    """A continuous outcome's correction is shrunk, and each repeat would undo more of that."""
    names = [step.by and step.by.name for step in fitted.calibrations]
    if fitted.has_centiles and (grouping and grouping.name) in names:
        for guard in fitted.guards:
            if guard.purpose == "calibrate":
                guard.check(cohort, "data", _REPEAT_REMEDY)


def _restore_training_weights(fitted: OutcomeModel, cohort: Cohort) -> Sample:
    """Return the training table as the fit weighted it, so that the folds' models resemble it."""
    sample, name = cohort.sample, fitted.roles.weights
    if name is None:
        return attrs.evolve(sample, weights=None)
    if name == cohort.roles.weights:
        return sample
    weights = read_numbers(get_column(cohort.frame, name))[cohort.rows]
    return attrs.evolve(sample, weights=normalize_weights(weights, sample.counts))


def _predict_held_out(
    fitted: OutcomeModel, cohort: Cohort, is_training_table: bool, method: str
) -> dict[Uncertainty, Scored]:
    """Predict the rows under each setting, with models that were not trained on them."""
    sample = cohort.sample
    if is_training_table:
        seed = derive_learner_seed(fitted.seed)
        training = _restore_training_weights(fitted, cohort)
        partition = Partition(training, training, make_inner_folds(training, seed))
        partition = partition.impute_test_rows((), seed)
        job = FoldJob(
            fitted.learner, partial(_predict_settings, fitted, cohort), train_distribution
        )
        (predictions,) = cross_fit(job, partition, seed).outputs
        fold = partition.describe_repeat(range(len(partition.folds))).fold
    else:
        fitted.check_levels(sample.x)
        # Multiple imputation uses the outcome, which a new row's limits cannot.
        imputations = None if method == "conformal" else impute_cohort(cohort, (), fitted.seed)
        test = TestFold(sample, np.arange(len(sample)), imputations)
        predictions = _predict_settings(fitted, cohort, fitted.model, test)
        fold = None
    return {s: Scored.from_sample(sample, predictions[s], fold) for s in UNCERTAINTY_SETTINGS}


def _predict_settings(
    fitted: OutcomeModel, cohort: Cohort, model: Trained, test: TestFold
) -> Outputs:
    x = test.sample.x if test.imputations is None else test.imputations.interleave()
    return {
        setting: fitted.predict_with(model, cohort.frame, cohort.rows[test.indices], x, setting)
        for setting in UNCERTAINTY_SETTINGS
    }


def _fit_calibration(
    cohort: Cohort,
    scored: Mapping[Uncertainty, Scored],
    known: Column | None,
    method: str,
) -> CalibrationMap:
    """The `known` levels that have no rows stay uncalibrated, or get infinite limits."""
    grouping, groups = None, np.zeros(len(cohort.rows))
    if known is not None:
        series = get_column(cohort.frame, known.name).iloc[cohort.rows]
        if not (labels := list(list_labels(series))):
            raise DataError(f"Column {known.name!r} is missing in every row.")
        new = list_new_labels(known, series) if known.levels else labels
        grouping = Column(known.name, (*(known.levels or ()), *new))
        groups = grouping.encode(series)
    fit_calibrator = get_outcome_type(cohort.sample.outcome).fit_calibrator
    absent = (
        ConformalCalibrator.create_unbounded() if method == "conformal" else IdentityCalibrator()
    )
    calibrators = {
        setting: tuple(
            fit_calibrator(rows.take(np.flatnonzero(groups == code)), method, description)
            if (groups == code).any()
            else absent
            for code, description in enumerate(describe_groups(grouping))
        )
        for setting, rows in scored.items()
    }
    units, codes = cohort.sample.units, range(len(calibrators["total"]))
    unit_counts = tuple(len(np.unique(units[groups == code])) for code in codes)
    return CalibrationMap(grouping, calibrators, unit_counts)
