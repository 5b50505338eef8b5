"""The groups by which a fit is calibrated, among which may be sites that it has not seen."""

from collections.abc import Sequence

import attrs
import numpy as np
import pandas as pd

from heldout.data.cohort import Cohort
from heldout.data.features import Column
from heldout.data.roles import Roles
from heldout.data.table import ColumnNames, get_column
from heldout.fitted.open_schema import list_labels, list_new_labels
from heldout.fitted.outcome_model import OutcomeModel

_MIN_SITE_LEVELS = 5


def accept_new_levels(
    original: OutcomeModel, frame: pd.DataFrame, by: str | None
) -> tuple[OutcomeModel, Column | None]:
    """Return a model that predicts the grouping column's new levels, and its earlier levels."""
    names, fitted = ColumnNames(frame), original.add_levels(frame)
    candidates = names.resolve_all([*fitted.roles.predictors, *fitted.group_columns])
    name = _find_new_site(original, frame, candidates) if by is None else names.resolve(by)
    if name is None:
        return fitted, None
    factor = fitted.get_factor(name)
    if factor is not None and (new := list_new_labels(factor, get_column(frame, name))):
        fitted = fitted.adapt_levels(name, new)
    calibrations = tuple(
        step.add_levels(frame) if step.by and step.by.name == name else step
        for step in fitted.calibrations
    )
    grouping = _get_grouping(original, name) or Column(name, ())
    return attrs.evolve(fitted, calibrations=calibrations), grouping


def describe_numeric_grouping(
    fitted: OutcomeModel, cohort: Cohort, grouping: Column | None
) -> list[str]:
    """Return a note if `by` names groups that the model reads as a quantity."""
    if grouping is None or grouping.name not in cohort.sample.x.names:
        return []
    index = cohort.sample.x.names.index(grouping.name)
    width = fitted.training_range.high[index] - fitted.training_range.low[index]
    if fitted.get_factor(grouping.name) is not None or not width > 1:
        return []
    return [
        f"`by` is {grouping.name!r}, which the model reads as a quantity. If its numbers are "
        "codes, refit with it in `categorical`"
    ]


def drop_fixed_cluster(roles: Roles, frame: pd.DataFrame, grouping: Column | None) -> Roles:
    """A calibrator of one cluster is for that cluster, so its sampling units are the people."""
    if roles.cluster is None:
        return roles
    clusters = get_column(frame, roles.cluster)
    groups = np.zeros(len(frame)) if grouping is None else get_column(frame, grouping.name)
    is_fixed = clusters.groupby(groups, observed=True).nunique().max() <= 1
    return attrs.evolve(roles, cluster=None) if is_fixed else roles


def _get_grouping(fitted: OutcomeModel, name: str) -> Column | None:
    """Return the levels of `name` that the model predicts, if it reads that column as a factor."""
    groupings = (step.by for step in reversed(fitted.calibrations))
    return next((c for c in groupings if c and c.name == name), None) or fitted.get_factor(name)


def _find_new_site(fitted: OutcomeModel, frame: pd.DataFrame, names: Sequence[str]) -> str | None:
    """Return a factor of sites whose level is new in every row."""
    for name in names:
        factor = _get_grouping(fitted, name)
        # With few levels, new labels in every row are more likely a different coding.
        if factor and (
            len(factor.levels or ()) >= _MIN_SITE_LEVELS or name in fitted.group_columns
        ):
            series = get_column(frame, name)
            if 0 < len(list_new_labels(factor, series)) == len(list_labels(series)):
                return name
    return None
