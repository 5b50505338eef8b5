import attrs
import numpy as np
import pandas as pd
import pytest

import heldout
from tests.support import read_real_data


def simulate_growth(n, seed=0):
    """Simulate a skewed outcome that changes fastest at low ages, where most rows are."""
    rng = np.random.default_rng(seed)
    age = rng.uniform(size=n) ** 2 * 20
    shape = np.full(n, 0.4), np.full(n, 0.85)
    truth = heldout.Shash(17 - 4 * np.exp(-3 * age) + 0.01 * age**2, 1 + age / 15, *shape)
    return pd.DataFrame({"age": age, "y": truth.at(rng.normal(size=n))}), truth


def test_shash_approximates_true_log_score_from_untransformed_age():
    (train, _), (test, truth) = simulate_growth(4000), simulate_growth(4000, seed=1)
    y = test.y.to_numpy()
    shash, gaussian = (
        heldout.fit(name, train, outcome="y", predictors="age").predict(test).log_density(y).mean()
        for name in ("shash", "gaussian")
    )
    assert gaussian + 0.01 < truth.log_density(y).mean() - 0.01 < shash


@pytest.mark.parametrize("learner", ["gaussian", "shash"])
@pytest.mark.parametrize(("transform", "offset"), [("identity", 3), (None, 0)])
def test_z_scores_are_invariant_to_units(learner, transform, offset):
    data, _ = simulate_growth(500)
    learner = {"name": learner, "transform": transform}
    rescaled = data.assign(y=data.y * 1e-5 + offset, age=data.age * 365 + 1e4)
    original_z, rescaled_z = (
        heldout.fit(learner, frame, outcome="y", predictors="age")
        .predict(frame)
        .z(frame.y.to_numpy())
        for frame in (data, rescaled)
    )
    np.testing.assert_allclose(original_z, rescaled_z, atol=1e-5)


def test_linear_trend_is_recovered_and_high_cardinality_factor_is_shrunk():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.lognormal(size=300), "site": (np.arange(300) % 60).astype(str)})
    data["y"] = 2 * data.x + rng.normal(size=300)

    def compute_error_sd(**options):
        roles = {"outcome": "y", "predictors": ["x", "site"], "categorical": "site"}
        model = heldout.fit({"name": "gaussian"} | options, data, **roles)
        return np.std(model.predict(data).mean - 2 * data.x)

    assert compute_error_sd() < 0.2 < 0.35 < compute_error_sd(shrink=[])
    with pytest.raises(heldout.SettingsError, match="'z' is not among"):
        compute_error_sd(sd=["z"])


@pytest.mark.parametrize("learner", ["gaussian", "shash"])
def test_total_uncertainty_matches_monte_carlo_over_coefficients(learner):
    data, _ = simulate_growth(80)
    fit = heldout.fit(learner, data, outcome="y", predictors="age")
    fitted, new = fit.fitted["y"], pd.DataFrame({"age": [0.1, 5, 19]})
    model, x = fitted.model.model, fitted.schema.encode_features(new)
    y = fit.predict(new, "conditional").quantile(0.95)
    draws = np.random.default_rng(0).multivariate_normal(model.coefficients, model.covariance, 2000)
    expected = np.mean(
        [attrs.evolve(model, coefficients=b).predict(x).cdf(y) for b in draws], axis=0
    )
    assert expected.mean() < 0.944
    np.testing.assert_allclose(fit.predict(new).cdf(y), expected, atol=0.004)


def compute_test_log_score(learner, data, **roles):
    test = data.index % 3 == 2
    fit = heldout.fit(learner, data[~test], **roles)
    return heldout.assess(fit, data[test], uncertainty="conditional").overall.mean_log_score.mean()


def test_shash_log_score_on_dutch_growth_data():
    assert (
        compute_test_log_score("shash", read_real_data("dbbmi"), outcome="bmi", predictors="age")
        >= -2.012
    )


def test_gaussian_log_score_on_twenty_brain_measures():
    data = read_real_data("fcon1000")
    roles = {"outcome": list(data.columns[3:23]), "predictors": ["age", "sex", "site"]}
    assert compute_test_log_score("gaussian", data, **roles) >= 0.370


