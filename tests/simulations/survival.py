"""Interval coverage and type I error for a time to event with 40% of the rows censored.

The hazards are constant, so the true scores have closed forms on a quasi-random population grid.
"""

import functools

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from sklearn.metrics import roc_auc_score

import heldout
from heldout.analyses.diagnostics.conditional import run_conditional_tests
from tests.simulations.coverage import COVERAGE_RANGE, GRID, check_coverage
from tests.simulations.four_tables import simulate_covariates
from tests.support import make_sample

METRICS = ["auc", "brier", "uno_c", "oe_ratio"]
ROLES = {"time": "time", "horizon": 1}
POPULATION = GRID[:4096]


def compute_hazards(frame, competing):
    """Return the hazards of the event and of the competing event."""
    a, b = frame.a.to_numpy(), frame.b.to_numpy()
    return 0.4 * np.exp(0.8 * a + 0.5 * b), 0.3 * np.exp(0.3 * a - 0.4 * b) * competing + 1e-12


def compute_risk(event, other):
    return event / (event + other) * -np.expm1(-event - other)


def make_predictions(frame, competing):
    p = compute_risk(*compute_hazards(frame, competing))
    return {"p": p, "q": compute_risk(*compute_hazards(frame.assign(b=-0.2), competing))}


@functools.cache
def find_censoring_hazard(competing):
    """Return the hazard at which 40% of the rows are censored before the horizon."""
    total = sum(compute_hazards(POPULATION, competing))
    return brentq(lambda hazard: compute_risk(hazard, total).mean() - 0.4, 0.01, 10)


def draw_outcomes(frame, rng, competing, censoring_ratio=1.0):
    censoring = np.full(len(frame), find_censoring_hazard(competing)) * censoring_ratio
    times = rng.exponential(1 / np.array([censoring, *compute_hazards(frame, competing)]))
    return frame.assign(time=times.min(axis=0), status=times.argmin(axis=0))


def simulate_table(row_count, seed=0, competing=False, censoring_slope=0.0):
    """Simulate predictors `a` and `b`, the true risk `p`, a worse one `q`, and the outcome."""
    rng = np.random.default_rng([seed, 6])
    frame = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    frame = draw_outcomes(frame, rng, competing, np.exp(censoring_slope * frame.a.to_numpy()))
    return frame.assign(**make_predictions(frame, competing))


@functools.cache
def compute_population_scores(competing):
    event, other = compute_hazards(POPULATION, competing)
    risk, scores = compute_risk(event, other), {}
    # The probability that row i has the event by the horizon while row j is still event-free.
    pairs = compute_risk(event[:, None], other[:, None] + event + other)
    # Or after row j has had the competing event.
    pairs += (risk[:, None] - pairs) * other / (event + other)
    for name, p in make_predictions(POPULATION, competing).items():
        y, weights = np.repeat([1, 0], len(p)), np.r_[risk, 1 - risk]
        scores[name] = {
            "auc": roc_auc_score(y, np.tile(p, 2), sample_weight=weights),
            "brier": np.mean(risk * (1 - p) ** 2 + (1 - risk) * p**2),
            "uno_c": np.sum(pairs * np.heaviside(p[:, None] - p, 0.5)) / pairs.sum(),
            "oe_ratio": risk.mean() / p.mean(),
        }
    return scores


def simulate_coverage(competing, seed, **settings):
    result = heldout.evaluate(
        simulate_table(500, seed, competing),
        outcome="status",
        predictions=["p", "q"],
        metrics=METRICS,
        seed=seed,
        n_jobs=1,
        **ROLES | settings,
    )
    return check_coverage(result, compute_population_scores(competing))


def simulate_null_model(competing, row_count, seed):
    """Return whether each `conditional` and `tail` p-value of a correct model is below 0.05."""
    rng = np.random.default_rng([seed, row_count, 7])
    frame = simulate_covariates(rng, row_count)
    frame = frame.assign(a=np.log(frame.skewed) / 1.5, b=rng.normal(size=row_count))
    frame = draw_outcomes(frame, rng, competing)
    sample = make_sample(frame, "status", ["even", "skewed", "site"], **ROLES)
    risks = make_predictions(frame, competing)["p"][:, None]
    rows = heldout.Scored.from_sample(sample, heldout.Incidence.from_risks(risks, [1]))
    tests, p_values = sample.outcome.calibration_tests, {}
    for test in run_conditional_tests(sample.x, [], np.ones(row_count), [(rows, tests)])[0]:
        p_values[f"location, {test.level or test.covariate}"] = test.result.location.p
        p_values[f"scale, {test.level or test.covariate}"] = test.result.scale.p
    for row in tests.test_tails(rows):
        p_values[f"tail {row['side']} {row['tail_level']}"] = row["p_value"]
        p_values["censoring"] = row["censoring_p"]
    return {name: np.nan if np.isnan(p) else p < 0.05 for name, p in sorted(p_values.items())}


CAUSES = {"survival": False, "competing": True}
CELLS = {
    name: (functools.partial(simulate_coverage, competing), 1000, COVERAGE_RANGE)
    for name, competing in CAUSES.items()
} | {
    f"{name}-{n}": (functools.partial(simulate_null_model, competing, n), 1000, (0, 0.07))
    for n in (100, 500, 3000)
    for name, competing in CAUSES.items()
}
