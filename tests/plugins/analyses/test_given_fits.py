"""The analyses of a `Fit` among a study's learners."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import heldout
from tests.plugins.analyses.support import SURVIVAL, run_study, simulate_outcomes
from tests.support import PREDICTORS

SLOPES, LEVELS = {"age": 0.05, "site[a]": 0.4}, {"site": ["c", "b", "a"]}
BINARY = {"outcome": "y", "outcome_kind": "binary"}
COX = {"outcome": "dead", "time": "time", "baseline_survival": {3: 0.8, 6: 0.6}, "centre": 3}


def run_given_fit(fit, data, analyses=("nomogram", "partial_effects"), **settings):
    learners = [{"name": fit, "label": "paper"}]
    settings = {"metrics": "brier"} | settings | {"optimism_resampler": None}
    return run_study(data, list(analyses), learners=learners, **settings)


@pytest.mark.parametrize(
    ("keywords", "settings", "invert_link"),
    [
        (BINARY, {}, lambda lp: expit(lp - 3)),
        ({"outcome": "sbp", "sd": 5}, {"outcome": "sbp", "metrics": "rmse"}, lambda lp: lp - 3),
        (
            COX,
            {"outcome": "dead", "time": "time", "horizon": 6},
            lambda lp: 1 - 0.6 ** np.exp(lp - 3),
        ),
    ],
)
def test_published_model_has_nomogram_and_effects(keywords, settings, invert_link):
    data, intercept = simulate_outcomes(), {} if "time" in keywords else {"Intercept": -3}
    fit = heldout.define_fit(SLOPES | intercept, levels=LEVELS, **keywords)
    result = run_given_fit(fit, data, **settings)
    points, totals = result.nomogram.set_index("value")["points"], result.nomogram_totals
    actual = np.interp(points["60"] + points["a"], totals["points"], totals["estimate"])
    assert actual == pytest.approx(invert_link(0.05 * 60 + 0.4), rel=1e-3)
    effect = result.partial_effects.set_index("value").loc["a", "estimate"]
    assert effect == pytest.approx(invert_link(0.05 * data["age"] + 0.4).mean())
    contrast = result.predictor_contrasts.set_index("high").loc["b", "estimate"]
    assert contrast == pytest.approx(-0.4 if "sd" in keywords else np.exp(-0.4))


def test_fitted_model_keeps_its_contrasts_until_it_is_calibrated():
    roles = {key: value for key, value in SURVIVAL.items() if key != "learners"}
    fit = heldout.fit("cox", simulate_outcomes(seed=1), predictors=PREDICTORS, n_jobs=1, **roles)
    result = run_given_fit(fit, data := simulate_outcomes(), **roles)
    assert result.predictor_contrasts.iloc[0]["lower"] == pytest.approx(
        fit.coefficients.iloc[0]["hazard_ratio_lower"]
    )
    result = run_given_fit(heldout.calibrate(fit, simulate_outcomes(seed=2)), data, **roles)
    assert "after calibration" in result.nomogram["note"].item()
    assert result.partial_effects["estimate"].notna().all()


def test_predictor_with_one_observed_value_is_named():
    fit = heldout.define_fit(SLOPES | {"Intercept": -3}, levels=LEVELS, **BINARY)
    result = run_given_fit(fit, simulate_outcomes().assign(age=50), ["nomogram"])
    assert "only one value of 'age'" in result.nomogram["note"].item()


def test_analysis_without_result_gives_reason():
    fit = heldout.define_fit(SLOPES | {"Intercept": -3}, levels=LEVELS, **BINARY)
    analyses = ["stability", "learning_curve", "selection", "term_tests"]
    notes = pd.Index(run_given_fit(fit, simulate_outcomes(), analyses).notes["note"])
    for name in analyses:
        assert notes.str.startswith(f"The analysis {name!r} has no result for paper: it was").any()
