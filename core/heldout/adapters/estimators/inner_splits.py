"""Inner cross-validation that keeps each sampling unit on one side.

Without this, copies of a bootstrap row, or rows of one cluster, are both fitted and validated, and
tuning selects the model that memorizes them.
"""

import contextlib
import copy
import numbers
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Self

import attrs
import numpy as np
import pandas as pd
lazy from sklearn import model_selection
lazy from sklearn.base import is_regressor
lazy from sklearn.linear_model import RidgeClassifierCV, RidgeCV
lazy from sklearn.preprocessing import TargetEncoder
lazy from sklearn.utils import _safe_indexing
lazy from sklearn.utils.metadata_routing import get_routing_for_object

from heldout.adapters.estimators.components import list_components, list_parameter_values
from heldout.adapters.estimators.inputs import build_target
from heldout.arrays import Index
from heldout.data.sample import Sample
from heldout.errors import SettingsError

_RIDGE_FOLD_COUNT = 10
_MAX_SHUFFLE_COUNT = 100


@attrs.define(eq=False)
class _UnitLookup:
    """Identifies the rows that a nested splitter receives by their sequence of outcomes.

    Transformers discard the frame's index, and stacks route no `groups` to their splitter. The
    outcome reaches every splitter, so each training set is recorded with a distinct sequence.

    Attributes:
        has_classes: Whether estimators may recode the outcome arbitrarily, not only monotonically.
        has_only_copies: Whether the rows of every unit are identical.
        is_nested: Whether a training set may be split again.
        subsets: Maps a row count to the outcome ranks and the units of each recorded set.
    """

    has_classes: bool
    has_only_copies: bool
    is_nested: bool
    subsets: dict[int, list[tuple[Index, Index]]] = attrs.field(factory=lambda: defaultdict(list))

    @classmethod
    def from_sample(cls, sample: Sample, is_nested: bool) -> Self:
        has_classes = sample.outcome.is_categorical
        lookup = cls(has_classes, has_only_copies(sample), is_nested)
        lookup.record(np.arange(len(sample)), _rank_outcome(build_target(sample)), sample.units)
        return lookup

    def __deepcopy__(self, memo: object) -> Self:
        return self  # shared by all clones of the estimator

    def get_units(self, x: Any, ranks: Index) -> Index:
        if (units := self._find_units(ranks)) is not None:
            return units
        if not self.has_only_copies:
            raise SettingsError(
                "The estimator resamples its rows before an inner validation split, so clusters "
                "cannot be kept within one inner fold. Remove the inner `cv`."
            )
        frame = pd.DataFrame(x.toarray() if hasattr(x, "toarray") else x).reset_index(drop=True)
        hashes = pd.util.hash_pandas_object(frame.set_index(ranks))
        return pd.factorize(hashes)[0]

    def record(self, rows: Index, ranks: Index, units: Index) -> Index:
        """Record a training set, and return it in an order that distinguishes it from others."""
        generator = np.random.default_rng(0)
        for _ in range(_MAX_SHUFFLE_COUNT):
            if (recorded := self._find_units(ranks[rows])) is None:
                self.subsets[len(rows)].append((_rank_outcome(ranks[rows]), units[rows]))
                return rows
            if np.array_equal(recorded, units[rows]):
                return rows
            rows = generator.permutation(rows)
        raise SettingsError("An inner training fold has a constant outcome. Change `cv`.")

    def _find_units(self, ranks: Index) -> Index | None:
        for recorded, units in self.subsets[len(ranks)]:
            recoding = np.empty(recorded.max() + 1, np.intp)
            recoding[recorded] = ranks
            steps = np.diff(recoding)
            is_valid = self.has_classes or (steps >= 0).all() or (steps <= 0).all()
            if is_valid and np.array_equal(recoding[recorded], ranks):
                return units
        return None


