"""Findings about missing predictors, and what the page withholds."""

import numpy as np
import pandas as pd

import heldout
from heldout.analyses.suppression import suppress_small_groups
from tests.support import PREDICTORS, run_study, simulate_cohort


def test_predictor_that_is_mostly_imputed_is_the_first_finding():
    data = simulate_cohort(600)
    fit = heldout.fit("logistic", data[:300], outcome="y", predictors=PREDICTORS, imputer="median")
    new = data[300:].assign(age=np.nan, site=lambda d: d.site.mask(d.index < 310))
    first = heldout.assess(fit, new).findings.iloc[0]
    assert first.kind == "missing"
    assert "300 rows analysed: age in 300 (100%)." in first.finding
    assert "missing" not in set(heldout.assess(fit, new.assign(age=data.age)).findings.kind)
    result = run_study(data[:300], test=new, imputer="median", metrics="auc")
    assert first.finding in " ".join(repr(result).split())


def test_tail_of_few_rows_is_neither_shown_nor_quoted():
    p = np.r_[1e-6, np.linspace(0.3, 0.7, 89)]
    data = pd.DataFrame({"p": p, "y": np.arange(1, 91) % 2})
    result = heldout.evaluate(data, outcome="y", predictions="p", resampler=None, metrics="auc")
    report = result.reports["p"]
    shown, is_suppressed = suppress_small_groups(report.tables)
    assert is_suppressed
    assert report.tail.n.min() == 1
    assert shown["tail"].n.tolist() == [n for n in report.tail.n if n >= 5]
    text = report.findings.finding.str.cat()
    assert "a tail with too few rows" in text
    assert "100.0% observed" not in text


def test_calibration_groups_that_are_shown_have_five_rows():
    table = pd.DataFrame({"n": [58, 2], "events": [29, 2], "observed": [0.5, 1], "se": 0.1})
    shown, is_suppressed = suppress_small_groups({"calibration": table})
    assert is_suppressed
    assert shown["calibration"].dropna(subset=["events", "observed"], how="all").n.tolist() == [58]
