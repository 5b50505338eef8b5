"""Validation splits that an estimator draws itself, with no `cv` by which to group their rows.

Early stopping and libsvm's probabilities have these. Identical rows are passed once, with their
count as a weight, so that they cannot be separated. Clusters of different rows are an error, unless
the estimator's `fit` takes a validation set.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import attrs
import numpy as np
lazy from sklearn.base import clone
lazy from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from heldout.adapters.estimators.components import list_components
from heldout.adapters.estimators.inner_splits import has_only_copies, split_holdout
from heldout.adapters.estimators.weighting import accepts_weights
from heldout.arrays import Index
from heldout.data.sample import Sample
from heldout.errors import SettingsError

_AUTO_STOPPING_ROW_COUNT = 10_000  # above which early_stopping="auto" is on
_REMEDIES = {
    "probability": "Remove it, and wrap the estimator in CalibratedClassifierCV(ensemble=False).",
    "early_stopping": "Set early_stopping=False, and tune `max_iter` with GridSearchCV.",
    "n_iter_no_change": "Set n_iter_no_change=None, and tune `n_estimators` with GridSearchCV.",
}


def check_private_splits(estimator: Any, sample: Sample) -> None:
    """Raise `SettingsError` before any fit if a private split would separate a cluster's rows."""
    if sample.units.max() + 1 == len(sample) or _takes_validation_rows(estimator):
        return
    for component, option in _find_private_splits(estimator, len(sample)):
        if option == "probability" or not _can_merge_copies(estimator, sample):
            _raise_not_grouped(component, option)


def protect_private_splits(
    estimator: Any, sample: Sample, seed: int
) -> tuple[Sample, tuple[Index, Index] | None]:
    """Return the rows to fit, and their training and validation indices if `fit` takes both."""
    units = sample.units
    if units.max() + 1 == len(sample):
        return sample, None
    if (found := next(_find_private_splits(estimator, len(sample)), None)) is None:
        return sample, None
    for component in list_components(estimator):
        if getattr(component, "early_stopping", None) == "auto":  # it is about to get fewer rows
            component.early_stopping = len(sample) > _AUTO_STOPPING_ROW_COUNT
    if _takes_validation_rows(estimator):
        return sample, split_holdout(sample, estimator.validation_fraction, seed)
    if not _can_merge_copies(estimator, sample):
        _raise_not_grouped(*found)
    distinct = sample.take(np.unique(units, return_index=True)[1])
    return attrs.evolve(distinct, weights=np.bincount(units, sample.case_weights)), None


def _can_merge_copies(estimator: Any, sample: Sample) -> bool:
    return has_only_copies(sample) and accepts_weights(estimator)


def _takes_validation_rows(estimator: Any) -> bool:
    return isinstance(estimator, HistGradientBoostingClassifier | HistGradientBoostingRegressor)


def _find_private_splits(estimator: Any, row_count: int) -> Iterator[tuple[Any, str]]:
    """Yield each component that splits its rows, with the option that makes it do so."""
    for component in list_components(estimator):
        options = component.get_params(deep=False)
        if options.get("probability") is True:
            yield component, "probability"
        elif options.get("validation_fraction") is not None:
            if "early_stopping" not in options:
                if options.get("n_iter_no_change") is not None:
                    yield component, "n_iter_no_change"
            elif (setting := options["early_stopping"]) and (
                setting != "auto" or row_count > _AUTO_STOPPING_ROW_COUNT
            ):
                yield component, "early_stopping"
        for candidate in _list_search_candidates(options):
            yield from _find_private_splits(candidate, row_count)


def _list_search_candidates(options: Mapping[str, Any]) -> Iterator[Any]:
    """Yield a search's estimator under each value that it tries for an option in `_REMEDIES`."""
    grids = options.get("param_grid", options.get("param_distributions", []))
    for grid in [grids] if isinstance(grids, Mapping) else grids:
        for key in grid.keys() & options["estimator"].get_params().keys():
            if key.rpartition("__")[2] in _REMEDIES:
                values = [grid[key].rvs(random_state=0)] if hasattr(grid[key], "rvs") else grid[key]
                yield from (clone(options["estimator"]).set_params(**{key: v}) for v in values)


def _raise_not_grouped(component: Any, option: str) -> NoReturn:
    raise SettingsError(
        f"With {option}={getattr(component, option)!r}, {type(component).__name__} validates on a "
        "random split of its rows, which would separate the rows of one person or cluster. "
        f"{_REMEDIES[option]}"
    )
