"""The number of threads that one fit or prediction may start."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

_THREAD_COUNT: ContextVar[int] = ContextVar("thread_count")
# An array operation on fewer numbers than this does not repay the start of a thread.
MIN_CELLS_PER_THREAD = 500_000


def get_thread_count() -> int:
    """Return the number of threads that the current `Learner.fit` or `Model.predict` may use.

    The result of either must not depend on this number.

    Returns:
        The run's `n_jobs` as a number of cores, if no other fit runs at the same time. It is 1
        in a pool of workers, and outside a run.
    """
    return _THREAD_COUNT.get(1)


@contextlib.contextmanager
def allow_threads(thread_count: int) -> Iterator[None]:
    """Set the value of `get_thread_count`. A nested block cannot raise it."""
    with _THREAD_COUNT.set(min(thread_count, _THREAD_COUNT.get(thread_count))):
        yield


def map_in_threads[S, T](function: Callable[[S], T], items: Iterable[S], limit: int) -> list[T]:
    """Apply native code, which releases the GIL, on the threads that the run allows.

    Args:
        function: What to compute for one item.
        items: The items.
        limit: The greatest number of threads that the amount of work repays.

    Returns:
        The results, in order.
    """
    if (thread_count := min(get_thread_count(), limit)) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(function, items))
