"""Plots over follow-up time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from heldout.analyses.view import ResultView
from heldout.reporting import canvas, facets

_QUARTILE_COLOURS = ("#5ab769", "#21918c", "#3b528b", "#440154")
_AT_RISK_INTERVAL_COUNTS = (4, 5)


def plot_incidence(view: ResultView) -> Figure:
    parts = facets.split_by_facet_and_learner(view.tables["incidence"])
    column_count = facets.count_columns(len(view.learners), len(parts))
    figure, panels = facets.create_facets(parts, column_count, size=(3.3, 3.3), sharex=False)
    # Tied risks stay together, which can leave fewer groups than quartiles.
    has_quartiles = all(table["group"].nunique() == 4 for table in parts.values())
    noun = "Quartile" if has_quartiles else "Risk group"
    styles: dict[str, dict[str, Any]] = {}
    key: dict[str, dict[str, Any]] = {"Observed": {"color": canvas.GREY}}
    for panel, _, table in panels:
        for index, (_, rows) in enumerate(table.groupby("group")):
            colour = _QUARTILE_COLOURS[index]
            styles[f"{noun} {index + 1}"] = {"color": colour}
            panel.plot(rows["time"], rows["observed"], color=colour, lw=1.3)
            predicted = rows.dropna(subset="predicted")
            marker = "o" if len(predicted) < len(rows) else ""  # known only at some times
            line_style = {"ls": "" if marker else "--", "marker": marker, "ms": 4, "mfc": "none"}
            panel.plot(predicted["time"], predicted["predicted"], c=colour, lw=1.1, **line_style)  # type: ignore[arg-type]
            key["Predicted, at one time" if marker else "Predicted"] = {
                "color": canvas.GREY,
                **line_style,
            }
        _draw_at_risk_counts(panel, table)
    canvas.set_axis_labels(
        figure, _get_time_label(view) + ", with numbers at risk", "Cumulative incidence"
    )
    figure.axes[0].xaxis.labelpad = 46  # a lone panel's label lies below the counts
    canvas.add_legend(figure, styles | key)
    return figure


def plot_over_time(view: ResultView) -> Figure:
    table = view.tables["over_time"]
    names = ["auc", "brier"]
    figure, axes = canvas.create_panels(
        [view.titles.get(name) for name in names], size=(3.8, 2.6), sharey=False
    )
    curves = facets.split_by_learner(table[table["horizon"] == table["horizon"].max()])
    styles = {learner: canvas.get_style(learner, view.learners) for learner in curves}
    for panel, name in zip(axes, names, strict=True):
        for learner, rows in curves.items():
            panel.plot(rows["time"], rows[name], lw=1.3, **styles[learner])
        for horizon in view.outcome.horizons:
            canvas.draw_reference_line(panel, x=horizon)
    canvas.set_axis_labels(figure, _get_time_label(view) + "; dashed lines are horizons")
    canvas.add_legend(figure, styles)
    return figure


def _draw_at_risk_counts(panel: Axes, table: pd.DataFrame) -> None:
    """Put a row of counts for each group under the tick labels."""
    all_times = table["time"].unique()
    # Counts are stored at equal steps, so take the division whose labels are shortest.
    divisions = [
        all_times[:: max((len(all_times) - 1) // count, 1)] for count in _AT_RISK_INTERVAL_COUNTS
    ]
    times = min(divisions, key=lambda times: max(len(f"{time:.7g}") for time in times))
    # Times this large are whole days, so that those at risk at 456.5 are those at risk at 457.
    labels = np.ceil(times.round(6)) if times[-1] >= 100 * len(times) else times
    panel.set_xticks(times, [f"{label:,.7g}" for label in labels])
    for index, (_, rows) in enumerate(table[table["time"].isin(times)].groupby("group")):
        for time, count in zip(rows["time"], rows["at_risk"], strict=True):
            panel.annotate(
                f"{count:,}",
                (time, 0),
                (0, -27 - 9 * index),
                xycoords=("data", "axes fraction"),
                textcoords="offset points",
                ha="center",
                fontsize=7,
                color=_QUARTILE_COLOURS[index],
            )


def _get_time_label(view: ResultView) -> str:
    column = view.study.get("time")
    return f"Follow-up ({canvas.format_label(column)})" if column else "Follow-up time"
