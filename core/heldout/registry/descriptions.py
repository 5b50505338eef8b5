"""JSON-compatible descriptions of plugins, for listings and run records."""

import inspect
import math
import numbers
from collections.abc import Mapping
from typing import Any

from heldout.contracts.plugin import LabelledPlugin, Plugin
from heldout.registry import options, registry
from heldout.registry.resolution import find_missing_packages

# The declarations of all plugin kinds.
DECLARATIONS = (
    *("outcomes", "takes_counts", "takes_weights", "takes_missing", "takes_clusters", "needs"),
    *("better", "bounds", "table", "resampled", "contrast", "ratio", "reads", "default"),
    *("headline", "ranking", "parametric", "requires"),
)


def describe_entry(entry: registry.RegistryEntry) -> dict[str, Any]:
    """Describe an installed plugin class.

    Args:
        entry: The registry entry.

    Returns:
        The plugin's origin, summary, option defaults, declarations and missing packages.
    """
    plugin = entry.plugin
    defaults = {
        name: "(required)" if option.default is option.empty else to_json_value(option.default)
        for name, option in options.get_parameters(plugin).items()
    }
    return {
        "kind": entry.kind,
        "name": plugin.name,
        "distribution": entry.distribution,
        "version": entry.version,
        "summary": _get_summary(plugin),
        "options": defaults,
        "declares": _get_declarations(plugin),
        "missing": find_missing_packages(plugin),
    }


def describe_capabilities(description: Mapping[str, Any]) -> list[str]:
    """Format a plugin's declarations for display.

    Args:
        description: The result of `describe_entry` or `describe_plugin`.

    Returns:
        One phrase per declaration, such as "lower is better".
    """
    declarations = description["declares"]
    phrases = [*declarations["outcomes"]]
    phrases += [
        key.removeprefix("takes_")
        for key, enabled in declarations.items()
        if key.startswith("takes_") and enabled
    ]
    phrases += [f"needs {need}" for need in declarations.get("needs", ())]
    if (better := declarations.get("better")) is not None:
        phrases.append(f"{better} is better" if isinstance(better, str) else f"ideal {better:g}")
    return phrases + [key for key in ("ratio", "default") if declarations.get(key)]


def describe_plugin[T: Plugin](labelled: LabelledPlugin[T] | None) -> dict[str, Any] | None:
    """Describe a plugin instance for the run record.

    Args:
        labelled: The plugin and its label, or None.

    Returns:
        The plugin's label, origin, summary, option values and declarations. None for None.
    """
    if labelled is None:
        return None
    plugin = labelled.plugin
    entries = registry.get_registry().entries
    entry = next((entry for entry in entries if entry.plugin is type(plugin)), None)
    return {
        "label": labelled.label,
        "name": plugin.name,
        # An adapter sets the title of the plugin that it wraps on its instance.
        "title": get_title(type(plugin)) or getattr(plugin, "__dict__", {}).get("title", ""),
        "distribution": entry and entry.distribution,
        "version": entry and entry.version,
        "summary": _get_summary(type(plugin)),
        "options": {
            name: to_json_value(value) for name, value in options.get_option_values(plugin).items()
        },
        "declares": _get_declarations(plugin),
    }


def get_title(plugin: type[Plugin]) -> str:
    """Return a plugin's display name.

    Args:
        plugin: The plugin class.

    Returns:
        Its `title`. A subclass that sets another `name` does not inherit the title. Empty if it
            has none.
    """
    for base in plugin.__mro__:
        if isinstance(title := vars(base).get("title"), str):
            return title
        if "name" in vars(base):
            break
    return ""


def to_json_value(value: object) -> Any:
    """Convert a value to JSON-compatible types, recursively.

    Args:
        value: Any object.

    Returns:
        The converted value. Non-finite numbers become None, and unsupported types their repr.
    """
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    return " ".join(repr(value).split())


def _get_summary(plugin: type[Plugin]) -> str:
    return " ".join(inspect.cleandoc(plugin.__doc__ or "").split("\n\n")[0].split())


def _get_declarations(plugin: Plugin | type[Plugin]) -> dict[str, Any]:
    return {
        name: to_json_value(getattr(plugin, name)) for name in DECLARATIONS if hasattr(plugin, name)
    }
