from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import heldout
from heldout.data.table import read_table
from heldout.data.validation import check_training_sample
from tests.support import (
    PREDICTORS,
    QUICK_LEARNERS,
    make_sample,
    run_study,
    score_predictions,
    simulate_cohort,
)

PROBABILITIES = [0.9, 0.8, 0.2, 0.1]


@pytest.mark.parametrize("y", [["case", "case", "control", "control"], [2, 2, 1, 1]])
def test_nonstandard_binary_labels_require_event(y):
    with pytest.raises(heldout.DataError, match="`event`"):
        score_predictions(y, PROBABILITIES)
    assert score_predictions(y, PROBABILITIES, event=y[0]).estimate["auc"] == 1
    assert score_predictions(y, PROBABILITIES, event=str(y[-1]).upper()).estimate["auc"] == 0
    with pytest.raises(heldout.DataError, match="not one of them"):
        score_predictions(y, PROBABILITIES, event="died")


@pytest.mark.parametrize(
    "y",
    [
        [1, 1, 0, 0],
        [1.0, 1.0, 0.0, 0.0],
        ["1", "1.0", "0", "0.0"],
        [True, True, False, False],
        ["TRUE", "true", "False", "false"],
        ["Yes", "yes ", "No", "NO"],
        pd.Categorical(["yes", "yes", "no", "no"], ["yes", "no", "maybe"]),
    ],
)
def test_standard_binary_labels_do_not_require_event(y):
    assert score_predictions(y, PROBABILITIES).estimate["auc"] == 1


def test_repr_names_the_event_label():
    frame = pd.DataFrame({"y": ["Yes", "Yes", "No", "No"], "p": PROBABILITIES})
    assert "The event is y = Yes." in repr(heldout.evaluate(frame, outcome="y", predictions="p"))


@pytest.mark.parametrize(
    ("y", "counts"),
    [(["Yes", "yes ", "No", "Maybe"], r"'Yes' \(2 rows\)"), ([0, 1, 1, 9], r"9 \(1 row\)")],
)
def test_third_label_error_reports_counts(y, counts):
    with pytest.raises(heldout.DataError, match=counts):
        score_predictions(y, PROBABILITIES)


def test_outcome_kind_accepts_few_integers_as_continuous():
    assert (
        score_predictions([0, 1, 1, 9], [1, 1, 1, 1], outcome_kind="continuous").estimate["mae"]
        == 2.25
    )


@pytest.mark.parametrize(
    ("p", "value_range"), [([90, 80, 20, 10], "10 to 90"), ([2, 1, 0, -2], "-2 to 2")]
)
def test_percentages_and_logits_are_rejected(p, value_range):
    with pytest.raises(heldout.DataError, match=f"'p' ranges from {value_range}"):
        score_predictions([1, 1, 0, 0], p)


def test_incomplete_rows_are_excluded_and_counted_once():
    data = simulate_cohort()
    data.loc[:4, "y"] = np.nan
    data.loc[3:9, "age"] = np.nan
    data.loc[10, "site"] = " "
    result = run_study(data, learners=["logistic", "tree"], splitter="kfold")
    flow = result.flow.set_index("stage")
    assert flow.rows[["read", "missing outcome", "missing predictor"]].tolist() == [400, 5, 6]
    assert flow.rows[["missing in y", "missing in age", "missing in site"]].tolist() == [5, 7, 1]
    assert flow.loc["analysed", ["rows", "events"]].tolist() == [389, data.y[11:].sum()]
    for _, predictions in result.predictions.groupby("learner"):
        assert predictions.row.tolist() == list(range(11, 400))
        assert predictions.observed.tolist() == data.y[11:].tolist()


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype(object),
        lambda d: d.astype(str),
        lambda d: d.astype({"exposed": bool, "y": bool}),
        lambda d: d.assign(site=pd.Categorical(d.site, ["c", "unused", "a", "b"])),
        lambda d: d.assign(site=" " + d.site),
        lambda d: d.set_axis([7] * len(d)),
        lambda d: d[d.columns[::-1]],
        lambda d: d.set_index(["site", "age"]),
        lambda d: d.astype({"y": "Sparse[int]", "exposed": "uint8", "site": "string[python]"}),
        lambda d: d.assign(age=d.age.map(lambda age: Decimal(repr(age)))),
        lambda d: d.rename(columns=str.upper),
        pa.Table.from_pandas,
        pl.from_pandas,
    ],
)
def test_results_are_invariant_to_dtype_index_and_level_order(convert):
    settings = {"learners": ["logistic", *QUICK_LEARNERS], "exposure": "exposed", "by": "site"}
    actual, expected = (
        run_study(convert(simulate_cohort()), **settings),
        run_study(simulate_cohort(), **settings),
    )
    for table in ("metrics", "subgroups", "effects"):
        pd.testing.assert_frame_equal(actual.tables[table], expected.tables[table])


