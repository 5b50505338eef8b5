import numpy as np
import pandas as pd
import pytest
import xgboost

import heldout
from heldout_plugins.learners.boosting import Boosting
from tests.plugins.learners.support import fit_predict
from tests.support import make_sample, simulate_cohort


def test_boosting_matches_xgboost_with_documented_parameters():
    sample = make_sample(simulate_cohort().round())
    reference = xgboost.XGBClassifier(
        n_estimators=140,
        max_depth=3,
        learning_rate=0.05,
        subsample=0.8,
        colsample_bytree=0.8,
        min_child_weight=5,
        random_state=3,
        n_jobs=1,
    ).fit(sample.x.design(), sample.y)
    expected = reference.predict_proba(sample.x.design())[:, 1]
    np.testing.assert_allclose(fit_predict(Boosting(rounds=140), sample), expected, atol=1e-5)


@pytest.mark.parametrize(
    "roles",
    [
        {"outcome": "event"},
        {"outcome": "days"},
        {"outcome": "grade", "outcome_kind": "multiclass"},
        {"outcome": "event", "time": "days", "horizon": 1},
    ],
)
def test_value_beyond_the_training_range_is_not_predicted_as_missing(roles, tmp_path):
    rng = np.random.default_rng(0)
    is_missing = rng.random(400) < 0.3
    data = pd.DataFrame({"x": np.where(is_missing, np.nan, rng.uniform(0, 10, 400))})
    data["event"] = rng.binomial(1, 0.3 + 0.5 * is_missing)
    data["days"] = rng.exponential(2 - 1.5 * is_missing)
    data["grade"] = rng.binomial(2, 0.3 + 0.5 * is_missing)
    learner = {"name": "boosting", "rounds": 10}
    heldout.fit(learner, data, predictors=["x"], imputer="native", **roles).save(tmp_path / "fit")
    new = pd.DataFrame({"x": [data.x.max(), 25, 1e300, data.x.min(), -25, -1e300, np.nan]})
    actual = heldout.load_fit(tmp_path / "fit").predict(new).mean
    np.testing.assert_array_equal(actual[:6], actual[[0, 0, 0, 3, 3, 3]])
    assert np.abs(actual[6] - actual[3]).max() > 0.1


@pytest.mark.parametrize(
    ("outcome", "options", "weights", "expected"),
    [
        ("sbp", {}, None, False),
        ("sbp", {"min_child_weight": 1}, None, True),
        ("sbp", {"min_child_weight": 1, "depth": 1, "rounds": 1, "colsample": 1}, None, False),
        ("sbp", {}, "skewed", True),
        ("y", {"min_child_weight": 0}, None, False),
    ],
)
def test_small_leaves_of_a_continuous_outcome_hold_rows(outcome, options, weights, expected):
    data = simulate_cohort().assign(skewed=lambda d: 1 + 100 * (d.index % 20 == 0))
    learner = Boosting(**{"rounds": 10, "depth": 6} | options)
    assert bool(learner.fit(make_sample(data, outcome, weights=weights), 0).holds_rows) == expected
