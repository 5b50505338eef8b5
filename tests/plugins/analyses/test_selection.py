import pytest

import heldout
from tests.plugins.regression_data import PREDICTORS, simulate_cohort

DATA = simulate_cohort()[:170]


def run_study(learners, **roles):
    study = heldout.Assessment(
        predictors=PREDICTORS,
        learners=learners,
        analyses=["selection"],
        metrics=["brier"],
        splitter={"name": "kfold", "folds": 2},
        resampler=None,
        optimism_resampler={"name": "bootstrap", "replicates": 30},
        **roles,
    )
    result = study.run(DATA, n_jobs=1)
    assert result.failures.empty
    return result


def test_selection_is_repeated_in_refits():
    result = run_study({"name": "logistic", "selection": "backward"}, outcome="event")
    table = result.selection.set_index("predictor")
    assert table["selected"].tolist() == [True, True, False, False]
    assert table.loc["a", "proportion"] == 1
    assert 0 < table.loc["noise", "proportion"] < 0.6
    expected = [min(DATA["event"].value_counts()), 5]
    assert result.model_size[["events", "parameters"]].to_numpy().tolist() == [expected]
    assert "too few events" not in str(result)


def test_cause_with_few_events_is_a_finding(tmp_path):
    roles = {"outcome": "status", "time": "time", "horizon": 5, "event": 1, "competing": [2]}
    result = run_study("cox", **roles)
    count = (DATA["status"] == 2).sum()
    finding = f"(competing) has too few events for its size: {count} for 5 candidate parameters"
    assert finding in " ".join(str(result).split())
    assert "(event) has too few" not in str(result)
    result.save(tmp_path)
    assert finding in (tmp_path / "report.html").read_text()
    fit = heldout.fit(
        {"name": "cox", "shrinkage": "bootstrap"}, DATA, predictors=PREDICTORS, **roles
    )
    factor = fit.coefficients["shrinkage"][0]
    assert result.model_size["slope"][0] == pytest.approx(factor, abs=0.06)
    assert result.selection.empty
