"""Discrimination and calibration for a binary outcome."""

import numpy as np

import heldout
from tests.parity.analyses import evaluate_metrics
from tests.parity.comparison import compare

PIMA = "MASS::Pima.te"


def estimate_metrics(data, metrics, **settings):
    return evaluate_metrics(data, metrics, outcome="type", **settings).estimate


def evaluate_aucs(data):
    predictions = ["risk", "tied_risk"]
    return heldout.evaluate(
        data, outcome="type", predictions=predictions, metrics="auc", resampler=None
    )


@compare("Brier score, calibration intercept and slope", "rms::val.prob", PIMA)
def score_calibration(data):
    return estimate_metrics(data, ["brier", "joint_intercept", "calibration_slope"])


@compare("Calibration in the large", "glm", PIMA)
def score_citl(data):
    return estimate_metrics(data, ["citl"])


@compare(
    "ICI, E50 and E90",
    "glm",
    PIMA,
    reason="The curve is a spline of the log odds, where `val.prob` uses `lowess`.",
)
def score_calibration_curve(data):
    return estimate_metrics(data, ["ici", "e50", "e90"])


@compare("AUC and DeLong's error, with and without ties", "pROC::var", PIMA)
def score_auc(data):
    return evaluate_aucs(data).metrics[["estimate", "analytic_se"]].T


@compare("DeLong's test", "pROC::roc.test", PIMA)
def compare_aucs(data):
    return np.log(evaluate_aucs(data).contrasts.analytic_p)


@compare("Partial AUC", "pROC::auc", PIMA)
def score_partial_auc(data):
    return estimate_metrics(data, ["partial_auc"])


@compare("Sensitivity, specificity and predictive values", "pROC::coords", PIMA)
def score_threshold(data):
    return estimate_metrics(data, ["sensitivity", "specificity", "ppv", "npv"], threshold=0.3)
