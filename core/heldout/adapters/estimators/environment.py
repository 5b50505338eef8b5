"""The process-wide state on which an estimator's results depend."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
lazy import joblib
lazy import sklearn

from heldout.adapters.estimators.components import list_components, list_parameter_values


@contextlib.contextmanager
def apply_config(config: Mapping[str, Any]) -> Iterator[None]:
    """Apply the parent's `sklearn.get_config()`, and keep inner `n_jobs` in this thread."""
    with sklearn.config_context(**config), joblib.parallel_config(backend="sequential"):
        yield


@contextlib.contextmanager
def seed_estimator(estimator: Any, seed: int) -> Iterator[None]:
    """Seed unseeded components and splitters in place, and numpy's global generator temporarily."""
    for component in list_components(estimator):
        if component.get_params(deep=False).get("random_state", 0) is None:
            component.set_params(random_state=seed)
        for value in list_parameter_values(component):
            if hasattr(value, "get_n_splits") and getattr(value, "random_state", 0) is None:
                value.random_state = seed
    # Components without a `random_state`, such as TargetEncoder, use the global generator.
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002
