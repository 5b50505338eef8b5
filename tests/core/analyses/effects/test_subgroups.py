import numpy as np
import pandas as pd
import pytest
import scipy
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.stats.multitest import multipletests

from tests.support import make_bootstrap, run_study, simulate_cohort

SETTINGS = {"outcome": "sbp", "exposure": "exposed", "estimands": "mean_difference"}


def test_subgroup_standardization_matches_regression_within_group():
    data = simulate_cohort(600)
    data["sbp"] += 10 * data.exposed * (data.site == "c")
    learner = {"name": "linear", "formula": "(exposed + age) * site"}
    result = run_study(
        data, learners=[learner], by="site", refit_resampler=make_bootstrap(200), **SETTINGS
    )
    assert list(result.subgroup_effects.columns) == ["by", "group", *result.effects.columns, "n"]
    assert result.subgroup_effects.group.tolist() == ["a", "b", "c"]
    for actual in result.subgroup_effects.itertuples():
        fit = smf.ols("sbp ~ exposed + age", data[data.site == actual.group]).fit(cov_type="HC0")
        assert actual.estimate == pytest.approx(fit.params["exposed"])
        assert actual.se == pytest.approx(fit.bse["exposed"], rel=0.15)
        assert (actual.lower, actual.upper) == (actual.percentile_lower, actual.percentile_upper)


def test_subgroups_leave_overall_effects_unchanged_and_average_to_them():
    data = simulate_cohort().assign(weight=1 + np.arange(400) % 3)
    settings = SETTINGS | {
        "learners": "linear",
        "weights": "weight",
        "estimators": ["standardization", "aipw"],
        "refit_resampler": make_bootstrap(20),
    }
    result = run_study(data, by="site", **settings)
    pd.testing.assert_frame_equal(result.effects, run_study(data, **settings).effects)
    by_group = result.subgroup_effects.query("estimator == 'aipw'").estimate
    average = np.average(by_group, weights=data.groupby("site").weight.sum())
    assert average == pytest.approx(result.effects.estimate[1])


def test_interval_covers_effect_of_group_that_model_omits():
    data = simulate_cohort(800).assign(sex=np.arange(800) % 2)
    data["sbp"] += 10 * data.exposed * data.sex
    result = run_study(
        data, learners="linear", by="sex", refit_resampler=make_bootstrap(40), **SETTINGS
    )
    actual = result.subgroup_effects.iloc[1]
    assert actual.percentile_upper < 8 * 0.7 + 10 < actual.upper


def test_group_with_one_exposure_level_gives_nan_with_reason():
    data = simulate_cohort()
    data.loc[data.site == "a", "exposed"] = 0
    data.loc[data.site == "b", "exposed"] = 1
    estimators = ["standardization", "aipw", "tmle"]
    result = run_study(data, learners="linear", by="site", estimators=estimators, **SETTINGS)
    table = result.subgroup_effects.set_index("group")
    assert table.estimate.notna().tolist() == [False] * 6 + [True] * 3
    assert set(table.note["a"]) == {"the group has no exposed rows"}
    assert set(table.note["b"]) == {"the group has no unexposed rows"}


@pytest.mark.usefixtures("two_cross_fittings")
@pytest.mark.parametrize("value", [0, 1])
def test_group_with_constant_outcome_has_no_effect_and_no_contrast(value):
    data = simulate_cohort().assign(ward=1 * (np.arange(400) < 30))
    data.loc[data.ward == 1, "y"] = value
    estimators = ["standardization", "ipw", "aipw", "tmle"]
    result = run_study(data, exposure="exposed", estimators=estimators, by="ward")
    for table in (result.subgroup_effects.query("group == '1'"), result.effect_contrasts):
        assert table[["estimate", "lower", "upper"]].isna().all(axis=None)
        assert set(table.note) == {"the outcome does not vary in the group"}


