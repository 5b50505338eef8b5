"""Validation of options against a constructor's signature."""

import annotationlib
import functools
import inspect
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
lazy import pydantic

from heldout.errors import SettingsError, format_list
from heldout.keywords import suggest_option


@functools.cache
def get_parameters(constructor: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """Return the parameters of `constructor` by name, without `*args` and `**kwargs`."""
    signature = inspect.signature(constructor, annotation_format=annotationlib.Format.FORWARDREF)
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {name: item for name, item in signature.parameters.items() if item.kind not in variadic}


def get_option_values(plugin: object) -> dict[str, Any]:
    """Return the constructor arguments that `plugin` stores as attributes of the same name."""
    names = get_parameters(type(plugin))  # type: ignore[arg-type]
    return {name: getattr(plugin, name) for name in names if hasattr(plugin, name)}


def instantiate[T](constructor: Callable[..., T], options: Mapping[str, Any], what: str) -> T:
    """Validate options and pass them, unconverted, to a constructor.

    Args:
        constructor: A class whose parameter annotations give the option types.
        options: The option values by name.
        what: The subject of error messages, such as "learner 'forest'".

    Returns:
        The instance.

    Raises:
        SettingsError: An option is unknown, missing, of the wrong type, or rejected by
            `constructor`.
    """
    parameters = get_parameters(constructor)
    for key, value in options.items():
        if key not in parameters:
            fallback = f" Its options are: {format_list(parameters, 30) or 'none'}."
            hint = suggest_option(key, parameters) or fallback
            raise SettingsError(f"The {what} has no option {key!r}.{hint}")
        if expected := _find_type_mismatch(value, parameters[key].annotation, constructor):
            raise SettingsError(f"Option {key!r} of the {what} must be {expected}; got {value!r}.")
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in options:
            raise SettingsError(f"The {what} needs the option {key!r}.")
    try:
        return constructor(**options)
    except (TypeError, ValueError) as error:
        reason = str(error.args[0] if error.args else error).rstrip(".")
        raise SettingsError(f"An option of the {what} is invalid: {reason}.") from error


def _find_type_mismatch(value: object, annotation: Any, constructor: Any) -> str | None:
    """Return the expected type as text if `value` does not match `annotation`."""
    namespace = getattr(inspect.unwrap(constructor.__init__), "__globals__", {})
    try:
        expected = _expand_annotation(annotation, namespace, strict=False)
        adapter = pydantic.TypeAdapter(_expand_annotation(annotation, namespace, strict=True))
        adapter.validate_python(value)
    except pydantic.ValidationError:
        return re.sub(r"\b(typing|collections\.abc)\.", "", annotationlib.type_repr(expected))
    except Exception:  # the annotation is unresolvable, or unsupported by pydantic
        pass
    return None


def _expand_annotation(annotation: Any, namespace: dict[str, Any], strict: bool) -> Any:
    """Resolve strings and aliases, and replace list and tuple types with `Sequence`.

    Only scalars are `strict`, because TOML has no other way to write a path, set or enum than
    as a string or a list.
    """
    expand = functools.partial(_expand_annotation, namespace=namespace, strict=strict)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(source := getattr(annotation, "__forward_arg__", annotation), str):
        return expand(eval(source, namespace))
    if isinstance(annotation, typing.TypeAliasType):
        return expand(annotation.__value__)
    if origin in (typing.Union, tuple, list, Sequence):
        union: Any = typing.Union[*(expand(item) for item in arguments if item is not ...)]
        return union if origin is typing.Union else Sequence[union]
    if strict and annotation in (bool, int, float, str):
        return Annotated[annotation, pydantic.Strict(), pydantic.BeforeValidator(_unwrap_scalar)]
    return annotation


def _unwrap_scalar(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value
