"""Separation is attributed to the diverging term, whatever outliers another term has."""

import numpy as np
import pandas as pd
import pytest

import heldout

CASES = {
    "binary": ("logistic", {"outcome": "event"}),
    "multiclass": ("logistic", {"outcome": "grade", "outcome_kind": "multiclass"}),
    "ordinal": ("logistic", {"outcome": "grade", "outcome_kind": "ordinal"}),
    "cox": ("cox", {"outcome": "event", "time": "time", "horizon": 1}),
    "poisson": ("poisson", {"outcome": "grade", "outcome_kind": "continuous"}),
}


def simulate_rows(outlier):
    """No row with `rare` has an event, and nor has the outlier, which does not separate."""
    generator = np.random.default_rng(0)
    cash, rare = generator.normal(size=400), np.arange(400) >= 390
    grade = np.digitize(generator.logistic(size=400) - cash, [0.5, 1.5]) * ~rare
    cash[0], grade[0] = outlier, 0
    columns = {"cash": cash, "rare": 1 * rare, "grade": grade, "event": 1 * (grade > 0)}
    return pd.DataFrame(columns | {"time": generator.exponential(size=400)})


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("predictors", "expected"), [(["cash", "rare"], ["rare"]), (["cash"], [])])
def test_outlier_is_not_reported_as_separation(case, predictors, expected):
    learner, settings = CASES[case]
    fit = heldout.fit(learner, simulate_rows(1e5), predictors=predictors, **settings)
    (fitted,) = fit.fitted.values()
    assert list(fitted.model.build_equation().separated) == expected
    assert bool(expected) == any("perfectly" in n or "converge" in n for n in fitted.model.notes())


def test_cox_fit_that_an_outlier_stalls_is_not_reported_as_monotone():
    fit = heldout.fit("cox", simulate_rows(1e6), predictors=["cash"], **CASES["cox"][1])
    assert fit.notes["event"] == ("the fit for the event of interest did not converge",)


@pytest.mark.parametrize("case", ["binary", "multiclass", "ordinal", "cox"])
def test_note_names_the_separated_levels_with_the_reference(case):
    generator, (learner, roles) = np.random.default_rng(0), CASES[case]
    site = np.repeat(list("abcd"), [3, 60, 60, 9])
    grade = generator.integers(3, size=len(site)) * np.isin(site, ["b", "c"])
    time = generator.exponential(2, len(site))
    data = pd.DataFrame({"site": site, "grade": grade, "event": 1 * (grade > 0), "time": time})
    fit = heldout.fit(learner, data, predictors=["site"], n_jobs=1, **roles)
    assert "perfectly by the levels 'site[d]', 'site[a]'" in str(fit.notes)
    assert "site[b]" not in str(fit.notes)
