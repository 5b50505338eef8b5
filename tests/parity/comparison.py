"""The declaration of a comparison, and the measure of agreement."""

import importlib
from collections.abc import Callable
from pathlib import Path

import attrs
import numpy as np
import pandas as pd

SUBJECT_DIRECTORY = Path(__file__).with_name("subjects")
# A difference is relative to R's value, or to this if R's value is nearer to 0.
MIN_SCALE = 1e-3


@attrs.frozen
class Comparison:
    """One analysis in heldout, and the reference value of the same name in the subject's R file.

    Attributes:
        compute: Returns heldout's values from the data set, in R's order or by R's names.
        tolerance: The largest relative difference that counts as agreement.
        reason: For a deliberate difference, what differs and why. `tolerance` still applies.
    """

    compute: Callable[[pd.DataFrame], object]
    name: str
    r_function: str
    data_set: str
    tolerance: float
    reason: str


def compare(name, r_function, data_set, tolerance=1e-6, reason=""):
    """Return a decorator that turns a function of the data set into a `Comparison`."""
    return lambda compute: Comparison(compute, name, r_function, data_set, tolerance, reason)


def list_subjects():
    return sorted(path.stem for path in SUBJECT_DIRECTORY.glob("*.R"))


def load_comparisons(subject):
    module = importlib.import_module(f"tests.parity.subjects.{subject}")
    return [value for value in vars(module).values() if isinstance(value, Comparison)]


def measure_difference(actual, expected):
    """Return the largest relative difference, infinite for a NaN, and a description of it.

    If `expected` is a dict, values are matched by name, and otherwise by position.
    """
    if isinstance(expected, dict):
        actual, keys = dict(actual), list(expected)
        if actual.keys() != expected.keys():
            return np.inf, f"names: heldout {list(actual)}, R {keys}"
        actual, expected = [actual[key] for key in keys], list(expected.values())
    else:
        keys = range(len(expected))
    actual, expected = (np.ravel(np.asarray(values, float)) for values in (actual, expected))
    if len(actual) != len(expected):
        return np.inf, f"value count: heldout {len(actual)}, R {len(expected)}"
    differences = np.abs(actual - expected) / np.maximum(np.abs(expected), MIN_SCALE)
    differences[np.isnan(differences)] = np.inf
    index = int(differences.argmax())
    detail = f"at {keys[index]!r}: heldout {actual[index]:.9g}, R {expected[index]:.9g}"
    return float(differences[index]), detail
