"""Resolution of plugin specifications to validated, labelled instances."""

import importlib.util
import inspect
import pkgutil
import reprlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

lazy from sklearn.base import clone

from heldout.adapters.estimator_adapter import EstimatorLearner
from heldout.adapters.estimators.components import is_estimator
from heldout.adapters.fixed_rules import FixedRule
from heldout.adapters.function_adapters import function_metric
from heldout.contracts.learner import LearnerSource
from heldout.contracts.outcome_type import get_outcome_type
from heldout.contracts.plugin import LabelledPlugin, Plugin
from heldout.data.outcome_encoding import OutcomeEncoding
from heldout.data.roles import OutcomeKind, match_kind
from heldout.data.sample import Sample
from heldout.errors import (
    PluginError,
    SettingsError,
    describe_error,
    format_list,
    format_suggestion,
)
from heldout.registry import hooks, options, registry

type _Outcome = OutcomeEncoding[Sample] | OutcomeKind

# A name; a mapping of "name", "label" and options; a plugin or its class; for a learner, a
# scikit-learn estimator or its import path; for a metric, a function.
type Spec = Any

_LABEL_HINT = "To label one, write {'name': estimator_or_name, 'label': 'mine'}."


def resolve(kind: str, spec: Spec, outcome: _Outcome, **defaults: object) -> LabelledPlugin[Any]:
    """Create and validate the plugin that a specification describes.

    Args:
        kind: "learner", "metric", "splitter", "resampler", "estimand" or "analysis".
        spec: A name; a mapping of "name", "label" and options; or a plugin instance or class. For a
            learner, also a `Fit`, a scikit-learn estimator or its import path. For a metric, also
            a function.
        outcome: What the plugin must support: `sample.outcome`, or a kind such as "binary".
        **defaults: Option values that replace the class's defaults, unless `spec` sets them.

    Returns:
        An object with the instance as `plugin` and its label in result tables as `label`.

    Raises:
        SettingsError: The name or an option is invalid, or `outcome` is not supported.
        PluginError: The class violates its contract, or a required package is not installed.
    """
    settings = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
    if "name" not in settings:
        raise SettingsError(
            f"Each {kind} given as a mapping needs a 'name'; got the keys "
            f"{format_list(map(repr, settings)) or 'none'}. {_LABEL_HINT}"
        )
    name, label = settings.pop("name"), settings.pop("label", None)
    plugin: Any
    target = _find_by_name(kind, name, _get_kind(outcome)) if isinstance(name, str) else name
    if kind == "metric" and inspect.isroutine(target):
        target = function_metric(target)
    if kind == "learner" and isinstance(target, LearnerSource):
        target = target._as_learner()
    if kind == "learner" and is_estimator(target):
        plugin = EstimatorLearner(configure_estimator(target, settings))
        name = plugin.name
    elif inspect.isclass(target):
        registry.check_class(kind, target)
        name = name if isinstance(name, str) else cast(type[Plugin], target).name
        plugin = options.instantiate(target, defaults | settings, f"{kind} {name!r}")
    elif not isinstance(target, Plugin) or target._plugin_kind != kind:
        raise SettingsError(
            f"Each {kind} must be a name, a mapping with a 'name', or a heldout.{kind.title()}; "
            f"got {reprlib.repr(target)}.{_suggest_spec(kind, target)}"
        )
    elif settings:
        raise SettingsError(f"Set the options {format_list(settings)} in the {kind}'s constructor.")
    else:
        registry.check_class(kind, type(target))
        plugin, name = target, target.name
    return LabelledPlugin(
        name if label is None else str(label), _require_support(kind, name, plugin, outcome)
    )


def resolve_all(
    kind: str, specs: Spec | Sequence[Spec] | None, outcome: _Outcome
) -> list[LabelledPlugin[Any]]:
    """Resolve several specifications, as `resolve` does.

    Args:
        kind: "learner", "metric", "splitter", "resampler", "estimand" or "analysis".
        specs: One specification, a sequence, or None for the installed defaults.
        outcome: What the plugin must support: `sample.outcome`, or a kind such as "binary".

    Returns:
        The plugins, with distinct labels.

    Raises:
        SettingsError: `specs` is empty, or a label is duplicated.
    """
    if specs is None:
        return resolve_matching(kind, outcome, lambda plugin: plugin.default)
    resolved = [
        resolve(kind, spec, outcome)
        for spec in (specs if isinstance(specs, list | tuple) else [specs])
    ]
    if not resolved:
        raise SettingsError(f"Name at least one {kind}.")
    for label, count in Counter(labelled.label for labelled in resolved).items():
        if count > 1:
            raise SettingsError(
                f"{count} {hooks.KINDS[kind]} have the label {label!r}. Give each a distinct "
                "'label', as in "
                '{"name": ..., "label": "second"}.'
            )
    return resolved


