"""The reuse guard's rules hold through every entry point."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from typer.testing import CliRunner

import heldout
from heldout.cli import app
from tests.support import PREDICTORS, get_estimates, run_study, simulate_cohort

ROLES = {"outcome": "sbp", "predictors": PREDICTORS}
TRAIN = simulate_cohort().assign(person=range(400), visit=1)
LATER_VISITS = simulate_cohort(seed=1).assign(person=range(400), visit=2)
FRESH = simulate_cohort(500, seed=2).assign(person=range(1000, 1500))
WITH_DUPLICATES = pd.concat([TRAIN[:4].assign(person=range(2000, 2004)), FRESH])


def fit_linear(**roles):
    return heldout.fit("linear", TRAIN, n_jobs=1, **ROLES | roles)


def reload_fit(fit, directory, **options):
    fit.save(directory / "fit.heldout", **options)
    return heldout.load_fit(directory / "fit.heldout")


def run_fit_as_learner(fit, data, test=None, **settings):
    return run_study(data, test, learners={"name": fit, "label": "old"}, **ROLES | settings)


@pytest.mark.parametrize("storage", ["memory", "default", "fingerprints"])
@pytest.mark.parametrize("entry_point", [heldout.assess, heldout.calibrate, run_fit_as_learner])
def test_shared_id_is_the_same_person_unless_ids_restart(tmp_path, storage, entry_point):
    fit = fit_linear(id="person")
    if storage != "memory":
        fit = reload_fit(fit, tmp_path, include_fingerprints=storage == "fingerprints")
    with pytest.raises(heldout.ReuseError, match=r"are of people who were used.*`ids_restart`"):
        entry_point(fit, LATER_VISITS)
    entry_point(fit, FRESH)
    entry_point(fit, LATER_VISITS, ids_restart=True)
    with pytest.raises(heldout.ReuseError, match="`data` were used to fit"):
        entry_point(fit, TRAIN[1:], ids_restart=True)


def test_test_table_with_later_visits_is_refused():
    with pytest.raises(heldout.ReuseError, match=r"400 of the 400 rows.*`keep_returning`"):
        run_study(TRAIN, LATER_VISITS, id="person")


def test_ids_restart_defaults_to_that_of_the_fit():
    fit = fit_linear(id="person", ids_restart=True)
    assert heldout.assess(fit, LATER_VISITS).label == ""
    with pytest.raises(heldout.ReuseError):
        heldout.assess(fit, LATER_VISITS, ids_restart=False)


def test_later_visits_can_be_validated_on_request():
    fit = fit_linear(id="person")
    assert heldout.assess(fit, LATER_VISITS, allow_in_sample=True).label == "in-sample"
    visits = pd.concat([LATER_VISITS, FRESH[:400].assign(person=range(400), visit=3)])
    splitter = {"name": "temporal", "column": "visit", "train_share": 0.5, "keep_returning": True}
    assert len(run_fit_as_learner(fit, visits, id="person", splitter=splitter).predictions) == 400


def test_command_takes_ids_restart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit_linear(id="person").save("fit.heldout")
    LATER_VISITS.to_csv("new.csv", index=False)
    command = "assess fit.heldout new.csv --resampler none --jobs 1"
    assert isinstance(CliRunner().invoke(app, command).exception, heldout.ReuseError)
    assert CliRunner().invoke(app, f"{command} --ids-restart").exit_code == 0


def test_few_duplicates_are_left_out_of_a_test_table():
    actual, expected = (run_study(TRAIN, test) for test in (WITH_DUPLICATES, FRESH))
    pd.testing.assert_frame_equal(actual.metrics, expected.metrics)
    flow = actual.flow.set_index("stage").rows
    assert flow["test table: equal to a row used to fit the model"] == 4
    assert flow[["test table: read", "test table: analysed", "test"]].tolist() == [504, 500, 500]


def test_few_duplicates_are_left_out_by_assess_and_calibrate():
    fit = fit_linear()
    report = heldout.assess(fit, WITH_DUPLICATES)
    pd.testing.assert_frame_equal(report.overall, heldout.assess(fit, FRESH).overall)
    assert "4 of the 504 rows of `data` match" in report.notes.note.str.cat()
    actual, expected = (heldout.calibrate(fit, data) for data in (WITH_DUPLICATES, FRESH))
    np.testing.assert_array_equal(actual.predict(FRESH).point, expected.predict(FRESH).point)
    assert "4 of the 504 rows" in " ".join(actual.notes["sbp"])


@pytest.mark.parametrize(
    ("tables", "splitter"), [([WITH_DUPLICATES], "kfold"), ([LATER_VISITS, WITH_DUPLICATES], None)]
)
def test_few_duplicates_are_left_out_for_a_fit_as_learner(tables, splitter):
    fit = fit_linear()
    result = run_fit_as_learner(
        fit, *tables, splitter=splitter, metrics="rmse", resampler="bootstrap"
    )
    expected = np.sqrt(np.mean((FRESH.sbp - fit.predict(FRESH).point) ** 2))
    assert get_estimates(result.metrics).item() == pytest.approx(expected)
    flow = result.flow.set_index("stage").rows
    assert flow["old: equal to a row used to fit the model"] == 4
    assert flow[flow.index.str.endswith("test")].sum() == 500


def test_few_duplicates_with_other_ids_are_kept():
    assert len(heldout.assess(fit_linear(id="person"), WITH_DUPLICATES).scores) == 504


@pytest.mark.parametrize("is_loaded", [False, True])
def test_fixed_rule_is_accepted_on_the_table_given_to_fit(tmp_path, is_loaded):
    rule = LinearRegression().fit(FRESH[["age"]], FRESH.sbp + 5)
    fit = heldout.fit(heldout.fixed_rule(rule), TRAIN, outcome="sbp", predictors="age", id="person")
    fit = reload_fit(fit, tmp_path) if is_loaded else fit
    expected = np.sqrt(np.mean((TRAIN.sbp - rule.predict(TRAIN[["age"]])) ** 2))
    report = heldout.assess(fit, TRAIN)
    assert (report.label, report.overall.rmse[0]) == ("", pytest.approx(expected))
    result = run_fit_as_learner(fit, TRAIN, splitter="kfold", metrics="rmse")
    assert get_estimates(result.metrics).item() == pytest.approx(expected)
    heldout.calibrate(fit, TRAIN[:200])
    calibrated = heldout.calibrate(fit, TRAIN)
    assert calibrated.predict(TRAIN).point.mean() == pytest.approx(TRAIN.sbp.mean(), abs=0.5)
    with pytest.raises(heldout.ReuseError, match="used to calibrate"):
        heldout.assess(calibrated, TRAIN)