@pytest.mark.parametrize(
    ("build_column", "message"),
    [
        (lambda d: d.age.astype(object).mask(d.index == 3, "n.d."), r"mostly numbers.*'n.d.'"),
        (lambda d: d.age.round(1).astype(str).str.replace(".", ","), "commas"),
        (lambda d: (d.index % 9).astype(str) + "%", "symbols"),
        (lambda d: d.age.mask(d.index == 3, np.inf), "infinite in 1 row"),
        (lambda d: d.site.mask(d.index == 3, "A"), "'A' and 'a', which differ only"),
        (lambda d: d.site.mask(d.index == 3, "a."), "'a' and 'a.', which differ only"),
        (lambda d: d.site.mask(d.index == 3, "\uff41"), "which differ only"),
        (lambda d: pd.Timestamp("2020-01-01"), "dates"),
        (lambda d: [[1, 2]] * len(d), "nested values"),
        (lambda d: np.nan, "Every cell is empty in 'extra'"),
        (lambda d: d.y, "'extra' is a copy of the outcome"),
        (lambda d: 2 - d.y, "'extra' is a copy of the outcome"),
        (lambda d: d.y.map({0: "well", 1: "ill"}), "'extra' is a copy of the outcome"),
        (lambda d: "id" + d.index.astype(str), "'extra' has 400 levels.*identifier"),
    ],
)
def test_invalid_predictor_error_names_the_cause(build_column, message):
    with pytest.raises(heldout.DataError, match=message):
        run_study(simulate_cohort().assign(extra=build_column), predictors=[*PREDICTORS, "extra"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"predictors": ["age", "y"]}, "outcome 'y' cannot also be a predictor"),
        ({"predictors": ["agee"]}, "no column 'agee'. Did you mean 'age'"),
        ({"by": "age", "splitter": "kfold"}, "subgroups; the limit"),
        ({"splitter": {"name": "kfold", "folds": 1001}}, "'folds' must be <= 1000"),
        ({"splitter": {"name": "kfold", "folds": 100, "repeats": 100}}, "limits are 2,000 folds"),
        ({"predictors": ["age", "Y"]}, "outcome 'y' cannot also be a predictor"),
        ({"id": "AGE"}, "identifier 'age' cannot also be a predictor"),
        ({"threshold": 10}, "between 0 and 1"),
        ({"seed": -1}, "`seed`"),
        ({"n_jobs": 0}, "`n_jobs`"),
        ({"adjust": ["age"]}, "needs an `exposure`"),
        ({"outcome": "sbp"}, "'logistic' is for a binary or multiclass or ordinal outcome"),
        ({"resampler": {"name": "bootstrap", "replicates": 10**9}}, "from 2 to 100,000"),
        ({"resampler": "stratified_bootstrap", "strata": "site"}, "cannot respect clusters"),
    ],
)
def test_invalid_setting_error_names_the_cause(settings, message):
    with pytest.raises(heldout.HeldoutError, match=message):
        run_study(**settings)


def test_categorical_matches_column_in_any_case():
    data = simulate_cohort().assign(site=np.arange(400) % 3)
    actual, expected = (run_study(data, categorical=name) for name in ("Site", "site"))
    pd.testing.assert_frame_equal(actual.metrics, expected.metrics)
    assert not actual.metrics.equals(run_study(data).metrics)


def test_outcome_in_another_case_is_not_a_prediction():
    with pytest.raises(heldout.SettingsError, match="cannot also be a prediction"):
        heldout.evaluate(simulate_cohort(), outcome="y", predictions="Y")


def test_exposure_and_by_match_columns_in_any_case():
    actual = run_study(exposure="Exposed", by=["SITE", "EXPOSED"], metrics="brier")
    expected = run_study(exposure="exposed", by="site", metrics="brier")
    for table in ("subgroups", "effects"):
        pd.testing.assert_series_equal(
            actual.tables[table].estimate, expected.tables[table].estimate
        )


@pytest.mark.parametrize(
    "labels", [["01", "02", "3A"], ["0", "1", "2+"], ["INF", "ANT", "LAT"], ["1E5", "TRUE", "x"]]
)
def test_text_codes_keep_their_values(labels):
    data = simulate_cohort(30).assign(site=labels * 10)
    features = make_sample(data, categorical="site").x
    assert features.frame().site.tolist() == labels * 10
    np.testing.assert_array_equal(features.columns[2].encode(data.site[:2]), features.values[:2, 2])


def test_arrow_int64_ids_with_null_stay_distinct():
    ids = [None, *range(2**60, 2**60 + 199)] * 2
    data = simulate_cohort()
    table = pa.Table.from_pandas(data.assign(y=data.y.mask(data.index % 200 == 0)))
    frame = read_table(table.append_column("person", pa.array(ids)), "y")
    assert make_sample(frame, id="person").units.max() + 1 == 199


def test_oversized_indicator_matrix_is_rejected():
    index = np.arange(399_000)
    data = pd.DataFrame({"y": index % 7 == 0, "site": index % 5_000})
    with pytest.raises(heldout.DataError, match=r"limit is 200,000,000 cells.*'site'"):
        check_training_sample(make_sample(data, predictors="site", categorical="site"))


def test_nhanes_has_expected_counts_and_ranges():
    data = heldout.datasets.nhanes()
    assert (len(data.dropna()), data.dropna().cvd_indicator.sum()) == (4477, 386)
    assert data.educ_lvl.nunique() == 5
    assert data.inc_to_pov_ratio.min() == 0
