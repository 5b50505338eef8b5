"""The number of threads that one fit or prediction may start."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar

# A function, because a task's share of the cores grows as the other tasks finish.
type ThreadBudget = Callable[[], int]

_BUDGETS: ContextVar[tuple[ThreadBudget, ...]] = ContextVar("thread_budgets", default=())
# An array operation on fewer numbers than this does not repay the start of a thread.
MIN_CELLS_PER_THREAD = 500_000


def get_thread_count() -> int:
    """Return the number of threads that the current `Learner.fit` or `Model.predict` may use.

    The result of either must not depend on this number.

    Returns:
        The run's `n_jobs` as a number of cores, divided among the fits that have not finished. It
        is 1 on a cluster, and outside a run.
    """
    return min((budget() for budget in _BUDGETS.get()), default=1)


@contextlib.contextmanager
def allow_threads(budget: int | ThreadBudget) -> Iterator[None]:
    """Set the value of `get_thread_count`. A nested block cannot raise it."""
    with _BUDGETS.set((*_BUDGETS.get(), budget if callable(budget) else lambda: budget)):
        yield


def map_in_threads[S, T](function: Callable[[S], T], items: Iterable[S], limit: int) -> list[T]:
    """Apply native code, which releases the GIL, on the threads that the run allows.

    Threads are added while it runs, as other fits finish.

    Args:
        function: What to compute for one item.
        items: The items.
        limit: The greatest number of threads that the amount of work repays.

    Returns:
        The results, in order.
    """
    indexed = list(enumerate(items))
    if (limit := min(limit, len(indexed))) < 2:
        return [function(item) for _, item in indexed]
    pending, results = iter(indexed), dict[int, T]()
    futures: list[Future[None]] = []

    def run_pending(before_item: Callable[[], None] = lambda: None) -> None:
        try:
            for index, item in pending:
                before_item()
                with allow_threads(1):
                    results[index] = function(item)
        finally:
            indexed.clear()  # after an error, this ends `pending` in the other threads too

    def add_threads() -> None:
        while len(futures) + 1 < min(get_thread_count(), limit):
            futures.append(pool.submit(run_pending))

    with ThreadPoolExecutor(limit - 1) as pool:
        run_pending(add_threads)
    for future in futures:
        future.result()
    return [results[index] for index in range(len(results))]
