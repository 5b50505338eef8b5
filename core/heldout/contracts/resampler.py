"""The resampler contract."""

import abc
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from heldout.arrays import Array, Index
from heldout.contracts.plugin import Plugin
from heldout.data.sample import Sample

type Draw = Callable[[np.random.Generator, int], Array | Index]


class Resampler(Plugin):
    """A resampling scheme, from which intervals are computed.

    Attributes:
        replicates: The number of replicates. Every resampler has this option.
        takes_clusters: Whether the scheme respects `Sample.cluster` and `Sample.strata`.
        takes_buckets: Whether, for many independent rows, it may be given random buckets of them
            in place of the rows. It must then use nothing of the sample but its length.
        draws_whole_clusters: Whether, for many clustered rows, it may be given one row of each
            cluster. It must then use nothing of the sample but its length, clusters and strata.
        caveat: A caveat to show with its intervals.
    """

    _plugin_kind = "resampler"
    replicates: int
    takes_clusters: ClassVar[bool] = False
    takes_buckets: ClassVar[bool] = False
    draws_whole_clusters: ClassVar[bool] = False
    caveat: ClassVar[str] = ""

    @abc.abstractmethod
    def prepare(self, sample: Sample, cohort: Sample) -> Draw:
        """Build the function that draws replicates of a sample.

        Args:
            sample: The rows to resample.
            cohort: The sample whose event rate `sample` inherited through a stratified split.
                Otherwise `sample` itself.

        Returns:
            A function `draw(rng, count)` that returns the count of each row of `sample` in each of
                `count` replicates, shape (count, rows). A standard error is the sd over replicates,
                so the counts of independent rows must have mean 1 and variance about 1. They may
                be fractional, but a learner then needs `takes_weights` in refits.
        """
