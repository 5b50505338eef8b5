"""The coordinates of the worm plot, the coverage plot and the centile chart."""

import itertools
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np
import pandas as pd
import scipy

from heldout.arrays import Array, Index, Mask
from heldout.contracts.scored import Scored
from heldout.data.features import Features
from heldout.data.groups import Group
from heldout.distributions.continuous import compute_normal_log_density
from heldout.distributions.outcome_scale import OutcomeScale
from heldout.errors import format_list
from heldout.stats.significance import compute_effective_size
from heldout.stats.splines import build_natural_spline

# The chart interpolates any other centile between these.
STORED_CENTILES = (0.1, 1, 3, 10, 25, 50, 75, 90, 97, 99, 99.9)
_REQUIRED_CENTILES = {3, 97}  # the chart's default range
_MAX_POINTS, _MAX_TOTAL_POINTS = 900, 1800
_MAX_BY_PANELS, _MAX_FACTOR_PANELS = 6, 4
_MIN_VALUES = 5  # a number with fewer distinct values is a factor
# Predictions have no sampling noise, so their curves take more knots than a smooth of outcomes.
_ROWS_PER_KNOT = 20
_POSITIVE_TRANSFORMS: Final = ("sqrt", "log")

type _Transform = Callable[[Array], Array]


def build_quantile_table(rows: Scored) -> pd.DataFrame:
    """Return the worm and coverage plots. With clusters their standard errors are NaN."""
    n = compute_effective_size(rows.weights.matrix[0])
    z = np.linspace(-1, 1, 61) * scipy.special.ndtri(1 - 1 / np.clip(n, 4, 1000))
    level = scipy.special.ndtr(z)
    se = np.sqrt(level * (1 - level) / n) * (1 if rows.design.cluster is None else np.nan)
    with np.errstate(invalid="ignore"):
        worm = rows.weights.quantiles(rows.z, level)[0] - z
    first_covering = np.searchsorted(scipy.special.ndtri(0.5 + level / 2), np.abs(rows.z))
    weights = np.bincount(first_covering, rows.weights.matrix[0], len(level) + 1)
    return pd.DataFrame(
        {
            "level": level,
            "z": z,
            "worm": worm,
            "worm_se": se / np.exp(compute_normal_log_density(z)),
            "coverage": weights.cumsum()[:-1] / weights.sum(),
            "coverage_se": se,
        }
    )


