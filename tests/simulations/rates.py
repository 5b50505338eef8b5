"""Execution of one simulation cell."""

import warnings

import joblib
import pandas as pd
import threadpoolctl

import heldout


def run_simulations(simulate, data_set_count, n_jobs=1):
    """Return one row of indicators from `simulate(seed)` per data set."""
    run = joblib.delayed(_run_with_warnings_as_errors)
    tasks = (run(simulate, seed) for seed in range(data_set_count))
    with threadpoolctl.threadpool_limits(1):  # BLAS threads only add overhead at these sizes
        return pd.DataFrame(joblib.Parallel(n_jobs)(tasks), dtype=float)


def estimate_rates(simulate, data_set_count, n_jobs=1):
    """Return each indicator's mean and count over the data sets where it is defined."""
    table = run_simulations(simulate, data_set_count, n_jobs)
    return pd.DataFrame({"rate": table.mean(), "data_sets": table.count()})


def _run_with_warnings_as_errors(simulate, seed):
    with warnings.catch_warnings(action="error", category=heldout.PluginWarning):
        return simulate(seed)
