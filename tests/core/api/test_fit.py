"""What a fit remembers of its training table, and how it labels its predictions."""

import numpy as np
import pandas as pd
import pytest

import heldout
from tests.support import PREDICTORS, run_study, simulate_cohort


@pytest.fixture(scope="module")
def coded_fit(tmp_path_factory):
    """A saved and reloaded fit whose training file had -99 for a missing age."""
    directory, data = tmp_path_factory.mktemp("coded"), simulate_cohort()
    data.assign(age=data["age"].mask(data.index % 9 == 0, -99)).to_csv(directory / "a.csv")
    file = heldout.File(directory / "a.csv", missing=-99)
    fit = heldout.fit("logistic", file, outcome="y", predictors=PREDICTORS, imputer="median")
    fit.save(directory / "fit.heldout")
    return heldout.load_fit(directory / "fit.heldout")


@pytest.mark.parametrize("is_file", [False, True])
def test_missing_codes_hold_for_new_rows(coded_fit, is_file, tmp_path):
    new = simulate_cohort(200, seed=1)
    expected = new.assign(age=new["age"].mask(new.index < 40))
    coded = expected.fillna(-99).rename(columns={"age": "AGE"})
    if is_file:
        coded.to_csv(coded := tmp_path / "new.csv")
    for run in (
        lambda data: coded_fit.predict(data).mean,
        lambda data: coded_fit.predict_table(data)["predicted"],
        lambda data: heldout.assess(coded_fit, data).scores["predicted"],
        lambda data: heldout.calibrate(coded_fit, data).predict(new).mean,
        lambda data: run_study(data, learners=[coded_fit], imputer="median").metrics["estimate"],
    ):
        np.testing.assert_allclose(run(coded), run(expected))


def test_prediction_table_has_the_index_of_its_input():
    data = simulate_cohort()
    fit = heldout.fit("logistic", data, outcome="y", predictors=PREDICTORS)
    shuffled = data.sample(50, random_state=0)
    shuffled["assigned"] = fit.predict_table(shuffled)["predicted"]
    expected = pd.Series(fit.predict(data).mean)[shuffled.index]
    np.testing.assert_allclose(shuffled["assigned"], expected)


@pytest.mark.parametrize("column", ["age", "y"])
def test_excluded_rows_are_counted_with_a_warning(column):
    data = simulate_cohort()
    data.loc[::2, column] = np.nan
    with pytest.warns(heldout.DataWarning, match="200 of 400 rows"):
        fit = heldout.fit("logistic", data, outcome="y", predictors=PREDICTORS)
    assert "fitted to 200 of 400 rows" in str(fit)


@pytest.mark.parametrize("uncertainty", ["conditional", "total"])
def test_study_fit_predicts_as_the_study_scored_it(uncertainty, tmp_path):
    test = simulate_cohort(100, seed=1)
    result = run_study(simulate_cohort(60), test, final_fit=True, uncertainty=uncertainty)
    result.fits["logistic"].save(tmp_path / "fit.heldout")
    for fit in (result.fits["logistic"], heldout.load_fit(tmp_path / "fit.heldout")):
        for actual in (fit.predict_table(test), heldout.assess(fit, test).scores):
            np.testing.assert_allclose(actual["predicted"], result.predictions["predicted"])


def test_factor_in_a_formula_is_a_factor_everywhere():
    data = simulate_cohort().assign(stage=np.resize([1, 2, 4, np.nan, 2], 400))
    learner = {"name": "logistic", "formula": "age + C(stage)"}
    roles = {"predictors": ["age", "stage"], "imputer": "iterative"}
    expected = heldout.fit(learner, data, outcome="y", categorical="stage", **roles)
    for fit in (
        heldout.fit(learner, data, outcome="y", **roles),
        run_study(data, learners=[learner], final_fit=True, **roles).fits["logistic"],
    ):
        pd.testing.assert_frame_equal(fit.coefficients, expected.coefficients)
        with pytest.raises(heldout.DataError, match="not fitted on: 3"):
            fit.predict(data.assign(stage=3))


@pytest.fixture
def wildcard_fit(tmp_path):
    """A fit whose file declared 99 as missing in every column."""
    simulate_cohort().assign(pid=np.arange(400) + 1000).to_csv(tmp_path / "a.csv")
    file = heldout.File(tmp_path / "a.csv", missing=[99])
    return heldout.fit("logistic", file, outcome="y", predictors="age", id="pid", imputer="median")


def simulate_old_rows():
    rows = simulate_cohort(150, seed=1).assign(pid=np.arange(150))
    return rows.assign(age=rows.age.mask(rows.index < 3, 99))


def test_fit_codes_are_counted_and_do_not_apply_to_ids(wildcard_fit):
    rows = simulate_old_rows()
    table = wildcard_fit.predict_table(rows)
    assert table.pid.tolist() == list(range(150))
    assert table.note.tolist() == ["age is missing (code 99)"] * 3 + [""] * 147
    expected = "read as missing: age = 99 (3 rows)"
    assert expected in " ".join(heldout.assess(wildcard_fit, rows).notes.note)
    assert expected in " ".join(heldout.calibrate(wildcard_fit, rows).notes["y"])


@pytest.mark.parametrize("missing", ["", [], {"sbp": 99}])
def test_explicit_codes_replace_those_of_the_fit(wildcard_fit, missing, tmp_path):
    rows = simulate_old_rows()
    rows.to_csv(tmp_path / "new.csv")
    file = heldout.File(tmp_path / "new.csv", missing=missing)
    intercept, slope = wildcard_fit.coefficients.estimate[:2]
    for fit, data in (wildcard_fit, file), (wildcard_fit.replace_missing_codes({}), rows):
        actual = fit.predict(data, "conditional").logit
        np.testing.assert_allclose(actual, intercept + slope * rows.age)
    notes = " ".join(heldout.assess(wildcard_fit, file).notes.note)
    assert "these are values: age = 99 (3 rows)" in notes
    with pytest.raises(heldout.SettingsError, match="'age'"):
        wildcard_fit.replace_missing_codes({"pid": [99]})


@pytest.mark.parametrize("learner", ["logistic", "cox"])
def test_printed_fit_counts_each_status(learner):
    data = simulate_cohort(200).assign(t=np.arange(1, 201), y=np.tile([0, 1, 0, 1, 9], 40))
    fit = heldout.fit(learner, data, outcome="y", time="t", horizon=100, predictors="age")
    expected = "by t = 100; event: 1 (80 rows); censored: 0 (80 rows); competing: 9 (40 rows)"
    assert expected in str(fit)


@pytest.mark.parametrize("value", [-9, 2.5])
def test_impossible_count_is_not_scored(value):
    rng = np.random.default_rng(0)
    train, new = (simulate_cohort(100, seed).assign(y=rng.poisson(4.0, 100)) for seed in (0, 1))
    new["y"] = new.y.astype(float).mask(new.index == 3, value)
    fit = heldout.fit("poisson", train, outcome="y", predictors="age")
    for run in (
        lambda: heldout.assess(fit, new),
        lambda: heldout.calibrate(fit, new),
        lambda: run_study(train, test=new, learners=["poisson"]),
        lambda: run_study(new, learners=[fit]),
    ):
        with pytest.raises(heldout.DataError, match=f"'y' holds {value} in 1 row.*`missing`"):
            run()
    table = fit.predict_table(new)
    assert table.z.isna().tolist() == (new.index == 3).tolist()
    assert table.note[3] == f"y is {value}, which is not a count"
