"""Coverage of the differences between groups, and the size of the test of heterogeneity."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import heldout
from heldout.analyses.groups.pooling import pool_estimates
from heldout.scoring.limits import compute_proportion_interval
from tests.support import make_bootstrap

METRICS = ["auc", "brier", "oe_ratio", "calibration_slope", "sensitivity", "ppv"]


def simulate_groups(rng, sizes):
    group = np.repeat([0, 1], sizes)
    logit = rng.normal(-1 - 0.3 * group, 1.2)
    y = rng.binomial(1, expit(logit * (1 - 0.3 * group)))
    return pd.DataFrame({"group": group, "p": expit(logit), "y": y})


def contrast_groups(data, resampler):
    return heldout.evaluate(
        data,
        outcome="y",
        predictions="p",
        by="group",
        threshold=0.25,
        metrics=METRICS,
        resampler=resampler,
        n_jobs=1,
    ).group_contrasts.set_index("metric")


@cache
def compute_true_contrasts():
    data = simulate_groups(np.random.default_rng(0), [1_000_000, 800_000])
    return contrast_groups(data, None).estimate


def simulate_contrasts(sizes, seed):
    table = contrast_groups(
        simulate_groups(np.random.default_rng(seed), sizes), make_bootstrap(500)
    )
    return compute_true_contrasts().between(table.lower, table.upper).to_dict()


def simulate_site_auc(rng, row_count, event_rate, auc):
    """Return a site's column for `pool_estimates`, with the bootstrap variance in closed form."""
    event_count = rng.binomial(row_count, event_rate)
    events = np.sort(rng.normal(2**0.5 * ndtri(auc), 1, event_count))
    others = np.sort(rng.normal(size=row_count - event_count))
    if event_count < 2:
        return [np.nan] * 4 + [row_count]
    placements = (
        others.searchsorted(events) / len(others),
        events.searchsorted(others) / len(events),
    )
    estimate, variance = placements[0].mean(), sum(p.var() / len(p) for p in placements)
    trial_count = 4 * len(events) * len(others) / row_count
    interval = compute_proportion_interval(estimate, variance, trial_count, np.inf)
    return [estimate, interval.se, interval.lower, interval.upper, row_count]


def simulate_heterogeneity(sizes, event_rate, aucs, seed):
    """Return whether the test rejects; NaN if too few sites have an AUC."""
    rng = np.random.default_rng(seed)
    sites = [simulate_site_auc(rng, n, event_rate, auc) for n, auc in np.broadcast(sizes, aucs)]
    p_value = pool_estimates(np.array(sites).T, (0, 1)).get("p_value", np.nan)
    return {"rejected": np.nan if np.isnan(p_value) else p_value < 0.05}


def create_null_cell(sizes, event_rate, auc):
    return partial(simulate_heterogeneity, sizes, event_rate, auc), 2000, (0, 0.07)


CELLS = {
    "group_contrasts": (partial(simulate_contrasts, [400, 150]), 1000, (0.93, 0.97)),
    "pooled-uneven": create_null_cell([30] * 8 + [1500] * 2, 0.15, 0.7),
    "pooled-small": create_null_cell([60] * 30, 0.1, 0.6),
    "pooled-high-auc": create_null_cell([300] * 5, 0.1, 0.97),
    "pooled-large": create_null_cell([1000] * 8, 0.3, 0.8),
}
