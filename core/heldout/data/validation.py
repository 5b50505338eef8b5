"""Checks of a training sample for outcome leakage, identifier columns and size limits."""

import contextlib
from collections.abc import Iterator

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.data.cohort import Cohort, describe_missing_columns
from heldout.data.features import Column, Features
from heldout.data.imputer_spec import MultipleImputer
from heldout.data.sample import Sample
from heldout.errors import DataError, SettingsError, format_count, format_list

_MAX_LEVEL_COUNT = 5_000
_MIN_COMPARED_ROWS = 20
_SCREENED_ROW_COUNT = 1000  # these rows suffice to show that most predictors are no copy
_MAX_DESIGN_CELL_COUNT = 2_000_000_000
_MAX_INDICATOR_CELL_COUNT = 200_000_000  # 1.6 GB that the input table does not account for
_MIN_IDENTIFIER_ROW_COUNT = 20
# With fewer donors than both of these, matching gives biased estimates with narrow intervals.
_MIN_DONOR_COUNT, _MIN_DONOR_SHARE = 30, 0.15


def check_training_sample(sample: Sample) -> None:
    """Raise `DataError` for a constant outcome, an invalid predictor or an oversized design."""
    if sample.outcome.is_constant(sample):
        raise DataError(
            f"The outcome {sample.outcome.name!r} is the same in all {len(sample):,} analysed "
            "rows. Fitting requires at least two distinct values."
        )
    if isinstance(sample.imputer, MultipleImputer):
        check_observed(sample.x, "the analysed rows")
    elif sample.reserved:  # such a factor gets no indicator columns, so it may have many levels
        names = [name for name in sample.x.names if name not in sample.reserved]
        sample = attrs.evolve(sample, x=sample.x.select(names))
    for column, values in zip(sample.x.columns, sample.x.values.T, strict=True):
        y = sample.y
        if (is_missing := np.isnan(values)).any():  # possible with an imputer
            values, y = values[~is_missing], y[~is_missing]
            if len(y) < _MIN_COMPARED_ROWS or np.ptp(y) == 0:
                continue
        if column.levels is not None:
            _check_levels(column, values)
        if _is_outcome_copy(column, values, y):
            raise DataError(
                f"The predictor {column.name!r} is a copy of the outcome {sample.outcome.name!r}. "
                f"Remove {column.name!r} from `predictors`, or list it in `exclude`."
            )
    if len(sample) * len(sample.x.terms) > _MAX_DESIGN_CELL_COUNT:
        raise DataError(
            f"The design matrix would have {len(sample):,} rows and {len(sample.x.terms):,} "
            f"columns; the limit is {_MAX_DESIGN_CELL_COUNT:,} cells. Use fewer predictors."
        )
    factors = [column for column in sample.x.columns if column.levels is not None]
    indicator_count = sum(len(column.terms) for column in factors)
    if len(sample) * indicator_count > _MAX_INDICATOR_CELL_COUNT:
        largest = max(factors, key=lambda column: len(column.terms))
        raise DataError(
            f"The factors would need {indicator_count:,} indicator columns of {len(sample):,} "
            f"rows; the limit is {_MAX_INDICATOR_CELL_COUNT:,} cells. Merge rare levels of "
            f"{largest.name!r}."
        )


def has_few_donors(values: Array) -> bool:
    """Return whether a predictor has too few values for multiple imputation."""
    return bool((~np.isnan(values)).sum() < min(_MIN_DONOR_COUNT, _MIN_DONOR_SHARE * len(values)))


def check_observed(x: Features, subject: str) -> None:
    """Raise `DataError` if a predictor has too few values from which to impute the others."""
    counts = (~np.isnan(x.values)).sum(axis=0)
    scarce = [j for j, values in enumerate(x.values.T) if has_few_donors(values)]
    if listed := format_list(f"{x.names[j]!r} has {counts[j] or 'none'}" for j in scarce):
        raise DataError(
            f"Multiple imputation learns from {subject} alone ({format_count(len(x))}), in which "
            f"too few values are observed: {listed}. Fit a model without that column, or with "
            "imputer='iterative', which fills new rows from the training rows. To score an "
            "existing fit as it predicts these rows, pass its predict_table() to evaluate()."
        )


@contextlib.contextmanager
def explain_lost_rows(cohort: Cohort) -> Iterator[None]:
    """If missing predictors excluded most rows, or much of a class, add that to an error."""
    try:
        yield
    except (DataError, SettingsError) as error:
        if cohort.incomplete_row_count <= len(cohort.sample):
            if not (cohort.class_gaps and cohort.incomplete_row_count):
                raise
            raise type(error)(f"{cohort.class_gaps} {error}") from error
        advice = describe_missing_columns(cohort.schema.encode_features(cohort.frame))
        raise type(error)(f"{cohort.class_gaps} {error}{advice}".lstrip()) from error


def _check_levels(column: Column, values: Array) -> None:
    level_count = np.count_nonzero(np.bincount(values.astype(np.intp)))
    if len(values) >= _MIN_IDENTIFIER_ROW_COUNT and level_count > len(values) / 2:
        raise DataError(
            f"The predictor {column.name!r} has {level_count:,} levels in {len(values):,} rows, "
            "which suggests an identifier or a date. Remove the column from `predictors` (pass an "
            "identifier as `id`), or convert the column to a number."
        )
    if level_count > _MAX_LEVEL_COUNT:
        raise DataError(
            f"The predictor {column.name!r} has {level_count:,} levels; the limit is "
            f"{_MAX_LEVEL_COUNT:,}. Merge rare levels."
        )


def _is_outcome_copy(column: Column, values: Array, y: Array) -> bool:
    """Return whether the predictor is a relabelling or an affine function of the outcome."""
    first = slice(_SCREENED_ROW_COUNT)
    is_screened = len(y) > _SCREENED_ROW_COUNT and np.ptp(y[first]) > 0
    if is_screened and not _is_outcome_copy(column, values[first], y[first]):
        return False
    if np.ptp(values) == 0 or np.ptp(y) == 0:
        return False
    if column.levels is None:
        return bool(abs(np.corrcoef(values, y)[0, 1]) > 1 - 1e-12)
    codes = values.astype(np.intp)
    outcome_by_level = np.zeros(len(column.levels))
    outcome_by_level[codes] = y
    return bool((outcome_by_level[codes] == y).all()) and len(np.unique(y)) == len(np.unique(codes))
