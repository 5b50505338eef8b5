"""Estimates and errors under weights, clusters and strata."""

import heldout
from tests.parity.analyses import evaluate_metrics, fit_formula, get_coefficients
from tests.parity.comparison import compare

NHANES = {"weights": "WTMEC2YR", "cluster": "SDMVPSU", "strata": "SDMVSTRA"}
MEANS = ["event_rate", "brier"]
# A bootstrap se then has a Monte Carlo error of 0.7%, and the tolerance is four times that.
REPLICATE_COUNT, BOOTSTRAP_TOLERANCE = 10_000, 0.03


def estimate_linear(data, formula, **design):
    return get_coefficients(fit_formula("linear", data, "api00", formula, **design).coefficients)


@compare("Linear coefficients with strata and weights", "svyglm", "survey::apistrat")
def estimate_stratified(data):
    return estimate_linear(data, "ell + meals + yr.rnd", strata="stype", weights="pw")


@compare("Linear coefficients with strata alone", "svyglm", "survey::apistrat")
def estimate_unweighted(data):
    return estimate_linear(data, "ell + meals + yr.rnd", strata="stype")


@compare("Linear coefficients with clusters", "svyglm", "survey::apiclus2")
def estimate_clustered(data):
    return estimate_linear(data, "ell + enroll", cluster="dnum", weights="pw")


@compare("Logistic coefficients with clusters in strata", "svyglm", "survey::nhanes")
def estimate_logistic(data):
    fit = fit_formula("logistic", data, "HI_CHOL", "agecat + RIAGENDR", **NHANES)
    return get_coefficients(fit.coefficients)


@compare("Survey means: event rate and Brier score", "svymean", "survey::nhanes")
def estimate_means(data):
    return evaluate_metrics(data, MEANS, outcome="HI_CHOL", **NHANES).estimate


@compare("Bootstrap errors of those means", "svymean", "survey::nhanes", BOOTSTRAP_TOLERANCE)
def estimate_errors(data):
    return evaluate_metrics(data, MEANS, REPLICATE_COUNT, outcome="HI_CHOL", **NHANES).se


@compare("Bootstrap errors in subgroups", "svyby", "survey::nhanes", BOOTSTRAP_TOLERANCE)
def estimate_subgroup_errors(data):
    return heldout.evaluate(
        data,
        outcome="HI_CHOL",
        predictions="risk",
        metrics="event_rate",
        by="RIAGENDR",
        resampler={"name": "bootstrap", "replicates": REPLICATE_COUNT},
        **NHANES,
    ).subgroups.se


@compare(
    "Bootstrap errors in a case-cohort sample", "twophase", "survival::nwtco", BOOTSTRAP_TOLERANCE
)
def estimate_two_phase_errors(data):
    roles = {"outcome": "rel", "weights": "weight", "strata": "case"}
    return evaluate_metrics(data, MEANS, REPLICATE_COUNT, **roles).se
