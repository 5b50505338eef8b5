import attrs
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from sklearn.metrics import r2_score

import heldout
from heldout.testing.case import Case
from heldout.testing.learners import check_predictions
from heldout_plugins.learners.poisson import PoissonRegression
from tests.support import make_sample

ROLES = {"outcome": "y", "predictors": ["x", "arm"]}


def simulate_counts(seed, row_count=1000, frailty_sd=0.0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=row_count), "arm": rng.choice(["a", "b"], row_count)})
    log_mean = 0.5 * data.x - 0.6 * (data.arm == "b") + frailty_sd * rng.normal(size=row_count)
    return data.assign(y=rng.poisson(np.exp(log_mean)))


def test_coefficients_match_statsmodels():
    data = simulate_counts(0)
    actual = heldout.fit("poisson", data, **ROLES).coefficients
    expected = smf.poisson("y ~ x + arm", data).fit(disp=0)
    order = ["Intercept", "x", "arm[T.b]"]
    np.testing.assert_allclose(actual["estimate"], expected.params[order], atol=1e-6)
    assert (actual["se"] / expected.bse[order].to_numpy()).between(1 - 1e-9, 1.1).all()


def test_errors_under_overdispersion_are_the_hc3_sandwich_or_quasi_poisson():
    data = simulate_counts(0, frailty_sd=0.8)
    model = smf.glm("y ~ x + arm", data, family=sm.families.Poisson()).fit(scale="X2")
    leverage = model.get_hat_matrix_diag()
    scores = model.model.exog * (model.resid_response / (1 - leverage)).to_numpy()[:, None]
    hc3 = np.linalg.norm(scores @ model.normalized_cov_params.to_numpy(), axis=0)
    expected = np.maximum(model.bse, hc3)[["Intercept", "x", "arm[T.b]"]].to_numpy()
    actual = heldout.fit("poisson", data, **ROLES).coefficients["se"]
    assert (actual / expected).between(1 - 1e-6, 1.1).all()


def test_null_term_keeps_its_level_under_overdispersion():
    data = simulate_counts(0, 200).assign(null=np.arange(200) % 2)
    sample = make_sample(data, "y", ["null", "x"])
    rng, rejections = np.random.default_rng(0), []
    for y in rng.poisson(rng.lognormal(data.x / 2, 1, (400, 200))):
        equation = PoissonRegression().fit(attrs.evolve(sample, y=1.0 * y), 0).build_equation()
        rejections.append(abs(equation.estimates[0, 1] / equation.se[0, 1]) > 1.96)
    assert 0.015 <= np.mean(rejections) <= 0.075


def test_counts_act_as_repeated_rows_in_the_errors():
    sample = make_sample(simulate_counts(0, 90, frailty_sd=0.8), "y", ["x"])
    counted = sample.resample(np.arange(90.0) % 3 + 1)
    repeated = sample.take(np.arange(90).repeat(counted.counts))
    actual, expected = (PoissonRegression().fit(s, 0).build_equation() for s in (counted, repeated))
    np.testing.assert_allclose(actual.se, expected.se)


def test_scores_and_tables_use_the_mean():
    data, new = simulate_counts(0), simulate_counts(1)
    mean = smf.poisson("y ~ x + arm", data).fit(disp=0).predict(new)
    fit = heldout.fit("poisson", data, **ROLES)
    report = heldout.assess(fit, new, uncertainty="conditional", metrics=["r2", "mean_error"])
    assert report.overall["r2"][0] == pytest.approx(r2_score(new.y, mean))
    assert report.overall["mean_error"][0] == pytest.approx((new.y - mean).mean())
    for table in (fit.predict_table(new), report.scores):
        np.testing.assert_allclose(table["mean"], mean, rtol=1e-6)
    estimator = heldout.HeldoutRegressor("poisson").fit(data[["x", "arm"]], data.y)
    np.testing.assert_allclose(estimator.predict(new[["x", "arm"]]), mean, rtol=1e-6)


