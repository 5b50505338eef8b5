import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

import heldout
from heldout.training.trained import train
from heldout_plugins.learners.regression import Linear, Logistic
from tests.plugins.learners.support import build_reference_table, fit_predict
from tests.support import make_sample, run_study, simulate_cohort


@pytest.mark.parametrize("terms", [None, "age * exposed + I(age**2) + site", "0 + age + exposed"])
def test_regressions_match_statsmodels(terms):
    data, formula = simulate_cohort(), terms or "exposed + age + site"
    expected = smf.logit(f"y ~ {formula}", data).fit(disp=False).predict()
    np.testing.assert_allclose(fit_predict(Logistic(terms), make_sample(data)), expected, atol=1e-8)
    expected = smf.ols(f"sbp ~ {formula}", data).fit().predict()
    np.testing.assert_allclose(fit_predict(Linear(terms), make_sample(data, "sbp")), expected)


def test_linear_total_uncertainty_matches_statsmodels_prediction_interval():
    data = simulate_cohort(5000)
    fit = heldout.fit("linear", data, outcome="sbp", predictors=["exposed", "age", "site"])
    expected = smf.ols("sbp ~ exposed + age + site", data).fit().get_prediction()
    actual = fit.predict(data, "total").quantile(0.975)
    np.testing.assert_allclose(actual, expected.conf_int(obs=True)[:, 1], rtol=1e-10)


@pytest.mark.parametrize("complete", [True, False])
def test_separation_is_reported(complete):
    data = simulate_cohort()
    data["y"] = data.age > 50 if complete else data.y.where(data.site != "c", 0)
    assert "separation" in run_study(data).metrics.note[0]


def test_strong_predictor_is_not_reported_as_separation():
    data = simulate_cohort(3000)
    data["y"] = np.random.default_rng(0).random(3000) < expit(data.age - 50)
    assert train(Logistic(), make_sample(data), 0).notes() == ()


@pytest.mark.parametrize(
    ("learner", "outcome", "se", "upper"),
    [
        ("linear", "y", [0.16365909, 0.20392039, 0.26353179], [1.85905005, 0.55812758, 1.59005993]),
        ("logistic", "high", [0.184839, 0.155438, 0.303441], [1.014306, 0.419897, 1.848725]),
    ],
)
def test_errors_under_strata_alone_match_svyglm(learner, outcome, se, upper):
    # From svyglm on svydesign(~1, strata = ~stratum), and confint(ddf = degf(design)).
    data = build_reference_table()
    fit = heldout.fit(learner, data, outcome=outcome, predictors=["x", "z"], strata="stratum")
    np.testing.assert_allclose(fit.coefficients[["se", "upper"]].T, [se, upper], rtol=1e-5)
