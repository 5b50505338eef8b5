"""The predictors of a study or a fit that lists none."""

import datetime

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import heldout
from heldout.cli import app
from heldout.data.predictor_rules import find_exclusion_reason

ROW_COUNT = 200
RNG, ROWS = np.random.default_rng(0), np.arange(ROW_COUNT)
DISTINCT = RNG.choice(100_000, ROW_COUNT, replace=False)
DATES = pd.Timestamp("2020-01-01") + pd.to_timedelta(ROWS // 20 * 30, "D")
DATA = pd.DataFrame(
    {
        "patient_id": DISTINCT,
        "age": RNG.normal(60, 10, ROW_COUNT),
        "sex": RNG.choice(["F", "M"], ROW_COUNT),
        "site": ROWS % 8,
        "seen": DATES,
        "days": RNG.exponential(2, ROW_COUNT),
        "died": RNG.integers(2, size=ROW_COUNT),
    }
)


def run_study(data=DATA, test=None, **settings):
    defaults = {"outcome": "died", "learners": "logistic", "resampler": None}
    return heldout.Assessment(**defaults | settings).run(data, test, n_jobs=1)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("Unnamed: 0", DISTINCT, "an identifier"),
        ("seqn", DISTINCT * 1.0, "an identifier"),
        ("PatientID", DISTINCT, "an identifier"),
        ("subject", ROWS // 10, "an identifier that repeats"),
        ("id", [f"P{row // 40}" for row in ROWS], "an identifier that repeats"),
        ("X", RNG.permutation(ROW_COUNT) + 1, "a row number"),
        ("serial", ROWS + 5000, "a row number"),
        ("code", [f"P{n}" for n in DISTINCT], "free text or names, with 200 distinct values"),
        ("name", [f"P{row // 3}" for row in ROWS], "free text or names, with 67 distinct values"),
        ("seen", DATES, "dates or durations"),
        ("seen", DATES.strftime("%d/%m/%Y"), "dates or durations"),
        ("seen", pd.Categorical(DATES.strftime("%Y-%m-%d")), "dates or durations"),
        ("seen", DATES.strftime("%Y%m%d").astype(int), "dates or durations"),
        ("seen", [datetime.date(2020, 1, 1 + row % 2) for row in ROWS], "dates or durations"),
        ("entry_date", DISTINCT, "dates or durations"),
        ("arm", ["a", None] * 100, "constant"),
        ("blank", [None] * ROW_COUNT, "empty"),
        ("blank", [np.nan] * ROW_COUNT, "empty"),
        ("codes", [[row] for row in ROWS], "nested values"),
        ("platelets", DISTINCT, None),
        ("income", np.sort(DISTINCT), None),
        ("age", np.arange(18, 91), None),
        ("lipid", DISTINCT, None),
        ("index", ROWS % 50, None),
        ("case", ROWS % 2, None),
        ("up_to_date", ROWS % 2, None),
        ("county", [f"C{row % 25}" for row in ROWS], None),
        ("cost", [f"{n:,}" for n in DISTINCT], None),
    ],
)
def test_rules(name, values, expected):
    assert find_exclusion_reason(pd.Series(values, name=name)) == expected


def test_study_equals_one_that_lists_its_predictors_and_names_the_rest(tmp_path):
    result = run_study(exclude="days", by="sex")
    pd.testing.assert_frame_equal(
        result.metrics, run_study(predictors=["age", "sex", "site"], by="sex").metrics
    )
    assert result.study["predictors"] == ["age", "sex", "site"]
    assert result.study["left_out"] == {"patient_id": "an identifier", "seen": "dates or durations"}
    text = " ".join(str(result).split())
    assert "no other role: age, sex, site." in text
    assert "'patient_id' (an identifier); 'seen' (dates or durations)" in text
    assert "(an identifier)" in result._repr_html_()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"time": "days", "horizon": 1, "learners": "cox"}, "age sex site"),
        ({"weights": "days", "strata": "SITE"}, "age sex"),
        ({"splitter": {"name": "leave_group_out", "column": "site"}}, "age sex days"),
        ({"categorical": "seen", "exclude": ["days", "site"]}, "age sex seen"),
        ({"learners": {"name": "logistic", "formula": "age + offset(days)"}}, "age days"),
        ({"learners": {"name": "logistic", "formula": "C(site)"}, "cluster": "site"}, "site"),
        (
            {"learners": ["logistic", {"name": "logistic", "formula": "C(seen)", "label": "f"}]},
            "age sex site seen days",
        ),
        ({"predictors": ["patient_id"]}, "patient_id"),
        ({"predictors": []}, ""),
    ],
)
def test_roles(settings, expected):
    result = run_study(**settings)
    assert result.study["predictors"] == expected.split()
    assert result.failures.empty


