import re

import numpy as np
import pandas as pd
import pytest

import heldout
from heldout_plugins.estimands import EValue, NumberNeededToTreat
from tests.support import make_bootstrap, run_study, simulate_cohort

ESTIMANDS = ["risk_difference", "number_needed_to_treat"]


@pytest.mark.parametrize(
    ("adverse_event", "limits", "expected", "note"),
    [
        (True, (-0.015, 0.016), [np.nan] * 2, "67 or more to benefit, or 62 or more to harm"),
        (False, (-0.015, 0.016), [np.nan] * 2, "62 or more to benefit, or 67 or more to harm"),
        (True, (-0.05, -0.02), [20, 50], "20 to 50 to benefit"),
        (True, (0.02, 0.4), [-50, -2.5], "2.5 to 50 to harm"),
        (True, (0.0, 0.1), [np.nan] * 2, "10 or more to harm"),
    ],
)
def test_number_needed_to_treat_limits(adverse_event, limits, expected, note):
    *actual, actual_note = NumberNeededToTreat(adverse_event).transform_limits(*limits)
    np.testing.assert_allclose(actual, expected)
    assert actual_note == note


@pytest.mark.parametrize("estimator", ["standardization", "aipw"])
def test_limits_are_reciprocals_of_risk_difference_limits(estimator):
    result = run_study(
        simulate_cohort(1500),
        exposure="exposed",
        estimands=ESTIMANDS,
        estimators=estimator,
        refit_resampler=make_bootstrap(40),
    )
    difference, actual = result.effects.set_index("estimand").loc[ESTIMANDS].to_dict("records")
    assert difference["lower"] > 0
    for column in ("estimate", "lower", "upper", "percentile_lower", "percentile_upper"):
        assert actual[column] == pytest.approx(-1 / difference[column], nan_ok=True)
    assert np.isnan(actual["se"])


def test_risk_difference_interval_around_zero_gives_note_and_no_limits():
    data = simulate_cohort(200)
    data = pd.concat([data.assign(exposed=0), data.assign(exposed=1)[3:]])
    result = run_study(
        data, exposure="exposed", estimands=ESTIMANDS, refit_resampler=make_bootstrap(40)
    )
    difference, actual = result.effects.itertuples()
    assert np.isnan([actual.lower, actual.upper, actual.percentile_lower]).all()
    benefit, harm = re.findall(r"([\d.]+) or more to (?:benefit, or|harm)", actual.note)
    expected = [-1 / difference.lower, 1 / difference.upper]
    assert [float(benefit), float(harm)] == pytest.approx(expected, abs=0.5)


def test_missing_transform_limits_is_reported_as_failure():
    class Incomplete(NumberNeededToTreat):
        transform_limits = heldout.Estimand.transform_limits

    with pytest.warns(heldout.PluginWarning, match="must define transform_limits"):
        run_study(exposure="exposed", estimands=Incomplete(), refit_resampler=make_bootstrap(10))


def test_e_value_matches_closed_form():
    """A risk ratio of 3.9 (1.8 to 8.7) has 3.9 + sqrt(3.9 * 2.9), and 3 at its lower limit."""
    values = EValue().value(np.array([0.1, 0.39]), np.array([0.39, 0.1]))
    np.testing.assert_allclose(values, 7.263, atol=1e-3)
    assert EValue().transform_limits(1.8, 8.7)[0] == pytest.approx(3)
    assert EValue().transform_limits(1 / 8.7, 1 / 1.8)[0] == pytest.approx(3)
    assert EValue().transform_limits(1 / 1.8, 1.2)[:2] == pytest.approx((1, 3))
