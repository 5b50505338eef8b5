"""A unit of a learner's work, and how it runs in any process."""

import contextlib
import functools
import importlib
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import attrs
import threadpoolctl

from heldout.contracts.learner import Learner
from heldout.contracts.plugin import LabelledPlugin
from heldout.errors import describe_error
from heldout.execution.serialization import Payload
from heldout.messages import Failure
from heldout.threads import ThreadBudget, allow_threads

# Thread limits and warning filters are process-wide, so a process runs one task at a time.
_TASK_LOCK = threading.RLock()


@attrs.frozen
class Task[T]:
    """Work for one learner.

    Attributes:
        learner: The learner that is blamed if the work fails.
        stage: The name of the work in a `Failure`.
        work: A function of the data that all tasks share.
        size: The task's share of the progress bar.
    """

    learner: LabelledPlugin[Learner]
    stage: str
    work: Callable[[Any], T]
    size: int = 1

    def run(self, shared: object, thread_budget: int | ThreadBudget = 1) -> T | Failure:
        """Return the result of the work, which may use `thread_budget` threads, or its failure."""
        try:
            with (
                _TASK_LOCK,
                limit_threads(self.learner.plugin.requires),
                allow_threads(thread_budget),
            ):
                return self.work(shared)
        except (Exception, SystemExit) as error:
            return self.make_failure(describe_error(error))

    def make_failure(self, cause: str) -> Failure:
        return Failure("learner", self.learner.label, self.stage, cause)


@attrs.frozen
class SerializedTask[T]:
    """A task on its way to another process. `failure` is its result if it cannot be unpickled."""

    index: int
    payload: Payload[Task[T]]
    failure: Failure

    @classmethod
    def from_task(cls, index: int, task: Task[T]) -> Self:
        return cls(index, Payload.serialize(task), task.make_failure(""))


def run_serialized_task[T](
    task: SerializedTask[T],
    shared: Payload[object],
    preload: Sequence[str] = (),
    search_path: Sequence[str] = (),
    thread_budget: int | ThreadBudget = 1,
) -> tuple[int, T | Failure]:
    """Run a task in a worker, and return its index with its result.

    Args:
        preload: Packages that any task of this stage imports. joblib replaces a worker whose
            memory grows after its first task, as it would by importing torch.
        search_path: The parent's `sys.path`, which may have grown since the worker started.
        thread_budget: The threads that the task may use.
    """
    sys.path += [entry for entry in search_path if entry not in sys.path]
    for package in preload:
        with contextlib.suppress(Exception):  # the task that requires it reports the error
            importlib.import_module(package)
    try:
        return task.index, task.payload.deserialize().run(shared.deserialize(), thread_budget)
    except pickle.UnpicklingError as error:
        cause = f"it cannot be unpickled in a worker ({error}); n_jobs=1 needs no pickling"
        return task.index, attrs.evolve(task.failure, cause=cause)


@contextlib.contextmanager
def limit_threads(requires: Sequence[str] = ()) -> Iterator[None]:
    """Limit BLAS and OpenMP to one thread, so that summation order is the same everywhere."""
    # A limit applies only to libraries that are already loaded.
    for package in requires:
        importlib.import_module(package)
    with _find_thread_pools(len(sys.modules)).limit(limits=1):
        yield


@functools.lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> Any:
    """Cached by `module_count`: the search takes milliseconds, and only an import adds a pool."""
    return threadpoolctl.ThreadpoolController()
