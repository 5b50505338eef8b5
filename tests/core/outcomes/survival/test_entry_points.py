import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier
from statsmodels.duration.survfunc import SurvfuncRight
from typer.testing import CliRunner

import heldout
from heldout.cli import app
from tests.simulations import survival
from tests.simulations.rates import estimate_rates
from tests.simulations.survival import simulate_table
from tests.support import assert_same_tables, make_bootstrap, run_study

ROLES = {"outcome": "status", "time": "time", "horizon": 1}
MODEL_ROLES = ROLES | {"predictors": ["a", "b"]}


def evaluate(data, **settings):
    return heldout.evaluate(data, **ROLES | {"predictions": "p", "resampler": None} | settings)


def get_estimates(result):
    return result.metrics.set_index("metric").estimate


def test_study_with_two_horizons_survives_round_trip(tmp_path):
    data = simulate_table(400, competing=True).assign(
        site=np.arange(400) % 20, w=np.arange(400) + 99
    )
    result = run_study(
        data.assign(sex=data.b > 0),
        **MODEL_ROLES | {"horizon": [1, 0.5]},
        learners=["cox", {"name": "cox", "formula": "a", "label": "small"}],
        splitter={"name": "kfold", "folds": 3},
        resampler=make_bootstrap(50),
        cluster="site",
        weights="w",
        by="sex",
        importance=True,
    )
    assert result.failures.empty
    for name in ("metrics", "contrasts", "subgroups", "calibration", "over_time", "incidence"):
        assert set(result.tables[name].horizon) == {0.5, 1}
    scores = result.metrics.query("learner == 'cox'").set_index(["metric", "horizon"])
    assert (scores.se[["auc", "brier", "uno_c", "net_benefit"]] > 0).all()
    over_time = result.over_time.query("learner == 'cox' and horizon == 1").set_index("time")
    for name in ("auc", "brier"):
        assert over_time[name][[1, 0.5]].tolist() == pytest.approx(scores.estimate[name].tolist())
    assert result.importance.query("predictor == 'a'").estimate.min() > 0
    result.save(tmp_path)
    loaded = heldout.load(tmp_path)
    assert loaded.outcome == result.outcome
    assert_same_tables(loaded, result)


def test_stored_predictions_are_matched_to_horizons():
    data = simulate_table(300).assign(early=lambda d: 1 - (1 - d.p) ** 0.5)
    result = evaluate(
        data,
        horizon=[0.5, 1],
        predictions={"m": {1: "p", "0.5": "early"}},
        baseline={0.5: 0.2, 1: 0.4},
    )
    for horizon, column, baseline in ((0.5, "early", 0.2), (1, "p", 0.4)):
        expected = evaluate(data, horizon=horizon, predictions=column, baseline=baseline).metrics
        actual = result.metrics[result.metrics.horizon == horizon]
        np.testing.assert_allclose(actual.estimate, expected.estimate)
    assert result.over_time.empty
    with pytest.raises(heldout.SettingsError, match=r"map each of horizon=\[0.5, 1\]"):
        evaluate(data, horizon=[0.5, 1])
    with pytest.raises(heldout.DataError, match="survival probabilities"):
        evaluate(data, horizon=[0.5, 1], predictions={"m": {0.5: "p", 1: "early"}})


def test_groups_have_their_own_kaplan_meier_estimates():
    data = simulate_table(600)
    result = evaluate(data)
    decile = data.nlargest(60, "p")
    estimate = SurvfuncRight(decile.time, decile.status * (decile.time <= 1))
    actual = result.calibration.iloc[-1]
    assert actual.observed == pytest.approx(1 - estimate.surv_prob[-1])
    assert actual.se == pytest.approx(estimate.surv_prob_se[-1], rel=0.01)
    assert actual.predicted == pytest.approx(decile.p.mean())
    quartile = data.nsmallest(150, "p")
    estimate = SurvfuncRight(quartile.time, quartile.status * (quartile.time <= 0.5))
    actual = result.incidence.query("group == 1 and time == 0.5").iloc[0]
    assert actual.observed == pytest.approx(1 - estimate.surv_prob[-1])
    assert actual.at_risk == (quartile.time >= 0.5).sum()


def test_subgroup_with_no_row_followed_to_horizon_is_undefined():
    data = simulate_table(300).assign(group=lambda d: np.where(d.time < 0.3, "short", "long"))
    result = evaluate(data, by="group", threshold=0.3, resampler=make_bootstrap(50))
    actual = result.subgroups.query("group == 'short'").set_index("metric")
    undefined = actual.drop("brier_skill")
    assert undefined.estimate.isna().all()
    assert set(undefined.note) == {"no row is followed to the horizon 1"}
    assert "no row is followed" in result.reports["p"].conditional.set_index("level").note["short"]
    assert result.failures.empty


