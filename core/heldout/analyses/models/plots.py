"""The training loss."""

from matplotlib.figure import Figure

from heldout.analyses.view import ResultView
from heldout.reporting import canvas, facets
from heldout.reporting.canvas import get_style


def plot_history(view: ResultView) -> Figure:
    tables = facets.split_by_learner(view.tables["history"])
    figure, panels = facets.create_facets(tables, size=(3.2, 1.9), sharex=False, sharey=False)
    for panel, name, table in panels:
        for _, fold in table.groupby("fold"):
            panel.plot(fold["step"], fold["loss"], lw=1.2, **get_style(name, view.learners))
    canvas.set_axis_labels(figure, "Step", "Training loss")
    return figure
