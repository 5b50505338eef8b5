"""Time-to-event samples for the learner tests."""

import numpy as np

from tests.support import PREDICTORS, make_sample, simulate_cohort


def simulate_survival(row_count=300, *, competing=False, decimals=1, seed=0):
    """Simulate exponential times, rounded to `decimals`. `risk` is the true risk by time 1."""
    data, rng = simulate_cohort(row_count, seed), np.random.default_rng(seed + 1)
    rate = 0.4 * np.exp((data.age - 50) / 15 + 0.5 * data.exposed + 0.5 * (data.site == "b"))
    competing_rate = 0.4 * np.exp(-0.5 * data.exposed) * competing + 1e-12
    rates = np.column_stack([np.full(row_count, 0.4), rate, competing_rate])
    times = rng.exponential(1 / rates)
    return data.assign(
        time=times.min(axis=1).round(decimals),
        status=times.argmin(axis=1),
        risk=rate / (rate + competing_rate) * -np.expm1(-rate - competing_rate),
    )


def make_survival_sample(frame, predictors=PREDICTORS, horizon=1, **roles):
    return make_sample(frame, "status", predictors, time="time", horizon=horizon, event=1, **roles)
