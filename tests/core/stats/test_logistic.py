import numpy as np

from heldout.stats import LogisticProblem
from heldout.stats.splines import build_natural_spline


def test_large_collinear_terms_are_not_singular():
    x, y = np.repeat([-64.0, 64.0], 4), np.array([1.0, 0, 0, 0, 1, 1, 1, 0])
    problem = LogisticProblem(np.array([np.ones(8), x, x]), np.zeros(8), y)
    actual = problem.predict_probabilities(problem.fit(np.ones((1, 8))))[0]
    np.testing.assert_allclose(actual, np.repeat([0.25, 0.75], 4), atol=1e-6)


def test_spline_that_separates_few_rows_converges_in_every_replicate():
    rng = np.random.default_rng(3)
    logit = rng.normal(-1, 1.3, 30)
    y = rng.random(30) < 1 / (1 + np.exp(-logit))
    terms = build_natural_spline(logit, np.quantile(logit, [0.05, 0.35, 0.65, 0.95])).T
    problem = LogisticProblem(terms, logit, y.astype(float))
    weights = rng.multinomial(30, np.full(30, 1 / 30), 300).astype(float)
    residuals = y - problem.predict_probabilities(problem.fit(weights))
    assert np.abs(np.vecdot(weights, residuals)).max() < 0.02  # the intercept's score equation
