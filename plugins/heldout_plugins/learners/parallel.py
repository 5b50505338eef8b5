"""Running native code, which releases the GIL, on the threads that the run allows."""

import math
from collections.abc import Callable, Iterable

import heldout

# With fewer rows, native calls are so short that the threads mostly wait for the GIL.
_MIN_ROWS_PER_THREAD = 1000


def map_in_threads[T, U](function: Callable[[T], U], items: Iterable[T], row_count: int) -> list[U]:
    """Return `function` of each item, in order. The work concerns `row_count` rows."""
    return heldout.map_in_threads(function, items, row_count // _MIN_ROWS_PER_THREAD)


def map_batches[T](function: Callable[[slice], T], row_count: int, max_size: int) -> list[T]:
    """Return `function` of each batch of at most `max_size` rows, in order.

    The batches depend on the thread count, so a row's result must not depend on its batch.
    """
    thread_count = max(min(heldout.get_thread_count(), row_count // _MIN_ROWS_PER_THREAD), 1)
    count = max(math.ceil(row_count / (max_size * thread_count)), 1) * thread_count
    batches = (slice(k * row_count // count, (k + 1) * row_count // count) for k in range(count))
    return map_in_threads(function, batches, row_count)
