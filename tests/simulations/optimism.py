"""The mean corrected AUC on pure noise, and the coverage of corrected intervals."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from tests.simulations.imputation import score_in_population
from tests.support import make_bootstrap, run_study

LEARNERS = [
    *("logistic", "elastic_net", "rff", "tree", "forest", "boosting", "neural_net"),
    {"name": "best_of", "learners": ["logistic", "tree"]},
    {"name": "stack", "learners": ["logistic", "tree"]},
]


def simulate_noise(seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(200, 10))).add_prefix("x")
    result = run_study(
        x.assign(y=rng.binomial(1, 0.4, 200)),
        predictors=list(x),
        learners=LEARNERS,
        metrics="auc",
        optimism_resampler=make_bootstrap(10),
    )
    return result.optimism.set_index("learner").estimate.to_dict()


def simulate_coverage(learner, events_per_parameter, seed):
    """Eight predictors, of which two are noise, and a true AUC of about 0.73."""
    rng, slopes = np.random.default_rng(seed), np.array([0.6, 0.4, 0.4, 0.3, 0.2, 0.1, 0, 0])
    row_count = round(events_per_parameter * len(slopes) / 0.25)
    x, people = (pd.DataFrame(rng.normal(size=(n, 8))).add_prefix("x") for n in (row_count, 20_000))
    if learner == "cox":
        risks, roles = -np.expm1(-np.exp(0.8 * people @ slopes - 1.2)), {"time": "t", "horizon": 1}
        event = rng.exponential(np.exp(1.2 - 0.8 * x @ slopes))
        censoring = rng.uniform(0, 3, row_count).clip(max=1.01)
        data = x.assign(y=1 * (event <= censoring), t=np.minimum(event, censoring))
    else:
        risks, roles = expit(people @ slopes - 1.3), {}
        data = x.assign(y=rng.binomial(1, expit(x @ slopes - 1.3)))
    result = run_study(
        data,
        predictors=list(x),
        learners=learner,
        metrics=["auc", "calibration_slope", "oe_ratio"],
        optimism_resampler=make_bootstrap(100),
        analyses=[],
        seed=seed,
        **roles,
    )
    truth = score_in_population(result.fits[learner].predict(people).mean, risks.to_numpy())
    limits = result.metrics.set_index("metric")
    return {k: limits.lower[k] <= value <= limits.upper[k] for k, value in truth.items()}


CELLS = {"optimism_on_noise": (simulate_noise, 40, (0.47, 0.53))} | {
    f"corrected_{learner}_{events}": (partial(simulate_coverage, learner, events), 500, (0.92, 1))
    for learner in ("logistic", "cox")
    for events in (10, 20)
}
