"""Reduced versions of the simulations, for the regular test suite."""

from functools import partial

import pandas as pd
import pytest

from tests.simulations import coverage, four_tables, small_samples
from tests.simulations.rates import estimate_rates, run_simulations
from tests.support import make_bootstrap


def simulate_coverage(cell, data_set_count, **settings):
    """Return each data set's fraction of covering intervals, after a per-indicator check."""
    indicators = run_simulations(partial(coverage.CELLS[cell][0], **settings), data_set_count)
    assert indicators.mean().min() >= 0.95 - 3 * (0.95 * 0.05 / data_set_count) ** 0.5, cell
    return indicators.mean(axis="columns")


def assert_nominal_coverage(fractions):
    """Test coverage of 95% against 90%, with the decision boundary at their midpoint.

    Intervals from one data set are correlated, so the standard error is computed across data sets.
    """
    assert fractions.mean() > 0.925
    assert 2 * fractions.sem() < 0.025, "too few data sets to distinguish 95% from 90%"


def test_score_intervals_have_nominal_coverage():
    fractions = [
        simulate_coverage(cell, data_set_count, resampler=make_bootstrap(400))
        for cell, data_set_count in {"independent": 140, "holdout": 40, "survey": 60}.items()
    ]
    assert_nominal_coverage(pd.concat(fractions))


@pytest.mark.parametrize(("cell", "minimum"), [("auc-13-events", 0.92), ("lognormal-200", 0.82)])
def test_skewed_scores_cover_more_than_percentile_limits(cell, minimum):
    """Percentile limits cover about 83% and 75% in these cells."""
    simulate = partial(small_samples.CELLS[cell][0], resampler=make_bootstrap(200))
    assert estimate_rates(simulate, 100).rate.mean() > minimum


@pytest.mark.parametrize("kind", ["continuous", "binary"])
def test_type_1_error_rate_is_near_nominal(kind):
    actual = estimate_rates(partial(four_tables.simulate_null_model, kind, 200), 200).dropna()
    assert 0.01 < actual.rate.mean() < actual.rate.max() < 0.1


def test_injected_misspecification_is_detected():
    assert estimate_rates(four_tables.simulate_misspecification, 10).rate.min() >= 0.9


def test_total_uncertainty_improves_coverage_with_small_training_set():
    error = (estimate_rates(four_tables.simulate_small_training_set, 60).rate - 0.95).abs()
    for learner in ("linear", "gaussian", "shash"):
        assert error[f"{learner}, total"] < error[f"{learner}, conditional"]


def test_model_selection_on_noise_has_chance_auc():
    mean, mean_square = estimate_rates(coverage.simulate_noise, 25).rate
    assert abs(mean - 0.5) < 3 * ((mean_square - mean**2) / 24) ** 0.5
