"""Weights, clusters, repeated splits and column-based splitters."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests

import heldout
from tests.support import (
    NHANES_PREDICTORS,
    REFERENCE,
    get_estimates,
    make_bootstrap,
    read_real_data,
    run_study,
    simulate_cohort,
)

DESIGN = {"weights": "w", "cluster": "psu", "strata": "stratum"}


def simulate_survey(n=600):
    index = np.arange(n)
    return simulate_cohort(n).assign(w=1.0 + index % 7, psu=index % 2, stratum=index // 2 % 15)


@pytest.mark.parametrize(("outcome", "learner"), [("y", "logistic"), ("sbp", "gaussian")])
@pytest.mark.usefixtures("two_cross_fittings")
def test_results_are_invariant_to_weight_scale(outcome, learner):
    settings = DESIGN | {"outcome": outcome, "learners": [learner, "tree"], "exposure": "exposed"}
    settings |= {"estimators": ["standardization", "aipw", "tmle"], "uncertainty": "total"}
    settings |= {"resampler": make_bootstrap(20), "refit_resampler": make_bootstrap(5)}
    original, rescaled = (
        run_study(simulate_survey().eval(f"w = w * {factor}"), **settings)
        for factor in (1, 1234.567)
    )
    for expected, actual in (
        (original, rescaled),
        (original.reports[learner], rescaled.reports[learner]),
    ):
        for name, table in expected.tables.items():
            pd.testing.assert_frame_equal(
                actual.tables[name], table, rtol=1e-8, atol=1e-10, obj=name
            )
    assert original.study["splitter"]["name"] == "kfold"
    assert original.effects.lower.notna().sum() >= len(original.effects) - 3


def test_statistics_without_weighted_form_are_nan_with_note():
    result = run_study(simulate_survey(), outcome="sbp", learners="linear", **DESIGN)
    assert np.isnan(result.reports["linear"].marginal.shapiro_w[0])
    assert "shapiro_w: has no valid form" in result.reports["linear"].marginal.note[0]
    auc = run_study(simulate_survey(), metrics="auc", **DESIGN).metrics.iloc[0]
    assert np.isnan(auc.analytic_se)
    assert "no analytic se" in auc.note


def test_conditional_table_matches_cluster_robust_wls():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"psu": np.arange(2000) % 20, "mean": 0, "sd": 1, "all": "all"})
    data = data.assign(
        w=rng.uniform(1, 3, 2000), y=rng.normal(size=20)[data.psu] + rng.normal(size=2000)
    )
    predictions = {"m": {"mean": "mean", "sd": "sd"}}
    result = heldout.evaluate(
        data,
        outcome="y",
        predictions=predictions,
        by="all",
        weights="w",
        cluster="psu",
        resampler=None,
    )
    reference_fit = smf.wls("y ~ 1", data, weights=data.w).fit(
        cov_type="cluster", cov_kwds={"groups": data.psu}, use_t=True
    )
    actual = result.reports["m"].conditional.iloc[0][
        ["location_drift", "location_se", "location_p"]
    ]
    np.testing.assert_allclose(
        actual.tolist(), [*reference_fit.params, *reference_fit.bse, *reference_fit.pvalues]
    )


def test_coefficient_uncertainty_is_cluster_robust():
    data, new_data = (
        simulate_cohort(600).assign(psu=np.arange(600) % 12),
        simulate_cohort(4, seed=1),
    )
    data["sbp"] += 3 * data.psu
    reference_fit = smf.ols("sbp ~ age", data).fit(
        cov_type="cluster", cov_kwds={"groups": data.psu}
    )
    model = heldout.fit("linear", data, outcome="sbp", predictors="age", cluster="psu")
    added_variance = model.predict(new_data).sigma ** 2 - reference_fit.scale
    np.testing.assert_allclose(
        added_variance, reference_fit.get_prediction(new_data).var_pred_mean, rtol=0.01
    )


def test_survey_estimates_match_r():
    design = {"weights": "exam_weight", "cluster": "psu", "strata": "stratum"}
    result = run_study(
        read_real_data("nhanes_2017_2018").dropna(subset="cvd_indicator"),
        outcome="cvd_indicator",
        predictors=NHANES_PREDICTORS,
        metrics="event_rate",
        resampler="bootstrap",
        exposure="smoker_indicator",
        **design,
    )
    assert result.metrics.estimate[0] == pytest.approx(0.0932415, abs=1e-6)
    assert result.metrics.se[0] == pytest.approx(0.0076156, rel=0.1)
    np.testing.assert_allclose(result.effects.estimate[:2], [0.0762596, 0.1103451], atol=1e-6)


def test_holdout_with_single_cluster_strata_has_note_and_intervals():
    result = run_study(
        simulate_survey(),
        splitter="holdout",
        metrics="brier",
        resampler=make_bootstrap(50),
        **DESIGN,
    )
    assert result.metrics.lower.notna().all()
    assert "single cluster" in result.notes.note.str.cat()


def test_delong_matches_proc_and_holm_matches_statsmodels():
    expected = json.loads((REFERENCE / "binary.json").read_text())
    names = ["p_smooth", "p_tied", "p_extreme"]
    result = heldout.evaluate(
        REFERENCE / "binary.csv", outcome="y", predictions=names, metrics=["auc", "brier"]
    )
    actual = result.metrics.query("metric == 'auc'").analytic_se
    np.testing.assert_allclose(actual, [0.02075774062342, 0.02413944753819, 0.02302524037452])
    pair = result.contrasts.iloc[0]
    assert abs(pair.estimate) / pair.analytic_se == pytest.approx(expected["delong_test"]["z"])
    assert pair.analytic_p == pytest.approx(expected["delong_test"]["p_value"])
    for _, rows in result.contrasts.groupby("metric"):
        np.testing.assert_allclose(rows.p_adjusted, multipletests(rows.p_value, method="holm")[1])


def test_summary_compares_learners_with_best():
    data = simulate_cohort(1000).assign(
        twin=lambda d: d.p.round(2), coin=np.linspace(0.2, 0.4, 1000)
    )
    result = heldout.evaluate(data, outcome="y", predictions=["coin", "p", "twin"], metrics="auc")
    assert "Worse: coin." in " ".join(repr(result).split())
    assert "from it, after Holm's adjustment: " in " ".join(repr(result).split())


@pytest.mark.parametrize(
    "splitter", [{"name": "kfold", "folds": 40}, {"name": "leave_group_out", "column": "site"}]
)
def test_fold_pooling_does_not_bias_constant_predictor(splitter):
    stump = {"name": "tree", "min_split": 10_000}
    actual = get_estimates(run_study(learners=[stump], splitter=splitter).metrics)["tree"]
    assert actual["auc"] == 0.5
    assert np.isnan(actual["calibration_slope"])
    assert np.isnan(
        run_study(
            outcome="sbp", learners=[stump], splitter=splitter, metrics="cor"
        ).metrics.estimate[0]
    )


def test_repeats_are_averaged_without_narrowing_intervals():
    settings = {
        "metrics": ["brier", "true_positives"],
        "resampler": make_bootstrap(300),
        "by": "site",
    }
    single_repeat, three_repeats = (
        run_study(splitter={"name": "kfold", "repeats": repeats}, **settings) for repeats in (1, 3)
    )
    by_repeat = three_repeats.predictions.eval("(observed - predicted) ** 2").groupby(
        three_repeats.predictions["repeat"]
    )
    assert by_repeat.mean().nunique() == 3
    assert three_repeats.metrics.estimate[0] == pytest.approx(by_repeat.mean().mean())
    assert three_repeats.metrics.n.tolist() == [400, 400]
    np.testing.assert_allclose(three_repeats.metrics.se, single_repeat.metrics.se, rtol=0.1)


def test_group_limit_is_checked_before_splitting():
    class UnreachableSplitter(heldout.Splitter):
        name, reads, column = "unreached", "groups", "person"

        def split(self, sample, rng):
            raise AssertionError

    with pytest.raises(heldout.DataError, match="400 subgroups; the limit is 200"):
        run_study(simulate_cohort().assign(person=np.arange(400)), splitter=UnreachableSplitter())


def test_leave_group_out_trains_on_remaining_groups():
    data, splitter = simulate_cohort(), {"name": "leave_group_out", "column": "site"}
    actual = run_study(data, predictors=["age"], splitter=splitter, metrics="auc").subgroups
    assert actual.group.tolist() == ["a", "b", "c"]
    site_rows = data[data.site == "b"]
    p = smf.logit("y ~ age", data[data.site != "b"]).fit(disp=False).predict(site_rows)
    assert actual.estimate[1] == pytest.approx(roc_auc_score(site_rows.y, p))
    with pytest.raises(heldout.DataError, match="more than one value of 'site'"):
        run_study(data.assign(person=np.arange(400) // 2), id="person", splitter=splitter)


@pytest.mark.parametrize(
    "date_format", [None, "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%d.%m.%Y"]
)
def test_temporal_splitter_tests_latest_rows_for_all_date_formats(date_format):
    days = pd.Series(pd.date_range("2020-01-01", periods=200).repeat(2)[::-1])
    data = simulate_cohort().assign(day=days.dt.strftime(date_format) if date_format else days)
    for options, rows in (({}, 120), ({"test_from": "2020-07-09"}, 20)):
        result = run_study(data, splitter={"name": "temporal", "column": "day"} | options)
        assert result.predictions.row.tolist() == list(range(rows))


def test_temporal_splitter_rejects_ambiguous_dates_and_keeps_ids_disjoint():
    splitter = {"name": "temporal", "column": "day"}
    with pytest.raises(heldout.DataError, match="day cannot be told from the month"):
        run_study(
            simulate_cohort().assign(day=["01/02/2020", "03/01/2020"] * 200), splitter=splitter
        )
    data = simulate_cohort().assign(day=np.arange(400) * 9, person=np.arange(400) % 390)
    result = run_study(data, id="person", splitter=splitter)
    assert result.predictions.row.tolist() == list(range(280, 390))
    assert result.flow.set_index("stage").rows["left out by the splitter"] == 10
    result = run_study(data, id="person", splitter=splitter | {"keep_returning": True})
    assert result.predictions.row.tolist() == list(range(280, 400))


def test_temporal_splitter_uses_date_format():
    months = pd.date_range("2018-01-01", periods=40, freq="MS").repeat(10)
    data = simulate_cohort().assign(day=months.strftime("%y-%m-%d"))
    splitter = {"name": "temporal", "column": "day"}
    with pytest.raises(heldout.DataError, match="`date_format`"):
        run_study(data, splitter=splitter)
    result = run_study(data, splitter=splitter | {"date_format": "%y-%m-%d"})
    assert result.predictions.row.tolist() == list(range(280, 400))


def test_temporal_rolling_origin_predicts_every_window():
    data = simulate_cohort().assign(day=pd.date_range("2020-01-01", periods=400))
    splitter = {"name": "rolling_origin", "column": "day"}
    result = run_study(data, splitter=splitter | {"test_from": ["2020-07-19", "2020-10-27"]})
    assert result.predictions.row.tolist() == list(range(200, 400))
    assert result.flow.set_index("stage").rows["fold 2 training"] == 300


def test_importance_matches_permutation_increase_in_squared_error():
    data = simulate_cohort(4000).assign(noise=np.random.default_rng(5).normal(size=4000))
    result = run_study(
        data, outcome="sbp", predictors=["age", "noise"], learners="linear", importance=True
    )
    age, noise = result.importance.itertuples()
    assert age.lower < 2 * np.polyfit(data.age, data.sbp, 1)[0] ** 2 * data.age.var() < age.upper
    assert abs(noise.estimate) < 0.3


def test_each_rolling_window_is_scored_separately():
    data = simulate_cohort().assign(day=np.arange(400))
    result = run_study(data, splitter={"name": "rolling_origin", "column": "day"}, metrics="brier")
    errors = (result.predictions.observed - result.predictions.predicted) ** 2
    assert set(result.subgroups.by) == {"day"}
    np.testing.assert_allclose(
        result.subgroups.estimate, errors.groupby(result.predictions.fold).mean()
    )
