"""Limits of predictions, partial effects, contrasts and nomograms."""

import numpy as np
import pandas as pd
from scipy.special import logit

import heldout
from tests.parity.analyses import fit_formula
from tests.parity.comparison import compare

BIRTHS = "MASS::birthwt"
MAIN_EFFECTS, SPLINE = "age + lwt + race + smoke", "age + rcs(lwt, 3) + smoke + race"
LUNG_ROLES = {"time": "time", "horizon": [180, 365], "censored": 1, "event": 2}
ESTIMATES = ["estimate", "lower", "upper"]


def run_analysis(analysis, data, learner, formula, predictors, **roles):
    learners = {"name": learner, "formula": formula}
    settings = {"predictors": predictors.split(), "resampler": None, "metrics": "brier"}
    study = heldout.Assessment(learners=learners, analyses=analysis, **settings, **roles)
    return study.run(data, n_jobs=1)


def analyse_spline(analysis, data):
    return run_analysis(analysis, data, "logistic", SPLINE, "age lwt smoke race", outcome="low")


@compare("Limits of logistic risks", "predict.glm", BIRTHS)
def predict_logistic(data):
    fit = fit_formula("logistic", data, "low", MAIN_EFFECTS)
    return fit.predict_table(data, interval=0.95)[["lower", "upper"]].T


@compare("Limits of linear means", "predict.lm", BIRTHS)
def predict_linear(data):
    fit = fit_formula("linear", data, "bwt", MAIN_EFFECTS)
    return fit.predict_table(data, interval=0.9)[["lower", "upper"]].T


@compare("A spline's curve with limits", "rms::Predict", BIRTHS)
def predict_curve(data):
    rows = pd.DataFrame({"lwt": range(90, 201, 10), "age": 25, "race": "black", "smoke": 1})
    fit = fit_formula("logistic", data, "low", SPLINE)
    table = fit.predict_table(rows, uncertainty="conditional", interval=0.95)
    return table[["predicted", "lower", "upper"]].T


@compare("Odds ratios between quartiles", "summary.rms", BIRTHS)
def contrast_odds(data):
    return analyse_spline("partial_effects", data).predictor_contrasts[ESTIMATES].T


@compare("Nomogram points", "rms::nomogram", BIRTHS)
def list_points(data):
    return analyse_spline("nomogram", data).nomogram["points"]


@compare("Nomogram totals at given risks", "rms::nomogram", BIRTHS, tolerance=1e-4)
def interpolate_totals(data):
    totals = analyse_spline("nomogram", data).nomogram_totals
    return np.interp(logit([0.1, 0.3, 0.5, 0.7]), logit(totals["estimate"]), totals["points"])


@compare("Partial effects with limits", "glm", BIRTHS)
def average_risks(data):
    formula, predictors = "age + lwt + ftv + smoke * race", "age lwt ftv smoke race"
    result = run_analysis("partial_effects", data, "logistic", formula, predictors, outcome="low")
    return result.partial_effects.query("predictor == 'ftv'")[ESTIMATES].T


@compare("Hazard ratios between quartiles", "summary.rms", "survival::lung")
def contrast_hazards(data):
    arguments = "partial_effects", data, "cox", "age + wt.loss + sex", "age wt.loss sex"
    return run_analysis(*arguments, outcome="status", **LUNG_ROLES).predictor_contrasts[ESTIMATES].T


@compare("Limits of Cox risks", "survfit.coxph", "survival::lung")
def predict_cox(data):
    fit = fit_formula("cox", data, "status", "age + wt.loss + sex", **LUNG_ROLES)
    columns = ["lower_180", "lower_365", "upper_180", "upper_365"]
    return fit.predict_table(data, interval=0.95)[columns].T


@compare(
    "Limits of cause-specific Cox risks",
    "predict.CauseSpecificCox",
    "survival::mgus2",
    tolerance=0.03,
    reason=(
        "A fit keeps the variance of each cause's baseline hazard by the horizon, but not that of "
        "its shape before then, nor any covariance between causes."
    ),
)
def predict_cause_specific(data):
    roles = {"time": "time", "horizon": 120, "cluster": "id"}  # R's errors are robust
    fit = fit_formula("cox", data, "status", "age + sex + mspike", **roles)
    return fit.predict_table(data[:50], interval=0.95)[["lower", "upper"]].T
