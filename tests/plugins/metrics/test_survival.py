import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit
from statsmodels.duration.hazard_regression import PHReg

import heldout
from tests.simulations.survival import ROLES, simulate_table
from tests.support import REFERENCE, make_sample, read_real_data, score_predictions


def read_reference(name):
    return json.loads((REFERENCE / f"{name}.json").read_text())


def evaluate_reference(data, reference, predictions, **settings):
    return heldout.evaluate(
        data,
        outcome="status",
        time="time",
        horizon=reference["horizon"],
        threshold=reference["threshold"],
        predictions=predictions,
        metrics=list(select_metrics(reference["models"][predictions[0]]["metrics"])),
        **settings,
    )


def select_metrics(values):
    return {k: v for k, v in values.items() if k not in ("null_brier", "net_benefit_treat_all")}


def assert_matches_reference(table, model):
    table = table.set_index("metric")
    assert table.estimate.to_dict() == pytest.approx(select_metrics(model["metrics"]), abs=1e-6)
    expected = select_metrics(model.get("se", {}))
    assert table.se[list(expected)].to_dict() == pytest.approx(expected, rel=0.1)


def score_times(time, status, p, horizon, **settings):
    columns = {"time": time} | settings.pop("columns", {})
    return score_predictions(status, p, time="time", horizon=horizon, columns=columns, **settings)


@pytest.mark.parametrize("name", ["survival", "competing"])
def test_simulated_data_match_r(name):
    reference = read_reference(name)
    result = evaluate_reference(
        REFERENCE / f"{name}.csv", reference, ["risk_a", "risk_b"], by="group"
    )
    for label, model in reference["models"].items():
        assert_matches_reference(result.metrics.query("learner == @label"), model)
        for group, expected in reference["groups"].items():
            table = result.subgroups[result.subgroups.group == group]
            assert_matches_reference(table.query("learner == @label"), expected["models"][label])
        curve = result.decision_curve.query("learner == @label and threshold == 0.3").iloc[0]
        assert curve.net_benefit == pytest.approx(model["metrics"]["net_benefit"])
        assert curve.treat_all == pytest.approx(model["metrics"]["net_benefit_treat_all"])
    for expected in reference["contrasts"]:
        if expected["reference"] != "null":
            actual = result.contrasts.set_index("metric").loc[expected["metric"]]
            assert actual.estimate == pytest.approx(expected["difference"])
            assert actual.se == pytest.approx(expected["se"], rel=0.1)
    assert result.metrics.analytic_se.isna().all()


@pytest.mark.parametrize(("name", "label"), [("gbsg", "cox"), ("mgus2", "csc")])
def test_cox_validation_on_real_data_matches_r(name, label):
    reference, test = read_reference(name), read_real_data(name)
    training = read_real_data("rotterdam") if name == "gbsg" else test.query("split == 'train'")
    test = test if name == "gbsg" else test.query("split == 'test'")
    predictors = training.columns[3:].drop("split", errors="ignore")
    roles = {"outcome": "status", "time": "time", "horizon": reference["horizon"]}
    fit = heldout.fit("cox", training, predictors=predictors, **roles)
    test = test.assign(**{label: fit.predict(test, "conditional").mean})
    result = evaluate_reference(test, reference, [label])
    # R's se of the slope is model-based. One GBSG risk is 1 - 2e-11, so a bootstrap's is larger.
    reference["models"][label]["se"].pop("cox_slope", None)
    assert_matches_reference(result.metrics, reference["models"][label])


def test_concordance_with_tied_times():
    actual = score_times([3, 3, 3, 7], [1, 1, 0, 1], [0.4, 0.2, 0.3, 0.1], 7)
    assert actual.estimate["harrell_c"] == 0.75


def test_brier_with_tied_event_and_censoring():
    actual = score_times([1, 2, 2, 3, 5], [1, 1, 0, 1, 0], [0.8, 0.6, 0.5, 0.4, 0.2], 4)
    assert actual.estimate["brier"] == pytest.approx(0.16)


def test_concordance_with_competing_events_and_weights_matches_all_pairs():
    data = simulate_table(150, competing=True).round({"time": 1, "p": 1})
    time, status, p = (data[name].to_numpy() for name in ("time", "status", "p"))
    w = np.random.default_rng(0).gamma(2, size=150)
    is_later = (time > time[:, None]) | ((time == time[:, None]) & (status == 0))
    pairs = np.outer(w * (status == 1) * (time <= 1), w) * (is_later | (status == 2))
    expected = np.sum(pairs * np.heaviside(p[:, None] - p, 0.5)) / pairs.sum()
    actual = score_times(time, status, p, 1, weights="w", columns={"w": w})
    assert actual.estimate["harrell_c"] == pytest.approx(expected)
    assert "competing events" in actual.note["cox_slope"]


def test_concordance_with_competing_events_matches_pec():
    data = simulate_table(300, competing=True)
    actual = score_times(data.time, data.status, data.p, 1, metrics="uno_c").estimate["uno_c"]
    assert actual == pytest.approx(0.7097251, abs=1e-6)  # pec::cindex(cause = 1)


