"""Six-learner refits per second, against the baseline script.

Both sides run once first, so that the timings exclude imports and worker startup. heldout is timed
through `Assessment.run`, which also makes a fixed number of other fits: holdout, full, and
cross-fitted for the bias of the plug-in estimate. Two runs that differ only in their number of
refits separate these from the refits.

NHANES is the 2015-16 cycle if the directory HELDOUT_TEST_DATA has it, and else the bundled one.
"""

import os
from functools import partial
from pathlib import Path

import pandas as pd

import heldout
from heldout.cli.demo import LEARNERS
from tests.benchmarks import baseline
from tests.benchmarks.harness import measure_seconds, simulate_benchmark_data
from tests.support import NHANES_PREDICTORS

BASELINE_REFITS, HELDOUT_REFITS, SHORT_RUN_REFITS = 12, 100, 4


def run_heldout(frame, outcome, predictors, exposure, replicates, n_jobs=-1):
    heldout.Assessment(
        outcome=outcome,
        predictors=predictors,
        learners=LEARNERS,
        exposure=exposure,
        estimators="standardization",
        resampler=None,
        refit_resampler={"name": "bootstrap", "replicates": replicates},
    ).run(frame, n_jobs=n_jobs)


def measure_warm(run, warm_up_count, *refit_counts):
    """joblib replaces its workers when the other side has used them, so each warms up afresh."""
    run(warm_up_count)
    return [measure_seconds(partial(run, count)) for count in refit_counts]


def compare_with_baseline(name, *study):
    (baseline_time,) = measure_warm(partial(baseline.run_refits, *study), 2, BASELINE_REFITS)
    short_time, long_time = measure_warm(
        partial(run_heldout, *study), 2, SHORT_RUN_REFITS, SHORT_RUN_REFITS + HELDOUT_REFITS
    )
    baseline_rate, rate = BASELINE_REFITS / baseline_time, HELDOUT_REFITS / (long_time - short_time)
    overall_rate = (SHORT_RUN_REFITS + HELDOUT_REFITS) / long_time
    print(
        f"Refits per second, {name}: script {baseline_rate:.2f}, heldout {rate:.2f}, "
        f"{rate / baseline_rate:.1f}x; with the run's other fits {overall_rate:.2f}, "
        f"{overall_rate / baseline_rate:.1f}x"
    )


def read_nhanes():
    """Return the name of a cycle, and its complete cases."""
    path = Path(os.environ.get("HELDOUT_TEST_DATA", "."), "nhanes_2015_2016.csv")
    if not path.exists():
        return "NHANES", heldout.datasets.nhanes().dropna()
    return "NHANES 2015-16", pd.read_csv(path)[["cvd_indicator", *NHANES_PREDICTORS]].dropna()


def main():
    name, frame = read_nhanes()
    predictors = list(frame.columns.drop(["seqn", "cvd_indicator"], errors="ignore"))
    nhanes = frame, "cvd_indicator", predictors, "smoker_indicator"
    compare_with_baseline(f"{name} ({len(frame):,} rows, {len(predictors)} predictors)", *nhanes)
    frame, predictors = simulate_benchmark_data(3000, 37)
    compare_with_baseline(
        "simulated (3,000 rows, 37 predictors)", frame, "y", predictors, "exposed"
    )
