"""Points that are read from a nomogram give the model's prediction."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import RegularGridInterpolator

import heldout
from heldout_plugins.analyses.nomogram.analysis import Nomogram
from tests.plugins.analyses.support import COMPETING, SURVIVAL, run_study, simulate_outcomes

FORMULA = "exposed + rcs(age, 4) + site + log(weight)"
PREDICTORS = ["exposed", "age", "site", "weight"]


def run_nomogram(data, learner, formula=FORMULA, **settings):
    options = {"name": learner, "formula": formula} | settings.pop("options", {})
    settings |= {"learners": options, "predictors": PREDICTORS}
    settings["metrics"] = "brier" if learner in ("logistic", "cox") else "rmse"
    return run_study(data, "nomogram", optimism_resampler=None, final_fit=True, **settings)


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("logistic", {}),
        ("logistic", {"imputer": "median"}),
        ("logistic", SURVIVAL | {"horizon": 3}),
        ("linear", {"outcome": "sbp"}),
        ("poisson", {"outcome": "visits"}),
        ("cox", SURVIVAL),
        ("cox", SURVIVAL | {"options": {"shrinkage": 0.8}}),
        ("cox", COMPETING),
    ],
)
def test_total_points_give_prediction(learner, settings):
    data = simulate_outcomes()
    data.loc[::9, "age"] = np.nan
    result = run_nomogram(data, learner, **settings)
    points, totals = result.nomogram, result.nomogram_totals
    person = {"exposed": 1, "age": 60, "site": "c", "weight": 2}
    rows = points[points["value"] == points["predictor"].map(person).map(str)]
    total = rows["points"].to_numpy().reshape(-1, len(person)).sum(axis=1)
    prediction = result.fits[learner].predict(data[:1].assign(**person))
    expected = prediction.mean
    if "horizon" in totals:
        horizon = totals["horizon"].max()
        totals, expected = totals[totals["horizon"] == horizon], prediction.cdf(horizon)
    axes = [totals[name].unique() for name in totals.filter(like="points")]
    estimates = totals["estimate"].to_numpy().reshape(list(map(len, axes)))
    assert RegularGridInterpolator(axes, estimates)(total) == pytest.approx(expected, rel=2e-3)
    assert points["points"].max() == pytest.approx(100)
    assert (points.groupby("predictor")["points"].min() == 0).all()


def test_interaction_is_named_in_finding():
    result = run_nomogram(simulate_outcomes(), "logistic", "age * exposed")
    assert result.nomogram_totals.empty
    assert Nomogram.present(result._view).findings == [
        "logistic has no nomogram: it is not additive, since the term 'age:exposed' depends on "
        "several predictors."
    ]


def test_turning_effect_gets_one_scale_for_each_direction():
    data = simulate_outcomes().assign(sbp=lambda d: d["sbp"] + (d["age"] - 50) ** 2)
    figure = run_nomogram(data, "linear", "age + I(age**2)", outcome="sbp").plot("nomogram")
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert labels[1].endswith(" to 50")
    assert labels[2].startswith("age, 50 to ")


def test_loaded_result_has_same_tables_and_figures(tmp_path):
    settings = COMPETING | {"metrics": "brier", "horizon": 3, "optimism_resampler": None}
    result = run_study(simulate_outcomes(), ["partial_effects", "nomogram"], **settings)
    result.save(tmp_path)
    loaded = heldout.load(tmp_path)
    for name in "nomogram", "nomogram_totals", "partial_effects", "predictor_contrasts":
        pd.testing.assert_frame_equal(loaded.tables[name], result.tables[name])
    assert loaded.plot("nomogram").axes[-1].get_xlabel() == "Total points for the event"
    assert "Hazard ratio" in (tmp_path / "report.html").read_text()


def test_interpolation_between_ticks_is_accurate_on_spline():
    data = simulate_outcomes().assign(sbp=lambda d: 40 * np.tanh((d["age"] - 52) / 3))
    result = run_nomogram(data, "linear", "rcs(age, 5)", outcome="sbp")
    ticks, totals = result.nomogram, result.nomogram_totals
    ages = np.linspace(ticks["number"].min(), ticks["number"].max(), 200)
    means = result.fits["linear"].predict(data[:200].assign(age=ages)).mean
    expected = np.interp(means, totals["estimate"], totals["points"])
    assert np.interp(ages, ticks["number"], ticks["points"]) == pytest.approx(expected, abs=0.6)


def test_step_effect_has_one_tick_for_each_range():
    data = simulate_outcomes().round({"age": 0})
    figure = run_nomogram(data, "logistic", "I(age > 52)").plot("nomogram")
    labels = {text.get_text() for text in figure.axes[0].texts}
    assert {f"{data['age'].min():g} to 52", f"53 to {data['age'].max():g}"} <= labels
