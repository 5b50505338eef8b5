"""Regressions with a random intercept."""

from tests.parity.analyses import fit_formula, get_coefficients
from tests.parity.comparison import compare

_SCHOOLS, _BACTERIA = "MASS::nlschools", "MASS::bacteria"


def fit_scores(data):
    return fit_formula(
        "mixed", data, "lang", "IQ + GS + COMB + offset(SES / 5)", {"group": "class"}
    )


def fit_infections(data):
    return fit_formula("mixed", data, "y", "trt + week", {"group": "ID"}, event="y")


def list_estimates(fit, data):
    """Return the standard deviations, and then the fitted values."""
    sds = fit.coefficients.query("term.str.startswith('sd(')")["estimate"]
    return [*sds, *fit.predict(data, uncertainty="conditional").mean]


@compare("Linear mixed coefficients and errors", "lme4::lmer", _SCHOOLS, 1e-5)
def estimate_linear(data):
    return get_coefficients(fit_scores(data).coefficients.dropna(subset="se"))


@compare("Linear mixed variances and predictions", "lme4::lmer", _SCHOOLS)
def predict_linear(data):
    return list_estimates(fit_scores(data), data)


@compare("Linear mixed spread in a known group", "lme4::ranef", _SCHOOLS)
def predict_spread(data):
    return fit_scores(data).predict(data, uncertainty="conditional").sigma


@compare("Logistic mixed coefficients and errors", "lme4::glmer", _BACTERIA, 1e-5)
def estimate_logistic(data):
    return get_coefficients(fit_infections(data).coefficients.dropna(subset="se"))


@compare("Logistic mixed variance and risks", "lme4::glmer", _BACTERIA, 1e-5)
def predict_logistic(data):
    return list_estimates(fit_infections(data), data)


@compare("Logistic mixed risks in a new group", "lme4::glmer", _BACTERIA, 1e-5)
def predict_new_group(data):
    return fit_infections(data).predict(data.assign(ID="new"), uncertainty="conditional").mean
