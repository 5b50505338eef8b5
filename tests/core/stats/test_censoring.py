import numpy as np
import pytest
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import CumIncidenceRight

from heldout import Weights
from heldout.stats import FollowUp, estimate_incidence


def make_follow_up(time, status, horizon, counts=None):
    counts = np.ones(len(time)) if counts is None else counts
    return FollowUp(np.array(time, float), np.array(status, float), horizon, Weights(counts[None]))


@pytest.fixture
def follow_up():
    rng = np.random.default_rng(0)
    return make_follow_up(rng.integers(0, 20, 200), rng.integers(0, 3, 200), 12)


def test_weighted_event_rate_is_aalen_johansen(follow_up):
    reference = CumIncidenceRight(follow_up.time, follow_up.status)
    actual = estimate_incidence(follow_up.time, follow_up.status, np.ones(200), reference.times)
    np.testing.assert_allclose(actual, reference.cinc[0])
    assert follow_up.weights.total == pytest.approx(200)
    assert follow_up.weights.mean(follow_up.y) == pytest.approx(reference.cinc[0][12])


def test_block_of_counts_matches_repeated_rows(follow_up):
    counts = np.random.default_rng(1).poisson(1, (5, 200))
    actual = follow_up.compute_weights(Weights(counts)).matrix
    for vector, weights in zip(counts, actual, strict=True):
        indices = np.arange(200).repeat(vector)
        repeated = make_follow_up(follow_up.time[indices], follow_up.status[indices], 12)
        np.testing.assert_allclose(weights, np.bincount(indices, repeated.weights.matrix[0], 200))


def test_pseudo_values_are_derivatives_of_weighted_mean(follow_up):
    values = np.random.default_rng(2).normal(size=200)
    means = follow_up.compute_weights(Weights(1 + 1e-6 * np.eye(200))).mean(values)
    mean = follow_up.weights.mean(values)
    expected = mean + 200 * (means - mean) / 1e-6
    np.testing.assert_allclose(follow_up.compute_pseudo_values(values), expected, atol=1e-5)


def test_censoring_scores_sum_to_cox_score():
    rng = np.random.default_rng(3)
    time, status, values = rng.exponential(size=80), rng.integers(0, 3, 80), rng.normal(size=80)
    model = PHReg(time, values[:, None], status=(status == 0) & (time <= 1))
    actual = make_follow_up(time, status, 1).compute_censoring_scores(values)
    assert actual.sum() == pytest.approx(model.score(np.zeros(1))[0])


def test_event_and_censoring_at_last_time_have_finite_weights():
    weights = make_follow_up([1, 2, 5, 5], [1, 0, 1, 0], 5).weights.matrix[0]
    np.testing.assert_allclose(weights, [1, 0, 1.5, 1.5])


def test_incidence_with_event_at_time_zero_and_tied_causes():
    time, status = np.array([0.0, 2, 2, 3, 5]), np.array([1.0, 1, 2, 0, 1])
    assert estimate_incidence(time, status, np.ones(5), np.array([0, 4])) == pytest.approx(
        [0.2, 0.4]
    )
    follow_up = make_follow_up(time, status, 4)
    assert follow_up.weights.mean(follow_up.y) == pytest.approx(0.4)


def test_replicate_with_no_row_followed_to_horizon_is_undefined():
    follow_up = make_follow_up([1, 2, 5], [1, 0, 0], 4)
    actual = follow_up.estimate_event_rate(Weights([[1, 1, 1], [2, 1, 0], [3, 0, 0]]))
    np.testing.assert_allclose(actual, [1 / 3, np.nan, 1])


def test_equal_follow_ups_share_cache_key(follow_up):
    indices = np.arange(50)
    assert len({follow_up.take(indices), follow_up.take(indices), follow_up.take(indices + 1)}) == 2
