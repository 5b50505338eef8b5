"""`aipw` on one core, compared with DoubleML's interactive regression model.

Both fit the same kind of outcome and propensity model in five folds, with heldout's number of
repeats. heldout is timed through a whole study, so its time also includes reading the table, a
holdout validation and the overlap tables; DoubleML gets a design matrix.
"""

from functools import partial

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

import heldout
from tests.benchmarks import baseline
from tests.benchmarks.harness import measure_seconds, simulate_benchmark_data
from tests.benchmarks.peers import time_peer

# By the name that the peer's script takes. DoubleML's logistic regression is scikit-learn's.
LEARNERS = {
    "logistic": "logistic",
    "boosting": HistGradientBoostingClassifier(max_iter=50, max_depth=3, early_stopping=False),
}
REPEAT_COUNTS = {1000: 10, 10_000: 10, 100_000: 2}


def estimate_effect(learner, frame, predictors):
    study = heldout.Assessment(
        outcome="y",
        predictors=predictors,
        learners=[learner],
        metrics="brier",
        resampler=None,
        exposure="exposed",
        estimators="aipw",
        propensity_learner=learner,
    )
    return study.run(frame, n_jobs=1).effects


def compare_learner(name, row_count, rounds):
    frame, predictors = simulate_benchmark_data(row_count, 20)
    design = baseline.build_design(frame, predictors).astype(float).assign(y=frame.y)
    estimate_effect("logistic", frame[:500], predictors)
    function = partial(estimate_effect, LEARNERS[name], frame[[*predictors, "y"]], predictors)
    peer = partial(time_peer, "doubleml_aipw", design, name, REPEAT_COUNTS[row_count])
    seconds, peer_seconds = np.median(
        [[measure_seconds(function), peer()] for _ in range(rounds)], axis=0
    )
    print(
        f"AIPW with {name}, {row_count:,} rows: DoubleML {peer_seconds:.3g} s; "
        f"heldout {seconds:.3g} s, {peer_seconds / seconds:.1f}x"
    )


def main():
    with threadpool_limits(1):
        for row_count in REPEAT_COUNTS:
            compare_learner("logistic", row_count, rounds=3)
        compare_learner("boosting", 10_000, rounds=1)