def test_exposure_is_a_predictor_and_the_adjustment_is_named():
    result = run_study(exposure="sex", exposed="M", refit_resampler=None, estimators="ipw")
    assert result.notes["note"].str.contains("adjusted for every other predictor").any()
    with pytest.raises(heldout.SettingsError, match="`exposure` or `adjust` needs"):
        run_study(exposure="sex", exclude="sex")


def test_incomplete_columns_cannot_exclude_most_rows():
    gaps = {"a": ROWS < 60, "b": ROWS >= 130, "c": ROWS % 10 > 0}
    data = DATA[["died"]].assign(**{k: np.where(v, np.nan, DISTINCT) for k, v in gaps.items()})
    result = run_study(data)
    assert result.study["predictors"] == ["a"]
    assert result.study["left_out"]["c"] == "missing in 90% of rows, with no `imputer`"
    assert run_study(data, imputer="median").study["predictors"] == ["a", "b", "c"]


def test_second_table_and_several_outcomes():
    result = run_study(DATA[:100], DATA[100:].drop(columns="site"))
    assert result.study["left_out"]["site"] == "absent from `test`"
    results = run_study(outcome=["age", "days"], learners="linear")
    assert results["age"].study["predictors"] == ["sex", "site", "died"]


def test_fit_and_crossfit_name_what_they_leave_out():
    data = DATA.assign(patient_id=ROWS // 2)
    with pytest.warns(heldout.DataWarning, match="pass id='patient_id'"):
        fit = heldout.fit("logistic", data, outcome="died", exclude=["days", "site"])
    assert fit.coefficients["term"].tolist()[1:] == ["age", "sex[M]"]
    assert "'seen' (dates or durations)" in repr(fit)
    report = heldout.crossfit("linear", data, outcome="age", id="patient_id", n_jobs=1)
    assert report.notes["note"].str.contains("of the predictors: 'seen' (", regex=False).any()


def test_a_fit_as_learner_names_its_predictors():
    fit = heldout.fit("logistic", DATA[:100], outcome="died", predictors="age")
    assert run_study(DATA[100:], learners=fit).study["predictors"] == ["age"]


def test_fit_command_uses_the_study_predictors(tmp_path):
    DATA.to_csv(tmp_path / "data.csv")
    (study := tmp_path / "study.toml").write_text(
        'data = "data.csv"\noutcome = "died"\nexclude = ["days"]\nlearners = "logistic"\n'
        'splitter = { name = "leave_group_out", column = "site" }'
    )
    assert "no other role: age, sex." in CliRunner().invoke(app, ["fit", str(study)]).output


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"status": DATA["died"] + 1}, {}, "copy of the outcome.*`exclude`"),
        ({"crp": ["<5", *DISTINCT[1:]]}, {}, "mostly numbers.*list 'crp' in `exclude`"),
        ({}, {"exclude": "dayz"}, "`exclude` is invalid.*Did you mean 'days'"),
        ({}, {"exclude": "days", "predictors": "age"}, "either `predictors` or `exclude`"),
        ({}, {"exclude": ["age", "sex", "site", "days"]}, "No column can be a predictor.*'seen'"),
    ],
)
def test_errors(columns, settings, message):
    with pytest.raises(heldout.HeldoutError, match=message):
        run_study(DATA.assign(**columns), **settings)
    with pytest.raises(heldout.HeldoutError, match=message):
        heldout.fit("logistic", DATA.assign(**columns), outcome="died", **settings)
