"""Seconds of every feature, by size.

A Python feature is timed after a small warm-up. A command is timed end to end, from a CSV file to
its report.

python -m tests.benchmarks.features [FEATURE ...]
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import heldout
from tests.benchmarks.harness import (
    MODELS,
    measure_process,
    measure_seconds,
    simulate_benchmark_data,
)

SIZES = [(1000, 10), (10_000, 10), (100_000, 10), (1000, 200)]
SURVIVAL = {"time": "time", "horizon": 1}
MULTICLASS = {"outcome": "stage", "outcome_kind": "multiclass"}
TEN_REFITS = {"name": "bootstrap", "replicates": 10}


def simulate_data(row_count, width):
    """Add a follow-up time, a multiclass outcome and a predictor with missing values."""
    frame, predictors = simulate_benchmark_data(row_count, width)
    rng = np.random.default_rng(8)
    columns = {
        "time": rng.exponential(np.exp(1 - frame.y - frame.x0 / 3)),
        "stage": pd.qcut(frame.sbp, 4, labels=list("abcd")),
        "incomplete": frame.x1.mask(rng.random(row_count) < 0.2),
    }
    return frame.assign(**columns), predictors


def run_fit(learner, frame, predictors, outcome="y", **roles):
    if "imputer" in roles:
        predictors = ["incomplete" if name == "x1" else name for name in predictors]
    fit = heldout.fit(learner, frame, outcome=outcome, predictors=predictors, **roles)
    return fit.predict(frame, "conditional").mean


def prepare_saving(frame, predictors):
    fit = heldout.fit({"name": "forest", "trees": 100}, frame, outcome="y", predictors=predictors)

    def save_and_load():
        with tempfile.TemporaryDirectory() as directory:
            fit.save(path := Path(directory, "model.heldout"))
            heldout.load_fit(path)

    return save_and_load


def prepare_one_row(frame, predictors):
    fit = heldout.fit("logistic", frame, outcome="y", predictors=predictors)
    return partial(fit.predict_table, frame[:1])


def run_assess(learner, outcome, frame, predictors):
    model = heldout.fit(
        learner,
        simulate_benchmark_data(1001, len(predictors))[0],
        outcome=outcome,
        predictors=predictors,
    )
    heldout.assess(model, frame, by="f0", allow_in_sample=True)


def run_calibrate(frame, predictors):
    heldout.calibrate(heldout.fit("linear", frame, outcome="sbp", predictors=predictors), frame)


def run_evaluate(frame, predictors, **roles):
    heldout.evaluate(frame, outcome="y", predictions="p1", baseline=0.25, **roles)


def run_study(frame, predictors, **settings):
    defaults = {"outcome": "y", "learners": "logistic", "resampler": None}
    heldout.Assessment(predictors=predictors, **defaults | settings).run(frame, n_jobs=1)


FOREST = {"name": "forest", "trees": 100}
API_FEATURES = {
    "logistic": partial(run_fit, "logistic"),
    "elastic_net": partial(run_fit, "elastic_net"),
    "boosting": partial(run_fit, {"name": "boosting", "rounds": 140}),
    "rff": partial(run_fit, "rff"),
    "neural_net": partial(run_fit, {"name": "neural_net", "epochs": 140}),
    "forest": partial(run_fit, FOREST),
    "stack": partial(run_fit, {"name": "stack", "learners": ["logistic", "tree"]}),
    "shash": partial(run_fit, "shash", outcome="sbp"),
    "cox": partial(run_fit, "cox", **SURVIVAL),
    "survival forest": partial(run_fit, FOREST, **SURVIVAL),
    "multinomial": partial(run_fit, "logistic", **MULTICLASS),
    "median imputer": partial(run_fit, "logistic", imputer="median"),
    "iterative imputer": partial(run_fit, "logistic", imputer="iterative"),
    "assess": partial(run_assess, "logistic", "y"),
    "calibrate": run_calibrate,
    "evaluate": run_evaluate,
    "evaluate, survival": partial(run_evaluate, **SURVIVAL),
    "multiclass study": partial(run_study, resampler="bootstrap", **MULTICLASS),
    "optimism": partial(run_study, optimism_resampler=TEN_REFITS),
    "effects": partial(run_study, exposure="exposed", refit_resampler=TEN_REFITS),
}
# These return the function to be timed.
PREPARED_FEATURES = {"save and load": prepare_saving, "predict one row": prepare_one_row}


def prepare_evaluate_command(directory, frame, predictors):
    frame[["y", *MODELS]].to_csv(directory / "data.csv", index=False)
    return [
        "evaluate",
        "data.csv",
        "--outcome=y",
        f"--predictions={','.join(MODELS)}",
        "--baseline=.25",
    ]


def prepare_run_command(directory, frame, predictors):
    frame[["y", *predictors]].round(6).to_csv(directory / "data.csv", index=False)
    settings = {
        "data": "data.csv",
        "outcome": "y",
        "predictors": predictors,
        "learners": ["logistic", "tree"],
    }
    (directory / "study.toml").write_text(
        "\n".join(f"{k} = {json.dumps(v)}" for k, v in settings.items())
    )
    return ["run", "study.toml"]


def prepare_predict_command(directory, frame, predictors):
    frame[predictors].round(6).to_csv(directory / "data.csv", index=False)
    heldout.fit("logistic", frame, outcome="y", predictors=predictors).save(directory / "m.heldout")
    return ["predict", "m.heldout", "data.csv", "--out=predictions.csv"]


COMMANDS = {
    "heldout evaluate": prepare_evaluate_command,
    "heldout run": prepare_run_command,
    "heldout predict": prepare_predict_command,
}


def measure_feature(name, row_count, width):
    data = simulate_data(row_count, width)
    if name in PREPARED_FEATURES:
        return measure_seconds(PREPARED_FEATURES[name](*data))
    return measure_seconds(partial(API_FEATURES[name], *data))


def measure_command(name, row_count, width):
    with tempfile.TemporaryDirectory() as directory:
        arguments = COMMANDS[name](Path(directory), *simulate_data(row_count, width))
        return measure_seconds(partial(measure_process, ["-m", "heldout", *arguments], directory))


def main(names=()):
    sizes = " | ".join(f"{rows:,} x {width}" for rows, width in SIZES)
    print(f"| feature | {sizes} |\n|{'---|' * (len(SIZES) + 1)}")
    for name in names or API_FEATURES | PREPARED_FEATURES | COMMANDS:
        if name in COMMANDS:
            cells = [measure_command(name, *size) for size in SIZES]
        else:
            cells = [measure_feature(name, *size) for size in [(300, 10), *SIZES]][1:]
        print(f"| {name} | {' | '.join(f'{seconds:.3g}' for seconds in cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
