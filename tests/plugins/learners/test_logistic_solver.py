import numpy as np
import pandas as pd
import pytest
import scipy

from heldout_plugins.learners.linear_models import _average_risks
from heldout_plugins.learners.regression import Logistic
from tests.support import make_sample


def fit_two_by_two(counts):
    cells = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1]})
    return Logistic().fit(make_sample(cells, "y", ["x"]).resample(np.array(counts, float)), 0)


@pytest.mark.parametrize("counts", [(50, 50, 40, 60), (10**5, 10, 1, 19), (1, 10**6, 10**6, 1)])
def test_odds_ratio_matches_the_closed_form_when_newton_overshoots(counts):
    a, b, c, d = counts
    equation = fit_two_by_two(counts).build_equation()
    assert equation.estimates[0, 1] == pytest.approx(np.log(a * d / (b * c)))
    assert equation.se[0, 1] == pytest.approx(np.sqrt(1 / a + 1 / b + 1 / c + 1 / d))


@pytest.mark.parametrize("counts", [(5, 5, 0, 1), (10**6, 10**5, 0, 1), (10**6, 10**5, 10**6, 0)])
def test_empty_cell_is_separation_at_any_sample_size(counts):
    (note,) = fit_two_by_two(counts).notes()
    assert note.startswith("separation")


@pytest.mark.parametrize("variance", [1e-6, 0.0099, 0.0101, 4])
def test_average_risk_matches_quadrature(variance):
    log_odds = np.linspace(-6, 6, 25)
    nodes, weights = scipy.special.roots_hermitenorm(100)
    expected = (
        scipy.special.expit(log_odds[:, None] + variance**0.5 * nodes) @ weights / weights.sum()
    )
    np.testing.assert_allclose(_average_risks(log_odds, np.full(25, variance)), expected, atol=1e-8)