def test_importance_sees_a_predictor_that_never_moves_the_median():
    data = simulate_counts(0, 3000).assign(x=lambda frame: np.sign(frame.x))
    data["y"] = np.random.default_rng(1).poisson(0.3 + 0.2 * data.x)
    study = heldout.Assessment(**ROLES, learners=["poisson"], importance=True)
    result = study.run(data, n_jobs=1)
    assert (result.predictions["predicted"] == 0).all()
    # Permuting x adds twice the variance of the mean to the squared error.
    importance = result.importance.set_index("predictor")["estimate"]
    assert importance["x"] == pytest.approx(2 * 0.2**2, abs=0.03)


def test_reported_z_depends_on_its_row_alone():
    fit, new = heldout.fit("poisson", simulate_counts(0), **ROLES), simulate_counts(1, 200)
    mean = fit.predict(new).mean
    expected = stats.norm.ppf(stats.poisson.cdf(new.y, mean) - stats.poisson.pmf(new.y, mean) / 2)
    calibrated = heldout.calibrate(fit, simulate_counts(2, 200, frailty_sd=0.5), by="arm")
    np.testing.assert_allclose(fit.predict_table(new, uncertainty="conditional")["z"], expected)
    for model in (fit, calibrated):
        z = model.predict_table(new)["z"]
        np.testing.assert_allclose(model.predict_table(new[:1])["z"], z[:1])
        np.testing.assert_allclose(heldout.assess(model, new[:100]).scores["z"], z[:100])


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_far_extrapolation_increases_until_it_is_refused(is_calibrated):
    fit = heldout.fit("poisson", simulate_counts(0, 40), **ROLES)
    if is_calibrated:
        fit = heldout.calibrate(fit, simulate_counts(1, 200))
    table = fit.predict_table(pd.DataFrame({"x": [2, 8, 16, 999, 99999], "arm": "a"}))
    for column in ("predicted", "mean"):
        assert (np.diff(table[column][:3]) > 0).all()
        assert table[column][3:].isna().all()
    assert table["note"][3:].str.contains("outside the training range").all()


def test_correct_model_has_no_findings_and_overdispersion_is_found():
    report = heldout.crossfit("poisson", simulate_counts(0), by="arm", n_jobs=1, **ROLES)
    assert not (report.findings["kind"] == "miscalibration").any()
    fit = heldout.fit("poisson", simulate_counts(0, frailty_sd=0.8), **ROLES)
    assert "overdispersion" in fit.notes["y"][0]
    new = simulate_counts(1, frailty_sd=0.8)
    assert heldout.assess(fit, new).findings["finding"].str.contains("too narrow").any()
    calibrated = heldout.calibrate(fit, simulate_counts(2, frailty_sd=0.8))
    before, after = (heldout.assess(model, new).overall for model in (fit, calibrated))
    assert after["mean_log_score"][0] > before["mean_log_score"][0] + 0.03


def test_invalid_counts_raise_and_an_empty_group_is_noted():
    data = simulate_counts(0)
    with pytest.raises(heldout.HeldoutError, match="needs counts"):
        heldout.fit("poisson", data.assign(y=data.y + 0.5), **ROLES)
    fit = heldout.fit("poisson", data.assign(y=data.y * (data.arm == "a")), **ROLES)
    assert "did not converge" in fit.notes["y"][0]


@attrs.frozen(eq=False)
class MixtureModel(heldout.Model):
    def predict(self, x):
        shape = len(x), 2
        return heldout.Mixture(heldout.Poisson(np.full(shape, 3.0)), np.full(shape, 0.5))


class MixtureLearner(heldout.Learner):
    name, outcomes = "mixture", ("continuous",)

    def fit(self, sample, seed):
        return MixtureModel()


def test_kit_rejects_counts_in_a_continuous_family():
    with pytest.raises(heldout.PluginError, match=r"heldout\.Discrete"):
        check_predictions(Case.simulate(MixtureLearner())[0])
