"""Blocks, figures and their renderers. It knows no analysis; these names are for writing one."""

from heldout.reporting.blocks import Bullets, Details, FigureBlock, Grid, Heading, format_estimate
from heldout.reporting.grids import build_grid
lazy from heldout.reporting.canvas import add_note, create_panels, get_colour, set_axis_labels
lazy from heldout.reporting.forest import draw_intervals

__all__ = [
    "Bullets",
    "Details",
    "FigureBlock",
    "Grid",
    "Heading",
    "add_note",
    "build_grid",
    "create_panels",
    "draw_intervals",
    "format_estimate",
    "get_colour",
    "set_axis_labels",
]
