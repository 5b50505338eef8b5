"""Coefficients of the elastic net at a given penalty."""

from tests.parity.analyses import fit_formula
from tests.parity.comparison import compare

BIRTH_TERMS = "age + lwt + race + smoke + ht + ftv"


def estimate_penalized(data, outcome, formula, penalty, **roles):
    fit = fit_formula("elastic_net", data, outcome, formula, {"penalty": penalty}, **roles)
    return fit.coefficients.estimate


def estimate_cox(data, time):
    roles = {"time": time, "horizon": 100, "censored": 1, "event": 2}
    return estimate_penalized(data, "status", "age + sex + ph.ecog + wt.loss", 0.03, **roles)


@compare("Logistic elastic net", "glmnet", "MASS::birthwt")
def estimate_logistic(data):
    return estimate_penalized(data, "low", BIRTH_TERMS, 0.03)


@compare(
    "Linear elastic net",
    "glmnet",
    "MASS::birthwt",
    reason="`penalty` has no unit: it is `lambda` over the outcome's sd.",
)
def estimate_linear(data):
    return estimate_penalized(data, "bwt", BIRTH_TERMS, 0.05)


@compare("Multinomial elastic net", "glmnet", "datasets::iris")
def estimate_multinomial(data):
    formula = " + ".join(data.columns[:4])
    return estimate_penalized(data, "Species", formula, 0.02, outcome_kind="multiclass")


@compare("Cox elastic net", "glmnet", "survival::lung")
def estimate_untied_cox(data):
    return estimate_cox(data, "untied_time")


@compare(
    "Cox elastic net with tied times",
    "glmnet",
    "survival::lung",
    0.01,
    reason="Ties are Efron's, as in `cox` and `coxph`. glmnet's are Breslow's.",
)
def estimate_tied_cox(data):
    return estimate_cox(data, "time")