def build_centile_table(
    rows: Scored, x: Features, groups: Sequence[Group]
) -> dict[str, pd.DataFrame]:
    """Return `centiles` along the numeric predictor that explains them best, if there is one.

    There is a set of curves for each group. Where other predictors vary within a group, the curves
    hold them at their means, on the scale where their effects are most nearly additive, and each
    outcome is moved so that it keeps its centile.
    """
    indices = _select_evenly(np.arange(len(rows)), _MAX_POINTS)
    covariates = {
        column.name: values
        for column, values in zip(x.columns, x.values.T, strict=True)
        if column.levels is None and len(np.unique(values[np.isfinite(values)])) >= _MIN_VALUES
    }
    if rows.distribution is None or not covariates:
        return {}
    # Ranks of the medians keep a few extreme predictions from selecting the axis and the panels.
    ranks = np.asarray(pd.Series(rows.distribution.take(indices).point).rank(), np.float64)
    name = min(covariates, key=lambda name: _compute_misfit(covariates[name][indices], ranks))
    panels = _list_panels(x, groups, indices, ranks)
    tables = [
        _build_panel(rows, x, name, members, min(_MAX_POINTS, _MAX_TOTAL_POINTS // len(panels)))
        for members in (np.flatnonzero(m & ~np.isnan(covariates[name])) for m in panels.values())
    ]
    labelled = [t.assign(group=label) for label, t in zip(panels, tables, strict=True) if len(t)]
    return {"centiles": pd.concat(labelled, ignore_index=True)} if labelled else {}


def _list_panels(
    x: Features, groups: Sequence[Group], indices: Index, ranks: Array
) -> dict[str, Mask]:
    """Use the first `by` column or, failing that, the small factors that matter most."""
    first = [group for group in groups if group.by == groups[0].by]
    if 0 < len(first) <= _MAX_BY_PANELS:
        return {f"{group.by} = {group.label}": group.members for group in first}
    factors = [
        (column, np.nan_to_num(values, nan=np.inf))
        for column, values in zip(x.columns, x.values.T, strict=True)
        if 1 < len(np.unique(values)) < _MIN_VALUES
    ]
    factors.sort(key=lambda factor: _compute_misfit(factor[1][indices], ranks))
    panels = {"": np.ones(len(x), dtype=bool)}
    for column, values in factors:
        if len(panels) * len(codes := np.unique(values)) <= _MAX_FACTOR_PANELS:
            labels = [column.get_label(c) if np.isfinite(c) else "(missing)" for c in codes]
            panels = {
                f"{prefix}, {column.name} = {label}".removeprefix(", "): members & (values == code)
                for prefix, members in panels.items()
                for label, code in zip(labels, codes, strict=True)
            }
    return panels


def _build_panel(
    rows: Scored, x: Features, name: str, members: Index, point_count: int
) -> pd.DataFrame:
    if len(members) == 0:
        return pd.DataFrame()
    values = x.values[:, x.names.index(name)]
    indices = _select_evenly(members[np.argsort(values[members], kind="stable")], point_count)
    assert rows.distribution is not None
    prediction, observed = rows.distribution.take(indices), rows.y[indices]
    curves = np.column_stack([prediction.quantile(centile / 100) for centile in STORED_CENTILES])
    is_finite = np.isfinite(curves).all(axis=0)  # the outermost conformal limits are infinite
    centiles, curves = list(itertools.compress(STORED_CENTILES, is_finite)), curves[:, is_finite]
    if not {*centiles} >= _REQUIRED_CENTILES:
        return pd.DataFrame()
    others = [
        other
        for other, column in zip(x.names, x.values[indices].T, strict=True)
        if other != name and len(np.unique(column)) > 1
    ]
    # Each fold has its own model, so cross-fitted curves are smoothed too.
    if others or np.ptp(rows.fold[indices]) > 0:
        design = _encode_all_levels(x.take(indices).select(others))
        transform, invert = _select_scale(values[indices], curves, design)
        scaled = np.sort(_fit_spline(values[indices], transform(curves), design)[0], axis=1)
        support = prediction.quantile(0).min(), prediction.quantile(1).max()
        curves = invert(scaled).clip(*support)
        if others:
            moved = _interpolate_outcomes(centiles, scaled, rows.z[indices])
            observed = invert(moved).clip(*support)
    columns = {f"centile_{c:g}": curve for c, curve in zip(centiles, curves.T, strict=True)}
    return pd.DataFrame(
        {"covariate": name, "value": values[indices], "observed": observed}
        | {"group": "", "adjusted_for": format_list(others, max_count=4), "n": len(members)}
        | columns
    )


def _select_scale(x: Array, curves: Array, others: Array) -> tuple[_Transform, _Transform]:
    """Return the transform, and its inverse, under which an additive fit best reproduces `curves`.

    Errors are measured in normal scores of the pooled `curves`, so that neither the outcome's
    scale nor a few extreme rows decide. Those scores are also the candidate for any other scale.
    """
    values, counts = np.unique(curves, return_counts=True)
    scores = scipy.special.ndtri((counts.cumsum() - counts / 2) / curves.size)

    def to_scores(outcomes: Array) -> Array:
        return np.interp(outcomes, values, scores)

    scales: list[tuple[_Transform, _Transform]] = [
        (np.asarray, np.asarray),
        (to_scores, lambda z: np.interp(z, scores, values)),
    ]
    if values[0] >= 0 and values[-1] > 0:
        start = float(values[values > 0][0])
        for name in _POSITIVE_TRANSFORMS:
            candidate = OutcomeScale(name, 0.0, np.inf, start, float(values[-1]))
            scales.append((candidate.apply, candidate.invert))

    def compute_error(scale: tuple[_Transform, _Transform]) -> float:
        transform, invert = scale
        smooth, effects = _fit_spline(x, transform(curves), others)
        return float(np.abs(to_scores(invert(smooth + effects)) - to_scores(curves)).mean())

    return min(scales, key=compute_error)


def _encode_all_levels(x: Features) -> Array:
    """Return the design with the reference levels too, so that a ridge treats all levels alike."""
    references = [
        np.where(np.isnan(values), np.nan, values == 0)
        for column, values in zip(x.columns, x.values.T, strict=True)
        if column.levels is not None
    ]
    return np.column_stack([x.design(), *references])


def _interpolate_outcomes(centiles: Sequence[float], curves: Array, z: Array) -> Array:
    """Return each row's value at its z-score, linearly between and beyond its centiles."""
    knots, z = scipy.special.ndtri(np.divide(centiles, 100)), z.clip(-8, 8)
    upper = np.searchsorted(knots, z).clip(1, len(knots) - 1)
    low, high = (curves[np.arange(len(z)), index] for index in (upper - 1, upper))
    return np.asarray(low + (high - low) * (z - knots[upper - 1]) / np.diff(knots)[upper - 1])


def _select_evenly(indices: Index, count: int) -> Index:
    return indices[np.unique(np.linspace(0, len(indices) - 1, count).round().astype(np.intp))]


def _compute_misfit(x: Array, values: Array) -> float:
    """Return the residual sum of squares of a smooth. A row without `x` gets the overall mean."""
    fitted, present = np.full(len(x), values.mean()), np.isfinite(x)
    if present.any():
        fitted[present] = _fit_spline(x[present], values[present])[0]
    return float(np.sum((values - fitted) ** 2))


def _fit_spline(x: Array, values: Array, others: Array | None = None) -> tuple[Array, Array]:
    """Return a smooth of `values` along `x` with `others` at their means, and their effects."""
    knot_count = int(np.clip(len(x) // _ROWS_PER_KNOT, 3, 12))
    knots = np.unique(np.quantile(x, np.linspace(0, 1, knot_count)))
    basis = build_natural_spline(x, knots) if len(knots) > 1 else np.ones((len(x), 1))
    masked = np.ma.masked_invalid(np.empty((len(x), 0)) if others is None else others)
    standardized = np.ma.filled((masked - masked.mean(axis=0)) / masked.std(axis=0), 0)
    design = np.hstack([basis, standardized])
    # A light ridge leaves to the spline whatever the other columns cannot be told apart from.
    ridge = np.diag(np.arange(design.shape[1]) >= basis.shape[1])
    coefficients = np.linalg.lstsq(design.T @ design + ridge, design.T @ values)[0]
    return basis @ coefficients[: basis.shape[1]], standardized @ coefficients[basis.shape[1] :]
