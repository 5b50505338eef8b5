import numpy as np

from heldout_plugins.learners.additive import likelihood


def test_scores_match_finite_differences_of_log_density():
    parameters, y = np.array([[0.3], [-0.2], [0.5], [-0.3]]), np.array([1.7])
    for size in (2, 4):
        subset = parameters[:size]
        steps = 1e-6 * np.eye(size)[..., None]
        above, below = (
            [likelihood.build_distribution(subset + sign * s).log_density(y) for s in steps]
            for sign in (1, -1)
        )
        actual = likelihood.compute_scores(subset, likelihood.build_distribution(subset).z(y))
        np.testing.assert_allclose(actual, (np.array(above) - below) / 2e-6, rtol=1e-6)
