"""Calibration tests of predicted risks. They work with y - p."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from heldout.contracts.calibration_tests import CalibrationTests, Claim, DriftWording, LevelTest
from heldout.contracts.scored import Scored
from heldout.data.features import Features
from heldout.data.groups import Group
from heldout.errors import format_count
from heldout.outcomes.binary.calibration_lines import (
    MIN_CLASS_COUNT,
    fit_calibration_line,
    run_slope_tests,
)
from heldout.outcomes.binary.curves import RiskDistribution, build_calibration_curve
from heldout.stats.significance import TestResult, run_count_test
from heldout.stats.smoother import DriftCurve, Smoother

_TAIL_PROPORTIONS = np.array([0.01, 0.05, 0.1])
_MIN_PRECISE_COUNT = 100
_NO_SLOPE_NOTE = f"a slope needs {MIN_CLASS_COUNT} events, {MIN_CLASS_COUNT} non-events and overlap"


class RiskTests(CalibrationTests):
    """Location is observed minus predicted; scale is the calibration slope minus 1."""

    wording: ClassVar = {
        "location": DriftWording(
            "Risks are too high",
            "Risks are too low",
            "observed minus predicted",
            0,
            "Observed minus predicted",
        ),
        "scale": DriftWording(
            "Risks are too extreme",
            "Risks are too moderate",
            "calibration slope",
            1,
            "Calibration slope minus 1",
            below_zero="Risks are uninformative or reversed",
        ),
    }

    def test_location(self, rows: Scored) -> TestResult:
        """Test the observed risk against the mean prediction."""
        return run_count_test(rows, rows.y, rows.prediction.mean)

    def test_levels(self, parts: Sequence[Scored]) -> list[LevelTest]:
        return [
            LevelTest(location, note=_NO_SLOPE_NOTE)
            if slope is None
            else LevelTest(location, slope)
            for location, slope in zip(
                map(self.test_location, parts), run_slope_tests(parts), strict=True
            )
        ]

    def fit_drift(
        self, rows: Scored, smoother: Smoother
    ) -> tuple[dict[str, list[DriftCurve]], str]:
        line = rows.compute_once(fit_calibration_line)
        curves = {"location": smoother.smooth_risk_errors(rows, line.shifted)}
        if np.isnan(line.slope_drift):
            return curves, _NO_SLOPE_NOTE
        slopes = smoother.smooth_slope(rows, line.log_odds, line.fitted, line.slope_drift)
        return curves | {"scale": slopes}, ""

    def test_tails(self, rows: Scored) -> Iterator[dict[str, Any]]:
        """Ties stay together, so a tail's `share` of the rows may exceed its `tail_level`."""
        p = rows.prediction.mean
        cuts = rows.weights.quantiles(p, np.r_[_TAIL_PROPORTIONS, 1 - _TAIL_PROPORTIONS])
        for side, sign, side_cuts in zip(
            ("lowest", "highest"), (1, -1), cuts.reshape(2, -1), strict=True
        ):
            for proportion, cut in zip(_TAIL_PROPORTIONS, side_cuts, strict=True):
                tail = rows.take(np.flatnonzero(sign * p <= sign * cut))
                result = self.test_location(tail)
                yield {
                    "side": side,
                    "tail_level": proportion,
                    "share": tail.weights.total[0] / rows.weights.total[0],
                    "expected": tail.weights.mean(tail.prediction.mean)[0],
                    "observed": tail.weights.mean(tail.y)[0],
                    "n": len(tail),
                    "se": result.se,
                    "p_value": result.p,
                }

    def describe_tail(self, row: Mapping[str, Any]) -> Iterator[Claim]:
        direction = "low" if row["observed"] > row["expected"] else "high"
        share = max(row["share"], row["tail_level"])
        text = (
            f"The {row['side']} {share:.0%} of risks are too {direction} "
            f"({row['observed']:.1%} observed, {row['expected']:.1%} predicted)."
        )
        # With tied risks a tail may have all the rows, and repeat the overall test.
        implied_by = ("location",) if np.isclose(share, 1) else ()
        yield Claim(f"tail {row['side']}", text, row["p_value"], implied_by)

    def describe_precision(self, rows: Scored) -> str:
        observed = rows.y[rows.weights.matrix[0] > 0]
        counts = {"event": int(observed.sum()), "non-event": int((1 - observed).sum())}
        noun, count = min(counts.items(), key=lambda item: item[1])
        if count >= _MIN_PRECISE_COUNT:
            return ""
        if count == 0:
            return f"The test rows have no {noun}s, so calibration cannot be judged."
        required = float(f"{_MIN_PRECISE_COUNT * len(rows) / count:.2g}")
        return (
            f"With only {format_count(count, noun)}, this validation is imprecise, and its tests "
            "have little power. "
            f"About {required:,.0f} test rows would give the {_MIN_PRECISE_COUNT} {noun}s that are "
            "usually required."
        )

    def build_plot_tables(
        self, rows: Scored, x: Features, groups: Sequence[Group]
    ) -> dict[str, pd.DataFrame]:
        return {
            "calibration": RiskDistribution(rows).build_calibration_groups(),
            "calibration_curve": build_calibration_curve(rows),
        }
