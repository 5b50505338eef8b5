"""The classes that a saved fit may hold. Loading constructs no others."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, overload

import attrs

from heldout.errors import PluginError

# The classes by every name under which a file may have them, and each class name's stored name.
_CLASSES: dict[str, type] = {}
_STORED_NAMES: dict[str, str] = {}


@overload
def savable[T: type](target: str) -> Callable[[T], T]: ...
@overload
def savable[T: type](target: T) -> T: ...
def savable(target: Any) -> Any:
    """Declare that instances of a class may be part of a saved fit. A class decorator.

    `@savable("my_model")` stores them under that tag, so that the class can be renamed or moved
    within its package. A bare `@savable` stores the class's name.

    The state of an attrs class or named tuple is its fields, unless it defines `get_state` and
    `from_state`, as any other class must. An attrs field is stored under its `alias`. Subclasses
    need their own declaration. If the class has a method `check_state`, loading calls it, and it
    raises `ValueError` for an invalid state. If its `holds_rows` is true, or is a sentence that
    says why, saving requires `include_fingerprints`.

    Args:
        target: The tag, or the class. The class's module must be imported by the time its plugin's
            entry point has loaded.

    Returns:
        The class, unchanged; for a tag, the decorator.

    Raises:
        PluginError: If the class has neither fields nor those two methods.
    """
    return (
        partial(_declare_class, tag=target) if isinstance(target, str) else _declare_class(target)
    )


def _declare_class(cls: type, tag: str = "") -> type:
    if not (attrs.has(cls) or hasattr(cls, "_fields") or defines_state(cls)):
        raise PluginError(
            f"The savable class {cls.__name__} must be an attrs class or a named tuple, or define "
            "get_state() and from_state(). Write @heldout.savable above @attrs.frozen."
        )
    name = format_class_name(cls)
    _STORED_NAMES[name] = f"{get_package_name(name)}:{tag}" if tag else name
    _CLASSES[name] = _CLASSES[_STORED_NAMES[name]] = cls
    return cls


def defines_state(cls: type) -> bool:
    """Return whether `cls` itself, and not a base class, defines both state methods."""
    return {"get_state", "from_state"} <= vars(cls).keys()


def format_class_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def get_package_name(class_name: str) -> str:
    return class_name.partition(":")[0].partition(".")[0]


def get_stored_name(cls: type) -> str:
    return _STORED_NAMES[format_class_name(cls)]


def find_savable_class(name: str) -> type | None:
    """Return the class of that tag, or of that name, which may have moved within its package."""
    if name in _CLASSES:
        return _CLASSES[name]
    package, qualified_name = get_package_name(name), name.partition(":")[2]
    matches = {
        cls
        for key, cls in _CLASSES.items()
        if cls.__qualname__ == qualified_name and get_package_name(key) == package
    }
    return matches.pop() if len(matches) == 1 else None


def is_savable(cls: type) -> bool:
    return format_class_name(cls) in _STORED_NAMES


def get_state(value: Any) -> Any:
    """Return what saving writes of a savable instance."""
    return value.get_state() if hasattr(value, "get_state") else get_field_values(value)


def create_from_state(cls: Any, state: Mapping[str, Any]) -> Any:
    """Return the instance of a savable class that has this state."""
    return cls.from_state(state) if hasattr(cls, "from_state") else cls(**state)


def get_field_values(value: Any) -> Mapping[str, Any]:
    """Return the constructor arguments of an attrs instance or named tuple."""
    if isinstance(value, tuple):
        return dict(zip(value._fields, value, strict=True))  # type: ignore[attr-defined]
    fields = attrs.fields(type(value))
    return {field.alias: getattr(value, field.name) for field in fields if field.init}
