"""Calibration within each level of a factor, and along each numeric covariate."""

import math
from collections import Counter, defaultdict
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
from heldout.stats.batches import split_batches
from heldout.stats.multiplicity import adjust_holm
from heldout.stats.significance import TestResult
from heldout.stats.smoother import DriftCurve, Smoother

PARTS = ("location", "scale")
_MIN_SMOOTH_ROWS = 20
_MIN_REGION_PROPORTION = 0.1
_MIN_DISTINCT_VALUES = 5
# Covariates are tested within the groups of a `by` column that has at most this many.
_MAX_TESTED_GROUPS = 30
_TOO_FEW_ROWS = LevelTest(note=f"a smooth needs {_MIN_SMOOTH_ROWS} rows")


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
        indices: The rows that are tested.
        group: The `by` group within which they lie, if any.
        values: The values of a numeric covariate in those rows.
    """

    name: str
    level: str
    indices: Index
    group: Group | None = None
    values: Array | None = None

    def build_test(
        self,
        result: LevelTest,
        grid: Array | None = None,
        curves: dict[str, DriftCurve] | None = None,
    ) -> ConditionalTest:
        row_count = len(self.indices)
        return ConditionalTest(
            self.name, self.level, self.group, row_count, result, grid, curves or {}
        )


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
        is_undefined = math.isnan(self.result.location.p) or math.isnan(self.result.scale.p)
        fallback = "too few rows or clusters that differ for a test" if is_undefined else ""
        return self.result.note or fallback


def run_conditional_tests(
    x: Features,
    groups: Sequence[Group],
    weights: Array,
    subjects: Sequence[tuple[Scored, CalibrationTests]],
) -> list[list[ConditionalTest]]:
    """Return the tests of each of `subjects`: predictions of the rows `x`, sharing smoothers."""
    tests: list[list[ConditionalTest]] = [[] for _ in subjects]
    covariates = _iterate_covariates(x, groups) if subjects else ()
    for batch in split_batches(covariates, lambda covariate: len(covariate.indices)):
        levels, smoothers = [c for c in batch if c.level], list(_build_smoothers(batch, weights))
        for (rows, calibration_tests), output in zip(subjects, tests, strict=True):
            results = calibration_tests.test_levels([rows.take(c.indices) for c in levels])
            by_covariate = {c: c.build_test(r) for c, r in zip(levels, results, strict=True)}
            for members, smoother in smoothers:
                by_covariate.update(_test_smooths(members, smoother, rows, calibration_tests))
            output += [by_covariate.get(c) or c.build_test(_TOO_FEW_ROWS) for c in batch]
    return tests


def _build_smoothers(
    covariates: Sequence[Covariate], weights: Array
) -> Iterator[tuple[list[Covariate], Smoother]]:
    """Yield the numeric covariates that have the same rows and one smoother, and that smoother."""
    by_rows = defaultdict(list)
    for covariate in covariates:
        if covariate.values is not None and len(covariate.values) >= _MIN_SMOOTH_ROWS:
            by_rows[covariate.indices.tobytes()].append((covariate, covariate.values))
    for pairs in by_rows.values():
        members, values = zip(*pairs, strict=True)
        for indices, smoother in Smoother.from_covariates(values, weights[members[0].indices]):
            yield [members[index] for index in indices], smoother


def _test_smooths(
    covariates: Sequence[Covariate], smoother: Smoother, rows: Scored, tests: CalibrationTests
) -> Iterator[tuple[Covariate, ConditionalTest]]:
    indices = covariates[0].indices
    by_part, note = tests.fit_drift(
        rows if len(indices) == len(rows) else rows.take(indices), smoother
    )
    for index, covariate in enumerate(covariates):
        curves = {part: part_curves[index] for part, part_curves in by_part.items()}
        location, scale = (curves[p].find_peak() if p in curves else TestResult() for p in PARTS)
        grid = np.array([smoother.grid[index], smoother.cumulative[index]])
        yield covariate, covariate.build_test(LevelTest(location, scale, note), grid, curves)


def _iterate_covariates(x: Features, groups: Sequence[Group]) -> Iterator[Covariate]:
    """Yield what is to be tested. It is lazy, because each is as large as its rows."""
    columns = list(zip(x.columns, x.values.T, strict=True))
    for column, values in columns:
        yield from _split_covariate(column, values, None)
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
                    yield from _split_covariate(column, values, group)


def _split_covariate(column: Column, values: Array, group: Group | None) -> Iterator[Covariate]:
    is_missing = np.isnan(values)
    indices = np.flatnonzero(~is_missing if group is None else group.members & ~is_missing)
    observed = values[indices]
    codes, counts = np.unique(observed, return_counts=True)
    if column.levels is not None or len(codes) < _MIN_DISTINCT_VALUES:
        by_code = np.split(indices[np.argsort(observed, kind="stable")], counts.cumsum())
        for code, level_indices in zip(codes, by_code, strict=False):
            yield Covariate(column.name, str(column.get_label(code)), level_indices, group)
    elif len(indices) - counts.max() < min(_MIN_SMOOTH_ROWS, int(counts.max())):
        # A smooth would interpolate the few rows that differ from the mode.
        mode = codes[counts.argmax()]
        is_mode, label = observed == mode, column.get_label(mode)
        yield Covariate(column.name, str(label), indices[is_mode], group)
        yield Covariate(column.name, f"not {label}", indices[~is_mode], group)
    else:
        yield Covariate(column.name, "", indices, group, observed)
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
    labels, points = [], [np.empty((3, 0))]
    for test in tests:
        if test.grid is not None:
            for part, curve in test.curves.items():
                labels.append(
                    (test.covariate, part, wording[part].axis_label, *_describe_group(test))
                )
                points.append(np.array([test.grid[0], curve.fitted, curve.se]))
    table = pd.DataFrame(labels, columns=["covariate", "part", "measure", "by", "group"])
    table = table.loc[table.index.repeat([curve.shape[1] for curve in points[1:]])]
    for index, name in enumerate(("value", "drift", "se")):
        table.insert(2 + index, name, np.concatenate([curve[index] for curve in points]))
    return table.reset_index(drop=True)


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
