import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

import heldout
from tests.simulations import effect_populations as simulation
from tests.support import make_bootstrap, read_real_data, run_study

pytestmark = pytest.mark.usefixtures("two_cross_fittings")

ESTIMATORS = ["standardization", "ipw", "aipw", "tmle"]
TILTS = {
    "all": np.ones_like,
    "exposed": lambda e: e,
    "unexposed": lambda e: 1 - e,
    "overlap": lambda e: e * (1 - e),
}


def draw_cohort(row_count, **process):
    return simulation.Process(**process).draw_cohort(row_count, np.random.default_rng(0))


def estimate_effects(data, **settings):
    defaults = {
        "predictors": ["exposed", "a", "b"],
        "learners": [{"name": "linear", "formula": "exposed * a + b"}],
        "metrics": "rmse",
        "exposure": "exposed",
        "estimands": "mean_difference",
    }
    return run_study(data, **defaults | settings)


def solve_stacked_equations(data, tilt):
    """Return Hajek's difference, and its se from the stacked equations' numerical sandwich."""
    x, a, y = np.c_[np.ones(len(data)), data.a, data.b], data.exposed.to_numpy(), data.y.to_numpy()
    is_known, y = ~np.isnan(y), np.nan_to_num(y)
    frames = [data, *(data.assign(exposed=1 * is_known)[a == k] for k in (0, 1))]
    models = [smf.logit("exposed ~ a + b", frame).fit(disp=False) for frame in frames]

    def evaluate_equations(parameters):
        e, *response = expit(parameters[:9].reshape(3, 3) @ x.T)
        scores = [a - e, *((a == k) * (is_known - response[k]) for k in (0, 1))]
        weights = [
            is_known * (a == k) * tilt(e) / p / response[k] for k, p in enumerate([1 - e, e])
        ]
        means = [w * (y - mean) for w, mean in zip(weights, parameters[9:], strict=True)]
        return np.vstack([*(x.T * score for score in scores), *means]), weights

    parameters = np.concatenate([*(model.params for model in models), [0, 0]])
    parameters[9:] = [np.average(y, weights=w) for w in evaluate_equations(parameters)[1]]
    terms = evaluate_equations(parameters)[0]
    jacobian = [
        (evaluate_equations(parameters + step)[0] - terms).sum(axis=1) / 1e-7
        for step in 1e-7 * np.eye(11)
    ]
    influence = np.linalg.solve(np.transpose(jacobian), terms)
    return parameters[10] - parameters[9], np.linalg.norm(influence[10] - influence[9])


@pytest.mark.parametrize("population", TILTS)
def test_ipw_matches_stacked_estimating_equations(population):
    data = draw_cohort(
        800,
        compute_logits=lambda d: [0.4 * d.a],
        compute_response_logit=lambda d: 1.5 - 0.4 * d.a - 0.3 * d.exposed,
    )
    (actual,) = estimate_effects(data, estimators="ipw", population=population).effects.itertuples()
    estimate, se = solve_stacked_equations(data, TILTS[population])
    assert (actual.population, actual.level) == (population, "1")
    assert actual.estimate == pytest.approx(estimate)
    assert actual.se == pytest.approx(se * (800 / 799) ** 0.5, rel=1e-4)


def test_ipw_matches_hernan_and_robins():
    squared = ["age", "smokeintensity", "smokeyrs", "wt71"]
    factors = ["sex", "race", "education", "exercise", "active"]
    formula = " + ".join([*(f"{name} + I({name}**2)" for name in squared), *factors])
    result = estimate_effects(
        read_real_data("nhefs").dropna(subset="wt82_71"),
        outcome="wt82_71",
        exposure="qsmk",
        predictors=["qsmk", *squared, *factors],
        categorical=factors,
        learners="linear",
        estimators="ipw",
        propensity_learner={"name": "logistic", "formula": formula},
    )
    assert result.effects.estimate[0] == pytest.approx(3.4405, abs=5e-5)


@pytest.mark.parametrize("population", TILTS)
def test_every_estimator_describes_the_population_despite_dropout(population):
    process = simulation.Process(
        compute_signal=lambda d: d.a + d.exposed * (2 + 2 * d.a),
        compute_response_logit=lambda d: 1.1 - 0.7 * d.a,
    )
    data = process.draw_cohort(4000, np.random.default_rng(0))
    result = estimate_effects(data, estimators=ESTIMATORS, population=population)
    expected = simulation.compute_true_effect(process, population, 1)
    np.testing.assert_allclose(result.effects.estimate, expected, atol=0.2)
    assert f"all 4,000 rows, including {data.y.isna().sum():,} with a missing outcome" in " ".join(
        repr(result).split()
    )


