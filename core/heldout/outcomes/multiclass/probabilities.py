"""Reading of class probabilities, which are matched to the classes by label."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from heldout.arrays import Array
from heldout.data.cells import Label, to_label
from heldout.data.class_labels import find_label, normalize_case
from heldout.distributions.categorical import Categorical
from heldout.errors import DataError, SettingsError, format_count, format_list

# With many classes, the worst case of rounding would otherwise admit a sum of 0.9.
_MAX_SUM_TOLERANCE = 0.09


def sort_labels(labels: Iterable[Label]) -> tuple[Label, ...]:
    """Sort numbers before text, ignoring letter case."""
    keys = {label: normalize_case(label) for label in labels}
    return tuple(sorted(keys, key=lambda label: (isinstance(keys[label], str), keys[label])))


def read_probabilities(
    values: Mapping[str, Array], labels: Sequence[Label], source: str
) -> Categorical:
    """Validate a user's probabilities. They are not rescaled, which would break ties.

    Args:
        values: The probabilities of each class, by the user's spelling of its label.
        labels: The classes that must be present. `values` may have further ones.
        source: The description of `values` in an error.
    """
    by_label: dict[Label, Array] = {}
    for key, column in values.items():
        label = find_label([*labels, *by_label], key)
        if label in by_label:
            raise SettingsError(f"{source} names the class {label!r} twice.")
        by_label[to_label(key) if label is None else label] = column
    if missing := [repr(label) for label in labels if label not in by_label]:
        raise DataError(
            f"{source} has no probability for the outcome's class {format_list(missing)}; its "
            f"classes are {format_list(map(repr, by_label))}. Add the class, or correct the label."
        )
    ordered = sort_labels(by_label)
    if tuple(labels) != sort_labels(labels):  # the outcome's column has its own order
        ordered = tuple(dict.fromkeys([*labels, *ordered]))
    p = np.column_stack([by_label[label] for label in ordered])
    _check_probabilities(p, source)
    return Categorical(p, ordered)


def _check_probabilities(p: Array, source: str) -> None:
    if not (p.min() >= 0 and p.max() <= 1):
        remedy = "logits, apply softmax" if p.min() < 0 else "percentages or counts, rescale them"
        raise DataError(
            f"{source} ranges from {p.min():.6g} to {p.max():.6g}, but probabilities lie in "
            f"[0, 1]. If these are {remedy}."
        )
    rounding_error = 0.005 if np.abs(p - p.round(2)).max() < 1e-6 else 0.0005
    sums = p.sum(axis=1)
    errors = np.abs(sums - 1)
    invalid = errors > min(rounding_error * p.shape[1], _MAX_SUM_TOLERANCE) + 1e-6
    if invalid.any():
        rows = f" in {format_count(int(invalid.sum()))}" if len(p) > 1 else ""
        raise DataError(
            f"{source} does not sum to 1{rows}: the furthest sum is {sums[errors.argmax()]:.6g}. "
            "Give a probability for every class, with at least two decimals."
        )
