"""Print the seconds of DoubleML's average effect: DATA LEARNER REPEAT_COUNT."""

import sys
import time

import numpy as np
import pandas as pd
from doubleml import DoubleMLData, DoubleMLIRM
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

LEARNERS = {
    "logistic": LogisticRegression(C=np.inf),
    "boosting": HistGradientBoostingClassifier(max_iter=50, max_depth=3, early_stopping=False),
}


def estimate_effect(frame, learner, repeat_count):
    data = DoubleMLData(frame, "y", "exposed")
    return DoubleMLIRM(data, learner, learner, n_folds=5, n_rep=repeat_count).fit().confint()


frame, learner = pd.read_parquet(sys.argv[1]), LEARNERS[sys.argv[2]]
with threadpool_limits(1):
    estimate_effect(frame[:500], learner, 1)  # warm-up
    start = time.perf_counter()
    estimate_effect(frame, learner, int(sys.argv[3]))
    print(time.perf_counter() - start)