@pytest.mark.parametrize("levels", [["F", "M"], [0, 1]])
def test_default_interaction_recovers_crossing_curves(levels):
    rng = np.random.default_rng(0)
    age, group = rng.uniform(-1, 1, 1000), rng.integers(2, size=1000)
    expected = np.where(group, np.sin(3 * age), -age)
    data = pd.DataFrame({"age": age, "sex": np.take(levels, group)})
    data["y"] = expected + rng.normal(0, 0.5, 1000)

    def compute_rmse(**options):
        learner = {"name": "gaussian"} | options
        fit = heldout.fit(learner, data, outcome="y", predictors=["age", "sex"])
        return np.std(fit.predict(data).mean - expected)

    assert compute_rmse() == compute_rmse(interactions=[["sex", "age"]]) < 0.08
    assert compute_rmse(interactions=[]) > 0.4
    with pytest.raises(heldout.SettingsError, match="pair a number with a factor"):
        compute_rmse(interactions=[["age", "age"]])


def test_blood_pressure_curves_cross_and_additive_model_is_flagged():
    data = read_real_data("nhanes_2017_2018")
    roles = {"outcome": "sbp_mmhg", "predictors": ["age_yr", "gender"]}
    grid = pd.DataFrame({"age_yr": [30, 30, 75, 75], "gender": ["F", "M", "M", "F"]})
    medians = heldout.fit("shash", data, **roles).predict(grid).point
    assert (medians[1::2] - medians[::2] > 4).all()
    for interactions, is_flagged in (([], True), (None, False)):
        fit = heldout.fit({"name": "shash", "interactions": interactions}, data[::2], **roles)
        findings = heldout.assess(fit, data[1::2], by="gender").findings
        significant = findings.loc[findings["kind"] == "miscalibration", "finding"]
        assert significant.str.contains("age_yr .* and gender is").any() == is_flagged


@pytest.mark.parametrize(
    ("zero_proportion", "transform"), [(0.2, "identity"), (0.5, "identity"), (0.99, None)]
)
def test_shash_rejects_point_mass(zero_proportion, transform):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"age": rng.uniform(20, 80, 600)})
    data["y"] = rng.gamma(2, 5, 600) * (rng.random(600) > zero_proportion)
    with pytest.raises(heldout.HeldoutError, match="of its values are 0"):
        heldout.fit({"name": "shash", "transform": transform}, data, outcome="y", predictors="age")


def test_fifth_ventricle_is_listed_in_failures():
    roles = {"outcome": ["5th-Ventricle", "CSF"], "predictors": ["age", "sex", "site"]}
    with pytest.warns(heldout.PluginWarning, match="99% of its values are 0"):
        fit = heldout.fit("shash", read_real_data("fcon1000"), n_jobs=1, **roles)
    assert list(fit.fitted) == ["CSF"]
    assert "5th-Ventricle" in str(fit.failures[0])


def test_mean_with_more_terms_than_distinct_rows_is_fitted():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(4, 7)), columns=[*"abcdefy"]).iloc[[0, 1, 2, 3] * 3]
    fit = heldout.fit(
        "gaussian", data, outcome="y", predictors=[*"abcdef"], outcome_kind="continuous"
    )
    np.testing.assert_allclose(fit.predict(data).point, data.y, atol=0.01)


def test_small_table_has_enough_knots_for_a_sharp_curve():
    def simulate_impact(row_count, seed):
        rng = np.random.default_rng(seed)
        time = rng.uniform(0, 60, row_count)
        mean = 40 * np.exp(-(((time - 31) / 4) ** 2)) - 120 * np.exp(-(((time - 21) / 4.5) ** 2))
        return pd.DataFrame({"time": time, "y": rng.normal(mean, 15)}), mean

    (data, _), (new, expected) = simulate_impact(100, 0), simulate_impact(500, 1)
    fit = heldout.fit("gaussian", data, outcome="y", predictors="time")
    assert np.std(fit.predict(new).mean - expected) < 9
