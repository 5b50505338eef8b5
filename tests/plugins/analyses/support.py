"""A cohort with every kind of outcome, and studies of it."""

import numpy as np
import pandas as pd

import heldout
from tests.support import PREDICTORS, simulate_cohort

SURVIVAL = {"outcome": "dead", "time": "time", "horizon": [3, 6], "learners": "cox"}
COMPETING = SURVIVAL | {"outcome": "status"}
MULTICLASS = {"outcome": "band", "outcome_kind": "multiclass"}


def simulate_outcomes(row_count=300, seed=0):
    data, rng = simulate_cohort(row_count, seed), np.random.default_rng(seed + 10_000)
    event = rng.exponential(10 * np.exp(-(data["age"] - 50) / 15 - 0.5 * data["exposed"]))
    censoring, competing = rng.uniform(0, 20, row_count), rng.exponential(25, row_count)
    times = np.array([censoring, event, competing])
    return data.assign(
        time=times.min(axis=0),
        status=times.argmin(axis=0),
        dead=1 * (times.argmin(axis=0) == 1),
        band=pd.cut(data["sbp"], [0, 118, 130, 999], labels=["a", "b", "c"]).astype(str),
        visits=rng.poisson(np.exp((data["age"] - 50) / 20)),
        weight=rng.uniform(0.5, 3, row_count),
        clinic=rng.integers(30, size=row_count),
    )


def run_study(data, analyses, replicates=10, **settings):
    defaults = {
        "outcome": "y",
        "predictors": PREDICTORS,
        "learners": "logistic",
        "metrics": ["rmse"],
        "resampler": None,
        "optimism_resampler": {"name": "bootstrap", "replicates": replicates},
    }
    result = heldout.Assessment(analyses=analyses, **defaults | settings).run(data, n_jobs=1)
    assert result.failures.empty, result.failures.to_numpy()
    return result
