"""python -m tests.simulations [CELL ...]

Prints a row for each rate. Exits with 1 if one is outside its range by more than two Monte Carlo
standard errors.
"""

import argparse
import importlib
import pkgutil

from tests import simulations
from tests.simulations.rates import estimate_rates

# Cell name -> (simulation function of a seed, data set count, accepted range of rates).
CELLS = {}
for module in pkgutil.iter_modules(simulations.__path__):
    if not module.name.startswith(("_", "test_")):
        CELLS |= getattr(importlib.import_module(f"tests.simulations.{module.name}"), "CELLS", {})

parser = argparse.ArgumentParser()
parser.add_argument("cells", nargs="*", help=f"By default, all: {', '.join(CELLS)}")
parser.add_argument("--jobs", type=int, default=-1)
arguments, has_failure = parser.parse_args(), False
for name in arguments.cells or CELLS:
    simulate, data_set_count, (lower, upper) = CELLS[name]
    for indicator, (rate, count) in estimate_rates(
        simulate, data_set_count, arguments.jobs
    ).iterrows():
        nearest_bound = min(max(rate, lower), upper)
        is_outside = (
            abs(rate - nearest_bound)
            > 2 * (nearest_bound * (1 - nearest_bound) / max(count, 1)) ** 0.5
        )
        has_failure |= is_outside
        status = "FAIL" if is_outside else ""
        print(f"{name:22} {indicator:44} {rate:6.1%} of {count:5.0f} {status}", flush=True)
raise SystemExit(int(has_failure))
