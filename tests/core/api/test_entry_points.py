"""Guarantees that hold through every entry point."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import heldout
from tests.support import PREDICTORS, ROOT, make_bootstrap, run_study, simulate_cohort


@heldout.fixed_rule
def risk_rule(frame):
    return expit((frame["age"] - 58) / 10)


@heldout.fixed_rule
def normal_rule(frame):
    return heldout.Normal(82 + 0.8 * frame["age"], np.full(len(frame), 7.0))


# These metrics use neither the folds nor the training outcomes, in which the entry points differ.
CASES = {
    "y": (risk_rule, "risk", ["brier", "log_loss", "oe_ratio", "mae"]),
    "sbp": (normal_rule, {"mean": "mean", "sd": "sd"}, ["crps", "rmse", "var_z", "cover_95"]),
}


@pytest.mark.parametrize("design", [{}, {"weights": "p", "cluster": "clinic"}])
@pytest.mark.parametrize("outcome", CASES)
def test_same_predictions_get_the_same_scores_through_every_entry_point(outcome, design):
    rule, source, metrics = CASES[outcome]
    training, data = (simulate_cohort(seed=s).assign(clinic=np.arange(400) % 20) for s in (0, 1))
    roles = {"outcome": outcome, "predictors": PREDICTORS} | design
    settings = {"by": "site", "metrics": metrics, "resampler": make_bootstrap(50)}
    stored = data.assign(risk=expit((data.age - 58) / 10), mean=82 + 0.8 * data.age, sd=7.0)
    expected = heldout.evaluate(stored, predictions={rule.name: source}, **roles, **settings)
    study = run_study(training, data, learners=rule, **roles, **settings)
    assessed = heldout.assess(heldout.fit(rule, training, **roles), data, **settings)
    crossfitted = heldout.crossfit(rule, data, n_jobs=1, **roles, **settings)
    for actual in (study, assessed, crossfitted):
        for name, keys in (("metrics", ["metric"]), ("subgroups", ["group", "metric"])):
            reference = expected.tables[name].set_index(keys)[["estimate", "lower", "upper"]]
            assert reference.notna().all(axis=None)
            table = actual.tables[name].set_index(keys).loc[reference.index, reference.columns]
            pd.testing.assert_frame_equal(table, reference, rtol=1e-6)
    for report in (study.reports[rule.name], assessed):
        pd.testing.assert_frame_equal(report.conditional, expected.reports[rule.name].conditional)


def test_study_reports_the_caveat_of_the_reuse_guard():
    data = simulate_cohort()[["y", "exposed", "site"]]
    result = run_study(data, data[:150], predictors=["exposed", "site"])
    for notes in (result.notes, result.reports["logistic"].notes):
        assert "An `id` would settle it" in notes.query("kind == 'reuse'").note.item()
    assert "An `id` would settle it" in " ".join(repr(result).split())


def test_report_has_intervals_on_request_and_is_saved_whole(tmp_path):
    fit = heldout.fit("tree", simulate_cohort(), outcome=["y", "sbp"], predictors=PREDICTORS)
    data = simulate_cohort(seed=1)
    assert heldout.assess(fit, data).metrics.empty
    report = heldout.assess(fit, data, by="site", resampler=make_bootstrap(30))
    rmse = report.metrics.query("metric == 'rmse'")
    assert rmse.estimate.tolist() == report.overall.rmse.tolist()
    assert ((rmse.lower < rmse.estimate) & (rmse.estimate < rmse.upper)).all()
    report.save(tmp_path)
    loaded = heldout.load(tmp_path)
    for name, table in report.tables.items():
        pd.testing.assert_frame_equal(loaded.tables[name], table, check_exact=True)
    assert (loaded.outcomes, repr(loaded)) == (report.outcomes, repr(report))
    page = (tmp_path / "report.html").read_text()
    assert "Estimates with 95% intervals" in page
    assert page.count("<figure>") == 5


def test_only_outcome_types_branch_on_the_kind():
    kind = '"(binary|continuous|survival|multiclass)"'
    branch = re.compile(rf"[=!]= {kind}|{kind} (not )?in |\bcase {kind}")
    sources = set(ROOT.glob("core/**/*.py")) - set(ROOT.glob("core/heldout/outcomes/**/*.py"))
    assert len(sources) > 100
    assert [path.name for path in sources if branch.search(path.read_text())] == []
