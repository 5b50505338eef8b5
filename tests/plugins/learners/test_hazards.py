import numpy as np
import pytest

from heldout_plugins.learners.hazards import ProportionalHazards


def compute_product_limit(hazards, ratios):
    """Return the whole curve, starting with the risk before the first time."""
    event, competing = hazards * ratios[:, None]
    survival = np.cumulative_prod((1 - event - competing).clip(0), include_initial=True)[:-1]
    steps = survival * event / np.maximum(event + competing, 1)
    return np.cumulative_sum(steps, include_initial=True)


@pytest.mark.parametrize("time_count", [1, 64, 300, 9000])
def test_competing_risks_match_direct_product_limit(time_count):
    rng, times = np.random.default_rng(0), np.arange(time_count, dtype=float)
    hazards = rng.integers(2, size=(2, time_count)) / (time_count - times)
    hazards[1, : time_count // 4] = 0
    log_ratios = np.vstack([rng.normal(-1, 3, (200, 2)), [[200, -200], [-200, 200], [-200, -200]]])
    stops = rng.integers(time_count + 1, size=len(log_ratios))
    stops[::4] = time_count
    expected = [
        compute_product_limit(hazards, ratios)[stop]
        for ratios, stop in zip(np.exp(log_ratios), stops, strict=True)
    ]
    actual = ProportionalHazards(times, hazards).compute_risks(log_ratios, stops - 0.5)
    np.testing.assert_allclose(actual, expected, rtol=1e-11)
