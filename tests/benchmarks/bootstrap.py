"""2,000 bootstrap replicates of six stored predictions, compared with rapidstats.

heldout is timed through `evaluate`, so its time also includes the contrasts and curves.
"""

from functools import partial

import numpy as np

import heldout
from tests.benchmarks.harness import MODELS, measure_seconds, simulate_benchmark_data
from tests.benchmarks.peers import time_peer


def evaluate_models(frame, metrics):
    heldout.evaluate(frame, outcome="y", predictions=MODELS, metrics=metrics, baseline=0.25)


def time_round(frame):
    return [
        time_peer("rapidstats_bootstrap", frame[["y", *MODELS]]),
        measure_seconds(partial(evaluate_models, frame, ["auc", "brier", "log_loss"])),
        measure_seconds(partial(evaluate_models, frame, None)),
    ]


def main():
    for rows, rounds in ((2000, 9), (100_000, 1)):
        frame = simulate_benchmark_data(rows, 10)[0]
        evaluate_models(frame[:200], None)
        peer_time, subset_time, full_time = np.median(
            [time_round(frame) for _ in range(rounds)], axis=0
        )
        print(
            f"Bootstrap, {rows:,} rows: rapidstats {peer_time:.2f} s; "
            f"heldout {subset_time:.2f} s, {peer_time / subset_time:.1f}x; "
            f"with every default metric {full_time:.2f} s, {peer_time / full_time:.1f}x"
        )
