"""Printed validations and development studies state each fact once, for the rows it concerns."""

import numpy as np
import pandas as pd
import pytest

import heldout
from heldout.analyses.diagnostics.blocks import build_four_tables
from heldout.reporting.grids import build_footnotes
from heldout.reporting.titles import Titles
from tests.plugins.learners.survival_data import simulate_survival

DATA = simulate_survival(competing=True).assign(event=lambda d: 1 * (d.status == 1))
TRAINING, TEST = DATA[::2], DATA[1::2]
BOOTSTRAP = {"name": "bootstrap", "replicates": 20}


@pytest.fixture(scope="module")
def fit():
    return heldout.fit("logistic", TRAINING, outcome="event", predictors=["age", "exposed"])


def test_validation_prints_net_benefit_at_each_threshold(fit):
    report = heldout.assess(fit, TEST, threshold=[0.2, 0.4], resampler=BOOTSTRAP, n_jobs=1)
    text = " ".join(str(report).split())
    for threshold in (0.2, 0.4):
        benefits = np.where(TEST.event, 1, -threshold / (1 - threshold))
        expected = np.mean(benefits * (fit.predict(TEST).mean >= threshold))
        assert f"Net benefit at {threshold} {expected:.3f}" in text


def test_finding_is_not_repeated_among_the_printed_notes(fit):
    report = heldout.assess(fit, TEST.assign(age=TEST.age.mask(TEST.index % 5 == 0)), n_jobs=1)
    assert " ".join(str(report).split()).count("were excluded for a missing predictor") == 1


def test_footnote_of_some_rows_does_not_claim_every_row():
    table = pd.DataFrame({"side": ["lowest", "highest"] * 2, "note": ["few", "few", "", ""]})
    (footnotes,) = build_footnotes(table, "side")
    assert list(footnotes.items) == ["Some rows: few"]


def test_development_study_with_competing_events():
    result = heldout.Assessment(
        outcome="status",
        event=1,
        time="time",
        horizon=float(DATA.time.median()),
        predictors=["age"],
        learners="cox",
        optimism_resampler=BOOTSTRAP | {"replicates": 3},
        metrics=["auc", "cox_slope"],
    ).run(DATA, n_jobs=1)
    scores = result.optimism.set_index("metric")
    assert scores.note["cox_slope"].startswith("it is for one cause")
    assert "two cause-specific Cox models" in result.notes.query("kind == 'method'").note.item()
    text = " ".join(str(result).split())
    assert f"is {scores.apparent['auc']:.3f} for cox." in text.partition("Before the correction")[2]
    assert "On all the rows, corrected" not in text


def test_conditional_table_is_defined_and_shows_each_test_once():
    data = DATA.assign(site=np.arange(len(DATA)) // 2 % 4)
    data = data.assign(region=np.where(data.site < 2, "north", "south"))
    fit = heldout.fit("logistic", data[::2], outcome="event", predictors=["exposed", "site"])
    report = heldout.assess(fit, data[1::2], by="region", n_jobs=1)
    blocks = list(build_four_tables(report.tables, Titles({}), "", 1, names=["conditional"]))
    _, caption, grid = blocks[:3]
    assert "Holm-adjusted" in caption
    assert {"Location p (Holm)", "Scale p (Holm)"} <= set(grid.header)
    assert [row[0] for row in grid.rows if row[1] == "site"] == ["all"] * 4
    assert len(grid.rows) == len(report.conditional) - 4
    assert not any("most significant" in str(block) for block in blocks)


def test_subgroup_footnote_names_its_group(tmp_path):
    data = TEST.assign(p=np.linspace(0.1, 0.9, len(TEST)), race="large")
    data.loc[data.index[data.event == 0][:8], "race"] = "small"
    result = heldout.evaluate(
        data, outcome="event", predictions="p", by="race", resampler=BOOTSTRAP, n_jobs=1
    )
    result.to_html(tmp_path / "page.html")
    section = (tmp_path / "page.html").read_text().split("By race")[-1].split("</ul>")[0]
    assert "<li>small" in section
    assert "Throughout" not in section


def test_imprecision_does_not_contradict_a_finding():
    data = TEST[:60].assign(p=np.linspace(0.9, 0.99, 60))
    result = heldout.evaluate(data, outcome="event", predictions="p", resampler=None, n_jobs=1)
    findings = result.reports["p"].findings.groupby("kind").finding.sum()
    assert "too high" in findings["miscalibration"]
    assert "imprecise, and its tests have little power. About" in findings["imprecision"]
