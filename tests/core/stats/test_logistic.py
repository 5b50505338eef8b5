import numpy as np

from heldout.stats import LogisticProblem


def test_large_collinear_terms_are_not_singular():
    x, y = np.repeat([-64.0, 64.0], 4), np.array([1.0, 0, 0, 0, 1, 1, 1, 0])
    problem = LogisticProblem(np.array([np.ones(8), x, x]), np.zeros(8), y)
    actual = problem.predict_probabilities(problem.fit(np.ones((1, 8))))[0]
    np.testing.assert_allclose(actual, np.repeat([0.25, 0.75], 4), atol=1e-6)
