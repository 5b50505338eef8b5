"""Bootstrap resamplers."""

from functools import partial

import attrs
import numpy as np

import heldout
from heldout import Array, Draw, Index, Sample
lazy from heldout_plugins.draw_counts import count_draws

_MIN_STRATUM_SIZE = 5


@attrs.frozen
class Bootstrap(heldout.Resampler):
    """Resamples as the data were sampled: rows, or clusters within strata."""

    name = "bootstrap"
    title = "Bootstrap"
    requires = ("numba",)
    takes_clusters = takes_buckets = draws_whole_clusters = True
    replicates: int = 2000

    def prepare(self, sample: Sample, cohort: Sample) -> Draw:
        if len(cohort) > len(sample) and sample.cluster is None and sample.classes is not None:
            return _TwoPhaseDraw.from_sample(sample, len(sample) / len(cohort))
        if sample.cluster is None and sample.strata is None:
            return partial(_draw_rows, len(sample))
        return _RescaledDraw.from_sample(sample)


@attrs.frozen
class StratifiedBootstrap(heldout.Resampler):
    """Resamples events and non-events separately, preserving the observed class counts."""

    name = "stratified_bootstrap"
    title = "Stratified bootstrap"
    outcomes = ("binary",)
    requires = ("numba",)
    caveat = (
        "These intervals treat the number of events as fixed by design. Unless it was, they are "
        "too narrow for anything that depends on the event rate, such as the Brier score."
    )
    replicates: int = 2000

    def prepare(self, sample: Sample, cohort: Sample) -> Draw:
        return _TwoPhaseDraw.from_sample(sample, 0.0)


@attrs.frozen(eq=False)
class _RescaledDraw:
    """Rao and Wu's bootstrap: of a stratum's n units draw n - 1, and scale by n / (n - 1).

    Drawing all n would shrink the variance by (n - 1) / n: to half, with two clusters. The unit
    of a singleton stratum is dropped or doubled, which centres its variance on the overall mean.
    """

    unit_of_row: Index  # units are numbered consecutively within strata
    offsets: Index  # for each draw, the first unit of its stratum
    unit_counts: Index  # for each draw, the number of units in its stratum
    scale: Array
    singletons: Index

    @classmethod
    def from_sample(cls, sample: Sample) -> _RescaledDraw:
        strata = np.zeros(len(sample), dtype=np.intp) if sample.strata is None else sample.strata
        keys, unit_of_row = np.unique(strata * len(sample) + sample.units, return_inverse=True)
        _, offsets, sizes = np.unique(keys // len(sample), return_index=True, return_counts=True)
        scale = np.repeat(sizes / np.maximum(sizes - 1, 1), sizes)
        by_draw = offsets.repeat(sizes - 1), sizes.repeat(sizes - 1)
        return cls(unit_of_row, *by_draw, scale, offsets[sizes == 1])

    def __call__(self, rng: np.random.Generator, count: int) -> Array:
        # A scalar bound gives the same numbers several times as fast.
        bounds = self.unit_counts if self.offsets.any() else self.unit_counts.max(initial=1)
        indices = self.offsets + rng.integers(bounds, size=(count, len(self.unit_counts)))
        multipliers: Array = count_draws(indices, len(self.scale)) * self.scale
        multipliers[:, self.singletons] = 2 * rng.integers(2, size=(count, len(self.singletons)))
        return multipliers.T[self.unit_of_row].T


@attrs.frozen(eq=False)
class _TwoPhaseDraw:
    """The bootstrap of rows that were drawn within outcome classes from a larger cohort.

    Their variance is `fraction` times that of the cohort's design plus 1 - `fraction` times that
    within classes. So that share of the draws is made within strata and the rest within classes,
    which gives the class shares the variance that they have in the whole cohort.
    """

    fraction: float
    candidates: Index  # the rows sorted by class, then the rows sorted by stratum
    class_ranges: Index  # for each draw, the offset and size of its class in `candidates`
    stratum_ranges: Index

    @classmethod
    def from_sample(cls, sample: Sample, fraction: float) -> _TwoPhaseDraw:
        classes, n = sample.classes, len(sample)
        assert classes is not None
        strata = np.zeros(n, dtype=np.intp) if sample.strata is None else sample.strata
        # Drawing within a tiny stratum would understate its variance, so those are merged.
        strata = np.where(np.bincount(strata)[strata] < _MIN_STRATUM_SIZE, 0, strata + 1)
        by_class, by_stratum = np.lexsort((strata, classes)), np.argsort(strata, kind="stable")
        return cls(
            fraction,
            np.r_[by_class, by_stratum],
            _find_ranges(classes[by_class], 0),
            _find_ranges(strata[by_class], n),
        )

    def __call__(self, rng: np.random.Generator, count: int) -> Index:
        n = self.class_ranges.shape[1]
        # A systematic sample takes `fraction` of each class and stratum, to within one draw.
        by_stratum = (np.arange(n) * self.fraction + rng.random()) % 1 < self.fraction
        offsets, sizes = np.where(by_stratum, self.stratum_ranges, self.class_ranges)
        indices = offsets + (rng.random((count, n)) * sizes).astype(np.intp)
        return count_draws(self.candidates[indices], n)


def _find_ranges(codes: Index, offset: int) -> Index:
    """Return the start, from `offset`, and the size of each code's run in the sorted `codes`."""
    sizes = np.bincount(codes)
    return np.array([offset + sizes.cumsum() - sizes, sizes])[:, codes]


def _draw_rows(n: int, rng: np.random.Generator, count: int) -> Index:
    return count_draws(rng.integers(n, size=(count, n), dtype=np.uint32), n)


@heldout.hookimpl
def heldout_resamplers() -> list[type[heldout.Resampler]]:
    return [Bootstrap, StratifiedBootstrap]
