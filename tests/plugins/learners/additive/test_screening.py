import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import heldout
from heldout_plugins.learners.additive.learners import Gaussian, SinhArcsinh
from tests.support import make_sample


def simulate_wide(row_count, seed=0):
    """Of 31 predictors, x0 is nonlinear in the mean, x1 interacts with sex, and x2 sets the sd."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.uniform(-2, 2, (row_count, 30))).add_prefix("x")
    data["sex"] = rng.integers(2, size=row_count)
    truth = heldout.Normal(np.sin(2 * data.x0) + data.sex * data.x1, np.exp(data.x2.abs() / 2 - 1))
    return data.assign(y=rng.normal(truth.mu, truth.sigma)), list(data), truth


@pytest.mark.parametrize("learner", ["gaussian", "shash"])
def test_wide_fit_approximates_the_true_log_score(learner):
    (train, predictors, _), (test, _, truth) = simulate_wide(600), simulate_wide(2000, seed=1)
    prediction = heldout.fit(learner, train, outcome="y", predictors=predictors).predict(test)
    y = test.y.to_numpy()
    assert prediction.log_density(y).mean() > truth.log_density(y).mean() - 0.1


def test_only_default_terms_are_screened():
    data, predictors, _ = simulate_wide(600)
    sample = make_sample(data, predictors=predictors)
    mean, sd = Gaussian().fit(sample, 0).bases
    curves = [term.index for term in mean.terms if len(term.knots) > 2]
    assert len(mean.terms) == 31
    assert curves[0] == 0
    assert 1 in [interaction.spline for interaction in mean.interactions]
    assert 2 in [term.index for term in sd.terms]
    assert len(curves) + len(mean.interactions) + len(sd.terms) < 12
    mean, sd = Gaussian(sd=["x9"], knots=3, interactions=[["x8", "sex"]]).fit(sample, 0).bases
    assert [len(term.knots) for term in mean.terms] == [3] * 30 + [2]
    assert [interaction.spline for interaction in mean.interactions] == [8]
    assert [term.index for term in sd.terms] == [9]


def test_more_predictors_than_rows_can_be_fitted():
    (train, predictors, _), (test, _, _) = simulate_wide(25), simulate_wide(50, seed=1)
    prediction = heldout.fit("gaussian", train, outcome="y", predictors=predictors).predict(test)
    assert np.isfinite(prediction.log_density(test.y.to_numpy())).all()


@pytest.mark.parametrize("learner", [Gaussian(), SinhArcsinh()])
@pytest.mark.parametrize("predictor_count", [20, 60])
def test_intervals_cover_as_least_squares_does_with_few_rows(learner, predictor_count):
    coverages, expected = [], []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(650, predictor_count))
        y = x.mean(axis=1) * 5 + rng.normal(size=650)
        data = pd.DataFrame(x).add_prefix("x")
        sample = make_sample(data.assign(y=y), predictors=list(data))
        model = learner.fit(make_sample(data.assign(y=y)[:150], predictors=list(data)), 0)
        coverages.append(np.abs(model.with_uncertainty().predict(sample.x).z(y)[150:]) < 1.96)
        design = sm.add_constant(x)
        reference = sm.OLS(y[:150], design[:150]).fit().get_prediction(design[150:])
        lower, upper = reference.conf_int(obs=True).T
        expected.append((lower < y[150:]) & (y[150:] < upper))
    assert np.mean(coverages) == pytest.approx(np.mean(expected), abs=0.02)


def test_log_scale_omits_the_sd_terms_that_only_the_identity_needs():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(400, 8))).add_prefix("x")
    y = np.exp(data.sum(axis=1) / 4 + rng.normal(0, 0.3, 400))
    model = Gaussian().fit(make_sample(data.assign(y=y), predictors=list(data)), 0)
    assert model.scale.transform == "log"
    assert model.bases[1].terms == ()
