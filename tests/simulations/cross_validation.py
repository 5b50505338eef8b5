"""Coverage of cross-validated scores, whose folds' errors are correlated.

The true score is the mean over folds of the population score of each fold's model.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri
from scipy.stats import qmc

from tests.simulations.coverage import check_coverage
from tests.support import run_study

PREDICTORS = list("abcdef")
GRID = np.c_[np.ones(2**13), ndtri(qmc.Sobol(6, rng=0).random_base2(13))]
LEARNERS = [{"name": "logistic", "label": "p"}, {"name": "logistic", "formula": "a", "label": "q"}]


def compute_true_scores(p, true_risk):
    events = true_risk[np.argsort(p)]
    non_events_below = np.cumsum(1 - events) - (1 - events) / 2
    return {
        "auc": events @ non_events_below / (events.sum() * (1 - events).sum()),
        "brier": np.mean((p - true_risk) ** 2 + true_risk * (1 - true_risk)),
    }


def simulate_kfold(row_count, slopes, seed, folds=5, repeats=1, **settings):
    """Compare logistic models of six predictors and of one. `slopes` are the true coefficients."""
    rng = np.random.default_rng([seed, 6])
    coefficients = np.r_[-1, slopes, np.zeros(6 - len(slopes))]
    x = np.c_[np.ones(row_count), rng.normal(size=(row_count, 6))]
    y = rng.binomial(1, expit(x @ coefficients))
    result = run_study(
        pd.DataFrame(x[:, 1:], columns=PREDICTORS).assign(y=y),
        predictors=PREDICTORS,
        learners=LEARNERS,
        splitter={"name": "kfold", "folds": folds, "repeats": repeats},
        metrics=["auc", "brier"],
        seed=seed,
        **{"resampler": "bootstrap"} | settings,
    )
    true_risk, truth = expit(GRID @ coefficients), {}
    for name, rows in result.predictions.groupby("learner"):
        fitted = (
            np.linalg.lstsq(x[fold.row], logit(fold.predicted))[0]
            for _, fold in rows.groupby(list(rows.columns.intersection(["repeat", "fold"])))
        )
        scores = [compute_true_scores(expit(GRID @ beta), true_risk) for beta in fitted]
        truth[name] = pd.DataFrame(scores).mean()
    return check_coverage(result, truth)


COVERAGE_RANGE = (0.93, 0.975)
CELLS = {
    "kfold-noise-500": (partial(simulate_kfold, 500, []), 1000, COVERAGE_RANGE),
    "kfold-noise-3000": (partial(simulate_kfold, 3000, []), 600, COVERAGE_RANGE),
    "kfold-signal": (partial(simulate_kfold, 2000, [1]), 600, COVERAGE_RANGE),
}