def test_refits_keep_rows_with_a_missing_outcome():
    data = draw_cohort(500, compute_response_logit=lambda d: 1 - d.a)
    result = estimate_effects(data, population="exposed", refit_resampler=make_bootstrap(60))
    model, exposed = smf.ols("y ~ exposed * a + b", data).fit(), data[data.exposed == 1]
    expected = (model.predict(exposed) - model.predict(exposed.assign(exposed=0))).mean()
    (actual,) = result.effects.itertuples()
    assert actual.estimate == pytest.approx(expected)
    assert (actual.lower + actual.upper) / 2 == pytest.approx(expected, abs=actual.se / 2)


def test_multiple_imputation_keeps_rows_that_lack_both_outcome_and_covariate():
    process = simulation.Process(
        compute_signal=lambda d: d.a + d.b + d.exposed * (2 + 2 * d.a),
        compute_response_logit=lambda d: 1.1 - 0.7 * d.a,
    )
    data = process.draw_cohort(2000, rng := np.random.default_rng(0))
    expected = estimate_effects(data).effects.estimate[0]
    data["b"] = data.b.mask(rng.random(2000) < expit(data.a - 1))
    result = estimate_effects(data, imputer={"name": "multiple", "imputations": 3})
    assert result.effects.estimate[0] == pytest.approx(expected, abs=0.07)
    assert len(result.effect_predictions) == 2000
    complete = estimate_effects(data)
    assert complete.effects.estimate[0] < expected - 0.3
    counts = data.b.count(), data.b.isna().sum()
    text = "describe the {:,} rows left after excluding {:,} (missing predictor)".format(*counts)
    assert text in " ".join(repr(complete).split())


def test_row_without_outcome_and_weight_is_excluded():
    data = draw_cohort(200).assign(weight=1.0 + np.arange(200) % 2)
    data.loc[:9, "y"] = data.loc[:3, "weight"] = np.nan
    assert estimate_effects(data, weights="weight").effect_predictions.row.tolist() == [
        *range(4, 200)
    ]


def test_poor_overlap_withholds_the_effect_and_leads_the_findings():
    data = draw_cohort(1500, compute_logits=lambda d: [-4 + 2.2 * d.a.clip(upper=1.5)])
    result = estimate_effects(data, estimators=ESTIMATORS)
    assert result.effects.estimate.isna().all()
    assert result.effects.note.str.startswith("withheld for poor overlap").all()
    first_finding = " ".join(repr(result).split("\n- ")[1].split())
    assert first_finding.startswith("The effect of exposed is withheld")
    assert "no comparable rows where exposed = 1." in first_finding
    assert '"exposed" (0.0% unrepresented)' in first_finding
    assert '"unexposed"' not in first_finding
    assert result.overlap.unrepresented_all.sum() == pytest.approx(result.effects.unrepresented[0])
    texts = result.plot("effects").findobj(lambda artist: hasattr(artist, "get_text"))
    assert "Withheld for poor overlap" in [text.get_text() for text in texts]
    result = estimate_effects(data, estimators="aipw", population="exposed")
    assert result.effects.lower.notna().all()
    assert "Overlap" not in repr(result)


def test_rare_exposure_without_confounding_keeps_its_effect():
    data = draw_cohort(1500, compute_logits=lambda d: [-4 + 0 * d.a])
    (actual,) = estimate_effects(data, estimators="ipw").effects.itertuples()
    assert actual.unrepresented < 0.01
    assert actual.lower < 0.5 < actual.upper


@pytest.mark.parametrize(("formula", "is_unbalanced"), [("a + b", False), ("b", True)])
def test_poor_balance_is_a_finding(formula, is_unbalanced):
    learner = {"name": "logistic", "formula": formula}
    result = estimate_effects(draw_cohort(600), estimators="ipw", propensity_learner=learner)
    assert ("still differ in a (0." in " ".join(repr(result).split())) == is_unbalanced


