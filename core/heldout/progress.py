"""One line of progress for the current step, shown only in a terminal or a notebook."""

import contextlib
import datetime
import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec

import attrs
lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.progress_bar import ProgressBar
lazy from rich.table import Table
lazy from rich.text import Text

_DELAY_SECONDS = 1.0  # a shorter step would only flicker
_REFRESH_SECONDS = 0.2


@attrs.define
class _Step:
    description: str
    total: int | None
    completed: int = 0
    start_time: float = attrs.field(factory=time.monotonic)

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    def advance(self, count: int) -> None:
        self.completed += count


_STEPS: list[_Step] = []  # the outermost first


@contextlib.contextmanager
def show_progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show a step on standard error once it has lasted a second, in place of any enclosing step.

    Args:
        description: What the step does.
        total: Its number of units of work. Without it, only the elapsed time is shown.

    Yields:
        The function that adds completed units.
    """
    step = _Step(description, total)
    with contextlib.ExitStack() as stack:
        if _is_visible():
            _STEPS.append(step)
            stack.callback(_STEPS.pop)
            if len(_STEPS) == 1:
                is_finished = threading.Event()
                thread = threading.Thread(target=_display_steps, args=[is_finished], daemon=True)
                thread.start()
                stack.callback(thread.join)
                stack.callback(is_finished.set)
        yield step.advance


def _is_visible() -> bool:
    """Workers show nothing, since they share their parent's terminal."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or multiprocessing.current_process().name != "MainProcess":
        return False
    if "ipykernel" in sys.modules:
        return find_spec("ipywidgets") is not None
    return sys.stderr is not None and sys.stderr.isatty()


def _display_steps(is_finished: threading.Event) -> None:
    if is_finished.wait(_DELAY_SECONDS):
        return
    console = Console(stderr=True)
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        while not is_finished.is_set():
            slow_steps = [step for step in _STEPS if step.elapsed_seconds >= _DELAY_SECONDS]
            live.update(_render_step((slow_steps or _STEPS)[-1]), refresh=True)
            is_finished.wait(_REFRESH_SECONDS)


def _render_step(step: _Step) -> Table:
    text, seconds = f"{_format_duration(step.elapsed_seconds)} elapsed", step.elapsed_seconds
    total = step.total if step.total != 1 else None
    if total is not None:
        text = f"{step.completed:,}/{total:,}, {text}"
        if step.completed:
            text += f", about {_format_duration(seconds * (total / step.completed - 1))} left"
    line = Table.grid(padding=(0, 1))
    cells = [Text(part, no_wrap=True) for part in (step.description, text)]
    line.add_row(cells[0], ProgressBar(total, step.completed, width=20), cells[1])
    return line


def _format_duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))
