import pkgutil
import re

import pandas as pd
import pytest

import heldout
from tests.support import PREDICTORS, run_study, simulate_cohort

DATA = simulate_cohort(800).assign(**{"a/b": lambda d: d.sbp + (d.age - 50) ** 2 / 10, "flat": 1.0})
MOVE_FILE = "heldout.results.storage.directory.move_file"
SETTINGS = {"predictors": PREDICTORS, "learners": "linear", "resampler": None}


def test_each_outcome_has_the_result_of_its_own_study(tmp_path):
    study = heldout.Assessment(outcome=["sbp", "a/b", "flat"], **SETTINGS)
    with pytest.warns(heldout.PluginWarning, match="flat"):
        results = study.run(DATA, n_jobs=1, out=tmp_path)
    expected = run_study(DATA, outcome="a/b", **SETTINGS).metrics
    for actual in (results, heldout.load(tmp_path)):
        assert list(actual) == ["sbp", "a/b"]
        pd.testing.assert_frame_equal(actual["a/b"].metrics, expected)
        assert actual.metrics.outcome.tolist() == ["sbp"] * len(expected) + ["a/b"] * len(expected)
        assert actual.summary.outcome.tolist() == ["a/b", "sbp"]
        assert actual.failures.outcome.tolist() == ["flat"]
        assert len(repr(actual).splitlines()) < 60


@pytest.mark.parametrize(
    ("outcome", "message"),
    [([], "at least one"), (["sbp", "age"], "also be a predictor"), (["sbp", "spb"], "spb")],
)
def test_outcomes_are_validated_before_any_study(outcome, message):
    with pytest.raises(heldout.HeldoutError, match=message):
        run_study(DATA, outcome=outcome, **SETTINGS)


def run_outcomes(outcomes, row_count, out):
    study = heldout.Assessment(outcome=outcomes, **SETTINGS)
    return study.run(DATA.assign(dbp=DATA.sbp / 2, pulse=-DATA.sbp)[:row_count], n_jobs=1, out=out)


def count_rows_read(directory):
    return {name: result.flow.rows[0] for name, result in heldout.load(directory).results.items()}


@pytest.mark.usefixtures("stub_html")
@pytest.mark.parametrize(
    ("function", "pattern", "expected"),
    [
        ("heldout.api.study_set.run_study", "outcome='pulse'", {"sbp": 60, "dbp": 60}),
        (MOVE_FILE, r"writing-\w+/pulse-", {"sbp": 60, "dbp": 60}),
        (MOVE_FILE, r"ready/sbp-\w+/metrics", {"sbp": 70, "pulse": 70}),
    ],
)
def test_interrupted_run_leaves_one_whole_result(
    tmp_path, monkeypatch, function, pattern, expected
):
    original = pkgutil.resolve_name(function)

    def interrupt(first, *others):
        if re.search(pattern, str(first)):
            raise KeyboardInterrupt
        return original(first, *others)

    run_outcomes(["sbp", "dbp"], 60, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(function, interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_outcomes(["sbp", "pulse"], 70, tmp_path)
    assert count_rows_read(tmp_path) == expected
    assert {path.name.split("-")[0] for path in tmp_path.glob("[!.]*/")} <= set(expected)
    result = heldout.load(tmp_path)["sbp"]
    result.save(tmp_path / "run-20240101")
    result.save(tmp_path)
    assert [path.name for path in tmp_path.glob("*/")] == ["run-20240101"]
