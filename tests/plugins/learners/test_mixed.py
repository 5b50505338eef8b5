import numpy as np
import pandas as pd
import pytest
import scipy
import statsmodels.api as sm

import heldout
from heldout_plugins.learners.mixed.learner import MixedRegression
from tests.core.fitted.test_coefficients import evaluate_rows
from tests.support import make_sample

MIXED = {"name": "mixed", "group": "site"}


def simulate_sites(site_count=12, size=20, seed=0):
    """The sites' intercepts have an sd of 1.5. `urban` is constant within a site."""
    rng, site = np.random.default_rng(seed), np.arange(site_count).repeat(size)
    a, effects = rng.normal(size=len(site)), rng.normal(0, 1.5, site_count)[site]
    return pd.DataFrame(
        {
            "site": site + 1,
            "region": site // 2,
            "a": a,
            "b": rng.normal(size=len(site)),
            "urban": site % 2,
            "value": a + effects + rng.normal(size=len(site)),
            "event": 1 * (a + effects - 1 > rng.logistic(size=len(site))),
        }
    )


DATA = simulate_sites()
UNBALANCED = DATA[DATA.index % 20 < 7 + DATA["site"]]


def fit_mixed(outcome, data=DATA, formula=None, **roles):
    roles = {"outcome": outcome, "predictors": ["a", "urban"]} | roles
    return heldout.fit(MIXED | {"formula": formula}, data, n_jobs=1, **roles)


def predict_conditional(fit, data):
    return fit.predict(data, uncertainty="conditional")


def run_study(data=DATA, test=None, **settings):
    settings = {"outcome": "value", "predictors": ["a", "b"], "resampler": None} | settings
    result = heldout.Assessment(**settings).run(data, test=test, n_jobs=1)
    assert result.failures.empty
    return result


def test_linear_fit_matches_statsmodels():
    data = UNBALANCED
    fit = fit_mixed("value", data, "a + urban + offset(b)", predictors=["a", "b", "urban"])
    design = sm.add_constant(data[["a", "urban"]])
    expected = sm.MixedLM(data["value"] - data["b"], design, data["site"]).fit(gtol=1e-8)
    sds = np.sqrt([expected.cov_re.iloc[0, 0], expected.scale])
    np.testing.assert_allclose(fit.coefficients["estimate"], [*expected.fe_params, 1, *sds], 1e-5)
    np.testing.assert_allclose(
        predict_conditional(fit, data).mean, expected.fittedvalues + data["b"], atol=1e-5
    )
    new = predict_conditional(fit, data.assign(site=99))
    np.testing.assert_allclose(new.mean, design @ expected.fe_params + data["b"], atol=1e-5)
    np.testing.assert_allclose(new.sigma, np.hypot(*sds), 1e-5)


def test_term_of_the_groups_has_the_t_test_of_their_means():
    row = fit_mixed("value", predictors=["urban"]).coefficients.iloc[1]
    means = DATA.groupby("site")["value"].mean()
    assert row["p_value"] == pytest.approx(
        scipy.stats.ttest_ind(means[::2], means[1::2]).pvalue, 1e-5
    )


def test_logistic_fit_maximizes_the_integrated_likelihood():
    fit, z = fit_mixed("event", predictors=["a"]), np.linspace(-7, 7, 281)
    weights, signs = scipy.stats.norm.pdf(z) * (z[1] - z[0]), 2 * DATA["event"].to_numpy() - 1

    def compute_predictors(parameters):
        return parameters[0] + parameters[1] * DATA[["a"]].to_numpy() + parameters[2] * z

    def compute_loss(parameters):
        logs = scipy.special.log_expit(signs[:, None] * compute_predictors(parameters))
        return -np.log(np.exp(logs.reshape(12, 20, -1).sum(axis=1)) @ weights).sum()

    expected = scipy.optimize.minimize(compute_loss, np.ones(3), jac="3-point").x
    np.testing.assert_allclose(fit.coefficients["estimate"], expected, 1e-5)
    errors = np.sqrt(np.linalg.inv(sm.tools.numdiff.approx_hess(expected, compute_loss)).diagonal())
    np.testing.assert_allclose(fit.coefficients["se"][:2], errors[:2], 1e-4)
    risks = scipy.special.expit(compute_predictors(expected)) @ weights
    np.testing.assert_allclose(predict_conditional(fit, DATA.assign(site=99)).mean, risks, 1e-4)


