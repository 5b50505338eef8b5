"""The predictors of a study or a fit that lists none."""

import datetime
import re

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
        (
            "name",
            [f"P{row // 3}" for row in ROWS],
            "many rare levels: merge them, or list it in `categorical`",
        ),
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
    gaps = {"a": ROWS < 30, "b": ROWS >= 165, "c": ROWS % 10 > 0}
    data = DATA[["died"]].assign(**{k: np.where(v, np.nan, DISTINCT) for k, v in gaps.items()})
    result = run_study(data)
    assert result.study["predictors"] == ["a"]
    assert "of rows, or 32% with the other predictors" in result.study["left_out"]["b"]
    assert result.study["left_out"]["c"] == "missing in 90% of rows, with no `imputer`"
    assert run_study(data, imputer="median").study["predictors"] == ["a", "b", "c"]


def test_unreadable_columns_are_left_out_with_a_remedy_and_no_cell():
    unreadable = {
        "crp": ["<5", *DISTINCT[1:]],
        "initial": np.resize(["A", "a", "B"], ROW_COUNT),
        "cost": [f"${n:,}" for n in DISTINCT],
        "ratio": [np.inf, *DISTINCT[1:]],
    }
    data = DATA[["died", "age", "site", "site"]].assign(**unreadable)
    result = run_study(data)
    assert result.study["predictors"] == ["age"]
    reasons = result.study["left_out"]
    assert reasons.keys() == {*unreadable, "site"}
    assert (
        reasons["crp"] == "numbers mixed with text: correct the text, or list it in `categorical`"
    )
    assert "Rename all but one" in reasons["site"]
    assert run_study(data, categorical="initial").study["predictors"] == ["age", "initial"]


RARE = DATA[["age"]].assign(died=1 * (ROWS % 10 == 0), ward=np.resize([*"aabbc"], ROW_COUNT))
CLASSES = {"outcome": "ward", "outcome_kind": "multiclass"}


def add_gaps(is_missing):
    return RARE.assign(lab=np.where(is_missing, np.nan, DISTINCT))


@pytest.mark.parametrize(
    ("is_missing", "settings", "expected"),
    [
        (ROWS % 20 == 0, {}, "missing in 50% of the events, with no `imputer`"),
        (ROWS % 10 == 4, CLASSES, "missing in 50% of the rows of class 'c', with no `imputer`"),
        (ROWS % 10 == 0, {}, "whether it is missing nearly reveals the outcome"),
        (ROWS % 10 > 0, {"imputer": "median"}, "whether it is missing nearly reveals the outcome"),
        (ROWS > 9, {"imputer": "multiple"}, "too few values for multiple imputation"),
        (ROWS % 20 == 0, {"imputer": "median"}, None),
        (ROWS < 40, {}, None),
    ],
)
def test_gaps_of_an_unnamed_column_cannot_deplete_or_reveal_a_class(is_missing, settings, expected):
    result = run_study(
        add_gaps(is_missing), **settings, exclude=[] if "outcome" in settings else "ward"
    )
    assert result.study["left_out"].get("lab") == expected


@pytest.mark.parametrize(
    ("is_missing", "settings", "expected"),
    [
        (
            ROWS % 20 == 0,
            {},
            "Missing predictors exclude 10 of the 20 events (missing: 'lab' in 10)",
        ),
        (
            ROWS % 5 == 4,
            CLASSES,
            "Missing predictors exclude all 40 rows of class 'c' (missing: 'l",
        ),
        (ROWS % 10 == 0, {"imputer": "median"}, "Whether 'lab' is missing nearly reveals the"),
    ],
)
def test_class_gaps_of_named_predictors_come_first(is_missing, settings, expected):
    data, settings = (
        add_gaps(is_missing),
        {"outcome": "died", "predictors": ["age", "lab"]} | settings,
    )
    first_finding = str(run_study(data, **settings)).split("\n- ")[1]
    assert " ".join(first_finding.split()).startswith(expected)
    with pytest.warns(heldout.DataWarning, match=f"^{re.escape(expected)}"):
        fit = heldout.fit("logistic", data, **settings)
    assert fit.notes[settings["outcome"]][0].startswith(expected)


def test_error_starts_with_the_lost_events():
    data, expected = add_gaps(ROWS % 10 == 0), "^Missing predictors exclude all 20 events.*'lab'"
    with pytest.raises(heldout.DataError, match=expected):
        run_study(data, predictors="lab")
    with pytest.raises(heldout.DataError, match=expected):
        heldout.fit("logistic", data, outcome="died", predictors="lab")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["fox", "coyote", "bobcat"], "For several classes, pass outcome_kind='multiclass'"),
        (["Yes", "No", "Unsure"], "If some values are errors.*set them to None"),
        (["dead", "alive"] * 50 + ["alvie"], "If some values are errors"),
    ],
)
def test_outcome_of_three_labels_gets_the_likelier_remedy_first(labels, expected):
    with pytest.raises(heldout.DataError, match=rf"rows?\)\. {expected}"):
        run_study(DATA.assign(died=np.resize(labels, ROW_COUNT)))


def test_second_table_and_several_outcomes():
    result = run_study(DATA[:100], DATA[100:].drop(columns="site"))
    assert result.study["left_out"]["site"] == "absent from `test`"
    results = run_study(outcome=["age", "days"], learners="linear")
    assert results["age"].study["predictors"] == ["sex", "site", "died"]


@pytest.mark.parametrize("learner", ["logistic", {"name": "logistic", "formula": "age"}])
def test_repeated_identifier_needs_a_role(learner):
    data = DATA.assign(patient_id=ROWS // 2)
    with pytest.raises(heldout.DataError, match="Pass id='patient_id' if it identifies people"):
        run_study(data, learners=learner)
    with pytest.raises(heldout.DataError, match="Pass id='patient_id' if it identifies people"):
        heldout.fit(learner, data, outcome="died")
    tested = run_study(data, learners=learner, id="patient_id").predictions["row"]
    assert (data["patient_id"][tested].value_counts() == 2).all()
    assert run_study(data, learners=learner, exclude="patient_id").failures.empty


def test_fit_and_crossfit_name_what_they_leave_out():
    data = DATA.assign(patient_id=ROWS // 2)
    with pytest.warns(heldout.DataWarning, match=r"'patient_id' \(an identifier\)"):
        fit = heldout.fit("logistic", DATA, outcome="died", exclude=["days", "site"])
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
        ({"crp": ["<5", *DISTINCT[1:]]}, {"predictors": "crp"}, "mostly numbers"),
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


def test_numeric_column_with_many_text_cells_is_unreadable():
    height = [f"about {row} cm" if row < 30 else str(150 + row % 40) for row in ROWS]
    left_out = run_study(DATA.assign(height=height)).study["left_out"]
    assert left_out["height"].startswith("numbers mixed with text")
