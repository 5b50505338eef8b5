"""One fit and its predictions of the training rows, against the library that a script would call.

Both sides start from one frame, so the peer's time includes `get_dummies`, and heldout's includes
reading the table. Both may use every core. A ratio above 1 means that heldout is faster.

python -m tests.benchmarks.single_fit [linear] [logistic] [boosting] [forest]
"""

import sys
from functools import partial

import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression

import heldout
from tests.benchmarks import baseline
from tests.benchmarks.harness import measure_interleaved, simulate_benchmark_data

SHAPES = [(1_000_000, 10), (300_000, 40), (100_000, 200)]
FOREST_SHAPE = 20_000, 10
WARM_UP_ROWS = 5000


def run_heldout(learner, frame, outcome, predictors, n_jobs=-1):
    spec = {"name": "boosting", "rounds": 140} if learner == "boosting" else learner
    fit = heldout.fit(spec, frame, outcome=outcome, predictors=predictors, n_jobs=n_jobs)
    return fit.predict(frame).mean


def run_peer(learner, frame, outcome, predictors):
    x = baseline.build_design(frame, predictors).to_numpy(np.float64)
    if learner == "linear":
        return LinearRegression().fit(x, frame[outcome]).predict(x)
    if learner == "logistic":
        model = LogisticRegression(alpha=0, solver="newton-cholesky")
    else:
        model = baseline.build_models(*x.shape)[learner].set_params(n_jobs=-1)
    return model.fit(x, frame[outcome]).predict_proba(x)[:, 1]


def time_runs(runs, learner, outcome, shape, rounds):
    """Return each run's median seconds. A small run comes first, to exclude imports."""
    frame, predictors = simulate_benchmark_data(*shape)
    for run in runs:
        run(learner, frame[:WARM_UP_ROWS], outcome, predictors)
    calls = [partial(run, learner, frame, outcome, predictors) for run in runs]
    return measure_interleaved(*calls, rounds=rounds)


def compare_learner(learner, outcome, peer_name, rounds):
    for shape in SHAPES:
        peer_time, seconds = time_runs([run_peer, run_heldout], learner, outcome, shape, rounds)
        print(
            f"{learner}, {shape[0]:,} x {shape[1]}: {peer_name} {peer_time:.2f} s, "
            f"heldout {seconds:.2f} s, {peer_time / seconds:.2f}x"
        )


def compare_forest():
    runs = [run_peer, *(partial(run_heldout, n_jobs=n_jobs) for n_jobs in (1, 2))]
    peer_time, serial_time, parallel_time = time_runs(runs, "forest", "y", FOREST_SHAPE, rounds=3)
    print(
        f"forest, {FOREST_SHAPE[0]:,} x {FOREST_SHAPE[1]}: one core {serial_time:.2f} s, "
        f"two {parallel_time:.2f} s, {serial_time / parallel_time:.2f}x; "
        f"scikit-learn {peer_time:.2f} s, {peer_time / parallel_time:.1f}x"
    )


COMPARISONS = {
    "linear": partial(compare_learner, "linear", "sbp", "scikit-learn", rounds=3),
    "logistic": partial(compare_learner, "logistic", "y", "scikit-learn", rounds=3),
    "boosting": partial(compare_learner, "boosting", "y", "xgboost", rounds=2),
    "forest": compare_forest,
}


def main(names=()):
    for name in names or COMPARISONS:
        COMPARISONS[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
