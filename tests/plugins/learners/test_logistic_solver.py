import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy
from sklearn.linear_model import LogisticRegression

from heldout_plugins.learners import logistic_solver
from heldout_plugins.learners.linear_models import average_risks
from heldout_plugins.learners.regression import Logistic
from heldout_plugins.learners.terms import Terms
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
    np.testing.assert_allclose(average_risks(log_odds, np.full(25, variance)), expected, atol=1e-8)


def solve_classes(row_count, predictor_count, class_count):
    """Return the solution for simulated classes, and the predictors, classes and weights."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, predictor_count))
    utilities = x[:, :1] * rng.normal(size=class_count) + rng.gumbel(size=(row_count, class_count))
    y, weights = utilities.argmax(axis=1), rng.integers(1, 4, row_count).astype(float)
    frame = pd.DataFrame(x).add_prefix("x")
    sample = make_sample(frame.assign(y=y % 2), "y", list(frame)).resample(weights)
    indicators = 1.0 * (y == np.arange(1, class_count)[:, None])
    terms, design = Terms.from_sample(sample, None)
    return logistic_solver.maximize_likelihood(terms, design, indicators, weights), x, y, weights


def test_conjugate_gradients_match_scikit_learn(monkeypatch):
    monkeypatch.setattr(logistic_solver, "MAX_DENSE_COEFFICIENTS", 0)
    solution, x, y, weights = solve_classes(500, 8, 5)
    reference = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10).fit(x, y, weights)
    assert solution.is_converged
    np.testing.assert_allclose(solution.p.T, reference.predict_proba(x)[:, 1:], atol=1e-6)


def test_50_classes_and_300_predictors_fit_in_bounded_memory():
    tracemalloc.start()
    try:
        solution, _, y, _ = solve_classes(400, 300, 50)
        assert tracemalloc.get_traced_memory()[1] < 50e6  # the information would take 1.7e9
    finally:
        tracemalloc.stop()
    assert not solution.is_converged  # so few rows are separable
    np.testing.assert_allclose(solution.p, y == np.arange(1, 50)[:, None], atol=1e-6)
