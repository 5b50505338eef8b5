"""python -m tests.simulations.planning

Simulates validations of the planned size, and of each criterion's own size, and prints the ratio
of the mean width of `heldout.evaluate`'s intervals to the planned width. Exits with 1 if a ratio at
the planned size is more than 10% from 1.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

import heldout
from tests.simulations.rates import run_simulations
from tests.support import make_bootstrap

# Name -> (outcome kind, keywords of `plan_validation`).
SCENARIOS = {
    "binary": ("binary", {"prevalence": 0.1, "auc": 0.8, "threshold": 0.1}),
    "binary-strong": ("binary", {"prevalence": 0.4, "auc": 0.9, "threshold": 0.3}),
    "continuous": ("continuous", {"r2": 0.5, "sd": 12}),
    "continuous-weak": ("continuous", {"r2": 0.2, "sd": 0.6}),
    "survival": (
        "survival",
        {"risk": 0.2, "auc": 0.75, "censored_fraction": 0.3, "threshold": 0.2},
    ),
    "survival-heavy": (
        "survival",
        {"risk": 0.4, "auc": 0.85, "censored_fraction": 0.6, "threshold": 0.3},
    ),
}


def simulate_continuous(rng, row_count, r2, sd):
    prediction = rng.normal(0, sd * r2**0.5, row_count)
    y = rng.normal(prediction, sd * (1 - r2) ** 0.5)
    return pd.DataFrame({"y": y, "prediction": prediction}), {}


def simulate_binary(rng, row_count, prevalence, auc, threshold=None):
    y, separation = rng.binomial(1, prevalence, row_count), 2**0.5 * ndtri(auc)
    log_odds = rng.normal(logit(prevalence) + (y - 0.5) * separation**2, separation)
    return pd.DataFrame({"y": y, "prediction": expit(log_odds)}), {"threshold": threshold}


def simulate_survival(rng, row_count, risk, auc, censored_fraction, threshold=None):
    data, settings = simulate_binary(rng, row_count, risk, auc, threshold)
    event_time = rng.exponential(-1 / np.log1p(-data.prediction))
    # Scale exponential censoring times so that `censored_fraction` of the rows are censored.
    unscaled = rng.exponential(size=row_count)
    censoring_time = unscaled / np.quantile(unscaled / np.minimum(event_time, 1), censored_fraction)
    data["y"] = (event_time <= censoring_time).astype(int)
    data["time"] = np.minimum(event_time, censoring_time)
    return data, settings | {"time": "time", "horizon": 1}


SIMULATORS = {
    "binary": simulate_binary,
    "continuous": simulate_continuous,
    "survival": simulate_survival,
}


def measure_widths(scenario, row_count, criteria, replicates, seed):
    kind, keywords = SCENARIOS[scenario]
    data, settings = SIMULATORS[kind](np.random.default_rng(seed), row_count, **keywords)
    scores = heldout.evaluate(
        data,
        outcome="y",
        predictions="prediction",
        metrics=list(criteria),
        resampler=make_bootstrap(replicates),
        seed=seed,
        n_jobs=1,
        **settings,
    ).metrics
    scores = scores.set_index("metric").rename({"linear_slope": "calibration_slope"})
    return (scores.upper - scores.lower)[criteria].to_dict()


def estimate_widths(scenario, row_count, criteria, data_set_count, replicates):
    """Return each criterion's mean interval width over simulated validations."""
    measure = partial(measure_widths, scenario, row_count, list(criteria), replicates)
    return run_simulations(measure, data_set_count).mean(skipna=False)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--data-sets", type=int, default=30)
    data_set_count, has_failure = parser.parse_args().data_sets, False
    print(f"{'scenario':16} {'criterion':25} {'size':>6} at that size  at the planned size")
    for scenario, (kind, keywords) in SCENARIOS.items():
        plan = heldout.plan_validation(kind, **keywords)
        estimate = partial(
            estimate_widths, scenario, data_set_count=data_set_count, replicates=1000
        )
        widths = estimate(plan.sample_size, plan.criteria.criterion)
        for row in plan.criteria.itertuples():
            own_ratio = planned_ratio = widths[row.criterion] / row.planned_width
            if row.sample_size < plan.sample_size:
                own_ratio = estimate(row.sample_size, [row.criterion]).item() / row.target
            has_failure |= not 0.9 <= planned_ratio <= 1.1
            label = f"{scenario:16} {row.criterion:25} {row.sample_size:6}"
            print(f"{label} {own_ratio:12.3f} {planned_ratio:20.3f}", flush=True)
    return int(has_failure)


if __name__ == "__main__":
    raise SystemExit(main())
