import csv

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import heldout
from heldout import File
from heldout.analyses.effects.exposure import Exposure
from heldout.api.study_file import read_study
from heldout.cli.file_options import _parse_missing
from heldout.data.class_labels import read_numbers
from heldout.data.cohort import read_cohort
from heldout.data.roles import Roles
from heldout.data.table import get_column, read_table
from heldout.outcomes import detect_outcome
from tests.support import run_study, simulate_cohort

DATA = simulate_cohort(40).round(2)
SCORES = DATA[["site", "sbp", "age"]]
SCORES_TEXT = SCORES.to_csv(index=False)
TOTALS = f"{DATA.sbp.sum():.2f},{DATA.age.sum():.2f}\n"
MEANS = f"{DATA.sbp.mean():.2f},{DATA.age.mean():.2f}\n"


@pytest.fixture
def write_text(tmp_path):
    def write(text, **options):
        (tmp_path / "data.csv").write_text(text, encoding="utf-8")
        return File(tmp_path / "data.csv", **options)

    return write


@pytest.fixture(params=["sav", "dta"])
def write_labelled(request, tmp_path):
    def write(frame, **labels):
        path = tmp_path / f"data.{request.param}"
        getattr(pyreadstat, f"write_{request.param}")(
            frame, str(path), variable_value_labels=labels
        )
        return path

    return write


def load_cohort(source, outcome="y", **roles):
    frame, roles = read_table(source, outcome), Roles(outcome=outcome, **roles)
    return read_cohort(frame, roles, detect_outcome(frame, roles))


def load_numbers(source, name="x"):
    return read_numbers(get_column(read_table(source, name), name))


def count_flow(cohort):
    return {row.stage: row.rows for row in cohort.flow}


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x\n-99.00\n-9.9e1\n5", {"missing": [-99]}, [np.nan, np.nan, 5]),
        ("x;y\n-99,00;1\n5,5;0", {"missing": ["-99"]}, [np.nan, 5.5]),
        ("x\n99999.99\n100000", {"missing": [99999.99]}, [np.nan, 100000]),
        ("x,z\n99,99\n9,1", {"missing": {"Z": 99, "*": [9]}}, [99, np.nan]),
        ('x\tz\n1.125\t"1,2"\n2.250\t3', {}, [1.125, 2.25]),
        ("x;z\n1.250;1\n950;2", {"decimal": ","}, [1250, 950]),
        ("x;z\n1,250;0.5\n2,500;1.5", {}, [1.25, 2.5]),
        ('"z" "x"\n"a b" 1.5\n"c,d" NA', {}, [1.5, np.nan]),
        ("z,x\n7,1.5,\n8,2.5,", {}, [1.5, 2.5]),
        ("x,z\n1,2\n3,4\nSource: registry", {"last_row": 3}, [1, 3]),
    ],
)
def test_numeric_column_is_read_exactly(write_text, text, options, expected):
    np.testing.assert_array_equal(load_numbers(write_text(text, **options)), expected)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x;z\n1.250;0,5\n950;2", {}, "`decimal`"),
        ("x\tz\n1.250\t1\n950\t2", {}, "`decimal`"),
        ("x;z\n1.5;1\n2,5;2", {"decimal": ","}, "`decimal`"),
        ("z,x\n1,0,35\n2,0,55", {}, "more cells"),
        ("z\tx\n1\t7\t1.5\n2\t8\t2.5", {}, "row.names = FALSE"),
        ("x z w\n1 2 3\n4 5 6\n7   9", {}, "fewer cells"),
        ("x,z\n1,2", {"missing": {"w": [9]}}, "no column 'w'"),
    ],
)
def test_ambiguous_text_is_rejected(write_text, text, options, message):
    with pytest.raises(heldout.DataError, match=message):
        load_numbers(write_text(text, **options))


