"""A learner of points gets a distribution whose spread and shape follow its prediction."""

import attrs
import numpy as np
import pandas as pd
import pytest
import scipy
from sklearn.linear_model import LinearRegression

import heldout
from heldout.training.spread import Spread, _Likelihood
from tests.support import make_sample

ROLES = {"outcome": "y", "predictors": ["x"], "n_jobs": 1}
# Each draws outcomes whose mean is `x`.
OUTCOMES = {
    "lognormal": lambda rng, x: x * rng.lognormal(-0.125, 0.5, len(x)),
    "heavy tails": lambda rng, x: x * (1 + rng.standard_t(3, len(x))),
    "negative": lambda rng, x: x * (2 - rng.gamma(4, 0.25, len(x))),
    "zeros": lambda rng, x: rng.gamma(rng.poisson(x / 4), 4),
    "counts": lambda rng, x: rng.negative_binomial(2, 2 / (2 + x)) * 1.0,
}


def simulate_rows(kind, row_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(1.5, 0.7, row_count)
    return pd.DataFrame({"x": x, "y": OUTCOMES[kind](rng, x)})


def fit_spread(rows, may_shift=True, **fields):
    sample = attrs.evolve(make_sample(rows, predictors=["x"]), **fields)
    return Spread.fit(sample, rows.x.to_numpy(), 0, may_shift=may_shift)


@pytest.mark.parametrize("kind", OUTCOMES)
def test_each_tail_is_calibrated_in_each_fifth(kind):
    spread, new = fit_spread(simulate_rows(kind, 3000)), simulate_rows(kind, 10_000, 1)
    x, y = new.x.to_numpy(), new.y.to_numpy()
    prediction, normal = spread.apply(x), Spread(spread.sd).apply(x)
    lower, upper = prediction.quantile(0.05), prediction.quantile(0.95)
    tails = pd.DataFrame({"below": y < lower, "at_most": y <= lower, "above": y > upper})
    rates = tails.groupby(pd.qcut(x, 5)).mean()
    assert rates.below.max() < 0.085
    assert rates.at_most.min() > 0.02
    assert rates.above.between(0.02, 0.085).all()
    assert (lower.min() >= 0) == (y.min() >= 0)
    assert prediction.log_density(y).mean() > normal.log_density(y).mean() + 0.2
    assert prediction.crps(y).mean() < normal.crps(y).mean()
    np.testing.assert_array_equal([prediction.mean, prediction.point], [x, x])


@pytest.mark.parametrize("kind", ["heavy tails", "zeros"])
def test_scores_match_numerical_integration(kind):
    x, y = np.array([0.3, 0.3, 5.0, 5.0]), np.array([0.0, 2.0, 0.0, 7.0])
    prediction = fit_spread(simulate_rows(kind, 1000)).apply(x)
    levels = (np.arange(20_000) + 0.5) / 20_000
    for row in range(len(x)):
        copies = prediction.take(np.full(len(levels), row))
        quantiles = copies.quantile(levels)
        pinball = ((y[row] < quantiles) - levels) * (quantiles - y[row])
        assert prediction.crps(y)[row] == pytest.approx(2 * pinball.mean(), rel=5e-3)
    slope = (prediction.cdf(3.0 + 1e-5) - prediction.cdf(3.0 - 1e-5)) / 2e-5
    np.testing.assert_allclose(np.exp(prediction.log_density(3.0)), slope, rtol=1e-5)
    assert np.isfinite([prediction.log_density(-1.0), prediction.z(-1.0)]).all()


def test_derivatives_match_finite_differences():
    rng = np.random.default_rng(0)
    likelihood = _Likelihood(rng.normal(size=20), np.zeros(20), np.ones(20), np.arange(20) < 8)
    parameters = rng.normal(0, 0.3, (4, 20))
    for index, step in enumerate(1e-6 * np.eye(4)[..., None]):
        above, below = (likelihood._differentiate(parameters + s)[0] for s in (step, -step))
        actual = likelihood._differentiate(parameters)[1][index]
        np.testing.assert_allclose(actual, (above - below) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("row_count", [12, 60, 500])
def test_homoscedastic_normal_errors_keep_one_sd(row_count):
    rng = np.random.default_rng(row_count)
    x, errors = rng.normal(120, 10, (2, row_count)) - [[0], [120]]
    prediction = fit_spread(pd.DataFrame({"x": x, "y": x + errors})).apply(x)
    assert type(prediction) is heldout.Normal
    np.testing.assert_allclose(prediction.sigma, np.sqrt(np.mean(errors**2)))


def test_bias_still_shows_in_z_scores():
    rows = simulate_rows("lognormal", 2000)
    rows["y"] *= 1.5
    prediction = fit_spread(rows).apply(rows.x.to_numpy())
    assert prediction.z(rows.y.to_numpy()).mean() > 0.4
    np.testing.assert_allclose(prediction.latent.mean, rows.x, rtol=1e-4)


def test_weights_select_the_population():
    rows = simulate_rows("negative", 2000)
    is_noisy = np.arange(2000) % 2 == 0
    rows["y"] = rows.x + (rows.y - rows.x) * np.where(is_noisy, 10, 1)
    prediction = fit_spread(rows, weights=np.where(is_noisy, 1e-5, 2)).apply(np.array([5.0]))
    expected = 5 * (2 - scipy.stats.gamma(4, scale=0.25).ppf([0.95, 0.05]))
    actual = [prediction.quantile(q)[0] for q in (0.05, 0.95)]
    np.testing.assert_allclose(actual, expected, atol=0.7)


def test_copies_in_a_cluster_are_no_evidence_of_a_shape():
    rng = np.random.default_rng(0)
    x, errors = rng.normal(size=(2, 60)).repeat(30, axis=1)
    rows = pd.DataFrame({"x": x, "y": x + errors})
    assert fit_spread(rows).curves is not None
    assert fit_spread(rows, cluster=np.arange(60).repeat(30)).curves is None


def test_stored_predictions_are_nobodys():
    rows = simulate_rows("lognormal", 101)
    spread = fit_spread(rows)
    assert len(spread.predictions) <= 10
    assert not np.isin(spread.predictions, rows).any()


def test_entry_points_keep_the_point_and_the_bound(tmp_path):
    train, new = simulate_rows("zeros", 1500), simulate_rows("zeros", 1500, 1)
    fit = heldout.fit(LinearRegression(), train, **ROLES)
    fit.save(tmp_path / "fit.heldout")
    table = heldout.load_fit(tmp_path / "fit.heldout").predict_table(new, [0.05, 0.5, 0.95])
    pd.testing.assert_frame_equal(table, fit.predict_table(new, [0.05, 0.5, 0.95]))
    expected = LinearRegression().fit(train[["x"]], train.y).predict(new[["x"]])
    np.testing.assert_allclose(table[["predicted", "mean"]].T, [expected, expected])
    assert table["q0.05"].min() == 0
    report = heldout.assess(fit, new, n_jobs=1)
    np.testing.assert_allclose(report.scores["median"], table["q0.5"])
    np.testing.assert_allclose(report.scores.z, table.z)
    assert report.overall.rmse[0] == pytest.approx(np.sqrt(np.mean((new.y - expected) ** 2)))
    calibrated = heldout.calibrate(fit, new[:500])
    assert calibrated.predict(new).quantile(0.01).min() == 0
    for model in fit, calibrated, heldout.calibrate(fit, new[:500], method="conformal"):
        assert model.predict(new).cdf(0).mean() == pytest.approx((new.y == 0).mean(), abs=0.04)
    crossfitted = heldout.crossfit(LinearRegression(), train, folds=2, **ROLES)
    # A third of the outcomes are 0, whose z-scores are randomized.
    for result in report, crossfitted, heldout.assess(calibrated, new[500:], n_jobs=1):
        assert result.marginal.cover_90[0] == pytest.approx(0.9, abs=0.03)
    updated = heldout.calibrate(fit, new.assign(extra=new.index % 3), add="extra")
    assert "extra" in set(updated.coefficients.term)


def test_missing_predictor_widens_the_interval():
    train = simulate_rows("lognormal", 300)
    train.loc[:20, "x"] = np.nan
    imputer = {"name": "multiple", "imputations": 2}
    fit = heldout.fit(LinearRegression(), train, imputer=imputer, **ROLES)
    prediction = fit.predict(pd.DataFrame({"x": [np.nan, train.x.mean()]}))
    widths = prediction.quantile(0.95) - prediction.quantile(0.05)
    assert widths[0] > 1.2 * widths[1]
