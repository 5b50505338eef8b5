"""Standardized and doubly robust risks."""

import heldout
from tests.parity.comparison import compare

ATE = "riskRegression::ate"
ESTIMANDS = ["mean_unexposed", "mean_exposed", "risk_difference", "risk_ratio"]


def estimate_effects(data, covariates, estimator="standardization", **settings):
    study = heldout.Assessment(
        predictors=["exposure", *covariates],
        exposure="exposure",
        exposed="1",
        estimands=ESTIMANDS,
        estimators=estimator,
        metrics="brier",
        resampler=None,
        refit_resampler=None,
        **settings,
    )
    return study.run(data, n_jobs=1).effects.set_index("estimand").loc[ESTIMANDS]


@compare("Standardized risks, their difference and ratio", ATE, "MASS::birthwt")
def standardize_binary(data):
    covariates = ["age", "lwt", "race"]
    return estimate_effects(data, covariates, outcome="low", learners="logistic").estimate


@compare("The same at a horizon", ATE, "survival::gbsg")
def standardize_survival(data):
    settings = {"outcome": "status", "time": "rfstime", "horizon": 1826, "learners": "cox"}
    return estimate_effects(data, ["age", "nodes", "pgr"], **settings).estimate


@compare(
    "AIPW risks and their errors",
    ATE,
    "survival::flchain",
    0.03,
    reason="Both models are cross-fitted, and the variance has [further terms](effects.md).",
)
def estimate_aipw(data):
    effects = estimate_effects(data, ["age", "kappa"], "aipw", outcome="death", learners="logistic")
    return effects[["estimate", "se"]][:2].T


def estimate_effect_in_treated(data):
    study = heldout.Assessment(
        outcome="re78",
        predictors=["treat", "age", "educ", "race", "married", "nodegree", "re74", "re75"],
        exposure="treat",
        population="exposed",
        estimands="mean_difference",
        estimators="ipw",
        learners="linear",
        metrics="rmse",
        resampler=None,
    )
    return study.run(data, n_jobs=1).effects


@compare("IPW effect in the treated", "stats::lm", "MatchIt::lalonde")
def weight_by_odds(data):
    return estimate_effect_in_treated(data).estimate


@compare("Its error, allowing for the propensity fit", "sandwich::estfun", "MatchIt::lalonde", 1e-4)
def estimate_ipw_error(data):
    return estimate_effect_in_treated(data).se
