"""Plots of report diagnostics, with one panel per learner or outcome."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from heldout.analyses.view import Tables
from heldout.reporting import canvas, facets
from heldout.reporting.canvas import GREY, create_panels, format_label, get_colour, get_style

_MAX_COVARIATES = 6


def plot_worm(reports: Mapping[str, Tables], labels: Sequence[str]) -> Figure:
    figure, axes = create_panels(reports)
    for panel, (name, tables) in zip(axes, reports.items(), strict=True):
        table = tables["quantiles"]
        margin = 1.96 * table["worm_se"]
        panel.fill_between(table["z"], -margin, margin, color=GREY, alpha=0.15, lw=0)
        panel.plot(table["z"], table["worm"], "o", ms=2.5, color=get_colour(name, labels))
        canvas.draw_reference_line(panel, y=0)
    canvas.set_axis_labels(figure, "Normal quantile", "Observed z minus normal quantile")
    return figure


def plot_coverage(reports: Mapping[str, Tables], labels: Sequence[str]) -> Figure:
    figure, axes = create_panels(reports)
    for panel, (name, tables) in zip(axes, reports.items(), strict=True):
        table = tables["quantiles"]
        level, margin = 100 * table["level"], 196 * table["coverage_se"]
        panel.fill_between(level, -margin, margin, color=GREY, alpha=0.15, lw=0)
        panel.plot(level, 100 * table["coverage"] - level, color=get_colour(name, labels))
        canvas.draw_reference_line(panel, y=0)
    canvas.set_axis_labels(
        figure, "Central prediction interval (%)", "Coverage minus nominal (points)"
    )
    return figure


def plot_drift(reports: Mapping[str, Tables], labels: Sequence[str]) -> Figure:
    """Plot one row of panels for each of the `_MAX_COVARIATES` smallest p-values."""
    all_tests, curves = (
        pd.concat([tables[name].assign(report=key) for key, tables in reports.items()])
        for name in ("conditional", "drift")
    )
    all_tests["min_p"] = all_tests[["location_p", "scale_p"]].min(axis="columns")
    covariates = set(curves["covariate"].unique())
    p_values = {
        (facet, name): p_value
        for facet, tests in facets.split_facets(all_tests).items()
        for name, p_value in tests.groupby("covariate", sort=False)["min_p"].min().items()
        if name in covariates
    }
    ranks = pd.Series(list(p_values.values()), dtype=float).rank(method="first", na_option="bottom")
    keys = [key for key, rank in zip(p_values, ranks, strict=True) if rank <= _MAX_COVARIATES]
    y_labels = dict(zip(curves["part"], curves["measure"], strict=True))
    titles = [facet for facet, _ in keys for _ in y_labels]
    figure, axes = create_panels(titles, len(y_labels), (4.2, 2.1), sharex=False, sharey=False)
    curves = curves[curves["by"] == ""]
    for panel, ((facet, name), part) in zip(axes, product(keys, y_labels), strict=True):
        rows = facets.select_facet(curves, facet)
        rows = rows[(rows["covariate"] == name) & (rows["part"] == part)]
        for key, curve in rows.groupby("report", sort=False):
            style, margin = get_style(str(key), labels), 1.96 * curve["se"]
            lower, upper = curve["drift"] - margin, curve["drift"] + margin
            alpha = 0.18 / np.sqrt(len(reports))
            panel.fill_between(
                curve["value"], lower, upper, color=style["color"], alpha=alpha, lw=0
            )
            panel.plot(curve["value"], curve["drift"], lw=1.3, **style)
        canvas.draw_reference_line(panel, y=0)
        panel.set_xlabel(format_label(name), fontsize=9)
        panel.set_ylabel(y_labels[part], fontsize=8)
    canvas.add_legend(figure, {key: get_style(key, labels) for key in reports})
    if len(keys) < len(p_values):
        canvas.add_note(figure, f"The {len(keys)} clearest of {len(p_values):,} drifts.")
    return figure
