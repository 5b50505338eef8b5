"""Predictions as a table, in which an invalid row gets NaN and a note."""

import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy

from heldout.arrays import Array, Index
from heldout.contracts.outcome_type import get_outcome_type
from heldout.data.cells import factorize_cells, find_nested_cells
from heldout.data.features import Column, Features
from heldout.data.table import get_column, has_column
from heldout.distributions.discrete import find_impossible_counts
from heldout.distributions.predictive import Distribution
from heldout.errors import HeldoutError, SettingsError, describe_error
from heldout.fitted.limits import compute_row_limits
from heldout.fitted.missing_codes import find_coded_cells
from heldout.fitted.outcome_model import OutcomeModel
from heldout.fitted.unknown_levels import (
    describe_unknown_levels,
    find_unknown_rows,
    warn_of_unknown_levels,
)
from heldout.labels import find_boolean_synonym, to_label
from heldout.messages import join_notes
from heldout.training.trained import Uncertainty

# More failures than this indicate a fault of the whole column or model, which is raised.
_MAX_FAILURE_COUNT = 1000
_MIN_PLAUSIBLE_RISK = 1e-9
_SATURATION_NOTE = (
    "the risk rounds to 0 or 1: check that the coefficients are the logarithms of the odds or "
    "hazard ratios, the intercept or `centre`, and the predictors' units"
)
# An `id` column with the name of another column of `predict_table` or `scores` is renamed "id".
_RESERVED_NAMES = (
    *("row", "outcome", "observed", "predicted", "support", "note", "z", "centile", "label"),
    *("median", "mean", "residual", "time", "status", "horizon", "lower", "upper"),
)


def parse_quantiles(quantiles: float | Iterable[float]) -> dict[str, float]:
    """Map each quantile's column name to its probability."""
    values = list(quantiles) if isinstance(quantiles, Iterable) else [quantiles]
    if not all(isinstance(q, numbers.Real) and 0 < q < 1 for q in values):
        raise SettingsError(
            "`quantiles` must be probabilities between 0 and 1, as 0.97 is for the 97th centile; "
            f"got {quantiles!r}."
        )
    return {f"q{q:.12g}": float(q) for q in values}


def build_prediction_table(
    fitted: OutcomeModel,
    frame: pd.DataFrame,
    quantiles: dict[str, float],
    uncertainty: Uncertainty,
    interval: float | None,
) -> pd.DataFrame:
    """Return one outcome's rows of `Fit.predict_table`."""
    outcome, reader = get_outcome_type(fitted.schema.outcome), _CellReader(frame)
    encoded: dict[str, tuple[Column, Array]] = {}
    for column in fitted.list_input_columns():
        encoded.setdefault(column.name, (column, reader.encode_column(column)))
    values = np.reshape([cells for _, cells in encoded.values()], (len(encoded), len(frame)))
    inputs = Features(tuple(column for column, _ in encoded.values()), values.T)
    x, is_valid = inputs.select([column.name for column in fitted.schema.columns]), reader.is_valid
    for column, cells in encoded.values():
        is_handled = fitted.model.imputer is not None and column.name not in fitted.group_columns
        if column.name in fitted.missing_codes:
            coded = find_coded_cells(frame, column.name)
            for code, rows in coded.groupby(coded, observed=True).groups.items():
                text = f"{column.name} is missing (code {to_label(code)})"
                reader.add_note(rows, column.name, text)
        reader.add_note(np.flatnonzero(np.isnan(cells)), column.name, f"{column.name} is missing")
        if not is_handled:
            is_valid = is_valid & ~np.isnan(cells)

    def predict_rows(rows: Index) -> Distribution:
        return fitted.predict(inputs.take(rows).frame(), uncertainty)

    prediction, errors = _isolate_failures(predict_rows, np.flatnonzero(is_valid))
    for row, message in errors.items():
        reader.add_note([row], outcome.name, message)
        is_valid[row] = False
    for known in fitted.averaged_columns:
        text = f"{known.name} is not a level of the fit, so the prediction is averaged over those"
        reader.add_note(np.flatnonzero(find_unknown_rows(known, x) & is_valid), known.name, text)
    for name, is_new in fitted.find_new_levels(x).items():
        reader.add_note(np.flatnonzero(is_new & is_valid), name, f"{name} is new to the fit")
    warn_of_unknown_levels(describe_unknown_levels(fitted.averaged_columns, x))
    table = pd.DataFrame(outcome.tabulate_prediction(prediction, quantiles))
    if outcome.has_classes and not fitted.has_training_range:  # `support` cannot flag these rows
        is_saturated = np.minimum(prediction.mean, 1 - prediction.mean) < _MIN_PLAUSIBLE_RISK
        reader.add_note(np.flatnonzero(is_valid)[is_saturated], outcome.name, _SATURATION_NOTE)
    if interval is not None:
        limits, reason = compute_row_limits(fitted, x.take(is_valid), interval)
        reader.add_note(np.flatnonzero(is_valid)[np.isnan(limits).any(axis=(0, 2))], "", reason)
        table = table.assign(**_name_limits(limits, outcome.horizons))
    if outcome.has_centiles and has_column(frame, outcome.name):
        y = reader.encode_column(Column(outcome.name), is_required=False)[is_valid]
        is_impossible, indices = find_impossible_counts(prediction, y), np.flatnonzero(is_valid)
        for row, value in zip(indices[is_impossible], y[is_impossible], strict=True):
            text = f"{outcome.name} is {value:g}, which is not a count"
            reader.add_note([row], outcome.name, text)
        table["z"] = prediction.z(np.where(is_impossible, np.nan, y))
        table["centile"] = scipy.special.ndtr(table["z"])
    table = table.set_axis(np.flatnonzero(is_valid)).reindex(frame.index)
    is_outside = fitted.find_outside(x)
    support = np.where(is_valid, 2 if is_outside is None else is_outside, 2)
    leading = {
        "row": frame.index,
        **read_identifiers(frame, fitted.roles.id, slice(None)),
        "outcome": outcome.name,
        "predicted": table.pop("predicted"),
        "support": pd.Categorical.from_codes(support, pd.Index(["inside", "outside", "unknown"])),
        "note": reader.list_notes(),
    }
    return pd.concat([pd.DataFrame(leading), table], axis="columns")


