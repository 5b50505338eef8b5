"""Display names of plugins and of table columns."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Self

import attrs

from heldout.contracts.plugin import LabelledPlugin
from heldout.registry.descriptions import get_title
from heldout.registry.registry import get_registry

# The column names for which `humanize_name` is not good enough.
_CORE_TITLES = {
    "n": "Rows",
    "se": "SE",
    "fmi": "Missing information",
    "sd": "SD",
    "p_value": "p",
    "p_adjusted": "Adjusted p",
    "learner": "Model",
    "metric": "Measure",
}


@attrs.frozen
class Titles:
    """Maps labels and column names to display names. `overrides` has those of plugins."""

    overrides: Mapping[str, str]

    @classmethod
    def from_plugins(cls, kind: str, descriptions: Iterable[Mapping[str, Any]] = ()) -> Self:
        """Prefer the stored titles to those of the installed plugins. A user's label is kept."""
        installed = {
            entry.plugin.name: title
            for entry in get_registry().list_entries(kind)
            if (title := get_title(entry.plugin))
        }
        stored = {}
        for description in descriptions:
            label, name = description["label"], description["name"]
            title = description["title"] or humanize_name(name)
            stored[label] = title if label.rpartition(":")[2] == name else label
        counts = Counter(stored.values())
        return cls(
            installed | {k: title if counts[title] == 1 else k for k, title in stored.items()}
        )

    def get(self, name: str) -> str:
        """Return the display name of a label or of a column."""
        return self.overrides.get(name) or _CORE_TITLES.get(name) or humanize_name(name)

    def extend(self, titles: Mapping[str, str]) -> Self:
        return attrs.evolve(self, overrides={**self.overrides, **titles})


@attrs.frozen
class CodeNames(Titles):
    """Leaves every name as it is in the tables."""

    overrides: Mapping[str, str] = attrs.field(factory=dict)

    def get(self, name: str) -> str:
        return name


def humanize_name(name: str) -> str:
    """Convert 'risk_ratio' to 'Risk ratio'."""
    text = name.replace("_", " ").strip()
    return text[:1].upper() + text[1:]


def format_options(plugin: Mapping[str, Any]) -> str:
    """Format the options in a plugin's description as 'trees = 400, depth = 6'."""
    items = plugin["options"].items()
    return ", ".join(f"{k} = {value}" for k, value in items if value is not None and value != [])


def format_plugin(plugin: Mapping[str, Any]) -> str:
    """Format a plugin's description as 'Random forest (trees = 400)'."""
    title = plugin["title"] or humanize_name(plugin["name"])
    label = title if plugin["label"].rpartition(":")[2] == plugin["name"] else plugin["label"]
    details = ", ".join(filter(None, [title * (label != title), format_options(plugin)]))
    return f"{label} ({details})" if details else label


def format_resampler(resampler: Mapping[str, Any]) -> str:
    """Format a resampler's description as '2,000 bootstrap resamples'."""
    # Only a built-in title is known to start with no proper noun.
    is_titled = resampler["title"] and resampler["distribution"] != "heldout"
    name = resampler["title"] if is_titled else resampler["name"].replace("_", " ")
    return f"{resampler['options'].get('replicates', 0):,} {name} resamples"


def get_display_name(labelled: LabelledPlugin[Any]) -> str:
    """Return the plugin's title, unless the user has given it a label."""
    if labelled.label.rpartition(":")[2] != labelled.plugin.name:
        return labelled.label
    return get_title(type(labelled.plugin)) or humanize_name(labelled.plugin.name)
