import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

import heldout
from heldout.outcomes.survival.censoring import fit_censoring_model
from tests.support import make_bootstrap, make_sample, run_study

ROLES = {"outcome": "status", "time": "time", "horizon": 1}
MODEL_ROLES = ROLES | {"predictors": ["x", "noise"]}


def simulate_rows(row_count, seed=0, slope=-1.6, rate=1.5):
    """Simulate a binary `x` that raises the risk `p`, and changes the log hazard of censoring."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 2, row_count)
    hazards = np.array([rate * np.exp(slope * x), 0.2 * np.exp(2.2 * x)])
    times = rng.exponential(1 / hazards)
    columns = {"x": x, "noise": rng.normal(size=row_count), "p": -np.expm1(-hazards[1])}
    return pd.DataFrame(columns).assign(
        time=times.min(axis=0), status=times.argmin(axis=0), y=times[1] <= 1
    )


def fit_model(data, predictors=("x", "noise"), **roles):
    sample = make_sample(data, predictors=predictors, **ROLES | roles)
    return fit_censoring_model(sample.censoring_table)


def evaluate(data, **settings):
    defaults = {"predictions": "p", "resampler": None, "metrics": "event_rate"}
    return heldout.evaluate(data, **ROLES | defaults | settings)


def test_cox_is_selected_only_under_dependence():
    dependent = simulate_rows(600)
    assert fit_model(dependent).label == "cox"
    assert fit_model(dependent, censoring_learner="kaplan_meier").curve is None
    assert fit_model(simulate_rows(600, slope=0)).curve is None


def test_dependence_test_holds_its_level_with_rare_levels():
    site = np.minimum(np.arange(300) // 8, 6).astype(str).astype(object) + "s"
    p_values = np.array(
        [
            fit_model(simulate_rows(300, seed, 0).assign(site=site), ["x", "site"]).p_value
            for seed in range(60)
        ]
    )
    assert (p_values < 0.05).mean() < 0.1 < (p_values < 0.5).mean()


def test_weights_are_those_of_a_cox_model_of_censoring():
    data = simulate_rows(1000)
    is_censored = (data.status == 0) & (data.time < 1)
    fit = PHReg(data.time, data[["x", "noise"]], status=is_censored, ties="efron").fit()
    ratios = np.exp(data[["x", "noise"]].to_numpy() @ fit.params)
    times = data.time[is_censored].to_numpy()
    increments = 1 / ((data.time.to_numpy() >= times[:, None]) @ ratios)
    expected = np.exp(ratios * ((data.time.to_numpy()[:, None] > times) @ increments))
    sample = make_sample(data, **MODEL_ROLES)
    actual = sample.outcome.build_follow_up(sample).weights.counts[0]
    np.testing.assert_allclose(actual, expected * ~is_censored, rtol=0.01)


def test_stored_predictions_are_covariates_and_the_model_is_recorded():
    data = simulate_rows(4000)
    result = evaluate(data)
    assert result.metrics.estimate[0] == pytest.approx(data.y.mean(), abs=0.015)
    assert result.study["censoring"]["model"] == "cox"
    assert result.study["censoring"]["p_value"] < 0.001
    assert "from a cox model" in result.notes.note.str.cat()
    forced = evaluate(data, censoring_learner="kaplan_meier")
    assert forced.metrics.estimate[0] > data.y.mean() + 0.05


def test_subgroup_has_its_own_baseline_hazard_of_censoring():
    sites = [simulate_rows(4000, site, rate=rate) for site, rate in enumerate((0.4, 2))]
    data = pd.concat(sites, ignore_index=True).assign(site=np.arange(8000) // 4000)
    actual = evaluate(data, by="site").subgroups.estimate
    np.testing.assert_allclose(actual, data.groupby("site").y.mean(), atol=0.025)


@pytest.mark.parametrize("censoring_learner", [None, "cox"])
def test_fitting_and_calibration_use_the_censoring_model(censoring_learner):
    training, other = simulate_rows(4000, 1), simulate_rows(4000, 2)
    fit = heldout.fit("logistic", training, censoring_learner=censoring_learner, **MODEL_ROLES)
    for model in (fit, heldout.calibrate(fit, other)):
        actual = pd.Series(model.predict(other).mean).groupby(other.x).mean()
        np.testing.assert_allclose(actual, other.groupby("x").p.mean(), atol=0.03)


def test_training_weights_do_not_depend_on_test_rows():
    data = simulate_rows(800)
    sample = make_sample(data, **MODEL_ROLES)
    alone = make_sample(data[:400], **MODEL_ROLES)
    learner = heldout.resolve("learner", "logistic", sample.outcome).plugin
    actual, expected = (
        heldout.train(learner, rows, 0).predict(sample.x).mean
        for rows in (sample.take(np.arange(400)), alone)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_importance_and_optimism_use_the_censoring_model():
    data = simulate_rows(3000)
    result = run_study(
        data,
        **MODEL_ROLES,
        metrics="event_rate",
        importance=True,
        splitter="kfold",
        optimism_resampler=make_bootstrap(4),
    )
    assert result.optimism.apparent[0] == pytest.approx(result.metrics.estimate[0])
    assert result.optimism.apparent[0] == pytest.approx(data.y.mean(), abs=0.02)
    # Permuting x adds twice the variance of the true risk to the squared error.
    actual = result.importance.set_index("predictor").estimate["x"]
    assert actual == pytest.approx(2 * data.p.var(), abs=0.02)


def test_missing_covariates_do_not_stop_the_censoring_model():
    data = simulate_rows(600).assign(noise=lambda d: d.noise.where(d.index % 5 > 0))
    assert fit_model(data, imputer="native").label == "cox"


def list_missing_findings(result):
    return result.reports["p"].findings.query("kind == 'missing'").finding.tolist()


def simulate_staggered_entry():
    rng = np.random.default_rng(0)
    entry, event_time = rng.uniform(0, 2, 800), rng.exponential(1, 800)
    data = pd.DataFrame({"entry": entry, "p": 0.63, "time": np.minimum(event_time, 2 - entry)})
    data["status"] = 1 * (event_time < 2 - entry)
    return data


def test_default_weights_that_fail_their_check_are_replaced_by_kaplan_meier():
    data = simulate_staggered_entry()
    result = evaluate(data, predictors="entry")
    curve = SurvfuncRight(data.time, data.status)
    expected = 1 - curve.surv_prob[curve.surv_times <= 1][-1]
    assert result.metrics.estimate[0] == pytest.approx(expected)
    (text,) = list_missing_findings(result)
    assert "Kaplan-Meier weights are used instead" in text
    assert "censoring_learner" not in text
    summary = " ".join(repr(result).split())
    assert "The censoring weights come from the Kaplan-Meier estimate." in summary
    assert summary.split(" - ")[1] == text


def test_cox_weights_are_kept_if_only_positivity_fails():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    times = rng.exponential(1 / np.array([0.7 * np.exp(1.5 * x), 0.4 * np.exp(0.8 * x)]))
    data = pd.DataFrame({"x": x, "time": times.min(axis=0), "status": times.argmin(axis=0)})
    model = fit_model(data, ["x"])
    assert model.label == "cox"
    assert "almost no chance" in model.build_notes()[1].text


def test_advice_does_not_name_an_option_that_is_set():
    result = evaluate(simulate_rows(600), censoring_learner="kaplan_meier")
    text = result.reports["p"].findings.finding.str.cat()
    assert "Censoring depends on the predicted risk" in text
    assert "censoring_learner" not in text


def test_observed_incidence_does_not_decrease_under_modelled_weights():
    data = simulate_rows(300).assign(p=0.4)
    result = evaluate(data, predictors=["x", "noise"], censoring_learner="cox")
    assert result.incidence.observed.is_monotonic_increasing
    assert result.incidence.observed.iloc[-1] == pytest.approx(result.metrics.estimate[0])


def test_failure_of_positivity_is_a_finding():
    data = simulate_staggered_entry()
    result = evaluate(data, predictors="entry", censoring_learner="cox")
    (text,) = list_missing_findings(result)
    assert f"they average {result.predictions.censoring_weight.mean():.2f}, not 1" in text
    assert f"{((data.status == 0) & (data.time < 1)).mean():.0%} of the rows are censored" in text
    assert "do not represent the sample" in " ".join(repr(result).split())


def test_valid_censoring_weights_raise_no_finding():
    for seed in range(5):
        result = evaluate(simulate_rows(150, seed), predictors="x", censoring_learner="cox")
        assert not list_missing_findings(result)


@pytest.mark.parametrize("censoring_learner", ["cox", "kaplan_meier"])
def test_observed_minus_predicted_is_the_difference_in_the_table(censoring_learner):
    data = simulate_rows(800).assign(p=lambda d: 0.6 * d.p)
    result = evaluate(data, predictors="x", by="x", censoring_learner=censoring_learner)
    overall = evaluate(data, predictors="x", censoring_learner=censoring_learner).reports["p"]
    difference = (overall.marginal.event_rate - overall.marginal.mean_prediction).item()
    assert f"overall (observed minus predicted {difference:.2g})" in overall.findings.finding.sum()
    report = result.reports["p"]
    expected = report.marginal.event_rate - report.marginal.mean_prediction
    assert report.conditional.location_drift.to_numpy() == pytest.approx(expected.to_numpy())
