"""Saving a default study with its page and figures, compared with running it."""

import statistics
import tempfile
import time
from functools import partial

import heldout
from tests.benchmarks.harness import measure_seconds
from tests.support import NHANES_PREDICTORS


def measure_study_and_saving(study, data):
    """Each result is new, since saving computes the learners' reports, which a result keeps."""
    start = time.perf_counter()
    result = study.run(data)
    study_time = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as directory:
        return study_time, measure_seconds(partial(result.save, directory))


def print_ratio(description, study_time, saving_time):
    print(
        f"{description}: saving {saving_time:.2f} s, the study {study_time:.2f} s: "
        f"{saving_time / study_time:.2f} times as long"
    )


def main(rounds=3):
    study = heldout.Assessment(outcome="cvd_indicator", predictors=NHANES_PREDICTORS)
    data = heldout.datasets.nhanes()
    print_ratio("First run, with imports", *measure_study_and_saving(study, data))
    times = [measure_study_and_saving(study, data) for _ in range(rounds)]
    print_ratio("Later runs", *map(statistics.median, zip(*times, strict=True)))
