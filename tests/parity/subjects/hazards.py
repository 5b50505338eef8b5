"""Coefficients, errors and predictions of Cox regression."""

from tests.parity.analyses import fit_formula, get_coefficients
from tests.parity.comparison import compare


def fit_cox(data):
    roles = {"time": "time", "horizon": 365, "censored": 1, "event": 2}
    return fit_formula("cox", data, "status", "age + sex + ph.ecog + wt.loss", **roles)


def fit_cause_specific(data):
    return fit_formula("cox", data, "status", "age + sex + hgb + mspike", time="time", horizon=120)


@compare("Cox coefficients and errors", "coxph", "survival::lung")
def estimate_cox(data):
    return get_coefficients(fit_cox(data).coefficients)


@compare("Cox predicted risks", "survfit.coxph", "survival::lung")
def predict_cox(data):
    curves = fit_cox(data).predict(data.dropna(), uncertainty="conditional")
    return [curves.cdf(180), curves.cdf(365)]


@compare(
    "Cox errors with clusters",
    "coxph",
    "survival::retinopathy",
    reason="With k clusters the variance is R's times k/(k - 1), as in `svycoxph`.",
)
def estimate_clustered(data):
    roles = {"time": "futime", "horizon": 36, "cluster": "id"}
    fit = fit_formula("cox", data, "status", "trt + type + risk", **roles)
    return get_coefficients(fit.coefficients)


@compare("Cause-specific Cox coefficients and errors", "riskRegression::CSC", "survival::mgus2")
def estimate_cause_specific(data):
    return {
        f"{cause}.{name}": value
        for cause, rows in fit_cause_specific(data).coefficients.groupby("cause")
        for name, value in get_coefficients(rows).items()
    }


@compare("Cause-specific Cox predicted risks", "riskRegression::predictRisk", "survival::mgus2")
def predict_cause_specific(data):
    complete = data.dropna(subset=["hgb", "mspike"])
    return fit_cause_specific(data).predict(complete, uncertainty="conditional").mean