def _name_limits(limits: Array, horizons: Sequence[float]) -> dict[str, Array]:
    """`lower` and `upper` go with `predicted`, and the others with `risk_<horizon>`."""
    suffixes = {"": 0} | {f"_{h}": j for j, h in enumerate(horizons) if len(horizons) > 1}
    return {
        side + suffix: values[:, j]
        for suffix, j in suffixes.items()
        for side, values in zip(("lower", "upper"), limits, strict=True)
    }


def read_identifiers(frame: pd.DataFrame, name: str | None, rows: Index | slice) -> dict[str, Any]:
    """Return these rows of the `id` column under its own name, or nothing if there is none."""
    if name is None or not has_column(frame, name):
        return {}
    identifiers = get_column(frame, name, allow_ambiguous=True).array[rows]
    return {"id" if name in _RESERVED_NAMES else name: identifiers}


class _CellReader:
    """Encodes columns, and records a note for each cell that cannot be encoded."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self._notes: dict[int, dict[str, str]] = {}
        self.is_valid = np.ones(len(frame), dtype=bool)

    def encode_column(self, column: Column, *, is_required: bool = True) -> Array:
        """Return the encoded values, NaN where a cell is missing or invalid."""
        # An ambiguous label is either one of the levels, or noted as an unknown one.
        series = get_column(self._frame, column.name, allow_ambiguous=column.levels is not None)
        if (is_nested := find_nested_cells(series)).any():  # as text, each is one invalid cell
            series = series.mask(is_nested, series.map(repr))
        codes = factorize_cells(series)[0]
        distinct, first_rows = np.unique(codes, return_index=True)
        errors = _isolate_failures(
            lambda rows: column.encode(series.iloc[rows]), first_rows[distinct >= 0]
        )[1]
        for row in errors:
            problem = "a finite number" if column.levels is None else "a level of the fit"
            text = f"{column.name} is {str(series.iloc[row])!r}, which is not {problem}"
            self.add_note(np.flatnonzero(codes == codes[row]), column.name, text)
        is_invalid = np.isin(codes, codes[list(errors)])
        # Beside a 2, a 1 may mean no.
        is_other_coding = isinstance(find_boolean_synonym(column.levels or (), 1), str) and any(
            not isinstance(to_label(series.iloc[row]), str) for row in errors
        )
        if is_required and (is_invalid.all() or is_other_coding) and len(series) > 1:
            column.encode(series)  # raises: the column is miscoded, not one row
        self.is_valid = self.is_valid & ~is_invalid
        values = np.full(len(series), np.nan)
        values[~is_invalid] = column.encode(series[~is_invalid])
        return values

    def add_note(self, rows: Iterable[int], name: str, text: str) -> None:
        """Record `text` for each of `rows` that has no note on the column `name` yet."""
        for row in rows:
            self._notes.setdefault(row, {}).setdefault(name, text)

    def list_notes(self) -> list[str]:
        notes = [""] * len(self._frame)
        for row, texts in self._notes.items():
            notes[row] = join_notes(*texts.values())
        return notes


def _isolate_failures[T](function: Callable[[Index], T], rows: Index) -> tuple[T, dict[int, str]]:
    """Return `function` of the rows that it accepts, and each other row's error, by bisection."""
    try:
        return function(rows), {}
    except HeldoutError as error:
        if len(rows) == 0:
            raise
        errors: dict[int, str] = {}
        pending = [rows]
        while pending:
            subset = pending.pop()
            try:
                function(subset)
            except HeldoutError as subset_error:
                if len(subset) > 1:
                    pending += np.array_split(subset, 2)
                else:
                    errors[int(subset[0])] = describe_error(subset_error)
            if len(errors) > _MAX_FAILURE_COUNT:
                raise error from None
    return function(rows[~np.isin(rows, list(errors))]), errors
