import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import heldout

THRESHOLDS = [0.1, 0.3, 0.5]


def evaluate(data, **settings):
    return heldout.evaluate(
        data, outcome="y", predictions="p", metrics=["brier"], resampler=None, **settings
    )


def select_thresholds(result):
    return result.decision_curve.set_index("threshold").loc[THRESHOLDS]


def compute_row_benefits(data, threshold):
    return (data.p >= threshold) * (data.y - (1 - data.y) * threshold / (1 - threshold))


def compute_survey_se(data, values, members=True):
    """The textbook linearized standard error of a weighted mean, for clusters in strata."""
    weights = data.w * members
    scores = weights * (values - np.average(values, weights=weights)) / weights.sum()
    totals = scores.groupby([data.stratum, data.psu]).sum().groupby(level=0)
    return np.sqrt((totals.size() * totals.var()).sum())


def estimate_kaplan_meier_risk(time, status, horizon):
    order = np.argsort(time)
    hazards = (status * (time <= horizon))[order] / np.arange(len(time), 0, -1)
    return 1 - np.prod(1 - hazards)


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    psu, x = np.arange(1200) % 24, rng.normal(size=1200)
    y = rng.binomial(1, expit(x - 1 + rng.normal(size=24)[psu]))
    weights = rng.lognormal(0.5 * x)
    return pd.DataFrame({"y": y, "p": expit(x - 1), "w": weights, "psu": psu, "stratum": psu % 4})


def test_net_benefit_se_is_that_of_a_mean(survey):
    curve = select_thresholds(evaluate(survey))
    expected = [compute_row_benefits(survey, threshold).sem() for threshold in THRESHOLDS]
    np.testing.assert_allclose(curve.se, expected, rtol=1e-9)
    np.testing.assert_allclose(curve.upper - curve.net_benefit, 1.962 * curve.se, rtol=1e-3)


def test_standard_errors_follow_the_survey_design(survey):
    result = evaluate(survey, weights="w", cluster="psu", strata="stratum")
    curve = select_thresholds(result)
    expected = [compute_survey_se(survey, compute_row_benefits(survey, t)) for t in THRESHOLDS]
    np.testing.assert_allclose(curve.se, expected, rtol=1e-9)
    np.testing.assert_allclose(curve.net_benefit - curve.lower, 2.086 * curve.se, rtol=1e-4)
    in_top_group = survey.p.rank(ascending=False) <= result.calibration.n.iloc[-1]
    expected_se = compute_survey_se(survey, survey.y, in_top_group)
    assert result.calibration.se.iloc[-1] == pytest.approx(expected_se)


def test_risk_distribution_uses_sampling_weights(survey):
    curve = evaluate(survey, weights="w").reports["p"].calibration_curve
    step = curve.predicted.diff().iloc[1]
    expected = [survey.w[(survey.p - x).abs() < step / 2].sum() for x in curve.predicted]
    np.testing.assert_allclose(curve.share, expected / survey.w.sum())


def test_censored_net_benefit_se_matches_a_bootstrap():
    rng = np.random.default_rng(1)
    rates = np.exp(rng.normal(-0.7, 0.8, 800))
    event_time, censoring_time = rng.exponential(1 / rates), rng.exponential(1.2, 800)
    time, status = np.minimum(event_time, censoring_time), 1 * (event_time < censoring_time)
    p = 1 - np.exp(-rates)

    def compute_benefit(rows, threshold):
        positives = rows[p[rows] >= threshold]
        risk = estimate_kaplan_meier_risk(time[positives], status[positives], 1)
        return len(positives) / len(rows) * (risk - (1 - risk) * threshold / (1 - threshold))

    result = evaluate(pd.DataFrame({"y": status, "t": time, "p": p}), time="t", horizon=1)
    curve = select_thresholds(result)
    expected = [compute_benefit(np.arange(800), threshold) for threshold in THRESHOLDS]
    np.testing.assert_allclose((curve.lower + curve.upper) / 2, expected)
    replicates = [
        [compute_benefit(rows, threshold) for threshold in THRESHOLDS]
        for rows in rng.integers(800, size=(1500, 800))
    ]
    np.testing.assert_allclose(curve.se, np.std(replicates, axis=0), rtol=0.06)
    smooth = result.reports["p"].calibration_curve
    half_step = smooth.predicted.diff().iloc[1] / 2
    assert smooth.share[5] == pytest.approx(np.mean(abs(p - smooth.predicted[5]) < half_step))


@pytest.mark.parametrize("weights", [None, "w"])
def test_calibration_curve_of_separated_classes_has_uninformative_limits(weights):
    data = pd.DataFrame({"p": np.linspace(0.1, 0.9, 40), "w": [1, 2] * 20})
    result = evaluate(data.assign(y=data.p > 0.7), weights=weights)
    curve = result.reports["p"].calibration_curve
    assert len(curve) > 0
    assert (curve.lower == 0).all()
    assert (curve.upper == 1).all()


def test_undefined_net_benefit_has_a_note():
    # The two highest risks are censored before the horizon.
    data = pd.DataFrame({"p": [0.2] * 8 + [0.6] * 2, "y": [1, 0] * 4 + [0, 0]})
    result = evaluate(data.assign(t=[1, 3] * 4 + [1.5, 1.5]), time="t", horizon=2)
    curve = result.decision_curve
    assert curve.net_benefit.isna().tolist() == curve.threshold.between(0.21, 0.6).tolist()
    assert curve.note.str.startswith("among the positives").equals(curve.net_benefit.isna())