@pytest.mark.parametrize(("outcome", "name"), [("value", "linear"), ("event", "logistic")])
def test_identical_groups_give_the_ordinary_regression(outcome, name):
    data = pd.concat(
        [DATA[:40].assign(site=site, a=DATA["a"][:40] + site / 1e6) for site in range(4)]
    )
    fit = fit_mixed(outcome, data, predictors=["a"])
    expected = heldout.fit(name, data, outcome=outcome, predictors=["a"]).coefficients
    np.testing.assert_allclose(
        fit.coefficients[["estimate", "se"]][:2], expected[["estimate", "se"]], 1e-5
    )
    assert "variance between the groups of 'site' is 0" in str(fit.notes)


@pytest.mark.parametrize("outcome", ["value", "event"])
def test_each_copy_of_a_resampled_cluster_is_a_group(outcome):
    sample = make_sample(DATA, outcome, ["a", "site"], cluster="site", categorical=["site"])
    model = heldout.train(
        MixedRegression(group="site"), sample.resample(1.0 + (DATA["site"] < 5).to_numpy()), 1
    )
    copies = DATA[DATA["site"] < 5]
    sample = make_sample(
        pd.concat([DATA, copies.assign(site=-copies["site"])]),
        outcome,
        ["a", "site"],
        categorical=["site"],
    )
    expected = heldout.train(MixedRegression(group="site"), sample, 1).build_equation()
    np.testing.assert_allclose(model.build_equation().se, expected.se, 1e-5)
    assert model.build_equation().parameters == pytest.approx(expected.parameters, 1e-5)


def test_other_clusters_give_robust_errors_or_none():
    roles = {"predictors": ["urban"], "outcome": "value", "cluster": "region"}
    expected = heldout.fit("linear", DATA, **roles).coefficients  # the design is balanced
    columns = ["estimate", "se", "p_value"]
    np.testing.assert_allclose(
        fit_mixed(**roles).coefficients[columns][:2], expected[columns], 1e-6
    )
    crossed = fit_mixed(data=DATA.assign(region=DATA.index % 7), **roles).coefficients
    assert crossed["se"].isna().all()
    assert "cross the groups" in crossed["note"][0]


@pytest.mark.parametrize("settings", [{}, {"cluster": "site"}, {"predictors": ["a", "b", "site"]}])
def test_left_out_site_is_predicted_as_a_new_group(settings):
    splitter = {"name": "leave_group_out", "column": "site"}
    result = run_study(learners=MIXED, splitter=splitter, **settings)
    fit, rows = fit_mixed("value", DATA[20:], predictors=["a", "b"]), DATA[:20]
    expected = predict_conditional(fit, rows)
    table = result.predictions.sort_values("row")
    np.testing.assert_allclose(table["mean"][:20], expected.mean, 1e-6)
    assert 0.8 < result.metrics.set_index("metric").loc["var_z", "estimate"] < 1.5


