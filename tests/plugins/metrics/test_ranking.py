import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

import heldout
from tests.support import score_predictions


@pytest.mark.parametrize("digits", [1, 8])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_optional_binary_metrics_match_scikit_learn_and_closed_forms(digits, is_weighted):
    rng = np.random.default_rng(0)
    p = expit(rng.normal(-0.5, 1.2, 300)).round(digits).clip(0.01, 0.99)
    y, w = rng.binomial(1, p), rng.gamma(2, size=300) if is_weighted else np.ones(300)
    weighted, positive, rate = {"sample_weight": w}, p >= 0.3, np.average(y, weights=w)
    losses = [metrics.log_loss(y, q, **weighted) for q in (p, np.full(300, rate))]
    expected = {
        "average_precision": metrics.average_precision_score(y, p, **weighted),
        "partial_auc": metrics.roc_auc_score(y, p, max_fpr=0.1, **weighted),
        "mcc": metrics.matthews_corrcoef(y, positive, **weighted),
        "youden": metrics.balanced_accuracy_score(y, positive, adjusted=True, **weighted),
        "standardized_net_benefit": w @ (positive * (y - (1 - y) * 3 / 7)) / (w @ y),
        "nagelkerke_r2": (1 - np.exp(2 * (losses[0] - losses[1]))) / (1 - np.exp(-2 * losses[1])),
        "discrimination_slope": np.average(p, weights=w * y) - np.average(p, weights=w * (1 - y)),
    }
    settings = {"columns": {"w": w}, "weights": "w"} if is_weighted else {}
    actual = score_predictions(y, p, metrics=list(expected), threshold=0.3, **settings)
    assert actual.estimate.to_dict() == pytest.approx(expected, abs=1e-10)


def test_partial_auc_over_the_whole_curve_is_the_auc_within_folds():
    rng = np.random.default_rng(1)
    y, fold = rng.binomial(1, 0.3, 200), rng.integers(4, size=200)
    rows = heldout.Scored(
        y * 1.0, heldout.Bernoulli(expit(y + fold + rng.normal(size=200))), fold=fold
    )
    weights = heldout.Weights(rng.poisson(1, (5, 200)) * 1.0)
    specs = {"name": "partial_auc", "max_fpr": 1.0}, "auc"
    scores = (heldout.resolve("metric", s, "binary").plugin.score(rows, weights) for s in specs)
    np.testing.assert_allclose(*scores)
