"""Layout, colours and label formatting shared by all figures."""

import io
from collections.abc import Collection, Sequence
from typing import Any

import matplotlib.image
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

GREY = "#6b7280"
# The colour-blind-safe Okabe-Ito palette. Each further cycle through it uses the next line style.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LINE_STYLES = ("-", "--", ":", "-.")
_MAX_LABEL_LENGTH = 40


class _NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        """Render as PNG, so that notebooks display the figure without pyplot."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def create_panels(
    titles: Collection[str | tuple[str, ...]],
    column_count: int = 3,
    size: tuple[float, float] = (3.0, 2.7),
    sharex: bool = True,
    sharey: bool = True,
) -> tuple[Figure, list[Axes]]:
    """Create a figure in the style of the report.

    Args:
        titles: One for each panel; a tuple is several lines.
        column_count: The largest number of panels in a row.
        size: The width and height of a panel in inches. A single panel is enlarged.
        sharex: Whether the panels share their x-axis.
        sharey: Whether they share their y-axis.

    Returns:
        The figure, and its panels.
    """
    column_count = min(2 if len(titles) == 4 and column_count == 3 else column_count, len(titles))
    row_count, scale = -(-len(titles) // column_count), 1.5 if len(titles) == 1 else 1
    figure_size = (size[0] * column_count * scale + 0.3, size[1] * row_count * scale + 0.4)
    figure = _NotebookFigure(figure_size, layout=ConstrainedLayoutEngine(hspace=0.05, wspace=0.05))
    axes: list[Axes] = []
    for index, title in enumerate(titles):
        x_source, y_source = (axes[0] if axes and shared else None for shared in (sharex, sharey))
        panel = figure.add_subplot(
            row_count, column_count, index + 1, sharex=x_source, sharey=y_source
        )
        lines = filter(None, [title] if isinstance(title, str) else title)
        panel.set_title("\n".join(map(format_label, lines)), fontsize=9.5, loc="left")
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8, labelleft=not sharey or index % column_count == 0)
        panel.locator_params(nbins=5)
        axes.append(panel)
    return figure, axes


def show_bitmap(png: bytes, width: float) -> Figure:
    """Return a figure of `width` inches that shows a stored image."""
    pixels = matplotlib.image.imread(io.BytesIO(png))
    figure = _NotebookFigure(
        (width, width * len(pixels) / pixels.shape[1]), pixels.shape[1] / width
    )
    figure.add_axes((0, 0, 1, 1)).imshow(pixels).axes.set_axis_off()
    return figure


def set_axis_labels(figure: Figure, x_label: str, y_label: str = "") -> None:
    """Set the axis labels that all panels share.

    Args:
        figure: The figure.
        x_label: The label of the x-axis.
        y_label: The label of the y-axis.
    """
    if len(figure.axes) == 1:
        figure.axes[0].set_xlabel(x_label, fontsize=9)
        figure.axes[0].set_ylabel(y_label, fontsize=9)
    else:
        figure.supxlabel(x_label, fontsize=9)
        figure.supylabel(y_label, fontsize=9)


def get_colour(learner: str, learners: Sequence[str]) -> str:
    """Select the colour that a learner has in every figure.

    Args:
        learner: Its label.
        learners: The labels of all the run's learners.

    Returns:
        A matplotlib colour.
    """
    return _COLOURS[learners.index(learner) % len(_COLOURS)]


def get_style(learner: str, learners: Sequence[str]) -> dict[str, Any]:
    """Return the colour and line style of `learner`, which are the same in every figure."""
    cycle, index = divmod(learners.index(learner), len(_COLOURS))
    return {"color": _COLOURS[index], "linestyle": _LINE_STYLES[cycle % len(_LINE_STYLES)]}


def add_legend(figure: Figure, entries: dict[str, dict[str, Any]]) -> None:
    """Add a legend above the panels.

    Args:
        figure: The figure.
        entries: The `Line2D` properties of each label.
    """
    lines = [Line2D([], [], **properties) for properties in entries.values()]
    names = [format_label(name) for name in entries]
    ncols = max(int(figure.get_figwidth() / (0.6 + 0.07 * max(map(len, names)))), 1)
    figure.legend(
        lines, names, loc="outside upper center", ncols=ncols, frameon=False, fontsize=8.5
    )
    if note := figure.get_suptitle():  # an earlier note, which the legend would overlap
        figure.suptitle("").set_in_layout(False)
        add_note(figure, note)


def add_note(figure: Figure, text: str) -> None:
    """Add a line above the panels. It joins a legend, which a figure title would overlap.

    Args:
        figure: The figure.
        text: The line.
    """
    if figure.legends:
        legend = figure.legends[0]
        legend.set_title(f"{legend.get_title().get_text()} {text}".strip(), FontProperties(size=9))
    else:
        figure.suptitle(f"{figure.get_suptitle()}\n{text}".strip(), fontsize=9)


def add_warning(figure: Figure, text: str) -> None:
    figure.axes[0].set_title(text, loc="right", fontsize=9, color=_COLOURS[1])


def draw_reference_line(axes: Axes, x: float | None = None, y: float | None = None) -> None:
    """Draw a dashed line, which by default is the identity line.

    Args:
        axes: The panel.
        x: The position of a vertical line.
        y: The position of a horizontal line.
    """
    line_style: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": "--", "zorder": 1}
    if x is not None:
        axes.axvline(x, **line_style)
    elif y is not None:
        axes.axhline(y, **line_style)
    else:
        x_min = axes.get_xlim()[0]
        axes.axline((x_min, x_min), slope=1, **line_style)


def format_label(name: object) -> str:
    """Truncate a user-supplied label and escape its mathtext delimiters.

    Args:
        name: The label.

    Returns:
        Text that matplotlib draws literally.
    """
    label = "".join(character if character.isprintable() else " " for character in str(name))
    if len(label) > _MAX_LABEL_LENGTH:
        label = f"{label[: _MAX_LABEL_LENGTH // 2]}\u2026{label[1 - _MAX_LABEL_LENGTH // 2 :]}"
    return label.replace("$", r"\$")
