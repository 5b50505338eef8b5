"""A mistake in transcribing a published model gets advice that names its cause."""

import numpy as np
import pytest

import heldout
from heldout.analyses.curves.analysis import Curves
from heldout.api.study_file import read_model_file
from tests.plugins.analyses.support import simulate_outcomes
from tests.support import run_study

BINARY = {"outcome": "y", "outcome_kind": "binary"}
COX = {"outcome": "dead", "time": "time", "baseline_survival": {3: 0.72}, "centre": 3.3}


def list_findings(fit, data):
    findings = heldout.assess(fit, data, metrics="brier", resampler=None, n_jobs=1).findings
    return {kind: rows["finding"].tolist() for kind, rows in findings.groupby("kind")}


@pytest.mark.parametrize(
    ("coefficients", "keywords", "limit"),
    [
        ({"age": np.exp(0.066)}, COX, "one"),
        ({"age": 0.066}, COX | {"centre": 33}, "zero"),
        ({"Intercept": -6, "age": np.exp(0.1)}, BINARY, "one"),
    ],
)
def test_saturated_risks_give_one_finding(coefficients, keywords, limit):
    fit, data = heldout.define_fit(coefficients, **keywords), simulate_outcomes()
    (finding,) = list_findings(fit, data)["miscalibration"]
    assert f"all risks are close to {limit}" in finding
    assert "logarithms" in fit.predict_table(data[:1])["note"].item()


def test_follow_up_in_another_unit_is_named():
    fit, data = heldout.define_fit({"age": 0.066}, **COX), simulate_outcomes()
    assert "unit" not in str(list_findings(fit, data))
    assert (fit.predict_table(data)["note"] == "").all()
    (finding,) = list_findings(fit, data.assign(time=365 * data["time"]))["imprecision"]
    assert "in the model's unit" in finding


@pytest.mark.parametrize(
    ("term", "advice"), [("sex=M", "sex[M]"), ("age''", "rcs(age, [knots])[3]")]
)
def test_rms_spelling_gets_replacement(term, advice):
    with pytest.raises(heldout.SettingsError) as error:
        heldout.define_fit({"Intercept": 0, term: 1}, **BINARY)
    assert advice in str(error.value)


@pytest.mark.parametrize(
    ("time", "message"),
    [("7.5", '`baseline_survival`.*"7.5" = 0.86'), ("0.5", '"0.5"'), ("5.5", "Quote any key")],
)
def test_unquoted_fractional_time_is_named(time, message, tmp_path):
    text = f"outcome = 'y'\ncoefficients.age = 1\nbaseline_survival = {{5 = 0.9, {time} = 0.86}}"
    (path := tmp_path / "paper.toml").write_text(text)
    with pytest.raises(heldout.SettingsError, match=message):
        read_model_file(path)


def test_added_transformation_needs_derived_column():
    fit = heldout.define_fit({"age": 0.066}, **COX)
    with pytest.raises(heldout.SettingsError, match="derive a column"):
        heldout.calibrate(fit, simulate_outcomes(), add="log(sbp)")


def test_second_update_on_same_rows_equals_single_update():
    fit, data = heldout.define_fit({"age": 0.066}, **COX), simulate_outcomes()
    twice = heldout.calibrate(heldout.calibrate(fit, data, method="baseline"), data, add="sbp")
    expected = heldout.calibrate(fit, data, add="sbp").predict(data).mean
    np.testing.assert_allclose(twice.predict(data).mean, expected, rtol=1e-6)
    with pytest.raises(heldout.ReuseError):
        heldout.assess(twice, data)


def test_captions_name_model_without_curve():
    learners = [{"name": heldout.define_fit({"age": 0.066}, **COX), "label": "paper"}, "cox"]
    settings = {"outcome": "dead", "time": "time", "horizon": 3, "metrics": "brier"}
    result = run_study(simulate_outcomes(), learners=learners, **settings)
    figures = Curves.present(result._view).figures
    assert "Circles mark the risks of paper," in figures["incidence"].caption
    assert "It omits paper," in figures["over_time"].caption
