"""`unknown_levels`: factor levels of a new table that no training row has."""

from collections.abc import Iterable, Sequence
from typing import Literal

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Mask
from heldout.data.cells import ColumnValues, describe_counts
from heldout.data.features import Column, Features
from heldout.data.table import get_column
from heldout.errors import DataError, DataWarning, SettingsError, format_count, format_list
from heldout.fitted.open_schema import list_new_labels
from heldout.fitted.outcome_model import OutcomeModel
from heldout.labels import Label
from heldout.messages import warn_user

type UnknownLevels = Literal["error", "average"]


def check_unknown_levels(setting: object) -> None:
    """Raise `SettingsError` unless `setting` is a value of `unknown_levels`."""
    if setting not in ("error", "average"):
        raise SettingsError(f"`unknown_levels` must be 'error' or 'average'; got {setting!r}.")


def accept_unknown_levels(
    model: OutcomeModel, frame: pd.DataFrame, setting: UnknownLevels
) -> OutcomeModel:
    """Return a model that, under "average", predicts every factor level of `frame`."""
    check_unknown_levels(setting)
    if setting == "error":
        return model
    model = model.add_levels(frame)
    for step in model.calibrations:
        if step.by and (labels := _list_unknown_labels(step.by, frame)):
            raise DataError(
                f"The fit was calibrated by {step.by.name!r}, and has no calibration for "
                f"{format_list(map(repr, labels))}, which `unknown_levels` cannot supply. "
                f"Calibrate it on such rows, or pass average_over={step.by.name!r}."
            )
    for column in model.schema.columns:
        known = model.get_factor(column.name)
        if known is None or not (labels := _list_unknown_labels(known, frame)):
            continue
        if column.name not in model.level_proportions:
            raise DataError(
                f"Column {column.name!r} has {format_list(map(repr, labels))}, which the model was "
                "not fitted on. unknown_levels='average' needs the training frequencies of its "
                "levels, which neither define_fit() nor a fit saved by an earlier release records. "
                "Refit, or recode or drop those rows."
            )
        model = model.accept_levels(column.name, _list_unknown_labels(column, frame))
        model = attrs.evolve(model, averaged_columns=(*model.averaged_columns, known))
    return model


def describe_unknown_levels(known: Sequence[Column], x: Features) -> list[str]:
    """Return a sentence that counts the rows of `x` with a level that `known` lacks, if any do."""
    is_unknown, clauses = np.zeros(len(x), dtype=bool), []
    for factor in known:
        if (rows := find_unknown_rows(factor, x)).any():
            selected = x.select([factor.name])
            cells = ColumnValues(selected.values[rows, 0], selected.columns[0].levels)
            clauses.append(f"in {factor.name!r}, {describe_counts(cells.count_labels())}")
            is_unknown |= rows
    text = (
        f"In {int(is_unknown.sum()):,} of {format_count(len(x))}, a factor has a level that no "
        f"training row has: {'; '.join(clauses)}. The prediction for such a row is the average "
        "over the training levels, weighted by their frequencies."
    )
    return [text] if clauses else []


def find_unknown_rows(known: Column, x: Features) -> Mask:
    """Return the mask of rows whose level of that factor is not one of `known`."""
    factor = x.select([known.name])
    levels, known_levels = factor.columns[0].levels or (), set(known.levels or ())
    return np.isin(factor.values[:, 0], [j for j, k in enumerate(levels) if k not in known_levels])


def warn_of_unknown_levels(texts: Iterable[str]) -> None:
    """Give each distinct sentence of `describe_unknown_levels` as a `DataWarning`."""
    for text in dict.fromkeys(texts):
        warn_user(text, DataWarning)


def _list_unknown_labels(factor: Column, frame: pd.DataFrame) -> list[Label]:
    return list_new_labels(factor, get_column(frame, factor.name, allow_ambiguous=True))
