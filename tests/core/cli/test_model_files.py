"""Commands and study files that take a published model's TOML file or a saved fit."""

import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import heldout
from heldout.api.study_file import read_study
from heldout.cli.calibrate import calibrate as cli_calibrate
from tests.core.api.test_define_fit import define_cox, simulate_follow_up
from tests.core.cli.test_saved_fit_commands import invoke_cli

MODEL = """
outcome = "status"
time = "days"
centre = 2.5
baseline_survival = { 365 = 0.8, 1095 = 0.5 }
coefficients = { age = 0.05 }
"""
DATA = simulate_follow_up(150).round(3)


@pytest.fixture(autouse=True)
def write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("paper.toml").write_text(MODEL)
    DATA.to_csv("rows.csv", index=False)


def test_predict_reads_a_toml_file():
    assert "Not predicted" not in invoke_cli("predict paper.toml rows.csv").output
    actual = pd.read_csv("predictions.csv").risk_1095
    np.testing.assert_allclose(actual, define_cox().predict(DATA).cdf(1095))


def test_calibrate_saves_the_updated_fit():
    invoke_cli("calibrate paper.toml rows.csv --add site,exposed --out updated.heldout")
    expected = heldout.calibrate(define_cox(), DATA, add=["site", "exposed"])
    actual = heldout.load_fit("updated.heldout")
    pd.testing.assert_frame_equal(actual.predict_table(DATA), expected.predict_table(DATA))


def test_calibrate_has_a_flag_for_each_keyword():
    keywords = inspect.signature(heldout.calibrate).parameters.keys() - {"fit", "data"}
    assert keywords <= inspect.signature(cli_calibrate).parameters.keys()


def test_study_file_names_model_files_relative_to_itself(tmp_path):
    define_cox(centre=3).save("saved.heldout")
    (path := tmp_path / "studies/study.toml").parent.mkdir()
    path.write_text("""
        data = "../rows.csv"
        outcome = "status"
        time = "days"
        horizon = 365
        predictors = ["age"]
        resampler = "none"
        learners = ["../paper.toml", { name = "../saved.heldout", label = "shifted" }]
    """)
    study, data, _ = read_study(path)
    predictions = study.run(data, n_jobs=1).predictions
    for label, centre in ("paper", 2.5), ("shifted", 3):
        rows = predictions[predictions.learner == label]
        assert len(rows)
        np.testing.assert_allclose(
            rows.predicted, define_cox(centre=centre).predict(DATA).mean[rows.row]
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("centre", "center", "Did you mean 'centre'"),
        ('outcome = "status"', "", "needs the key 'outcome'"),
        ("age =", "ph.ecog =", "quote a key"),
    ],
)
def test_invalid_model_file_is_refused(old, new, message):
    Path("paper.toml").write_text(MODEL.replace(old, new))
    with pytest.raises(heldout.SettingsError, match=message):
        invoke_cli("predict paper.toml rows.csv")
