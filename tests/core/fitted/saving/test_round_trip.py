"""Every built-in learner, imputer and calibrator survives saving, now and in later releases."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import heldout
from heldout.registry.registry import load_entry_points
from scripts import write_saved_fits as script
from tests.support import ROOT

FIXTURES = sorted(script.FIXTURE_ROOT.glob("*/*.heldout"))
LOADER = """
import json, sys
import heldout
from scripts import write_saved_fits as script
results = {}
rows = script.simulate_rows(100, 3)
for name in sys.argv[2:]:
    fit = heldout.load_fit(f"{sys.argv[1]}/{name}.heldout")
    predictions = script.compute_predictions(fit, rows)
    heavy = {"torch", "xgboost", "sklearn", "skops", "statsmodels"} & set(sys.modules)
    results[name] = predictions, sorted(heavy)
print(json.dumps(results))
"""


def test_new_process_predicts_identically_without_unneeded_libraries(tmp_path):
    rows, expected = script.simulate_rows(100, 3), {}
    needs_xgboost = {name: "boosting" in str(case) for name, case in script.CASES.items()}
    for name in sorted(needs_xgboost, key=needs_xgboost.get):
        fit = script.fit_case(name)
        fit.save(path := tmp_path / f"{name}.heldout", name in script.ROW_HOLDERS)
        expected[name] = script.compute_predictions(fit, rows)
        if (
            script.CASES[name][0] == "survival" and name not in script.ROW_HOLDERS
        ):  # its baseline was pooled
            pooled = script.compute_predictions(heldout.load_fit(path), rows)
            np.testing.assert_allclose(pooled, expected[name], atol=0.01, err_msg=name)
            expected[name] = pooled
    process = subprocess.run(
        [sys.executable, "-c", LOADER, tmp_path, *expected],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    results = json.loads(process.stdout)
    for name, predictions in expected.items():
        actual, libraries = results[name]
        np.testing.assert_array_equal(actual, predictions, err_msg=name)
        assert np.nanstd(np.array(predictions)[:, 0]) > 0, name
        assert "torch" not in libraries
        assert needs_xgboost[name] or libraries == [], name


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_released_file_predicts_as_it_did(path):
    rows = pd.read_csv(path.with_name("rows.csv"))
    actual = script.compute_predictions(heldout.load_fit(path), rows)
    expected = json.loads(path.with_suffix(".json").read_text())
    if path.stem == "poisson-count":  # its recorded z-scores were randomized
        actual, expected = np.array(actual)[:, 0], np.array(expected)[:, 0]
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_every_built_in_learner_has_a_fixture():
    entries = load_entry_points().list_entries("learner")
    learners = {entry.plugin.name for entry in entries if entry.distribution == "heldout"}
    assert learners <= {path.stem.partition("-")[0] for path in FIXTURES}
    assert set(script.CASES) <= {path.stem for path in FIXTURES}
