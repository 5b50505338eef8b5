"""Ordinal metrics, against scikit-learn."""

from itertools import combinations

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

import heldout
from tests.ordinal_support import CLASSES, COLUMNS, evaluate_grades, simulate_grades


@pytest.mark.parametrize("absent", [None, 0, 2])
def test_metrics_match_scikit_learn_with_ties_and_weights(absent):
    rng = np.random.default_rng(1)
    frame = simulate_grades().assign(w=rng.uniform(1, 3, 300))
    frame = frame[frame["rank"] != absent]
    tenths = rng.multinomial(10, frame[list(COLUMNS.values())])  # integers, so that ties are exact
    frame[list(COLUMNS.values())] = tenths / 10
    y, w, ranks = frame["rank"].to_numpy(), frame.w.to_numpy(), tenths @ np.arange(4)
    risks, present = {k: tenths[:, k:].sum(axis=1) / 10 for k in (1, 2, 3)}, np.unique(y)
    pairs = [(np.isin(y, pair), pair[1]) for pair in combinations(present, 2)]
    expected = {
        "rps": [brier_score_loss(y >= k, risks[k], sample_weight=w) for k in risks],
        "ordinal_c": [roc_auc_score(y[m] == k, ranks[m], sample_weight=w[m]) for m, k in pairs],
        "auc": [roc_auc_score(y >= k, risks[k], sample_weight=w) for k in present[1:]],
    }
    result = evaluate_grades(frame, metrics=list(expected), weights="w")
    np.testing.assert_allclose(result.metrics.estimate, list(map(np.mean, expected.values())))
    np.testing.assert_allclose(result.classes.estimate, expected["auc"])


@pytest.mark.parametrize("name", ["ordinal_c", "auc"])
def test_rows_of_different_folds_are_not_compared(name):
    risks = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8])[:, None] * [1, 0.8, 0.6]
    prediction = heldout.Categorical.from_exceedance(risks, CLASSES)
    rows = heldout.Scored(np.arange(8.0) % 4, prediction, fold=np.arange(8) // 4)
    assert heldout.resolve("metric", name, "ordinal").plugin.score(rows, rows.weights) == [1]
