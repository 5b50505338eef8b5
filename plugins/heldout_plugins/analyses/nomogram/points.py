"""The points of each predictor's values, and the prediction for each total."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

import heldout
from heldout import Array, Sample
from heldout_plugins.analyses import predictor_values, targets
from heldout_plugins.analyses.equations import NO_EQUATION_REASON, describe_separation

_MAX_POINTS = 100
_MAX_DISCRETE_VALUES = 8
_STEP_COUNT = 10
_COMPETING_STEP_COUNT = 40
# Ticks are added between two others if linear interpolation is wrong by more points than this.
_MAX_INTERPOLATION_ERROR = 0.5
# A column whose maximum is this many times its minimum also gets ticks on a logarithmic scale.
_MIN_SKEWED_RATIO = 20


def describe_obstacle(
    model: heldout.Trained, sample: Sample, columns: Sequence[heldout.Column]
) -> str:
    """Return why the model's prediction is not a function of a sum of points, or "" if it is."""
    equation = model.build_equation()
    if equation is None:
        return model.pooling_note or NO_EQUATION_REASON
    if equation.groups:
        return (
            f"each level of {', '.join(equation.groups)} has a baseline of its own, so a total of "
            "points does not determine the prediction"
        )
    if equation.build_design is None or equation.invert_link is None:
        return (
            "its equation alone does not give this study's prediction, as after calibration or an "
            "update, or at a horizon that is not the model's"
        )
    if separation := describe_separation(equation):
        return separation
    constant = set(sample.x.names) - {column.name for column in columns}
    is_used = equation.estimates.any(axis=0)
    pairs = zip(equation.terms, equation.term_predictors or (), strict=False)
    for term, predictors in itertools.compress(pairs, is_used):
        if len(predictors) > 1:
            return f"it is not additive, since the term {term!r} depends on several predictors"
        if constant.intersection(predictors) and term not in equation.aliased:
            return f"the analysed rows have only one value of {predictors[0]!r}, so it has no scale"
    aliased = predictor_values.list_aliased_predictors(equation)
    if names := [column.name for column in columns if column.name in aliased]:
        return f"the effects of {names} are not identifiable"
    if model.imputer is not None and not _preserves_complete_rows(model, sample):
        return "its imputer transforms observed values, so its terms are not the predictors"
    return ""


def _preserves_complete_rows(model: heldout.Trained, sample: Sample) -> bool:
    assert model.imputer is not None
    after = model.imputer.transform(x := model.select_inputs(sample.x))
    if not set(x.names) <= set(after.names):
        return False
    return bool(((after.select(x.names).values == x.values) | np.isnan(x.values)).all())


def tabulate_points(
    model: heldout.Trained,
    outcome: heldout.OutcomeType,
    sample: Sample,
    columns: Sequence[heldout.Column],
) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """Return the tables of points and of totals, or None if the prediction is constant."""
    equation, typical = model.build_equation(), predictor_values.find_typical_row(sample)
    assert equation is not None
    assert equation.invert_link is not None
    build_design = partial(predictor_values.build_design, model, equation, typical)
    reference = build_design(typical.names[0], typical.values[:, 0])[0]

    def compute_effect(name: str, values: Array) -> Array:
        design = build_design(name, np.append(values, typical.select([name]).values[0]))
        return np.asarray((design[:-1] - design[-1]) @ equation.estimates.T)

    ticks = {column: _select_ticks(sample, column) for column in columns}
    effects = {column: compute_effect(column.name, values) for column, values in ticks.items()}
    if not (effects := {column: effect for column, effect in effects.items() if effect.any()}):
        return None
    tolerance = _MAX_INTERPOLATION_ERROR * _compute_unit(list(effects.values()))
    ticks = {
        c: _refine_ticks(sample, c, ticks[c], partial(compute_effect, c.name), tolerance)
        for c in effects
    }
    effects = {column: compute_effect(column.name, values) for column, values in ticks.items()}
    unit = _compute_unit(list(effects.values()))
    origin = reference @ equation.estimates.T + sum(
        effect.min(axis=0) for effect in effects.values()
    )
    points = {column: (effect - effect.min(axis=0)) / unit for column, effect in effects.items()}
    rows = [
        ({"cause": equation.labels[j]} if equation.labels else {}) | row | {"points": p, "note": ""}
        for j in range(len(unit))
        for column, values in ticks.items()
        for row, p in zip(
            predictor_values.describe_values(column, values), points[column][:, j], strict=True
        )
    ]
    totals = _list_totals(np.sum([values.max(axis=0) for values in points.values()], axis=0))
    estimates = equation.invert_link(origin + totals * unit)
    table = pd.DataFrame(totals, columns=["points", "competing_points"][: len(unit)])
    by_target = [
        targets.label_table(table.assign(estimate=estimates[:, j]), keys)
        for j, keys in enumerate(targets.list_targets(outcome))
    ]
    return pd.DataFrame(rows), pd.concat(by_target, ignore_index=True)


