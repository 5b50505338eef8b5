import numpy as np
import pytest
from sklearn import metrics as sk

from tests.support import score_predictions, simulate_cohort


def test_continuous_metrics_match_scikit_learn():
    y = simulate_cohort().sbp
    p = y * 0.6 + 50 + np.sin(np.arange(len(y)))
    expected = {
        "mse": sk.mean_squared_error(y, p),
        "rmse": sk.root_mean_squared_error(y, p),
        "mae": sk.mean_absolute_error(y, p),
        "r2": sk.r2_score(y, p),
        "r2_out_of_sample": 1 - ((y - p) ** 2).sum() / ((y - 118) ** 2).sum(),
        "mean_error": (y - p).mean(),
        "error_variance": (y - p).var(),
        "prediction_variance": p.var(),
    }
    actual = score_predictions(y, p, baseline={"mean": 118, "sd": 9}).estimate
    assert actual[list(expected)].to_dict() == pytest.approx(expected)


def test_brier_uses_sampling_weights():
    actual = score_predictions([0, 1], [0.2, 0.2], weights="w", columns={"w": [9, 1]})
    assert actual.estimate["brier"] == pytest.approx(0.10)
