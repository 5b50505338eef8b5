"""Progress bars, shown only in a terminal or a notebook."""

import contextlib
from collections.abc import Callable, Iterator
from importlib.util import find_spec

lazy from rich import progress
lazy from rich.console import Console


@contextlib.contextmanager
def show_progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar on standard error, and yield the function that advances it."""
    console = Console(stderr=True)
    visible = find_spec("ipywidgets") is not None if console.is_jupyter else console.is_terminal
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=console, transient=True, disable=not visible) as bar:
        task_id = bar.add_task(description, total=total)
        yield lambda completed: bar.advance(task_id, completed)
