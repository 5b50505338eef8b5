"""offset() and strata(), from the formula through to analyses and saved fits."""

import numpy as np
import pytest
import scipy
import statsmodels.api as sm

import heldout
from tests.core.fitted.test_coefficients import evaluate_rows
from tests.plugins.regression_data import PREDICTORS, ROLES, simulate_cohort

DATA = simulate_cohort(240).assign(
    count=lambda data: np.random.default_rng(0).poisson(np.exp(1 + data["a"] / 2 + data["b"]))
)
ALL_ROLES = ROLES | {"poisson": {"outcome": "count"}}
STRATIFIED = "a + noise + offset(b) + strata(site)"
COMPETING = {"outcome": "status", "event": 1}
MULTIPLE = {"name": "multiple", "imputations": 3}


def fit_formula(name, formula, data=DATA, options=None, **roles):
    learner = {"name": name, "formula": formula} | (options or {})
    roles = ALL_ROLES.get(name, ROLES["linear"]) | {"predictors": PREDICTORS} | roles
    return heldout.fit(learner, data, n_jobs=1, **roles)


def predict_means(fit, data=DATA):
    return fit.predict(data, uncertainty="conditional").mean


def run_analyses(name, formula, analyses, **settings):
    settings |= {"learners": {"name": name, "formula": formula}, "analyses": analyses}
    study = heldout.Assessment(predictors=PREDICTORS, resampler=None, **ALL_ROLES[name] | settings)
    result = study.run(DATA, n_jobs=1)
    assert result.failures.empty
    return result


@pytest.mark.parametrize(
    ("name", "family"),
    [("logistic", "Binomial"), ("linear", "Gaussian"), ("poisson", "Poisson")],
)
def test_offsets_match_statsmodels(name, family):
    fit = fit_formula(name, "a + offset(b) + offset(3 + noise^2 / 10)")
    y, offset = DATA[ALL_ROLES[name]["outcome"]], DATA["b"] + 3 + DATA["noise"] ** 2 / 10
    family = getattr(sm.families, family)()
    expected = sm.GLM(y, sm.add_constant(DATA[["a"]]), family, offset=offset).fit(tol=1e-12)
    table = fit.coefficients
    np.testing.assert_allclose(table["estimate"], [*expected.params, 1, 1], 1e-6)
    assert table["se"].isna().tolist() == table["note"].str.contains("offset").tolist()
    np.testing.assert_allclose(predict_means(fit), expected.fittedvalues, 1e-6)
    limits = fit.predict_table(DATA, interval=0.95)
    assert (limits["lower"] < expected.fittedvalues).all()
    assert (limits["upper"] > expected.fittedvalues).all()


def test_stratified_cox_matches_statsmodels():
    table = fit_formula("cox", STRATIFIED).coefficients
    settings = {"strata": DATA["site"].to_numpy(), "offset": DATA["b"].to_numpy(), "ties": "efron"}
    expected = sm.PHReg(DATA["time"], DATA[["a", "noise"]], DATA["died"], **settings).fit()
    np.testing.assert_allclose(table["estimate"], [*expected.params, 1], 1e-6)
    np.testing.assert_allclose(table["se"][:2], expected.bse, 1e-6)


@pytest.mark.parametrize("roles", [{}, COMPETING, {"weights": "weight"}])
def test_strata_with_their_own_slopes_equal_separate_fits(roles):
    fit = fit_formula("cox", "a:C(site) + strata(site)", **roles)
    rows = DATA[DATA["site"] == "y"]
    separate = fit_formula("cox", "a", rows, **roles)
    np.testing.assert_allclose(predict_means(fit, rows), predict_means(separate, rows), 1e-6)
    if "weights" not in roles:
        actual, expected = (f.predict_table(rows, interval=0.95) for f in (fit, separate))
        np.testing.assert_allclose(actual["upper"], expected["upper"], 1e-5)


@pytest.mark.parametrize(
    ("name", "formula", "roles", "output"),
    [
        ("poisson", "a + offset(b / 2)", {}, "mean"),
        ("cox", STRATIFIED, {}, "risk(5)"),
        ("cox", "a + strata(site, b > 0)", COMPETING, "risk(5)"),
        ("cox", "strata(site)", {}, "risk(5)"),
    ],
)
def test_printed_equation_gives_the_saved_predictions(name, formula, roles, output, tmp_path):
    fit = fit_formula(name, formula, **roles)
    fit.save(tmp_path / "fit.heldout")
    expected = predict_means(heldout.load_fit(tmp_path / "fit.heldout"), DATA[:8])
    (text,) = fit.equations.values()
    np.testing.assert_allclose(evaluate_rows(text, DATA[:8], output), expected, 1e-4)
    np.testing.assert_allclose(
        predict_means(fit, DATA[:8]), expected, atol=0.04
    )  # pooled baselines


def test_coefficients_with_an_offset_define_the_same_fit():
    fit = fit_formula("logistic", "a + offset(b / 2)")
    coefficients = fit.coefficients.set_index("term")["estimate"].to_dict()
    defined = heldout.define_fit(coefficients, outcome="event", outcome_kind="binary")
    np.testing.assert_allclose(predict_means(defined), predict_means(fit))


def test_shrinkage_leaves_the_offset_and_estimates_the_intercept():
    full = fit_formula("logistic", "a + offset(b)").coefficients["estimate"]
    fit = fit_formula("logistic", "a + offset(b)", options={"shrinkage": 0.5})
    np.testing.assert_allclose(fit.coefficients["estimate"][1:], [full[1] / 2, 1], 1e-6)
    assert predict_means(fit).mean() == pytest.approx(DATA["event"].mean())