def test_missing_by_column_is_counted_in_flow(write_text, tmp_path):
    data = DATA.assign(age=DATA.age.mask(DATA.index < 3, 99), sbp=DATA.sbp.mask(DATA.index < 5, 99))
    path = write_text(data.to_csv(index=False)).path
    (tmp_path / "study.toml").write_text(
        'data = { path = "data.csv", missing = { sbp = [99] } }\n'
        'outcome = "y"\npredictors = ["age"]\nlearners = ["logistic"]'
    )
    from_flags = File(path, missing=_parse_missing(["NA,sbp=99"]))
    for file in (read_study(tmp_path / "study.toml")[1], from_flags):
        flow = count_flow(load_cohort(file, predictors=["age", "sbp"]))
        assert (flow["missing in sbp"], flow["analysed"]) == (5, 35)
        assert "missing in age" not in flow


def test_numeric_marker_does_not_turn_na_into_a_label(write_text):
    file = write_text(DATA.replace({"site": {"a": "NA"}}).to_csv(index=False), missing=[-99])
    with pytest.raises(heldout.DataError, match="may be a label"):
        load_cohort(file, predictors="site")


def test_code_and_label_both_name_a_value(write_labelled):
    data = DATA.assign(
        y=2 - DATA.y, exposed=DATA.exposed + 1, age=DATA.age.mask(DATA.index < 2, -9)
    )
    path = write_labelled(data, y={1: "died", 2: "alive"}, exposed={2: "drug"}, age={-9: "refused"})
    for missing, event, exposed in ((-9, 1, 2), ("-9", "1", "2"), ("refused", "Died", "drug")):
        file = File(path, missing=[missing])
        sample = load_cohort(file, predictors=["exposed", "age"], event=event).sample
        assert sample.y.tolist() == DATA.y[2:].tolist()
        is_exposed = Exposure.from_sample(sample, "exposed", exposed, None).get_levels(sample.x)
        assert is_exposed.tolist() == DATA.exposed[2:].tolist()


def test_labels_preserve_values_order_and_groups(write_labelled):
    data = DATA.assign(visits=range(40), grade=np.arange(40) % 4)
    grades = {0: "low", 1: "high", 2: "other", 3: "other"}
    path = write_labelled(data, visits={0: "none"}, grade=grades)
    cohort = load_cohort(path, predictors=["visits", "grade"])
    x = cohort.sample.x
    assert [c.levels for c in x.columns] == [None, ("low", "high", "other (2)", "other (3)")]
    np.testing.assert_array_equal(x.values, data[["visits", "grade"]])
    np.testing.assert_array_equal(cohort.schema.encode_features(data).values, x.values)


def test_labelled_file_is_reported_with_its_labels(write_labelled):
    labels = {"y": {0: "alive", 1: "dead"}, "exposed": {0: "placebo", 1: "drug"}}
    result = run_study(write_labelled(DATA, **labels), by="exposed")
    pd.testing.assert_frame_equal(result.metrics, run_study(DATA).metrics)
    assert result.subgroups["group"].unique().tolist() == ["placebo", "drug"]
    assert "The event is y = dead." in repr(result)


def test_count_outcome_with_one_label_is_continuous(write_labelled):
    sample = load_cohort(write_labelled(DATA.assign(y=range(40)), y={0: "none"})).sample
    assert (sample.kind, sample.y.tolist()) == ("continuous", list(range(40)))


def test_number_among_labels_is_not_rewritten(write_text):
    cohort = load_cohort(write_text("y;x\n0;1,2\n1;none\n0;all\n1;all"), predictors="x")
    assert cohort.sample.x.columns[0].levels == ("1,2", "all", "none")


def test_event_is_required_when_code_and_label_disagree(write_labelled):
    with pytest.raises(heldout.DataError, match="`event`"):
        load_cohort(write_labelled(DATA, y={0: "yes", 1: "no"}))


@pytest.mark.parametrize("suffix", ["dta", "parquet"])
def test_single_precision_is_read_as_its_decimal(tmp_path, suffix):
    frame, path = pd.DataFrame({"x": np.float32([0.35, 0.1, np.nan])}), tmp_path / f"a.{suffix}"
    (frame.to_stata if suffix == "dta" else frame.to_parquet)(path)
    np.testing.assert_array_equal(load_numbers(File(path, missing=[0.1])), [0.35, np.nan, np.nan])


def test_transport_file_with_two_data_sets_is_rejected(tmp_path):
    pyreadstat.write_xport(DATA, str(path := tmp_path / "a.xpt"))
    path.write_bytes(path.read_bytes() + path.read_bytes()[240:])
    with pytest.raises(heldout.DataError, match="2 data sets"):
        load_cohort(path)


