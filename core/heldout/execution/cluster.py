"""Running tasks on a Dask cluster."""

import contextlib
import hashlib
import warnings
import weakref
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any, ClassVar, Self

import attrs
import numpy as np
from numpy.typing import NDArray
lazy import distributed
lazy import joblib

from heldout.errors import SettingsError, describe_error
from heldout.execution.serialization import Payload, return_argument
from heldout.execution.tasks import SerializedTask, run_serialized_task
from heldout.messages import Failure

# A smaller array costs less to send again than to schedule as a task of its own.
_MIN_STORED_BYTES = 4096


@attrs.define(eq=False)
class ClusterStore:
    """The arrays already sent to a cluster, by digest.

    Only a `RunContext` holds a store. Because a result keeps its context for its reports, a new
    run releases the arrays of the previous one.
    """

    _latest: ClassVar[weakref.WeakSet[Any]] = weakref.WeakSet()
    _futures: dict[tuple[str, bytes], Any] = attrs.field(factory=dict)

    @classmethod
    def start_run(cls) -> Self:
        """Release the current store, and return its replacement."""
        cls.get_current().release()
        cls._latest.clear()
        cls._latest.add(store := cls())
        return store

    @classmethod
    def get_current(cls) -> Self:
        """Return the store of the most recently started run, or a new one outside a run."""
        return next(iter(list(cls._latest)), None) or cls()

    def release(self) -> None:
        """Let Dask free the arrays, once no unfinished task needs them."""
        self._futures = {}

    def submit_payload(self, client: Any, payload: Payload[object]) -> Any:
        """Return a future of `payload`, and send only the arrays that the cluster lacks.

        They are sent as tasks and not by `scatter`, so that the scheduler keeps a copy and can
        recover from a lost worker.
        """
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            buffers = [self._submit_buffer(client, buffer) for buffer in payload.buffers]
            return client.submit(Payload, payload.pickled, buffers, pure=False)

    def _submit_buffer(self, client: Any, buffer: NDArray[np.uint8]) -> Any:
        if buffer.nbytes < _MIN_STORED_BYTES:
            return buffer
        key = client.id, hashlib.sha256(buffer.data).digest()
        future = self._futures.get(key)
        if future is None or future.status in ("cancelled", "error"):
            future = self._futures[key] = client.submit(return_argument, buffer, pure=False)
        return future


@contextlib.contextmanager
def connect_scheduler(address: str | None) -> Iterator[None]:
    """Send the folds and refits of runs in this block to the scheduler at `address`, if any."""
    if address is None:
        yield
        return
    if find_spec("distributed") is None:
        raise SettingsError("A scheduler needs Dask: install heldout's `dask` extra.")
    try:
        client = distributed.Client(address)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"No Dask scheduler answers at {address!r}: {describe_error(error)}"
        ) from error
    with client, joblib.parallel_config(backend="dask"):
        yield


def get_active_client() -> Any:
    """Return the client of joblib's Dask backend if that backend is active, and otherwise None."""
    return getattr(joblib.parallel.get_active_backend()[0], "client", None)


def run_on_cluster[T](
    client: Any, tasks: Sequence[SerializedTask[T]], shared: Payload[object]
) -> Iterator[tuple[int, T | Failure]]:
    """Yield each task's index and result in order of completion."""
    store = ClusterStore.get_current()
    shared_future = store.submit_payload(client, shared)
    futures = {}
    try:
        for task in tasks:
            futures[client.submit(run_serialized_task, task, shared_future, pure=False)] = task
        for future in distributed.as_completed(futures):  # type: ignore[no-untyped-call]
            try:
                yield future.result()
            except Exception as error:
                cause = f"the cluster could not run it ({describe_error(error)})"
                yield futures[future].index, attrs.evolve(futures[future].failure, cause=cause)
            future.release()
    finally:
        client.cancel([*futures, shared_future])
