"""Chained equations against R's mice at its defaults, in CPU seconds on one core."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from heldout.data.features import Features, read_column
from heldout.imputation.chained_equations import draw_imputations
from tests.benchmarks.harness import simulate_benchmark_data

PBC_SCRIPT = "write.csv(survival::pbc[-1], commandArgs(TRUE)[1], row.names = FALSE)"
PBC_FACTORS = ["trt", "ascites", "hepato", "spiders", "stage"]
MICE_SCRIPT = """
suppressMessages(library(mice))
data <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE, na.strings = "")
invisible(mice(head(data, 400), m = 1, maxit = 1, printFlag = FALSE))  # warm-up
time <- system.time(mice(data, m = as.integer(commandArgs(TRUE)[2]), printFlag = FALSE))
cat(time[["user.self"]])
"""


def run_r(directory, source, *arguments):
    (script := Path(directory, "script.R")).write_text(source)
    command = ["Rscript", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True).stdout


def read_pbc():
    with tempfile.TemporaryDirectory() as directory:
        run_r(directory, PBC_SCRIPT, path := Path(directory, "pbc.csv"))
        return pd.read_csv(path)


def simulate_incomplete_data(row_count, incomplete=("x0", "x1", "x2", "exposed", "f0"), levels=0):
    """Twelve predictors and an outcome, with 30% of each `incomplete` column missing."""
    frame, predictors = simulate_benchmark_data(row_count, 12)
    rng = np.random.default_rng(0)
    if levels:
        frame["f0"] = [f"level{code}" for code in rng.integers(levels, size=row_count)]
    masked = {name: frame[name].mask(rng.random(row_count) < 0.3) for name in incomplete}
    return frame[[*predictors, "y"]].assign(**masked)


def measure_mice(data, count):
    with tempfile.TemporaryDirectory() as directory:
        data.to_csv(path := Path(directory, "data.csv"), index=False)
        return float(run_r(directory, MICE_SCRIPT, path, count))


def measure_heldout(data, count):
    columns, values = zip(*(read_column(data[n], categorical=False) for n in data), strict=True)
    x = Features(columns, np.column_stack(values))
    arguments = x, x.select([]), np.ones(len(x), np.intp)
    draw_imputations(*arguments, 1, np.random.default_rng(0))  # warm-up
    with threadpool_limits(1):
        start = time.process_time()
        draw_imputations(*arguments, count, np.random.default_rng(0))
        return time.process_time() - start


def compare_with_mice(name, data, count):
    seconds, peer = measure_heldout(data, count), measure_mice(data, count)
    print(
        f"imputation, {name}, m={count}: {seconds:.3f} s; mice {peer:.2f} s; {peer / seconds:.1f}x"
    )


def main():
    for incomplete in (("x0", "x1"), ("x0", "f0")):
        for levels in (50, 100, 200):
            seconds = measure_heldout(simulate_incomplete_data(5000, incomplete, levels), 5)
            kind = "incomplete" if "f0" in incomplete else "complete"
            print(f"imputation, {kind} factor of {levels} levels, m=5: {seconds:.2f} s")
    if not shutil.which("Rscript"):
        print("Imputation beside mice: skipped; it needs Rscript with mice")
        return
    compare_with_mice("pbc", pbc := read_pbc(), 20)
    factors = {name: pbc[name].map("level{}".format, na_action="ignore") for name in PBC_FACTORS}
    compare_with_mice("pbc with factors", pbc.assign(**factors), 20)
    for row_count in (10_000, 50_000):
        compare_with_mice(f"{row_count:,} rows", simulate_incomplete_data(row_count), 5)
    numbers_only = simulate_incomplete_data(10_000, ("x0", "x1", "x2", "x3"))
    compare_with_mice("10,000 rows, only numbers incomplete", numbers_only, 5)
