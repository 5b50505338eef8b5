"""Rows of estimates with their intervals."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from heldout.reporting import canvas
from heldout.reporting.blocks import format_estimate
from heldout.reporting.canvas import GREY, format_label, get_colour


def draw_intervals(
    axes: Axes,
    rows: pd.DataFrame,
    learners: Sequence[str],
    *,
    key: str = "learner",
    names: Sequence[str] | None = None,
    reference: float | None = None,
    offset: float = 0,
    marker: str = "o",
) -> None:
    """Draw each estimate with its interval, in the colour of its learner.

    Args:
        axes: The panel.
        rows: A table with the columns `learner`, `estimate`, `lower` and `upper`.
        learners: The labels of all the run's learners.
        key: The column that says in which row of the panel an estimate is drawn.
        names: The values of `key`, from the top. By default, `learners`.
        reference: Where to draw a dashed vertical line.
        offset: A shift, as a proportion of a row's height.
        marker: The matplotlib marker of an estimate.
    """
    names = learners if names is None else names
    colours = [get_colour(name, learners) for name in rows["learner"]]
    positions = np.array([names.index(name) for name in rows[key]]) + offset
    axes.hlines(positions, rows["lower"], rows["upper"], colors=colours, lw=1.4)
    axes.scatter(rows["estimate"], positions, c=colours, marker=marker, s=20, zorder=3)
    set_row_labels(axes, names)
    if reference is not None:
        canvas.draw_reference_line(axes, x=reference)


def compute_offsets(names: Sequence[str]) -> dict[str, float]:
    """Spread the series `names` over the height of one row."""
    return {name: (i - (len(names) - 1) / 2) / (0.5 + len(names)) for i, name in enumerate(names)}


def add_marker_legend(figure: Figure, markers: Mapping[str, str]) -> None:
    styles = {name: {"marker": marker, "color": GREY, "ms": 4} for name, marker in markers.items()}
    canvas.add_legend(figure, styles)


def draw_numbers(axes: Axes, positions: Sequence[float], rows: pd.DataFrame) -> None:
    """Print each row's estimate and interval to the right of the panel."""
    values = rows[["estimate", "lower", "upper"]].to_numpy(float)
    scale = np.abs(values[np.isfinite(values)]).max(initial=0) or 1
    decimals = max(2 - int(np.floor(np.log10(scale))), 0)
    for position, (estimate, lower, upper) in zip(positions, values, strict=True):
        text = format_estimate(estimate, lower, upper, decimals=decimals)
        axes.text(1.03, position, text, transform=axes.get_yaxis_transform(), va="center", size=7.5)


def set_row_labels(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [format_label(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
