"""Print the seconds of one task of scikit-survival or lifelines: DATA TASK HORIZON."""

import sys
import time

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import brier_score, concordance_index_ipcw, cumulative_dynamic_auc
from sksurv.util import Surv
from threadpoolctl import threadpool_limits

REPLICATES = 50


def split_frame(frame):
    return frame.drop(columns=["time", "status"]), Surv.from_arrays(frame.status == 1, frame.time)


def run_sksurv_cox(frame, horizon):
    x, y = split_frame(frame)
    model = CoxPHSurvivalAnalysis(ties="efron").fit(x, y)
    # predict_survival_function would build a rows-by-times matrix.
    return 1 - model.baseline_survival_(horizon) ** np.exp(model.predict(x))


def run_lifelines_cox(frame, horizon):
    model = CoxPHFitter().fit(frame, "time", "status")
    return 1 - model.predict_survival_function(frame, times=[horizon])


def run_sksurv_forest(frame, horizon):
    x, y = split_frame(frame)
    model = RandomSurvivalForest(200, min_samples_split=16, n_jobs=1, random_state=0).fit(x, y)
    curves = model.predict_survival_function(x, return_array=True)
    return 1 - curves[:, np.searchsorted(model.unique_times_, horizon, side="right") - 1]


def run_sksurv_bootstrap(frame, horizon):
    y, risks, rng = split_frame(frame)[1], frame.risk.to_numpy(), np.random.default_rng(0)
    for _ in range(REPLICATES):
        rows = rng.integers(len(frame), size=len(frame))
        drawn, risk = y[rows], risks[rows]
        cumulative_dynamic_auc(drawn, drawn, risk, horizon)
        brier_score(drawn, drawn, 1 - risk, horizon)
        concordance_index_ipcw(drawn, drawn, risk, tau=horizon)


TASKS = {
    "sksurv_cox": (run_sksurv_cox, 1),
    "lifelines_cox": (run_lifelines_cox, 1),
    "sksurv_forest": (run_sksurv_forest, 1),
    "sksurv_bootstrap": (run_sksurv_bootstrap, REPLICATES),
}

frame, horizon = pd.read_parquet(sys.argv[1]), float(sys.argv[3])
run_task, repeat_count = TASKS[sys.argv[2]]
with threadpool_limits(1):
    run_task(frame[:200], horizon)  # warm-up
    start = time.perf_counter()
    run_task(frame, horizon)
    print((time.perf_counter() - start) / repeat_count)
