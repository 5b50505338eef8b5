"""Detection of estimators that are not refitted, whose scores would not be held out."""

import warnings
from typing import Any, NoReturn

import numpy as np
lazy from sklearn.base import clone
lazy from sklearn.exceptions import NotFittedError

from heldout.adapters.estimators.components import (
    get_final_step,
    get_library,
    is_estimator,
    is_predictor,
    list_components,
    list_parameter_values,
)
from heldout.adapters.estimators.environment import seed_estimator
from heldout.adapters.estimators.inputs import build_frame, build_target
from heldout.data.sample import Sample
from heldout.errors import SettingsError

_PROBE_ROW_COUNT = 200
_REFITTING_LIBRARIES = ("sklearn", "sksurv", "xgboost", "lightgbm", "catboost")


def reject_prefitted(estimator: Any) -> None:
    """Raise `SettingsError` if a component of a cloned estimator has kept its fitted state."""
    for component in list_components(estimator):
        options = component.get_params(deep=False)
        if options.get("prefit") is True or str(options.get("cv")) == "prefit":
            _raise_not_refitted(component, "it is declared as prefit")
        if clone(component) is component:
            _raise_not_refitted(component, "cloning keeps its fitted state")
        for value in list_parameter_values(component):
            owner = getattr(value, "__self__", None)
            if is_estimator(owner) and hasattr(owner, "n_features_in_"):
                _raise_not_refitted(component, f"it calls a fitted {type(owner).__name__}")


def reject_outcome_independent(estimator: Any, sample: Sample) -> None:
    """Raise `SettingsError` if a custom predictor gives the same output for any training data."""
    for component in list_components(estimator):
        final_step = get_final_step(component)
        is_custom = get_library(final_step) not in _REFITTING_LIBRARIES
        if is_custom and is_predictor(final_step) and _ignores_outcome(component, sample):
            _raise_not_refitted(final_step, "its predictions do not depend on the training outcome")


def _ignores_outcome(estimator: Any, sample: Sample) -> bool:
    generator = np.random.default_rng(0)
    rows = generator.permutation(len(sample))[:_PROBE_ROW_COUNT]
    target = build_target(sample)[rows]
    # A subset changes the outcome's distribution too, which is all that a recalibration learns.
    subset = np.r_[np.argsort(target, kind="stable")[len(rows) // 4 :], target.argsort()[:2]]
    targets = target, target[generator.choice(subset, len(rows))]
    for keeps_factors in (True, False):
        frame = build_frame(sample.x.take(rows), keeps_factors)
        try:
            first, second = (_fit_and_predict(clone(estimator), frame, y) for y in targets)
        except NotFittedError:  # it wraps a fitted model, which cloning has reset
            return True
        except Exception:  # the probe's rows do not suit it; the study's fits report real errors
            continue
        return bool(np.array_equal(first, second) and np.ptp(first, axis=0).any())
    return False


def _fit_and_predict(estimator: Any, frame: Any, target: Any) -> Any:
    with warnings.catch_warnings(action="ignore"), seed_estimator(estimator, 0):
        estimator.fit(frame, target)
        method = "predict_proba" if hasattr(estimator, "predict_proba") else "predict"
        return np.asarray(getattr(estimator, method)(frame), np.float64)


def _raise_not_refitted(component: Any, reason: str) -> NoReturn:
    raise SettingsError(
        f"{type(component).__name__} is not refitted to the training rows ({reason}), so its "
        "scores would not be held out. Pass an unfitted estimator, or wrap a model that was "
        "fitted to other data in heldout.fixed_rule()."
    )
