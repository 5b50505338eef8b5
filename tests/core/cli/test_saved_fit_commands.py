import inspect

import attrs
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import heldout
from heldout.cli import app
from heldout.cli.assess import assess as cli_assess
from tests.support import simulate_cohort

STUDY = """
data = "train.csv"
outcome = "y"
predictors = ["age", "site"]
imputer = "median"
learners = ["tree", { name = "logistic", label = "spline", formula = "rcs(age, 3) + site" }]
"""
TRAIN, NEW = simulate_cohort(200).round(3), simulate_cohort(150, seed=1).round(3)


def invoke_cli(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


@pytest.fixture
def fit(tmp_path, monkeypatch):
    """Run `heldout fit`, and return the equivalent fit from Python."""
    monkeypatch.chdir(tmp_path)
    TRAIN.to_csv("train.csv", index=False)
    (tmp_path / "study.toml").write_text(STUDY)
    assert "fitted to all 200 rows" in invoke_cli("fit study.toml --learner spline").output
    learner = {"name": "logistic", "formula": "rcs(age, 3) + site"}
    fit = heldout.fit(learner, TRAIN, outcome="y", predictors=["age", "site"], imputer="median")
    return attrs.evolve(fit, uncertainty="conditional")


def test_predict_continues_past_an_invalid_row(fit):
    rows = NEW.assign(site=NEW.site.mask(NEW.index == 1, "z"), age=NEW.age.mask(NEW.index == 2))
    rows.fillna(-99).to_csv("new.csv", sep=";", decimal=",", index=False)
    for _ in range(2):  # the second run replaces the first one's file
        result = invoke_cli("predict study.heldout new.csv --missing -99 --decimal , --out p.csv")
    assert "Not predicted: 1 row" in result.output
    assert "Predicted despite a missing or invalid value: 1 row" in result.output
    table = pd.read_csv("p.csv")
    np.testing.assert_allclose(table.predicted, fit.predict_table(rows).predicted, rtol=1e-9)
    assert table.predicted.isna().tolist() == (NEW.index == 1).tolist()
    assert "'z'" in table.note[1]
    with pytest.raises(heldout.HeldoutError, match="not an earlier file of predictions"):
        invoke_cli("predict study.heldout train.csv --out new.csv")


def test_assess_matches_python_and_refuses_the_training_table(fit):
    NEW.to_csv("new.csv", index=False)
    result = invoke_cli("assess study.heldout new.csv --by site --replicates 50 --out report")
    assert result.exit_code == 0
    assert "saved without fingerprints" in " ".join(result.output.split())
    expected = heldout.assess(
        fit, NEW, by="site", resampler={"name": "bootstrap", "replicates": 50}
    )
    pd.testing.assert_frame_equal(heldout.load("report").subgroups, expected.subgroups)
    with pytest.raises(heldout.ReuseError):
        invoke_cli("assess study.heldout train.csv --out report")


@pytest.mark.parametrize("option", ["", "--learner logistic"])
def test_fit_needs_one_of_the_study_labels(fit, option):
    with pytest.raises(heldout.SettingsError, match=r"\['tree', 'spline'\]"):
        invoke_cli(f"fit study.toml {option}")


def test_every_keyword_of_assess_has_a_flag():
    keywords = inspect.signature(heldout.assess).parameters.keys() - {"fit", "data", "n_jobs"}
    assert keywords <= inspect.signature(cli_assess).parameters.keys()


@pytest.mark.parametrize("uncertainty", ["total", "conditional"])
def test_fit_keeps_the_uncertainty_and_missing_codes_of_the_study(fit, tmp_path, uncertainty):
    text = STUDY.replace('"train.csv"', '{ path = "train.csv", missing = [99] }')
    (tmp_path / "study.toml").write_text(f'{text}uncertainty = "{uncertainty}"')
    assert f"Uncertainty is {uncertainty}" in invoke_cli("fit study.toml --learner spline").output
    NEW.assign(age=NEW.age.mask(NEW.index < 2, 99)).to_csv("new.csv", index=False)
    assert "age = 99 (2 rows)" in invoke_cli("predict study.heldout new.csv --out p.csv").output
    expected = fit.predict(NEW.assign(age=NEW.age.mask(NEW.index < 2)), uncertainty).mean
    np.testing.assert_allclose(pd.read_csv("p.csv").predicted, expected, rtol=1e-9)
