"""Occurrence counts of resampled indices. Importing this module imports numba."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from heldout_plugins.compiled import compile_kernel


@compile_kernel
def count_draws(indices: NDArray[Any], size: int) -> NDArray[Any]:
    """Count the occurrences of every index in range(`size`) in each row of `indices`.

    `np.bincount` takes three times as long, and the draws are half of a bootstrap's time.
    """
    counts = np.zeros((len(indices), size), np.uint32)
    for replicate in range(len(indices)):
        for index in indices[replicate]:
            counts[replicate, index] += 1
    return counts
