"""Coverage with few events, heavy-tailed errors and uneven weights."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, ndtri

import heldout
from tests.simulations import coverage

ERRORS = {"t5": stats.t(5), "lognormal": stats.lognorm(1, loc=-np.exp(0.5))}
SIGNAL_SD = 2


def evaluate_coverage(frame, truth, seed, table="metrics", **settings):
    """Return whether each interval in the first group of `table` covers its metric's `truth`."""
    result = heldout.evaluate(
        frame, outcome="y", predictions="p", metrics=list(truth), seed=seed, n_jobs=1, **settings
    )
    rows = getattr(result, table).head(len(truth)).itertuples()
    return {row.metric: coverage.is_covering(row, truth[row.metric]) for row in rows}


def draw_binormal(rng, row_count, event_rate, auc):
    """Draw log odds that are normal with unit variance within each class."""
    y = rng.binomial(1, event_rate, row_count)
    return pd.DataFrame({"y": y, "p": expit(rng.normal(y * 2**0.5 * ndtri(auc)))})


def simulate_high_auc(row_count, event_rate, seed, **settings):
    frame = draw_binormal(np.random.default_rng([seed, 7]), row_count, event_rate, 0.97)
    return evaluate_coverage(frame, {"auc": 0.97}, seed, **settings)


def simulate_subgroup(seed, **settings):
    frame = draw_binormal(np.random.default_rng([seed, 8]), 300, 0.15, 0.8)
    frame["group"] = np.where(frame.index < 50, "a", "b")
    truth = {"auc": 0.8, "event_rate": 0.15}
    return evaluate_coverage(frame, truth, seed, "subgroups", by="group", **settings)


def simulate_high_sensitivity(seed, **settings):
    frame = draw_binormal(np.random.default_rng([seed, 9]), 530, 0.1, 0.9)
    threshold = expit(2**0.5 * ndtri(0.9) - ndtri(0.99))
    return evaluate_coverage(frame, {"sensitivity": 0.99}, seed, threshold=threshold, **settings)


def simulate_heavy_tail(family, row_count, seed, **settings):
    rng, errors = np.random.default_rng([seed, 10]), ERRORS[family]
    p = rng.normal(0, SIGNAL_SD, row_count)
    frame = pd.DataFrame({"y": p + errors.rvs(row_count, rng), "p": p})
    truth = {"rmse": errors.std(), "r2": SIGNAL_SD**2 / (SIGNAL_SD**2 + errors.var())}
    return evaluate_coverage(frame, truth, seed, **settings)


def simulate_skewed_signal(row_count, seed, **settings):
    rng = np.random.default_rng([seed, 12])
    p = ERRORS["lognormal"].rvs(row_count, rng)
    frame = pd.DataFrame({"y": p + rng.normal(size=row_count), "p": p})
    truth = {"r2": 1 - 1 / (1 + ERRORS["lognormal"].var())}
    return evaluate_coverage(frame, truth, seed, **settings)


def simulate_uneven_weights(log_sd, seed, metrics=("brier",), **settings):
    rng = np.random.default_rng([seed, 11])
    p = coverage.compute_risk(coverage.draw_predictors(rng, 1500))
    frame = pd.DataFrame({"y": rng.binomial(1, p), "p": p, "w": rng.lognormal(0, log_sd, 1500)})
    truth = {name: coverage.compute_population_scores(0)["p"][name] for name in metrics}
    return evaluate_coverage(frame, truth, seed, weights="w", **settings)


CELLS = {
    "auc-13-events": (partial(simulate_high_auc, 130, 0.1), 1000, (0.92, 1)),
    "auc-26-events": (partial(simulate_high_auc, 260, 0.1), 1000, (0.92, 1)),
    "subgroup": (simulate_subgroup, 1000, (0.93, 1)),
    "sensitivity": (simulate_high_sensitivity, 1000, (0.93, 1)),
    "t5-200": (partial(simulate_heavy_tail, "t5", 200), 1000, (0.92, 1)),
    "lognormal-200": (partial(simulate_heavy_tail, "lognormal", 200), 1000, (0.87, 1)),
    "lognormal-1000": (partial(simulate_heavy_tail, "lognormal", 1000), 1000, (0.9, 1)),
    "skewed-signal": (partial(simulate_skewed_signal, 200), 1000, (0.9, 1)),
    "weights-1.5": (partial(simulate_uneven_weights, 1.5), 1000, (0.92, 1)),
    "weights-2": (partial(simulate_uneven_weights, 2), 1000, (0.9, 1)),
}
