"""Coverage in further settings: small, weighted, censored and ten-fold studies."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import heldout
from tests.simulations import coverage, cross_validation, small_samples


def simulate_small_cohort(seed):
    rng = np.random.default_rng([seed, 12])
    return coverage.evaluate_coverage(coverage.draw_predictors(rng, 150), rng, 0)


def simulate_weighted_cohort(seed):
    rng = np.random.default_rng([seed, 13])
    frame = coverage.draw_predictors(rng, 600).assign(w=rng.lognormal(0, 1.2, 600))
    return coverage.evaluate_coverage(frame, rng, 0, weights="w")


def simulate_censored_cohort(seed):
    """Censor about half of the rows before the horizon."""
    rng = np.random.default_rng([seed, 14])
    frame = coverage.draw_predictors(rng, 500)
    onset = rng.exponential(-1 / np.log1p(-coverage.compute_risk(frame)))
    censoring = rng.exponential(1.4, len(frame))
    frame = frame.assign(
        time=np.minimum(onset, censoring), y=onset <= censoring, **coverage.make_predictions(frame)
    )
    result = heldout.evaluate(
        frame.astype({"y": int}),
        outcome="y",
        time="time",
        horizon=1,
        predictions=["p", "q"],
        metrics=coverage.METRICS,
        threshold=coverage.THRESHOLD,
        seed=seed,
        n_jobs=1,
    )
    return coverage.check_coverage(result, coverage.compute_population_scores(0))


def simulate_skewed_errors(seed):
    """Draw 40 errors from an exponential distribution less its mean."""
    rng = np.random.default_rng([seed, 15])
    p = rng.normal(size=40)
    frame = pd.DataFrame({"y": p + stats.expon(-1).rvs(40, rng), "p": p})
    truth = {"mean_error": 0, "mae": 2 / np.e, "rmse": 1, "r2": 0.5, "cor": 0.5**0.5}
    return small_samples.evaluate_coverage(frame, truth, seed)


COVERAGE_RANGE = (0.92, 1)
CELLS = {
    "small-cohort": (simulate_small_cohort, 400, COVERAGE_RANGE),
    "weighted-cohort": (simulate_weighted_cohort, 400, COVERAGE_RANGE),
    "censored-cohort": (simulate_censored_cohort, 400, COVERAGE_RANGE),
    "skewed-errors": (simulate_skewed_errors, 400, COVERAGE_RANGE),
    "kfold-10": (
        partial(cross_validation.simulate_kfold, 300, [0.5, 0.2], folds=10),
        400,
        COVERAGE_RANGE,
    ),
}
