"""Suggestions for an unknown keyword, option, method or plugin name."""

import annotationlib
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any

from heldout.errors import SettingsError, format_list, format_suggestion

# For each keyword, the names that scikit-learn, pandas and R give to the same thing.
_OTHER_NAMES = {
    "data": "x df newdata new_data dataset",
    "outcome": "y y_true target response label truth event_col status",
    "predictors": "x features covariates feature_names",
    "predictions": "y_pred y_score y_prob estimate",
    "exclude": "drop ignore drop_columns",
    "learners": "estimator model models algorithm method",
    "learner": "estimator model algorithm method",
    "metrics": "scoring measures",
    "folds": "cv n_splits k v nfolds",
    "splitter": "cv n_splits folds nfolds test_size train_size resampling",
    "resampler": "b bootstrap n_boot n_bootstrap n_resamples replicates",
    "cluster": "groups ids psu",
    "by": "sensitive_features group groups subgroup subgroups group_by",
    "weights": "sample_weight case_weights",
    "categorical": "categorical_features cat_features factors",
    "imputer": "na_action impute missing",
    "unknown_levels": "handle_unknown allow_new_levels",
    "event": "pos_label positive cause event_level",
    "time": "duration_col",
    "horizon": "times eval_time",
    "threshold": "cutoff",
    "exposure": "treatment",
    "quantiles": "probs centiles",
    "interval": "level conf_level ci",
    "seed": "random_state random_seed",
    "random_state": "seed",
    "n_jobs": "cores ncores workers",
    "separator": "sep delimiter",
    "missing": "na_values na_strings",
    "trees": "n_estimators ntree num_trees",
    "rounds": "n_estimators nrounds num_boost_round",
    "repeats": "n_repeats",
    "replicates": "b n_boot n_bootstrap n_resamples",
    "train_share": "train_size",
}
_ELSEWHERE = {
    "formula": "It is an option of a learner, as in {'name': 'logistic', 'formula': 'age + sex'}.",
    "unknown_levels": "It is a keyword of predict(), assess(), calibrate() and Assessment().",
    "n_jobs": "It is a keyword of Assessment.run() and fit().",
    "n_estimators": "It is an option of a learner, as in {'name': 'forest', 'trees': 500}.",
    "class_weight": "Reweighted classes give miscalibrated risks. Set `threshold` to trade the two "
    "errors, or pass a scikit-learn estimator that has it as the learner.",
}
_PLUGIN_HINTS = {
    ("learner", "lasso"): "Write {'name': 'elastic_net', 'l1_ratio': 1}.",
    ("learner", "ridge"): "Write {'name': 'elastic_net', 'l1_ratio': 0}.",
}
_METHOD_HINTS = {
    ("Assessment", "fit"): "Call run(data) to validate, or heldout.fit() to fit one learner.",
    ("Fit", "predict_proba"): "Call predict_table(data), or use heldout.HeldoutClassifier.",
    ("Fit", "score"): "Call heldout.assess(fit, data).",
}
OUTCOME_HINT = (
    "There is no separate `y`: add it to the table as a column, and name it in `outcome`."
)


class UnknownKeywordError(SettingsError, TypeError):
    """An argument is unknown. It is also the `TypeError` that Python would have raised."""


def suggest_keyword(keyword: str, known: Collection[str]) -> str:
    """Return a sentence on what to write for `keyword`, or "" if nothing is close."""
    if keyword in _ELSEWHERE:
        return f" {_ELSEWHERE[keyword]}"
    return suggest_option(keyword, known)


def suggest_option(option: str, known: Collection[str]) -> str:
    """Return a sentence that suggests a synonym or a near spelling among `known`, or ""."""
    spelling = option.casefold().replace(".", "_")
    for name, others in _OTHER_NAMES.items():
        if name in known and spelling in others.split():
            return f" Did you mean {name!r}?"
    return format_suggestion(option, known)


