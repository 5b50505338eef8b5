"""Backward selection, shrinkage, and tests of a regression's predictors."""

import re

import numpy as np

import heldout
from tests.parity.comparison import compare

_PIMA, _PBC = "MASS::Pima.te", "survival::pbc"
_FOLLOW_UP = {"outcome": "died", "time": "time", "horizon": 1826}
_COX = "age + sex + log(bili) + albumin + protime + edema + platelet"
# This allows for the Monte Carlo error of 200 replicates, and of R's 1,000.
_BOOTSTRAP_TOLERANCE = 0.025


def build_settings(data, formula, roles):
    names = dict.fromkeys(name for name in re.findall(r"\w+", formula) if name in data)
    return {"predictors": list(names), **roles}


def fit_coefficients(data, name, formula, roles, **options):
    learner = {"name": name, "formula": formula, **options}
    return heldout.fit(learner, data, **build_settings(data, formula, roles)).coefficients


def select_backward(data, name, formula, roles):
    table = fit_coefficients(data, name, formula, roles, selection="backward")
    return table[table["estimate"] != 0].set_index("term")["estimate"]


def run_analysis(data, analysis, name, formula, roles):
    study = heldout.Assessment(
        learners={"name": name, "formula": formula},
        analyses=[analysis],
        resampler=None,
        **build_settings(data, formula, roles),
    )
    return study.run(data, n_jobs=1)


def run_tests(data, name, formula, roles, *, is_wald=True):
    table = run_analysis(data, "term_tests", name, formula, roles).term_tests
    rows = table[(table["test"] != "proportional_hazards") == is_wald]
    return rows[["statistic", "df", "p_value"]].to_numpy().T


@compare("Backward selection, logistic", "MASS::stepAIC", _PIMA)
def select_logistic(data):
    formula = "npreg + glu * bmi + bp + skin * age + ped"
    return select_backward(data, "logistic", formula, {"outcome": "type"})


@compare("Backward selection, linear", "MASS::stepAIC", _PIMA)
def select_linear(data):
    formula = "npreg + glu + skin + bmi * age + ped"
    return select_backward(data, "linear", formula, {"outcome": "bp"})


@compare("Backward selection, Cox", "MASS::stepAIC", _PBC)
def select_cox(data):
    return select_backward(data, "cox", _COX, _FOLLOW_UP)


@compare("Shrinkage factor, logistic", "rms::validate", _PIMA, _BOOTSTRAP_TOLERANCE)
def shrink_logistic(data):
    formula = "npreg + glu + bp + skin + bmi + ped + age"
    table = fit_coefficients(data, "logistic", formula, {"outcome": "type"}, shrinkage="bootstrap")
    return table["shrinkage"].max()


@compare("Shrinkage factor and corrected slope, Cox", "rms::validate", _PBC, _BOOTSTRAP_TOLERANCE)
def shrink_cox(data):
    table = fit_coefficients(data, "cox", _COX, _FOLLOW_UP, shrinkage="bootstrap")
    sizes = run_analysis(data, "selection", "cox", _COX, _FOLLOW_UP).model_size
    return np.append(table["shrinkage"].max(), sizes["slope"])


@compare("Wald tests, logistic", "rms::anova", _PIMA)
def run_logistic_tests(data):
    formula = "rcs(age, 4) * ped + rcs(log(glu), 3) + bmi"
    return run_tests(data, "logistic", formula, {"outcome": "type"})


@compare("Wald tests, linear", "rms::anova", _PIMA)
def run_linear_tests(data):
    return run_tests(data, "linear", "rcs(age, 4) + bmi", {"outcome": "bp"})


@compare("Wald tests, Cox", "rms::anova", _PBC)
def run_cox_tests(data):
    return run_tests(data, "cox", "rcs(age, 4) + rcs(bili, 4) + edema", _FOLLOW_UP)


@compare("Tests of proportional hazards", "survival::cox.zph", _PBC)
def run_proportionality_tests(data):
    return run_tests(data, "cox", _COX, _FOLLOW_UP, is_wald=False)
