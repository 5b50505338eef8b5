"""The error for an unknown keyword of a public function, with a suggestion."""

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
    "by": "group groups subgroup subgroups group_by",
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
}
_ELSEWHERE = {
    "formula": "It is an option of a learner, as in {'name': 'logistic', 'formula': 'age + sex'}.",
    "unknown_levels": "It is a keyword of predict(), assess(), calibrate() and Assessment().",
}


class UnknownKeywordError(SettingsError, TypeError):
    """A keyword is unknown. It is also the `TypeError` that Python would have raised."""


def suggest_keyword(keyword: str, known: Collection[str]) -> str:
    """Return a sentence on what to write for `keyword`, or "" if nothing is close."""
    spelling = keyword.casefold().replace(".", "_")
    for name, others in _OTHER_NAMES.items():
        if name in known and spelling in others.split():
            return f" Did you mean {name!r}?"
    return f" {_ELSEWHERE[keyword]}" if keyword in _ELSEWHERE else format_suggestion(keyword, known)


def check_method_keywords(*classes: type) -> None:
    """Make the constructors and the public methods of these classes reject an unknown keyword.

    That includes their bases and subclasses in heldout.
    """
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


def _list_related_classes(cls: type) -> list[type]:
    subclasses: list[type] = cls.__subclasses__()
    return [*cls.__mro__, *(c for subclass in subclasses for c in _list_related_classes(subclass))]


def _wrap_function(function: Any, is_method: bool) -> Callable[..., Any]:
    @functools.wraps(function)
    def check_and_call(*arguments: Any, **keywords: Any) -> Any:
        if keywords and (known := _list_keywords(function)) is not None:
            for keyword in keywords:
                if keyword not in known:
                    name = function.__name__
                    if is_method:
                        name = f"{type(arguments[0]).__name__}.{name}".removesuffix(".__init__")
                    listed = format_list((k for k in known if k != "self"), len(known)) or "none"
                    hint = suggest_keyword(keyword, known) or f" Its keywords are: {listed}."
                    raise UnknownKeywordError(f"{name}() has no keyword {keyword!r}.{hint}")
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
