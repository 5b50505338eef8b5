"""Seconds and peak memory of every feature, by size.

A Python feature is timed after a small warm-up, in a process of its own. A command is timed end to
end, from a CSV file to its output.

python -m tests.benchmarks.features [FEATURE ...] [ROWSxPREDICTORS ...]
"""

import contextlib
import multiprocessing
import re
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

from tests.benchmarks.feature_cases import API_CASES, COMMAND_CASES, simulate_data
from tests.benchmarks.harness import convert_to_gigabytes, measure_seconds

SIZES = [(5000, 12), (50_000, 12), (1000, 200)]
CASES = API_CASES | COMMAND_CASES


def measure_size(name, row_count, width):
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        return measure_seconds(CASES[name](*simulate_data(row_count, width)))


def measure_feature(name, sizes):
    """Return the seconds at each size, and the peak memory of all in GB."""
    if name in API_CASES:
        measure_size(name, 400, 7)
    seconds = [measure_size(name, *size) for size in sizes]
    process = resource.RUSAGE_SELF if name in API_CASES else resource.RUSAGE_CHILDREN
    return *seconds, convert_to_gigabytes(resource.getrusage(process).ru_maxrss)


def main(arguments=()):
    names = [argument for argument in arguments if not re.fullmatch(r"\d+x\d+", argument)]
    sizes = [tuple(map(int, a.split("x"))) for a in arguments if a not in names] or SIZES
    header = " | ".join(f"{row_count:,} x {width}" for row_count, width in sizes)
    print(f"| feature | {header} | GB |\n|{'---|' * (len(sizes) + 2)}", flush=True)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.benchmarks.feature_cases", "scipy.stats"])
    for name in names or CASES:
        with ProcessPoolExecutor(1, context) as pool:
            cells = pool.submit(measure_feature, name, sizes).result()
        print(f"| {name} | {' | '.join(f'{cell:.3g}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
