import json

import attrs
import numpy as np
import pytest
from statsmodels.duration.hazard_regression import PHReg

from heldout_plugins.learners.cox import Cox
from tests.plugins.learners.survival_data import make_survival_sample, simulate_survival
from tests.support import REFERENCE, read_real_data

TIMES = [0, 0.35, 1, 2.5]


def get_raw_estimates(model, cause_index=0):
    """Return the coefficients of the design's terms, without the intercept, and the covariance."""
    rotation = model.terms.rotation[1:]
    covariance = rotation @ model.covariances[cause_index] @ rotation.T
    return rotation @ model.coefficients[cause_index], covariance


def predict_curves(sample, x=None, formula=None):
    prediction = Cox(formula).fit(sample, 0).predict(sample.x if x is None else x)
    return np.array([prediction.cdf(time) for time in TIMES])


def read_reference(name):
    return json.loads((REFERENCE / f"{name}.json").read_text())


@pytest.mark.parametrize("cause", [1, 2])
def test_coefficients_and_covariance_match_statsmodels(cause):
    sample = make_survival_sample(simulate_survival(competing=True))
    expected = PHReg(sample.time, sample.x.design(), sample.y == cause, ties="efron").fit()
    coefficients, covariance = get_raw_estimates(Cox().fit(sample, 0), cause - 1)
    np.testing.assert_allclose(coefficients, expected.params, atol=1e-8)
    np.testing.assert_allclose(covariance, expected.cov_params(), atol=1e-8)


def test_sandwich_covariance_matches_numerical_influence_of_clusters():
    data = simulate_survival(120).assign(clinic=np.arange(120) % 12)
    data["weight"] = 1.0 + data.clinic % 3  # Efron's mean tie weight is then differentiable
    data["time"] += np.arange(120) % 12 * 1e-3  # ties lie within clusters
    sample = make_survival_sample(data, weights="weight", cluster="clinic")
    coefficients, covariance = get_raw_estimates(Cox().fit(sample, 0))
    influences = []
    for cluster in np.unique(sample.cluster):
        weights = sample.weights * (1 + 1e-6 * (sample.cluster == cluster))
        perturbed = Cox().fit(attrs.evolve(sample, weights=weights), 0)
        influences.append((get_raw_estimates(perturbed)[0] - coefficients) / 1e-6)
    np.testing.assert_allclose(covariance, 12 * np.cov(influences, rowvar=False), rtol=1e-3)


@pytest.mark.parametrize("competing", [False, True])
def test_counts_are_equivalent_to_repeated_rows(competing):
    sample = make_survival_sample(simulate_survival(competing=competing))
    resampled = sample.resample(np.random.default_rng(0).poisson(1, len(sample)) * 1.0)
    expected = predict_curves(resampled.repeated(), sample.x)
    np.testing.assert_allclose(predict_curves(resampled, sample.x), expected, atol=1e-9)


def test_weights_match_statsmodels_on_repeated_rows_without_ties():
    data = simulate_survival(decimals=12).assign(weight=np.arange(300) % 3 + 1)
    sample = make_survival_sample(data, weights="weight")
    repeated = make_survival_sample(data.loc[data.index.repeat(data.weight)])
    expected = PHReg(repeated.time, repeated.x.design(), repeated.y, ties="breslow").fit().params
    np.testing.assert_allclose(get_raw_estimates(Cox().fit(sample, 0))[0], expected, atol=1e-8)


@pytest.mark.parametrize("formula", [None, "0 + age + exposed", "age * exposed + site"])
def test_curves_are_invariant_to_a_shifted_predictor(formula):
    data = simulate_survival(competing=True)
    original, shifted = (
        predict_curves(make_survival_sample(data.assign(age=data.age + shift)), formula=formula)
        for shift in (0, 100)
    )
    np.testing.assert_allclose(original, shifted, atol=1e-9)


def test_null_model_gives_aalen_johansen_incidence():
    data = simulate_survival(5).assign(time=[0, 2, 2, 3, 5], status=[1, 1, 2, 0, 1])
    sample = make_survival_sample(data, ["age"])
    prediction = Cox("1").fit(sample, 0).predict(sample.x)
    np.testing.assert_allclose([prediction.cdf(t)[0] for t in (-1, 0, 4, 5)], [0, 0.2, 0.4, 0.8])


@pytest.mark.parametrize("competing", [False, True])
def test_extreme_predictors_give_monotone_curves_within_bounds(competing):
    sample = make_survival_sample(simulate_survival(competing=competing))
    curves = predict_curves(sample, sample.x.assign("age", np.linspace(-1e5, 1e5, 300)))
    assert curves.min() >= 0
    assert curves.max() <= 1
    assert np.diff(curves, axis=0).min() >= 0


@pytest.mark.parametrize("complete", [True, False])
def test_monotone_likelihood_is_reported(complete):
    data = simulate_survival(decimals=12)
    if complete:
        data["age"] = -data.time.rank()
    else:
        data["status"] = data.status.where(data.site != "c", 0)
    sample = make_survival_sample(data)
    model = Cox().fit(sample, 0)
    assert "monotone likelihood" in model.notes()[0]
    assert np.isnan(model.covariances).all()
    assert model.predict(sample.x).problem() is None


def test_sample_without_events_predicts_zero_with_a_note():
    sample = make_survival_sample(simulate_survival(competing=True))
    model = Cox().fit(sample.take(sample.y != 1), 0)
    assert not model.predict(sample.x).mean.any()
    assert "no event of interest" in model.notes()[0]


def test_rotterdam_fit_and_gbsg_predictions_match_r():
    training, test = read_real_data("rotterdam"), read_real_data("gbsg")
    predictors = list(training.columns[3:])
    sample = make_survival_sample(training, predictors, 1826)
    formula = " + ".join(predictors).replace("size", "C(size, contr.treatment('le20'))")
    model, reference = Cox(formula).fit(sample, 0), read_reference("rotterdam")
    expected = list(reference["fit"]["coefficients"].values())
    np.testing.assert_allclose(get_raw_estimates(model)[0], expected, rtol=1e-6)
    for value in (0, 1):
        risk = model.predict(sample.x.assign("hormon", value)).mean.mean()
        assert risk == pytest.approx(reference["standardization"]["metrics"][f"risk_{value}"])
    risk = model.predict(make_survival_sample(test, predictors, 1826).x).mean.mean()
    expected = read_reference("gbsg")["models"]["cox"]["metrics"]["mean_prediction"]
    assert risk == pytest.approx(expected)


def test_cause_specific_fits_and_predictions_match_r():
    data, reference = read_real_data("mgus2"), read_reference("mgus2")
    sample = make_survival_sample(data, ["age", "sex", "hgb", "creat", "mspike"], 120)
    is_training = (data.split == "train").to_numpy()
    model = Cox().fit(sample.take(is_training), 0)
    for index, fit in enumerate(reference["fit"].values()):
        expected = list(fit["coefficients"].values())
        np.testing.assert_allclose(get_raw_estimates(model, index)[0], expected, rtol=1e-6)
    risk = model.predict(sample.x.take(~is_training)).mean.mean()
    assert risk == pytest.approx(reference["models"]["csc"]["metrics"]["mean_prediction"])
