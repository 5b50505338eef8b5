"""The calibration lines of many sets of rows, fitted and tested in batches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heldout.arrays import Array
from heldout.contracts.scored import Scored
from heldout.stats.batches import compute_stacked_products, split_batches, stack_padded
from heldout.stats.recalibration import Recalibration
from heldout.stats.significance import TestResult, adjust_terms, run_score_tests
from heldout.stats.weights import Weights

# With fewer rows of either class, the test of a slope does not hold its level.
MIN_CLASS_COUNT = 5
# Each set is a weight vector over all the rows of its batch, so the cost is quadratic in this.
_MAX_BATCH_ROWS = 1024


class CalibrationLine(NamedTuple):
    """The recalibrations of one set of rows.

    Attributes:
        log_odds: The predicted log odds, centred within folds.
        shifted: The risks after intercept recalibration, if both classes occur.
        fitted: The risks after recalibration of the intercept and the slope.
        slope_drift: The slope minus 1, or NaN if there is no slope.
    """

    log_odds: Array
    shifted: Array
    fitted: Array
    slope_drift: float


def fit_calibration_line(rows: Scored) -> CalibrationLine:
    return _fit_lines([rows])[0]


def run_slope_tests(parts: Sequence[Scored]) -> list[TestResult | None]:
    """Test that each part's calibration slope is 1. None is for a part that has no slope."""
    results: dict[Scored, TestResult] = {}
    testable = sorted(filter(_has_enough_of_each_class, parts), key=len)
    for batch in split_batches(testable, len, _MAX_BATCH_ROWS):
        lines = zip(batch, _fit_lines(batch), strict=True)
        if sloped := {rows: line for rows, line in lines if not np.isnan(line.slope_drift)}:
            results.update(zip(sloped, _test_lines([*sloped], [*sloped.values()]), strict=True))
    return [results.get(rows) for rows in parts]


def _has_enough_of_each_class(rows: Scored) -> bool:
    return bool(MIN_CLASS_COUNT <= rows.y.sum() <= len(rows) - MIN_CLASS_COUNT)


def _fit_lines(parts: Sequence[Scored]) -> list[CalibrationLine]:
    rows, weights = _merge_parts(parts)
    recalibration = rows.compute_once(Recalibration.from_rows)
    levels, lines = recalibration.fit("level", weights), recalibration.fit("line", weights)
    shifted = recalibration.build_problem("level").predict_probabilities(np.nan_to_num(levels))
    fitted = recalibration.build_problem("line").predict_probabilities(lines)
    results, start = [], 0
    for index, part in enumerate(parts):
        span = slice(start, start := start + len(part))
        drift = float(lines[index, 1]) if _has_enough_of_each_class(part) else np.nan
        values = recalibration.within[span], shifted[index, span], fitted[index, span]
        results.append(CalibrationLine(*values, drift))
    return results


def _merge_parts(parts: Sequence[Scored]) -> tuple[Scored, Weights]:
    """Return all rows, in which no two parts share a fold, and a weight vector for each part."""
    if len(parts) == 1:
        return parts[0], parts[0].weights
    indices = np.arange(len(parts))
    part_indices = indices.repeat([len(part) for part in parts])
    weights = np.concatenate([part.weights.matrix[0] for part in parts])
    rows = Scored(
        np.concatenate([part.y for part in parts]),
        parts[0].prediction.concatenate([part.prediction for part in parts]),
        Weights(weights[None]),
        np.concatenate([part.fold for part in parts]) * len(parts) + part_indices,
    )
    return rows, Weights(weights * (part_indices == indices[:, None]))


def _test_lines(parts: Sequence[Scored], lines: Sequence[CalibrationLine]) -> list[TestResult]:
    log_odds = stack_padded([line.log_odds for line in lines])
    terms = np.stack([np.ones(log_odds.shape), log_odds], axis=1).mT
    shifted = [line.shifted for line in lines]
    weights = stack_padded([rows.weights.matrix[0] for rows in parts])
    adjusted = adjust_terms(terms[..., 1:], terms[..., :1], weights, stack_padded(shifted))
    p_values = run_score_tests(parts, shifted, adjusted)
    fitted = stack_padded([line.fitted for line in lines])
    inverses = np.linalg.pinv(
        compute_stacked_products(terms, weights * fitted * (1 - fitted), terms)
    )
    results = []
    for index, (rows, line) in enumerate(zip(parts, lines, strict=True)):
        variance = inverses[index, 1, 1]
        if not rows.independent:
            influences = terms[index, : len(rows)] @ inverses[index, 1]
            influences *= rows.weights.matrix[0] * (rows.y - line.fitted)
            variance = rows.design.estimate_variance(influences)
        results.append(TestResult(line.slope_drift, float(variance**0.5), float(p_values[index])))
    return results
