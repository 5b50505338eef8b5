"""The tests of the `conditional` table, pooled over multiple imputations."""

from collections import defaultdict
from collections.abc import Sequence

import attrs
import numpy as np

from heldout.analyses.diagnostics.conditional import PARTS, ConditionalTest
from heldout.contracts.calibration_tests import LevelTest
from heldout.stats.rubin import compute_added_variance, pool_p_values, pool_signed_p_values
from heldout.stats.significance import TestResult
from heldout.stats.smoother import DriftCurve

# The number of a smooth's terms. Its test also tries fewer, so this errs on the safe side.
_SMOOTH_DF = 4


def pool_conditional_tests(parts: Sequence[list[ConditionalTest]]) -> list[ConditionalTest]:
    """Pool each test that most imputations have. `parts` holds the tests of each imputation."""
    if len(parts) == 1:
        return parts[0]
    by_key = defaultdict(list)
    for test in (test for part in parts for test in part):
        group = test.group and (test.group.by, test.group.label)
        by_key[test.covariate, test.level, group, test.grid is None].append(test)
    return [_pool_test(tests) for tests in by_key.values() if 2 * len(tests) > len(parts)]


def pool_level_tests(tests: Sequence[LevelTest]) -> LevelTest:
    """Pool location and scale. Each is undefined if it is so in most imputations."""
    if len(tests) == 1:
        return tests[0]
    location, scale = (_pool_results([getattr(test, part) for test in tests]) for part in PARTS)
    is_defined = not np.isnan([location.p, scale.p]).any()
    note = "" if is_defined else max(test.note for test in tests)
    return tests[0]._replace(location=location, scale=scale, note=note)


def _pool_results(results: Sequence[TestResult]) -> TestResult:
    values = np.array(results, np.float64)
    drift, se, p = values[np.isfinite(values).all(axis=1)].T
    if 2 * len(p) <= len(results):
        return TestResult(float(values[:, 0].mean()))
    total = (se**2).mean() + compute_added_variance(drift)
    return TestResult(float(drift.mean()), float(total**0.5), pool_signed_p_values(p, drift))


def _pool_test(tests: Sequence[ConditionalTest]) -> ConditionalTest:
    first = attrs.evolve(tests[0], n=round(np.mean([test.n for test in tests])))
    if first.grid is None:
        return attrs.evolve(first, result=pool_level_tests([test.result for test in tests]))
    curves = {}
    for part in PARTS:
        smooths = [
            (t.grid[0], t.curves[part]) for t in tests if t.grid is not None and part in t.curves
        ]
        if 2 * len(smooths) > len(tests):
            fitted = np.array([np.interp(first.grid[0], x, curve.fitted) for x, curve in smooths])
            se = np.array([np.interp(first.grid[0], x, curve.se) for x, curve in smooths])
            total = (se**2).mean(axis=0) + compute_added_variance(fitted)
            p_value = pool_p_values(np.array([curve.p for _, curve in smooths]), _SMOOTH_DF)
            curves[part] = DriftCurve(fitted.mean(axis=0), np.sqrt(total), float(p_value))
    location, scale = (curves[p].find_peak() if p in curves else TestResult() for p in PARTS)
    note = "" if len(curves) == len(PARTS) else max(test.result.note for test in tests)
    return attrs.evolve(first, result=LevelTest(location, scale, note), curves=curves)
