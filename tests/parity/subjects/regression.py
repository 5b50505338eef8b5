"""Coefficients, errors and predictions of the regression learners."""

from tests.parity.analyses import fit_formula, get_coefficients
from tests.parity.comparison import compare


def fit_logistic(data):
    return fit_formula("logistic", data, "low", "age + log(lwt) + race * smoke + ht")


def fit_linear(data):
    return fit_formula("linear", data, "Ozone", "Solar.R + Wind * Temp")


def fit_multinomial(data):
    formula = "age + log(bili) + sex"
    return fit_formula("logistic", data, "stage", formula, outcome_kind="multiclass")


def fit_poisson(data):
    return fit_formula("poisson", data, "Claims", "District + Group + Age + log(Holders)")


@compare("Logistic coefficients and errors", "glm", "MASS::birthwt")
def estimate_logistic(data):
    return get_coefficients(fit_logistic(data).coefficients)


@compare("Logistic predictions", "predict.glm", "MASS::birthwt")
def predict_logistic(data):
    return fit_logistic(data).predict(data, uncertainty="conditional").mean


@compare("Powers and conditions in a formula", "glm", "MASS::birthwt")
def estimate_powers(data):
    fit = fit_formula("logistic", data, "low", "age + I(age^2) + I(lwt > 120)")
    return fit.coefficients.estimate


@compare("Linear coefficients, errors, limits and p-values", "lm", "datasets::airquality")
def estimate_linear(data):
    columns = ["estimate", "se", "lower", "upper", "p_value"]
    return get_coefficients(fit_linear(data).coefficients, columns)


@compare("Linear prediction intervals", "predict.lm", "datasets::airquality")
def predict_linear(data):
    prediction = fit_linear(data).predict(data.dropna(), uncertainty="total")
    return [prediction.quantile(0.025), prediction.quantile(0.975)]


@compare("Multinomial coefficients and errors", "nnet::multinom", "survival::pbc")
def estimate_multinomial(data):
    return fit_multinomial(data).coefficients[["estimate", "se"]].T


@compare("Multinomial predictions", "nnet::multinom", "survival::pbc")
def predict_multinomial(data):
    complete = data.dropna(subset="stage")
    return fit_multinomial(data).predict(complete, uncertainty="conditional").probabilities


@compare("Poisson coefficients", "glm", "MASS::Insurance")
def estimate_poisson(data):
    return get_coefficients(fit_poisson(data).coefficients, ["estimate"])


@compare("Poisson predicted means", "predict.glm", "MASS::Insurance")
def predict_poisson(data):
    return fit_poisson(data).predict(data, uncertainty="conditional").mean


@compare(
    "Poisson errors under overdispersion",
    "sandwich::vcovHC",
    "MASS::quine",
    reason="The covariance is HC3, raised in every direction to at least the quasi-Poisson one.",
)
def estimate_overdispersed(data):
    fit = fit_formula("poisson", data, "Days", "Eth + Sex + Age + Lrn")
    return get_coefficients(fit.coefficients)


@compare("Restricted cubic splines of tied values", "Hmisc::rcspline.eval", "survival::flchain")
def estimate_tied_splines(data):
    fit = fit_formula("logistic", data, "death", "rcs(age, 5) + rcs(creatinine, 4)")
    return fit.coefficients.estimate


@compare("Restricted cubic splines in under 100 rows", "Hmisc::rcspline.eval", "MASS::birthwt")
def estimate_small_splines(data):
    return fit_formula("linear", data[:80], "bwt", "rcs(lwt, 4)").coefficients.estimate
