"""The plugin registry. Entry points load independently, so one failure affects no other."""

import functools
import inspect
import re
import types
from collections.abc import Iterator
from typing import Any

import attrs
import importlib_metadata
import pluggy

from heldout.contracts.plugin import Plugin
from heldout.data.roles import match_kind
from heldout.errors import (
    PluginError,
    SettingsError,
    describe_error,
    format_list,
    format_suggestion,
)
from heldout.keywords import suggest_plugin
from heldout.messages import Failure
from heldout.registry import hooks


@attrs.frozen
class RegistryEntry:
    """A plugin class, its kind, and the name and version of its distribution."""

    kind: str
    plugin: type[Plugin]
    distribution: str
    version: str

    @property
    def full_name(self) -> str:
        return f"{self.distribution}:{self.plugin.name}"


@attrs.frozen
class Registry:
    """The available plugins, and the entry points that failed to load."""

    entries: tuple[RegistryEntry, ...]
    broken: tuple[Failure, ...]

    def list_entries(self, kind: str) -> list[RegistryEntry]:
        """Return the entries of one plugin `kind`, in registry order."""
        return [entry for entry in self.entries if entry.kind == kind]

    def select_entries(self, kind: str, outcome: str) -> list[RegistryEntry]:
        """Return one entry for each full name. A name may have a class for each outcome kind."""
        selected: dict[str, RegistryEntry] = {}
        for entry in self.list_entries(kind):
            rival = selected.get(entry.full_name, entry)
            best_kind = match_kind(outcome, (*entry.plugin.outcomes, *rival.plugin.outcomes))
            if entry is rival or best_kind in entry.plugin.outcomes:
                selected[entry.full_name] = entry
        return list(selected.values())

    def find(self, kind: str, name: str, outcome: str) -> RegistryEntry:
        """Look up a plugin by name.

        Args:
            kind: "learner", "metric", "splitter", "resampler", "estimand" or "analysis".
            name: The plugin's name, or `distribution:name`.
            outcome: The outcome's kind, which selects among the classes of one name.

        Returns:
            The matching entry.

        Raises:
            SettingsError: `name` is unknown or ambiguous.
        """
        candidates = self.select_entries(kind, outcome)
        matches = [entry for entry in candidates if name in (entry.plugin.name, entry.full_name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise SettingsError(
                f"More than one {kind} is named {name!r}. Use one of: "
                f"{format_list(repr(entry.full_name) for entry in matches)}."
            )
        names = [entry.full_name if ":" in name else entry.plugin.name for entry in candidates]
        hint = suggest_plugin(kind, name, names)
        failures = "".join(
            f" Plugin {point.plugin} ({point.stage}) failed to load: {point.cause}"
            for point in self.broken
        )
        raise SettingsError(
            f"Unknown {kind} {name!r}.{hint} `heldout plugins` lists what is installed.{failures}"
        )


_REGISTERED: dict[tuple[str, str, frozenset[str]], RegistryEntry] = {}


def register[T: type[Plugin]](plugin: T) -> T:
    """Make a plugin class available by name in this process. Usable as a class decorator.

    Registering a name again for the same kind of outcome replaces the earlier class, so a notebook
    cell can be rerun.

    Args:
        plugin: A subclass of one of the six contracts, such as `Learner`.

    Returns:
        `plugin`, unchanged.

    Raises:
        PluginError: `plugin` is not such a subclass, is abstract, or declares no `name`.
    """
    module = types.ModuleType("registered")
    setattr(
        module, f"heldout_{hooks.KINDS[get_plugin_kind(plugin)]}", hooks.hookimpl(lambda: [plugin])
    )
    for kind, validated in _collect_plugins(module):
        name, outcomes = validated.name, frozenset[str](validated.outcomes)
        for key in [key for key in _REGISTERED if key[:2] == (kind, name) and key[2] & outcomes]:
            del _REGISTERED[key]
        _REGISTERED[kind, name, outcomes] = RegistryEntry(kind, validated, "registered", "")
    return plugin


def list_registered() -> list[type[Plugin]]:
    """Return the classes passed to `register`."""
    return [entry.plugin for entry in _REGISTERED.values()]


def get_registry() -> Registry:
    """Return the plugins from entry points, followed by those passed to `register`."""
    installed = load_entry_points()
    return attrs.evolve(installed, entries=(*installed.entries, *_REGISTERED.values()))


@functools.cache
def load_entry_points() -> Registry:
    """Load and cache the entry points, recording those that fail."""
    entries: dict[RegistryEntry, None] = {}
    broken = []
    entry_points = _find_entry_points()
    # Built-in plugins first, then by name, so that table order is the same on every machine.
    entry_points.sort(key=lambda item: (item[0][0] != "heldout", item[0], item[1].name))
    for (distribution, version), point in entry_points:
        try:
            plugins = list(_collect_plugins(point.load()))
        except (Exception, SystemExit) as error:
            broken.append(Failure("distribution", distribution, point.value, describe_error(error)))
        else:
            entries |= {
                RegistryEntry(kind, plugin, distribution, version): None for kind, plugin in plugins
            }
    return Registry(tuple(entries), tuple(broken))


def _collect_plugins(module: object) -> Iterator[tuple[str, type[Plugin]]]:
    """Yield the kind and class of each plugin that the hooks of `module` return."""
    manager = pluggy.PluginManager(hooks.ENTRY_POINT_GROUP)
    manager.add_hookspecs(hooks)
    manager.register(module)
    kinds_by_hook = {f"heldout_{plural}": kind for kind, plural in hooks.KINDS.items()}
    callers = manager.get_hookcallers(module)
    if not callers:
        raise PluginError("The module has no function marked with @heldout.hookimpl.")
    for caller in callers:
        if caller.name not in kinds_by_hook:
            raise PluginError(
                f"Unknown hook {caller.name!r}.{format_suggestion(caller.name, kinds_by_hook)}"
            )
        results = caller()
        if len(results) != 1 or not isinstance(results[0], list | tuple):
            raise PluginError(f"{caller.name}() must return a list of classes; got {results}.")
        for plugin in results[0]:
            check_class(kinds_by_hook[caller.name], plugin)
            yield kinds_by_hook[caller.name], plugin


def get_plugin_kind(plugin: object) -> str:
    """Identify the contract that a class implements.

    Args:
        plugin: The class.

    Returns:
        A key of `hooks.KINDS`.

    Raises:
        PluginError: `plugin` is not a subclass of any contract.
    """
    if inspect.isclass(plugin) and issubclass(plugin, Plugin) and plugin._plugin_kind:
        return plugin._plugin_kind
    raise PluginError(f"{plugin!r} is not the class of a plugin: {', '.join(hooks.KINDS)}.")


def check_class(kind: str, plugin: object) -> None:
    """Validate a plugin class against its contract.

    Args:
        kind: "learner", "metric", "splitter", "resampler", "estimand" or "analysis".
        plugin: The class.

    Raises:
        PluginError: `plugin` has the wrong base class, is abstract, or declares no `name`.
    """
    if not (inspect.isclass(plugin) and issubclass(plugin, Plugin) and plugin._plugin_kind == kind):
        raise PluginError(f"{plugin!r} is not a subclass of heldout.{kind.title()}.")
    if inspect.isabstract(plugin):
        missing = format_list(sorted(plugin.__abstractmethods__))
        raise PluginError(f"{plugin.__name__} must define: {missing}.")
    if not isinstance(getattr(plugin, "name", None), str):
        raise PluginError(
            f'{plugin.__name__} must declare its name, as in name = "...", with no annotation.'
        )


def read_identity(package: Any) -> tuple[str, str] | None:
    """Return the name and version, or None if an interrupted install left no metadata."""
    try:
        return package.name, package.version
    except Exception:
        return None


def _find_entry_points() -> list[tuple[tuple[str, str], importlib_metadata.EntryPoint]]:
    """Unlike `entry_points`, this lets no empty `.dist-info` directory shadow an installed one."""
    by_name: dict[str, list[Any]] = {}
    for package in importlib_metadata.distributions():
        points = package.entry_points.select(group=hooks.ENTRY_POINT_GROUP)
        if points and (identity := read_identity(package)):
            name = re.sub(r"[-_.]+", "-", identity[0]).lower()
            by_name.setdefault(name, [(identity, point) for point in points])
    return [item for items in by_name.values() for item in items]
