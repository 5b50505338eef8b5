"""The weighted AUC of every weight vector, in one pass. Importing this module imports numba."""

import numpy as np

from heldout import Array, Index, Mask
from heldout_plugins.compiled import compile_kernel, prefetch_row


@compile_kernel
def count_concordant_pairs(
    counts: Array, indices: Index, is_event: Mask, scales: Array
) -> tuple[Array, Array]:
    """Return the weight of concordant pairs, and of all pairs.

    The entries are sorted by ascending score. The weight of entry k in each vector is
    `counts[indices[k]] * scales[k]`.
    """
    concordant, events, non_events = np.zeros((3, counts.shape[1]))
    for entry in range(len(indices)):
        prefetch_index = indices[min(entry + 32, len(indices) - 1)]
        prefetch_row(counts, prefetch_index)
        prefetch_row(counts, prefetch_index + 1)  # a row may lie across two cache lines
        row_counts, scale = counts[indices[entry]], scales[entry]
        if is_event[entry]:
            for vector in range(len(row_counts)):
                concordant[vector] += scale * row_counts[vector] * non_events[vector]
                events[vector] += scale * row_counts[vector]
        else:
            for vector in range(len(row_counts)):
                non_events[vector] += scale * row_counts[vector]
    return concordant, events * non_events
