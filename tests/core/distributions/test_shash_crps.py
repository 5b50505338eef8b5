import itertools

import numpy as np
import pytest
from scipy.integrate import quad

import heldout
from heldout.distributions.spread import NonNegativeSpread


def integrate_crps(distribution, y):
    edges = np.unique([y, 0, *(distribution.at(z)[0] for z in (-7.0, -3.0, 0.0, 3.0, 7.0))])
    return sum(
        quad(lambda t: (distribution.cdf(t)[0] - (t >= y)) ** 2, start, end, limit=200)[0]
        for start, end in itertools.pairwise(edges)
    )


@pytest.mark.parametrize("is_censored", [False, True])
@pytest.mark.parametrize(
    "parameters", [(1, 2, 0, 1), (0.5, 1, 0.8, 0.6), (-2, 1, -0.5, 2), (30, 1, 0.3, 0.8)]
)
def test_crps_matches_adaptive_quadrature(parameters, is_censored):
    distribution = heldout.Shash(*np.array(parameters)[:, None])
    if is_censored:
        distribution = NonNegativeSpread(distribution.mu, distribution, np.ones(1), np.ones(1) / 2)
    for y in (-1.0, 0.0, 1.5, 31.0):
        expected = pytest.approx(integrate_crps(distribution, y), rel=1e-5, abs=1e-6)
        assert distribution.crps(np.array([y]))[0] == expected
