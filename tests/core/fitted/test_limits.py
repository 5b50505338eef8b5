"""The limits of `predict_table(interval=)`."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from typer.testing import CliRunner

import heldout
from heldout.cli import app
from tests.plugins.analyses.support import simulate_outcomes
from tests.support import PREDICTORS

LIMITS = ["lower", "upper"]
COX = {"outcome": "dead", "time": "time", "horizon": [3, 6]}
MULTIPLE = {"name": "multiple", "imputations": 3}


def fit_model(learner, data, **settings):
    defaults = {"outcome": "y", "predictors": PREDICTORS, "n_jobs": 1}
    return heldout.fit(learner, data, **defaults | settings)


def compute_log_hazard_se(table):
    return np.diff(np.log(-np.log1p(-table[LIMITS].to_numpy())))[:, 0] / (2 * 1.959964)


@pytest.mark.parametrize("imputer", [None, MULTIPLE])
@pytest.mark.parametrize(
    ("learner", "outcome", "inverse"),
    [("logistic", "y", expit), ("linear", "sbp", np.asarray), ("poisson", "visits", np.exp)],
)
def test_limits_at_origin_are_those_of_intercept(learner, outcome, inverse, imputer):
    data = simulate_outcomes().eval("age = age - 55")
    data.loc[:9, "age"] = np.nan
    fit = fit_model(learner, data, outcome=outcome, imputer=imputer, cluster="clinic")
    origin = pd.DataFrame({"exposed": [0], "age": 0, "site": "a"})
    expected = inverse(fit.coefficients.loc[0, LIMITS].to_numpy(float))
    np.testing.assert_allclose(fit.predict_table(origin, interval=0.95).loc[0, LIMITS], expected)


def test_cox_limits_equal_survfit():
    data = pd.DataFrame({"x": np.arange(20) % 7, "time": np.arange(20) // 2 + 1})
    data["dead"] = 1 * (np.arange(20) % 5 != 3)
    fit = fit_model("cox", data, **COX | {"predictors": "x", "horizon": 6})
    # 1 - summary(survfit(coxph(Surv(time, dead) ~ x), x = c(0, 6), conf.type = "log-log"), 6)
    expected = [[0.36428666, 0.95475212], [0.11959828, 0.74920795]]
    np.testing.assert_allclose(fit.predict_table(data[:7:6], interval=0.95)[LIMITS], expected, 1e-6)


@pytest.mark.parametrize("outcome", ["dead", "status"])
def test_weighted_cox_errors_match_jackknife(outcome):
    data = simulate_outcomes(400)
    settings = COX | {"outcome": outcome, "weights": "weight", "cluster": "clinic"}
    table = fit_model("cox", data, **settings).predict_table(data[:20], interval=0.95)
    risks = [
        fit_model("cox", data[data["clinic"] != clinic], **settings).predict(data[:20]).mean
        for clinic in range(30)
    ]
    expected = np.log(-np.log1p(-np.array(risks))).std(axis=0) * 29**0.5
    actual = compute_log_hazard_se(table) * 1.959964 / 2.045230  # t limits on 29 df
    np.testing.assert_allclose(actual, expected, rtol=0.12)


def test_pooled_cox_limits_approach_those_of_complete_data():
    data = simulate_outcomes(400)
    expected = fit_model("cox", data, **COX).predict_table(data[:20], interval=0.95)
    gapped = data.assign(age=data["age"].mask(data.index >= 394))
    actual = fit_model("cox", gapped, imputer=MULTIPLE, **COX).predict_table(
        data[:20], interval=0.95
    )
    np.testing.assert_allclose(*map(compute_log_hazard_se, (actual, expected)), rtol=0.04)


@pytest.mark.parametrize(
    ("learner", "settings"), [("logistic", {}), ("cox", COX), ("cox", COX | {"outcome": "status"})]
)
def test_command_gives_limits_of_saved_imputed_fit(learner, settings, tmp_path):
    data = simulate_outcomes()
    data.loc[::7, "age"] = np.nan
    fit = fit_model(learner, data, imputer=MULTIPLE, **settings)
    model, rows, output = (tmp_path / name for name in ("m.heldout", "in.csv", "out.csv"))
    fit.save(model)
    data[:8].to_csv(rows, index=False)
    arguments = ["predict", str(model), str(rows), "--interval", "0.9", "--out", str(output)]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    actual, expected = pd.read_csv(output), fit.predict_table(data[:8], interval=0.9)
    columns = expected.filter(regex="lower|upper").columns
    np.testing.assert_allclose(actual[columns], expected[columns], atol=2e-3)  # hazards are pooled
    assert actual["predicted"].between(actual["lower"], actual["upper"]).all()


def test_invalid_row_and_averaged_level():
    data = simulate_outcomes()
    fit, rows = fit_model("linear", data, outcome="sbp"), data[:3].assign(age=[50, np.nan, 60])
    table = fit.predict_table(rows, average_over="site", interval=0.95)
    assert table["lower"].isna().tolist() == [False, True, False]
    np.testing.assert_allclose(table[LIMITS].mean(axis=1), table["predicted"])


def test_horizon_with_few_events_has_no_limits():
    data = simulate_outcomes()
    times = np.sort(data["time"][data["dead"] == 1])
    horizons = [times[40], times[42], times[50]]
    table = fit_model("cox", data, **COX | {"horizon": horizons}).predict_table(
        data[:1], interval=0.9
    )
    assert table.filter(like="lower_").isna().iloc[0].tolist() == [False, True, False]
    assert "fewer than 5 training events" in table["note"][0]


@pytest.mark.parametrize(
    ("learner", "settings", "cause"),
    [
        ("tree", {}, "not a regression"),
        ("logistic", {"imputer": "median"}, "single imputation"),
        ("logistic", {"outcome": "band", "outcome_kind": "multiclass"}, "several classes"),
    ],
)
def test_model_without_covariance_is_refused(learner, settings, cause):
    data = simulate_outcomes()
    data.loc[:5, "age"] = np.nan
    with pytest.raises(heldout.SettingsError, match=cause):
        fit_model(learner, data, **settings).predict_table(data, interval=0.95)


def test_calibrated_fit_and_invalid_level_are_refused():
    data = simulate_outcomes()
    fit = fit_model("logistic", data)
    with pytest.raises(heldout.SettingsError, match="got 95"):
        fit.predict_table(data, interval=95)
    with pytest.raises(heldout.SettingsError, match="calibrated"):
        heldout.calibrate(fit, simulate_outcomes(seed=1)).predict_table(data, interval=0.95)
    updated = heldout.calibrate(fit, simulate_outcomes(seed=1), add=["weight"])
    with pytest.raises(heldout.SettingsError, match="after an update"):
        updated.predict_table(data, interval=0.95)


def test_continuous_model_without_limits_suggests_quantiles():
    data = pd.DataFrame({"x": np.arange(40.0), "y": np.sin(np.arange(40))})
    fit = heldout.fit({"name": "rff", "features": 4}, data, outcome="y", predictors=["x"], n_jobs=1)
    with pytest.raises(heldout.SettingsError, match="prediction interval, give `quantiles`"):
        fit.predict_table(data + 0.5, interval=0.9)