@pytest.mark.usefixtures("two_cross_fittings")
def test_limits_of_small_group_are_within_the_range_of_risks():
    data = simulate_cohort().assign(ward=1 * (np.arange(400) < 3))
    data.loc[:2, ["exposed", "y", "age"]] = [[0, 0, 50], [0, 0, 50], [1, 1, 50]]
    result = run_study(data, exposure="exposed", estimators=["ipw", "tmle"], by="ward")
    rows = result.subgroup_effects.query("group == '1'").set_index("estimand")
    assert rows.loc["mean_unexposed", "lower"].tolist() == [0, 0]
    assert rows.loc["risk_difference", "upper"].tolist() == [1, 1]
    assert rows.loc["risk_difference", "lower"].between(-1, 0).all()


def test_by_column_of_test_table_only_gives_note():
    test = simulate_cohort(seed=1).assign(ward=np.arange(400) % 2)
    result = run_study(test=test, exposure="exposed", by="ward")
    assert result.subgroup_effects.empty
    assert "`data` has no column 'ward'" in " ".join(result.notes.note)


@pytest.mark.parametrize("estimand", ["risk_difference", "risk_ratio"])
def test_contrast_matches_interaction_of_regression_with_clustered_errors(estimand):
    data = simulate_cohort(900).assign(sex=1 * (np.arange(900) % 3 == 0), ward=np.arange(900) // 9)
    result = run_study(
        data,
        exposure="exposed",
        adjust=[],
        by="sex",
        cluster="ward",
        estimators="ipw",
        estimands=["mean_exposed", estimand],
    )
    is_ratio = estimand == "risk_ratio"
    family = sm.families.Poisson() if is_ratio else sm.families.Gaussian()
    model = smf.glm("y ~ exposed * sex", data, family=family)
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": data.ward, "use_correction": False})
    (actual,) = result.effect_contrasts.itertuples()
    estimate, se = actual.estimate, actual.se
    assert (actual.group, actual.reference) == ("1", "0")
    assert actual.contrast == ("ratio" if is_ratio else "difference")
    values = [np.log(estimate), se / estimate] if is_ratio else [estimate, se]
    assert values == pytest.approx([fit.params.iloc[-1], fit.bse.iloc[-1] / 0.99**0.5], rel=1e-5)
    assert actual.p_value == pytest.approx(2 * scipy.stats.t.sf(abs(values[0]) / values[1], 99))


@pytest.mark.usefixtures("two_cross_fittings")
def test_contrast_of_model_without_interaction_spans_that_of_aipw():
    data = simulate_cohort(600)
    data["sbp"] += 10 * data.exposed * (data.site == "c")
    result = run_study(
        data[data.site != "b"],
        learners="linear",
        by="site",
        estimators=["standardization", "aipw"],
        refit_resampler=make_bootstrap(20),
        **SETTINGS,
    )
    plug_in, aipw = result.effect_contrasts.itertuples()
    assert (plug_in.estimate, plug_in.p_value) == (0, 1)
    assert (plug_in.lower, plug_in.upper) == (min(aipw.lower, 0), max(aipw.upper, 0))
    assert aipw.lower < (10 if aipw.group == "c" else -10) < aipw.upper
    assert aipw.p_value < 0.001
    assert "span those of aipw" in plug_in.note


def test_contrasts_have_holm_adjustment_over_the_groups_of_one_column(tmp_path):
    data = simulate_cohort().assign(parity=lambda rows: rows.index % 2)
    result = run_study(data, exposure="exposed", estimators="ipw", by=["site", "parity"])
    families = result.effect_contrasts.groupby(["by", "estimand"])
    assert set(families.size()) == {1, 2}
    for _, rows in families:
        np.testing.assert_allclose(rows.p_adjusted, multipletests(rows.p_value, method="holm")[1])
    result.to_html(path := tmp_path / "report.html")
    assert "adjustment for the number of groups" in path.read_text(encoding="utf-8")
