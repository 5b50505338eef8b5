import numpy as np

import heldout
from heldout.registry.resolution import resolve_all
from heldout.scoring.scores import Score, score_block
from tests.support import make_bootstrap, score_predictions


def test_near_perfect_predictions_have_no_interval_and_a_reason():
    y = np.arange(40) % 2
    p = np.abs(y - 10.0 ** -np.linspace(100, 300, 40))
    metrics = ["brier", "rmse", "mae", "ici"]
    actual = score_predictions(y, p, metrics=metrics, resampler=make_bootstrap(50))
    assert np.isnan(actual.lower["brier"])
    assert "do not vary" in actual.note["brier"]
    assert not actual.note.str.contains("failed").any()


def test_no_metric_scores_a_nan_prediction():
    rows = heldout.Scored(np.array([0.0, 1, 0, 1]), heldout.Bernoulli([0.1, np.nan, 0.3, 0.8]))
    for metric in resolve_all("metric", ["auc", "brier", "event_rate"], "binary"):
        score = Score.compute(metric, [rows])
        assert np.isnan([score.estimate, *score_block(metric.plugin, rows, rows.weights)]).all()
        assert "not finite" in score.note
