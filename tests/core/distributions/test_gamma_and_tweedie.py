import numpy as np
import pytest
import scipy

import heldout
from heldout.distributions.discrete import randomize_jitter
from heldout.outcomes.continuous.calibrators import ShashCalibrator

# The mean, dispersion and power: mostly zeros, some zeros, almost gamma, and almost normal.
PARAMETERS = [(0.05, 3, 1.5), (2, 1.5, 1.2), (5, 1, 1.9), (400, 0.02, 1.4)]


def build_tweedie(parameters, row_count):
    return heldout.Tweedie(*(np.full(row_count, value) for value in parameters))


def compute_mixture(parameters, method, y):
    """Sum every term of the Poisson mixture of gamma distributions."""
    mean, dispersion, power = parameters
    rate, counts = mean ** (2 - power) / (dispersion * (2 - power)), np.arange(1, 5000)[:, None]
    shape, scale = (2 - power) / (power - 1), dispersion * (power - 1) * mean ** (power - 1)
    terms = getattr(scipy.stats.gamma, method)(y, counts * shape, scale=scale)
    return (scipy.stats.poisson.pmf(counts, rate) * terms).sum(axis=0), np.exp(-rate)


def integrate_crps(distribution, y):
    """Apply the midpoint rule to one row, with `y` on an edge."""
    high = max(distribution.quantile(1 - 1e-8)[0], y)
    edges = np.union1d(np.linspace(0, high**0.25, 4000) ** 4, y)
    grid = (edges[1:] + edges[:-1]) / 2
    cdf = distribution.take(np.zeros(len(grid), int)).cdf(grid)
    return (cdf - (grid > y)) ** 2 @ np.diff(edges)


def test_gamma_matches_scipy():
    mean, shape, y = np.array([1.0, 20, 3]), np.array([0.3, 5, 80]), np.array([0.01, 90, 2.5])
    actual, expected = heldout.Gamma(mean, shape), scipy.stats.gamma(shape, scale=mean / shape)
    np.testing.assert_allclose(actual.cdf(y), expected.cdf(y))
    np.testing.assert_allclose(actual.log_density(y), expected.logpdf(y))
    np.testing.assert_allclose(actual.quantile(0.9), expected.ppf(0.9))
    scores = [integrate_crps(actual.take([row]), y[row]) for row in range(3)]
    np.testing.assert_allclose(actual.crps(y), scores, 1e-4)
    assert np.isfinite(actual.z(1e4 * mean)).all()
    assert np.isneginf([actual.z(-1.0), actual.log_density(0.0)]).all()


@pytest.mark.parametrize("parameters", PARAMETERS)
def test_tweedie_matches_its_definition(parameters):
    tweedie, levels = build_tweedie(parameters, 4), np.array([0.01, 0.5, 0.9, 1 - 1e-7])
    y = tweedie.quantile(levels)
    cdf, mass = compute_mixture(parameters, "cdf", y)
    np.testing.assert_allclose([tweedie.cdf(y), cdf + mass], 2 * [np.maximum(levels, mass)], 1e-8)
    density = np.where(y > 0, compute_mixture(parameters, "pdf", y)[0], mass)
    np.testing.assert_allclose(tweedie.log_density(y), np.log(density), 1e-8)
    np.testing.assert_allclose(tweedie.crps(y), [integrate_crps(tweedie, v) for v in y], 2e-3)
    assert np.isfinite(tweedie.z(1e5)).all()


def test_tweedie_z_scores_are_normal_despite_zeros():
    rng = np.random.default_rng(0)
    y = rng.gamma(rng.poisson(0.5, 4000), 2)  # the mean is 1, the dispersion 4 and the power 1.5
    z = randomize_jitter(build_tweedie((1, 4, 1.5), len(y))).z(y)
    assert scipy.stats.kstest(z, "norm").pvalue > 0.01


def test_calibrated_tweedie_keeps_a_consistent_mass_at_zero():
    grid, calibrator = np.linspace(1e-9, 150, 6001), ShashCalibrator(0.3, 1.2, 0.1, 1.0)
    calibrated = calibrator.apply(build_tweedie((1, 4, 1.5), len(grid)))
    density, first = np.exp(calibrated.log_density(grid)), calibrated.take([0])
    mass = np.exp(first.log_density(0.0))
    np.testing.assert_allclose(
        [first.cdf(0.0), 1 - np.trapezoid(density, grid)[None]], [mass] * 2, 1e-3
    )
    np.testing.assert_allclose(first.mean, np.trapezoid(grid * density, grid), 1e-3)
    np.testing.assert_allclose(first.cdf(first.quantile(0.9)), 0.9)


@pytest.mark.parametrize("family", ["gamma", "tweedie"])
def test_mixed_copies_have_the_variance_of_the_mixture(family):
    means, halves = np.array([1.0, 3.0]), np.full(2, 0.5)
    if family == "gamma":
        mixed = heldout.Gamma(means, halves).mix_copies(halves)
        assert mixed.mu**2 / mixed.shape == pytest.approx(np.mean(2 * means**2) + 1)
    else:
        mixed = heldout.Tweedie(means, halves, 3 * halves).mix_copies(halves)
        assert mixed.dispersion * mixed.mu**1.5 == pytest.approx(np.mean(means**1.5 / 2) + 1)
