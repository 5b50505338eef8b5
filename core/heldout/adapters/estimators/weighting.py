"""Delivery of sampling weights to an estimator's predictors and inner scorers."""

import inspect
from collections.abc import Mapping
from typing import Any

lazy import sklearn
lazy from sklearn.ensemble import BaseEnsemble
lazy from sklearn.metrics import get_scorer
lazy from sklearn.utils.metadata_routing import get_routing_for_object
lazy from sklearn.utils.validation import has_fit_parameter

from heldout.adapters.estimators.components import (
    get_library,
    list_children,
    list_components,
    list_predicting_children,
    list_steps,
)
from heldout.arrays import Array


def accepts_weights(estimator: Any) -> bool:
    """Return whether every component that predicts the outcome can use sampling weights."""
    has_parameter = bool(has_fit_parameter(estimator, "sample_weight"))
    if _is_routing_enabled() and _get_requests(estimator, "fit").get("sample_weight") is False:
        return False
    children = list_predicting_children(estimator)
    if not children or isinstance(estimator, BaseEnsemble):  # bagging draws rows by weight
        return has_parameter
    forwards = inspect.getfullargspec(inspect.unwrap(estimator.fit)).varkw is not None
    return (has_parameter or forwards) and all(map(accepts_weights, children))


def fit_with_weights(estimator: Any, frame: Any, target: Any, weights: Array) -> None:
    """Fit in place. Metadata routing is the only way for weights to reach nested pipelines."""
    keeps_requests = _is_routing_enabled()
    if not keeps_requests and not _supports_routing(estimator):
        estimator.fit(frame, target, **{_get_weight_keyword(estimator): weights})
        return
    with sklearn.config_context(enable_metadata_routing=True):
        keywords = _request_weights(estimator, True, keeps_requests)
        keywords = get_routing_for_object(estimator).consumes("fit", keywords)
        estimator.fit(frame, target, **dict.fromkeys(keywords or ["sample_weight"], weights))


def _is_routing_enabled() -> bool:
    return bool(sklearn.get_config()["enable_metadata_routing"])


def _supports_routing(estimator: Any) -> bool:
    containers = list(filter(list_children, list_components(estimator)))
    if not containers or any(get_library(container) != "sklearn" for container in containers):
        return False
    try:
        with sklearn.config_context(enable_metadata_routing=True):
            get_routing_for_object(estimator)
    except NotImplementedError:
        return False
    return all(
        hasattr(component, "get_metadata_routing") for component in list_components(estimator)
    )


def _get_weight_keyword(estimator: Any) -> str:
    """Return the `fit` keyword that reaches the final predictor without metadata routing."""
    if list_steps(estimator):
        name, step = estimator.steps[-1]
        return f"{name}__{_get_weight_keyword(step)}"
    inner = getattr(estimator, "estimator", getattr(estimator, "regressor", None))
    if inner is None or has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    return _get_weight_keyword(inner)


def _get_requests(component: Any, method: str) -> dict[str, Any]:
    """Return the component's own metadata requests. Each is a flag, an alias, or None."""
    if not hasattr(component, f"set_{method}_request"):
        return {}
    return dict(getattr(component._get_metadata_request(), method).requests)


def _request_weights(component: Any, is_weighted: bool, keeps_requests: bool) -> set[str]:
    """Set the requests of a component and its descendants, and return the requested keywords."""
    requests = []
    for method in ("fit", "score"):
        if "sample_weight" in (declared := _get_requests(component, method)):
            request = declared["sample_weight"] if keeps_requests else None
            requests.append(is_weighted if request is None else request)
            getattr(component, f"set_{method}_request")(sample_weight=requests[-1])
    options = component.get_params(deep=False)
    if "cv" in options and (scoring := options.get("scoring")) is not None:
        component.scoring = _weight_scorers(scoring, is_weighted, keeps_requests)
    keywords = {"sample_weight" if request is True else request for request in requests if request}
    predictors = list_predicting_children(component)
    for child in list_children(component):
        keywords |= _request_weights(child, is_weighted and child in predictors, keeps_requests)
    return keywords


def _weight_scorers(scoring: Any, is_weighted: bool, keeps_requests: bool) -> Any:
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, Mapping):
        return {
            name: _weight_scorers(scorer, is_weighted, keeps_requests)
            for name, scorer in scoring.items()
        }
    scorer = get_scorer(scoring)
    if hasattr(scorer, "set_score_request"):
        requests = get_routing_for_object(scorer).score.requests
        if "sample_weight" in requests and not (
            keeps_requests and requests["sample_weight"] is not None
        ):
            scorer.set_score_request(sample_weight=is_weighted)
    return scorer
