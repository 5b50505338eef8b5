"""Means of skewed distributions, and the metrics that use them."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

import heldout
from heldout.distributions.shash import ShashTransformed
from heldout_plugins.metrics import errors

CENTILES = (np.arange(50_000) + 0.5) / 50_000


def make_shash(row_count, *parameters):
    return heldout.Shash(*(np.full(row_count, value) for value in parameters))


@pytest.mark.parametrize("parameters", [(1, 0.5, 0.6, 0.7), (0, 1, -0.4, 1.7), (0.5, 4, 0, 1)])
def test_means_equal_the_average_quantile(parameters):
    shape = make_shash(len(CENTILES), *parameters)
    base = heldout.StudentT(*(np.full(len(CENTILES), value) for value in (3, 2, 500)))
    for prediction in (shape, ShashTransformed(base, shape)):
        expected = prediction.quantile(CENTILES).mean()
        assert prediction.take(slice(1)).mean[0] == pytest.approx(expected, rel=2e-3)


def test_t_quantile_is_finite_where_its_tail_underflows():
    prediction, z = heldout.StudentT(np.zeros(4), np.ones(4), np.full(4, 200)), [-60, -2, 2, 60]
    quantiles = prediction.at(np.array(z, float))
    np.testing.assert_allclose(prediction.z(quantiles), z, rtol=0.005)
    assert quantiles[2] == pytest.approx(stats.t.ppf(stats.norm.cdf(2), 200))


def test_squared_errors_use_the_mean_and_absolute_errors_the_median():
    rng = np.random.default_rng(0)
    prediction = make_shash(300, rng.normal(size=300), rng.uniform(1, 2, 300), 1, 0.8)
    y, mean = prediction.at(rng.normal(size=300)), prediction.mean
    expected = {
        errors.MeanError: (y - mean).mean(),
        errors.RootMeanSquaredError: sk.root_mean_squared_error(y, mean),
        errors.RSquared: sk.r2_score(y, mean),
        errors.ExplainedVariance: sk.explained_variance_score(y, mean),
        errors.ErrorVariance: (y - mean).var(ddof=1),
        errors.PredictionVariance: mean.var(ddof=1),
        errors.Correlation: np.corrcoef(y, mean)[0, 1],
        errors.MeanAbsoluteError: sk.mean_absolute_error(y, prediction.quantile(0.5)),
    }
    rows = heldout.Scored(y, prediction)
    actual = {metric: metric().score(rows, rows.weights)[0] for metric in expected}
    assert actual == pytest.approx(expected)