def test_stray_quotes_do_not_merge_rows(write_text):
    data = DATA.assign(notes=np.where(DATA.index.isin([5, 30]), '"', "ok"))
    text = data.to_csv(index=False, quoting=csv.QUOTE_NONE, quotechar="'")
    with pytest.raises(heldout.DataError, match=r"row 7 .*`quote`"):
        load_cohort(write_text(text))
    assert len(load_cohort(write_text(text, quote="")).rows) == 40


@pytest.mark.parametrize(
    "footer",
    [
        f"Total (n=40),{TOTALS}Mean,{MEANS}",
        f"Summe,{TOTALS}",
        f",{TOTALS}",
        f",{MEANS}",
        "Average:,9000,1\n",
        f"Subtotal,{TOTALS}" + "a,120,50\n" * 20,
        "Source: registry\nExported by,A. Smith\n",
        "-----\n",
    ],
    ids=range(8),
)
def test_summary_or_note_requires_last_row(write_text, footer):
    with pytest.raises(heldout.DataError, match=r"Row 42 .*`last_row`"):
        load_cohort(write_text(SCORES_TEXT + footer), "sbp")
    flow = count_flow(load_cohort(write_text(SCORES_TEXT + footer, last_row=41), "sbp"))
    assert (flow["read"], flow["skipped after last_row"]) == (40, footer.count("\n"))


def test_data_row_with_a_summary_word_can_be_kept(write_text):
    row = "Average,131.5,44\n"
    assert len(load_cohort(write_text(SCORES_TEXT + row, last_row=42), "sbp").rows) == 41
    assert len(load_cohort(write_text(SCORES_TEXT + row * 2), "sbp").rows) == 42


def test_workbook_notes_require_last_row(tmp_path):
    notes = pd.DataFrame({"y": [None, "Source: registry"]})
    pd.concat([DATA, notes]).to_excel(path := tmp_path / "a.xlsx", index=False)
    with pytest.raises(heldout.DataError, match=r"Row 43 .*`last_row`"):
        load_cohort(path)
    assert load_cohort(File(path, last_row=41)).sample.y.tolist() == DATA.y.tolist()


def test_decimal_comma_leaves_numeric_workbook_cells_unchanged(tmp_path):
    pd.DataFrame({"x": [1.125, "2,5"]}).to_excel(path := tmp_path / "a.xlsx", index=False)
    assert load_numbers(File(path, decimal=",")).tolist() == [1.125, 2.5]


def test_outcome_name_among_its_labels_is_not_the_header(write_text):
    text = DATA.assign(died=DATA.y.map({0: "alive", 1: "died"})).to_csv()
    assert load_cohort(write_text(text), "died", event="died").sample.y.tolist() == DATA.y.tolist()


def test_parquet_directory_keeps_large_ids_distinct(tmp_path):
    ids = pd.array([None, *range(2**60, 2**60 + 19)] * 2, "Int64")
    data = DATA.assign(person=ids, y=DATA.y.mask(ids.isna()))
    data.to_parquet(tmp_path / "cohort", partition_cols=["exposed"])
    file = File(tmp_path / "cohort", missing=[-9])
    sample = load_cohort(file, predictors="exposed", id="person").sample
    assert (len(sample), sample.units.max() + 1, sample.x.columns[0].levels) == (38, 19, None)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "sav"])
def test_date_predictor_is_rejected(tmp_path, suffix):
    data = DATA.assign(day=pd.date_range("2020-01-01", periods=4).repeat(10).date)
    writers = {"csv": data.to_csv, "xlsx": data.to_excel, "parquet": data.to_parquet}
    path = str(tmp_path / f"a.{suffix}")
    writers.get(suffix, lambda path: pyreadstat.write_sav(data, path))(path)
    with pytest.raises(heldout.DataError, match="holds dates"):
        load_cohort(path, predictors="day")


def test_unsupported_format_is_named(tmp_path):
    (tmp_path / "a.rds").write_bytes(b"\x1f\x8b\0")
    with pytest.raises(heldout.DataError, match="R data format"):
        load_cohort(tmp_path / "a.rds")