def test_citl_is_the_shift_that_makes_observed_equal_expected():
    data = simulate_table(150, competing=True)
    risk = heldout.stats.estimate_incidence(data.time, data.status, np.ones(150), 1)
    shift = brentq(lambda a: expit(logit(data.p) + a).mean() - risk, -3, 3)
    for offset in (-0.01, 0.01):
        p = expit(logit(data.p) + shift - offset)
        actual = score_times(data.time, data.status, p, 1, metrics=["citl", "oe_ratio"]).estimate
        assert actual["citl"] == pytest.approx(offset, abs=1e-6)
        assert (actual["oe_ratio"] > 1) == (offset > 0)


def test_cox_slope_treats_counts_as_ties_and_folds_as_strata():
    data = simulate_table(200).round({"time": 1})
    prediction = heldout.Incidence.from_risks(data[["q"]].to_numpy(), [1])
    fold, counts = np.arange(200) % 2, np.random.default_rng(0).poisson(1, 200)
    rows = heldout.Scored.from_sample(make_sample(data, "status", [], **ROLES), prediction, fold)
    metric = heldout.resolve("metric", "cox_slope", "survival").plugin
    actual = metric.score(rows, rows.adjust_weights(heldout.Weights(counts[None])))
    data = data.assign(fold=fold).loc[data.index.repeat(counts)]
    x, status = np.log(-np.log1p(-data[["q"]])), data.status * (data.time <= 1)
    model = PHReg(data.time, x, status=status, strata=data.fold, ties="efron")
    assert actual == pytest.approx(model.fit().params, abs=1e-6)


@pytest.mark.parametrize("p", [[0.9, 0.6, 0.3, 0.1], [0.2] * 4])
def test_cox_slope_without_finite_maximum_is_undefined(p):
    actual = score_times([1, 2, 3, 4], [1, 1, 1, 0], p, 4).loc["cox_slope"]
    assert np.isnan(actual.estimate)
    assert "constant, or order the events perfectly" in actual.note


def test_integer_sampling_weights_match_repeated_rows():
    data = simulate_table(200, competing=True)
    w = np.random.default_rng(0).integers(1, 4, 200)
    repeated = data.loc[data.index.repeat(w)].reset_index()
    settings = {"threshold": 0.3, "baseline": 0.3}
    actual = score_times(
        data.time, data.status, data.q, 1, weights="w", columns={"w": w}, **settings
    )
    expected = score_times(repeated.time, repeated.status, repeated.q, 1, **settings)
    # The knots of ici's spline are quantiles, which depend on the row count.
    pd.testing.assert_series_equal(actual.estimate.drop("ici"), expected.estimate.drop("ici"))


def test_counts_at_threshold_add_up_to_rows_on_each_side():
    data, names = simulate_table(300), ["true_positives", "false_positives", "net_benefit", "ppv"]
    actual = score_times(data.time, data.status, data.p, 1, threshold=0.5, metrics=names)
    tp, fp, net_benefit, ppv = actual.estimate
    positives = data[data.p >= 0.5]
    risk = heldout.stats.estimate_incidence(
        positives.time, positives.status, 1.0 + 0 * positives.p, 1
    )
    assert (tp + fp, ppv, net_benefit) == pytest.approx(
        (len(positives), float(risk), (tp - fp) / 300)
    )


def test_without_censoring_metrics_match_binary_outcome():
    data = simulate_table(400).query("status == 1 or time > 1")
    settings = {"threshold": 0.3, "baseline": 0.3}
    actual = score_times(data.time, data.status, data.q, 1, **settings).estimate
    names = list(actual.index.drop(["uno_c", "harrell_c", "cox_slope"]))
    expected = score_predictions(data.time <= 1, data.q, metrics=names, **settings).estimate
    pd.testing.assert_series_equal(actual[names], expected)
    assert actual["uno_c"] == pytest.approx(actual["harrell_c"])
    assert "ipa" not in score_predictions(data.time <= 1, data.q).index


def test_integrated_brier_is_mean_of_brier_scores():
    training, test = simulate_table(300, 1), simulate_table(300, 2)
    fit = heldout.fit("cox", training, outcome="status", predictors=["a", "b"], **ROLES)
    curve, sample = fit.predict(test), make_sample(test, "status", [], **ROLES)
    rows = heldout.Scored.from_sample(sample, curve)
    blocks = heldout.Weights(
        np.r_[np.ones((1, 300)), np.random.default_rng(0).poisson(1, (50, 300))]
    )
    views = [rows.move_horizon(time) for time in np.linspace(0.005, 0.995, 100)]
    expected = np.mean([view.adjust_weights(blocks).mean(view.error**2) for view in views], axis=0)
    metric = heldout.resolve("metric", "integrated_brier", "survival").plugin
    actual = metric.score(rows, rows.adjust_weights(blocks))
    assert actual[0] == pytest.approx(expected[0])
    assert np.std(actual - expected) < 0.1 * np.std(expected)
    stored = score_times(test.time, test.status, test.p, 1, metrics="integrated_brier")
    assert "needs a predicted curve" in stored.note["integrated_brier"]
