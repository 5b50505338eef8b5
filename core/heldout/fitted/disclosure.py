"""Detection of the parts of a fitted model from which a person's values could be read.

The arrays of the model's state are compared with the training rows, whatever their names. A part
of a scikit-learn estimator is compared with the rows as they reach it, after any transformers.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any, cast

import attrs
import numpy as np
import pandas as pd
import scipy
lazy from sklearn.compose import ColumnTransformer
lazy from sklearn.ensemble._bagging import BaseBagging
lazy from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
lazy from sklearn.pipeline import Pipeline
lazy from sklearn.tree._tree import Tree
lazy from sklearn.utils import _safe_indexing

from heldout.adapters.estimators.boosters import is_fitted_xgboost, read_leaf_hessians
from heldout.adapters.estimators.components import get_library, is_estimator
from heldout.adapters.estimators.inputs import build_frame
from heldout.arrays import Array
from heldout.data.features import Features
from heldout.data.sample import Sample
from heldout.state import get_state, is_savable
from heldout.training.trained import Trained

_MIN_GROUP_SIZE = 5
_MIN_OUTCOME_MATCHES = 10  # fewer occur by chance among rounded values
_MAX_COMPARED_ROWS = 500
_MIN_CORRELATION = 0.9999

# Returns the forms in which a part may have received the training rows: none, if they are unknown.
# It is lazy, because most parts have no array to compare them with.
type _Inputs = Callable[[], list[Any]]


def list_disclosures(model: Trained, sample: Sample | None) -> tuple[str, ...]:
    """Return a sentence for each part of `model` that holds a person's values.

    Without the training `sample`, any array of an estimator that is shaped as its rows counts.
    """

    def list_inputs(is_imputed: bool) -> list[Any]:
        if sample is None:
            return []
        x: Features = sample.x
        if is_imputed:
            x = model.levels.recode(x if model.imputer is None else model.imputer.transform(x))
        # No model is given indicators of reserved groups, of which there may be thousands.
        names = [name for name in x.names if name not in sample.reserved]
        coded = x.select(names) if sample.reserved else x
        has_factors = any(column.levels for column in x.columns)
        return [build_frame(x, True), *([build_frame(coded, False)] if has_factors else [])]

    search = _Search(sample)
    with warnings.catch_warnings(action="ignore"):
        found = [
            *search.inspect(model.imputer, model, cache(partial(list_inputs, False))),
            *search.inspect(model.model, model, cache(partial(list_inputs, True))),
        ]
    return tuple(dict.fromkeys(found))


@attrs.define(eq=False)
class _Search:
    """A traversal of everything that saving would write."""

    sample: Sample | None
    _visited: dict[int, Any] = attrs.field(factory=dict)

    def inspect(self, value: Any, owner: Any, inputs: _Inputs) -> Iterator[str]:
        """Yield the disclosures of `value`, which is in the state of the model part `owner`."""
        if value is None or np.isscalar(value) or id(value) in self._visited:
            return
        self._visited[id(value)] = value
        if is_savable(type(value)):
            yield from self._inspect_savable(value, inputs)
        elif (array := _to_numeric_array(value)) is not None:
            if self._holds_rows(array, owner, inputs):
                yield f"Its {type(owner).__name__} holds training rows."
        elif isinstance(value, Mapping):
            yield from self.inspect(list(value.values()), owner, inputs)
        elif isinstance(value, list | tuple | np.ndarray):
            is_array = isinstance(value, np.ndarray)
            for item in np.ravel(value) if is_array else value:
                yield from self.inspect(item, owner, inputs)
        elif get_library(value) == "sklearn":
            yield from self._inspect_estimator(value, owner, inputs)
        elif is_fitted_xgboost(value) and self._has_small_leaves(value, inputs):
            yield (
                f"Its {type(value).__name__} has leaves of fewer than {_MIN_GROUP_SIZE} rows, "
                f"which a larger min_child_weight prevents: {_MIN_GROUP_SIZE} suffices for "
                "unweighted classes or squared errors."
            )

    def _has_small_leaves(self, estimator: Any, inputs: _Inputs) -> bool:
        """Count the rows in the leaves of an xgboost estimator, which stores only hessians."""
        if not (hessians := read_leaf_hessians(estimator)):
            return False
        leaves = _map_inputs(estimator.apply, inputs)()
        # These hessians count only the rows that a tree drew, where `leaves` counts them all.
        is_unweighted = self.sample is not None and self.sample.weights is None
        are_counts = is_unweighted and estimator.objective == "reg:squarederror"
        if are_counts or not leaves:
            return min(hessians) < _MIN_GROUP_SIZE
        trees = leaves[0].reshape(len(leaves[0]), -1).T
        return any(np.unique_counts(tree).counts.min() < _MIN_GROUP_SIZE for tree in trees)

    def _inspect_savable(self, value: Any, inputs: _Inputs) -> Iterator[str]:
        if declared := getattr(value, "holds_rows", False):
            default = f"Its {type(value).__name__} holds training rows."
            yield declared if isinstance(declared, str) else default
            return
        try:
            state = get_state(value)
        except Exception:  # saving reports it
            return
        yield from self.inspect(state, value, inputs)

    def _inspect_estimator(self, part: Any, owner: Any, inputs: _Inputs) -> Iterator[str]:
        if isinstance(part, Tree | TreePredictor):
            # A tree records each leaf's row count, which shows the leaves that are one person.
            counts = part.n_node_samples if isinstance(part, Tree) else part.nodes["count"]
            if counts.min() < _MIN_GROUP_SIZE:
                yield (
                    f"Its {type(owner).__name__} has leaves of fewer than {_MIN_GROUP_SIZE} rows, "
                    f"which min_samples_leaf={_MIN_GROUP_SIZE} prevents."
                )
            return
        for child, child_inputs in _list_child_inputs(part, inputs):
            yield from self.inspect(child, part, child_inputs)
        state = getattr(part, "__dict__", None)
        yield from self.inspect(state, part if is_estimator(part) else owner, inputs)

    def _holds_rows(self, array: Any, owner: Any, inputs: _Inputs) -> bool:
        if isinstance(array, np.ndarray) and (
            self._copies_column(array) or self._lists_outcomes(array)
        ):
            return True
        if array.ndim != 2 or array.shape[0] == array.shape[1] or array.shape[0] < 2:
            return False
        if is_estimator(owner):
            return _matches_estimator_rows(array, owner, inputs)
        if self.sample is None or array.shape[1] < len(self.sample.x.columns):
            return False
        return any(_matches_rows(array, table) for table in inputs())

    def _copies_column(self, array: Any) -> bool:
        """Return whether a row or column of `array` is a linear function of a training column."""
        if (sample := self.sample) is None or len(sample) not in array.shape:
            return False
        rows = slice(None, None, len(sample) // _MAX_COMPARED_ROWS + 1)
        stored = np.moveaxis(array, array.shape.index(len(sample)), 0)[rows]
        outcomes = [values[rows] for values in sample.outcome_values]
        columns = np.column_stack([sample.x.values[rows], *outcomes])
        correlations = _standardize(stored.reshape(len(stored), -1)).T @ _standardize(columns)
        return bool((np.abs(correlations) > _MIN_CORRELATION).any())

    def _lists_outcomes(self, array: Any) -> bool:
        """Return whether most values of `array`, in any order, are outcomes that few rows share."""
        if array.dtype.kind != "f" or array.size < _MIN_OUTCOME_MATCHES:
            return False
        if len(outcomes := self._rare_outcomes) < _MIN_OUTCOME_MATCHES:
            return False
        values = np.unique(array.flat[:: array.size // _MAX_COMPARED_ROWS + 1])
        nearest = outcomes.astype(array.dtype, copy=False)
        match_count = (nearest.take(nearest.searchsorted(values), mode="clip") == values).sum()
        if match_count < max(_MIN_OUTCOME_MATCHES, len(values) / 2):
            return False
        # A spline's knots are values of its predictor, and whole numbers equal outcomes by chance.
        assert self.sample is not None
        return not any(np.isin(values, column).all() for column in self.sample.x.values.T)

    @functools.cached_property
    def _rare_outcomes(self) -> Array:
        values, counts = np.unique([] if self.sample is None else self.sample.y, return_counts=True)
        return np.asarray(values[counts < _MIN_GROUP_SIZE])


def _list_child_inputs(part: Any, inputs: _Inputs) -> Iterator[tuple[Any, _Inputs]]:
    """Yield the fitted children that receive other columns than `part` does."""
    select = partial(_safe_indexing, axis=1)
    if isinstance(part, Pipeline):
        for _, step in part.steps:
            if is_estimator(step):
                yield step, inputs
                inputs = _map_inputs(lambda table, step=step: step.transform(table), inputs)
    elif isinstance(part, ColumnTransformer):
        for _, transformer, columns in getattr(part, "transformers_", ()):
            yield transformer, _map_inputs(partial(select, indices=columns), inputs)
    elif isinstance(part, BaseBagging) and hasattr(part, "estimators_"):
        for member, columns in zip(part.estimators_, part.estimators_features_, strict=True):
            yield member, _map_inputs(partial(select, indices=columns), inputs)


def _map_inputs(transform: Callable[..., Any], inputs: _Inputs) -> _Inputs:
    @cache
    def list_outputs() -> list[Any]:
        outputs = []
        for table in inputs():
            with contextlib.suppress(Exception):  # it was not fitted to this form of the rows
                outputs.append(transform(table))
        return outputs

    return list_outputs


def _matches_estimator_rows(array: Any, estimator: Any, inputs: _Inputs) -> bool:
    """Return whether `array` has rows of the estimator's input or, for a transformer, output."""
    row_count, width = array.shape
    input_width, output_width = getattr(estimator, "n_features_in_", 0), 0
    with contextlib.suppress(AttributeError, ValueError):
        output_width = len(estimator.get_feature_names_out())
    if width not in (input_width, output_width):
        return False
    if tables := [table for table in inputs() if np.shape(table)[1:] == (input_width,)]:
        if width == output_width:
            tables += _map_inputs(estimator.transform, tables.copy)()
        return any(_matches_rows(array, table) for table in tables)
    # The input is unknown. Coefficients have a row for each predictor, class or component.
    class_count = len(getattr(estimator, "classes_", ()))
    return row_count not in (input_width, class_count, min(output_width, input_width))


