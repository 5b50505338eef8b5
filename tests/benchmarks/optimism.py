"""Optimism correction with `stability`, against R's rms::validate."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pandas as pd

import heldout
from tests.benchmarks.harness import measure_interleaved
from tests.support import NHANES_PREDICTORS, make_bootstrap

REPLICATE_COUNT = 2000
R_SCRIPT = """
suppressMessages(library(survival))
suppressMessages(library(rms))
data <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
fit <- {model}
invisible(capture.output(time <- system.time(validate(fit, B = {replicate_count}))))
cat(time[["elapsed"]])
"""
# rms keeps the knots of the original fit in every replicate, and heldout chooses them again.
SPLINE_FORMULA = " + ".join(
    f"rcs({name}, 4)" if name in ("age_yr", "bmi") else name for name in NHANES_PREDICTORS
)
GBSG_PREDICTORS = ["age", "meno", "size", "grade3", "nodes", "pgr", "er", "hormon"]


def measure_rms(model, data):
    with tempfile.TemporaryDirectory() as directory:
        data.to_csv(path := Path(directory, "data.csv"), index=False)
        script = Path(directory, "validate.R")
        script.write_text(R_SCRIPT.format(model=model, replicate_count=REPLICATE_COUNT))
        output = subprocess.run(["Rscript", script, path], capture_output=True, check=True)
        return float(output.stdout)


def compare_with_rms(name, data, rms_model, **settings):
    study = heldout.Assessment(
        resampler=None,
        optimism_resampler=make_bootstrap(REPLICATE_COUNT),
        analyses=["stability"],
        **settings,
    )
    peer = measure_rms(rms_model, data)
    times = measure_interleaved(lambda: study.run(data, n_jobs=1), lambda: study.run(data))
    for cores, seconds in zip(("one core", "all cores"), times, strict=True):
        print(
            f"optimism, {name}, {cores}: {1000 * seconds / REPLICATE_COUNT:.2f} ms a replicate; "
            f"rms {1000 * peer / REPLICATE_COUNT:.2f} ms; {peer / seconds:.1f}x"
        )


def main():
    directory = Path(os.environ.get("HELDOUT_TEST_DATA", "."))
    paths = [directory / "nhanes_2017_2018.csv", directory / "gbsg.csv"]
    if not (shutil.which("Rscript") and all(path.exists() for path in paths)):
        print("Optimism: skipped; it needs Rscript with rms, and HELDOUT_TEST_DATA")
        return
    nhanes, gbsg = map(pd.read_csv, paths)
    for name, formula in (("logistic", None), ("splines", SPLINE_FORMULA)):
        compare_with_rms(
            name,
            nhanes[["cvd_indicator", *NHANES_PREDICTORS]].dropna().head(600),
            f"lrm(cvd_indicator ~ {formula or '.'}, data, x = TRUE, y = TRUE)",
            outcome="cvd_indicator",
            predictors=NHANES_PREDICTORS,
            learners={"name": "logistic", "formula": formula},
            metrics=["auc", "brier", "calibration_slope", "joint_intercept"],
        )
    compare_with_rms(
        "cox",
        gbsg,
        f"cph(Surv(time, status) ~ {' + '.join(GBSG_PREDICTORS)}, data, x = TRUE, y = TRUE)",
        outcome="status",
        time="time",
        horizon=1826,
        predictors=GBSG_PREDICTORS,
        learners="cox",
        metrics=["harrell_c", "cox_slope"],
    )
