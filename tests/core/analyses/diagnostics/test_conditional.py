"""Tests along tied and heavy-tailed covariates, and the wording of their findings."""

import re

import numpy as np
import pandas as pd
import pytest
import scipy
from scipy.special import expit

import heldout
from heldout.analyses.diagnostics import conditional
from heldout.stats.smoother import Smoother
from tests.simulations.four_tables import compute_tied_p_values, simulate_tied_covariates
from tests.support import make_sample


def evaluate_report(data, predictors="x"):
    predictions = {"p": "p" if "p" in data else {"mean": "mean", "sd": "sd"}}
    settings = {"predictors": predictors, "resampler": None, "metrics": "rmse", "n_jobs": 1}
    return heldout.evaluate(data, outcome="y", predictions=predictions, **settings).reports["p"]


def evaluate_shift(x, shift):
    y = shift + np.random.default_rng(1).normal(size=len(x))
    return evaluate_report(pd.DataFrame({"x": x, "y": y, "mean": 0.0, "sd": 1.0}))


def test_smoother_terms_are_orthonormal_under_ties():
    for _, x in simulate_tied_covariates(np.random.default_rng(0), 2000).items():
        [(_, smoother)] = Smoother.from_covariates([x.to_numpy(float)], np.ones(len(x)))
        (terms,) = smoother.terms
        assert terms.T @ terms / len(x) == pytest.approx(np.eye(terms.shape[1]), abs=1e-9)


@pytest.mark.parametrize("kind", ["continuous", "count"])
def test_true_model_is_rejected_at_the_nominal_rate_along_tied_covariates(kind):
    p_values = np.concatenate([[*compute_tied_p_values(kind, 1000, s).values()] for s in range(20)])
    assert 0.01 < np.mean(p_values < 0.05) < 0.08
    assert np.nanmin(p_values) > 1e-5


def test_few_rows_beside_the_mode_are_tested_as_one_level():
    x = np.r_[1:13, np.zeros(288)]
    report = evaluate_shift(x, 2.0 * (x > 0))
    row = report.conditional.set_index("level").loc["not 0"]
    assert row.location_p == pytest.approx(scipy.stats.ttest_1samp(report.scores.z[:12], 0).pvalue)
    assert "too low where x is not 0" in report.findings.finding.sum()


def test_region_of_one_value_is_named_by_that_value():
    x = np.r_[np.zeros(1600), np.arange(400) % 8 + 1]
    text = evaluate_shift(x, (x == 0) - 0.5).findings.finding.sum()
    assert "too low where x is 0 (mean z" in text


def test_region_of_a_heavy_tailed_covariate_is_not_widened_by_rounding():
    x = np.random.default_rng(0).lognormal(0, 4, 3000)
    text = evaluate_shift(x, 1.0 * (x < np.quantile(x, 0.2))).findings.finding.sum()
    limit = float(re.search(r"too low where x is (\S+) or less", text)[1].replace(",", ""))
    assert 0.1 < np.mean(x <= limit) < 0.5


def test_negative_slope_is_called_reversed():
    rng = np.random.default_rng(0)
    x, log_odds = np.repeat([0, 1], [300, 1700]), rng.normal(size=2000)
    y = rng.binomial(1, expit(log_odds * np.where(x, 1, -1)))
    report = evaluate_report(pd.DataFrame({"x": x, "p": expit(log_odds), "y": y}))
    assert (
        "Risks are uninformative or reversed where x is 0 (calibration slope -"
        in report.findings.finding.sum()
    )


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [(1.0, "Too many outcomes fall at low centiles"), (0.6, "Predictions are too high")],
)
def test_overdispersed_counts_are_too_high_only_if_their_mean_is(ratio, expected):
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    means = np.exp(1.7 + 0.3 * x) * np.repeat([1, ratio], 2000)
    data = pd.DataFrame({"x": x, "y": rng.negative_binomial(1, 1 / (1 + means))})
    fit = heldout.fit("poisson", data[:2000], outcome="y", predictors="x")
    text = heldout.assess(fit, data[2000:]).findings.finding.sum()
    assert f"{expected} overall" in text
    if ratio == 1:
        assert "too high" not in text
        assert f"mean outcome {data.y[2000:].mean():.4g} and" in text


@pytest.mark.parametrize("roles", [{}, {"weights": "w", "cluster": "family"}])
@pytest.mark.parametrize("kind", ["binary", "continuous"])
def test_batched_tests_equal_those_made_one_at_a_time(kind, roles, monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 3)), columns=["a", "b", "c"])
    data = data.assign(
        tied=data.b.clip(1), site=rng.choice(list("pqrs"), 300, p=[0.5, 0.3, 0.18, 0.02])
    )
    data = data.assign(c=data.c.mask(data.index < 30), w=np.exp(data.a / 3), family=data.index // 3)
    if kind == "binary":
        prediction = heldout.Bernoulli(1 / (1 + np.exp(-data.a.to_numpy())))
        data["y"] = rng.binomial(1, prediction.p)
    else:
        prediction = heldout.Normal(data.a.to_numpy(), np.ones(300))
        data["y"] = rng.normal(data.a)
    sample = make_sample(
        data, predictors=["a", "b", "c", "tied", "site"], imputer="median", **roles
    )
    rows = heldout.Scored.from_sample(sample, prediction, fold=np.arange(300) % 2)

    def build_table():
        subjects = [(rows, sample.outcome.calibration_tests)]
        (tests,) = conditional.run_conditional_tests(sample.x, [], sample.case_weights, subjects)
        return conditional.build_conditional_table(tests)

    batched = build_table()
    monkeypatch.setattr(conditional, "split_batches", lambda items, _: ([item] for item in items))
    assert batched.scale_p.notna().sum() >= 8
    pd.testing.assert_frame_equal(batched, build_table(), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("shift", "expected"),
    [(0.7, "Predictions are too low overall"), (None, "mean prediction 20,000, with mean z")],
)
def test_location_wording_is_not_determined_by_a_few_wide_predictions(shift, expected):
    z = scipy.stats.norm.ppf(np.linspace(0.005, 0.995, 200)) + (shift or 0.7)
    sd = np.full(200, 1000.0)
    sd[[0, 180] if shift else 0] = 1e5 if shift else 1e6  # the errors' variance is mostly theirs
    data = pd.DataFrame({"x": np.arange(200) % 2, "mean": 2e4, "sd": sd, "y": 2e4 + sd * z})
    assert expected in evaluate_report(data).findings.finding.sum()
