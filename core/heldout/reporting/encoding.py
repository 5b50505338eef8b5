"""Encoding of a figure as SVG or PNG, with one draw and no redundant text measurement."""

import io
import warnings
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from heldout.reporting.blocks import ImageFormat

_DOTS_PER_INCH = {"svg": 170, "png": 240}  # in an SVG, of the rasterized artists
_SVG_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "heldout"}


def encode_figure(figure: Figure, image_format: ImageFormat) -> bytes:
    """Return the contents of the image file. `Figure.savefig` would draw the figure twice."""
    buffer = io.BytesIO()
    figure.set_dpi(_DOTS_PER_INCH[image_format])
    if all(axes.name == "rectilinear" and _has_bottom_axis(axes) for axes in figure.axes):
        for axes in figure.axes:
            _disable_redundant_layout(axes)
    with matplotlib.rc_context(_SVG_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # an SVG viewer draws text with its own fonts
        if image_format == "svg":
            canvas: Any = FigureCanvasSVG(figure)
            canvas.print_svg(buffer, metadata={"Date": None, "Creator": None})
        else:
            canvas = FigureCanvasAgg(figure)
            canvas.print_png(buffer, metadata={"Software": None})
    return buffer.getvalue()


def _has_bottom_axis(axes: Axes) -> bool:
    return axes.xaxis.get_ticks_position() == axes.xaxis.get_label_position() == "bottom"


def _disable_redundant_layout(axes: Axes) -> None:
    """Skip the steps that recompute every tick in each layout pass, and that move nothing."""
    for spine in axes.spines.values():
        spine.set_in_layout(False)
    if not axes.get_title() and not _has_offset_text(axes):
        axes.set_title("", y=1)  # an explicit `y` disables automatic positioning of all titles
    for axis in (axes.xaxis, axes.yaxis):
        if not axis.get_label_text():
            axis.set_label_coords(0.5, 0.5)


def _has_offset_text(axes: Axes) -> bool:
    """Return whether the y-axis shows a factor such as 1e6, which a title must clear."""
    formatter = axes.yaxis.get_major_formatter()
    formatter.set_locs(list(axes.yaxis.get_majorticklocs()))
    return bool(formatter.get_offset())
