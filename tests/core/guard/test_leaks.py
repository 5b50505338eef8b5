"""Leaks that the outcome and predictors alone do not reveal."""

import numpy as np
import pandas as pd
import pytest

import heldout
from tests.support import PREDICTORS, get_estimates, make_bootstrap, run_study, simulate_cohort

NHANES = heldout.datasets.nhanes().dropna()
COARSE = {
    "outcome": "cvd_indicator",
    "predictors": ["age_yr", "gender", "race", "smoker_indicator"],
}
FINE = {"outcome": "cvd_indicator", "predictors": ["age_yr", "gender", "bmi", "inc_to_pov_ratio"]}
FOREST = {"name": "forest", "trees": 30, "node_size": 2}


def validate(entry_point, training, test, **roles):
    if entry_point == "study":
        return run_study(training, test, metrics="auc", **roles).notes
    return heldout.assess(heldout.fit("logistic", training, **roles), test).notes


@pytest.mark.parametrize("entry_point", ["study", "assess"])
@pytest.mark.parametrize("dropped", [[], ["seqn"]])
def test_other_columns_reveal_reused_rows(entry_point, dropped):
    data = NHANES.drop(columns=dropped)
    with pytest.raises(heldout.ReuseError, match="1,500 of the 1,500 rows"):
        validate(entry_point, data, data[:1500].astype(str).assign(split="test"), **COARSE)


@pytest.mark.parametrize("order", [["seqn"], COARSE["predictors"]])
@pytest.mark.parametrize("predictors", [COARSE["predictors"], ["gender", "smoker_indicator"]])
def test_derived_columns_and_restarting_row_numbers_are_no_evidence(order, predictors):
    def prepare(part):
        part = part.sort_values(order)
        return part.assign(
            row=np.arange(len(part)), score=part.age_yr / 80, decade=part.age_yr // 10
        )

    training, fresh = prepare(NHANES[::2]), prepare(NHANES[1::2])
    for test in (fresh, fresh[fresh.bmi > 35], fresh[fresh.age_yr == 80]):
        notes = validate("study", training, test, outcome="cvd_indicator", predictors=predictors)
        assert "match a row" in notes.query("kind == 'reuse'").note.item()


@pytest.mark.parametrize("entry_point", ["study", "assess"])
@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.assign(bmi=d.bmi.round()),
        lambda d: d.assign(
            bmi=d.bmi + 0.3, inc_to_pov_ratio=d.inc_to_pov_ratio.round(1), age_yr=d.age_yr + 1
        ),
    ],
)
def test_same_people_with_slightly_different_values_are_refused(entry_point, change):
    test = pd.concat([change(NHANES[:300].query("bmi % 1 != 0")), NHANES[3000:]])
    with pytest.raises(heldout.ReuseError):
        validate(entry_point, NHANES[:3000], test, id="seqn", **FINE)


@pytest.mark.parametrize("roles", [COARSE, FINE])
@pytest.mark.parametrize("order", ["seqn", "age_yr"])
def test_restarting_ids_are_accepted(roles, order):
    training, test = (NHANES[k::2].sort_values(order, kind="stable") for k in (0, 1))
    training, test = (part.assign(seqn=np.arange(len(part))) for part in (training, test))
    notes = validate("study", training, test, id="seqn", ids_restart=True, **roles)
    assert "Values of 'seqn' are not compared" in notes.note.str.cat()


@pytest.mark.parametrize("roles", [COARSE, FINE])
@pytest.mark.parametrize(
    "duplicate",
    [
        lambda d: pd.concat([d, d]),
        lambda d: pd.concat([d, d]).drop(columns="seqn").sample(frac=1, random_state=0),
        lambda d: pd.concat([d, d[:1500]]),
    ],
)
def test_copies_stay_on_one_side(roles, duplicate):
    data = duplicate(NHANES).reset_index(drop=True)
    result = run_study(data, learners=[FOREST], metrics="auc", **roles)
    is_test = data.index.isin(result.predictions.row)
    people = data.groupby(list(data.columns)).ngroup()
    assert not set(people[is_test]) & set(people[~is_test])
    assert result.metrics.estimate[0] < 0.8
    assert "repeat another row" in result.notes.query("kind == 'reuse'").note.item()


