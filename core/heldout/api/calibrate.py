"""`calibrate`: a fit corrected by its performance on some rows."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

import attrs
import numpy as np
import pandas as pd

from heldout.contracts.calibrator import IdentityCalibrator
from heldout.contracts.outcome_type import get_outcome_type
from heldout.contracts.scored import Scored
from heldout.data.class_labels import read_numbers
from heldout.data.cohort import Cohort
from heldout.data.features import Column, read_column
from heldout.data.sample import Sample, normalize_weights
from heldout.data.table import ColumnNames, Table, get_column, read_table
from heldout.errors import DataError, SettingsError
from heldout.execution.seeds import derive_learner_seed
from heldout.execution.tasks import limit_threads
from heldout.fitted.calibration_map import CalibrationMap, describe_groups
from heldout.fitted.fit import Fit
from heldout.fitted.outcome_model import OutcomeModel
from heldout.guard.copies import group_copies
from heldout.guard.reuse import ReuseGuard
from heldout.imputation.multiple import impute_cohort
from heldout.labels import Label
from heldout.registry.resolution import Spec
from heldout.splitting.folds import make_inner_folds
from heldout.splitting.partition import Partition
from heldout.training.cross_fitting import FoldJob, Outputs, TestFold, cross_fit, train_distribution
from heldout.training.trained import UNCERTAINTY_SETTINGS, Trained, Uncertainty

_MIN_SITE_LEVELS = 5
_REUSE_REMEDY = "Calibrate on other rows, or on the whole training table, which is cross-fitted."


def calibrate(
    fit: Fit,
    data: Table,
    by: str | None = None,
    method: Literal["logistic", "intercept", "isotonic"] = "logistic",
    *,
    ids_restart: bool | None = None,
    weights: str | Literal[False] | None = None,
    cluster: str | Literal[False] | None = None,
    strata: str | Literal[False] | None = None,
    censoring_learner: Spec | None = None,
) -> Fit:
    """Correct a fit's predictions by their performance on `data`.

    A continuous outcome's z-scores get a shift, a scale and a shape, each shrunk towards no change
    by how few rows there are. For every kind of outcome, `Fit.notes` says what changed.

    Args:
        fit: The result of `fit` or `calibrate`.
        data: Rows that the fit has not seen, or its whole training table, which is cross-fitted.
        by: A column whose groups are calibrated separately, such as a site. If it is a
            predictor, it may have new levels. By default, a predictor of five levels or more
            whose level is new in every row.
        method: For a binary outcome: "logistic" (intercept and slope), "intercept" or "isotonic".
        ids_restart: As in `assess`.
        weights: The column of sampling weights, or False for none. By default the fit's, which
            `data` must then have.
        cluster: As in `assess`.
        strata: As in `assess`.
        censoring_learner: As in `assess`.

    Returns:
        A new fit.

    Raises:
        ReuseError: If `data` holds some of the training rows or people, but is not the training
            table.
        DataError: If a group's rows do not determine a correction, or the fit's column of
            weights is absent.
        SettingsError: If `method` does not suit the outcome.
    """
    table, calibrated = read_table(data, next(iter(fit.fitted))), {}
    frame = fit._read_table(table, next(iter(fit.fitted)))
    code_notes = fit._describe_missing_codes(table)
    design = {"weights": weights, "cluster": cluster, "strata": strata}
    for name, original in fit.fitted.items():
        outcome = get_outcome_type(original.schema.outcome)
        if method not in outcome.calibration_methods:
            raise SettingsError(
                f"For the {outcome.kind} outcome {name!r}, `method` must be "
                f"{' or '.join(map(repr, outcome.calibration_methods))}; got {method!r}."
            )
        fitted, grouping, known_levels = _accept_new_levels(original, frame, by)
        roles, notes = fitted.adapt_roles(
            frame, design, ids_restart=ids_restart, censoring_learner=censoring_learner
        )
        if weights is None and roles.weights != fitted.roles.weights:
            raise DataError(
                f"The fit has weights={fitted.roles.weights!r}, and `data` has no such column. "
                "Name the sampling weights of these rows with `weights`, or pass weights=False if "
                "they are a simple random sample of the population."
            )
        texts = [*code_notes, *(note.text for note in notes)]
        cohort = fitted.schema.read_cohort(frame, roles, fitted.group_columns)
        guard = next((g for g in fitted.select_guards() if g.purpose == "fit"), None)
        is_training_table = guard is not None and guard.is_same_table(cohort)
        if guard is not None and not is_training_table:
            check = guard.check(cohort, "data", _REUSE_REMEDY)
            if len(check.cohort.rows) < len(cohort.rows):
                texts.append(check.note.text)
            cohort = check.cohort
        fitted = fitted.add_notes(f"in calibration, {text}" for text in texts)
        cohort = group_copies(cohort)[0]
        with limit_threads(fitted.learner.plugin.requires):
            scored = _predict_held_out(fitted, cohort, is_training_table)
            calibration = _fit_calibration(cohort, scored, grouping, known_levels, method)
        calibrated[name] = attrs.evolve(
            fitted,
            calibrations=(*fitted.calibrations, calibration),
            guards=(*fitted.guards, ReuseGuard.from_cohort(cohort, "calibrate")),
        )
    return attrs.evolve(fit, fitted=calibrated)


def _accept_new_levels(
    fitted: OutcomeModel, frame: pd.DataFrame, by: str | None
) -> tuple[OutcomeModel, str | None, Sequence[Label]]:
    """Return the model, the grouping column and, if that has new levels, its earlier levels."""
    names = ColumnNames(frame)
    predictors = names.resolve_all(fitted.roles.predictors)
    for name in predictors if by is None else [names.resolve(by)]:
        if (factor := fitted.get_factor(name)) is None:
            continue
        series, levels = get_column(frame, name), factor.levels or ()
        labels = _list_labels(series)
        new = [
            label for label, row in labels.items() if not _is_known(factor, series[row : row + 1])
        ]
        # With few levels, new labels in every row are more likely a different coding.
        is_new_site = len(new) == len(labels) and len(levels) >= _MIN_SITE_LEVELS
        if new and (by is not None or is_new_site):
            return fitted.accept_levels(name, new), name, levels
    return fitted, by, ()


def _list_labels(series: pd.Series[Any]) -> dict[Label, int]:
    """Map each label of a factor to the index of its first row."""
    column, values = read_column(series, categorical=True)
    codes, rows = np.unique(values, return_index=True)
    return {column.get_label(c): row for c, row in zip(codes, rows, strict=True) if not np.isnan(c)}


def _is_known(factor: Column, cells: pd.Series[Any]) -> bool:
    try:
        factor.encode(cells)
    except DataError:
        return False
    return True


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
    fitted: OutcomeModel, cohort: Cohort, is_training_table: bool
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
        test = TestFold(sample, np.arange(len(sample)), impute_cohort(cohort, (), fitted.seed))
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
    by: str | None,
    known_levels: Sequence[Label],
    method: str,
) -> CalibrationMap:
    """Those `known_levels` of `by` that have no rows stay uncalibrated."""
    grouping, groups = None, np.zeros(len(cohort.rows))
    if by is not None:
        series = get_column(cohort.frame, by).iloc[cohort.rows]
        labels = list(_list_labels(series))
        if known_levels:
            factor = cohort.sample.x.select([by])
            codes = np.unique(factor.values[~np.isnan(factor.values)])
            labels = [*known_levels, *map(factor.columns[0].get_label, codes)]
        if not labels:
            raise DataError(f"Column {by!r} is missing in every row.")
        grouping = Column(by, tuple(dict.fromkeys(labels)))
        groups = grouping.encode(series)
    fit_calibrator = get_outcome_type(cohort.sample.outcome).fit_calibrator
    calibrators = {
        setting: tuple(
            fit_calibrator(rows.take(np.flatnonzero(groups == code)), method, description)
            if (groups == code).any()
            else IdentityCalibrator()
            for code, description in enumerate(describe_groups(grouping))
        )
        for setting, rows in scored.items()
    }
    return CalibrationMap(grouping, calibrators)
