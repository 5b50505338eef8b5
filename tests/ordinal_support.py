"""Simulated data with four ordered classes, whose labels are not in alphabetical order."""

import numpy as np
import pandas as pd
from scipy.special import expit

import heldout

CLASSES = ["none", "mild", "moderate", "severe"]
COLUMNS = {label: f"p_{label}" for label in CLASSES}
OUTCOME = {"outcome": "y", "outcome_kind": "ordinal", "classes": CLASSES}
ROLES = OUTCOME | {"predictors": ["a", "b", "site"], "n_jobs": 1}
THRESHOLDS = np.array([-1.0, 0.2, 1.5])


def compute_probabilities(frame, scale=1.0, shift=0.0):
    risks = expit(scale * (frame.a - 0.5 * frame.b).to_numpy()[:, None] - THRESHOLDS + shift)
    return -np.diff(risks, axis=1, prepend=1, append=0)


def simulate_grades(row_count=300, seed=0):
    """Simulate predictors, the true probabilities in `COLUMNS`, the outcome `y` and its `rank`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    p = compute_probabilities(frame)
    frame[list(COLUMNS.values())] = p
    rank = rng.multinomial(1, p).argmax(axis=1)
    return frame.assign(
        y=np.array(CLASSES)[rank], rank=rank, site=rng.choice(["u", "v"], row_count)
    )


def evaluate_grades(frame, **settings):
    defaults = OUTCOME | {"predictions": {"model": COLUMNS}, "resampler": None, "n_jobs": 1}
    return heldout.evaluate(frame, **defaults | settings)