def test_partial_copies_of_distinctive_rows_need_no_other_column():
    data = simulate_cohort()[[*PREDICTORS, "y"]]
    report = heldout.crossfit(
        FOREST, pd.concat([data, data[:100]]), outcome="y", predictors=PREDICTORS, n_jobs=1
    )
    assert "100 rows repeat another row" in report.notes.note.str.cat()
    np.testing.assert_array_equal(report.scores.predicted[:100], report.scores.predicted[400:])


@pytest.mark.parametrize(
    "predictors", [COARSE["predictors"], FINE["predictors"], ["age_yr", "bmi"], ["bmi"], ["gender"]]
)
def test_natural_duplicates_are_not_copies(predictors):
    for data in (
        NHANES,
        NHANES[[*predictors, "cvd_indicator"]],
        NHANES.assign(score=NHANES.bmi / 99),
    ):
        result = run_study(data, outcome="cvd_indicator", predictors=predictors, metrics="n")
        assert not result.study["clustered"]


@pytest.mark.parametrize("row_count", [150, 3000])
@pytest.mark.parametrize("dropped", [[], ["person"]])
def test_rounded_risks_with_administrative_censoring_are_not_copies(row_count, dropped):
    rng = np.random.default_rng(0)
    hazard = rng.lognormal(-2.5, 0.8, row_count)
    time = rng.exponential(1 / hazard)
    data = pd.DataFrame(
        {
            "person": np.arange(row_count),
            "time": time.clip(max=5),
            "status": time < 5,
            "risk": (1 - np.exp(-4 * hazard)).round(3),
        }
    ).drop(columns=dropped)
    roles = {"outcome": "status", "time": "time", "horizon": 4}
    result = heldout.evaluate(data, predictions="risk", metrics="brier", resampler=None, **roles)
    assert not result.study["clustered"]
    validate("assess", data[::2], data[1::2], predictors="risk", **roles)


def test_equal_rows_of_different_people_are_not_copies():
    data = pd.concat([simulate_cohort()] * 2).assign(record=[f"r{i}" for i in range(800)])
    assert not run_study(data, id="record").study["clustered"]


def test_copies_do_not_narrow_the_intervals_of_evaluate():
    once, thrice = (
        heldout.evaluate(
            data, outcome="y", predictions="p", metrics="brier", resampler=make_bootstrap(500)
        )
        for data in (simulate_cohort(), pd.concat([simulate_cohort()] * 3))
    )
    assert thrice.metrics.se[0] == pytest.approx(once.metrics.se[0], rel=0.12)


@pytest.mark.parametrize(
    "wrap",
    [lambda fit: fit, heldout.fixed_rule, lambda fit: {"name": "best_of", "learners": [fit]}],
)
def test_fit_is_a_learner_with_its_guard(wrap):
    training, fresh = simulate_cohort(), simulate_cohort(seed=1)
    fit = heldout.fit("logistic", training, outcome="y", predictors=["age", "site"])
    result = run_study(fresh, learners=[wrap(fit)], splitter="kfold", metrics="brier")
    expected = np.mean((fresh.y - fit.predict(fresh, "conditional").mean) ** 2)
    assert get_estimates(result.metrics).item() == pytest.approx(expected)
    for data, test in ((training, None), (fresh, training)):
        with pytest.raises(heldout.ReuseError, match="holds that fit"):
            run_study(data, test, learners=[wrap(fit)])
    with pytest.raises(heldout.SettingsError, match="needs 'site' among"):
        run_study(fresh, learners=[wrap(fit)], predictors="age")


@pytest.mark.parametrize("copied_count", [60, 400])
def test_renumbered_copies_are_grouped(copied_count):
    data = simulate_cohort()
    table = pd.concat([data, data[:copied_count]]).assign(number=range(400 + copied_count))
    notes = run_study(table).notes["note"]
    assert notes.str.startswith(f"{copied_count} rows repeat another row").any()
