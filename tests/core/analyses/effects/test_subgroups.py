import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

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


def test_group_without_events_has_no_narrow_interval():
    data = simulate_cohort().assign(ward=np.arange(400) < 30)
    data.loc[data.ward, "y"] = 0
    result = run_study(
        data, exposure="exposed", estimators=["aipw", "tmle"], estimands="mean_exposed", by="ward"
    )
    assert not (result.subgroup_effects.upper[2:] < 0.1).any()


def test_by_column_of_test_table_only_gives_note():
    test = simulate_cohort(seed=1).assign(ward=np.arange(400) % 2)
    result = run_study(test=test, exposure="exposed", by="ward")
    assert result.subgroup_effects.empty
    assert "`data` has no column 'ward'" in " ".join(result.notes.note)
