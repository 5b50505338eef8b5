"""Cumulative incidence curves from cause-specific proportional hazards."""

import functools
from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

import heldout
from heldout import Array, Index, Sample
from heldout_plugins.learners.baseline_pooling import pool_increments, pool_times
from heldout_plugins.learners.risk_sets import Baseline, compute_hazard_ratios, split_strata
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
        event_counts: The number of rows behind each increment. None if it was not recorded.
        is_pooled: Whether it is the result of `anonymize`.
    """

    times: Array
    hazards: Array
    event_counts: Array | None = None
    is_pooled: bool = False

    @classmethod
    def from_baselines(cls, baselines: Sequence[Baseline]) -> Self:
        """Merge the causes' baselines."""
        times = np.unique(np.concatenate([baseline.times for baseline in baselines]))
        hazards, event_counts = np.zeros((2, len(baselines), len(times)))
        for cause, baseline in enumerate(baselines):
            indices = np.searchsorted(times, baseline.times)
            hazards[cause, indices] = baseline.increments
            event_counts[cause, indices] = baseline.event_counts
        return cls(times, hazards, event_counts)

    @classmethod
    def from_mean(cls, parts: Sequence[Self]) -> Self:
        """Average the hazards of several imputations, among which a row may change stratum."""
        times = np.unique(np.concatenate([part.times for part in parts]))
        hazards, event_counts = np.zeros((2, len(parts[0].hazards), len(times)))
        for part in parts:
            assert part.event_counts is not None
            indices = np.searchsorted(times, part.times)
            hazards[:, indices] += part.hazards
            event_counts[:, indices] += part.event_counts
        return cls(times, hazards / len(parts), event_counts / len(parts))

    def anonymize(self, horizons: Sequence[float]) -> Self:
        if self.is_pooled:
            return self
        counts = 1.0 * (self.hazards > 0) if self.event_counts is None else self.event_counts
        causes = zip(self.hazards, counts, strict=True)
        hazards = np.array([pool_increments(self.times, *cause, horizons) for cause in causes])
        times, is_kept = pool_times(self.times, counts.sum(axis=0), horizons), hazards.any(axis=0)
        return type(self)(times[is_kept], hazards.compress(is_kept, axis=1), is_pooled=True)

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


@heldout.savable("stratified_hazards")
@attrs.frozen(eq=False)
class StratifiedHazards(heldout.IncidenceFunction):
    """Curves whose inputs are log hazard ratios and then a stratum, shape (rows, causes + 1).

    The stratum -1, which had no training rows, gets the mean of the curves in `proportions`.
    """

    baselines: tuple[ProportionalHazards, ...]
    proportions: Array

    def compute_risks(self, inputs: Array, times: Array) -> Array:
        codes: Index = inputs[:, -1].astype(np.intp)
        risks = np.zeros(len(inputs))
        for rows in filter(len, split_strata(codes)):
            code = codes[rows[0]]
            for index, weight in enumerate(self.proportions) if code < 0 else [(code, 1.0)]:
                baseline = self.baselines[index]
                risks[rows] += weight * baseline.compute_risks(inputs[rows, :-1], times[rows])
        return risks.clip(0, 1)

    def list_times(self) -> Array:
        return np.unique(np.concatenate([baseline.list_times() for baseline in self.baselines]))
