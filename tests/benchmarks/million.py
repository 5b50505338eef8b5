"""`evaluate` on a million rows and six models, with the default settings, in its own process."""

import sys

import heldout
from tests.benchmarks.harness import (
    MODELS,
    measure_process,
    measure_seconds,
    simulate_benchmark_data,
)


def main():
    output, peak = measure_process(["-m", __name__])
    print(f"evaluate, a million rows and six models: {float(output):.1f} s, {peak:.2f} GB at peak")


def evaluate_models(frame):
    result = heldout.evaluate(frame, outcome="y", predictions=MODELS, baseline=0.25)
    if len(sys.argv) > 1:  # to compare the limits of two versions
        result.metrics.to_csv(sys.argv[1])


if __name__ == "__main__":
    data = simulate_benchmark_data(1_000_000, 10)[0]
    evaluate_models(data[:200])
    print(measure_seconds(lambda: evaluate_models(data)))
