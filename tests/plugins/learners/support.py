"""Functions shared by the learner tests."""

import numpy as np
import pandas as pd

from heldout.training.trained import train


def fit_predict(learner, sample, x=None):
    return train(learner, sample, 3).predict(sample.x if x is None else x).mean


def standardize_design(sample):
    design = sample.x.design()
    return (design - design.mean(axis=0)) / design.std(axis=0, ddof=1)


def build_reference_table():
    """Return a deterministic table, which R can rebuild for reference values."""
    i = np.arange(120)
    stratum, z = i % 4, np.cos(3 * i)
    y = z + np.sin(7 * i + 1) * (1 + 4 * (stratum == 0)) + stratum
    return pd.DataFrame(
        {
            "stratum": stratum,
            "x": np.sin(i) * (1 + 3 * (stratum == 0)),
            "z": z,
            "y": y,
            "high": 1 * (y > 1.5),
            "days": np.exp(2 * np.sin(11 * i) - z),
            "status": 1 * (i % 5 > 0),
        }
    )
