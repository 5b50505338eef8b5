"""Simulated data and timing functions for the benchmarks."""

import os
import statistics
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import heldout

warnings.simplefilter("error", heldout.PluginWarning)  # a failed plugin would appear fast

MODELS = [f"p{j}" for j in range(6)]


def simulate_benchmark_data(row_count, width):
    """`width` predictors, a sixth of them factors; a binary `y`, a continuous `sbp`, six risks."""
    rng, factors = np.random.default_rng(7), width // 6
    numbers = {f"x{j}": rng.normal(size=row_count) for j in range(width - factors - 1)}
    frame = pd.DataFrame(
        numbers | {f"f{j}": rng.choice(list("abcde"), row_count) for j in range(factors)}
    )
    frame["exposed"] = rng.binomial(1, expit(frame.x0))
    predictors = list(frame.columns)
    logit = frame.x0 + frame.x1 * frame.x2 + (frame.f0 == "b") + 0.5 * frame.exposed - 1.8
    outcomes = {"y": rng.binomial(1, expit(logit)), "sbp": logit + rng.gamma(4, 0.5, row_count)}
    risks = {
        name: expit(logit + rng.normal(0, 0.2 * j, row_count)) for j, name in enumerate(MODELS)
    }
    return frame.assign(**outcomes, **risks), predictors


def measure_seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_interleaved(*functions, rounds=3):
    """Return each function's median seconds. Rounds are interleaved to equalise machine load."""
    times = [[measure_seconds(function) for function in functions] for _ in range(rounds)]
    return [statistics.median(durations) for durations in zip(*times, strict=True)]


def measure_process(arguments, directory=None):
    """Run Python with `arguments`, and return its output and peak memory in GB."""
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, cwd=directory
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return output, convert_to_gigabytes(usage.ru_maxrss)


def convert_to_gigabytes(max_rss):
    return max_rss / (1e9 if sys.platform == "darwin" else 1e6)
