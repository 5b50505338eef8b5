"""Printed validations and development studies state each fact once, for the rows it concerns."""

import numpy as np
import pandas as pd
import pytest

import heldout
from heldout.reporting.grids import build_footnotes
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
