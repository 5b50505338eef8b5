"""Optimism correction against R's rms::validate, on 600 NHANES rows."""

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
suppressMessages(library(rms))
data <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
fit <- lrm(cvd_indicator ~ ., data, x = TRUE, y = TRUE)
invisible(capture.output(time <- system.time(validate(fit, B = as.integer(commandArgs(TRUE)[2])))))
cat(time[["elapsed"]])
"""


def measure_rms(data):
    with tempfile.TemporaryDirectory() as directory:
        data.to_csv(path := Path(directory, "data.csv"), index=False)
        (script := Path(directory, "validate.R")).write_text(R_SCRIPT)
        command = ["Rscript", script, path, str(REPLICATE_COUNT)]
        return float(subprocess.run(command, capture_output=True, check=True).stdout)


def main():
    path = Path(os.environ.get("HELDOUT_TEST_DATA", "."), "nhanes_2017_2018.csv")
    if not (shutil.which("Rscript") and path.exists()):
        print("Optimism: skipped; it needs Rscript with rms, and HELDOUT_TEST_DATA")
        return
    data = pd.read_csv(path)[["cvd_indicator", *NHANES_PREDICTORS]].dropna().head(600)
    study = heldout.Assessment(
        outcome="cvd_indicator",
        predictors=NHANES_PREDICTORS,
        learners="logistic",
        metrics=["auc", "brier", "calibration_slope", "joint_intercept"],
        resampler=None,
        optimism_resampler=make_bootstrap(REPLICATE_COUNT),
    )
    peer = measure_rms(data)
    times = measure_interleaved(lambda: study.run(data, n_jobs=1), lambda: study.run(data))
    for cores, seconds in zip(("one core", "all cores"), times, strict=True):
        print(
            f"optimism, {cores}: {1000 * seconds / REPLICATE_COUNT:.2f} ms a replicate; rms "
            f"{1000 * peer / REPLICATE_COUNT:.2f} ms; {peer / seconds:.1f}x"
        )