def test_row_table_reproduces_the_estimates():
    data = draw_cohort(400, compute_response_logit=lambda d: 2 - 0.3 * d.a)
    result = estimate_effects(data, estimators=["standardization", "ipw"], estimands="mean_exposed")
    rows = dict(list(result.effect_predictions.groupby("estimator")))
    propensities = smf.logit("exposed ~ a + b", data).fit(disp=False).predict()
    np.testing.assert_allclose(rows["ipw"].propensity, propensities, rtol=1e-6)
    exposed = rows["ipw"].query("exposure == '1' and weight > 0")
    expected = [
        rows["standardization"].predicted_exposed.mean(),
        np.average(data.y[exposed.row], weights=exposed.weight),
    ]
    np.testing.assert_allclose(result.effects.estimate, expected)


def test_third_party_estimand_uses_the_population():
    class Doubled(heldout.Estimand):
        name = "doubled"

        def value(self, unexposed, exposed):
            return 2 * (exposed - unexposed)

    estimands = ["mean_difference", Doubled()]
    result = estimate_effects(
        draw_cohort(300), estimators="ipw", population="overlap", estimands=estimands
    )
    difference, doubled = result.effects[["estimate", "se", "lower"]].to_numpy()
    np.testing.assert_allclose(doubled, 2 * difference)


def test_each_of_three_levels_is_compared_with_the_unexposed_one(tmp_path):
    data = draw_cohort(900, compute_logits=lambda d: [0.3 * d.a, -0.4 * d.b])
    data["y"] += 3 * (data.exposed == 1)  # not linear in the level
    result = estimate_effects(
        data,
        learners="linear",
        unexposed=2,
        by="high",
        estimators=["standardization", "ipw", "aipw"],
    )
    effects = result.effects.set_index(["estimator", "level"]).estimate
    model = smf.ols("y ~ C(exposed, Treatment(2)) + a + b", data).fit()
    np.testing.assert_allclose(effects["standardization"], model.params.iloc[1:3])
    propensities = smf.mnlogit("exposed ~ a + b", data).fit(disp=False).predict()
    means = [np.average(data.y, weights=(data.exposed == k) / propensities[:, k]) for k in range(3)]
    np.testing.assert_allclose(effects["ipw"], np.subtract(means[:2], means[2]), rtol=1e-6)
    np.testing.assert_allclose(effects["aipw"], [-1, 2.5], atol=0.25)
    for name in ("subgroup_effects", "effect_contrasts", "effect_predictions", "joined", "balance"):
        assert result.tables[name].level.unique().tolist() == ["0", "1"]
    for kind in ("effects", "overlap"):
        texts = result.plot(kind).findobj(lambda artist: hasattr(artist, "get_text"))
        assert any("exposed = 1 against 2" in text.get_text() for text in texts)
    result.save(tmp_path)
    pd.testing.assert_frame_equal(heldout.load(tmp_path).effect_contrasts, result.effect_contrasts)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"population": "treated"}, "`population` must be one of"),
        ({"population": "exposed", "exposure": None, "estimands": None}, "needs an `exposure`"),
        ({"unexposed": 5}, "unexposed=5 is not one of them"),
        ({"unexposed": 1, "exposed": 1}, "`exposed` must be 0"),
        ({"exposure": "a", "unexposed": 0}, "from 2 to 20 values"),
        ({"outcome": "partial"}, "missing in every row with exposed = 1"),
    ],
)
def test_invalid_settings_raise_error(settings, message):
    data = draw_cohort(100).assign(partial=lambda d: d.y.where(d.exposed == 0))
    with pytest.raises(heldout.HeldoutError, match=message):
        estimate_effects(data, **settings)


def test_widening_is_at_most_the_largest_possible_bias(monkeypatch):
    data = draw_cohort(600, compute_logits=lambda d: [0 * d.a]).assign(site="large")
    data.loc[data.index[data.exposed == 1][:12], "site"] = "exposed only"
    settings = {"predictors": ["exposed", "site"], "learners": "linear", "estimators": "ipw"}
    (actual,) = estimate_effects(data, **settings).effects.itertuples()
    for name in ("_BIAS_FACTOR", "_TAIL_FACTOR"):
        monkeypatch.setattr(f"heldout.analyses.effects.influence.{name}", 0)
    (unwidened,) = estimate_effects(data, **settings).effects.itertuples()
    assert 0 < actual.upper - unwidened.upper <= 12 / 600 * np.ptp(data.y)
