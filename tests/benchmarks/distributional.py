"""`shash` and `gaussian` compared with mgcv, on one core. Every third row is held out.

Needs Rscript with mgcv, and HELDOUT_TEST_DATA: a directory with dbbmi.csv and fcon1000.csv.
"""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pandas as pd

import heldout
from tests.benchmarks.harness import measure_interleaved

MGCV = """
suppressMessages(library(mgcv))
all <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
train <- all[seq_len(nrow(all)) %% 3 != 0, ]
cat(system.time({FITS})[["elapsed"]])
"""
SHASH = "gam(list(bmi ~ s(age), ~ s(age), ~ s(age), ~ s(age)), family = shash(), data = train)"
GAUSSIAN = """for (j in 4:23) {
  train$y <- train[[j]]
  gam(list(y ~ s(age) + sex + s(site, bs = "re"), ~ s(age)), family = gaulss(), data = train)
}"""


def compare_with_mgcv(learner, path, script, outcome, predictors):
    data = pd.read_csv(path)
    test = data.index % 3 == 2
    fit = partial(
        heldout.fit, learner, data[~test], outcome=outcome, predictors=predictors, n_jobs=1
    )
    score = heldout.assess(
        fit(), data[test], uncertainty="conditional"
    ).overall.mean_log_score.mean()
    (heldout_time,) = measure_interleaved(fit)
    mgcv_time = float(
        subprocess.check_output(["Rscript", "-e", MGCV.replace("FITS", script), path])
    )
    print(
        f"{learner}, {path.stem}: mgcv {mgcv_time:.2f} s, heldout {heldout_time:.3f} s, "
        f"{mgcv_time / heldout_time:.0f}x; log score {score:.4f}"
    )


def main():
    directory = Path(os.environ.get("HELDOUT_TEST_DATA", "."))
    if not (shutil.which("Rscript") and (directory / "dbbmi.csv").exists()):
        print("Distributional fits: skipped; Rscript or HELDOUT_TEST_DATA is missing")
        return
    compare_with_mgcv("shash", directory / "dbbmi.csv", SHASH, "bmi", "age")
    measures = list(pd.read_csv(directory / "fcon1000.csv", nrows=0).columns[3:23])
    compare_with_mgcv(
        "gaussian", directory / "fcon1000.csv", GAUSSIAN, measures, ["age", "sex", "site"]
    )