@attrs.frozen(eq=False)
class _UnitSplitter:
    """Applies a scikit-learn splitter to sampling units instead of rows."""

    splitter: Any
    lookup: _UnitLookup

    def get_n_splits(self, x: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.splitter.get_n_splits() if y is None else sum(1 for _ in self.split(x, y))

    def split(self, x: Any, y: Any, groups: Any = None) -> Iterator[tuple[Index, Index]]:
        ranks = _rank_outcome(y)
        units = self.lookup.get_units(x, ranks)
        splitter = copy.deepcopy(self.splitter)
        if isinstance(splitter, model_selection.BaseCrossValidator) and "n_splits" in vars(
            splitter
        ):
            splitter.n_splits = min(splitter.n_splits, len(np.unique(units)))
        if _takes_groups(splitter):
            splits = splitter.split(x, y, units)
        else:
            splits = self._split_units(splitter, x, y, units)
        for train, test in splits:
            yield self.lookup.record(train, ranks, units) if self.lookup.is_nested else train, test

    def _split_units(
        self, splitter: Any, x: Any, y: Any, units: Index
    ) -> Iterator[tuple[Index, Index]]:
        codes, ranks = pd.factorize(units)[0], _rank_outcome(y)
        # A unit is represented by a row of its rarest class, which stratification then spreads.
        order = np.lexsort((np.bincount(ranks)[ranks], codes))
        rows = order[np.unique(codes[order], return_index=True)[1]]
        unit_x = rows if x is None else _safe_indexing(x, rows)
        unit_y = ranks[rows] if self.lookup.has_classes else np.asarray(y)[rows]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            try:
                splits = list(splitter.split(unit_x, unit_y))
            except ValueError:  # too few units to stratify
                splits = list(splitter.split(unit_x, np.zeros(len(rows))))
        for train, test in splits:
            yield np.flatnonzero(np.isin(codes, train)), np.flatnonzero(np.isin(codes, test))


def has_group_splitter(estimator: Any) -> bool:
    """Return whether any component has a splitter that requires `groups`."""
    values = (value for c in list_components(estimator) for value in list_parameter_values(c))
    return any(hasattr(value, "get_n_splits") and _takes_groups(value) for value in values)


def has_only_copies(sample: Sample) -> bool:
    """Return whether the rows of every sampling unit are identical."""
    units, target, x = sample.units, build_target(sample), sample.x.values
    first = np.unique(units, return_index=True)[1][units]
    return np.array_equal(target, target[first]) and np.array_equal(x, x[first], equal_nan=True)


@contextlib.contextmanager
def split_by_unit(estimator: Any, sample: Sample, seed: int) -> Iterator[None]:
    """Replace the estimator's inner splitters, if the sample has clusters or copies."""
    if sample.units.max() + 1 == len(sample) and not has_group_splitter(estimator):
        yield
        return
    cross_validated = [c for c in list_components(estimator) if "cv" in c.get_params(deep=False)]
    lookup = _UnitLookup.from_sample(sample, is_nested=len(cross_validated) > 1)
    classes = build_target(sample) if lookup.has_classes else None
    for component in cross_validated:
        component.cv = _UnitSplitter(_resolve_splitter(component, classes, seed), lookup)
    try:
        yield
    finally:
        lookup.subsets.clear()  # a model must not hold training outcomes


def split_holdout(sample: Sample, size: float, seed: int) -> tuple[Index, Index]:
    """Return training and validation rows. `size` is a fraction or a number of sampling units."""
    lookup = _UnitLookup.from_sample(sample, is_nested=False)
    create_splitter = (
        model_selection.StratifiedShuffleSplit
        if lookup.has_classes
        else model_selection.ShuffleSplit
    )
    splitter = create_splitter(1, test_size=size, random_state=seed)
    return next(_UnitSplitter(splitter, lookup).split(sample.x.values, build_target(sample)))


def unwrap_splitter(cv: Any) -> Any:
    """Return the scikit-learn splitter behind a `cv` that `split_by_unit` set, or else `cv`."""
    return cv.splitter if isinstance(cv, _UnitSplitter) else cv


def _resolve_splitter(component: Any, classes: Index | None, seed: int) -> Any:
    """Return the splitter that the component's `cv` stands for."""
    cv = component.cv
    if cv is None and isinstance(component, RidgeCV | RidgeClassifierCV):
        # The closed form leaves out single rows, and cannot leave out units.
        cv, component.store_cv_results = _RIDGE_FOLD_COUNT, False
        if isinstance(component, RidgeCV):
            component.scoring = component.scoring or "neg_mean_squared_error"
    if isinstance(cv, float):  # TunedThresholdClassifierCV's validation fraction
        return model_selection.StratifiedShuffleSplit(1, test_size=cv, random_state=seed)
    if isinstance(cv, list | tuple | model_selection.PredefinedSplit):
        raise SettingsError(
            f"The `cv` of {type(component).__name__} lists row indices, so it cannot keep clusters "
            "or bootstrap copies within one inner fold. Use a splitter, such as KFold."
        )
    shuffles = isinstance(component, TargetEncoder) and isinstance(cv, numbers.Integral)
    return model_selection.check_cv(
        cv,
        classes,
        classifier=not is_regressor(component),
        shuffle=shuffles,
        random_state=seed if shuffles else None,
    )


def _takes_groups(splitter: Any) -> bool:
    if hasattr(splitter, "get_metadata_routing"):
        return bool(get_routing_for_object(splitter).consumes("split", ["groups"]))
    return False


def _rank_outcome(y: Any) -> Index:
    """Return dense ranks of an outcome vector, or of the rows of an indicator matrix."""
    values = np.asarray(y)
    axis = 0 if values.ndim > 1 else None
    return np.unique(values, axis=axis, return_inverse=True)[1].reshape(len(values))
