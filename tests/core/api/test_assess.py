import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import integrate, stats
from scipy.special import expit, logit
from sklearn.linear_model import LinearRegression

import heldout
from tests.support import PREDICTORS, REFERENCE, make_bootstrap, run_study, simulate_cohort

EXPECTED = json.loads((REFERENCE / "normal.json").read_text())
NORMAL_PREDICTIONS = {"m": {"mean": "mean", "sd": "sd"}}


def evaluate_report(data, predictions=NORMAL_PREDICTIONS, **settings):
    result = heldout.evaluate(
        data, outcome="y", predictions=predictions, resampler=None, **settings
    )
    return next(iter(result.reports.values()))


def evaluate_reference_data(**settings):
    data, baseline = pd.read_csv(REFERENCE / "normal.csv"), {"mean": 124, "sd": 14}
    return evaluate_report(data, predictors=["age", "site"], baseline=baseline, **settings)


def assert_row_matches(row, expected):
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-6, abs=1e-9)


def fit_model(learner, outcome="sbp", data=None, **settings):
    data = simulate_cohort() if data is None else data
    return heldout.fit(learner, data, outcome=outcome, **{"predictors": PREDICTORS} | settings)


def test_four_tables_match_r():
    report, by_site = evaluate_reference_data(), evaluate_reference_data(by="site")
    assert_row_matches(report.overall.iloc[0], EXPECTED["overall"])
    assert_row_matches(report.marginal.iloc[0], EXPECTED["marginal"])
    for site in "abc":
        assert_row_matches(
            by_site.marginal.set_index("group").loc[site], EXPECTED["marginal_by_site"][site]
        )
        assert_row_matches(
            report.conditional.set_index("level").loc[site], EXPECTED["conditional_site"][site]
        )
    for index, expected in enumerate(EXPECTED["tail"]):
        assert_row_matches(report.tail.iloc[index], expected)
    assert len(by_site.conditional.query("by == ''")) == len(report.conditional) == 4


def test_smooth_drift_is_within_one_standard_error_of_mgcv():
    actual, mgcv = evaluate_reference_data().conditional.iloc[0], EXPECTED["conditional_age_mgcv"]
    for part in ("location", "scale"):
        assert abs(actual[f"{part}_drift"] - mgcv[f"{part}_drift"]) < mgcv[f"{part}_se"]
        assert actual[f"{part}_se"] == pytest.approx(mgcv[f"{part}_se"], rel=0.35)
        assert 0.1 < actual[f"{part}_p"] / mgcv[f"{part}_p"] < 10


def test_report_repr_starts_with_findings():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"age": rng.uniform(20, 80, 3000), "site": rng.choice(list("abc"), 3000)})
    z = rng.normal(size=3000)
    data = data.assign(
        mean=0, sd=1, y=z * np.where(data.age > 60, 1.6, 1) + 0.4 * (data.site == "c")
    )
    text = repr(evaluate_report(data, predictors=["age", "site"])).split("Overall")[0]
    assert "too low where site is c" in text
    assert "too narrow where age is 5" in text
    assert "No miscalibration" in repr(
        evaluate_report(data.assign(y=z), predictors=["age", "site"])
    )


def test_binary_level_tests_match_scipy_and_statsmodels():
    data = simulate_cohort(600).assign(p=lambda d: expit(1.6 * logit(d.p)))
    report = evaluate_report(data, "p", predictors="site")
    site_rows, actual = data[data.site == "b"], report.conditional.set_index("level").loc["b"]
    event_distribution = stats.poisson_binom(site_rows.p.to_numpy())
    exact_p_value = 2 * min(
        event_distribution.cdf(site_rows.y.sum()), event_distribution.sf(site_rows.y.sum() - 1)
    )
    reference_fit = smf.logit("y ~ x", site_rows.assign(x=logit(site_rows.p))).fit(disp=False)
    expected = [
        (site_rows.y - site_rows.p).mean(),
        exact_p_value,
        reference_fit.params.x - 1,
        reference_fit.bse.x,
    ]
    np.testing.assert_allclose(
        actual[["location_drift", "location_p", "scale_drift", "scale_se"]].tolist(),
        expected,
        rtol=1e-5,
    )
    assert "Risks are too extreme overall" in report.findings.finding.iloc[0:2].str.cat()
    assert report.marginal.calibration_p[0] < 1e-4
    highest_risk_rows = data.nlargest(60, "p")
    tail = report.tail.query("side == 'highest' and tail_level == 0.1").iloc[0]
    assert [tail.n, tail.observed, tail.expected] == pytest.approx(
        [60, highest_risk_rows.y.mean(), highest_risk_rows.p.mean()]
    )


