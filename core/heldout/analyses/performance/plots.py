"""The main scores, with their intervals."""

import itertools

from matplotlib.figure import Figure

from heldout.analyses.view import ResultView
from heldout.reporting import canvas, facets
from heldout.reporting.canvas import create_panels
from heldout.reporting.forest import (
    add_marker_legend,
    compute_offsets,
    draw_intervals,
)


def plot_performance(view: ResultView) -> Figure:
    tables = facets.split_facets(view.tables["metrics"])
    offsets = compute_offsets(list(tables))
    markers = dict(zip(tables, itertools.cycle("os^Dv")))
    height = 0.65 + 0.2 * len(view.learners) * len(tables) ** 0.7
    figure, axes = create_panels(view.headline, size=(2.9, height), sharex=False)
    for panel, name in zip(axes, view.headline, strict=True):
        for facet, table in tables.items():
            rows = table[table["metric"] == name]
            draw_intervals(panel, rows, view.learners, offset=offsets[facet], marker=markers[facet])
        if isinstance(ideal_value := view.declarations[name]["better"], int | float):
            canvas.draw_reference_line(panel, x=ideal_value)
    if len(tables) > 1:
        add_marker_legend(figure, markers)
    return figure
