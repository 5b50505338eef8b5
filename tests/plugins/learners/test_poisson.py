import attrs
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import heldout
from heldout.testing.case import Case
from heldout.testing.learners import check_predictions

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
    np.testing.assert_allclose(actual["se"], expected.bse[order], atol=1e-6)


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