def test_binary_drift_along_numeric_covariate_is_detected():
    data = simulate_cohort(4000).assign(x=np.random.default_rng(1).uniform(-1, 1, 4000))
    shifted = evaluate_report(
        data.assign(p=expit(logit(data.p) + 0.5 * data.x)), "p", predictors="x"
    )
    rescaled = data.assign(p=expit(logit(data.p) * (1 + 0.6 * data.x)))
    assert shifted.conditional.location_p[0] < 1e-6 < shifted.conditional.scale_p[0]
    assert evaluate_report(rescaled, "p", predictors="x").conditional.scale_p[0] < 1e-6


def test_insufficient_rows_give_nan_with_note():
    report = heldout.assess(fit_model("linear"), simulate_cohort(15, seed=1))
    assert report.conditional.set_index("covariate").note["age"] == "a smooth needs 20 rows"
    assert np.isnan(
        heldout.assess(fit_model("linear"), simulate_cohort(1, seed=1)).marginal.var_z[0]
    )


def test_linear_total_uncertainty_matches_t_prediction_interval():
    train, new_data = simulate_cohort(30), simulate_cohort(5, seed=1)
    reference_fit = smf.ols("sbp ~ exposed + age + site", train).fit()
    model = fit_model("linear", data=train)
    expected = reference_fit.get_prediction(new_data).summary_frame().obs_ci_upper
    np.testing.assert_allclose(model.predict(new_data).quantile(0.975), expected)
    np.testing.assert_allclose(
        model.predict(new_data, "conditional").sigma, reference_fit.scale**0.5
    )


def test_logistic_total_uncertainty_matches_integrated_risk():
    train, new_data = simulate_cohort(60), simulate_cohort(3, seed=1).assign(age=[20, 50, 140])
    reference_fit = smf.logit("y ~ exposed + age + site", train).fit(disp=False)
    linear = reference_fit.get_prediction(new_data, which="linear")
    expected = [
        integrate.quad(lambda z, m=m, s=s: expit(m + s * z) * stats.norm.pdf(z), -10, 10)[0]
        for m, s in zip(linear.predicted, linear.se, strict=True)
    ]
    model = fit_model("logistic", "y", train)
    np.testing.assert_allclose(model.predict(new_data).mean, expected, rtol=1e-5)
    np.testing.assert_allclose(
        model.predict(new_data, "conditional").mean, reference_fit.predict(new_data), atol=1e-8
    )


def test_separation_does_not_shrink_total_risk_to_half():
    model = fit_model(
        "logistic", "y", simulate_cohort().assign(y=lambda d: d.y.where(d.site != "c", 0))
    )
    assert model.predict(simulate_cohort(20, seed=1).assign(site="c")).mean.max() < 1e-4


def test_point_learner_uses_out_of_fold_sd_and_notes_equal_uncertainty_settings():
    overfit_tree = {"name": "tree", "depth": 30, "min_split": 2, "min_leaf": 1}
    report = heldout.assess(fit_model(overfit_tree), simulate_cohort(1000, seed=1))
    assert report.marginal.cover_95[0] == pytest.approx(0.95, abs=0.025)
    assert "same under either setting" in report.notes.note.str.cat()
    assert (
        heldout.assess(fit_model(LinearRegression()), simulate_cohort(seed=1))
        .overall.notna()
        .all(axis=None)
    )


def test_study_report_matches_assess_and_has_intervals():
    train, test = simulate_cohort(), simulate_cohort(seed=1)
    for uncertainty in ("total", "conditional"):
        settings = {"by": "site", "uncertainty": uncertainty}
        result = run_study(
            train,
            test,
            outcome="sbp",
            learners=["linear", "gaussian"],
            resampler=make_bootstrap(50),
            **settings,
        )
        expected = heldout.assess(fit_model("gaussian"), test, **settings)
        for name in ("overall", "marginal", "conditional", "tail", "scores"):
            pd.testing.assert_frame_equal(
                result.reports["gaussian"].tables[name], expected.tables[name]
            )
        assert f"Uncertainty is {uncertainty}" in result.notes.note.str.cat()
    for table in (result.metrics, result.contrasts):
        assert table[table.metric.isin(["crps", "mean_log_score", "var_z"])].lower.notna().all()


def test_metrics_argument_adds_columns_and_point_prediction_notes_missing_sd():
    assert (
        "npv"
        in heldout.assess(
            fit_model("logistic", "y"), simulate_cohort(seed=1), metrics="npv"
        ).overall
    )
    report = evaluate_report(simulate_cohort().assign(y=lambda d: d.sbp), "age")
    assert "crps: needs a predicted sd" in report.overall.note[0]
    assert report.conditional.empty


