"""Time-to-event fits and metrics on one core, compared with scikit-survival and lifelines.

A fit's time includes predicting the risk of its training rows by the horizon. heldout is timed
through `fit` and `evaluate`, so its time also includes reading the table; the peers get a design
matrix. Times are in whole days, so they have ties.
"""

import sys
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import heldout
from tests.benchmarks import baseline
from tests.benchmarks.harness import measure_process, measure_seconds, simulate_benchmark_data
from tests.benchmarks.peers import time_peer

HORIZON = 1826
REPLICATES = 2000
ROLES = {"outcome": "status", "time": "time", "horizon": HORIZON}


def simulate_survival_data(row_count):
    """Simulate ten predictors, a time with about 40% censoring, and the true `risk`."""
    frame, predictors = simulate_benchmark_data(row_count, 10)
    rng = np.random.default_rng(8)
    rate = np.exp(0.6 * frame.x0 + 0.3 * frame.x1 * frame.x2 + 0.5 * (frame.f0 == "b")) / 2000
    event_time, censoring_time = rng.exponential(1 / rate), rng.exponential(4500, row_count)
    censoring_time = censoring_time.clip(max=2 * HORIZON)
    return frame[predictors].assign(
        time=np.ceil(np.minimum(event_time, censoring_time)),
        status=(event_time < censoring_time).astype(int),
        risk=-np.expm1(-rate * HORIZON),
    ), predictors


def fit_and_predict(learner, frame, predictors):
    return heldout.fit(learner, frame, predictors=predictors, n_jobs=1, **ROLES).predict(frame).mean


def time_tasks(function, peer_tasks, peer_frame, rounds):
    """Return the median seconds of `function`, then of each peer's task, in interleaved rounds."""
    peers = [partial(time_peer, "survival_peers", peer_frame, task, HORIZON) for task in peer_tasks]
    times = [[measure_seconds(function), *(peer() for peer in peers)] for _ in range(rounds)]
    return np.median(times, axis=0)


def compare_learner(label, learner, peer_tasks, row_count, rounds):
    frame, predictors = simulate_survival_data(row_count)
    design = baseline.build_design(frame, predictors).astype(float).join(frame[["time", "status"]])
    fit_and_predict(learner, frame[:200], predictors)
    function = partial(fit_and_predict, learner, frame, predictors)
    seconds, *peer_times = time_tasks(function, peer_tasks.values(), design, rounds)
    peers = ", ".join(f"{name} {t:.3g} s" for name, t in zip(peer_tasks, peer_times, strict=True))
    print(
        f"{label}, {row_count:,} rows: {peers}; "
        f"heldout {seconds:.3g} s, {min(peer_times) / seconds:.1f}x"
    )


def compare_cox(row_count, rounds):
    peer_tasks = {"scikit-survival": "sksurv_cox", "lifelines": "lifelines_cox"}
    compare_learner("Cox", "cox", peer_tasks, row_count, rounds)


def compare_forest(row_count, rounds):
    learner, peer_tasks = {"name": "forest", "trees": 200}, {"scikit-survival": "sksurv_forest"}
    compare_learner("Survival forest of 200 trees", learner, peer_tasks, row_count, rounds)


def bootstrap_metrics(frame):
    heldout.evaluate(
        frame,
        predictions="risk",
        metrics=["auc", "brier", "uno_c"],
        resampler={"name": "bootstrap", "replicates": REPLICATES},
        n_jobs=1,
        **ROLES,
    )


def compare_bootstrap(row_count, rounds):
    frame = simulate_survival_data(row_count)[0][["time", "status", "risk"]]
    bootstrap_metrics(frame[:200])
    function = partial(bootstrap_metrics, frame)
    total, peer_time = time_tasks(function, ["sksurv_bootstrap"], frame, rounds)
    print(
        f"Bootstrap of AUC, Brier score and Uno's C, {row_count:,} rows, per replicate: "
        f"scikit-survival {1000 * peer_time:.3g} ms; heldout {1000 * total / REPLICATES:.3g} ms, "
        f"{peer_time * REPLICATES / total:.0f}x"
    )


def measure_memory(row_count):
    output, peak = measure_process(["-m", __name__, str(row_count)])
    print(f"evaluate, {row_count:,} censored rows: {float(output):.3g} s, {peak:.2f} GB at peak")


def main():
    measure_memory(1_000_000)  # first, since a child inherits its parent's peak memory
    with threadpool_limits(1):
        compare_cox(3000, rounds=5)
        compare_cox(100_000, rounds=1)
        compare_forest(3000, rounds=1)
        compare_bootstrap(3000, rounds=3)


if __name__ == "__main__":
    data = simulate_survival_data(int(sys.argv[1]))[0][["time", "status", "risk"]]
    evaluate = partial(heldout.evaluate, data, predictions="risk", n_jobs=1, **ROLES)
    print(measure_seconds(evaluate))
