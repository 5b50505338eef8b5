"""Partial effects and a regression's contrasts."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import heldout
from heldout_plugins.analyses.partial_effects import analysis
from tests.plugins.analyses.support import (
    COMPETING,
    MULTICLASS,
    SURVIVAL,
    run_study,
    simulate_outcomes,
)

LIMITS = ["estimate", "lower", "upper"]
KINDS = {
    "binary": {},
    "linear": {"outcome": "sbp", "learners": "linear"},
    "poisson": {"outcome": "visits", "learners": "poisson"},
    "survival": SURVIVAL,
    "competing": COMPETING,
    "multiclass": MULTICLASS,
}


def run_effects(data, replicates=None, **settings):
    if replicates is None:
        settings |= {"optimism_resampler": None, "final_fit": True}
    metric = "rmse" if settings.get("outcome") in ("sbp", "visits") else "brier"
    return run_study(data, "partial_effects", replicates, metrics=metric, **settings)


@pytest.mark.parametrize("kind", KINDS)
def test_estimate_is_weighted_mean_of_predictions(kind):
    data = simulate_outcomes(200)
    result = run_effects(data, weights="weight", cluster="clinic", **KINDS[kind])
    (fit,) = result.fits.values()
    table = result.partial_effects
    age = table["number"].max()
    for name, value, text in ("site", "b", "b"), ("age", age, f"{age:g}"):
        prediction = fit.predict(data.assign(**{name: value}))
        values = prediction.mean
        if "horizon" in table:
            values = np.column_stack([prediction.cdf(3), prediction.cdf(6)])
        actual = table[(table["predictor"] == name) & (table["value"] == text)]["estimate"]
        np.testing.assert_allclose(actual, np.average(values, 0, data["weight"]), rtol=1e-9)
    assert table["estimate"].between(table["lower"], table["upper"], "neither").all()


@pytest.mark.parametrize("kind", ["multiclass", "competing"])
def test_delta_method_agrees_with_refits(kind, monkeypatch):
    data = simulate_outcomes(400)
    expected = run_effects(data, **KINDS[kind]).partial_effects
    monkeypatch.setattr(heldout.AnalysisContext, "linearize_model", lambda *_: None)
    actual = run_effects(data, 100, **KINDS[kind]).partial_effects
    ratios = (actual["upper"] - actual["lower"]) / (expected["upper"] - expected["lower"])
    assert ratios.median() == pytest.approx(1, abs=0.12)


def test_regression_asks_for_no_refits():
    (settings,) = run_effects(simulate_outcomes(), 3).study["partial_effects"]["learners"]
    assert settings["replicates"] == 0


def test_subset_of_rows_has_mean_of_whole_table(monkeypatch):
    data = simulate_outcomes(3000)
    actual = run_effects(data).partial_effects
    monkeypatch.setattr(analysis, "_MAX_ROW_COUNT", 3000)
    np.testing.assert_allclose(
        actual[LIMITS], run_effects(data).partial_effects[LIMITS], atol=0.005
    )


@pytest.mark.parametrize(
    ("kind", "measure"),
    [("binary", "odds_ratio"), ("linear", "difference"), ("poisson", "mean_ratio")],
)
def test_contrasts_scale_pooled_coefficients(kind, measure):
    data = simulate_outcomes(200)
    data.loc[::5, "age"] = np.nan
    result = run_effects(data, imputer={"name": "multiple", "imputations": 3}, **KINDS[kind])
    (fit,) = result.fits.values()
    expected = fit.coefficients.set_index("term").loc[
        ["exposed", "age", "site[b]", "site[c]"], LIMITS
    ]
    expected.loc["age"] *= np.ptp(data["age"].quantile([0.25, 0.75]))
    table = result.predictor_contrasts
    assert set(table["measure"]) == {measure}
    np.testing.assert_allclose(table[LIMITS], expected if kind == "linear" else np.exp(expected))


def test_single_imputation_takes_limits_from_refits():
    data = simulate_outcomes()
    data.loc[::5, "age"] = np.nan
    result = run_effects(data, 10, imputer="median")
    assert result.partial_effects["lower"].notna().all()
    assert result.predictor_contrasts["lower"].isna().all()
    assert result.predictor_contrasts["note"].str.contains("single imputation").all()


def test_collinear_predictors_have_no_effect_of_their_own():
    data = simulate_outcomes().assign(months=lambda d: 12 * d["age"])
    result = run_effects(data, predictors=["age", "months", "site"])
    for table in result.partial_effects, result.predictor_contrasts:
        is_collinear = table["predictor"] != "site"
        assert (table["estimate"].isna() == is_collinear).all()
        assert table["note"][is_collinear].str.startswith("not identifiable").all()


def test_values_that_some_rows_cannot_take_get_a_note():
    data = simulate_outcomes().assign(onset=lambda d: d["age"] - d["weight"])
    learner = {"name": "logistic", "formula": "log(age - onset) + site"}
    table = run_effects(data, learners=learner, predictors=["age", "onset", "site"]).partial_effects
    assert table.dropna(subset="estimate")["predictor"].unique().tolist() == ["site"]
    assert table["note"].str.contains("log(age - onset)", regex=False).sum() == 2


def test_wide_table_keeps_largest_effects_unless_others_are_named():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 26))).add_prefix("x")
    predictors = list(data)
    data["sbp"] = data[predictors[2:]].sum(axis=1) + 0.1 * rng.normal(size=300)
    settings = {"outcome": "sbp", "predictors": predictors, "learners": "linear"}
    assert (
        run_effects(data, **settings).partial_effects["predictor"].unique().tolist()
        == predictors[2:]
    )
    named = {"name": "partial_effects", "predictors": ["x0"]}
    assert set(run_study(data, named, 2, **settings).partial_effects["predictor"]) == {"x0"}
    with pytest.raises(heldout.SettingsError, match=r"\['x99'\]"):
        run_study(data, named | {"predictors": ["x99"]}, **settings)


def test_fixed_rule_has_curve_without_limits():
    rule = heldout.fixed_rule(lambda frame: expit((frame["age"] - 50) / 10), name="rule")
    table = run_effects(simulate_outcomes(), learners=rule, predictors="age").partial_effects
    np.testing.assert_allclose(table["estimate"], expit((table["number"] - 50) / 10))
    assert table["lower"].isna().all()
