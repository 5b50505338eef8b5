"""Calibration tests of predicted continuous distributions. They work with z-scores."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy

from heldout.contracts.calibration_tests import CalibrationTests, Claim, DriftWording, LevelTest
from heldout.contracts.scored import Scored
from heldout.data.features import Features
from heldout.data.groups import Group
from heldout.distributions.predictive import to_float_array
from heldout.errors import format_count
from heldout.outcomes.continuous.charts import build_centile_table, build_quantile_table
from heldout.stats.significance import run_count_test, run_mean_test, run_variance_test
from heldout.stats.smoother import DriftCurve, Smoother

_TAIL_LEVELS = (0.005, 0.01, 0.025, 0.05)
# Predictions are "too high" or "too low" if the standardized mean error is this much of mean z.
_MIN_MEAN_ERROR_RATIO = 0.5
# With fewer rows, the 95% limits of the errors' variance span a factor of about three or more.
_MIN_PRECISE_ROW_COUNT = 30
_INFINITE_NOTE = "a z-score is infinite"


class ZScoreTests(CalibrationTests):
    """Location is the mean of z; scale is its variance minus 1."""

    wording: ClassVar = {
        "location": DriftWording(
            "Predictions are too high", "Predictions are too low", "mean z", 0, "Mean z"
        ),
        "scale": DriftWording(
            "Predictions are too wide",
            "Predictions are too narrow",
            "variance of z",
            1,
            "Mean z\u00b2 minus 1",
        ),
    }

    def test_levels(self, parts: Sequence[Scored]) -> list[LevelTest]:
        return list(map(_test_level, parts))

    def fit_drift(
        self, rows: Scored, smoother: Smoother
    ) -> tuple[dict[str, list[DriftCurve]], str]:
        if np.isinf(rows.z).any():
            return {}, _INFINITE_NOTE
        by_part = {"location": rows.z, "scale": rows.z**2 - 1}
        return {part: smoother.smooth_values(rows, values) for part, values in by_part.items()}, ""

    def test_tails(self, rows: Scored) -> Iterator[dict[str, Any]]:
        for level in _TAIL_LEVELS:
            cut = scipy.special.ndtri(level / 2)
            sides = {
                "lower": to_float_array(rows.z <= cut),
                "upper": to_float_array(rows.z >= -cut),
            }
            in_either = sides["lower"] + sides["upper"]
            result = run_count_test(rows, in_either, np.full(len(rows), level))
            row = {
                "tail_level": level,
                "expected": level,
                "observed": rows.weights.mean(in_either)[0],
            }
            row |= {"n": len(rows), "se": result.se, "p_value": result.p}
            for side, in_tail in sides.items():
                row[f"{side}_observed"] = rows.weights.mean(in_tail)[0]
                row[f"{side}_p"] = run_count_test(rows, in_tail, np.full(len(rows), level / 2)).p
            yield row

    def describe_tail(self, row: Mapping[str, Any]) -> Iterator[Claim]:
        level = row["tail_level"]
        tails = [
            (f"outside the central {100 - 100 * level:g}%", row["observed"], level, row["p_value"]),
            (f"below centile {50 * level:g}", row["lower_observed"], level / 2, row["lower_p"]),
            (
                f"above centile {100 - 50 * level:g}",
                row["upper_observed"],
                level / 2,
                row["upper_p"],
            ),
        ]
        for region, observed, expected, p_value in tails:
            amount = "many" if observed > expected else "few"
            text = f"Too {amount} outcomes fall {region} ({observed:.1%}, not {100 * expected:g}%)."
            yield Claim(f"tail {amount}", text, p_value)

    def describe_precision(self, rows: Scored) -> str:
        if len(rows) >= _MIN_PRECISE_ROW_COUNT:
            return ""
        return (
            f"With only {format_count(len(rows))}, this validation is imprecise: the scores say "
            "little, and their limits can be extreme. In a study, the splitter 'kfold' tests every "
            "row."
        )

    def build_plot_tables(
        self, rows: Scored, x: Features, groups: Sequence[Group]
    ) -> dict[str, pd.DataFrame]:
        return {"quantiles": build_quantile_table(rows)} | build_centile_table(rows, x, groups)


def _test_level(rows: Scored) -> LevelTest:
    if np.isinf(rows.z).any():
        return LevelTest(note=_INFINITE_NOTE)
    location = run_mean_test(rows)
    # Only a significant drift can be a finding, and a predicted mean may need quadrature.
    wording = _select_location_wording(rows) if location.p < 0.05 else None
    return LevelTest(location, run_variance_test(rows), location_wording=wording)


def _select_location_wording(rows: Scored) -> DriftWording | None:
    """Return a wording in centiles if the mean error does not account for mean z.

    A wrong shape moves mean z too: overdispersed counts make it negative when the means are right.
    The errors are also divided by the predictions' widths, or a few wide ones would dominate.
    """
    assert rows.distribution is not None
    weights, means = rows.weights, rows.prediction.mean
    widths = rows.distribution.quantile(0.975) - rows.distribution.quantile(0.025)
    with np.errstate(divide="ignore", invalid="ignore"):
        z, error, scaled_error = (
            weights.mean(values)[0] / weights.variance(values)[0] ** 0.5
            for values in (rows.z, rows.y - means, (rows.y - means) / widths)
        )
        ratio = np.fmax(error / z, scaled_error / z) if error * z > 0 else error / z
    if not ratio < _MIN_MEAN_ERROR_RATIO:
        return None
    observed, predicted = (
        f"{float(f'{weights.mean(values)[0]:.4g}'):,.10g}" for values in (rows.y, means)
    )
    return ZScoreTests.wording["location"]._replace(
        negative="Too many outcomes fall at low centiles",
        positive="Too many outcomes fall at high centiles",
        measure=f"mean outcome {observed} and mean prediction {predicted}, with mean z",
    )
