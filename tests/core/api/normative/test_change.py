import numpy as np
import pandas as pd
import pytest

import heldout
from tests.normative_support import compute_true_correlation, simulate_visits


@pytest.fixture(scope="module")
def fit():
    return heldout.fit("linear", simulate_visits(3000, 0), outcome="y", predictors="age")


def score_visits(fit, visits, reference=None, time="age"):
    reference = simulate_visits(1000, 1) if reference is None else reference
    return heldout.score_change(fit, visits, reference=reference, id="person", time=time)


def test_change_matches_the_true_conditional_z_score_at_each_lag(fit):
    visits = simulate_visits(3000, 2)
    scores = score_visits(fit, visits.sample(frac=1, random_state=0)).sort_index()
    assert list(scores)[:7] == ["row", "id", "outcome", "lag", "z", "z_change", "centile"]
    sds = scores.groupby(scores.lag.round()).z_change.std()
    assert sds.to_dict() == pytest.approx({1: 1, 2: 1, 4: 1}, abs=0.05)
    z, r = visits.y - visits.age / 20, compute_true_correlation(scores.lag)
    np.testing.assert_allclose(scores.z_change, (z - r * z.shift()) / (1 - r**2) ** 0.5, atol=0.2)


def test_undefined_change_has_a_reason(fit):
    visits = pd.DataFrame({"person": 1, "age": [30, 31, 32, 60], "y": [1, np.nan, 2, 3]})
    scores = score_visits(fit, visits)
    assert scores.z_change.notna().tolist() == [False, False, True, False]
    assert scores.lag[2] == 2
    assert scores.note.str[:12].tolist() == ["no earlier v", "the outcome ", "", "the lag is b"]
    shifted = simulate_visits(50, 1).eval("y = y + 3")
    assert "root mean square" in score_visits(fit, visits, shifted).note[2]


def test_dates_give_the_scores_of_ages(fit):
    visits, reference = (
        simulate_visits(60, seed, (0, 2)).assign(date=["2020-01-01", "2022-01-01"] * 60)
        for seed in (1, 2)
    )
    by_age, by_date = (score_visits(fit, visits, reference, time) for time in ("age", "date"))
    np.testing.assert_allclose(by_date.z_change, by_age.z_change, atol=1e-4)
    assert by_date.lag[1] == 731
    with pytest.raises(heldout.DataError, match="dates in only one"):
        score_visits(fit, visits, reference.assign(date=reference.age), "date")


def test_unusable_visits_are_refused(fit):
    with pytest.raises(heldout.DataError, match="repeats in 3 rows"):
        score_visits(fit, simulate_visits(1, 2).assign(age=50))
    with pytest.raises(heldout.DataError, match=r"at least 20 people.*got 19"):
        score_visits(fit, simulate_visits(1, 2), simulate_visits(19, 1))


def test_correlation_follows_age():
    def simulate_pairs(seed):
        rng = np.random.default_rng(seed)
        age, (first, noise) = rng.uniform(20, 70, 2000), rng.normal(size=(2, 2000))
        r = np.tanh(age / 35)
        people = pd.DataFrame({"person": np.arange(2000) + seed * 2000, "age": age, "y": first})
        later = people.assign(age=age + 1, y=r * first + (1 - r**2) ** 0.5 * noise)
        return pd.concat([people, later], ignore_index=True)

    reference, visits = simulate_pairs(0), simulate_pairs(1)
    fit = heldout.fit("linear", reference, outcome="y", predictors="age", id="person")
    scores = heldout.score_change(fit, visits, reference=reference, time="age")
    np.testing.assert_allclose(scores.z_change.groupby(visits.age > 45).std(), 1, atol=0.07)
