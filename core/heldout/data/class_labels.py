"""Reading a column as numbers, or as one of two classes."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from heldout.arrays import Array
from heldout.data.cells import describe_counts, read_labels, read_values, remove_value_labels
from heldout.errors import DataError
from heldout.labels import Label, LabelledCode, find_boolean_synonym, get_code, to_label

# Label pairs whose positive class needs no `event` or `exposed`.
_CONVENTIONAL_PAIRS: tuple[tuple[Label, Label], ...] = ((0, 1), ("no", "yes"))


def read_numbers(series: pd.Series[Any]) -> Array:
    """Return a column as floats, NaN where missing. Raises `DataError` if it holds labels."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(object)
    column = read_values(remove_value_labels(series))
    if column.levels is not None:
        raise DataError(
            f"Column {series.name!r} should hold numbers, but it holds "
            f"{describe_counts(column.count_labels())}."
        )
    return column.values


def count_classes(series: pd.Series[Any]) -> dict[Label, int]:
    """Return the row count of each label. Labels that differ only in case are one class."""
    first_spellings: dict[Label, Label] = {}
    counts: dict[Label, int] = {}
    for label, row_count in read_labels(series).count_labels().items():
        spelling = first_spellings.setdefault(normalize_case(label), label)
        counts[spelling] = counts.get(spelling, 0) + row_count
    return counts


def order_binary_labels(
    name: str, counts: dict[Label, int], positive: Label | None, keyword: str
) -> tuple[Label, Label]:
    """Return the labels that count as 0 and as 1.

    Args:
        name: The column's name.
        counts: The row count of each of its labels.
        positive: The label that the user declared as 1, if any.
        keyword: The argument that declares it, for error messages.
    """
    contents = f"Column {name!r} holds {describe_counts(counts)}."
    orders = _find_conventional_orders(counts)
    labels = list(counts) if len(counts) == 2 or not orders else list(orders[0])
    if len({normalize_case(label) for label in labels}) != 2:
        raise DataError(f"{contents} It needs two classes.")
    if positive is None:
        if len(orders) == 0 or any(o[0] == orders[0][1] or o[1] == orders[0][0] for o in orders):
            raise DataError(f"{contents} Say which of them counts as 1 with `{keyword}`.")
        return orders[0]
    if (declared := find_label(labels, positive)) is None:
        raise DataError(f"{contents} {keyword}={positive!r} is not one of them.")
    return labels[1 - labels.index(declared)], declared


def _find_conventional_orders(labels: Iterable[Label]) -> list[tuple[Label, Label]]:
    """Return the (negative, positive) pairs implied by the labels' text, and by their codes."""
    orders = []
    for get_key in (normalize_case, get_code):
        label_by_key = {normalize_case(get_key(label)): label for label in labels}
        for low, high in _CONVENTIONAL_PAIRS:
            if set(label_by_key) <= {low, high}:
                orders.append((label_by_key.get(low, low), label_by_key.get(high, high)))
    return orders


def normalize_case(label: Label) -> Label:
    """Return a case-folded label, or a number in its canonical form."""
    return to_label(label.casefold()) if isinstance(label, str) else label


def find_label(labels: Iterable[Label], value: Label) -> Label | None:
    """Return the label that `value` names in any letter case, by its code or as yes/no, or None."""
    candidates, named = list(labels), normalize_case(to_label(value))
    matches = [label for label in candidates if normalize_case(label) == named]
    matches.sort(key=lambda label: label != value)
    by_code = [
        label
        for label in candidates
        if isinstance(label, LabelledCode) and normalize_case(label.code) == named
    ]
    # Value labels may themselves be digits: text names a label first, and a number a code.
    matches = matches + by_code if isinstance(value, str) else by_code + matches
    return matches[0] if matches else find_boolean_synonym(candidates, value)
