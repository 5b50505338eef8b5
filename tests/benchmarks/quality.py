"""Held-out loss on public tables, as a ratio to the best of five peers at their defaults.

The loss is the log loss, the RMSE, or the Brier score at five years under censoring weights. Times
are processor seconds on one thread; heldout's include reading the table and fitting the spread.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scipy

import heldout
from heldout.cli.demo import LEARNERS as DEMO_LEARNERS
from tests.benchmarks import peers

# Each learner, with the imputer that it is given.
LEARNERS = {
    "auto": ("auto", "native"),
    "boosting": ("boosting", "native"),
    "neural_net": ("neural_net", "median"),
    "forest": ("forest", "median"),
    "fixed boosting": (DEMO_LEARNERS[4], "native"),
}


def compute_loss(table, frame, predictions):
    tested = frame[frame.fold >= 0].sort_values("fold", kind="stable")
    y, predictions = tested.y.to_numpy(), np.asarray(predictions)
    if table["kind"] == "continuous":
        return np.mean((y - predictions) ** 2) ** 0.5
    if table["kind"] != "survival":
        return -np.log(predictions[np.arange(len(y)), y].clip(1e-15)).mean()
    follow_up = scipy.stats.CensoredData.right_censored(frame.time, frame.y == 1)
    horizon, times = table["horizon"], tested.time.to_numpy()
    is_event = (y == 1) & (times <= horizon)
    uncensored = scipy.stats.ecdf(follow_up).sf.evaluate(np.where(is_event, times - 1e-6, horizon))
    weights = (is_event | (times > horizon)) / uncensored
    return np.average((is_event - predictions) ** 2, weights=weights)


def predict_fold(table, frame, fold, learner, imputer):
    roles = {"predictors": list(frame.filter(regex=r"^x\d")), "outcome_kind": table["kind"]}
    if table["kind"] == "survival":
        roles |= {"time": "time", "horizon": table["horizon"]}
    training, test = frame[frame.fold != fold], frame[frame.fold == fold]
    for name in training.select_dtypes("category"):  # a level that no training row has is a gap
        test[name] = test[name].where(test[name].isin(training[name]))
    fit = heldout.fit(learner, training, outcome="y", imputer=imputer, n_jobs=1, **roles)
    prediction = fit.predict(test)
    if table["kind"] == "binary":
        return np.column_stack([1 - prediction.mean, prediction.mean])
    return prediction.p if table["kind"] == "multiclass" else prediction.mean


def measure_table(path, learners):
    """Return each method's ratio of loss to the best peer's, and of time to CatBoost's."""
    table, frame = json.loads(path.read_text()), pd.read_parquet(path.with_suffix(".parquet"))
    predictions, seconds = table["predictions"], table["seconds"]
    best = min(compute_loss(table, frame, values) for values in predictions.values())
    for label, options in learners.items():
        if (label, table["kind"]) != ("neural_net", "survival"):
            start, folds = time.process_time(), range(frame.fold.max() + 1)
            parts = [predict_fold(table, frame, fold, *options) for fold in folds]
            predictions[label], seconds[label] = np.concatenate(parts), time.process_time() - start
    losses = {label: compute_loss(table, frame, values) for label, values in predictions.items()}
    times = pd.Series(seconds) / seconds["CatBoost"]
    return pd.DataFrame({"loss": pd.Series(losses) / best, "time": times})


def report(directory, learners=LEARNERS):
    for learner, imputer in learners.values():  # imports and compilation are not timed
        roles = {"outcome": "cvd_indicator", "predictors": ["age_yr", "bmi"], "imputer": imputer}
        data = heldout.datasets.nhanes()[:300]
        heldout.fit(learner, data, n_jobs=1, **roles).predict(data)
    paths = sorted(Path(directory).glob("*.json"))
    ratios = pd.concat({path.stem: measure_table(path, learners) for path in paths})
    losses, times = ratios.loss.unstack(), ratios.time.unstack()
    table = losses.assign(**{"auto's time": times.get("auto")})
    table.loc["geometric mean"] = np.exp(np.log(table.astype(float)).mean())
    table.loc["worst"] = table.max()
    table.loc["time, geometric mean"] = np.exp(np.log(times).mean())
    print(table.round(3).to_string())


def main():
    script = Path(peers.__file__).with_name("quality_peers.py")
    for half in ("tuning", "reporting"):
        with tempfile.TemporaryDirectory() as directory:
            subprocess.run([peers.PYTHON, script, directory, half], check=True)
            print(f"Loss as a ratio to the best peer's, on the {half} tables")
            report(directory)
