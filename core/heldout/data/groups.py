"""Subgroups of the analysed rows."""

from collections.abc import Sequence

import attrs
import numpy as np

from heldout.arrays import Index, Mask
from heldout.data.cells import read_distinct_labels, read_labels
from heldout.data.cohort import Cohort
from heldout.data.table import ColumnNames, get_column
from heldout.errors import DataError

MISSING_LABEL = "(missing)"
_MAX_GROUP_COUNT = 200


@attrs.frozen(eq=False)
class Group:
    """The rows in which column `by` has the value `label`: observed or, if `is_imputed`, drawn."""

    by: str
    label: str
    members: Mask
    is_imputed: bool = False


def read_groups(cohort: Cohort, by: Sequence[str], row_indices: Index) -> list[Group]:
    """Partition `row_indices` by each column in `by`. Missing values form one more group."""
    groups = []
    names = ColumnNames(cohort.frame)
    names.resolve_all([*cohort.roles.predictors, *cohort.roles.categorical])
    for name in dict.fromkeys(names.resolve_all(by)):
        read = read_labels if name in cohort.categorical else read_distinct_labels
        cells = read(get_column(cohort.frame, name, allow_ambiguous=True))
        codes = np.nan_to_num(cells.values[cohort.rows[row_indices]], nan=np.inf)
        distinct_codes = np.unique(codes)
        check_group_count(name, len(distinct_codes))
        for code in distinct_codes:
            label = str(cells.get_label(code)) if np.isfinite(code) else MISSING_LABEL
            groups.append(Group(name, label, codes == code))
    return groups


def check_group_count(name: str, count: int) -> None:
    """Raise `DataError` if column `name` defines more subgroups than the limit."""
    if count > _MAX_GROUP_COUNT:
        raise DataError(
            f"Column {name!r} would make {count:,} subgroups; the limit is {_MAX_GROUP_COUNT}. "
            "Bin the column into fewer values."
        )
