"""The learning curve."""

import attrs
import numpy as np
import pandas as pd
import pytest

import heldout
from heldout_plugins.analyses.learning_curve import LearningCurve
from tests.plugins.analyses.support import COMPETING, run_study, simulate_outcomes


@attrs.frozen
class LookupModel(heldout.Model):
    keys: np.ndarray

    def predict(self, x):
        return 1.0 * np.isin(x.values[:, 0], self.keys)


@attrs.frozen
class Lookup(heldout.Learner):
    """Predicts 1 for a value of the predictor that it has seen, and otherwise 0."""

    name = "lookup"

    def fit(self, sample, seed):
        return LookupModel(sample.x.values[:, 0])


def run_curve(data, options, **settings):
    return run_study(
        data, {"name": "learning_curve"} | options, optimism_resampler=None, **settings
    )


@pytest.mark.parametrize("cluster", [None, "clinic"])
def test_no_model_scores_a_row_or_cluster_that_it_saw(cluster):
    data = simulate_outcomes().assign(key=lambda d: d[cluster] if cluster else d.index)
    seen = heldout.loss_metric(lambda y, predicted: predicted, name="seen")
    settings = {"outcome": "sbp", "predictors": "key", "learners": Lookup(), "metrics": seen}
    table = run_curve(data, {"sizes": 4, "repeats": 5}, cluster=cluster, **settings).learning_curve
    assert table["estimate"].tolist() == [0] * 4
    np.testing.assert_allclose(table["training_size"], [60, 120, 180, 240], rtol=0.15)


def test_squared_error_of_least_squares_follows_closed_form():
    """With p normal predictors and n rows, the expected error is (n + 1)(n - 2)/(n (n - p - 2))."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(250, 20))).add_prefix("x")
    predictors = list(data)
    data["z"] = data["x0"] + rng.normal(size=len(data))
    loss = heldout.loss_metric(lambda y, predicted: (y - predicted) ** 2, name="mse")
    settings = {"outcome": "z", "predictors": predictors, "learners": "linear", "metrics": loss}
    result = run_curve(data, {"sizes": 10}, **settings)
    smallest, table = result.learning_curve.iloc[0], result.learning_curve[1:]
    assert np.isnan(smallest["estimate"])  # 20 rows cannot determine 21 coefficients
    assert smallest["note"] == "undefined in 20 of 20 splits"
    n = table["training_size"]
    expected = (n + 1) * (n - 2) / (n * (n - 22))
    assert expected.between(table["lower"], table["upper"]).all()
    np.testing.assert_allclose(table["estimate"], expected, rtol=0.2)
    np.testing.assert_allclose(table["change"], table["estimate"].iloc[-1] - table["estimate"])


def test_each_horizon_is_scored_as_in_cross_validation():
    settings = COMPETING | {"metrics": "brier", "splitter": "kfold"}
    result = run_curve(simulate_outcomes(), {"sizes": 2}, **settings)
    largest = result.learning_curve.query("training_size == 240")
    assert largest["horizon"].tolist() == [3, 6]
    np.testing.assert_allclose(largest["estimate"], result.metrics["estimate"], atol=0.015)


def test_finding_needs_a_gain_beyond_chance():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 50))).add_prefix("x")
    data["z"] = data["x0"] + rng.normal(size=len(data))
    learners = ["linear", {"name": "linear", "formula": "x0", "label": "small"}]
    result = run_curve(
        data, {"sizes": 2}, outcome="z", predictors=list(data)[:-1], learners=learners
    )
    (finding,) = LearningCurve.present(result._view).findings
    assert finding.startswith("linear is still learning")


def test_invalid_option_is_refused():
    with pytest.raises(heldout.SettingsError, match="sizes=1"):
        run_curve(simulate_outcomes(), {"sizes": 1})
