"""Conversion of predictors and outcomes to an estimator's input."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from sklearn.compose import make_column_selector

from heldout.adapters.estimators.components import list_components, list_parameter_values
from heldout.data.features import Features
from heldout.data.sample import Sample


def build_frame(x: Features, keeps_factors: bool) -> pd.DataFrame:
    """Return the predictors, with factors as categoricals or else as indicator columns."""
    if keeps_factors:
        return x.frame()
    names: list[str] = []
    used = set(x.names)
    for column in x.columns:
        if column.levels is None:
            names.append(column.name)
        for level in (column.levels or ())[1:]:
            name = re.sub(r"[\[\]<]", "_", f"{column.name}_{level}")  # xgboost rejects these
            while name in used:
                name += "_"
            used.add(name)
            names.append(name)
    return pd.DataFrame(x.design(), columns=names)


def build_target(sample: Sample) -> NDArray[Any]:
    """Return numbers, consecutive class codes, or scikit-survival's structured array."""
    if sample.outcome.has_follow_up:
        target = np.empty(len(sample), dtype=[("event", np.bool_), ("time", np.float64)])
        target["event"], target["time"] = sample.y == 1, sample.time
        return target
    if not sample.outcome.is_categorical:
        return sample.y
    return np.unique(sample.y, return_inverse=True)[1]


def extend_text_selectors(estimator: Any) -> None:
    """Make column selectors for text dtypes match categoricals, as which text columns arrive."""
    for component in list_components(estimator):
        for selector in list_parameter_values(component):
            if isinstance(selector, make_column_selector):
                include, exclude = map(_to_list, (selector.dtype_include, selector.dtype_exclude))
                if "category" not in include + exclude:
                    if _selects_text(include):
                        selector.dtype_include = [*include, "category"]
                    elif _selects_text(exclude):
                        selector.dtype_exclude = [*exclude, "category"]


def _to_list(dtypes: Any) -> list[Any]:
    if dtypes is None:
        return []
    return list(dtypes) if pd.api.types.is_list_like(dtypes) else [dtypes]


def _selects_text(dtypes: list[Any]) -> bool:
    return any(map(pd.api.types.is_string_dtype, dtypes))
