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
        """Each row's random bucket, if buckets are resampled in place of rows."""
        sample = self.sample
        is_simple = sample.cluster is None and sample.strata is None
        is_stratified = len(self.cohort) > len(sample) and sample.classes is not None
        is_large = self.stream == Stream.SCORING and len(sample) >= _MIN_BUCKETED_ROWS
        if is_large and is_simple and not is_stratified and self.resampler.plugin.takes_buckets:
            return (
                make_generator(self.seed, Stream.BUCKETS).permutation(len(sample)) % _BUCKET_COUNT
            )
        return None

    @cached_property
    def _units(self) -> Sample:
        return self.sample if self._buckets is None else self.sample.take(np.arange(_BUCKET_COUNT))

    @cached_property
    def _draw(self) -> Draw:
        cohort = self.cohort if self._buckets is None else self._units
        return self.resampler.plugin.prepare(self._units, cohort)

    @cached_property
    def _cohort_variances(self) -> Array:
        return self.cohort.design.cohort_variances

    def _add_first_phase(self, counts: Array, rng: np.random.Generator) -> Array:
        """Scale each stratum as its size in the cohort varies, if the design has two phases."""
        if self.sample.strata is None or not (variances := self._cohort_variances).any():
            return counts
        factors, is_random = np.ones((len(counts), len(variances))), variances > 0
        scales = variances[is_random]
        factors[:, is_random] = rng.gamma(1 / scales, scales, (len(counts), len(scales)))
        return counts * factors[:, self.sample.strata]

    @property
    def batch_size(self) -> int:
        """The number of replicates that one generator draws. Results depend on it."""
        if self.stream == Stream.REFIT:
            return 1
        size = self.row_batch_size if self._buckets is None else _MAX_BATCH_SIZE
        return size if self.part_count == 1 else min(size, len(self))

    @property
    def row_batch_size(self) -> int:
        """The number of vectors over the rows that fit the CPU cache, in whole SIMD registers."""
        return 8 * min(max(2**16 // len(self.sample), 1), _MAX_BATCH_SIZE // 8)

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
