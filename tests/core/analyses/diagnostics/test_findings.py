"""Findings point the right way, and agree with the tables."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import heldout
from tests.support import make_bootstrap, run_study, simulate_cohort


def evaluate(data, **settings):
    return heldout.evaluate(data, outcome="y", predictions="p", **{"resampler": None} | settings)


def test_overall_shift_is_reported_with_the_worse_level():
    rng, group = np.random.default_rng(0), np.repeat(["small", "large"], [250, 2000])
    p = rng.uniform(0.1, 0.5, len(group))
    data = pd.DataFrame(
        {"g": group, "p": p, "y": rng.binomial(1, p + np.where(group == "small", 0.246, 0.121))}
    )
    text = evaluate(data, predictors="g").reports["p"].findings.finding.str.cat()
    assert "too low overall" in text
    assert "too low where g is small" in text
    assert "too low where g is large" not in text


def test_drift_is_located_in_a_range_with_a_real_share_of_the_rows():
    rng = np.random.default_rng(0)
    pulse = np.r_[0, 0, 0, rng.normal(72, 12, 30_000).round()]
    rank = pd.Series(pulse).rank(pct=True)
    data = pd.DataFrame(
        {"pulse": pulse, "p": 0.2, "y": rng.binomial(1, 0.2 + 0.25 * (rank < 0.02))}
    )
    text = (
        evaluate(data, predictors="pulse", metrics="brier").reports["p"].findings.finding.str.cat()
    )
    limit = float(re.search(r"too low where pulse is (\d+) or less", text)[1])
    assert 0.1 <= (pulse <= limit).mean() < 0.3


def test_text_never_contradicts_an_interval_or_a_table():
    possible_count = 0
    for seed in range(25):
        data = simulate_cohort(500, seed).assign(p=lambda d: expit(0.85 * logit(d.p) - 0.1))
        metrics = ["calibration_slope", "oe_ratio"]
        result = evaluate(
            data, predictors=["age", "site"], metrics=metrics, resampler=make_bootstrap(100)
        )
        report, limits = result.reports["p"], result.metrics
        is_shown = (report.conditional.filter(like="_holm") < 0.05).any(axis=None)
        if is_shown or ((limits.lower > 1) | (limits.upper < 1)).any():
            assert set(report.findings.kind) <= {"miscalibration", "possible"}
            assert "No miscalibration" not in repr(result)
            possible_count += "possible" in set(report.findings.kind)
    assert possible_count >= 3


@pytest.mark.parametrize(("event", "noun"), [(1, "events"), (0, "non-events")])
def test_few_events_are_called_imprecise(event, noun):
    data = pd.DataFrame({"y": 1 * (np.arange(230) % 10 == 0), "p": 0.1 if event else 0.9})
    text = " ".join(repr(evaluate(data, event=event)).split())
    assert f"With only 23 {noun}, this validation is imprecise" in text
    assert "About 1,000 test rows" in text
    assert "No miscalibration" not in text


def test_opposite_drifts_within_groups_are_found():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"age": rng.uniform(20, 80, 4000), "sex": np.resize(["F", "M"], 4000), "p": 0.3}
    )
    data["y"] = rng.binomial(1, 0.3 + np.where(data.sex == "F", 1, -1) * (data.age - 50) / 200)
    assert evaluate(data, predictors=["age", "sex"]).reports["p"].findings.p_adjusted.isna().all()
    report = evaluate(data, predictors=["age", "sex"], by="sex").reports["p"]
    within = report.conditional.query("by == 'sex'")
    assert within[["covariate", "group", "n"]].to_numpy().tolist() == [
        ["age", "F", 2000],
        ["age", "M", 2000],
    ]
    assert report.findings.finding.str.contains("age is .* and sex is [FM]").sum() == 2


def test_diagnostics_change_no_score_and_test_missingness():
    data = simulate_cohort().assign(lab=lambda d: d.age.mask(d.index < 120))
    settings = {"resampler": make_bootstrap(20)}
    result = evaluate(data, predictors="lab", **settings)
    pd.testing.assert_frame_equal(result.metrics, evaluate(data, **settings).metrics)
    assert result.reports["p"].conditional.set_index("level").n.to_dict() == {
        "": 280,
        "(missing)": 120,
    }


def test_folds_do_not_hide_miscalibration_between_sites():
    rng, site = np.random.default_rng(0), np.arange(1500) % 5
    x = rng.normal(size=1500)
    data = pd.DataFrame({"site": site, "x": x, "y": rng.binomial(1, expit(x + 0.6 * (site - 2)))})
    splitter = {"name": "leave_group_out", "column": "site"}
    result = run_study(
        data, predictors="x", splitter=splitter, metrics=["ici", "calibration_p", "auc"]
    )
    ici, p_value, auc = result.metrics.estimate
    assert ici == pytest.approx(result.subgroups.query("metric == 'ici'").estimate.mean(), rel=0.15)
    assert p_value < 1e-6
    assert np.trapezoid(result.roc.sensitivity, result.roc.false_positive_rate) == pytest.approx(
        auc
    )


@pytest.mark.parametrize("counts", [[150, 50], [50, 150], [170, 20, 10], [20, 160, 20]])
def test_frequent_risks_are_never_merged(counts):
    p = np.repeat([0.1, 0.6, 0.8][: len(counts)], counts)
    groups = evaluate(pd.DataFrame({"y": np.arange(200) % 2, "p": p})).calibration
    assert len(groups) >= sum(count >= 20 for count in counts)
    assert groups.n[0] == counts[0]
