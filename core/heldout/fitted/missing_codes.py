"""The missing-value codes of a fit's training file, which hold for every later table too."""

from collections.abc import Iterable, Mapping, Sequence

import attrs
import pandas as pd

from heldout.data.cohort import Cohort
from heldout.data.formats.source import ALL_COLUMNS, SOURCE_KEY, FileSource
from heldout.data.roles import DESIGN_ROLES
from heldout.data.table import find_column, get_source, has_column
from heldout.labels import Label

type MissingCodes = Mapping[str, Sequence[Label]]


def collect_missing_codes(cohort: Cohort) -> MissingCodes:
    """Return the codes that were declared for each column that has a role."""
    if (source := get_source(cohort.frame)) is None:
        return {}
    roles, codes = cohort.roles, {}
    names = roles.outcome, roles.time, *roles.predictors, *(getattr(roles, r) for r in DESIGN_ROLES)
    for name in filter(None, names):
        column = find_column(cohort.frame, name)
        if markers := [*source.missing.get(ALL_COLUMNS, ()), *source.missing.get(column, ())]:
            codes[name] = markers
    return codes


def apply_missing_codes(frame: pd.DataFrame, all_codes: Iterable[MissingCodes]) -> pd.DataFrame:
    """Return a frame whose columns are read with these codes, as well as with its own."""
    source = get_source(frame) or FileSource()
    missing = dict(source.missing)
    for name, markers in (item for codes in all_codes for item in codes.items()):
        if has_column(frame, name):
            column = find_column(frame, name)
            missing[column] = [*missing.get(column, ()), *markers]
    if missing == source.missing:
        return frame
    frame = frame.copy(deep=False)
    frame.attrs = {SOURCE_KEY: attrs.evolve(source, missing=missing)}
    return frame
