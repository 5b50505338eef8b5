"""Each task's share of a run's cores, which the parent process raises as tasks finish."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import attrs


@attrs.frozen
class ThreadShare:
    """A `ThreadBudget` that any local process can read: the size of a temporary file."""

    path: Path
    core_count: int

    @classmethod
    @contextlib.contextmanager
    def create(cls, core_count: int, task_count: int) -> Iterator[Self]:
        with tempfile.TemporaryDirectory(prefix="heldout-", ignore_cleanup_errors=True) as name:
            share = cls(Path(name, "threads"), core_count)
            share.divide_cores(task_count)
            yield share

    def divide_cores(self, task_count: int) -> None:
        """Divide the cores among `task_count` unfinished tasks."""
        with self.path.open("ab") as file:
            file.truncate(max(self.core_count // max(task_count, 1), 1))

    def __call__(self) -> int:
        return self.path.stat().st_size
