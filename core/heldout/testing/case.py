"""The inputs and assertions shared by conformance checks."""

import contextlib
import copy
from typing import Any, Self

import attrs
import numpy as np
import pandas as pd
lazy import joblib

from heldout.arrays import Array
from heldout.contracts.metric import Metric
from heldout.contracts.outcome_type import View, get_outcome_type
from heldout.contracts.plugin import LabelledPlugin
from heldout.contracts.repeat import Repeat
from heldout.contracts.scored import Scored
from heldout.data.cohort import Cohort, read_cohort
from heldout.data.roles import GENERAL_KINDS, Roles, to_names
from heldout.data.sample import Sample, normalize_weights
from heldout.data.table import read_table
from heldout.distributions.predictive import Predictive
from heldout.errors import PluginError, SettingsError, describe_error
from heldout.execution.serialization import Payload
from heldout.outcomes import OUTCOME_TYPES, detect_outcome
from heldout.registry.registry import get_plugin_kind
from heldout.scoring.evaluator import read_metric_columns

_ROW_COUNT = 120


@attrs.frozen(eq=False)
class Case:
    """A plugin and the data to check it on. `original` is only for reading declarations."""

    original: Any
    cohort: Cohort

    @classmethod
    def from_data(cls, plugin: Any, data: Any, roles: dict[str, Any]) -> Self:
        """Build a case from a table. Raises `SettingsError` if the plugin does not serve it."""
        column_roles = Roles(**roles)
        frame = read_table(data, column_roles.outcome)
        outcome, kind = detect_outcome(frame, column_roles), get_plugin_kind(type(plugin))
        if (adapted := outcome.adapt_plugin(kind, plugin, is_default=False)) is None:
            raise SettingsError(
                f"The {kind} {plugin.name!r} declares outcomes={plugin.outcomes}, but the outcome "
                f"of `data` is {outcome.kind}."
            )
        cohort = read_cohort(frame, column_roles, outcome)
        if kind == "metric":
            columns = read_metric_columns(
                [LabelledPlugin(plugin.name, plugin)], cohort, cohort.rows
            )
            cohort = attrs.evolve(cohort, sample=attrs.evolve(cohort.sample, columns=columns))
        return cls(adapted, cohort)

    @classmethod
    def simulate(cls, plugin: Any) -> list[Self]:
        """Build a case with simulated data for each outcome kind that a study would use it for."""
        rng = np.random.default_rng(0)
        frame = pd.DataFrame(
            {
                "age": rng.integers(20, 80, _ROW_COUNT),
                "bmi": rng.normal(27, 4, _ROW_COUNT).round(),
                "site": rng.choice(["a", "b", "c"], _ROW_COUNT),
            }
        )
        predictors = {"predictors": list(frame.columns)}
        signal = (frame["age"] - 50) / 15 + (frame["site"] == "b") + rng.normal(size=_ROW_COUNT)
        if getattr(plugin, "reads", None):
            frame[plugin.column] = rng.permutation(_ROW_COUNT) // 20
        for name in to_names(plugin.list_columns()) if isinstance(plugin, Metric) else ():
            frame[name] = frame.get(name, rng.uniform(1, 2, _ROW_COUNT))
        if unknown := sorted(set(plugin.outcomes) - OUTCOME_TYPES.keys()):
            raise PluginError(f"`outcomes` must be among {list(OUTCOME_TYPES)}; got {unknown}.")
        cases = []
        for kind, outcome_type in OUTCOME_TYPES.items():
            if kind in GENERAL_KINDS and kind not in plugin.outcomes:
                continue  # the general kind's case has the same checks
            columns, roles = outcome_type.simulate_columns(signal.to_numpy())
            with contextlib.suppress(*() if kind in plugin.outcomes else (SettingsError,)):
                cases.append(cls.from_data(plugin, frame.assign(**columns), roles | predictors))
        return cases

    def list_views(self, sample: Sample) -> list[View]:
        """Return the outcome's views of `sample`, which has the case's rows."""
        cohort = attrs.evolve(self.cohort, sample=sample)
        return get_outcome_type(sample.outcome).list_views(cohort, np.arange(len(sample)))

    @property
    def plugin(self) -> Any:
        """A copy of the plugin, so that a mutation in one check cannot affect another."""
        return copy_by_pickling(self.original)

    @property
    def sample(self) -> Sample:
        """A copy of the sample, so that a mutation in one check cannot affect another."""
        return copy_by_pickling(self.cohort.sample)


def assign_weights(sample: Sample, weights: Array) -> Sample:
    """Return the sample with these sampling weights, rescaled to mean one."""
    return attrs.evolve(sample, weights=normalize_weights(weights, sample.counts))


def pair_rows(view: View, sample: Sample, prediction: Predictive, training: Sample) -> Scored:
    """Return the rows as the view's metrics receive them, with the baseline of `training`."""
    repeat = Repeat.from_single_model(len(sample), sample.outcome.fit_baseline(training))
    return view.pair(sample, prediction, repeat, None)


def require(condition: object, message: str) -> None:
    """Raise `PluginError` with `message` unless `condition` is true."""
    if not condition:
        raise PluginError(message)


def is_close(first: Array, second: Array, tolerance: float) -> bool:
    """Return whether the shapes match and the values agree within an absolute `tolerance`."""
    return first.shape == second.shape and np.allclose(first, second, 0, tolerance, equal_nan=True)


def copy_by_pickling[T](value: T) -> T:
    """Copy `value` through the serialization that sends it to a worker."""
    try:
        return copy.deepcopy(Payload.serialize(value)).deserialize()
    except Exception as error:
        raise PluginError(
            f"{type(value).__name__} cannot be pickled, so it cannot be sent to a worker "
            f"({describe_error(error)}). Keep open files, locks and connections out of its fields."
        ) from error


def hash_state(value: object) -> str:
    """Return a digest of the attributes of `value`, to detect mutation."""
    fields = attrs.asdict(value, recurse=False) if attrs.has(type(value)) else {}  # type: ignore[arg-type]
    attributes = fields | getattr(value, "__dict__", {})
    return str(
        joblib.hash(
            {name: item if _is_data(item) else repr(item) for name, item in attributes.items()}
        )
    )


def require_unchanged(is_unchanged: bool, method: str) -> None:
    """Raise `PluginError` if `method` mutated its arguments."""
    require(is_unchanged, f"{method} mutates its input arrays. Copy them first.")


def check_pickling(plugin: object) -> None:
    copy_by_pickling(plugin)


def _is_data(value: object) -> bool:
    return isinstance(value, np.ndarray) or type(value).__module__.startswith("heldout.data")
