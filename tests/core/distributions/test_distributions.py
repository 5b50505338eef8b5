import numpy as np
import pytest
from scipy import integrate, stats

from heldout import Bernoulli, Distribution, Mixture, Normal, Predictive, Shash, StudentT
from heldout.distributions.shash import ShashTransformed

ONE = np.ones(1)
TWO_NORMALS = Mixture(Normal([[0.0, 1.0]], [[1.0, 2.5]]), np.array([[0.7, 0.3]]))
FAMILIES = [
    Normal(3 * ONE, 2 * ONE),
    StudentT(ONE, 2 * ONE, 5 * ONE),
    Shash(ONE, 2 * ONE, 0.6 * ONE, 0.7 * ONE),
    TWO_NORMALS,
    ShashTransformed(TWO_NORMALS, Shash(0.2 * ONE, 1.2 * ONE, -0.3 * ONE, 1.1 * ONE)),
]


def compute_integral(function, low=-np.inf, high=np.inf):
    return integrate.quad(lambda y: function(y)[0], low, high)[0]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: type(family).__name__)
def test_cdf_mean_quantile_and_crps_match_numerical_integration(family):
    def compute_density(y):
        return np.exp(family.log_density(y))

    assert compute_integral(compute_density, high=2.0) == pytest.approx(family.cdf(2.0)[0])
    assert compute_integral(lambda y: y * compute_density(y)) == pytest.approx(
        family.mean[0], rel=1e-3
    )
    for q in (1e-6, 0.2, 0.5, 0.99):
        assert family.cdf(family.quantile(q))[0] == pytest.approx(q, rel=1e-8)
    for y in (-60.0, -1.0, 1.5, 9.0):
        below = compute_integral(lambda t: family.cdf(t) ** 2, -300, y)
        above = compute_integral(lambda t: (1 - family.cdf(t)) ** 2, y, 300)
        assert family.crps(y * ONE)[0] == pytest.approx(below + above, rel=2e-5)


def test_distributions_match_closed_forms_and_scipy():
    expected = stats.norm.cdf(np.sinh(0.7 * np.arcsinh((4 - 1) / (2 * 0.7)) - 0.6))
    assert FAMILIES[2].cdf(4.0)[0] == pytest.approx(expected)
    assert FAMILIES[1].log_density(4.0)[0] == pytest.approx(stats.t.logpdf(4, 5, 1, 2))
    assert Distribution.crps(FAMILIES[0], ONE)[0] == pytest.approx(FAMILIES[0].crps(ONE)[0])


def test_extreme_z_scores_keep_precision():
    y, ones = np.array([-40.0, 8, 10, 40]), np.ones(4)
    equal_mixture = Mixture(Normal(np.zeros((4, 2)), np.ones((4, 2))), np.full((4, 2), 0.5))
    for family in (Normal(0 * ones, ones), equal_mixture, StudentT(0 * ones, ones, 1e9 * ones)):
        np.testing.assert_allclose(family.z(y), y, rtol=1e-5)


def test_concatenate_accepts_different_families():
    stacked = Predictive.concatenate(FAMILIES)
    for method in ("z", "log_density", "crps"):
        expected = [getattr(family, method)(ONE)[0] for family in FAMILIES]
        np.testing.assert_allclose(getattr(stacked, method)(np.ones(5)), expected)


def test_bernoulli_quantile_is_zero_or_one():
    assert Bernoulli([0.2, 0.7]).quantile(0.5).tolist() == [0, 1]
