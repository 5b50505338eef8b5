"""Printed text and figures say which numbers they show."""

import attrs
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import heldout
from heldout.reporting import canvas
from tests.support import PREDICTORS, make_bootstrap, run_study, simulate_cohort

DATA, NEW = simulate_cohort(), simulate_cohort(seed=1)


def fit_model(learner, outcome):
    return heldout.fit(learner, DATA, outcome=outcome, predictors=PREDICTORS)


def list_texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def test_development_findings_name_their_predictions():
    data = DATA.assign(y=np.abs(DATA.age - 50).gt(8).astype(int))
    text = str(run_study(data, optimism_resampler=make_bootstrap(5)))
    assert "logistic (apparent predictions, not the corrected scores): " in text


@pytest.mark.parametrize("resampler", [None, make_bootstrap(20)])
@pytest.mark.parametrize(
    ("learner", "outcome", "title"),
    [("linear", "sbp", "Standardized MSE"), ("logistic", "y", "Brier score")],
)
def test_printed_report_has_groups_and_display_names(learner, outcome, title, resampler):
    report = heldout.assess(fit_model(learner, outcome), NEW, by="site", resampler=resampler)
    text = str(report)
    for expected in (title, "site = a", "site = b", "site = c"):
        assert expected in text
    assert len(text.splitlines()) <= 60
    assert report.marginal.n.tolist() == NEW.groupby("site").size().tolist()
    assert report.marginal.n.dtype == np.int64


def test_calibration_note_describes_the_default_predictions():
    fit = attrs.evolve(fit_model("logistic", "y"), uncertainty="conditional")
    calibrated = heldout.calibrate(fit, NEW[:60], method="intercept")
    shift = (calibrated.predict(NEW).logit - fit.predict(NEW).logit).mean()
    assert calibrated.notes["y"][-1] == f"calibration added {shift:+z.2f} to the log odds"
    assert calibrated.notes["y"][-1] in str(calibrated)
    assert f"exp(-({shift:.8g} + logit(" in calibrated.equations["y"]


def test_intercept_has_no_odds_ratio():
    ratios = fit_model("logistic", "y").coefficients.set_index("term").odds_ratio
    assert ratios.index[ratios.isna()].tolist() == ["Intercept"]


def test_equation_spaces_its_operators():
    fit = fit_model({"name": "linear", "formula": "rcs(log(age), 3)"}, "sbp")
    assert "max(log(age) - 3." in fit.equations["sbp"]


def test_four_sites_give_no_range_for_a_new_one():
    splitter = {"name": "leave_group_out", "column": "clinic"}
    data = DATA.assign(clinic=np.arange(len(DATA)) % 4)
    result = run_study(data, splitter=splitter, metrics="auc", resampler=make_bootstrap(20))
    assert "New site" not in list_texts(result.plot("pooled"))


def test_two_levels_have_one_row_of_balance():
    data = DATA.assign(sex=np.resize(["F", "M"], len(DATA)))
    predictors = ["exposed", "age", "sex"]
    result = run_study(data, predictors=predictors, exposure="exposed", estimators="ipw")
    assert result.balance.term.tolist() == ["age", "sex[M]"]
    assert "Level" not in str(result)


def test_earlier_note_joins_the_legend():
    figure, _ = canvas.create_panels([""])
    canvas.add_note(figure, "A note.")
    canvas.add_legend(figure, {"line": {}})
    assert (figure.get_suptitle(), figure.legends[0].get_title().get_text()) == ("", "A note.")


def test_threshold_of_a_time_to_event_is_a_risk():
    data = DATA.assign(time=np.random.default_rng(0).exponential(10 / DATA.p))
    result = run_study(data, learners=["cox", "logistic"], time="time", horizon=10)
    assert "The threshold is the training risk by the horizon" in " ".join(result.notes.note)
    assert {
        "Logistic regression\nHorizon 10",
        "Observed",
        "Predicted",
        "Predicted, at one time",
    } <= {*list_texts(result.plot("incidence"))}


def test_new_site_is_outside_the_support():
    data = DATA.assign(clinic=np.resize(list("uvwxyz"), len(DATA)))
    learner = {"name": "mixed", "group": "clinic"}
    fit = heldout.fit(learner, data, outcome="sbp", predictors=["age", "clinic"])
    rows = pd.DataFrame({"age": 50, "clinic": ["u", "new"]})
    table = fit.predict_table(rows)
    assert table.support.tolist() == ["inside", "outside"]
    assert table.note.tolist() == ["", "clinic is new to the fit"]
    assert set(fit.predict_table(rows, average_over="clinic").support) == {"inside"}
    site = NEW.assign(clinic="new", age=NEW.age.clip(40, 60))
    assert set(heldout.assess(fit, site).scores.support) == {"outside"}
    assert set(heldout.score_deviations(fit, site).people.support) == {"outside"}
    assert set(heldout.calibrate(fit, site, by="clinic").predict_table(rows).support) == {"inside"}


def test_selected_predictors_reach_an_overview_and_a_report():
    data = DATA[["age", "sbp"]].assign(constant=1, weight=NEW.sbp)
    results = run_study(data, outcome=["sbp", "weight"], predictors=None, learners="linear")
    assert "The predictors are the columns with no other role: age." in str(results)
    study = heldout.crossfit("linear", data, outcome="sbp", n_jobs=1).study["sbp"]
    assert (study["predictors"], list(study["left_out"])) == (["age", "weight"], ["constant"])
