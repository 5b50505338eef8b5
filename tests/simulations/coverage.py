"""Coverage of the default 95% intervals.

True scores are computed with scikit-learn and statsmodels on a quasi-random population grid.
"""

import functools

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit, logit, ndtri
from scipy.stats import qmc
from sklearn.metrics import roc_auc_score

import heldout
from tests.support import run_study

METRICS = ["brier", "log_loss", "auc", "calibration_slope", "net_benefit"]
THRESHOLD = 0.1
GRID = pd.DataFrame(ndtri(qmc.Sobol(3, rng=0).random_base2(13)), columns=["a", "b", "u"])


def compute_risk(frame, cluster_sd=0):
    return expit(-2.6 + frame.a + 0.6 * frame.b + cluster_sd * frame.u)


def make_predictions(frame):
    return {"p": expit(-2.6 + frame.a + 0.6 * frame.b), "q": expit(-2.4 + 1.2 * frame.a)}


def compute_true_scores(p, true_risk):
    y, weights, p = np.repeat([1, 0], len(p)), np.r_[true_risk, 1 - true_risk], np.tile(p, 2)
    calibration_model = sm.GLM(
        y, sm.add_constant(logit(p)), sm.families.Binomial(), freq_weights=weights
    )
    benefit = (p >= THRESHOLD) * np.where(y, 1, -THRESHOLD / (1 - THRESHOLD))
    return {
        "brier": np.average((y - p) ** 2, weights=weights),
        "log_loss": -np.average(np.log(np.where(y, p, 1 - p)), weights=weights),
        "auc": roc_auc_score(y, p, sample_weight=weights),
        "calibration_slope": calibration_model.fit().params[1],
        "net_benefit": np.average(benefit, weights=weights),
    }


@functools.cache
def compute_population_scores(cluster_sd):
    return {
        name: compute_true_scores(p, compute_risk(GRID, cluster_sd))
        for name, p in make_predictions(GRID).items()
    }


def is_covering(row, true_value):
    """Return whether the row's interval contains `true_value`. A withheld one does not."""
    return row.lower <= true_value <= row.upper


def check_coverage(result, truth):
    is_covered = {}
    for row in result.metrics.query("learner == 'p'").itertuples():
        is_covered[row.metric] = is_covering(row, truth["p"][row.metric])
    for row in result.contrasts.itertuples():
        difference = truth["q"][row.metric] - truth["p"][row.metric]
        is_covered[f"{row.metric}, paired difference"] = is_covering(row, difference)
    return is_covered


def draw_predictors(rng, n):
    return pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"]).assign(u=0.0)


def evaluate_coverage(frame, rng, cluster_sd, **design):
    frame = frame.assign(
        y=rng.binomial(1, compute_risk(frame, cluster_sd)), **make_predictions(frame)
    )
    settings = {"metrics": METRICS, "threshold": THRESHOLD, "seed": int(rng.integers(2**31))}
    result = heldout.evaluate(
        frame, outcome="y", predictions=["p", "q"], n_jobs=1, **settings, **design
    )
    return check_coverage(result, compute_population_scores(cluster_sd))


def simulate_independent(seed, **settings):
    rng = np.random.default_rng([seed, 1])
    return evaluate_coverage(draw_predictors(rng, 1500), rng, 0, **settings)


def simulate_clustered(seed, weighted=False, **settings):
    """Simulate 30 clusters that differ in case mix and risk. `weighted` adds a survey design."""
    rng = np.random.default_rng([seed, 2])
    frame = draw_predictors(rng, 3000 if weighted else 1500)
    frame["psu"] = np.arange(len(frame)) % 30
    frame["u"] = rng.normal(size=30)[frame.psu]
    frame["a"] = 0.9**0.5 * frame.a + 0.1**0.5 * rng.normal(size=30)[frame.psu]
    if not weighted:
        return evaluate_coverage(frame, rng, 0.5, cluster="psu", **settings)
    frame = frame.assign(stratum=frame.psu // 2, weight=np.where(frame.a > 0, 1.0, 3.0))
    frame = frame[rng.random(len(frame)) < 1 / frame.weight]
    return evaluate_coverage(
        frame, rng, 0.5, cluster="psu", strata="stratum", weights="weight", **settings
    )


def simulate_holdout(seed, resampler="bootstrap"):
    """Compare with the true scores of the two fitted models, recovered from their predictions."""
    rng = np.random.default_rng([seed, 3])
    frame = draw_predictors(rng, 4233).assign(y=lambda d: rng.binomial(1, compute_risk(d)))
    learners = [
        {"name": "logistic", "label": "p"},
        {"name": "logistic", "formula": "a", "label": "q"},
    ]
    settings = {"metrics": METRICS, "threshold": THRESHOLD, "resampler": resampler, "seed": seed}
    result, truth = run_study(frame, predictors=["a", "b"], learners=learners, **settings), {}
    for name, learner_rows in result.predictions.groupby("learner"):
        x = sm.add_constant(frame[["a", "b"]].to_numpy()[learner_rows.row])
        coefficients = np.linalg.lstsq(x, logit(learner_rows.predicted))[0].round(10)
        truth[name] = compute_true_scores(
            expit(sm.add_constant(GRID[["a", "b"]]) @ coefficients), compute_risk(GRID)
        )
    return check_coverage(result, truth)


def simulate_noise(seed):
    """Return the outer AUC of the best of 20 trees for an outcome independent of the predictors."""
    rng = np.random.default_rng([seed, 5])
    grid = {"depth": [1, 2, 3, 4, 6], "min_leaf": [2, 5, 10, 20]}
    selector = {"name": "best_of", "learners": [{"name": "tree", "prune": False}], "grid": grid}
    frame = draw_predictors(rng, 200).assign(y=rng.binomial(1, 0.4, 200))
    result = run_study(
        frame,
        predictors=["a", "b"],
        learners=[selector | {"metric": "auc"}],
        metrics="auc",
        seed=seed,
    )
    return {"auc": (auc := result.metrics.estimate[0]), "auc squared": auc**2}


COVERAGE_RANGE = (0.93, 0.97)
CELLS = {
    "independent": (simulate_independent, 1000, COVERAGE_RANGE),
    "holdout": (simulate_holdout, 1000, COVERAGE_RANGE),
    "clustered": (simulate_clustered, 1000, COVERAGE_RANGE),
    "survey": (functools.partial(simulate_clustered, weighted=True), 1000, COVERAGE_RANGE),
    "noise": (simulate_noise, 400, (0, 1)),
}
