"""Whole commands, compared with importing what a script would need."""

import subprocess
import sys
import tempfile
from functools import partial

from tests.benchmarks.harness import measure_interleaved, simulate_benchmark_data


def compare_with_imports(arguments, modules, directory):
    commands = ["-c", f"import {modules}"], ["-m", "heldout", *arguments.split()]
    runs = [partial(subprocess.check_output, [sys.executable, *c], cwd=directory) for c in commands]
    import_time, heldout_time = measure_interleaved(*runs, rounds=5)
    print(
        f"heldout {arguments.split()[0]} {heldout_time:.2f} s, import {modules} "
        f"{import_time:.2f} s: {heldout_time / import_time:.2f} times as long"
    )


def main():
    with tempfile.TemporaryDirectory() as directory:
        simulate_benchmark_data(500, 10)[0].to_csv(f"{directory}/data.csv", index=False)
        compare_with_imports("plugins", "pandas", directory)
        compare_with_imports(
            "evaluate data.csv --outcome y --predictions p1",
            "pandas, sklearn.metrics, matplotlib.pyplot",
            directory,
        )