def test_follow_up_that_ends_at_horizon_gives_same_scores():
    data = simulate_table(300)
    truncated = data.assign(time=data.time.clip(upper=1), status=data.status * (data.time <= 1))
    pd.testing.assert_series_equal(
        get_estimates(evaluate(truncated)), get_estimates(evaluate(data))
    )


def test_third_party_metrics_use_censoring_weights():
    def square_error(y, p):
        return (y - p) ** 2

    def compute_mse(y, p, sample_weight=None):
        return np.average((y - p) ** 2, weights=sample_weight)

    metrics = ["brier", heldout.loss_metric(square_error), compute_mse]
    actual = evaluate(simulate_table(200), metrics=metrics, resampler=make_bootstrap(20)).metrics
    assert np.ptp(actual[["estimate", "se"]].to_numpy(), axis=0).max() < 1e-12
    with pytest.raises(heldout.SettingsError, match="cannot use the censoring weights"):
        evaluate(simulate_table(200), metrics=lambda y, p: 0.0)


def test_binary_learner_is_fitted_at_one_horizon():
    data = simulate_table(3000)
    prediction = heldout.fit("logistic", data, **MODEL_ROLES).predict(data)
    assert np.abs(prediction.mean - data.p).mean() < 0.025
    assert np.isnan(prediction.cdf(0.5)).all()
    with pytest.raises(heldout.SettingsError, match="by one horizon"):
        heldout.fit("logistic", data, **MODEL_ROLES | {"horizon": [0.5, 1]})
    with pytest.raises(heldout.SettingsError, match="takes_weights=False"):
        heldout.fit(KNeighborsClassifier(), data, **MODEL_ROLES)


def test_fixed_rule_matches_stored_predictions():
    data, test = simulate_table(100, 1), simulate_table(200, 2)
    rule = heldout.fixed_rule(lambda frame: survival.make_predictions(frame, False)["p"], name="r")
    settings = {"metrics": survival.METRICS}
    actual = run_study(data, test, learners=[rule], **MODEL_ROLES, **settings)
    pd.testing.assert_series_equal(get_estimates(actual), get_estimates(evaluate(test, **settings)))


def test_censoring_learner_removes_bias_of_dependent_censoring():
    data = simulate_table(6000, censoring_slope=0.7)
    settings = {"predictors": ["a", "b"], "metrics": ["oe_ratio", "uno_c", "brier"]}
    marginal = evaluate(data, censoring_learner="kaplan_meier", **settings)
    modelled = evaluate(data, censoring_learner="cox", resampler=make_bootstrap(100), **settings)
    assert "Censoring depends on" in marginal.reports["p"].findings.finding.str.cat()
    assert "Censoring" not in modelled.reports["p"].findings.finding.str.cat()
    assert get_estimates(marginal)["oe_ratio"] < 0.92
    expected = survival.compute_population_scores(False)["p"]
    for row in modelled.metrics.itertuples():
        assert abs(row.estimate - expected[row.metric]) < 2.5 * row.se < 0.08


def test_censoring_learner_without_curve_is_rejected():
    with pytest.raises(heldout.SettingsError, match="predicts a curve"):
        evaluate(simulate_table(200), censoring_learner="logistic")


def test_one_longer_follow_up_does_not_change_limits():
    data = simulate_table(300)
    closed = data.assign(time=data.time.clip(upper=1), status=data.status * (data.time <= 1))
    longer = closed.copy()
    longer.loc[closed.time.idxmax(), "time"] = 1.003
    settings = {"metrics": ["event_rate", "auc", "uno_c"], "resampler": make_bootstrap(100)}
    pd.testing.assert_frame_equal(*(evaluate(d, **settings).metrics for d in (closed, longer)))


@pytest.mark.parametrize("last_status", [0, 1])
def test_risk_group_that_ends_before_horizon_has_its_last_estimate(last_status):
    data = simulate_table(200)
    decile = data.nlargest(20, "p").index
    data.loc[decile, "time"] = np.linspace(0.1, 0.9, 20)
    data.loc[decile, "status"] = [1, 0] * 9 + [1, last_status]
    expected = 1 - SurvfuncRight(data.time[decile], data.status[decile]).surv_prob[-1]
    actual = evaluate(data, metrics="auc").calibration
    assert actual.observed.iloc[-1] == pytest.approx(expected)
    assert actual.is_final.iloc[-1] == last_status
    assert actual.is_final[:5].all()
    assert actual.se.notna().all()