def _matches_rows(array: Any, table: Any) -> bool:
    """Return whether most of the distinct rows of `array` are rows of `table`."""
    if np.shape(table)[1:] != array.shape[1:]:
        return False
    stored = np.unique(_hash_rows(array[:_MAX_COMPARED_ROWS]))
    return bool(np.isin(stored, _hash_rows(table)).sum() >= max(2, len(stored) / 2))


def _hash_rows(table: Any) -> Any:
    """Hash in single precision, which some models store. A categorical column gives its codes."""

    def to_bits(values: Any) -> Any:
        return (np.nan_to_num(np.asarray(values, np.float32)) + 0).view(np.uint32).astype(np.uint64)

    multipliers = np.random.default_rng(0).integers(2**63, size=table.shape[1], dtype=np.uint64)
    if scipy.sparse.issparse(table):
        table = scipy.sparse.csr_array(cast(Any, table), copy=True)
        table.data = to_bits(table.data)
        return table @ multipliers
    if isinstance(table, pd.DataFrame):
        table = table.apply(lambda c: c.cat.codes if c.dtype == "category" else c)
    try:
        return to_bits(table) @ multipliers
    except TypeError, ValueError:  # text, which no numeric array equals
        return multipliers[:0]


def _standardize(columns: Any) -> Array:
    """Center the columns and scale them to unit norm. A missing value becomes 0."""
    centered = np.nan_to_num(columns - np.nanmean(columns, axis=0, dtype=np.float64))
    return np.asarray(centered / np.linalg.norm(centered, axis=0))


def _to_numeric_array(value: Any) -> Any:
    """Return an array, sparse matrix or nested list of numbers as an array, and else None."""
    if get_library(value) == "scipy":
        return value.tocsr() if hasattr(value, "tocsr") else None
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, int | float):
        with contextlib.suppress(TypeError, ValueError):
            return np.asarray(value, np.float64)
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return np.asarray(value) if is_numeric else None
