"""The forest's fit and prediction on one core, compared with scikit-learn's."""

import numpy as np
from sklearn.metrics import log_loss

import heldout
from tests.benchmarks import baseline
from tests.benchmarks.harness import measure_interleaved, simulate_benchmark_data


def compare_with_sklearn(rows, rounds):
    frame, predictors = simulate_benchmark_data(2 * rows, 10)
    train, test, losses = frame[:rows], frame[rows:], {}
    x = baseline.build_design(frame, predictors).to_numpy(np.float32)

    def run_sklearn():
        model = baseline.build_models(*x.shape)["forest"].fit(x[:rows], train.y)
        losses["sklearn"] = log_loss(test.y, model.predict_proba(x[rows:]))

    def run_heldout():
        fit = heldout.fit("forest", train, outcome="y", predictors=predictors, n_jobs=1)
        losses["heldout"] = log_loss(test.y, fit.predict(test).mean)

    heldout.fit("forest", train[:200], outcome="y", predictors=predictors).predict(test[:9])
    peer_time, heldout_time = measure_interleaved(run_sklearn, run_heldout, rounds=rounds)
    print(
        f"Forest, {rows:,} rows: scikit-learn {peer_time:.2f} s "
        f"(log loss {losses['sklearn']:.4f}), heldout {heldout_time:.2f} s "
        f"({losses['heldout']:.4f}), {peer_time / heldout_time:.1f}x"
    )


def main():
    compare_with_sklearn(5000, rounds=3)
    compare_with_sklearn(100_000, rounds=1)
