"""A multinomial `logistic` fit of 50 classes, against scikit-learn's L-BFGS.

Both sides start from one frame and use one core. scikit-learn gets the loosest tolerance at which
its mean log loss comes within `LOSS_TOLERANCE` of heldout's. With 30 predictors, heldout's time
includes the covariance of the coefficients. A ratio above 1 means that heldout is faster.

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
LOSS_TOLERANCE, PREDICTED_ROW_COUNT = 1e-6, 2000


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


def time_peer(frame, predictors, max_loss):
    """Return the seconds of the first fit, at ever tighter tolerances, that reaches `max_loss`."""
    for tolerance in (1e-4, 3e-5, 1e-5, 3e-6, 1e-6):
        model = LogisticRegression(alpha=0, tol=tolerance, max_iter=1000)
        seconds = measure_seconds(partial(model.fit, frame[predictors], frame.y))
        if log_loss(frame.y, model.predict_proba(frame[predictors])) < max_loss:
            return seconds
    raise AssertionError(f"scikit-learn did not reach {max_loss=}")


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
            peer_seconds = time_peer(frame, predictors, loss + LOSS_TOLERANCE)
            seconds = measure_seconds(partial(fit_heldout, frame, predictors))
        print(
            f"multinomial, {ROW_COUNT:,} x {predictor_count}, {CLASS_COUNT} classes: scikit-learn "
            f"{peer_seconds:.2f} s, heldout {seconds:.2f} s, {peer_seconds / seconds:.2f}x; "
            f"peak memory {peak_gb:.2f} GB"
        )


if __name__ == "__main__":
    main()
