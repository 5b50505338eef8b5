"""The proportional-odds model. R's errors come from a numerical Hessian, hence the tolerances."""

from tests.parity.analyses import fit_formula
from tests.parity.comparison import compare


def fit_ordinal(data, outcome, formula, **roles):
    return fit_formula("logistic", data, outcome, formula, outcome_kind="ordinal", **roles)


def fit_stage(data):
    return fit_ordinal(data, "stage", "I(age / 10) + log(bili) * sex")


@compare("Proportional-odds coefficients and errors", "MASS::polr", "survival::pbc", 1e-5)
def estimate_stage(data):
    return fit_stage(data).coefficients[["estimate", "se"]].T


@compare("Proportional-odds predictions", "MASS::polr", "survival::pbc")
def predict_stage(data):
    complete = data.dropna(subset="stage")
    return fit_stage(data).predict(complete, uncertainty="conditional").probabilities


@compare("Proportional odds of labelled classes", "MASS::polr", "MASS::housing", 1e-5)
def estimate_satisfaction(data):
    fit = fit_ordinal(data, "Sat", "Infl + Type + Cont", classes=["Low", "Medium", "High"])
    return fit.coefficients[["estimate", "se"]].T


@compare("Proportional odds with weights and clusters", "survey::svyolr", "survey::apiclus1", 1e-5)
def estimate_clustered(data):
    formula = "I(meals / 100) + I(ell / 100)"
    fit = fit_ordinal(data, "grade", formula, weights="weight", cluster="dnum")
    return fit.coefficients[["estimate", "se"]].T