def test_one_horizon_fit_has_no_other_horizon_and_no_quantiles():
    training, test = simulate_table(200, 1), simulate_table(200, 2)
    fit = heldout.fit("logistic", training, **MODEL_ROLES)
    assert fit.predict_table(test, quantiles=0.5)["q0.5"].isna().all()
    for horizon in (0.5, [1, 0.5]):
        with pytest.raises(heldout.HeldoutError, match=r"cannot be scored at horizon=0\.5"):
            run_study(test, learners=[fit], **MODEL_ROLES | {"horizon": horizon})


def test_fit_with_curves_is_scored_at_the_horizon_of_the_study():
    training, test = simulate_table(200, 1), simulate_table(200, 2)
    roles = MODEL_ROLES | {"horizon": 0.5}
    actual, expected = (
        run_study(test, learners=[fit], importance=True, metrics="brier", **roles).importance
        for fit in (heldout.fit("cox", training, **r) for r in (MODEL_ROLES, roles))
    )
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize("method", ["logistic", "intercept"])
def test_calibration_makes_observed_equal_expected(method):
    fit = heldout.fit("cox", simulate_table(200, 1), **MODEL_ROLES)
    rows = simulate_table(200, 2)
    risks = heldout.calibrate(fit, rows, method=method).predict(rows).mean
    expected = 1 - SurvfuncRight(rows.time, rows.status * (rows.time <= 1)).surv_prob[-1]
    assert risks.mean() == pytest.approx(expected, abs=1e-6)


def test_assess_finds_miscalibration_and_guards_its_inputs():
    training, test = simulate_table(1000, 1), simulate_table(1000, 2)
    fit = heldout.fit("cox", training, **MODEL_ROLES)
    assert not (heldout.assess(fit, test).findings.p_adjusted < 0.05).any()
    assert (
        "too low overall"
        in heldout.assess(fit, test.assign(time=test.time / 2)).findings.finding.str.cat()
    )
    with pytest.raises(heldout.ReuseError):
        heldout.assess(fit, training.sample(frac=1, random_state=0))
    with pytest.raises(heldout.DataError, match="beyond all follow-up"):
        heldout.assess(fit, test.query("time < 0.9"))


def test_crossfit_scores_every_row():
    report = heldout.crossfit("cox", simulate_table(300), **MODEL_ROLES)
    assert len(report.scores) == 300
    assert report.overall.uno_c[0] > 0.65


@pytest.mark.parametrize("method", ["logistic", "intercept", "isotonic"])
def test_calibrated_curves_are_monotone_and_match_observed_risk(method):
    training, other = simulate_table(1000, 1), simulate_table(2000, 2)
    other = other.assign(time=other.time * 0.6, site=other.b > 0)
    fit = heldout.fit("cox", training, **MODEL_ROLES | {"horizon": [1, 0.5]})
    calibrated = heldout.calibrate(fit, other, by="site", method=method)
    prediction = heldout.calibrate(calibrated, other, method=method).predict(other)
    times = np.linspace(0, 1, 11)
    curves = np.array([prediction.cdf(time) for time in times])
    assert (curves[0] == 0).all()
    assert (np.diff(curves, axis=0) >= 0).all()
    expected = heldout.stats.estimate_incidence(other.time, other.status, np.ones(2000), times)
    np.testing.assert_allclose(curves.mean(axis=1), expected, atol=0.03)
    assert expected[-1] - fit.predict(other).mean.mean() > 0.1


def test_command_line_and_study_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulate_table(200).to_csv("rows.csv", index=False)
    (tmp_path / "study.toml").write_text(
        'data = "rows.csv"\noutcome = "status"\ntime = "time"\nhorizon = [0.5, 1]\n'
        'predictors = ["a", "b"]\nlearners = ["cox"]\nmetrics = ["uno_c"]\n'
        'censoring_learner = "cox"\n'
    )
    for command in (
        "run study.toml",
        "evaluate rows.csv --outcome status --time time --horizon 1 --predictions p",
    ):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        assert "Uno's C" in result.output


def test_gbsg2_has_published_counts():
    data = heldout.datasets.gbsg2()
    assert (len(data), data.status.sum(), (data.hormone_therapy == "yes").sum()) == (686, 299, 246)


def test_type_1_error_rate_is_near_nominal():
    actual = estimate_rates(lambda seed: survival.simulate_null_model(True, 300, seed), 50)
    assert 0.01 < actual.rate.mean() < 0.06
