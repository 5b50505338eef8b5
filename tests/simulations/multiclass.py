"""Coverage of the default 95% intervals of multiclass metrics.

True scores are computed with scikit-learn on a quasi-random population grid.
"""

import functools

import numpy as np
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

import heldout
from tests.multiclass_support import CLASSES, OUTCOME, compute_probabilities, simulate_classes
from tests.simulations.coverage import GRID, check_coverage

METRICS = ["log_loss", "brier", "auc"]


def make_predictions(frame):
    """Return the true model, and an overconfident one that omits a predictor."""
    return {"p": compute_probabilities(frame), "q": compute_probabilities(frame.assign(b=0), 1.3)}


def compute_true_scores(p):
    y, p = np.tile(CLASSES, len(GRID)), p.repeat(len(CLASSES), axis=0)
    weights = compute_probabilities(GRID).ravel()
    return {
        "log_loss": log_loss(y, p, sample_weight=weights),
        "brier": brier_score_loss(y, p, sample_weight=weights),
        "auc": roc_auc_score(y, p, sample_weight=weights, multi_class="ovr"),
    }


@functools.cache
def compute_population_scores():
    return {name: compute_true_scores(p) for name, p in make_predictions(GRID).items()}


def simulate_multiclass(seed):
    frame, columns = simulate_classes(400, [seed, 14]), {}
    for name, p in make_predictions(frame).items():
        columns[name] = {label: f"{name}_{label}" for label in CLASSES}
        frame[list(columns[name].values())] = p
    result = heldout.evaluate(
        frame, predictions=columns, metrics=METRICS, seed=seed, n_jobs=1, **OUTCOME
    )
    return check_coverage(result, compute_population_scores())


CELLS = {"multiclass": (simulate_multiclass, 1000, (0.93, 0.97))}
