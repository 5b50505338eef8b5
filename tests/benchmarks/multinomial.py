"""A multinomial `logistic` fit of 50 classes, against scikit-learn's L-BFGS.

Both sides start from one frame and use one core. scikit-learn stops at its default tolerance, short
of the maximum, so its excess log loss is printed. With 30 predictors, heldout's time includes the
covariance of the coefficients. A ratio above 1 means that heldout is faster.

Peak memory is that of a process that fits, tabulates the coefficients, predicts and saves.

python -m tests.benchmarks.multinomial
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

import heldout
from tests.benchmarks.harness import measure_process, measure_seconds

ROW_COUNT, CLASS_COUNT, PREDICTOR_COUNTS = 20_000, 50, (30, 300)
PREDICTED_ROW_COUNT = 2000


def simulate_classes(predictor_count):
    """Return a frame with the classes in `y`, and its predictors. Neighbours correlate at 0.5."""
    rng = np.random.default_rng(7)
    x = rng.normal(size=(ROW_COUNT, predictor_count + 1))
    x = (x[:, 1:] + x[:, :-1]) / 2**0.5
    utilities = x @ rng.normal(0, predictor_count**-0.5, (predictor_count, CLASS_COUNT))
    y = (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=1)
    frame = pd.DataFrame(x).add_prefix("x")
    return frame.assign(y=y), list(frame)


def fit_heldout(frame, predictors):
    return heldout.fit(
        "logistic", frame, outcome="y", predictors=predictors, outcome_kind="multiclass", n_jobs=1
    )


def measure_peer(frame, predictors):
    """Return scikit-learn's seconds, and its mean log loss."""
    model = LogisticRegression(alpha=0, max_iter=1000)
    seconds = measure_seconds(partial(model.fit, frame[predictors], frame.y))
    return seconds, log_loss(frame.y, model.predict_proba(frame[predictors]))


def run_workflow(predictor_count):
    frame, predictors = simulate_classes(predictor_count)
    fit = fit_heldout(frame, predictors)
    assert len(fit.coefficients) == (CLASS_COUNT - 1) * (predictor_count + 1)
    fit.predict(frame[:PREDICTED_ROW_COUNT])
    with tempfile.TemporaryDirectory() as directory:
        fit.save(Path(directory, "fit.heldout"))


def main():
    for predictor_count in PREDICTOR_COUNTS:
        script = f"from tests.benchmarks.multinomial import *; run_workflow({predictor_count})"
        _, peak_gb = measure_process(["-c", script], Path(__file__).parents[2])
        frame, predictors = simulate_classes(predictor_count)
        loss = log_loss(frame.y, fit_heldout(frame, predictors).predict(frame, "conditional").mean)
        with threadpool_limits(1):
            peer_seconds, peer_loss = measure_peer(frame, predictors)
            seconds = measure_seconds(partial(fit_heldout, frame, predictors))
        print(
            f"multinomial, {ROW_COUNT:,} x {predictor_count}, {CLASS_COUNT} classes: scikit-learn "
            f"{peer_seconds:.2f} s, heldout {seconds:.2f} s, {peer_seconds / seconds:.2f}x; "
            f"its excess loss {peer_loss - loss:.1e}; peak memory {peak_gb:.2f} GB"
        )


if __name__ == "__main__":
    main()
