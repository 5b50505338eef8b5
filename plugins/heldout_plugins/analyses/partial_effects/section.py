"""The page section and the figure of partial effects."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

import heldout
from heldout import reporting
from heldout_plugins.analyses import targets

_MAX_CONTRAST_COUNT = 60
_MAX_LEVEL_TEXT_LENGTH = 22  # beyond this total, a panel's level labels are rotated


def build_section(title: str, view: heldout.ResultView) -> heldout.Section:
    table, quantity = view.tables["partial_effects"], targets.describe_quantity(view.outcome)
    intervals = ", with pointwise 95% intervals" * bool(table["lower"].notna().any())
    caption = (
        f"The final model's predicted {quantity}, averaged over the analysed rows with one "
        f"predictor set to each value{intervals}. It describes the model, and is "
        "not a causal effect."
    )
    defined = table.dropna(subset="estimate")
    figure = heldout.Plot(caption, lambda: _plot_curves(view, defined))
    return heldout.Section(
        figures={"partial_effects": figure} if len(defined) else {},
        blocks=[
            reporting.Heading(title),
            reporting.FigureBlock("partial_effects"),
            *reporting.build_footnotes(table, "learner", "predictor"),
            *_build_contrast_blocks(view),
        ],
        methods=_describe_methods(view),
    )


def _build_contrast_blocks(view: heldout.ResultView) -> Iterator[Any]:
    table = view.tables["predictor_contrasts"]
    if table.empty:
        return
    yield (
        "The final model's contrast between the quartiles of each number (the extremes, if it has "
        "few values or equal quartiles), or between each level and the first. Other predictors "
        "are at their median or most frequent level."
    )
    for (learner, measure), part in table.groupby(["learner", "measure"], sort=False):
        rows = part.dropna(axis="columns", how="all").head(_MAX_CONTRAST_COUNT)
        keys = rows.filter(["cause", "class", "predictor"]).map(str)
        limits = part[["estimate", "lower", "upper"]].head(len(rows)).to_numpy()
        cells: dict[str, Any] = {
            "comparison": rows["high"] + " vs " + rows["low"],
            str(measure): [reporting.format_estimate(*row) for row in limits],
        }
        if table["learner"].nunique() > 1:
            yield reporting.Heading(str(learner), 2)
        yield reporting.build_grid(keys.assign(**cells), view.titles, keys.shape[1] + 1)
        if len(part) > len(rows):
            yield f"These are the first {len(rows)} of {len(part):,} contrasts."
        yield from reporting.build_footnotes(part, "predictor")


def _describe_methods(view: heldout.ResultView) -> Iterator[str]:
    settings, table = view.study["partial_effects"], view.tables["partial_effects"]
    learners, total = settings["learners"], settings["rows"]
    count = min(entry["rows"] for entry in learners)
    rows = "the analysed rows"
    if count < total:
        rows = f"{count:,} of {rows}, spread evenly over the predictions,"
    yield f"Partial effects were mean predictions over {rows} with one predictor set to each value."
    predictor_count = max(entry["predictors"] for entry in learners)
    if (shown_count := table.groupby("learner")["predictor"].nunique().max()) < predictor_count:
        yield f"The {shown_count} largest effects of {predictor_count:,} predictors are reported."
    if any(entry["has_linearization"] for entry in learners):
        yield "Where a regression had a covariance matrix, the intervals used the delta method."
    if replicate_count := max(entry["replicates"] for entry in learners):
        yield (
            "Where a model had no covariance matrix, the intervals came from refitting it to "
            f"{replicate_count:,} resamples."
        )


def _plot_curves(view: heldout.ResultView, table: pd.DataFrame) -> Figure:
    """A panel has a curve for each horizon or class if there are several, or else each learner."""
    facets = reporting.split_by_facet_and_learner(table)
    facet_names = list(dict.fromkeys(facet for _, facet in facets))
    is_by_facet, has_several_learners = len(facet_names) > 1, table["learner"].nunique() > 1
    series_names = facet_names if is_by_facet else view.learners
    parts: dict[tuple[str, ...], dict[str, pd.DataFrame]] = {}
    for (learner, facet), part in facets.items():
        subtitle = learner if is_by_facet and has_several_learners else ""
        for predictor, rows in part.groupby("predictor", sort=False):
            series = parts.setdefault((str(predictor), subtitle), {})
            series[facet if is_by_facet else learner] = rows
    column_count = 3 if len(parts) in (3, 5, 6, 9) else 4
    figure, panels = reporting.create_facets(parts, column_count, size=(2.1, 2.1), sharex=False)
    styles = {}
    for axes, _, series in panels:
        for index, (name, rows) in enumerate(series.items()):
            styles[name] = {"color": reporting.get_colour(name, series_names)}
            offset = (index - (len(series) - 1) / 2) * 0.5 / len(series)
            _draw_curve(axes, rows, styles[name]["color"], offset)
    reporting.add_legend(figure, styles)
    suffix = "" if is_by_facet else targets.describe_target(table.iloc[0].to_dict())
    label = f"Predicted {targets.describe_quantity(view.outcome)}{suffix}"
    reporting.set_axis_labels(figure, "", label)
    return figure


def _draw_curve(axes: Axes, rows: pd.DataFrame, colour: str, offset: float) -> None:
    if rows["number"].notna().all() and len(rows) > 2:
        x = rows["number"]
        axes.fill_between(x, rows["lower"], rows["upper"], color=colour, alpha=0.18, linewidth=0)
        axes.plot(x, rows["estimate"], color=colour, linewidth=1.4)
        return
    positions, labels = np.arange(len(rows)), list(map(reporting.format_label, rows["value"]))
    axes.vlines(positions + offset, rows["lower"], rows["upper"], color=colour, linewidth=1.4)
    axes.plot(positions + offset, rows["estimate"], "o", color=colour, markersize=4)
    is_crowded = max(map(len, labels)) * len(labels) > _MAX_LEVEL_TEXT_LENGTH
    rotation: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(positions, labels, **(rotation if is_crowded else {}))
    axes.set_xlim(-0.6, len(rows) - 0.4)
