"""Conformance checks of a plugin against its contract and declarations, for pytest.

@heldout.testing.conformance(MyLearner, MyLearner(depth=1))
def test_conformance(check):
    check()
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import attrs
lazy import pytest

from heldout.contracts.plugin import Plugin
from heldout.errors import PluginError
from heldout.execution.tasks import limit_threads
from heldout.registry import options, registry
from heldout.testing import analyses, estimands, learners, metrics, sampling
from heldout.testing.case import Case, check_pickling

__all__ = ["Check", "checks", "conformance"]

_SELECTORS_BY_KIND = {
    "learner": learners.select_checks,
    "metric": metrics.select_checks,
    "splitter": sampling.select_splitter_checks,
    "resampler": sampling.select_resampler_checks,
    "estimand": estimands.select_checks,
    "analysis": analyses.select_checks,
}


@attrs.frozen
class Check:
    """One conformance check of one plugin.

    Attributes:
        name: The test ID: the plugin's name, the outcome kind and the check.
    """

    name: str
    _run: Callable[[], None]
    _requires: tuple[str, ...]

    def __call__(self) -> None:
        """Run the check.

        Raises:
            AssertionError: The check failed. The message gives the cause and the remedy.
        """
        try:
            with limit_threads(self._requires):
                self._run()
        except PluginError as error:
            raise AssertionError(f"{self.name}: {error}") from error


def checks(plugin: Plugin | type[Plugin], data: Any = None, **roles: Any) -> list[Check]:
    """List the conformance checks that apply to a plugin, given its declarations.

    Args:
        plugin: An instance, or a class to instantiate with its default options.
        data: A table, for a plugin that requires particular columns. By default, one is simulated
            for each outcome kind that the plugin serves.
        **roles: With `data`: `outcome`, `predictors` and any other column roles.

    Returns:
        The checks. Call each to run it.

    Raises:
        PluginError: A plugin is abstract, declares no `name`, or implements no contract.
        SettingsError: A class has a required option, or `roles` is invalid.
        DataError: `data` cannot be read with `roles`.
    """
    plugin_class = plugin if inspect.isclass(plugin) else type(plugin)
    kind = registry.get_plugin_kind(plugin_class)
    registry.check_class(kind, plugin_class)
    subject = f"{kind} {plugin.name!r}"
    instance = options.instantiate(plugin, {}, subject) if inspect.isclass(plugin) else plugin
    cases = [Case.from_data(instance, data, roles)] if data is not None else Case.simulate(instance)
    selected = [Check(f"{instance.name}-pickling", functools.partial(check_pickling, instance), ())]
    for case in cases:
        for function in _SELECTORS_BY_KIND[kind](case):
            name = f"{instance.name}-{case.sample.kind}-{function.__name__.removeprefix('check_')}"
            selected.append(Check(name, functools.partial(function, case), instance.requires))
    return selected


def conformance(*plugins: Plugin | type[Plugin], data: Any = None, **roles: Any) -> Any:
    """Parametrize a pytest test, as `check`, over the `checks` of each plugin.

    Args:
        *plugins: Instances, or classes to instantiate with their default options.
        data: A table, for a plugin that requires particular columns. By default, one is simulated
            for each outcome kind that the plugin serves.
        **roles: With `data`: `outcome`, `predictors` and any other column roles.

    Returns:
        A decorator for a test function that takes `check` and calls it.

    Raises:
        PluginError: A plugin is abstract, declares no `name`, or implements no contract.
        SettingsError: A class has a required option, or `roles` is invalid.
        DataError: `data` cannot be read with `roles`.
    """
    selected = [check for plugin in plugins for check in checks(plugin, data, **roles)]
    return pytest.mark.parametrize("check", selected, ids=[check.name for check in selected])
