"""Scores of a risk by a horizon, under censoring."""

from tests.parity.analyses import evaluate_metrics
from tests.parity.comparison import compare

SCORE, HORIZON_METRICS = "riskRegression::Score", ["auc", "brier", "ipa"]


def estimate_metrics(data, metrics, horizon, **settings):
    roles = {"outcome": "status", "time": "time", "horizon": horizon}
    return evaluate_metrics(data, metrics, **roles, **settings).estimate


@compare("AUC, Brier score and IPA at a horizon", SCORE, "survival::lung")
def score_horizon(data):
    return estimate_metrics(data, HORIZON_METRICS, 365)


@compare("AUC, Brier score and IPA with competing events", SCORE, "survival::mgus2")
def score_competing(data):
    return estimate_metrics(data, HORIZON_METRICS, 120.5)


@compare(
    "The same, with rows censored at the horizon",
    SCORE,
    "survival::mgus2",
    reason="Such a row is event-free by the horizon. R agrees once it is censored a little later.",
)
def score_tied_horizon(data):
    return estimate_metrics(data, HORIZON_METRICS, 120)


@compare(
    "AUC and Brier score with a Cox censoring model",
    SCORE,
    "survival::pbc",
    1e-3,
    reason="Only censoring before the horizon is modelled, with the prediction as a further "
    "covariate and a product-limit baseline. A mean divides by the sum of the weights.",
)
def score_cox_censoring(data):
    settings = {"predictors": ["age", "bili", "albumin"], "censoring_learner": "cox"}
    return estimate_metrics(data, ["auc", "brier"], 1826, **settings)


@compare("Harrell's C", "concordance", "survival::lung")
def score_harrell(data):
    return estimate_metrics(data, ["harrell_c"], 365)


@compare("Uno's C", "concordance", "survival::lung")
def score_uno(data):
    return estimate_metrics(data, ["uno_c"], 365)


@compare(
    "Uno's C with competing events",
    "pec::cindex",
    "survival::pbc",
    reason="Events precede censorings at a tied time, also in the pairs' weights.",
)
def score_wolbers(data):
    return estimate_metrics(data, ["uno_c"], 1826)


@compare("Kaplan-Meier risk and O:E", "survfit", "survival::lung")
def estimate_risk(data):
    return estimate_metrics(data, ["event_rate", "oe_ratio"], 365)


@compare("Aalen-Johansen risk", "survfit", "survival::mgus2")
def estimate_incidence(data):
    return estimate_metrics(data, ["event_rate"], 120)


@compare("Cox calibration slope", "coxph", "survival::lung")
def score_slope(data):
    return estimate_metrics(data, ["cox_slope"], 365)
