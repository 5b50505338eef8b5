"""A shareable fit has no baseline hazard from which one row's hazard ratio can be computed."""

import re

import numpy as np
import pandas as pd
import pytest

import heldout

HORIZON = 0.8


def simulate_follow_up(row_count=400, competing_rate=0.0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=row_count)
    event = rng.exponential(np.exp(-0.7 * x))
    competing = rng.exponential(np.exp(0.3 * x)) / max(competing_rate, 1e-9)
    times = np.column_stack([rng.uniform(0, 4, row_count), event, competing])
    return pd.DataFrame({"x": x, "t": times.min(axis=1), "status": times.argmin(axis=1)})


def fit_model(data, learner="cox", horizon=HORIZON):
    roles = {"outcome": "status", "time": "t", "predictors": "x", "horizon": horizon}
    return heldout.fit(learner, data, n_jobs=1, **roles)


def reload_fit(fit, directory, **options):
    fit.save(directory / "fit.heldout", **options)
    return heldout.load_fit(directory / "fit.heldout")


def count_matches(increments, ratios, tolerance=1e-8):
    """Count the differences of consecutive risk-set sums that equal some row's hazard ratio."""
    differences = -np.diff(1 / increments[increments > 0])
    return int((np.abs(differences[:, None] - ratios).min(axis=1) < tolerance).sum())


def count_recovered_rows(fit, data):
    prediction = fit.predict(data)
    curves = prediction.take(np.zeros(len(data), int))
    hazards, totals = -np.log1p(-curves.cdf(np.sort(data.t))), -np.log1p(-prediction.mean)
    return count_matches(np.diff(hazards), totals / totals[0])


@pytest.mark.parametrize(
    "learner",
    [
        "cox",
        {"name": "elastic_net", "penalty": 0.01},
        {"name": "boosting", "rounds": 5},
        {"name": "best_of", "learners": ["cox", {"name": "elastic_net", "penalty": 1}], "folds": 2},
    ],
)
def test_saved_fit_reveals_no_row_and_is_exact_at_the_horizon(learner, tmp_path):
    fit = fit_model(data := simulate_follow_up(), learner)
    loaded = reload_fit(fit, tmp_path)
    assert count_recovered_rows(fit, data) > 100
    assert count_recovered_rows(loaded, data) == 0
    np.testing.assert_allclose(loaded.predict(data).mean, fit.predict(data).mean, rtol=1e-13)
    np.testing.assert_allclose(loaded.predict(data).cdf(0.4), fit.predict(data).cdf(0.4), atol=0.01)
    for original, options in (loaded, {}), (fit, {"include_fingerprints": True}):
        actual = reload_fit(original, tmp_path, **options).predict(data).cdf(0.4)
        np.testing.assert_array_equal(actual, original.predict(data).cdf(0.4))


def test_close_horizons_reveal_no_row(tmp_path):
    data = simulate_follow_up()
    horizons = np.sort(data.t[data.status == 1])[50:70].tolist()
    fit = fit_model(data, horizon=horizons)
    loaded = reload_fit(fit, tmp_path)
    assert count_recovered_rows(loaded, data) == 0
    for horizon in horizons:
        actual, expected = loaded.predict(data).cdf(horizon), fit.predict(data).cdf(horizon)
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_heavily_tied_times_keep_their_steps(tmp_path):
    data = simulate_follow_up().assign(t=lambda rows: np.ceil(4 * rows.t))
    fit = fit_model(data, horizon=[4, 2])
    loaded = reload_fit(fit, tmp_path).predict(data)
    for time, tolerance in (0.9, 0), (1, 1e-3), (2, 1e-14), (3.5, 1e-3), (4, 1e-14):
        np.testing.assert_allclose(loaded.cdf(time), fit.predict(data).cdf(time), atol=tolerance)


@pytest.mark.parametrize(("rate", "tolerance"), [(0.1, 2e-3), (0.7, 1e-4)])
def test_competing_risks_are_close_and_their_equation_reveals_no_row(rate, tolerance, tmp_path):
    fit = fit_model(data := simulate_follow_up(competing_rate=rate))
    loaded = reload_fit(fit, tmp_path)
    np.testing.assert_allclose(loaded.predict(data).mean, fit.predict(data).mean, atol=tolerance)
    assert loaded.equations == fit.equations
    printed = re.search(r"dH1 = \[(.*)\]", fit.equations["status"])[1]
    increments = np.array(printed.split(","), float)
    run_lengths = np.unique(increments[increments > 0], return_counts=True)[1]
    assert run_lengths.min() >= 5


@pytest.mark.parametrize("horizon", [0.004, HORIZON])
def test_fit_with_few_events_is_savable(horizon, tmp_path):
    data = simulate_follow_up()
    fit = fit_model(data := data.assign(status=data.status * (data.index < 8)), horizon=horizon)
    actual = reload_fit(fit, tmp_path).predict(data).mean
    np.testing.assert_allclose(actual, fit.predict(data).mean, rtol=1e-13)