@pytest.mark.parametrize("name", ["linear", "cox"])
@pytest.mark.parametrize("imputer", [None, MULTIPLE])
def test_unit_shrinkage_reproduces_the_full_model(name, imputer):
    data = DATA.assign(
        b=DATA["b"].mask(DATA.index % 9 == 0), site=DATA["site"].mask(DATA["a"] > 1.8)
    )
    formula = STRATIFIED if name == "cox" else "a + offset(b)"
    full = fit_formula(name, formula, data, imputer=imputer)
    shrunken = fit_formula(name, formula, data, {"shrinkage": 1}, imputer=imputer)
    np.testing.assert_allclose(
        shrunken.coefficients["estimate"], full.coefficients["estimate"], atol=1e-3
    )
    np.testing.assert_allclose(predict_means(shrunken), predict_means(full), atol=5e-3)
    assert np.isfinite(full.predict_table(data, interval=0.95)["upper"][data["b"] > 0]).any()


def test_selection_and_bootstrap_shrinkage_keep_strata_and_offset():
    options = {"selection": "backward", "shrinkage": "bootstrap"}
    table = fit_formula("cox", STRATIFIED, options=options).coefficients
    slope = fit_formula("cox", "a + offset(b) + strata(site)").coefficients["estimate"][0]
    assert 0.9 < table["shrinkage"][0] <= 1
    np.testing.assert_allclose(table["estimate"], [slope * table["shrinkage"][0], 0, 1], 1e-6)


def test_term_that_is_constant_within_strata_has_no_estimate():
    table = fit_formula("cox", "a + site + strata(site)").coefficients.set_index("term")
    expected = fit_formula("cox", "a + strata(site)").coefficients
    assert table["estimate"].drop("a").isna().all()
    assert table.loc["a", "se"] == pytest.approx(expected["se"][0])


def test_stratum_without_training_rows_gets_the_mean_risk():
    training = DATA[(DATA["site"] != "z") | (DATA["b"] <= 0)]
    fit = fit_formula("cox", "a + strata(site, b > 0)", training)
    risks = predict_means(fit, training.assign(a=0.3))
    actual = predict_means(fit, DATA[:1].assign(a=0.3, site="z", b=1.0))
    assert actual[0] == pytest.approx(risks.mean())


def test_sparse_stratum_is_noted_and_alone_lacks_limits():
    is_sparse = (DATA["site"] == "z").to_numpy()
    fit = fit_formula("cox", STRATIFIED, DATA.assign(died=DATA["died"] * ~is_sparse))
    assert "no event by time 5, so its predicted risk then is 0: 'z'" in str(fit.notes)
    np.testing.assert_array_equal(fit.predict_table(DATA, interval=0.95)["upper"].isna(), is_sparse)


def test_analyses_of_a_stratified_model():
    analyses = ["partial_effects", "term_tests", "nomogram", "selection"]
    resampler = {"name": "bootstrap", "replicates": 5}
    result = run_analyses("cox", STRATIFIED, analyses, optimism_resampler=resampler)
    assert set(result.term_tests["predictor"]) == {"a", "noise", "(global)"}
    assert set(result.predictor_contrasts["predictor"]) == {"a", "noise"}
    assert result.model_size["parameters"].tolist() == [2]
    assert result.model_size["slope"][0] == pytest.approx(1, abs=0.15)
    assert "each level of site has a baseline" in result.nomogram["note"][0]
    curve = result.partial_effects.query("predictor == 'site'")
    expected = [predict_means(result.fits["cox"], DATA.assign(site=site)).mean() for site in "xyz"]
    np.testing.assert_allclose(curve["estimate"], expected)
    assert (curve["lower"] < curve["estimate"]).all()


def test_nomogram_gives_points_for_an_offset():
    result = run_analyses("logistic", "a + offset(b)", ["nomogram"], final_fit=True)
    totals, points = result.nomogram_totals, 0
    for name, rows in result.nomogram.groupby("predictor"):
        points += np.interp(DATA[name][0], rows["number"], rows["points"])
    log_odds = np.interp(points, totals["points"], scipy.special.logit(totals["estimate"]))
    assert scipy.special.expit(log_odds) == pytest.approx(predict_means(result.fits["logistic"])[0])


@pytest.mark.parametrize(
    ("name", "formula", "roles", "message"),
    [
        ("elastic_net", "a + offset(b)", {}, "cannot apply offset"),
        ("elastic_net", "a + strata(site)", ROLES["cox"], "cannot apply strata"),
        ("logistic", "a + strata(site)", {}, "cannot apply strata"),
        (
            "logistic",
            "offset(b)",
            {"outcome": "status", "outcome_kind": "multiclass"},
            "multiclass",
        ),
        ("logistic", "offset(b)", {"outcome": "status", "outcome_kind": "ordinal"}, "is ordinal"),
        ("linear", "a * offset(b)", {}, "term of its own"),
        ("linear", "I(2 * offset(b))", {}, "term of its own"),
        ("linear", "a - offset(b)", {}, "removes a term"),
        ("linear", "a + offset(site)", {}, "arithmetic to text"),
        ("linear", "a + offset(log(b))", {}, "is not finite"),
        ("cox", "a * strata(site)", {}, "a slope in each stratum"),
        ("cox", "a + strata(site, sep='.')", {}, "no options"),
    ],
)
def test_term_that_cannot_be_applied_is_refused(name, formula, roles, message):
    with pytest.raises(heldout.HeldoutError, match=message):
        fit_formula(name, formula, **roles)
