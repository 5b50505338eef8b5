"""Tables that were imputed elsewhere, and stacked as mice and Stata stack them."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array, Index, Mask
from heldout.data.cells import read_labels
from heldout.data.class_labels import read_numbers
from heldout.data.imputer_spec import MAX_IMPUTATIONS
from heldout.data.table import get_column, has_column
from heldout.errors import DataError, format_count

# The names that mice and Stata give to the imputation's number, and to the row's identifier.
_NUMBER_COLUMNS = (".imp", "_mi_m")
_ROW_COLUMNS = (".id", "_mi_id")


def check_unstacked(frame: pd.DataFrame) -> None:
    """Raise `DataError` for a long table, in which each person would count several times."""
    for name in _NUMBER_COLUMNS:
        if name in frame.columns and frame[name].nunique() > 1:
            raise DataError(
                f"Column {name!r} shows that the table stacks several imputations, so each person "
                f"would count several times. To score predictions, pass imputation={name!r} to "
                f"evaluate(), or --imputation {name} to the command. "
                f'To fit, keep the rows where {name} is 0, and use imputer="multiple".'
            )


@attrs.frozen(eq=False)
class LongForm:
    """The position of each person in a stacked table.

    Attributes:
        frame: The stacked table, without the column that numbers the imputations.
        indices: Each person's row in each imputation, shape (imputations, people).
        originals: Each person's row in imputation 0, the incomplete data. None if there is none.
        is_matched_by_order: Whether no column identifies the people.
    """

    frame: pd.DataFrame
    indices: Index
    originals: Index | None
    is_matched_by_order: bool

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, name: str, id_name: str | None) -> Self:
        """Read the long form whose column `name` numbers the imputations, from 1."""
        numbers = read_numbers(get_column(frame, name))
        if not ((numbers >= 0) & (numbers % 1 == 0)).all():
            raise DataError(
                f"Column {name!r} must number the imputations in every row: 1, 2 and so on, and 0 "
                "for the original data."
            )
        distinct, copies = np.unique(np.append(numbers, 0), return_inverse=True)
        if not 2 <= len(distinct) - 1 <= MAX_IMPUTATIONS:
            raise DataError(
                f"Column {name!r} must number 2 to {MAX_IMPUTATIONS:,} imputations, apart from 0; "
                f"it has {len(distinct) - 1:,}."
            )
        people, key = _identify_people(frame, copies := copies[:-1], id_name)
        table = np.full((len(distinct), people.max() + 1), -1)
        table[copies, people] = np.arange(len(frame))
        originals, indices = table[0], table[1:]
        # Stata's mlong form lists a complete row only once, as an original.
        indices = np.where((indices < 0).all(axis=0) & (key is not None), originals, indices)
        if absent_count := int((indices < 0).any(axis=0).sum()):
            remedy = "" if key else " No column identifies them, so name one in `id`."
            raise DataError(
                f"Every imputation must have the same rows, but {format_count(absent_count)} of "
                f"{len(originals):,} are absent from some values of {name!r}.{remedy}"
            )
        stacked = frame.drop(columns=[c for c in frame.columns if c in (name, *_NUMBER_COLUMNS)])
        return cls(stacked, indices, originals if (originals >= 0).all() else None, key is None)

    def find_imputed(self, values: Array) -> Mask:
        """Return the people for whom `values`, a column of the stacked table, was imputed."""
        copies = values[self.indices]
        is_imputed = ((copies != copies[0]) & ~np.isnan(copies)).any(axis=0)
        if self.originals is not None:
            is_imputed |= np.isnan(values[self.originals]) & ~np.isnan(copies[0])
        return np.asarray(is_imputed)

    def collapse(
        self, outcomes: Sequence[str], design: Sequence[str], others: Sequence[str]
    ) -> pd.DataFrame:
        """Return one row for each person, with the imputed cells of these columns empty again."""
        frame: pd.DataFrame = self.frame.iloc[self.indices[0]].reset_index(drop=True)
        for name in (*outcomes, *design, *others):
            series = get_column(self.frame, name, allow_ambiguous=True)
            values = read_labels(series).values
            is_imputed = is_unexpected = self.find_imputed(values)
            if name in outcomes and self.originals is not None:
                is_unexpected = is_imputed & ~np.isnan(values[self.originals])
            is_checked = name in design or (
                name in outcomes and (self.originals is not None or self.is_matched_by_order)
            )
            if is_checked and is_unexpected.any():
                raise DataError(
                    f"Column {name!r} differs between the imputations of "
                    f"{format_count(int(is_unexpected.sum()))}. Identify each row by `id`, and "
                    "give it the same outcome, weight, cluster and stratum in every imputation."
                )
            if is_imputed.any():
                label = next(c for c in frame.columns if str(c).strip() == str(series.name))
                frame[label] = frame[label].mask(is_imputed)
        return frame


def _identify_people(
    frame: pd.DataFrame, copies: Index, id_name: str | None
) -> tuple[Index, str | None]:
    """Number the people: by an identifier and then by their order within it, or by order alone."""
    key = next(
        (name for name in (*_ROW_COLUMNS, id_name) if name and has_column(frame, name)), None
    )
    values = np.zeros(len(frame)) if key is None else read_labels(get_column(frame, key)).values
    if missing_count := int(np.isnan(values).sum()):
        raise DataError(f"Column {key!r} is missing in {format_count(missing_count)}. Fill it in.")
    order = pd.Series(values).groupby([copies, values]).cumcount()
    return pd.MultiIndex.from_arrays([values, order]).factorize()[0].astype(np.intp), key
