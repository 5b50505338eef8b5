import numpy as np
import pytest
import scipy

import heldout
from heldout_plugins.learners.additive import likelihood
from heldout_plugins.learners.additive.response import Response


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


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("is_rounded", [False, True])
def test_censored_scores_match_finite_differences(size, is_rounded):
    scale = heldout.OutcomeScale("logit", 0, 10, 0.5, 9.5, is_rounded)
    response = Response.from_outcome(np.array([0.0, 3, 8, 10]), np.ones(4), scale)
    parameters = np.array([[0.3], [-0.2], [0.5], [-0.3]])[:size].repeat(4, axis=1)
    compute = response.compute_log_likelihoods
    steps = 1e-6 * np.eye(size)[..., None]
    expected = [(compute(parameters + s) - compute(parameters - s)) / 2e-6 for s in steps]
    np.testing.assert_allclose(response.compute_scores(parameters), expected, rtol=1e-5)


def test_censored_information_is_the_covariance_of_the_scores():
    y = scipy.stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000).clip(max=0.3)
    scale = heldout.OutcomeScale("identity", -np.inf, 0.3)
    response = Response.from_outcome(y, np.ones(len(y)), scale)
    truth = [[response.scaling.apply(np.zeros(1))[0]], [-np.log(response.scaling.sd)]]
    scores = response.compute_scores(np.repeat(truth, len(y), axis=1))
    actual = response.compute_information(np.array(truth))[..., 0]
    np.testing.assert_allclose(actual, np.cov(scores), atol=0.003)
