"""A simulated cohort with an outcome of each kind, for tests of model development."""

import numpy as np
import pandas as pd
import scipy

PREDICTORS = ["a", "b", "noise", "site"]
ROLES = {
    "logistic": {"outcome": "event"},
    "linear": {"outcome": "value"},
    "cox": {"outcome": "died", "time": "time", "horizon": 5},
}


def simulate_cohort(row_count=200, seed=0):
    """Only `a` and `b` have effects. The times are tied, and `status` has a competing event."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["a", "b", "noise"])
    signal = data["a"] + 0.6 * data["b"]
    times = np.ceil(
        rng.exponential([10, 20, 20], (row_count, 3)) / np.exp(np.outer(signal, [1, 0, 0]))
    )
    return data.assign(
        site=rng.choice(list("xyz"), row_count),
        event=1 * (rng.random(row_count) < scipy.special.expit(signal)),
        value=signal + 2 * rng.normal(size=row_count),
        time=times.min(axis=1),
        status=np.array([1, 2, 0])[times.argmin(axis=1)],
        died=1 * (times.argmin(axis=1) == 0),
        weight=rng.lognormal(0, 0.7, row_count),
    )
