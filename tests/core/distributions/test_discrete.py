import numpy as np
import pytest
from scipy import stats

from heldout.distributions.discrete import NegativeBinomial, Poisson, randomize_jitter, reset_jitter
from heldout.outcomes.continuous.calibrators import ShashCalibrator

MEANS = np.array([0.05, 1.5, 12, 400])
FAMILIES = [
    (Poisson(MEANS), stats.poisson(MEANS)),
    (NegativeBinomial(MEANS, np.full(4, 30.0)), stats.nbinom(30, 30 / (30 + MEANS))),
]


@pytest.mark.parametrize(("actual", "expected"), FAMILIES)
def test_quantiles_and_crps_match_scipy(actual, expected):
    for q in (0.001, 0.3, 0.5, 0.999):
        np.testing.assert_array_equal(actual.quantile(q), expected.ppf(q))
    y, counts = np.array([30, 0, 12, 380.0]), np.arange(3000)[:, None]
    expected_crps = ((expected.cdf(counts) - (counts >= y)) ** 2).sum(axis=0)
    np.testing.assert_allclose(actual.crps(y), expected_crps, atol=1e-6)
    assert np.isnan(actual.spread_over(np.arange(5) > 0).point).tolist() == [1, 0, 0, 0, 0]


def test_randomized_z_scores_are_normal_and_reproducible():
    y, mean = np.random.default_rng(0).poisson(0.4, 4000), np.full(2000, 0.4)
    prediction = Poisson.concatenate([Poisson(mean), NegativeBinomial(mean + 1e-4, mean * 1e6)])
    randomized = randomize_jitter(prediction)
    z = randomized.z(y)
    assert stats.kstest(z, "norm").pvalue > 0.01
    np.testing.assert_array_equal(randomize_jitter(prediction).take(slice(5, 9)).z(y[5:9]), z[5:9])
    np.testing.assert_array_equal(reset_jitter(randomized).z(y), prediction.z(y))


def test_z_score_is_the_mid_p_quantile_even_in_the_far_tail():
    assert Poisson([0.4]).z(0)[0] == pytest.approx(stats.norm.ppf(np.exp(-0.4) / 2))
    assert 8 < Poisson([1.0]).z(40)[0] < Poisson([1.0]).z(400)[0] < np.inf


def test_calibrated_counts_remain_a_distribution_of_counts():
    prediction = ShashCalibrator(0.5, 1.3, 0.2, 0.9).apply(Poisson(MEANS[:3]))
    masses = np.exp([prediction.log_density(count) for count in range(200)])
    np.testing.assert_allclose(masses.sum(axis=0), 1)
    np.testing.assert_allclose(np.arange(200) @ masses, prediction.mean, atol=1e-6)
    assert (prediction.mean > MEANS[:3]).all()


def test_calibrated_mean_is_accurate_over_a_wide_support():
    mean = np.array([50, 1e3, 1e6])
    for base in (Poisson(mean), NegativeBinomial(mean, np.ones(3))):
        np.testing.assert_allclose(ShashCalibrator(0, 1, 0, 1).apply(base).mean, mean, rtol=1e-4)
