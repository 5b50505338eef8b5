"""A level without events is named, and gets no limits, tests or nomogram."""

import numpy as np
import pytest

import heldout
from heldout_plugins.analyses.term_tests.analysis import TermTests
from tests.plugins.analyses.support import COMPETING, SURVIVAL, run_study, simulate_outcomes
from tests.support import PREDICTORS


def simulate_separation():
    data = simulate_outcomes()
    data.loc[data["site"] == "c", ["y", "dead", "status", "visits"]] = 0
    data.loc[(data["site"] == "c") & (data["band"] == "b"), "band"] = "a"
    return data


@pytest.mark.parametrize(
    "settings",
    [
        {"learners": "logistic", "outcome": "y"},
        {"learners": "logistic", "outcome": "y", "imputer": "multiple"},
        {"learners": {"name": "logistic", "shrinkage": 0.9}, "outcome": "y"},
        {"learners": "logistic", "outcome": "band", "outcome_kind": "multiclass"},
        {"learners": "poisson", "outcome": "visits"},
        SURVIVAL,
        COMPETING,
    ],
)
def test_only_separating_term_is_named(settings):
    data, roles = simulate_separation(), {k: v for k, v in settings.items() if k != "learners"}
    if "imputer" in roles:
        data.loc[:9, "age"] = np.nan
    fit = heldout.fit(settings["learners"], data, predictors=PREDICTORS, n_jobs=1, **roles)
    (fitted,) = fit.fitted.values()
    (term,) = fitted.model.build_equation().separated
    assert term.startswith("site[")
    assert term.endswith("c]")
    assert f" {term!r}" in fitted.list_notes("total")[0]


def test_complete_separation_names_the_predictor():
    data = simulate_outcomes().assign(y=lambda d: 1 * (d["age"] > 50))
    fit = heldout.fit("logistic", data, outcome="y", predictors=PREDICTORS, n_jobs=1)
    assert "by the term 'age' in" in fit.notes["y"][0]


@pytest.mark.parametrize("settings", [{}, SURVIVAL])
def test_separated_model_has_no_limits_tests_or_nomogram(settings):
    analyses = ["partial_effects", "nomogram", "term_tests"]
    settings = settings | {"metrics": "brier", "optimism_resampler": None}
    result = run_study(simulate_separation(), analyses, **settings)
    assert result.partial_effects[["lower", "upper"]].isna().all(axis=None)
    assert result.nomogram_totals.empty
    section = TermTests.present(result._view)
    for text in (*result.partial_effects["note"], *result.nomogram["note"], *section.findings):
        assert "'site[" in text
    (sentence,) = section.methods
    assert sentence.startswith("No test of the predictors")
