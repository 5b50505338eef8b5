"""Coverage of the differences between groups."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit

import heldout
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


CELLS = {"group_contrasts": (partial(simulate_contrasts, [400, 150]), 1000, (0.93, 0.97))}