def suggest_plugin(kind: str, name: str, known: Collection[str]) -> str:
    """Return a sentence on what to write for an unknown plugin's name, or ""."""
    if hint := _PLUGIN_HINTS.get((kind, name.casefold())):
        return f" {hint}"
    if kind == "learner" and name.isidentifier() and name.endswith(("Classifier", "Regressor")):
        return f" Pass the estimator itself, {name}(), or its full import path."
    return format_suggestion(name, known)


def check_method_keywords(*classes: type) -> None:
    """Make the constructors and the public methods of these classes reject an unknown keyword.

    That includes their bases and subclasses in heldout. A scikit-learn method gets a hint too.
    """
    for cls in classes:
        if any(cls.__name__ == owner for owner, _ in _METHOD_HINTS):
            cls.__getattr__ = _explain_missing_method  # type: ignore[attr-defined]
    for base in (base for cls in classes for base in _list_related_classes(cls)):
        if base.__module__.partition(".")[0] == "heldout":
            for name, method in list(vars(base).items()):
                is_public = name == "__init__" or not name.startswith("_")
                if is_public and inspect.isfunction(method) and not _is_wrapper(method):
                    setattr(base, name, _wrap_function(method, is_method=True))


def check_function_keywords(module: ModuleType, *packages: str) -> None:
    """Make the public functions that `module` has from these packages reject an unknown keyword."""
    for name, function in list(vars(module).items()):
        is_public = inspect.isfunction(function) and not name.startswith("_")
        if is_public and function.__module__.startswith(packages):
            wrapper = _wrap_function(function, is_method=False)
            setattr(module, name, wrapper)
            setattr(sys.modules[function.__module__], name, wrapper)  # where pickle looks for it


def _explain_missing_method(instance: object, name: str) -> Any:
    if hint := _METHOD_HINTS.get((type(instance).__name__, name)):
        raise AttributeError(f"{type(instance).__name__} has no method {name!r}. {hint}")
    return object.__getattribute__(instance, name)  # raises the original error


def _list_related_classes(cls: type) -> list[type]:
    subclasses: list[type] = cls.__subclasses__()
    return [*cls.__mro__, *(c for subclass in subclasses for c in _list_related_classes(subclass))]


def _wrap_function(function: Any, is_method: bool) -> Callable[..., Any]:
    code = function.__code__

    def format_name(arguments: tuple[Any, ...]) -> str:
        owner = f"{type(arguments[0]).__name__}." if is_method else ""
        return f"{owner}{function.__name__}".removesuffix(".__init__")

    @functools.wraps(function)
    def check_and_call(*arguments: Any, **keywords: Any) -> Any:
        if keywords and (known := _list_keywords(function)) is not None:
            for keyword in keywords:
                if keyword not in known:
                    name = format_name(arguments)
                    listed = format_list((k for k in known if k != "self"), len(known)) or "none"
                    hint = suggest_keyword(keyword, known) or f" Its keywords are: {listed}."
                    raise UnknownKeywordError(f"{name}() has no keyword {keyword!r}.{hint}")
        if len(arguments) > code.co_argcount and not code.co_flags & inspect.CO_VARARGS:
            listed = format_list(code.co_varnames[is_method : code.co_argcount]) or "none"
            hint = f" {OUTCOME_HINT}" * ("outcome" in (_list_keywords(function) or ()))
            raise UnknownKeywordError(
                f"{format_name(arguments)}() got too many positional arguments. It takes: "
                f"{listed}. Pass the others by keyword.{hint}"
            )
        return function(*arguments, **keywords)

    return check_and_call


def _is_wrapper(function: Any) -> bool:
    return bool(function.__globals__ is globals())


@functools.cache
def _list_keywords(function: Callable[..., Any]) -> Collection[str] | None:
    """Return None if it takes any keyword. A `TypedDict` for `**keywords` gives its keys."""
    signature = inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    names: list[str] = []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            if typing.get_origin(parameter.annotation) is not typing.Unpack:
                return None
            names += typing.get_args(parameter.annotation)[0].__annotations__
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            names.append(parameter.name)
    return dict.fromkeys(names)
