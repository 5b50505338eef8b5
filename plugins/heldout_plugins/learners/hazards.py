"""Cumulative incidence curves from cause-specific proportional hazards."""

import functools
from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

import heldout
from heldout import Array, Sample
from heldout_plugins.learners.risk_sets import compute_hazard_ratios
lazy from heldout_plugins.learners import product_limit

# attrs evaluates annotations. An alias is not evaluated, so the import stays lazy.
type _Blocks = product_limit.Blocks


def list_causes(sample: Sample) -> list[int]:
    """Return the causes to model: the event and, if there are any, the competing events."""
    return [1, 2] if (sample.y == 2).any() else [1]


def describe_absent_events(sample: Sample) -> list[str]:
    """Return a note if `sample` has no event of interest."""
    note = "the training rows have no event of interest, so every predicted risk is 0"
    return [] if (sample.y == 1).any() else [note]


@heldout.savable("proportional_hazards")
@attrs.frozen(eq=False)
class ProportionalHazards(heldout.IncidenceFunction):
    """Curves whose inputs are log hazard ratios, shape (rows, causes).

    The risk is 1 - exp(-H) with one cause, and the product-limit estimate with two.

    Attributes:
        times: The event times of any cause, in increasing order.
        hazards: The increments of the cumulative baseline hazards, shape (causes, times).
    """

    times: Array
    hazards: Array

    @classmethod
    def from_baselines(cls, baselines: Sequence[tuple[Array, Array]]) -> Self:
        """Merge each cause's event times and baseline hazard increments."""
        times = np.unique(np.concatenate([cause_times for cause_times, _ in baselines]))
        hazards = np.zeros((len(baselines), len(times)))
        for row, (cause_times, increments) in zip(hazards, baselines, strict=True):
            row[np.searchsorted(times, cause_times)] = increments
        return cls(times, hazards)

    def compute_risks(self, inputs: Array, times: Array) -> Array:
        if self.hazards.shape != (inputs.shape[1], len(self.times)):  # the kernel does not check
            raise ValueError(f"The hazards of shape {self.hazards.shape} do not fit the inputs.")
        ratios = compute_hazard_ratios(inputs)
        step_counts = np.searchsorted(self.times, times, side="right")
        if len(self.hazards) == 2:
            return product_limit.compute_competing_risks(
                self.hazards, self._blocks, ratios, step_counts
            )
        cumulative = np.cumulative_sum(self.hazards[0], include_initial=True)
        return np.asarray(-np.expm1(-ratios[:, 0] * cumulative[step_counts]))

    @functools.cached_property
    def _blocks(self) -> _Blocks:
        return product_limit.expand_blocks(self.hazards)

    def list_times(self) -> Array:
        return self.times[np.flatnonzero(self.hazards[0])]
