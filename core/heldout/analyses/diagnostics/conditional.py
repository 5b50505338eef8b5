"""Calibration within each level of a factor, and along each numeric covariate."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array, Index
from heldout.contracts.calibration_tests import CalibrationTests, DriftWording, LevelTest
from heldout.contracts.scored import Scored
from heldout.data.features import Column, Features
from heldout.data.groups import Group
from heldout.stats.multiplicity import adjust_holm
from heldout.stats.significance import TestResult
from heldout.stats.smoother import DriftCurve, Smoother

PARTS = ("location", "scale")
_MIN_SMOOTH_ROWS = 20
_MIN_REGION_PROPORTION = 0.1
_MIN_DISTINCT_VALUES = 5
# Covariates are tested within the groups of a `by` column that has at most this many.
_MAX_TESTED_GROUPS = 30


class Region(NamedTuple):
    """The rows whose covariate is from `low` to `high`, which may be infinite, or equal."""

    low: float
    high: float
    drift: float


@attrs.frozen(eq=False)
class Covariate:
    """What one row of the `conditional` table tests.

    Attributes:
        level: The factor level, or "" for a numeric covariate.
        indices: The rows that are tested, or None for all.
        group: The `by` group within which they lie, if any.
        smoother: That of a numeric covariate with enough rows.
    """

    name: str
    level: str
    indices: Index | None
    group: Group | None = None
    smoother: Smoother | None = None

    def run_test(self, rows: Scored, tests: CalibrationTests) -> ConditionalTest:
        rows = rows if self.indices is None else rows.take(self.indices)
        test = ConditionalTest(self.name, self.level, self.group, len(rows), LevelTest())
        if self.level:
            return attrs.evolve(test, result=tests.test_level(rows))
        if self.smoother is None:
            return attrs.evolve(
                test, result=LevelTest(note=f"a smooth needs {_MIN_SMOOTH_ROWS} rows")
            )
        curves, note = tests.fit_drift(rows, self.smoother)
        location, scale = (curves[p].find_peak() if p in curves else TestResult() for p in PARTS)
        grid = np.array([self.smoother.grid, self.smoother.cumulative])
        return attrs.evolve(test, result=LevelTest(location, scale, note), grid=grid, curves=curves)


@attrs.frozen(eq=False)
class ConditionalTest:
    """A row of the `conditional` table.

    Attributes:
        grid: For a numeric covariate, its values and their cumulative proportions, shape (2, k).
        curves: The smooths of location and scale on that grid.
        regions: For each significant smooth, where it drifts most.
    """

    covariate: str
    level: str
    group: Group | None
    n: int
    result: LevelTest
    grid: Array | None = None
    curves: dict[str, DriftCurve] = attrs.field(factory=dict)
    regions: dict[str, Region] = attrs.field(factory=dict)

    @property
    def note(self) -> str:
        is_undefined = np.isnan([self.result.location.p, self.result.scale.p]).any()
        fallback = "too few rows or clusters that differ for a test" if is_undefined else ""
        return self.result.note or fallback


def iterate_covariates(x: Features, groups: Sequence[Group], weights: Array) -> Iterator[Covariate]:
    """Yield what is to be tested. It is lazy, because a smoother is as large as the rows."""
    columns = list(zip(x.columns, x.values.T, strict=True))
    for column, values in columns:
        yield from _split_covariate(column, values, weights, None)
    for group in groups:
        if group.by not in x.names:
            yield Covariate(group.by, group.label, np.flatnonzero(group.members))
    group_counts = Counter(group.by for group in groups)
    for group in groups:
        if (
            1 < group_counts[group.by] <= _MAX_TESTED_GROUPS
            and group.members.sum() >= _MIN_SMOOTH_ROWS
        ):
            for column, values in columns:
                if column.name != group.by:
                    yield from _split_covariate(column, values, weights, group)


def _split_covariate(
    column: Column, values: Array, weights: Array, group: Group | None
) -> Iterator[Covariate]:
    is_missing = np.isnan(values)
    indices = np.flatnonzero(~is_missing if group is None else group.members & ~is_missing)
    codes, inverse, counts = np.unique(values[indices], return_inverse=True, return_counts=True)
    if column.levels is not None or len(codes) < _MIN_DISTINCT_VALUES:
        by_code = np.split(indices[np.argsort(inverse, kind="stable")], counts.cumsum())
        for code, level_indices in zip(codes, by_code, strict=False):
            yield Covariate(column.name, str(column.get_label(code)), level_indices, group)
    elif len(indices) - counts.max() < min(_MIN_SMOOTH_ROWS, int(counts.max())):
        # A smooth would interpolate the few rows that differ from the mode.
        is_mode, label = inverse == counts.argmax(), column.get_label(codes[counts.argmax()])
        yield Covariate(column.name, str(label), indices[is_mode], group)
        yield Covariate(column.name, f"not {label}", indices[~is_mode], group)
    else:
        is_smoothed = len(indices) >= _MIN_SMOOTH_ROWS
        smoother = (
            Smoother.from_covariate(values[indices], weights[indices]) if is_smoothed else None
        )
        selected = None if len(indices) == len(values) else indices
        yield Covariate(column.name, "", selected, group, smoother)
    if group is None and is_missing.any():
        yield Covariate(column.name, "(missing)", np.flatnonzero(is_missing))


def _describe_group(test: ConditionalTest) -> tuple[str, str]:
    return ("", "") if test.group is None else (test.group.by, test.group.label)


def build_conditional_table(tests: Sequence[ConditionalTest]) -> pd.DataFrame:
    names = [f"{part}_{statistic}" for part in PARTS for statistic in ("drift", "se", "p")]
    values = np.array([(*t.result.location, *t.result.scale) for t in tests]).reshape(
        -1, len(names)
    )
    adjusted, groups = adjust_holm(values[:, [2, 5]]), list(map(_describe_group, tests))
    return pd.DataFrame(
        {name: [getattr(test, name) for test in tests] for name in ("covariate", "level", "n")}
        | dict(zip(names, values.T, strict=True))
        | {"location_p_holm": adjusted[:, 0], "scale_p_holm": adjusted[:, 1]}
        | {"by": [by for by, _ in groups], "group": [label for _, label in groups]}
        | {"note": [test.note for test in tests]}
    )


def build_drift_table(
    tests: Sequence[ConditionalTest], wording: Mapping[str, DriftWording]
) -> pd.DataFrame:
    rows = [
        (test.covariate, part, *point, wording[part].axis_label, *_describe_group(test))
        for test in tests
        if test.grid is not None
        for part, curve in test.curves.items()
        for point in zip(test.grid[0], curve.fitted, curve.se, strict=True)
    ]
    return pd.DataFrame(
        rows, columns=["covariate", "part", "value", "drift", "se", "measure", "by", "group"]
    )


def locate_drift(grid: Array, curve: DriftCurve) -> Region:
    """Return the most significant drift, and a range around it with a tenth of the rows or more."""
    (values, cumulative), z = grid, curve.fitted / np.maximum(curve.se, 1e-300)
    proportions, peak = np.diff(cumulative, prepend=0), int(np.abs(z).argmax())
    drifting = z * np.sign(z[peak]) >= min(2, abs(z[peak]))
    if drifting.all():  # the whole range drifts, so name its worse half
        drifting = np.abs(curve.fitted) >= np.median(np.abs(curve.fitted))
    peak = peak if drifting[peak] else int(np.abs(curve.fitted).argmax())
    gaps, end = np.flatnonzero(~drifting), len(values) - 1
    first, last = (
        int(gaps[gaps < peak].max(initial=-1)) + 1,
        int(gaps[gaps > peak].min(initial=end + 1)) - 1,
    )
    while proportions[first : last + 1].sum() < _MIN_REGION_PROPORTION:
        first, last = max(first - 1, 0), min(last + 1, end)
    drift = float(np.average(curve.fitted[first : last + 1], weights=proportions[first : last + 1]))
    low = -np.inf if first == 0 else _round_limit(values, first, -1)
    high = np.inf if last == end and first > 0 else _round_limit(values, last, 1)
    return Region(low, high, drift)


def _round_limit(grid: Array, index: int, direction: int) -> float:
    """Round `grid[index]` outwards to about three digits, or more if its neighbours are closer."""
    spacing = np.diff(grid[max(index - 1, 0) : index + 2]).min()
    step = 10 ** np.floor(np.log10(min(np.abs(grid).max() / 100, np.ptp(grid) / 10, spacing)))
    limit = direction * np.ceil(direction * grid[index] / step - 1e-9) * step
    return float(f"{limit:.10g}") + 0.0  # adding 0 turns -0 into 0