def test_predict_handles_reordered_columns_extra_columns_and_missing_values():
    model, new_data = fit_model("shash"), simulate_cohort(20, seed=1)
    expected = model.predict(new_data).quantile(0.9)
    incomplete_data = new_data[new_data.columns[::-1]].assign(
        extra=1, age=new_data.age.mask(new_data.index == 3)
    )
    np.testing.assert_allclose(
        model.predict(incomplete_data).quantile(0.9),
        np.where(new_data.index == 3, np.nan, expected),
    )
    assert (
        "missing predictor (1 row)" in heldout.assess(model, incomplete_data).notes.note.str.cat()
    )


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda d: d.assign(site=np.arange(400) % 2), r"'site' has levels.*0 \(200 rows\).*'a'"),
        (lambda d: d.assign(site=d.site.mask(d.index < 7, "new")), r"'site'.*'new' \(7 rows\)"),
        (lambda d: d.assign(site=d.site.mask(d.index < 7, "unused")), r"'unused' \(7 rows\)"),
        (lambda d: d.drop(columns="site"), "no column 'site'"),
    ],
)
def test_unseen_level_raises_data_error(transform, message):
    train = simulate_cohort().assign(
        site=lambda d: pd.Categorical(d.site, ["a", "b", "c", "unused"])
    )
    with pytest.raises(heldout.DataError, match=message):
        fit_model("linear", data=train).predict(transform(simulate_cohort(seed=1)))


@pytest.mark.parametrize("learner", ["linear", "gaussian", "shash", "forest"])
def test_out_of_range_rows_are_scored_and_flagged(learner):
    new_data = simulate_cohort(30, seed=1).assign(
        age=lambda d: d.age.clip(40, 60).mask(d.index < 2, 500)
    )
    scores = heldout.assess(fit_model(learner), new_data).scores
    assert np.isfinite(scores[["z", "log_density", "crps"]]).all(axis=None)
    assert scores.support.tolist() == ["outside"] * 2 + ["inside"] * 28


def test_multiple_outcomes_have_independent_rows_and_failures():
    def add_outcomes(data):
        return data.assign(dbp=(data.sbp / 2).mask(data.index < 50), flat=1.5)

    with pytest.warns(heldout.PluginWarning, match="'flat'"):
        model = fit_model("gaussian", ["sbp", "flat", "dbp"], add_outcomes(simulate_cohort()))
    report = heldout.assess(model, add_outcomes(simulate_cohort(seed=1)))
    assert report.marginal.set_index("outcome").n.to_dict() == {"sbp": 400, "dbp": 350}
    assert "flat" in report.notes.note.str.cat()
    expected = fit_model("gaussian").predict(simulate_cohort(seed=1)).mean
    assert model.predict(simulate_cohort(seed=1))["sbp"].mean.tolist() == expected.tolist()


def test_crossfit_predictions_are_out_of_fold():
    data, overfit_tree = (
        simulate_cohort(),
        {"name": "tree", "depth": 30, "min_split": 2, "min_leaf": 1},
    )
    report = heldout.crossfit(overfit_tree, data, outcome="sbp", predictors=PREDICTORS, n_jobs=1)
    assert report.scores.row.tolist() == list(range(400))
    assert report.overall.rmse[0] > 6


@pytest.mark.parametrize(
    ("outcome", "kinds"),
    [("y", ["calibration", "drift"]), ("sbp", ["centiles", "worm", "coverage", "drift"])],
)
def test_report_renders_plots_and_notebook_html(outcome, kinds):
    report = heldout.assess(fit_model("rff", outcome), simulate_cohort(seed=1))
    for kind in kinds:
        assert report.plot(kind)._repr_png_().startswith(b"\x89PNG")
    assert report._repr_html_().count("<table") == 4
    with pytest.raises(heldout.SettingsError, match="There are: "):
        report.plot("effects")


def test_significant_conditional_test_always_produces_finding():
    flagged_count = 0
    for seed in range(40):
        data = simulate_cohort(500, seed).assign(mean=0, sd=1)
        data["y"] = np.random.default_rng(seed + 99).normal(size=500) + 0.22 * data.exposed
        report = evaluate_report(data, predictors="exposed")
        if report.conditional.location_p.min() < 0.05 / 18:
            flagged_count += 1
            assert report.findings.p_adjusted.notna().all()
    assert flagged_count > 10


def test_censoring_learner_replaces_that_of_the_fit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    event, censoring = rng.exponential(np.exp(-x)), rng.exponential(np.exp(-x))
    data = pd.DataFrame({"x": x, "t": np.minimum(event, censoring), "y": 1 * (event < censoring)})
    roles = {"outcome": "y", "time": "t", "horizon": 0.5, "predictors": "x"}
    fit = heldout.fit("cox", data[:300], censoring_learner="cox", **roles)
    report = heldout.assess(fit, data[300:], censoring_learner="kaplan_meier")
    ordered = data[300:].sort_values("t")
    survival = np.prod(1 - ordered.y * (ordered.t <= 0.5) / np.arange(300, 0, -1))
    assert report.marginal.event_rate[0] == pytest.approx(1 - survival)
