"""Weighted class counts, and the base class of metrics that average over classes."""

from typing import ClassVar, Literal

import numpy as np
import scipy

import heldout
from heldout import Array, Categorical, Index, Predictive, Scored, Weights


class ClassAverage(heldout.Metric):
    """A mean over the classes that occur in the rows. A replicate that lacks one may give NaN."""

    outcomes: ClassVar[tuple[Literal["multiclass", "ordinal"], ...]] = ("multiclass",)
    better = "higher"
    bounds = (0, 1)

    def note(self, rows: Scored) -> str:
        labels, observed = get_categorical(rows.prediction).labels, find_observed_classes(rows)
        absent = ", ".join(repr(label) for k, label in enumerate(labels) if k not in observed)
        return absent and f"over the {len(observed)} classes that occur; no row has {absent}"


def get_categorical(prediction: Predictive | None) -> Categorical:
    """Narrow the type of a multiclass outcome's prediction or baseline."""
    assert isinstance(prediction, Categorical)
    return prediction


def find_observed_classes(rows: Scored) -> Index:
    """Return the indices of the classes that occur."""
    return np.flatnonzero(np.bincount(rows.y.astype(np.intp)))


def sum_by_code(weights: Weights, codes: Index, code_count: int) -> Array:
    """Return the weight of the rows with each code, shape (code_count, vectors)."""
    entries = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
    return weights.project(scipy.sparse.csc_array(entries, (code_count, len(codes))))


def count_confusion(weights: Weights, rows: Scored) -> Array:
    """Return the weights by observed and most probable class, shape (classes, classes, vectors)."""
    class_count = len(get_categorical(rows.prediction).labels)
    counts = sum_by_code(weights, rows.compute_once(_find_confusion_cells), class_count**2)
    return counts.reshape(class_count, class_count, -1)


def _find_confusion_cells(rows: Scored) -> Index:
    prediction = get_categorical(rows.prediction)
    return (rows.y * len(prediction.labels) + prediction.point).astype(np.intp)
