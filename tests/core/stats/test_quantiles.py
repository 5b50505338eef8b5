import numpy as np
import pytest

from heldout import Weights
from heldout.stats import compute_weighted_quantiles

DECILES = np.arange(11) / 10


@pytest.mark.parametrize("method", ["linear", "median_unbiased"])
@pytest.mark.parametrize("row_count", [1, 2, 13, 200])
def test_integer_weights_match_numpy_on_repeated_rows(method, row_count):
    rng = np.random.default_rng(row_count)
    values, counts = rng.normal(size=row_count).round(1), rng.integers(1, 4, (3, row_count))
    expected = [np.quantile(values.repeat(vector), DECILES, method=method) for vector in counts]
    actual = compute_weighted_quantiles(values, counts, DECILES, method=method)
    np.testing.assert_allclose(actual, expected, atol=1e-7)


@pytest.mark.parametrize("seed", range(20))
def test_type_8_deciles_match_binary_search_for_fractional_weights(seed):
    rng = np.random.default_rng(seed)
    values = np.sort(rng.random(rng.integers(1, 300)))
    weights = rng.exponential(size=len(values))
    cumulative = weights.cumsum()
    rank = np.round((cumulative[-1] + 1 / 3) * np.arange(11) / 10 - 2 / 3, 8)
    lower, upper = (
        values.take(np.searchsorted(cumulative, np.floor(rank) + step + 1e-8), mode="clip")
        for step in (0, 1)
    )
    expected = np.r_[values[0], (lower + rank % 1 * (upper - lower))[1:-1], values[-1]]
    actual = compute_weighted_quantiles(values, weights, DECILES, method="median_unbiased")
    np.testing.assert_array_equal(actual[0], expected)


def test_sampling_weights_are_rescaled_to_the_row_count():
    values = np.random.default_rng(0).normal(size=30)
    actual = Weights(np.ones((1, 30)), np.full(30, 0.3)).quantiles(values, DECILES)
    np.testing.assert_allclose(actual[0], np.quantile(values, DECILES))


def test_zero_weight_vector_gives_nan():
    assert np.isnan(compute_weighted_quantiles(np.arange(3.0), np.zeros(3), DECILES)).all()


def test_unknown_method_is_rejected():
    with pytest.raises(ValueError, match="'nearest'"):
        compute_weighted_quantiles(np.ones(3), np.ones(3), DECILES, method="nearest")
