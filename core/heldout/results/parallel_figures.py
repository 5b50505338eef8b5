"""Rendering of figures in the worker processes that a run has already started."""

import multiprocessing
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

lazy import matplotlib

from heldout.contracts.plugin import LabelledPlugin, Plugin
from heldout.execution.tasks import Task
from heldout.execution.workers import run_in_processes
from heldout.messages import Failure
from heldout.reporting.blocks import Image, ImageFormat
from heldout.reporting.section import PROGRESS_DESCRIPTION, Plot

# Figures are collected in the worker, since pickling them would import matplotlib here too.
type FigureSource = Callable[[], Mapping[str, Plot]]


def has_running_workers(worker_count: int) -> bool:
    """Return whether that many workers exist. Starting them takes longer than drawing."""
    names = [process.name for process in multiprocessing.active_children()]
    return 1 < worker_count <= sum(name.startswith("LokyProcess") for name in names)


def render_in_workers(
    collect_figures: FigureSource,
    names: Sequence[str],
    image_format: ImageFormat,
    worker_count: int,
) -> dict[str, Image]:
    """Return the images by name, without those of a task that failed."""
    owner: LabelledPlugin[Any] = LabelledPlugin("figures", Plugin())
    batches = filter(None, (names[start::worker_count] for start in range(worker_count)))
    render = partial(_render_batch, image_format, _get_matplotlib_settings())
    tasks = [Task(owner, "drawing", partial(render, batch), len(batch)) for batch in batches]
    results = run_in_processes(tasks, collect_figures, worker_count, PROGRESS_DESCRIPTION)
    return {i.name: i for images in results if not isinstance(images, Failure) for i in images}


def _get_matplotlib_settings() -> dict[Any, Any]:
    """Return this process's `rcParams`, which a user may have set, if matplotlib is imported."""
    if "matplotlib" not in sys.modules:
        return {}
    return {key: matplotlib.rcParams[key] for key in matplotlib.rcParams if key != "backend"}


def _render_batch(
    image_format: ImageFormat,
    settings: dict[Any, Any],
    names: Sequence[str],
    collect_figures: FigureSource,
) -> list[Image]:
    figures = collect_figures()
    with matplotlib.rc_context(settings):
        return [figures[name]._render(name, image_format) for name in names]
