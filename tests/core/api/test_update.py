"""Updates of a model by a regression on its linear predictor."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import logit

import heldout
from tests.core.api.test_define_fit import define_cox, simulate_follow_up
from tests.support import run_study

TRAIN, UPDATE, NEW = (simulate_follow_up(300, seed) for seed in range(3))
SURVIVAL = {"outcome": "status", "time": "days", "horizon": [1095, 365]}


def fit_earlier(learner="logistic", data=TRAIN, **roles):
    roles = {"outcome": "y", "predictors": ["age", "exposed"]} | roles
    return heldout.fit(learner, data, n_jobs=1, **roles)


def build_design(linear_predictor, data):
    return np.column_stack(
        [np.ones(len(data)), linear_predictor, data.site == "b", data.site == "c"]
    )


@pytest.mark.parametrize(
    ("learner", "outcome", "family", "link"),
    [
        ("logistic", "y", sm.families.Binomial(), logit),
        ("linear", "sbp", sm.families.Gaussian(), np.positive),
        ("poisson", "days", sm.families.Poisson(), np.log),
    ],
)
def test_extension_agrees_with_statsmodels(learner, outcome, family, link):
    fit = fit_earlier(learner, outcome=outcome)
    designs = [build_design(link(fit.predict(d, "conditional").mean), d) for d in (UPDATE, NEW)]
    expected = sm.GLM(UPDATE[outcome], designs[0], family).fit()
    updated = heldout.calibrate(fit, UPDATE, add=["site"])
    table = updated.coefficients
    assert table.term.tolist() == ["Intercept", "linear_predictor", "site[b]", "site[c]"]
    np.testing.assert_allclose(table.estimate, expected.params, rtol=1e-5)
    actual = updated.predict(NEW, "conditional").mean
    np.testing.assert_allclose(actual, expected.predict(designs[1]), rtol=1e-6)


def test_cox_extension_agrees_with_statsmodels():
    updated = heldout.calibrate(define_cox(), UPDATE, add="exposed", categorical="exposed")
    design = np.column_stack([0.05 * UPDATE.age, UPDATE.exposed])
    expected = sm.PHReg(UPDATE.days, design, UPDATE.status, ties="efron").fit()
    assert updated.coefficients.term.tolist() == ["linear_predictor", "exposed[1]"]
    np.testing.assert_allclose(updated.coefficients.estimate, expected.params, rtol=1e-5)
    np.testing.assert_allclose(updated.coefficients.se, expected.bse, rtol=1e-5)


def test_baseline_update_is_breslows_estimate_even_where_risks_round_to_one():
    data = UPDATE.assign(days=UPDATE.days + UPDATE.index / 1000)
    data.loc[data.days.idxmin(), "age"] = 200
    assert define_cox().predict(data).mean.max() == 1
    ratios = np.exp(0.05 * data.age)
    events = data.days[(data.status == 1) & (data.days <= 700)]
    hazard = sum(1 / ratios[data.days >= time].sum() for time in events)
    actual = heldout.calibrate(define_cox(), data, method="baseline").predict(NEW).cdf(700)
    np.testing.assert_allclose(actual, 1 - np.exp(-hazard * np.exp(0.05 * NEW.age)), rtol=1e-7)


@pytest.mark.parametrize("options", [{"method": "baseline"}, {"method": "cox"}, {"add": "site"}])
def test_saved_update_pools_both_baselines(options, tmp_path):
    updated = heldout.calibrate(fit_earlier("cox", **SURVIVAL), UPDATE, **options)
    updated.save(tmp_path / "model.heldout")
    loaded = heldout.load_fit(tmp_path / "model.heldout")
    pd.testing.assert_frame_equal(loaded.predict_table(NEW), updated.predict_table(NEW))
    model = loaded.fitted["status"].model.model
    assert model.earlier.model.model.baseline.is_pooled
    assert model.regression.model.baseline.is_pooled
    assert repr(loaded) == repr(updated)


def test_printed_equation_gives_the_predictions():
    earlier = heldout.calibrate(fit_earlier(), NEW, method="intercept")
    updated = heldout.calibrate(earlier, UPDATE, add="sbp")
    text = updated.equations["y"].replace("\n   ", " ")
    namespace = {"exp": np.exp, "logit": logit, "clip": np.clip} | dict(NEW.items())
    exec(text, namespace)
    np.testing.assert_allclose(namespace["risk"], updated.predict(NEW, "conditional").mean, 1e-5)


@pytest.mark.parametrize("is_saved", [False, True])
def test_update_guards_both_tables(is_saved, tmp_path):
    with pytest.raises(heldout.ReuseError, match="other rows"):
        heldout.calibrate(fit_earlier(), TRAIN, add="site")
    updated = heldout.calibrate(
        heldout.calibrate(fit_earlier(), UPDATE, add="site"), NEW, add="sbp"
    )
    if is_saved:
        updated.save(tmp_path / "model.heldout")
        updated = heldout.load_fit(tmp_path / "model.heldout")
    for data, use in (TRAIN, "fit"), (UPDATE, "calibrate"), (NEW, "calibrate"):
        with pytest.raises(heldout.ReuseError, match=f"used to {use}"):
            heldout.assess(updated, data[::-1], n_jobs=1)
    with pytest.raises(heldout.ReuseError):
        heldout.calibrate(updated, TRAIN)
    data = simulate_follow_up(seed=4)
    assert len(heldout.assess(updated, data, n_jobs=1).scores) == len(data)
    predictors = ["age", "exposed", "site", "sbp"]
    assert len(run_study(data, learners=[updated], predictors=predictors).predictions)


@pytest.mark.parametrize("imputer", ["median", {"name": "multiple", "imputations": 2}])
def test_update_keeps_the_imputer(imputer, tmp_path):
    def remove_values(data):
        return data.assign(
            age=data.age.mask(data.index % 7 == 0), sbp=data.sbp.mask(data.index < 9)
        )

    fit = fit_earlier(data=remove_values(TRAIN), imputer=imputer)
    updated = heldout.calibrate(fit, remove_values(UPDATE), add="sbp")
    assert "fitted to all 300 rows" in repr(updated)
    assert updated.coefficients.se.notna().all() == (imputer != "median")
    updated.save(tmp_path / "model.heldout")
    prediction = heldout.load_fit(tmp_path / "model.heldout").predict(remove_values(NEW))
    assert np.isfinite(prediction.mean).all()


def test_multiple_imputation_keeps_rows_that_lack_an_added_predictor():
    data = UPDATE.assign(sbp=UPDATE.sbp.mask(UPDATE.index < 60))
    imputer = {"name": "multiple", "imputations": 3}
    assert "240 of 300 rows" in repr(heldout.calibrate(define_cox(), data, add="sbp"))
    updated = heldout.calibrate(define_cox(), data, add="sbp", imputer=imputer)
    assert "all 300 rows, and pooled over 3 imputations" in repr(updated)
    assert (updated.coefficients.fmi > 0).all()
    data = UPDATE.assign(age=UPDATE.age.mask(UPDATE.index < 30))
    for method in ("baseline", "intercept"):
        actual = heldout.calibrate(define_cox(), data, method=method, imputer=imputer)
        expected = heldout.calibrate(define_cox(), UPDATE, method=method)
        np.testing.assert_allclose(actual.predict(NEW).mean, expected.predict(NEW).mean, atol=0.02)


def test_level_without_update_rows_is_an_error():
    data = UPDATE.assign(y=UPDATE.y.mask(UPDATE.site == "c"))
    with pytest.raises(heldout.DataError, match="'c'"):
        heldout.calibrate(fit_earlier(), data, add="site").predict(NEW)


def test_unsuitable_updates_are_refused():
    for options, message in [
        ({"add": "site", "method": "intercept"}, "slope"),
        ({"add": "site", "by": "exposed"}, "one model"),
        ({"add": "y"}, "cannot also be a predictor"),
        ({"method": "baseline"}, "`method` must be"),
    ]:
        with pytest.raises(heldout.SettingsError, match=message):
            heldout.calibrate(fit_earlier(), UPDATE, **options)
    with pytest.raises(heldout.SettingsError, match="calibrated by"):
        heldout.calibrate(heldout.calibrate(fit_earlier(), NEW, by="site"), UPDATE, add="sbp")
    with pytest.raises(heldout.SettingsError, match="method='cox'"):
        heldout.calibrate(heldout.calibrate(define_cox(), NEW), UPDATE, method="baseline")
    competing = UPDATE.assign(status=UPDATE.status.mask(UPDATE.index < 30, 2))
    with pytest.raises(heldout.DataError, match="competing event"):
        heldout.calibrate(define_cox(), competing, method="baseline")
    causes = heldout.calibrate(define_cox(), competing, method="cox").coefficients.cause
    assert causes.tolist() == ["event", "competing"]
