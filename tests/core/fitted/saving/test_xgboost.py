"""xgboost's estimators are saved as validated JSON, under the same privacy checks as others."""

import json

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import heldout
from heldout.fitted.saving.estimators import load_estimator

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "age": RNG.normal(size=300),
        "site": RNG.choice(["north", "süd", "east", "west", "hill", "port"], 300),
        "ward": RNG.integers(3, size=300),
        "weight": RNG.uniform(0.5, 2, 300),
    }
)
DATA["value"] = np.exp(DATA.age / 2 + (DATA.site == "east") + RNG.normal(size=300) / 2)
DATA["case"] = (DATA.value > 1) * 1
DATA["stage"] = pd.qcut(DATA.value, 3, labels=["I", "II", "III"]).astype(str)
OPTIONS = {"n_estimators": 3, "min_child_weight": 5}
SHAREABLE = {
    "regressor": (XGBRegressor(**OPTIONS), "value"),
    "pruned": (XGBRegressor(**OPTIONS, tree_method="approx", gamma=2, rate_drop=0.5), "value"),
    "binary": (XGBClassifier(n_estimators=3), "case"),
    "multiclass": (XGBClassifier(**OPTIONS), "stage"),
    "pipeline": (make_pipeline(StandardScaler(), XGBClassifier(**OPTIONS)), "case"),
    "search": (GridSearchCV(XGBClassifier(**OPTIONS), {"max_depth": [1, 2]}, cv=2), "case"),
}


def fit_model(learner, outcome, **roles):
    roles |= {"predictors": ["age", "site", "ward"], "categorical": ["ward"]}
    kind = "multiclass" if outcome == "stage" else None
    return heldout.fit(learner, DATA, outcome=outcome, outcome_kind=kind, n_jobs=1, **roles)


@pytest.mark.parametrize("name", SHAREABLE)
def test_round_trip(name, tmp_path):
    fit = fit_model(*SHAREABLE[name])
    expected = fit.predict_table(DATA)
    fit.save(tmp_path / "fit.heldout")
    for model in fit, heldout.load_fit(tmp_path / "fit.heldout"):
        pd.testing.assert_frame_equal(model.predict_table(DATA), expected, check_exact=True)


@pytest.mark.parametrize(
    ("learner", "weights"),
    [
        (XGBRegressor(n_estimators=3), None),
        (make_pipeline(StandardScaler(), XGBRegressor(n_estimators=3)), "weight"),
        (XGBRegressor(n_estimators=3, objective="count:poisson"), None),
    ],
)
def test_small_leaves_need_fingerprints(learner, weights, tmp_path):
    fit = fit_model(learner, "value", weights=weights)
    with pytest.raises(heldout.SettingsError, match="XGBRegressor has leaves of fewer than 5"):
        fit.save(tmp_path / "fit.heldout")
    fit.save(tmp_path / "fit.heldout", include_fingerprints=True)


@pytest.fixture(scope="module")
def estimator():
    return fit_model(*SHAREABLE["binary"]).fitted["case"].model.model.fitted.estimator


@pytest.mark.parametrize(
    "path",
    [
        ("trees", 0, "left_children"),
        ("trees", 0, "split_indices"),
        ("trees", 0, "categories_nodes"),
        ("trees", 0, "categories_sizes"),
        ("trees", 0, "categories_segments"),
        ("cats", "sorted_idx"),
        ("cats", "feature_segments"),
        ("cats", "enc", 1, "offsets"),
        ("iteration_indptr",),
        ("tree_info",),
    ],
)
def test_damaged_index_is_refused(estimator, path):
    model = json.loads(estimator.get_booster().save_raw("json"))
    heldout.load_booster(json.dumps(model).encode())
    indices = model["learner"]["gradient_booster"]["model"]
    for key in path:
        indices = indices[key]
    indices[0] = 999
    with pytest.raises(ValueError, match="index out of range"):
        heldout.load_booster(json.dumps(model).encode())


def test_unvalidated_booster_is_refused(estimator):
    with pytest.raises(TypeError, match=r"xgboost\.core\.Booster"):
        load_estimator(skops.io.dumps(estimator))
