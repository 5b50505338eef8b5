"""Harrell's bootstrap correction for optimism."""

import heldout
from tests.parity.comparison import compare


def estimate_optimism(data, replicate_count):
    study = heldout.Assessment(
        outcome="type",
        predictors=list(data.columns.drop("type")),
        learners="logistic",
        metrics=["auc", "brier", "calibration_slope"],
        resampler=None,
        optimism_resampler={"name": "bootstrap", "replicates": replicate_count},
    )
    return study.run(data, n_jobs=1).optimism


@compare("Apparent AUC, Brier score and calibration slope", "rms::validate", "MASS::Pima.te")
def score_apparent(data):
    return estimate_optimism(data, 2).apparent


# The tolerance allows for the Monte Carlo error of 1,000 replicates on each side.
@compare("The same, corrected for optimism", "rms::validate", "MASS::Pima.te", 0.015)
def score_corrected(data):
    return estimate_optimism(data, 1000).estimate