def resolve_matching(
    kind: str, outcome: _Outcome, predicate: Callable[[Any], bool]
) -> list[LabelledPlugin[Any]]:
    """Instantiate the installed plugins that match a predicate and have no required option.

    Args:
        kind: "learner", "metric", "splitter", "resampler", "estimand" or "analysis".
        outcome: What the plugin must support: `sample.outcome`, or a kind such as "binary".
        predicate: A function from a plugin class to whether to include it.

    Returns:
        The plugins in registry order, without those whose required packages are missing.
    """
    by_label: dict[str, LabelledPlugin[Any]] = {}
    for entry in registry.get_registry().select_entries(kind, _get_kind(outcome)):
        plugin = entry.plugin
        if predicate(plugin) and not find_missing_packages(plugin):
            parameters = options.get_parameters(plugin).values()
            if all(option.default is not option.empty for option in parameters):
                label = entry.full_name if plugin.name in by_label else plugin.name
                instance = options.instantiate(plugin, {}, f"{kind} {label!r}")
                if adapted := _adapt(kind, instance, outcome, is_default=True):
                    by_label[label] = LabelledPlugin(label, adapted)
    return list(by_label.values())


def find_missing_packages(plugin: Plugin | type[Plugin]) -> list[str]:
    """Return the packages in `plugin.requires` that are not installed."""
    return [name for name in plugin.requires if not importlib.util.find_spec(name.split(".")[0])]


def _suggest_spec(kind: str, target: object) -> str:
    """Return the equivalent of a scikit-learn idiom: a (label, estimator) pair, or a `cv`."""
    if isinstance(target, tuple):
        return f" {_LABEL_HINT}"
    if kind == "splitter":
        return " For cross-validation, write {'name': 'kfold', 'folds': 5}."
    return ""


def _get_kind(outcome: _Outcome) -> str:
    return outcome if isinstance(outcome, str) else outcome.kind


def _find_by_name(kind: str, name: str, outcome: str) -> Any:
    """Return an installed plugin class or, for a learner, the estimator at an import path."""
    try:
        return registry.get_registry().find(kind, name, outcome).plugin
    except SettingsError as lookup_error:
        if kind != "learner" or not {".", ":"} & set(name):
            raise
        try:
            target = pkgutil.resolve_name(name)
        except Exception as error:
            reason = f"Importing {name!r} also failed: {describe_error(error)}"
            raise SettingsError(f"{lookup_error} {reason}") from error
    if not is_estimator(target):
        raise SettingsError(f"The learner {name!r} is not a scikit-learn estimator.")
    return target


def configure_estimator(estimator: Any, settings: dict[str, Any], role: str = "learner") -> Any:
    """Return a new estimator with `settings` applied and validated."""
    description = f"{role} {getattr(estimator, '__name__', type(estimator).__name__)!r}"
    try:
        estimator = estimator() if inspect.isclass(estimator) else clone(estimator)
        for key in settings.keys() - (parameters := estimator.get_params()).keys():
            raise SettingsError(
                f"The {description} has no option {key!r}.{format_suggestion(key, parameters)}"
            )
        if settings:
            estimator.set_params(**settings)
        if hasattr(estimator, "_parameter_constraints"):  # otherwise validated only by fit()
            estimator._validate_params()
    except (TypeError, ValueError) as error:
        raise SettingsError(f"The {description} has invalid options: {error}") from error
    return estimator


def _adapt(kind: str, plugin: Plugin, outcome: _Outcome, is_default: bool) -> Plugin | None:
    if isinstance(plugin, FixedRule) and not (is_default or plugin.declares_outcomes()):
        return plugin
    if isinstance(outcome, str):
        return plugin if match_kind(outcome, plugin.outcomes) else None
    return get_outcome_type(outcome).adapt_plugin(kind, plugin, is_default)


def _require_support(kind: str, name: str, plugin: Plugin, outcome: _Outcome) -> Plugin:
    if (adapted := _adapt(kind, plugin, outcome, is_default=False)) is None:
        raise SettingsError(
            f"The {kind} {name!r} is for a {' or '.join(plugin.outcomes)} outcome, but the "
            f"outcome is {_get_kind(outcome)}."
        )
    if missing := find_missing_packages(plugin):
        raise PluginError(
            f"The {kind} {name!r} requires {format_list(missing)}, which must be installed."
        )
    return adapted
