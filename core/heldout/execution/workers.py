"""Running tasks in parallel under one thread budget."""

import contextlib
import multiprocessing.resource_tracker
import numbers
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from typing import Any

lazy import joblib
lazy from joblib.externals.loky.backend import resource_tracker

from heldout.errors import SettingsError, describe_error
from heldout.execution.cluster import get_active_client, run_on_cluster
from heldout.execution.serialization import Payload
from heldout.execution.tasks import SerializedTask, Task, limit_threads, run_serialized_task
from heldout.execution.thread_share import ThreadShare
from heldout.messages import Failure
from heldout.progress import show_progress

_WORKER_STARTUP_SECONDS = 3.0
_PARENT_POLL_SECONDS = 0.2


def resolve_worker_count(n_jobs: int) -> int:
    """Return the thread budget: `n_jobs`, or for -1 the cores available to this process."""
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise SettingsError(f"`n_jobs` must be a number of workers, or -1 for all; got {n_jobs!r}.")
    return int(n_jobs if n_jobs > 0 else max(joblib.cpu_count() + 1 + n_jobs, 1))


def count_task_slots(worker_count: int) -> int:
    """Return the number of tasks that can run concurrently, on the cluster if there is one."""
    client = get_active_client()
    return worker_count if client is None else max(len(client.nthreads()), 1)


def run_in_processes[T](
    tasks: Sequence[Task[T]],
    shared: object,
    worker_count: int,
    description: str,
    on_result: Callable[[int, Any], Any] = lambda index, result: result,
    *,
    in_process: bool = False,
) -> list[Any]:
    """Run the tasks, so that a crash in one cannot lose the results of another learner.

    Args:
        on_result: Called with a task's index and its result or `Failure`, when that arrives.
        in_process: Start no local workers. Each task may then use `worker_count` threads.

    Returns:
        What `on_result` returned for each task, in the order of `tasks`.
    """
    results: dict[int, Any] = {}
    with show_progress(description, sum(task.size for task in tasks)) as advance:

        def run_batch(indices: Sequence[int], in_process: bool) -> str | None:
            """Return the cause if the pool failed."""
            completed = _dispatch({i: tasks[i] for i in indices}, shared, worker_count, in_process)
            try:
                with contextlib.closing(completed):  # stops the workers if `on_result` raises
                    for index, result in completed:
                        results[index] = on_result(index, result)
                        advance(tasks[index].size)
            except pickle.PicklingError as error:
                return f"it cannot be pickled for the workers ({error}); n_jobs=1 needs no pickling"
            except BrokenExecutor as error:
                return f"its worker process was lost ({describe_error(error)})"
            return None

        if run_batch(range(len(tasks)), in_process or len(tasks) == 1):
            # A broken pool does not identify the task that broke it, so isolate each learner.
            remaining = defaultdict(list)
            for index, task in enumerate(tasks):
                if index not in results:
                    remaining[task.learner.label, task.stage].append(index)
            for indices in remaining.values():
                if cause := run_batch(indices, in_process=False):
                    for index in sorted(set(indices) - results.keys()):
                        results[index] = on_result(index, tasks[index].make_failure(cause))
    return [results[index] for index in range(len(tasks))]


def run_in_processes_if_slow[T](
    tasks: Sequence[Task[T]], shared: object, worker_count: int, description: str
) -> list[T | Failure]:
    """Run similar tasks, and start workers only if the first task shows that they save time."""
    # The imports in `limit_threads` are excluded from the timing.
    with show_progress(description), limit_threads(tasks[0].learner.plugin.requires):
        start = time.perf_counter()
        first_result = tasks[0].run(shared, worker_count)
    seconds_saved = (time.perf_counter() - start) * (len(tasks) - 1) * (1 - 1 / worker_count)
    is_fast = seconds_saved <= _WORKER_STARTUP_SECONDS
    results = run_in_processes(tasks[1:], shared, worker_count, description, in_process=is_fast)
    return [first_result, *results]


def run_in_threads(
    work: Callable[[range], None], blocks: Sequence[range], worker_count: int, description: str
) -> None:
    """Call `work` on each block in a thread pool. It suits numpy code, which releases the GIL."""
    pool = ThreadPoolExecutor(worker_count)
    try:
        with limit_threads(), show_progress(description, sum(map(len, blocks))) as advance:
            for _, block in zip(pool.map(work, blocks), blocks, strict=True):
                advance(len(block))
    finally:
        pool.shutdown(cancel_futures=True)


def split_into_blocks(indices: Sequence[int], max_size: int) -> list[range]:
    """Group increasing indices into ranges of at most `max_size` consecutive values."""
    blocks: list[range] = []
    for index in indices:
        if blocks and blocks[-1].stop == index and len(blocks[-1]) < max_size:
            blocks[-1] = range(blocks[-1].start, index + 1)
        else:
            blocks.append(range(index, index + 1))
    return blocks


def _dispatch[T](
    tasks: dict[int, Task[T]], shared: object, worker_count: int, in_process: bool
) -> Generator[tuple[int, T | Failure]]:
    client = get_active_client()
    if not tasks or (client is None and (in_process or worker_count == 1)):
        yield from ((index, task.run(shared, worker_count)) for index, task in tasks.items())
        return
    serialized = [SerializedTask.from_task(index, task) for index, task in tasks.items()]
    payload = Payload.serialize(shared)
    if client is not None:
        yield from run_on_cluster(client, serialized, payload)
        return
    parallel = joblib.Parallel(
        worker_count,
        return_as="generator_unordered",
        batch_size=1,
        initializer=_start_parent_monitor,
        initargs=(os.getpid(),),
    )
    required = (name for task in tasks.values() for name in task.learner.plugin.requires)
    preload = list(dict.fromkeys(required))
    with ThreadShare.create(worker_count, len(tasks)) as share:
        with _block_interrupts():
            results = parallel(
                joblib.delayed(run_serialized_task)(task, payload, preload, sys.path, share)
                for task in serialized
            )
        try:
            for finished_count, result in enumerate(results, 1):
                share.divide_cores(len(tasks) - finished_count)
                yield result
        finally:
            # joblib warns about cancelled tasks, but the error that cancelled them is reported.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                results.close()


def _start_parent_monitor(parent_pid: int) -> None:
    """Make this worker exit when its parent dies. A killed parent cannot stop its workers."""

    def exit_when_orphaned() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    if os.name == "posix":  # Windows does not reassign an orphan's parent ID
        threading.Thread(target=exit_when_orphaned, daemon=True).start()


@contextlib.contextmanager
def _block_interrupts() -> Iterator[None]:
    """Start workers with SIGINT blocked. The parent receives it, and terminates them."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    for tracker in (resource_tracker, multiprocessing.resource_tracker):
        tracker.ensure_running()  # starting a tracker later would unblock the signal
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
