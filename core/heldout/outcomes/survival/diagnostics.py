"""Calibration tests of the risk by a horizon, and the test that censoring depends on it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy

from heldout.contracts.calibration_tests import Claim, LevelTest
from heldout.contracts.scored import Scored
from heldout.data.features import Features
from heldout.data.groups import Group
from heldout.outcomes.binary.curves import build_calibration_curve
from heldout.outcomes.binary.diagnostics import RiskTests
from heldout.outcomes.survival.curves import build_calibration_groups
from heldout.outcomes.survival.views import get_follow_up, remove_censoring_weights
from heldout.stats.censoring import MIN_CENSORED_COUNT
from heldout.stats.significance import TestResult, run_wald_test
from heldout.stats.smoother import DriftCurve, Smoother

_TAIL_PROPORTIONS = (0.01, 0.05, 0.1)
# A unit of time is suspect if both the median follow-up over the horizon, and the predicted risk
# over the observed one, exceed this ratio.
_MIN_UNIT_RATIO = 5
_MIN_EXPECTED_COUNT = 10
_CENSORING_FINDING = (
    "Censoring depends on the predicted risk, which can bias every score: the Kaplan-Meier "
    "censoring weights ignore that dependence."
)


class HorizonTests(RiskTests):
    """The tests of a binary outcome, with censoring weights estimated in each level and tail."""

    def test_location(self, rows: Scored) -> TestResult:
        """Test the observed risk against the mean prediction of all the rows, as tables show it.

        The count test holds its level with few events, but it weights the predictions too. So the
        tables' difference has a Wald test of its own, and the larger p-value is reported.
        """
        follow_up, weighted = get_follow_up(rows), super().test_location(rows)
        if not follow_up.is_censored.any():
            return weighted
        errors = follow_up.compute_pseudo_values(rows.y) - rows.prediction.mean
        drift = float(
            rows.weights.mean(rows.y)[0] - follow_up.observed.mean(rows.prediction.mean)[0]
        )
        if rows.design.df < 1:
            return TestResult(drift)
        proportions = follow_up.observed.matrix[0] / follow_up.observed.total
        se = max(rows.design.estimate_variance(proportions * (errors - drift)) ** 0.5, 1e-300)
        p_value = 2 * scipy.special.ndtr(-abs(drift) / se) if drift * weighted.drift > 0 else 1.0
        return TestResult(drift, max(se, weighted.se), float(np.maximum(p_value, weighted.p)))

    def test_levels(self, parts: Sequence[Scored]) -> list[LevelTest]:
        reasons = [get_follow_up(rows).undefined_reason for rows in parts]
        defined = [rows for rows, reason in zip(parts, reasons, strict=True) if not reason]
        results = iter(super().test_levels(defined))
        return [LevelTest(note=reason) if reason else next(results) for reason in reasons]

    def fit_drift(
        self, rows: Scored, smoother: Smoother
    ) -> tuple[dict[str, list[DriftCurve]], str]:
        if reason := get_follow_up(rows).undefined_reason:
            return {}, reason
        return super().fit_drift(rows, smoother)

    def test_tails(self, rows: Scored) -> Iterator[dict[str, Any]]:
        """`censoring_p` concerns all the rows, and is the same in each row of the table."""
        censoring_p = _test_censoring(rows)
        for side, sign in (("lowest", 1), ("highest", -1)):
            values = sign * rows.prediction.mean
            cuts = rows.weights.unadjusted.quantiles(values, np.array(_TAIL_PROPORTIONS))[0]
            for proportion, cut in zip(_TAIL_PROPORTIONS, cuts, strict=True):
                tail = rows.take(np.flatnonzero(values <= cut))
                reason, p = get_follow_up(tail).undefined_reason, tail.prediction.mean
                result = TestResult() if reason else self.test_location(tail)
                yield {
                    "side": side,
                    "tail_level": proportion,
                    "share": tail.weights.unadjusted.total[0] / rows.weights.unadjusted.total[0],
                    "expected": tail.weights.unadjusted.mean(p)[0],
                    "observed": np.nan if reason else tail.weights.mean(tail.y)[0],
                    "n": len(tail),
                    "se": result.se,
                    "p_value": result.p,
                    "censoring_p": censoring_p,
                } | ({"note": reason} if reason else {})

    def describe_tail(self, row: Mapping[str, Any]) -> Iterator[Claim]:
        yield from super().describe_tail(row)
        if (row["side"], row["tail_level"]) == ("lowest", _TAIL_PROPORTIONS[0]):
            yield Claim("censoring", _CENSORING_FINDING, row["censoring_p"], is_overall=True)

    def describe_precision(self, rows: Scored) -> str:
        """More rows are no remedy if the events are few because the horizon is in another unit."""
        follow_up, p = get_follow_up(rows), rows.prediction.mean
        median, expected = float(np.median(follow_up.time)), follow_up.observed.mean(p)[0]
        if (
            median > _MIN_UNIT_RATIO * follow_up.horizon
            and expected * len(rows) >= _MIN_EXPECTED_COUNT
            and expected > _MIN_UNIT_RATIO * rows.weights.mean(rows.y)[0]
        ):
            return (
                "Far fewer events occur by the horizon than are predicted, and the median "
                f"follow-up, {median:,.6g}, is {median / follow_up.horizon:,.0f} times the "
                "horizon. Check that the follow-up time is in the model's unit: days, months or "
                "years."
            )
        return super().describe_precision(rows)

    def build_plot_tables(
        self, rows: Scored, x: Features, groups: Sequence[Group]
    ) -> dict[str, pd.DataFrame]:
        if get_follow_up(rows).undefined_reason:
            return {}
        return {
            "calibration": build_calibration_groups(rows),
            "calibration_curve": build_calibration_curve(rows),
        }


def _test_censoring(rows: Scored) -> float:
    """Return the p-value of a log-rank test for trend. NaN if the weights allow for a trend."""
    follow_up, p = get_follow_up(rows), rows.prediction.mean
    censored_count = follow_up.is_censored.sum()
    if follow_up.censoring is not None or censored_count < MIN_CENSORED_COUNT or np.ptp(p) == 0:
        return np.nan
    scores = follow_up.compute_censoring_scores(scipy.stats.rankdata(p) / len(p))
    return run_wald_test(remove_censoring_weights(rows), scores[:, None])
