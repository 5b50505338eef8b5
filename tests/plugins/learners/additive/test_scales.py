import numpy as np
import pandas as pd
import pytest
import scipy

import heldout

ROLES = {"outcome": "y", "predictors": "age"}
LEARNERS = pytest.mark.parametrize("name", ["gaussian", "shash"])


def simulate_volume(row_count, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.uniform(20, 80, row_count)
    truth = scipy.stats.lognorm(0.7, scale=np.exp(5 + age / 40))
    return pd.DataFrame({"age": age, "y": truth.rvs(random_state=rng)}), truth


def simulate_score(row_count, seed=0):
    """Simulate a score out of 30, and return the probability of each row's value."""
    rng = np.random.default_rng(seed)
    age = rng.uniform(50, 90, row_count)
    latent = scipy.stats.norm(36 - age / 10, 2)
    y = latent.rvs(random_state=rng).round().clip(0, 30)
    probabilities = np.where(y == 30, 1, latent.cdf(y + 0.5)) - latent.cdf(y - 0.5)
    return pd.DataFrame({"age": age, "y": y}), probabilities


@LEARNERS
def test_positive_outcome_gets_the_log_scale_and_its_jacobian(name):
    (data, _), (new, truth) = simulate_volume(600), simulate_volume(1000, 1)
    prediction = heldout.fit(name, data, **ROLES).predict(new)
    assert prediction.scale.transform == "log"
    expected = truth.logpdf(new.y).mean()
    assert prediction.log_density(new.y.to_numpy()).mean() == pytest.approx(expected, abs=0.015)
    np.testing.assert_allclose(prediction.quantile(0.025), truth.ppf(0.025), rtol=0.25)
    np.testing.assert_allclose(prediction.mean, truth.mean(), rtol=0.15)


def test_identity_transform_removes_the_default_bound():
    data, _ = simulate_volume(300)
    fit = heldout.fit({"name": "gaussian", "transform": "identity"}, data, **ROLES)
    assert fit.predict(data).quantile(0.025).min() < 0


@LEARNERS
def test_score_with_a_ceiling_is_fitted_and_assessed(name, tmp_path):
    (data, _), (new, probabilities) = simulate_score(600), simulate_score(1500, 1)
    heldout.fit({"name": name, "bounds": [0, 30]}, data, **ROLES).save(tmp_path / "fit")
    fit = heldout.load_fit(tmp_path / "fit")
    assert (new.y == 30).mean() > 0.4
    assert fit.predict(new).quantile(0.999).max() == 30
    report = heldout.assess(fit, new)
    expected = np.log(probabilities).mean()
    assert report.overall.mean_log_score.item() == pytest.approx(expected, abs=0.015)
    assert report.marginal.var_z.item() == pytest.approx(1, abs=0.15)
    calibrated = heldout.calibrate(fit, new[:200]).predict(new[:1].iloc[[0] * 31])
    assert np.exp(calibrated.log_density(np.arange(31.0))).sum() == pytest.approx(1)


def test_undeclared_ceiling_is_rejected_with_its_remedy():
    with pytest.raises(heldout.HeldoutError, match=r"of its values are 30, .* `bounds`"):
        heldout.fit("shash", simulate_score(600)[0], **ROLES)


def test_study_scores_a_value_outside_the_training_support():
    data, _ = simulate_volume(150)
    data.loc[:1, "y"] = 0, -5
    fit = heldout.fit("gaussian", data[2:], **ROLES)
    new = pd.concat([data[:2], simulate_volume(50, 1)[0]], ignore_index=True)
    scores = heldout.assess(fit, new).scores
    assert np.isfinite(scores[["z", "log_density", "crps"]]).all(axis=None)
    assert (scores.z[:2] < -3).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": [0, 100]}, "must lie from 0 to 100, but ranges from"),
        ({"bounds": [5, 1]}, "increasing order"),
        ({"bounds": [0]}, r"must be \[lower, upper\]"),
        ({"transform": "logit"}, "needs two finite `bounds`"),
        ({"transform": "log", "bounds": [None, 1e9]}, "needs a finite lower bound"),
        ({"transform": "cube"}, "transform"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(heldout.HeldoutError, match=message):
        heldout.fit({"name": "gaussian"} | options, simulate_volume(50)[0], **ROLES)


@LEARNERS
def test_no_predictors_give_a_reference_interval(name):
    y = np.random.default_rng(0).lognormal(1, 0.5, 1000)
    data = pd.DataFrame({"y": y})
    prediction = heldout.fit(name, data, outcome="y", predictors=[]).predict(data[:1])
    actual = [prediction.quantile(q)[0] for q in (0.025, 0.975)]
    np.testing.assert_allclose(actual, np.exp([0.02, 1.98]), rtol=0.1)


def test_logit_gives_a_small_ceiling_its_share():
    rng = np.random.default_rng(0)
    y = 100 * scipy.special.expit(rng.normal(1.2, 0.9, 1500))
    y[:30], y[30] = 100, 99.7
    data = pd.DataFrame({"age": rng.uniform(20, 80, len(y)), "y": y})
    learner = {"name": "gaussian", "bounds": [0, 100], "transform": "logit"}
    prediction = heldout.fit(learner, data, **ROLES).predict(data)
    assert 1 - prediction.cdf(99.999).mean() == pytest.approx(0.02, abs=0.015)


@pytest.mark.parametrize("offset", [0, 0.25])
def test_z_does_not_decrease_across_a_bound(offset):
    data = simulate_score(300)[0]
    data.loc[data.y < 30, "y"] += offset
    fit = heldout.fit({"name": "gaussian", "bounds": [0, 30]}, data, **ROLES)
    y = np.array([-5, -1, -0.01, 0, 0.5, 29.5, 30, 30.01, 31, 50])
    z = fit.predict(pd.DataFrame({"age": np.full(len(y), 70)})).z(y)
    assert (np.diff(z) >= 0).all()