def _compute_unit(effects: Sequence[Array]) -> Array:
    """Return each linear predictor's change per point, where the widest effect spans 100."""
    widest = np.max([np.ptp(effect, axis=0) for effect in effects], axis=0)
    return np.asarray(np.where(widest > 0, widest, 1) / _MAX_POINTS)


def _refine_ticks(
    sample: Sample,
    column: heldout.Column,
    ticks: Array,
    compute_effect: Callable[[Array], Array],
    tolerance: Array,
) -> Array:
    """Subdivide, twice at most, each interval in which interpolation errs by over `tolerance`."""
    distinct = predictor_values.count_values(sample, column.name)[0]
    if column.levels is not None or len(distinct) <= _MAX_DISCRETE_VALUES:
        return ticks
    step, min_step = float(np.diff(ticks).max()), float((distinct % 1 == 0).all())
    for _ in range(2):
        step = max(select_round_step(step / 5), min_step)
        multiples = np.arange(np.ceil(ticks[0] / step), np.floor(ticks[-1] / step) + 1)
        grid = _round_values(step * multiples).clip(ticks[0], ticks[-1])
        interpolated = [np.interp(grid, ticks, effect) for effect in compute_effect(ticks).T]
        is_inexact = (np.abs(compute_effect(grid) - np.transpose(interpolated)) > tolerance).any(1)
        intervals = ticks.searchsorted(grid)
        ticks = np.union1d(ticks, grid[np.isin(intervals, intervals[is_inexact])])
    return ticks


def _round_values(values: Array) -> Array:
    """Return the distinct values, without the rounding error of a multiple of a step."""
    return np.unique([float(f"{value:.12g}") for value in values])


def _list_totals(maxima: Array) -> Array:
    """Return every whole total, or a grid over the totals of two causes; shape (rows, causes)."""
    limits = np.ceil(maxima.round(6)).clip(1)
    steps = np.ceil(limits / _COMPETING_STEP_COUNT) if len(limits) > 1 else [1.0]
    axes = [np.arange(0, limit + step, step) for limit, step in zip(limits, steps, strict=True)]
    return np.array(list(itertools.product(*axes)))


def _select_ticks(sample: Sample, column: heldout.Column) -> Array:
    """Return every level, or round numbers that span the observed values."""
    distinct = predictor_values.count_values(sample, column.name)[0]
    if column.levels is not None or len(distinct) <= _MAX_DISCRETE_VALUES:
        return distinct
    low, high = distinct[[0, -1]]
    step = select_round_step((high - low) / _STEP_COUNT)
    if (distinct % 1 == 0).all():
        step = max(step, 1)
    ticks = [step * np.arange(np.ceil(low / step), np.floor(high / step) + 1)]
    # The ends are rounded inward, since a term may be undefined beyond the observed values.
    fine = 10 ** np.floor(np.log10(step / 2))
    if low > 0 and high > _MIN_SKEWED_RATIO * low:
        powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(step))
        ticks.append(np.outer(powers, [1, 2, 5]).ravel())
        ticks.append(np.ceil(low / powers[:1] - 1e-9) * powers[:1])
    ticks.append(fine * np.array([np.ceil(low / fine - 1e-9), np.floor(high / fine + 1e-9)]))
    values = _round_values(np.concatenate(ticks))
    return np.asarray(values[(values >= low) & (values <= high)])


def select_round_step(min_step: float) -> float:
    """Return the least of 1, 2 or 5 times a power of ten that is at least `min_step`."""
    steps = 10 ** np.floor(np.log10(min_step)) * np.array([1, 2, 5, 10])
    return float(steps[steps >= min_step * (1 - 1e-9)][0])
