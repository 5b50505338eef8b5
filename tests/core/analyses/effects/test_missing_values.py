"""A column excludes rows only from the estimates that use it."""

import numpy as np
import pandas as pd
import pytest

import heldout
from tests.support import run_study, simulate_cohort

EFFECT = {"exposure": "exposed", "estimators": "ipw", "refit_resampler": None}


@pytest.mark.parametrize("imputer", [None, "median"])
def test_predictor_outside_adjust_excludes_no_row_from_the_effect(imputer):
    data = simulate_cohort()
    data.loc[(data.y == 0) & (data.exposed == 1) & (data.index % 2 == 0), "age"] = np.nan
    result = run_study(data, predictors=["age"], adjust=[], imputer=imputer, **EFFECT)
    risks = data.groupby("exposed").y.mean()
    assert result.study["effect_rows"]["count"] == len(data)
    estimate = result.effects.query("estimand == 'risk_difference'").estimate.item()
    assert estimate == pytest.approx(risks[1] - risks[0])


def test_covariate_outside_predictors_excludes_no_row_from_the_scores():
    data = simulate_cohort()
    data.loc[:149, "sbp"] = data.loc[150:159, "exposed"] = np.nan
    result = run_study(data, predictors=["age"], adjust=["sbp"], **EFFECT)
    pd.testing.assert_frame_equal(result.metrics, run_study(data, predictors=["age"]).metrics)
    assert result.study["effect_rows"]["excluded"] == {"missing predictor": 160}
    assert {"missing", "class_gaps"}.isdisjoint(result.notes.kind)


@pytest.mark.parametrize("imputer", [None, "median"])
def test_incomplete_predictor_outside_adjust_serves_the_censoring_model(imputer):
    data = heldout.datasets.gbsg2()
    data.loc[:49, "age"] = np.nan
    result = heldout.Assessment(
        outcome="status",
        time="days",
        horizon=1095,
        predictors=["age"],
        adjust=[],
        imputer=imputer,
        learners="cox",
        censoring_learner="cox",
        resampler=None,
        **EFFECT | {"exposure": "hormone_therapy"},
    ).run(data, n_jobs=1)
    assert result.study["effect_rows"]["count"] == len(data)
    assert result.study["effect_censoring"]["covariates"] == ["hormone_therapy", "age"]
    assert result.effects.se.notna().all()
