"""Multiple imputation, and Rubin's rules."""

import heldout
from tests.parity.comparison import compare


def fit_coefficients(data):
    return heldout.fit(
        "cox",
        data,
        outcome="died",
        time="time",
        horizon=1826,
        predictors=list(data.columns.drop(["died", "time"])),
        categorical="stage",
        imputer={"name": "multiple", "imputations": 1000},
    ).coefficients


# The tolerances allow for the Monte Carlo error of mice's 200 imputations.
@compare("Hazard ratios after multiple imputation", "mice::pool", "survival::pbc, incomplete", 0.05)
def estimate_ratios(data):
    return fit_coefficients(data).hazard_ratio


@compare("Their pooled standard errors", "mice::pool", "survival::pbc, incomplete", 0.05)
def estimate_errors(data):
    return fit_coefficients(data).se


@compare(
    "AUC and DeLong's error, pooled over mice's imputations",
    "mice::pool.scalar",
    "survival::pbc, from mice",
)
def pool_auc(data):
    result = heldout.evaluate(
        data, outcome="died", predictions="risk", imputation=".imp", metrics="auc", resampler=None
    )
    return result.metrics.loc[0, ["estimate", "analytic_se"]]
