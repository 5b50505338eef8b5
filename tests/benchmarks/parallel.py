"""The share of a run's work that is serial.

On two cores, a run with serial work S and parallel work P takes S + P/2 seconds and S + P processor
seconds. So S is twice the first minus the second: the time for which a core is idle. It includes
waiting for the GIL and for the last task. The workers are started first.
"""

import time
from functools import partial

import psutil

import heldout
from tests.benchmarks.harness import MODELS, simulate_benchmark_data


def run_study(frame, predictors, **settings):
    heldout.Assessment(outcome="y", predictors=predictors, **settings).run(frame, n_jobs=2)


def run_evaluate(frame, predictors):
    heldout.evaluate(frame, outcome="y", predictions=MODELS, baseline=0.25, n_jobs=2)


CASES = {
    "The default study": (run_study, 60_000),
    "Cross-validation": (
        partial(run_study, splitter="kfold", learners=["logistic", "tree"]),
        100_000,
    ),
    "Optimism": (partial(run_study, learners="logistic", optimism_resampler="bootstrap"), 30_000),
    "evaluate": (run_evaluate, 400_000),
}


def get_processor_seconds():
    """Return those of this process and of its descendants, living or not."""
    processes = psutil.Process(), *psutil.Process().children(recursive=True)
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def main():
    for name, (run, row_count) in CASES.items():
        run(*simulate_benchmark_data(300, 10))
        data = simulate_benchmark_data(row_count, 10)
        start, processor_start = time.perf_counter(), get_processor_seconds()
        run(*data)
        seconds, work = time.perf_counter() - start, get_processor_seconds() - processor_start
        print(f"{name}, {row_count:,} rows: {seconds:.1f} s, {2 * seconds / work - 1:.0%} serial")
