"""The proportional-odds model, against statsmodels and closed forms."""

import attrs
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import heldout
from heldout.data.cohort import read_cohort
from heldout.data.roles import Roles
from heldout.outcomes import detect_outcome
from tests.ordinal_support import CLASSES, OUTCOME, ROLES, simulate_grades

DATA = simulate_grades()
NUMERIC_ROLES = ROLES | {"predictors": ["a", "b"]}
LOGISTIC = heldout.resolve("learner", "logistic", "ordinal").plugin


def read_sample(frame):
    roles = Roles(**OUTCOME, predictors=["a", "b"])
    return read_cohort(frame, roles, detect_outcome(frame, roles)).sample


@pytest.mark.parametrize("cluster", [None, "ward"])
def test_coefficients_match_statsmodels(cluster):
    data = DATA.assign(ward=np.arange(len(DATA)) % 30)
    model = OrderedModel(data["rank"], data[["a", "b"]], distr="logit")
    expected = model.fit(method="newton", disp=False)
    parameters, covariance = expected.params.to_numpy(), expected.cov_params().to_numpy()
    if cluster:
        totals = pd.DataFrame(model.score_obs(parameters)).groupby(data.ward).sum().to_numpy()
        covariance = covariance @ totals.T @ totals @ covariance * 30 / 29
    jacobian = np.eye(5)  # statsmodels has the first threshold, and then the logs of the gaps
    jacobian[2:, 2:] = np.tri(3) * np.r_[1, np.exp(parameters[3:])]
    table = heldout.fit("logistic", data, **NUMERIC_ROLES, cluster=cluster).coefficients
    assert list(table.term) == ["a", "b", "none|mild", "mild|moderate", "moderate|severe"]
    thresholds = model.transform_threshold_params(parameters)[1:-1]
    np.testing.assert_allclose(table.estimate, np.r_[parameters[:2], thresholds], rtol=1e-6)
    np.testing.assert_allclose(table.se**2, np.diag(jacobian @ covariance @ jacobian.T), rtol=1e-4)
    np.testing.assert_allclose(table.odds_ratio, [*np.exp(parameters[:2]), *[np.nan] * 3], 1e-6)


def test_two_classes_give_logistic_regression():
    data = DATA.assign(y=1 * (DATA["rank"] > 1))
    ordinal = heldout.fit("logistic", data, **NUMERIC_ROLES | {"classes": None})
    binary = heldout.fit("logistic", data, outcome="y", predictors=["a", "b"])
    expected = binary.coefficients[["estimate", "se"]].to_numpy()[[1, 2, 0]]
    expected[2, 0] *= -1
    np.testing.assert_allclose(ordinal.coefficients[["estimate", "se"]], expected, rtol=1e-5)
    np.testing.assert_allclose(ordinal.predict(data).p[:, 1], binary.predict(data).mean, rtol=1e-6)


def test_counts_act_as_repeated_rows():
    counted = read_sample(DATA).resample(np.random.default_rng(0).poisson(1, len(DATA)))
    repeated = attrs.evolve(counted.repeated(), cluster=None)
    actual, expected = (heldout.train(LOGISTIC, s, 0).build_equation() for s in (counted, repeated))
    np.testing.assert_allclose(actual.estimates, expected.estimates)
    np.testing.assert_allclose(actual.covariance, expected.covariance)


@pytest.mark.parametrize("absent", [0, 2, 3])
def test_absent_class_has_probability_zero(absent):
    sample = read_sample(DATA)
    p = heldout.train(LOGISTIC, sample.take(sample.y != absent), 0).predict(sample.x).p
    fit = heldout.fit("logistic", DATA[DATA["rank"] != absent], **NUMERIC_ROLES)
    expected = fit.predict(DATA, uncertainty="conditional").reindex(CLASSES).p
    np.testing.assert_allclose(p, expected, atol=1e-12)


def test_total_uncertainty_averages_over_the_coefficients():
    model = heldout.train(LOGISTIC, sample := read_sample(DATA[:50]), 0)
    equation, x = model.build_equation(), sample.x.take(np.arange(5))
    draws = np.random.default_rng(0).multivariate_normal(
        equation.estimates[0], equation.covariance[0], 200_000
    )
    expected = expit((x.values @ draws[:, :2].T)[..., None] - draws[:, 2:]).mean(axis=1)
    np.testing.assert_allclose(model.with_uncertainty().predict(x).exceedance, expected, atol=1e-3)
    assert np.abs(model.predict(x).exceedance - expected).max() > 5e-3


def test_linearization_is_the_derivative_of_the_predictions():
    sample = read_sample(DATA)
    trained, x = heldout.train(LOGISTIC, sample, 0), sample.x.take(np.arange(4))
    model, equation = trained.model, trained.build_equation()
    p, shifts = model.predict(x), 1e-7 * np.eye(5)
    moved = [attrs.evolve(model, coefficients=model.coefficients + s).predict(x) for s in shifts]
    expected = np.dstack([p, *((np.array(moved) - p) / 1e-7)])
    np.testing.assert_allclose(equation.linearization.differentiate(x), expected, atol=1e-6)
    linear_predictors = equation.build_design(x) @ equation.estimates.T
    np.testing.assert_allclose(equation.invert_link(linear_predictors), p)


def test_imputations_are_pooled_by_rubins_rules():
    tables = [DATA.assign(b=DATA.b.mask(DATA.index % 4 == 0, k + DATA.b / 2)) for k in range(3)]
    samples = list(map(read_sample, tables))
    parts = [LOGISTIC.fit(sample, 0).build_equation() for sample in samples]
    estimates = np.vstack([part.estimates for part in parts])
    added = (1 + 1 / 3) * np.cov(estimates.T)
    pooled = LOGISTIC.fit_imputed(samples, 0).build_equation()
    np.testing.assert_allclose(pooled.estimates[0], estimates.mean(axis=0))
    np.testing.assert_allclose(pooled.covariance, np.mean([p.covariance for p in parts], 0) + added)
    np.testing.assert_allclose(pooled.imputation_se[0] ** 2, added.diagonal())


@pytest.mark.parametrize(
    "marker", [DATA["rank"] + DATA.a / 100, (DATA["rank"] == 3) & (DATA.b > 0)]
)
def test_separation_is_named_and_has_no_errors(marker):
    data = DATA.assign(marker=1.0 * marker)
    table = heldout.fit("logistic", data, **OUTCOME, predictors=["b", "marker"]).coefficients
    assert table.se.isna().all()
    assert "separation" in table.note[0]
    assert "'marker'" in table.note[0]


def test_constant_predictor_is_aliased():
    table = heldout.fit("logistic", DATA.assign(b=2.0), **NUMERIC_ROLES).coefficients
    assert list(table.estimate.notna()) == [True, False, False, False, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "0 + a"}, "intercept at each cut"),
        ({"shrinkage": 0.9}, "binary outcome"),
        ({"formula": "a + offset(b)"}, "cannot apply offset"),
    ],
)
def test_unsupported_options_are_refused(options, message):
    with pytest.raises(heldout.HeldoutError, match=message):
        heldout.fit({"name": "logistic"} | options, DATA, **ROLES)
