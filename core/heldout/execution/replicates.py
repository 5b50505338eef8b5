"""Numbered replicates, each identical in every process and in every run."""

from functools import cached_property
from typing import cast

import attrs
import numpy as np

from heldout.arrays import Array, Index
from heldout.contracts.plugin import LabelledPlugin
from heldout.contracts.resampler import Draw, Resampler
from heldout.data.sample import Sample
from heldout.errors import PluginError, SettingsError, describe_error
from heldout.execution.seeds import Stream, make_generator
from heldout.registry.resolution import Spec, resolve
from heldout.stats.buckets import BucketWeights
from heldout.stats.weights import Weights

MAX_REPLICATES = 100_000
# The random partition adds a relative error of 1 / sqrt(2 * _BUCKET_COUNT) to a standard error.
_BUCKET_COUNT = 2048
_MIN_BUCKETED_ROWS = 20_000
_MAX_BATCH_SIZE = 256


@attrs.frozen(eq=False, slots=False)
class Replicates:
    """A resampler bound to a sample and a random stream. See `Resampler.prepare` for `cohort`.

    Imputations share the replicates out: these are part `part_index` of `part_count`.
    """

    resampler: LabelledPlugin[Resampler]
    sample: Sample
    cohort: Sample
    seed: int
    stream: Stream
    part_index: int = 0
    part_count: int = 1

    def __attrs_post_init__(self) -> None:
        label, plugin = self.resampler.label, self.resampler.plugin
        count = getattr(plugin, "replicates", None)
        if not isinstance(count, int | np.integer) or not 2 <= count <= MAX_REPLICATES:
            raise SettingsError(
                f"Option 'replicates' of the resampler {label!r} must be from 2 to "
                f"{MAX_REPLICATES:,}; got {count!r}. To skip the intervals, give None for the "
                "resampler."
            )
        has_design = self.sample.cluster is not None or self.sample.strata is not None
        if has_design and not plugin.takes_clusters:
            raise SettingsError(
                f"The resampler {label!r} cannot respect clusters, strata or a repeated `id`, so "
                "its intervals would be wrong. Use 'bootstrap'."
            )
        self.draw(range(1))  # a faulty resampler should stop the run before the fitting

    def __len__(self) -> int:
        return max(-(-self.resampler.plugin.replicates // self.part_count), 2)

    def select_part(self, index: int, count: int, sample: Sample) -> Replicates:
        """Return the share of one of `count` imputations, whose completed rows are `sample`."""
        return attrs.evolve(self, sample=sample, part_index=index, part_count=count)

    @cached_property
    def _buckets(self) -> Index | None:
        """Each row's bucket, if buckets are resampled in place of rows."""
        sample, plugin = self.sample, self.resampler.plugin
        if self.stream != Stream.SCORING or len(sample) < _MIN_BUCKETED_ROWS:
            return None
        if sample.cluster is None:
            is_stratified = len(self.cohort) > len(sample) and sample.classes is not None
            if is_stratified or not plugin.takes_buckets:
                return None
        elif not plugin.draws_whole_clusters:
            return None
        units = sample.units
        if (unit_count := int(units.max()) + 1) < _MIN_BUCKETED_ROWS:
            return units
        if sample.strata is not None:
            return None
        rng = make_generator(self.seed, Stream.BUCKETS)
        return (rng.permutation(unit_count) % _BUCKET_COUNT)[units]

    @cached_property
    def _units(self) -> Sample:
        """What the resampler draws from: the sample, or one row of each bucket."""
        if self._buckets is None:
            return self.sample
        return self.sample.take(np.unique(self._buckets, return_index=True)[1])

    @cached_property
    def _draw(self) -> Draw:
        cohort = self.cohort if self._buckets is None else self._units
        return self.resampler.plugin.prepare(self._units, cohort)

    @cached_property
    def _cohort_variances(self) -> Array:
        return self.cohort.design.cohort_variances

    def _add_first_phase(self, counts: Array, rng: np.random.Generator) -> Array:
        """Scale each stratum as its size in the cohort varies, if the design has two phases."""
        if self._units.strata is None or not (variances := self._cohort_variances).any():
            return counts
        factors, is_random = np.ones((len(counts), len(variances))), variances > 0
        scales = variances[is_random]
        factors[:, is_random] = rng.gamma(1 / scales, scales, (len(counts), len(scales)))
        return counts * factors[:, self._units.strata]

    @property
    def batch_size(self) -> int:
        """The number of replicates that one generator draws. Results depend on it."""
        if self.stream == Stream.REFIT:
            return 1
        size = (
            self.row_batch_size
            if self._buckets is None
            else _compute_batch_size(2**20, len(self._units))
        )
        return size if self.part_count == 1 else min(size, len(self))

    @property
    def row_batch_size(self) -> int:
        """The number of vectors over the rows that fit the CPU cache."""
        return _compute_batch_size(2**19, len(self.sample))

    def draw_weights(self, block: range) -> Weights:
        """Return the replicates of `block`, which lie in one batch, as metrics receive them."""
        if self._buckets is None:
            return Weights(self.draw(block), self.sample.weights)
        return BucketWeights(self.draw(block).T, self._buckets, self.sample.weights)

    def draw(self, block: range) -> Array:
        """Return each row's or bucket's count in the replicates of `block`, within one batch."""
        batch_index, offset = divmod(block.start, self.batch_size)
        rng = make_generator(self.seed, self.stream, self.part_index * MAX_REPLICATES + batch_index)
        try:
            drawn = np.asarray(self._draw(rng, self.batch_size))
            if drawn.shape != (self.batch_size, len(self._units)) or not drawn.min() >= 0:
                raise PluginError(
                    "draw(rng, count) must return numbers, 0 or more, of shape (count, rows)."
                )
        except Exception as error:
            raise PluginError(
                f"The resampler {self.resampler.label!r} failed: {describe_error(error)}"
            ) from error
        counts = self._add_first_phase(cast(Array, drawn), rng)
        return np.asfortranarray(counts[offset : offset + len(block)], np.float64)


def _compute_batch_size(cell_count: int, unit_count: int) -> int:
    """Return how many vectors of `unit_count` counts fit `cell_count`, in whole SIMD registers."""
    return min(8 * max(cell_count // 8 // unit_count, 1), _MAX_BATCH_SIZE)


def bind_resampler(
    spec: Spec | None,
    sample: Sample,
    cohort: Sample,
    seed: int,
    stream: Stream,
    default_count: int | None = None,
) -> Replicates | None:
    """Resolve the resampler `spec` and bind it to `sample`. None gives None."""
    if spec is None:
        return None
    defaults = {} if default_count is None else {"replicates": default_count}
    resampler = resolve("resampler", spec, sample.outcome, **defaults)
    return Replicates(resampler, sample, cohort, seed, stream)
