"""Blocks, figures and their renderers. It knows no analysis; these names are for writing one."""

from heldout.reporting.blocks import Bullets, Details, FigureBlock, Grid, Heading, format_estimate
from heldout.reporting.grids import build_footnotes, build_grid
lazy from heldout.reporting.canvas import (
    add_legend,
    add_note,
    create_panels,
    draw_reference_line,
    format_label,
    get_colour,
    set_axis_labels,
)
lazy from heldout.reporting.facets import create_facets, split_by_facet_and_learner
lazy from heldout.reporting.forest import draw_intervals

__all__ = [
    "Bullets",
    "Details",
    "FigureBlock",
    "Grid",
    "Heading",
    "add_legend",
    "add_note",
    "build_footnotes",
    "build_grid",
    "create_facets",
    "create_panels",
    "draw_intervals",
    "draw_reference_line",
    "format_estimate",
    "format_label",
    "get_colour",
    "set_axis_labels",
    "split_by_facet_and_learner",
]
