"""Simulated data with three classes."""

import numpy as np
import pandas as pd
from scipy.special import softmax

import heldout

CLASSES = ["high", "low", "mid"]
COLUMNS = {label: f"p_{label}" for label in CLASSES}
OUTCOME = {"outcome": "y", "outcome_kind": "multiclass"}
ROLES = OUTCOME | {"predictors": ["a", "b", "site"]}
SMALL_RFF = {"name": "rff", "features": 32}


def compute_probabilities(frame, scale=1.0):
    logits = np.column_stack([frame.a - 0.5, 0.3 - frame.a, 0.8 * frame.b])
    return softmax(scale * logits, axis=1)


def simulate_classes(row_count=300, seed=0):
    """Simulate predictors, the true probabilities in `COLUMNS`, and the outcome `y`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    p = compute_probabilities(frame)
    frame[list(COLUMNS.values())] = p
    y = np.array(CLASSES)[rng.multinomial(1, p).argmax(axis=1)]
    return frame.assign(y=y, site=rng.choice(["u", "v"], row_count))


def evaluate_classes(frame, **settings):
    defaults = OUTCOME | {"predictions": {"model": COLUMNS}, "resampler": None}
    return heldout.evaluate(frame, **defaults | settings)
