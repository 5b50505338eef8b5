"""Inspection of the components of a composite estimator."""

import enum
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
lazy from sklearn.compose import ColumnTransformer
lazy from sklearn.ensemble import BaseEnsemble
lazy from sklearn.feature_selection import SelectorMixin
lazy from sklearn.utils import get_tags


class FactorSupport(enum.IntEnum):
    """How an estimator handles categorical columns. An ensemble takes its members' maximum."""

    NATIVE = enum.auto()
    UNKNOWN = enum.auto()
    NONE = enum.auto()
    ENCODER = enum.auto()


def is_estimator(candidate: object) -> bool:
    """Return whether an instance or a class has `fit` and `get_params`."""
    return hasattr(candidate, "fit") and hasattr(candidate, "get_params")


def is_predictor(estimator: Any) -> bool:
    """Return whether a component predicts the outcome, as opposed to transforming predictors."""
    if (tags := find_tags(estimator)) and tags.estimator_type in ("classifier", "regressor"):
        return True
    return hasattr(estimator, "predict") and not hasattr(estimator, "transform")


def get_library(estimator: Any) -> str:
    """Return the top-level package that defines the estimator's class."""
    return type(estimator).__module__.partition(".")[0]


def find_tags(estimator: Any) -> Any:
    """Return the estimator's scikit-learn tags, or None if it defines none."""
    try:
        return get_tags(estimator)
    except AttributeError:
        return None


def list_parameter_values(estimator: Any) -> list[Any]:
    """Return the parameter values with containers flattened, including a search's candidates."""
    return list(_flatten(estimator.get_params(deep=False)))


def list_children(estimator: Any) -> list[Any]:
    """Return the estimator instances among the parameter values."""
    values = list_parameter_values(estimator)
    return [value for value in values if is_estimator(value) and not isinstance(value, type)]


def list_components(estimator: Any) -> list[Any]:
    """Return the estimator and all its descendants, parents first."""
    return [estimator, *(c for child in list_children(estimator) for c in list_components(child))]


def list_steps(estimator: Any) -> list[Any]:
    """Return a pipeline's steps without placeholders. Empty for any other estimator."""
    return [step for _, step in getattr(estimator, "steps", ()) if is_estimator(step)]


def list_predicting_children(estimator: Any) -> list[Any]:
    """Return a pipeline's final step, or else the children that predict the outcome."""
    return list_steps(estimator)[-1:] or list(filter(is_predictor, list_children(estimator)))


def get_final_step(estimator: Any) -> Any:
    """Return the final step of a pipeline, recursively, or else the estimator itself."""
    steps = list_steps(estimator)
    return get_final_step(steps[-1]) if steps else estimator


def allows_missing(estimator: Any) -> bool:
    """Return the tag `allow_nan`, which a composite does not derive from its components.

    Which columns have missing values is unknown here, so one imputing branch of a
    `ColumnTransformer` suffices. A component that still receives NaN raises its own error.
    """
    if steps := list_steps(estimator):
        for step in steps:
            if not allows_missing(step):
                return False
            if _contains_imputer(step):
                break
        return True
    if isinstance(estimator, ColumnTransformer):
        return _contains_imputer(estimator) or all(map(allows_missing, list_children(estimator)))
    if (tags := find_tags(estimator)) and tags.input_tags.allow_nan:
        return True
    wrapped = getattr(estimator, "estimator", None)  # as in a search or a calibrator
    return is_estimator(wrapped) and _contains_imputer(wrapped) and allows_missing(wrapped)


def get_factor_support(estimator: Any) -> FactorSupport:
    """Classify the components that receive the input frame before any transformation."""
    options = estimator.get_params(deep=False)
    if steps := list_steps(estimator):
        first, *_ = remaining = [step for step in steps if not _preserves_labels(step)] or steps
        support = get_factor_support(first)
        if support is FactorSupport.UNKNOWN and FactorSupport.ENCODER in map(
            get_factor_support, remaining
        ):
            return FactorSupport.ENCODER
        # An imputer's output has lost the categorical dtype.
        is_lost = support is FactorSupport.NATIVE and first is not steps[0]
        return FactorSupport.NONE if is_lost else support
    if isinstance(estimator, ColumnTransformer) or type(estimator).__name__.endswith("Encoder"):
        return FactorSupport.ENCODER
    if "enable_categorical" in options:
        return FactorSupport.NATIVE if options["enable_categorical"] else FactorSupport.NONE
    if (categorical := options.get("categorical_features")) is not None:
        return FactorSupport.NATIVE if isinstance(categorical, str) else FactorSupport.ENCODER
    if children := list_children(estimator):
        # A stack's final estimator receives predictions; a target transformer, the outcome.
        skipped = [options.get("transformer")]
        skipped += [] if options.get("passthrough") else [options.get("final_estimator")]
        supports = [get_factor_support(child) for child in children if child not in skipped]
        if isinstance(estimator, BaseEnsemble | SelectorMixin) or options.get("passthrough"):
            supports.append(FactorSupport.NONE)  # these convert the frame to an array
        return max(supports, default=FactorSupport.NONE)
    is_function = "func" in options and not isinstance(options["func"], np.ufunc)
    is_known = get_library(estimator) in ("sklearn", "sksurv") and not is_function
    return FactorSupport.NONE if is_known else FactorSupport.UNKNOWN


def _contains_imputer(estimator: Any) -> bool:
    return any(type(part).__name__.endswith("Imputer") for part in list_components(estimator))


def _preserves_labels(step: Any) -> bool:
    return getattr(step, "strategy", None) in ("most_frequent", "constant")


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flatten(item)
    else:
        yield value
