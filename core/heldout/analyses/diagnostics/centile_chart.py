"""The centile chart, with one panel for each group of each learner or outcome."""

import numbers
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import scipy
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from heldout.analyses.view import Tables
from heldout.arrays import Array
from heldout.errors import SettingsError
from heldout.reporting import canvas

_DEFAULT_CENTILES = (3, 10, 25, 50, 75, 90, 97)
_PANEL_SIZE = (3.7, 3.0)
_MAX_SPARSE_POINTS = 50
_CURVE_POINT_COUNT = 100
_LABEL_SPACING = 0.045  # as a proportion of the panel's height


def plot_centiles(
    reports: Mapping[str, Tables],
    labels: Sequence[str],
    centiles: Sequence[float] = _DEFAULT_CENTILES,
) -> Figure:
    panels = {
        (name, str(group)): table
        for name, tables in reports.items()
        for group, table in tables["centiles"].groupby("group", sort=False)
    }
    outcomes = {name: tables["overall"]["outcome"].iloc[0] for name, tables in reports.items()}
    group_count = len({group for _, group in panels})
    titles = [("" if name == outcomes[name] else name, group) for name, group in panels]
    column_count = group_count if group_count in (2, 3) else 2 if group_count == 4 else 3
    if group_count == 2 and len(panels) > 6:
        column_count = 4
    figure, axes = canvas.create_panels(titles, column_count, _PANEL_SIZE, False, False)
    first_axes: dict[str, Axes] = {}
    ends = []
    is_sparse = max(table["observed"].count() for table in panels.values()) <= _MAX_SPARSE_POINTS
    for panel, ((name, _), table) in zip(axes, panels.items(), strict=True):
        if (first := first_axes.setdefault(outcomes[name], panel)) is not panel:
            panel.sharey(first)
        curves = _interpolate_centiles(table, centiles)
        _draw_panel(panel, table, curves, canvas.get_colour(name, labels), is_sparse)
        panel.set_ylabel(canvas.format_label(outcomes[name]), fontsize=9)
        ends.append((table["value"].max(), {c: curve[-1] for c, curve in curves.items()}))
    for panel, (name, _), (x_end, y_ends) in zip(axes, panels, ends, strict=True):
        _label_curves(panel, x_end, y_ends, canvas.get_colour(name, labels))
    caption = _describe_points(list(panels.values()), figure)
    if any(map(_has_extrapolation, panels.values())):
        caption += "\nShading: beyond the group's training range."
    figure.supxlabel(caption, fontsize=8, color=canvas.GREY)
    return figure


def _interpolate_centiles(table: pd.DataFrame, centiles: Sequence[float]) -> dict[float, Array]:
    """Interpolate in z, on which scale a distribution's quantiles are nearly linear."""
    columns = [name for name in table.dropna(axis=1).columns if name.startswith("centile_")]
    columns.sort(key=lambda name: float(name.removeprefix("centile_")))
    stored = np.array([float(name.removeprefix("centile_")) for name in columns])
    values = list(np.atleast_1d(np.array(centiles, dtype=object)))
    if (
        not values
        or not all(isinstance(c, numbers.Real) and stored[0] <= c <= stored[-1] for c in values)
        or max(values) < 1
    ):
        raise SettingsError(
            f"`centiles` must be percentages from {stored[0]:g} to {stored[-1]:g}, such as "
            f"[3, 50, 97]; got {centiles!r}."
        )
    quantiles = table[columns].to_numpy(np.float64)
    spline = scipy.interpolate.PchipInterpolator(
        scipy.special.ndtri(stored / 100), quantiles, axis=1
    )
    curves = {c: spline(scipy.special.ndtri(c / 100)) for c in sorted(values)}
    is_count = (quantiles == quantiles.round()).all()
    return {c: curve.round() if is_count else curve for c, curve in curves.items()}


def _draw_panel(
    panel: Axes, table: pd.DataFrame, curves: Mapping[float, Array], colour: str, is_sparse: bool
) -> None:
    x = table["value"]
    size, alpha = (20, 0.9) if is_sparse else (6, 0.4)
    panel.scatter(x, table["observed"], size, color=canvas.GREY, alpha=alpha, lw=0, rasterized=True)
    if _has_extrapolation(table):
        where, transform = table["extrapolated"].tolist(), panel.get_xaxis_transform()
        panel.fill_between(x, 0, 1, where, transform=transform, color=canvas.GREY, alpha=0.15, lw=0)
    for centile, curve in curves.items():
        panel.plot(
            *_densify_curve(x.to_numpy(), curve), color=colour, lw=1.8 if centile == 50 else 0.8
        )
    panel.locator_params(nbins=7, steps=[1, 2, 5, 10])
    panel.set_xlabel(canvas.format_label(table["covariate"].iloc[0]), fontsize=9)
    if span := x.max() - x.min():
        panel.set_xlim(x.min() - 0.03 * span, x.max() + 0.12 * span)


def _has_extrapolation(table: pd.DataFrame) -> bool:
    """Only a chart from a fit has the column `extrapolated`."""
    return "extrapolated" in table and bool(table["extrapolated"].any())


def _densify_curve(x: Array, y: Array) -> tuple[Array, Array]:
    """Add points of a cubic interpolant where rows are sparse. A count's steps get none."""
    knots, indices = np.unique(x, return_index=True)
    if len(knots) < 3 or (y == y.round()).all():
        return x, y
    grid = np.union1d(knots, np.linspace(knots[0], knots[-1], _CURVE_POINT_COUNT))
    return grid, scipy.interpolate.PchipInterpolator(knots, y[indices])(grid)


def _label_curves(panel: Axes, x_end: float, y_ends: Mapping[float, float], colour: str) -> None:
    """Label each curve at its right end, moving labels apart just enough not to overlap."""
    bottom, top = panel.get_ylim()
    spacing = _LABEL_SPACING * (top - bottom)
    offsets = spacing * np.arange(len(y_ends))
    starts = scipy.optimize.isotonic_regression(list(y_ends.values()) - offsets).x
    heights = starts.clip(bottom + spacing / 2, top - spacing / 2 - offsets[-1]) + offsets
    for (centile, y_end), height in zip(y_ends.items(), heights, strict=True):
        panel.annotate(
            f"P{centile:g}",
            (x_end, y_end),
            (x_end + 0.025 * np.ptp(panel.get_xlim()), height),
            va="center",
            fontsize=7,
            color=colour,
            arrowprops={"arrowstyle": "-", "color": colour, "lw": 0.3, "relpos": (0, 0.5)}
            | {"shrinkA": 0, "shrinkB": 1},
        )


def _describe_points(tables: Sequence[pd.DataFrame], figure: Figure) -> str:
    if not any(table["observed"].count() for table in tables):
        return "Lines are predicted centiles."
    text = "Lines are predicted centiles, and points are observations."
    if adjusted := dict.fromkeys(filter(None, (t["adjusted_for"].iloc[0] for t in tables))):
        names = canvas.format_label(*adjusted) if len(adjusted) == 1 else "the other predictors"
        text = f"Adjusted for {names}: each observation is moved, and keeps its centile."
    if (proportion := sum(map(len, tables)) / sum(t["n"].iloc[0] for t in tables)) < 1:
        text += f"\n{min(100 * proportion, 99):.2g}% of the rows are shown."
    width = int(17 * figure.get_figwidth())
    return "\n".join(textwrap.fill(line, width) for line in text.splitlines())
