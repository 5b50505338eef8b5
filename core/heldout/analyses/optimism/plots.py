"""The corrected calibration curve."""

from matplotlib.figure import Figure

from heldout.analyses.view import ResultView
from heldout.reporting import canvas, facets


def plot_corrected_calibration(view: ResultView) -> Figure:
    parts = facets.split_by_facet_and_learner(view.tables["corrected_calibration"])
    column_count = facets.count_columns(len(view.learners), len(parts))
    figure, panels = facets.create_facets(
        parts, column_count, size=(3.0, 3.0), sharex=False, sharey=False
    )
    for panel, (learner, _), rows in panels:
        x, colour = rows["predicted"], canvas.get_colour(learner, view.learners)
        panel.fill_between(x, rows["lower"], rows["upper"], color=colour, alpha=0.15, lw=0)
        panel.plot(x, rows["apparent"], color=colour, linestyle="-.")
        panel.plot(x, rows["corrected"], color=colour)
        low, high = (
            min(panel.get_xlim() + panel.get_ylim()),
            max(panel.get_xlim() + panel.get_ylim()),
        )
        panel.set(xlim=(low, high), ylim=(low, high))
        canvas.draw_reference_line(panel)
    styles = {
        "Corrected": ("black", "-"),
        "Apparent": ("black", "-."),
        "Ideal": (canvas.GREY, "--"),
    }
    canvas.add_legend(figure, {k: {"color": c, "linestyle": s} for k, (c, s) in styles.items()})
    noun = "risk" if view.outcome.has_classes else "mean"
    canvas.set_axis_labels(figure, f"Predicted {noun}", f"Observed {noun}")
    return figure
