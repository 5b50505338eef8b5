"""Shared test data and study builders."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import heldout
from heldout.data.cohort import read_cohort
from heldout.data.roles import Roles
from heldout.outcomes import detect_outcome

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests/reference"
NHANES_PREDICTORS = [
    *("smoker_indicator", "age_yr", "gender", "race", "educ_lvl", "inc_to_pov_ratio", "bmi")
]
PREDICTORS = ["exposed", "age", "site"]
QUICK_LEARNERS = [
    {"name": "rff", "features": 32},
    "tree",
    {"name": "forest", "trees": 20},
    {"name": "boosting", "rounds": 20},
    {"name": "neural_net", "epochs": 20},
]


def read_real_data(name):
    """Read a public data set from HELDOUT_TEST_DATA, or skip the test if it is absent."""
    path = Path(os.environ.get("HELDOUT_TEST_DATA", "."), f"{name}.csv")
    if not path.exists():
        pytest.skip(f"HELDOUT_TEST_DATA does not name a directory with {name}.csv")
    return pd.read_csv(path)


def simulate_cohort(n=400, seed=0):
    """Simulate a binary outcome `y`, a continuous outcome `sbp` and a confounded exposure."""
    rng = np.random.default_rng(seed)
    age, site = rng.normal(50, 10, n), rng.choice(["a", "b", "c"], n)
    exposed = rng.binomial(1, expit((age - 50) / 15))
    signal = (age - 50) / 10 + 0.7 * exposed + 0.6 * (site == "b")
    return pd.DataFrame(
        {
            "exposed": exposed,
            "age": age,
            "site": site,
            "p": expit(signal - 1.3),
            "y": rng.binomial(1, expit(signal - 1.3)),
            "sbp": 120 + 8 * signal + rng.normal(0, 6, n),
        }
    )


def make_sample(frame, outcome="y", predictors=PREDICTORS, **roles):
    roles = Roles(outcome=outcome, predictors=predictors, **roles)
    frame = frame.reset_index(drop=True)
    return read_cohort(frame, roles, detect_outcome(frame, roles)).sample


def run_study(data=None, test=None, n_jobs=1, **settings):
    """Run a small study, with resampling disabled by default."""
    defaults = {
        "outcome": "y",
        "predictors": PREDICTORS,
        "learners": ["logistic"],
        "resampler": None,
        "refit_resampler": None,
        "estimators": "standardization",
    }
    study = heldout.Assessment(**defaults | settings)
    return study.run(simulate_cohort() if data is None else data, test=test, n_jobs=n_jobs)


def score_predictions(y, p, **settings):
    """Return the metrics of predictions `p` for outcomes `y`, indexed by metric name."""
    columns = settings.pop("columns", {})
    frame = pd.DataFrame({"y": y, "p": p, **columns})
    result = heldout.evaluate(frame, outcome="y", predictions="p", **{"resampler": None} | settings)
    return result.metrics.set_index("metric")


def make_bootstrap(replicates):
    return {"name": "bootstrap", "replicates": replicates}


def get_estimates(table, key="metric"):
    return table.set_index(["learner", key])["estimate"]


def run_command(*arguments, **settings):
    """Run the heldout CLI in a subprocess."""
    command = [sys.executable, "-m", "heldout", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **settings)


def assert_same_tables(actual, expected):
    pairs = [
        (actual, expected),
        *((actual.reports[label], report) for label, report in expected.reports.items()),
    ]
    for actual_container, expected_container in pairs:
        for name, table in expected_container.tables.items():
            pd.testing.assert_frame_equal(
                actual_container.tables[name], table, check_exact=True, obj=name
            )


def wait_until(condition, timeout=15):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
