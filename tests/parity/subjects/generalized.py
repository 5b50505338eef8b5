"""Generalized linear models."""

import numpy as np

from tests.parity.analyses import fit_formula, get_coefficients
from tests.parity.comparison import compare

_CARS, _QUINE, _BIRTHS = "MASS::Cars93", "MASS::quine", "MASS::birthwt"


def fit_prices(data, link=None, **roles):
    options = {"family": "gamma", "link": link}
    return fit_formula("glm", data, "Price", "Horsepower + Weight + Origin", options, **roles)


def fit_absences(data, **options):
    return fit_formula("glm", data, "Days", "Eth + Sex + Age + Lrn", options)


def get_estimated(fit):
    return fit.coefficients.dropna(subset="se")


@compare("Gamma coefficients and errors", "glm", _CARS)
def estimate_gamma(data):
    return get_coefficients(get_estimated(fit_prices(data)))


@compare("Gamma predicted quantiles", "MASS::gamma.shape", _CARS)
def predict_gamma(data):
    return fit_prices(data).predict(data, uncertainty="conditional").quantile(0.9)


@compare("Gamma errors with clusters", "sandwich::vcovCL", _CARS)
def estimate_clustered(data):
    return get_coefficients(get_estimated(fit_prices(data, cluster="Manufacturer")))


@compare("Gamma with inverse and identity links", "glm", _CARS)
def estimate_gamma_links(data):
    tables = (get_estimated(fit_prices(data, link)) for link in ("inverse", "identity"))
    return [table[["estimate", "se", "p_value"]].T for table in tables]


@compare("Negative binomial coefficients, errors and size", "MASS::glm.nb", _QUINE)
def estimate_negative_binomial(data):
    fit = fit_absences(data, family="negative_binomial")
    return get_coefficients(get_estimated(fit)) | {"size": fit.coefficients["estimate"].iloc[-1]}


@compare("Tweedie coefficients", "mgcv::Tweedie", _QUINE)
def estimate_tweedie(data):
    return get_estimated(fit_absences(data, family="tweedie", power=1.4))["estimate"]


@compare("Tweedie power and log density", "mgcv::tw", _QUINE, 1e-5)
def estimate_power(data):
    fit = fit_absences(data, family="tweedie")
    prediction = fit.predict(data, uncertainty="conditional")
    return prediction.power[0], np.sum(prediction.log_density(data["Days"].to_numpy(float)))


@compare("Binomial with other links", "glm", _BIRTHS)
def estimate_binomial_links(data):
    links = "probit", "cloglog", "log", "identity"
    fits = (fit_formula("glm", data, "low", "smoke + ui + ht", {"link": link}) for link in links)
    return [fit.coefficients[["estimate", "se"]].T for fit in fits]


@compare("Probit with weights and an offset", "survey::svyglm", _BIRTHS)
def estimate_weighted(data):
    formula = "smoke + lwt + offset(age / 50)"
    fit = fit_formula("glm", data, "low", formula, {"link": "probit"}, weights="weight")
    return get_coefficients(get_estimated(fit))
