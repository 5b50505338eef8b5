import csv
import json
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import heldout
from tests.support import ROOT, assert_same_tables, make_bootstrap, run_study, simulate_cohort

FORMAT_1 = ROOT / "tests/reference/format_1"
LABELS = ["=1+1", "@SUM(A1)", "-2+3", "'quoted", 'line\nbreak, "and" comma', "NA", "-1", "$x^$"]

# Sends itself SIGKILL at one step of a save: a file write, the commit, or a final rename.
INTERRUPTED_SAVE_SCRIPT = """
import attrs, os, signal, sys, heldout
directory, fatal_event, fatal_name = sys.argv[1:]
old = heldout.load(directory)
new = attrs.evolve(old, tables=old.tables | {"metrics": old.metrics[:1], "flow": old.flow[:1]})

def kill_on_event(event, arguments):
    if event == fatal_event and fatal_name in str(arguments[:2]):
        os.kill(os.getpid(), signal.SIGKILL)

heldout.Result._write_report = lambda self, path: open(path / "report.html", "w").close()
sys.addaudithook(kill_on_event)
new.save(directory)
"""


@pytest.fixture
def result_directory(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "out")


def test_save_and_load_preserve_tables_and_escape_formulas(tmp_path):
    data = simulate_cohort().assign(site=np.resize(LABELS, 400)).rename(columns={"age": "+age"})
    result = run_study(
        data,
        predictors=["exposed", "+age", "site"],
        categorical="site",
        learners=[{"name": "logistic", "label": "=cmd|' /C calc'!A0"}, "tree"],
        metrics=["auc", {"name": "brier", "label": "=1"}],
        by="site",
        exposure="exposed",
        estimators=["standardization", "tmle"],
        estimands=[{"name": "risk_ratio", "label": "@rr"}],
        resampler=make_bootstrap(20),
        refit_resampler=make_bootstrap(3),
        importance=True,
    )
    result.save(tmp_path)
    loaded = heldout.load(tmp_path)
    assert_same_tables(loaded, result)
    assert (loaded.study, loaded.provenance, repr(loaded)) == (
        result.study,
        result.provenance,
        repr(result),
    )
    assert {path.suffix for path in tmp_path.iterdir()} == {".csv", ".json", ".html", ".svg"}
    for path in tmp_path.glob("*.csv"):
        with path.open(newline="") as file:
            cells = {cell for row in csv.reader(file) for cell in row}
        assert not [
            cell
            for cell in cells
            if re.match(r"[=+@-]", cell) and not re.fullmatch(r"[-\d.e]+", cell)
        ]


@pytest.mark.usefixtures("stub_html")
def test_reports_with_different_columns_round_trip(tmp_path):
    predictions = {"point": "age", "normal": {"mean": "age", "sd": "p"}}
    result = heldout.evaluate(
        simulate_cohort(), outcome="sbp", predictions=predictions, resampler=None, out=tmp_path
    )
    assert_same_tables(heldout.load(tmp_path), result)


def test_format_1_loads_all_tables(tmp_path):
    result, manifest = heldout.load(FORMAT_1), json.loads((FORMAT_1 / "manifest.json").read_text())
    assert manifest["format_version"] == 1
    assert manifest["study"]["learners"][0]["version"] == manifest["versions"]["heldout"] == "0.1.0"
    saved_names = manifest["tables"].keys() & result.tables.keys() - {"failures"}
    assert len(saved_names) == 17
    assert all(len(result.tables[name]) for name in saved_names)
    for name in ("metrics", "effects", "predictions"):
        expected = pd.read_csv(FORMAT_1 / f"{name}.csv")
        actual = result.tables[name].select_dtypes("number").dropna(axis="columns", how="all")
        np.testing.assert_allclose(actual, expected[actual.columns])
    assert result.effects[["level", "population"]].drop_duplicates().to_numpy().tolist() == [
        ["1", "all"]
    ]
    assert result.reports["logistic"].scores.row.tolist() == result.predictions.row[:19].tolist()
    result.save(tmp_path)
    assert_same_tables(heldout.load(tmp_path), result)