@pytest.mark.parametrize("imputer", [None, "median", {"name": "multiple", "imputations": 2}])
def test_other_learners_are_not_given_the_group(imputer):
    data, new = (
        DATA.assign(b=DATA["b"].mask(DATA.index % 30 == 0)),
        simulate_sites(3, seed=1).eval("site = site + 11"),
    )
    analyses = ["partial_effects", "term_tests", "nomogram"]
    both = run_study(
        data, new, learners=["linear", MIXED], imputer=imputer, final_fit=True, analyses=analyses
    )
    alone = heldout.fit("linear", data, outcome="value", predictors=["a", "b"], imputer=imputer)
    pd.testing.assert_frame_equal(both.fits["linear"].coefficients, alone.coefficients)
    np.testing.assert_allclose(
        both.fits["linear"].predict(new[["a", "b"]]).mean, alone.predict(new).mean
    )
    effects = both.partial_effects.groupby("learner")["predictor"].unique().map(set).to_dict()
    assert effects == {"linear": {"a", "b"}, "mixed": {"a", "b", "site"}}
    spreads = both.fits["mixed"].predict(data.assign(site=np.where(data.index < 120, 1, 99))).sigma
    assert np.nanmax(spreads[:120]) < np.nanmin(spreads[120:])


@pytest.mark.parametrize(("outcome", "output"), [("value", "quantile(z)"), ("event", "risk")])
def test_saved_fit_predicts_as_its_equation(outcome, output, tmp_path):
    fit, rows = fit_mixed(outcome), DATA[::50]
    fit.save(tmp_path / "fit.heldout")
    loaded = heldout.load_fit(tmp_path / "fit.heldout")
    expected = predict_conditional(loaded, rows)
    actual = evaluate_rows(fit.equations[outcome], rows, output)
    np.testing.assert_allclose(
        actual, expected.mean if outcome == "event" else expected.at(1.0), 1e-6
    )
    known, new = (loaded.predict_table(r, interval=0.95) for r in (rows, rows.assign(site=99)))
    link = scipy.special.logit if outcome == "event" else np.asarray
    known_width, new_width = (link(t["upper"]) - link(t["lower"]) for t in (known, new))
    assert (new_width > known_width).all()
    assert (new_width > 4 * fit.coefficients.set_index("term").loc["sd(site)", "estimate"]).all()


@pytest.mark.parametrize("adjust", [None, ["a", "site"]])
def test_effect_of_another_learner_is_adjusted_for_the_group_only_on_request(adjust):
    data = DATA.assign(treated=1 * (DATA["b"] + DATA["site"] / 6 > 1))
    settings = {"predictors": ["a", "treated"], "exposure": "treated", "adjust": adjust}
    settings |= {"estimators": "standardization", "refit_resampler": None, "categorical": "site"}
    both, alone = (
        run_study(data, learners=learners, **settings).effects.query("learner == 'linear'")
        for learners in (["linear", MIXED], "linear")
    )
    np.testing.assert_allclose(both["estimate"], alone["estimate"])


def test_groups_may_outnumber_half_the_rows():
    data = simulate_sites(150, 2)[lambda rows: rows.index % 6 > 0]
    estimates = fit_mixed("value", data).coefficients.set_index("term")["estimate"]
    assert estimates["sd(site)"] == pytest.approx(1.5, abs=0.3)


def test_outcome_without_variance_within_groups_is_noted():
    fit = fit_mixed("value", DATA.assign(value=DATA["a"] + DATA["site"]))
    assert "did not converge" in str(fit.notes)


def test_small_groups_are_not_saved_by_default(tmp_path):
    with pytest.raises(heldout.HeldoutError, match="fewer than 5 rows"):
        fit_mixed("value", DATA[::7]).save(tmp_path / "fit.heldout")


def test_new_level_of_another_factor_is_refused():
    with pytest.raises(heldout.DataError, match="not fitted on"):
        fit_mixed("value", categorical=["urban"]).predict(DATA.assign(urban=5))


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (DATA, {"formula": "a + C(site)"}, "must not use group"),
        (DATA, {"weights": "site"}, "sampling weights"),
        (DATA, {"id": "site"}, "Name it as `cluster`"),
        (DATA.drop(columns="site"), {}, "site"),
        (DATA[:40], {}, "needs more groups"),
        (DATA.assign(site=DATA.index), {}, "several rows share"),
    ],
)
def test_unsuitable_settings_are_refused(data, settings, message):
    with pytest.raises(heldout.HeldoutError, match=message):
        fit_mixed("value", data, **settings)
