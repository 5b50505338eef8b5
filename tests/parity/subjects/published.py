"""Published models, and their updates by a regression on the linear predictor."""

import heldout
from tests.parity.analyses import get_coefficients
from tests.parity.comparison import compare

MAYO_TERMS = {
    "log(bili)": 0.871,
    "log(albumin)": -2.53,
    "age": 0.039,
    "log(protime)": 2.38,
    "edema": 0.859,
}


def define_mayo(data):
    return heldout.define_fit(
        MAYO_TERMS,
        outcome="status",
        time="time",
        event=2,
        censored=[0, 1],
        baseline_survival={1826: data.baseline_survival[0]},
        centre=data.centre[0],
    )


def define_low_birth_weight():
    terms = {"Intercept": 4, "log(lwt)": -1.1, "smoke": 0.8, "race[black]": 0.9}
    levels = {"race": ["white", "black", "other"]}
    return heldout.define_fit(terms, outcome="low", outcome_kind="binary", levels=levels)


def predict_risks(fit, data):
    curves = fit.predict(data)
    return [curves.cdf(time) for time in (1000, 1826, 3000)]


def get_update_coefficients(fit):
    return get_coefficients(fit.coefficients.replace({"term": {"linear_predictor": "lp"}}))


@compare("Published Cox model: risks", "survfit.coxph", "survival::pbc")
def predict_published(data):
    return define_mayo(data).predict(data).mean


@compare("Updated baseline hazard: risks", "survfit.coxph", "survival::pbc")
def update_baseline(data):
    return predict_risks(heldout.calibrate(define_mayo(data), data, method="baseline"), data)


@compare("Updated baseline hazard and slope: risks", "survfit.coxph", "survival::pbc")
def update_slope(data):
    return predict_risks(heldout.calibrate(define_mayo(data), data, method="cox"), data)


@compare("Extended Cox model: coefficients and errors", "coxph", "survival::pbc")
def estimate_extended_cox(data):
    return get_update_coefficients(
        heldout.calibrate(define_mayo(data), data, add=["copper", "stage"])
    )


@compare("Extended Cox model: risks", "survfit.coxph", "survival::pbc")
def predict_extended_cox(data):
    fit = heldout.calibrate(define_mayo(data), data, add=["copper", "stage"])
    return predict_risks(fit, data.dropna(subset=["copper", "stage"]))


@compare("Updated intercept: risks", "glm", "MASS::birthwt")
def update_intercept(data):
    return heldout.calibrate(define_low_birth_weight(), data, method="intercept").predict(data).mean


@compare("Extended logistic model: coefficients and errors", "glm", "MASS::birthwt")
def estimate_extended_logistic(data):
    fit = heldout.calibrate(define_low_birth_weight(), data, add=["ht", "ui"])
    return get_update_coefficients(fit)


@compare("Extended linear model: coefficients and errors", "lm", "MASS::birthwt")
def estimate_extended_linear(data):
    fit = heldout.define_fit({"Intercept": 2400, "lwt": 4, "smoke": -300}, outcome="bwt", sd=700)
    return get_update_coefficients(heldout.calibrate(fit, data, add="race"))