@pytest.mark.usefixtures("stub_html")
def test_save_preserves_unmanaged_and_modified_files(result_directory):
    (result_directory / "user_file.csv").write_text("user_file")
    (result_directory / "balance.csv").write_text("edited")
    run_study().save(result_directory)
    assert [(result_directory / name).read_text() for name in ("user_file.csv", "balance.csv")] == [
        "user_file",
        "edited",
    ]
    assert not (result_directory / "effects.csv").exists()
    for name in ("metrics.csv", "manifest.json"):
        (result_directory / name).write_text("edited")
        with pytest.raises(heldout.HeldoutError, match=f"{name}.* would be overwritten"):
            run_study().save(result_directory)
        assert (result_directory / name).read_text() == "edited"


def test_output_conflict_is_detected_before_fitting(tmp_path, monkeypatch):
    (tmp_path / "report.html").write_text("user_file")
    monkeypatch.delattr(heldout.api.study, "predict_held_out")
    with pytest.raises(heldout.HeldoutError, match="would be overwritten"):
        heldout.Assessment(outcome="y", predictors="age").run(simulate_cohort(), out=tmp_path)


def test_load_rejects_modified_file_and_newer_format(result_directory):
    (result_directory / "flow.csv").write_text("stage,rows,events\n")
    with pytest.raises(heldout.HeldoutError, match=r"flow\.csv.*was changed"):
        heldout.load(result_directory)
    manifest = result_directory / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 9'))
    with pytest.raises(heldout.HeldoutError, match="format version 9"):
        heldout.load(result_directory)


@pytest.mark.usefixtures("stub_html")
@pytest.mark.parametrize(
    ("event", "name", "committed"),
    [
        ("open", "report.html", False),
        ("os.rename", ".heldout-ready", False),
        ("os.rename", "flow.csv", True),
        ("os.rename", "manifest.json", True),
    ],
)
def test_save_is_atomic_under_sigkill(result_directory, event, name, committed):
    command = [sys.executable, "-c", INTERRUPTED_SAVE_SCRIPT, result_directory, event, name]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    actual = heldout.load(result_directory)
    if committed:
        assert len(actual.metrics) == len(actual.flow) == 1
    else:
        assert_same_tables(actual, heldout.load(FORMAT_1))
    run_study().save(result_directory)
    assert not list(result_directory.glob(".*"))


def test_earlier_format_loads_with_new_tables_empty(result_directory, monkeypatch):
    manifest = json.loads((result_directory / "manifest.json").read_text())
    del manifest["tables"]["importance"], manifest["tables"]["drift"]
    (result_directory / "manifest.json").write_text(json.dumps(manifest))
    result = heldout.load(result_directory)
    assert result.importance.empty
    assert result.reports["logistic"].drift.empty
    pd.testing.assert_frame_equal(result.metrics, heldout.load(FORMAT_1).metrics)


def test_format_1_gains_note_kinds_and_drift_labels():
    result = heldout.load(FORMAT_1)
    assert result.notes.query("kind == 'threshold'").note.str.startswith(
        "The threshold"
    ).tolist() == [True]
    assert result.reports["logistic"].notes.kind.iloc[0] == "event"
    assert result.reports["logistic"].metrics.empty
    assert "measure" in result.reports["logistic"].drift


@pytest.mark.usefixtures("stub_html")
def test_format_2_loads_all_tables(tmp_path):
    directory = ROOT / "tests/reference/format_2"
    result, manifest = (
        heldout.load(directory),
        json.loads((directory / "manifest.json").read_text()),
    )
    assert manifest["format_version"] == 2
    assert result.outcome.horizons == (120, 125)
    for name in ("metrics", "optimism", "coefficients", "pooled", "group_contrasts", "effects"):
        expected = pd.read_csv(directory / f"{name}.csv").estimate
        np.testing.assert_allclose(result.tables[name].estimate, expected)
    assert set(result.effects.population) == {"all"}
    assert set(result.effects.level) == {str(manifest["study"]["exposed"])}
    result.save(tmp_path)
    assert_same_tables(heldout.load(tmp_path), result)


@pytest.mark.usefixtures("stub_html")
def test_format_3_loads_all_tables(tmp_path):
    directory = ROOT / "tests/reference/format_3"
    result = heldout.load(directory)
    for name in ("metrics", "corrected_calibration", "imputed_values", "stability", "term_tests"):
        expected = pd.read_csv(directory / f"{name}.csv").select_dtypes("number").dropna(axis=1)
        np.testing.assert_allclose(result.tables[name][expected.columns], expected)
    assert "corrected for optimism" in " ".join(str(result).split())
    result.save(tmp_path)
    assert_same_tables(heldout.load(tmp_path), result)
