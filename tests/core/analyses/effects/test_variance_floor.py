import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests.support import run_study

SETTINGS = {"predictors": ["exposed", "x"], "exposure": "exposed", "learners": "logistic"}
SETTINGS |= {"estimators": ["aipw", "tmle"], "estimands": "risk_difference", "metrics": "auc"}


def simulate_cohort(row_count, intercept, rng):
    x = rng.normal(size=row_count)
    exposed = 1 * (rng.random(row_count) < expit(x / 2))
    y = 1 * (rng.random(row_count) < expit(intercept + x + 0.7 * exposed))
    return pd.DataFrame({"x": x, "exposed": exposed, "y": y})


def test_se_is_design_based_if_events_are_oversampled():
    rng = np.random.default_rng(0)
    data = simulate_cohort(30_000, -6, rng)
    data = data[(data.y == 1) | (rng.random(len(data)) < 1 / 15)].reset_index(drop=True)
    data["w"] = np.where(data.y, 1, 15) * rng.lognormal(0, 0.5, len(data))
    result = run_study(data, weights="w", **SETTINGS)
    # The influence values under the true models.
    risks = expit(-6 + data.x.to_numpy() + np.array([[0], [0.7]]))
    propensities = expit(data.x / 2)
    weights = np.array([(1 - data.exposed) / (1 - propensities), data.exposed / propensities])
    unexposed, exposed = risks + weights * (data.y.to_numpy() - risks)
    values = exposed - unexposed - np.average(exposed - unexposed, weights=data.w)
    expected = np.linalg.norm(data.w * values) / data.w.sum()
    assert result.effects.se.to_numpy() == pytest.approx(expected, rel=0.2)
    assert not result.effects.note.str.contains("floor").any()


def test_note_says_if_the_floor_sets_the_width():
    data = simulate_cohort(600, -1, np.random.default_rng(0))
    # The model has no interaction, so it expects events among this group's unexposed.
    data["group"] = np.where(data.index < 100, "a", "b")
    data.loc[(data.group == "a") & (data.exposed == 0), "y"] = 0
    data.loc[(data.group == "a") & (data.exposed == 0), "x"] = -1
    result = run_study(data, by="group", **SETTINGS)
    is_noted = result.subgroup_effects.note.str.contains("the variance floor sets the width")
    assert is_noted.tolist() == (result.subgroup_effects.group == "a").tolist()
