"""Adapters from plain functions to metrics and fixed rules."""

import annotationlib
import inspect
from collections.abc import Callable
from typing import Any

from heldout.adapters.fixed_rules import FixedRule
from heldout.adapters.function_metrics import FunctionMetric, LossMetric
from heldout.arrays import Array
from heldout.contracts.learner import Learner
from heldout.contracts.metric import Metric
from heldout.contracts.plugin import Plugin
from heldout.errors import PluginError, format_suggestion


def loss_metric(loss: Callable[[Array, Array], Array], **declared: Any) -> type[Metric]:
    """Create a metric class that averages a per-row loss. Usable as a decorator.

    Args:
        loss: A function `loss(y, predicted)` that returns one number per row.
        **declared: `Metric` declarations, such as `name`, `outcomes` and `better`.

    Returns:
        A subclass of `MeanLoss`, by default named after `loss`.

    Raises:
        PluginError: A keyword in `declared` is not a declaration.
    """
    return _create_subclass(LossMetric, loss, declared)


def function_metric(function: Callable[..., float], **declared: Any) -> type[Metric]:
    """Create a metric class from a scoring function, such as those of `sklearn.metrics`.

    The function is computed within each fold. The values are averaged by each fold's number of
    event and non-event pairs, as `auc` does, or for other outcomes by its number of rows. A mean,
    root mean square or sum over rows is computed on all rows at once.

    Args:
        function: A function `function(y, predicted)` that returns one number. Sampling weights
            require a `sample_weight` parameter.
        **declared: `Metric` declarations, such as `name`, `outcomes` and `better`. With
            `pooled=True`, the function receives the rows of all folds together.

    Returns:
        A subclass of `Metric`, by default named after `function`.

    Raises:
        PluginError: A keyword in `declared` is not a declaration.
    """
    signature = inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    takes_weights = "sample_weight" in signature.parameters
    return _create_subclass(FunctionMetric, function, {"takes_weights": takes_weights} | declared)


def fixed_rule(rule: Any, **declared: Any) -> type[Learner]:
    """Create a learner class that fits nothing: a published score, or a model trained elsewhere.

    Args:
        rule: A `Fit`, a fitted scikit-learn estimator, or a function from a frame of predictors to
            one prediction per row, or to a frame with a column of probabilities for each class.
            Classes are matched to the outcome's by label.
        **declared: `Learner` declarations, such as `name` and `outcomes`.

    Returns:
        A subclass of `Learner`, by default named after `rule`.

    Raises:
        PluginError: A keyword in `declared` is not a declaration.
    """
    if hasattr(rule, "_as_learner"):  # a Fit, which keeps its encoding and its guard
        return _create_subclass(rule._as_learner(), rule, declared)
    return _create_subclass(FixedRule, rule, declared)


def _create_subclass[T: Plugin](base: type[T], source: Any, declared: dict[str, Any]) -> type[T]:
    for key in declared:
        if not hasattr(base, key) and key != "name":
            raise PluginError(f"{key!r} is not a declaration.{format_suggestion(key, dir(base))}")
    name = getattr(source, "__name__", type(source).__name__)
    # The class takes the function's name and module, so that a decorator can replace it.
    namespace = {
        "name": name,
        "source": staticmethod(source),
        "__doc__": inspect.getdoc(source),
        "__module__": getattr(source, "__module__", __name__),
    }
    return type(base)(name, (base,), namespace | declared)  # type: ignore[misc, no-any-return]
