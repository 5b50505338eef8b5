import attrs
import numpy as np
import pytest
import scipy

from heldout import Bounded, Mixture, Normal, OutcomeScale, Shash
from heldout.distributions.discrete import randomize_jitter
from heldout.outcomes.continuous.calibrators import ShashCalibrator

LOG = OutcomeScale("log", 0, np.inf, 1e-6, 1e6)
SCORE = OutcomeScale("logit", 0, 30, 5, 29.5, is_rounded=True)
COUNTS = np.arange(31.0)


def make_normal(row_count, mu, sigma):
    return Normal(np.full(row_count, mu), np.full(row_count, sigma))


def test_log_scale_matches_the_lognormal():
    y, expected = np.array([0.2, 2, 9]), scipy.stats.lognorm(0.6, scale=np.e)
    actual = Bounded(make_normal(3, 1, 0.6), LOG)
    np.testing.assert_allclose(actual.log_density(y), expected.logpdf(y))
    np.testing.assert_allclose(actual.cdf(y), expected.cdf(y))
    np.testing.assert_allclose(actual.quantile(0.025), expected.ppf(0.025))
    np.testing.assert_allclose(actual.mean, expected.mean(), rtol=1e-4)
    w, phi = (np.log(y) - 1) / 0.6, scipy.stats.norm.cdf
    crps = y * (2 * phi(w) - 1) - 2 * expected.mean() * (phi(w - 0.6) + phi(0.6 / 2**0.5) - 1)
    np.testing.assert_allclose(actual.crps(y), crps, rtol=1e-4)


@pytest.mark.parametrize("transform", ["identity", "sqrt", "log", "logit"])
def test_density_and_point_masses_sum_to_one(transform):
    scale, y = OutcomeScale(transform, 0, 10, 1, 8, mass_width=0.2), np.linspace(0, 10, 4001)
    low, high = scale.apply(np.array([0.0, 10]))
    actual = Bounded(make_normal(len(y), (low + high) / 2 + 0.1, (high - low) / 2), scale)
    masses = np.exp(actual.log_density(y)) * np.r_[0.2, np.full(len(y) - 2, y[1]), 0.2]
    assert masses.sum() == pytest.approx(1, abs=1e-3)
    assert masses @ y == pytest.approx(actual.mean[0], abs=0.01)
    np.testing.assert_allclose(actual.at(actual.z(y)), y, atol=1e-9)


@pytest.mark.parametrize("family", ["shash", "mixture", "calibrated"])
def test_rounded_score_matches_sums_over_its_support(family):
    latent = Shash(*(np.full(31, value) for value in (3, 1.2, -0.2, 0.9)))
    if family == "mixture":
        components = Normal(np.tile([2, 4], (31, 1)), np.ones((31, 2)))
        latent = Mixture(components, np.full((31, 2), 0.5))
    actual = Bounded(latent, SCORE)
    if family == "calibrated":
        actual = ShashCalibrator(0.3, 1.2, 0.1, 1.0).apply(actual)
    masses = np.exp(actual.log_density(COUNTS))
    cdf = masses.cumsum()
    assert cdf[-1] == pytest.approx(1)
    np.testing.assert_allclose(actual.cdf(COUNTS + 0.9), cdf, atol=1e-12)
    np.testing.assert_allclose(scipy.special.ndtr(actual.z(COUNTS)), cdf - masses / 2)
    assert actual.quantile(0.3)[0] == cdf.searchsorted(0.3)
    assert actual.mean[0] == pytest.approx(masses @ COUNTS, abs=0.005)
    crps = ((cdf - (COUNTS[:, None] <= COUNTS)) ** 2).sum(axis=1)
    np.testing.assert_allclose(actual.crps(COUNTS), crps, atol=1e-4)


def test_randomized_z_scores_are_normal_under_a_ceiling():
    actual = Bounded(make_normal(5000, 4, 1), SCORE)
    y = actual.at(np.random.default_rng(0).normal(size=5000))
    assert np.mean(y == 30) > 0.4
    assert scipy.stats.kstest(randomize_jitter(actual).z(y), "norm").pvalue > 0.01


@pytest.mark.parametrize("is_rounded", [False, True])
def test_impossible_outcomes_have_finite_scores_and_missing_rows_have_none(is_rounded):
    actual = Bounded(make_normal(3, 2, 1), attrs.evolve(SCORE, is_rounded=is_rounded))
    y = np.array([-4, 0, 35.0])
    assert np.isfinite([actual.z(y), actual.log_density(y), actual.crps(y)]).all()
    assert actual.cdf(y)[[0, 2]].tolist() == [0, 1]
    assert np.isnan(actual.z(np.nan)).all()
    gaps = actual.take([0]).spread_over(np.array([False, False, True]))
    values = gaps.z(y), gaps.cdf(y), gaps.log_density(y), gaps.crps(y), gaps.mean, gaps.point
    assert np.isnan(values).tolist() == [[True, True, False]] * 6


def test_mixing_copies_adds_the_variance_of_their_means():
    components = Normal([[0, 1], [6, 9], [2, 2], [2, 2]], np.full((4, 2), 3))
    copies = Bounded(Mixture(components, np.full((4, 2), 0.5)), LOG)
    actual = copies.mix_copies(np.array([0.5, 0.5])).latent.components
    np.testing.assert_allclose(actual.mu, [[3, 5], [2, 2]])
    np.testing.assert_allclose(actual.sigma, [[18**0.5, 5], [3, 3]])
