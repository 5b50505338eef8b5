"""Write each table, with the peers' held-out predictions and processor time: DIRECTORY HALF.

Every peer has its default settings, on one thread. A regression has main effects, and
scikit-learn's default ridge penalty for classes.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import quality_tables
from sklearn import ensemble, linear_model
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.linear_model.coxph import BreslowEstimator
from sksurv.util import Surv
from threadpoolctl import threadpool_limits

CATBOOST = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}


def encode_numbers(x, is_training):
    """Return scaled indicators and numbers, with gaps at the training median."""
    design = pd.get_dummies(x, drop_first=True, dtype=float)
    design = design.fillna(design[is_training].median())
    return (design - design[is_training].mean()) / design[is_training].std().replace(0, 1)


def encode_text(x, is_training):
    return x.astype(dict.fromkeys(x.select_dtypes("category"), object)).fillna(
        dict.fromkeys(x.select_dtypes("category"), "missing")
    )


def keep_columns(x, is_training):
    return x


def build_peers(kind, factors):
    """Map each peer's name to its estimator and its encoding of the predictors."""
    options = CATBOOST | {"cat_features": factors}
    if kind == "survival":
        return {
            "CatBoost": (catboost.CatBoostRegressor(loss_function="Cox", **options), encode_text),
            "forest": (RandomSurvivalForest(random_state=0), encode_numbers),
            "regression": (CoxPHSurvivalAnalysis(alpha=1e-3), encode_numbers),
        }
    suffix = "Regressor" if kind == "continuous" else "Classifier"
    is_linear = kind == "continuous"
    regression = linear_model.LinearRegression if is_linear else linear_model.LogisticRegression
    histogram_boosting = getattr(ensemble, f"HistGradientBoosting{suffix}")
    return {
        "CatBoost": (getattr(catboost, f"CatBoost{suffix}")(**options), encode_text),
        "LightGBM": (getattr(lightgbm, f"LGBM{suffix}")(verbose=-1, n_jobs=1), keep_columns),
        "HistGradientBoosting": (histogram_boosting(random_state=0), keep_columns),
        "forest": (getattr(ensemble, f"RandomForest{suffix}")(random_state=0), encode_numbers),
        "regression": (regression(), encode_numbers),
    }


def predict_risks(estimator, x, training, new_x, horizon):
    is_event, times = training.y.to_numpy() == 1, training.time.to_numpy()
    if isinstance(estimator, catboost.CatBoostRegressor):
        estimator.fit(x, np.where(is_event, times, -times))
        fitted, new = (estimator.predict(rows, "RawFormulaVal") for rows in (x, new_x))
        curves = BreslowEstimator().fit(fitted, is_event, times).get_survival_function(new)
    else:
        curves = estimator.fit(x, Surv.from_arrays(is_event, times)).predict_survival_function(
            new_x
        )
    return np.array([1 - curve(horizon) for curve in curves])


def predict_fold(table, frame, fold, estimator, encode):
    is_training = (frame.fold != fold).to_numpy()
    x = encode(frame.filter(regex=r"^x\d"), is_training)
    x, new_x, training = x[is_training], x[~is_training], frame[is_training]
    if table.kind == "survival":
        return predict_risks(estimator, x, training, new_x, table.horizon)
    estimator.fit(x, training.y)
    if table.kind == "continuous":
        return estimator.predict(new_x)
    return estimator.predict_proba(new_x)


def write_table(table, directory):
    frame = quality_tables.load_table(table)
    factors = list(frame.select_dtypes(["object", "category"]))
    frame = frame.astype(dict.fromkeys(factors, "category"))
    predictions, seconds = {}, {}
    for name, peer in build_peers(table.kind, factors).items():
        start = time.process_time()
        parts = [predict_fold(table, frame, k, *peer) for k in range(frame.fold.max() + 1)]
        seconds[name] = time.process_time() - start
        predictions[name] = np.concatenate(parts).tolist()
    name = table.source.replace("::", "-")
    frame.to_parquet(directory / f"{name}.parquet")
    record = table._asdict() | {"predictions": predictions, "seconds": seconds}
    (directory / f"{name}.json").write_text(json.dumps(record))


with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
    for table in getattr(quality_tables, sys.argv[2].upper()):
        write_table(table, Path(sys.argv[1]))
