import gzip

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import heldout
from heldout import File
from tests.support import run_study, simulate_cohort

DATA = simulate_cohort(120).round(3).replace({"site": {"a": "Zürich", "b": "São Paulo"}})
DATA = DATA.assign(age=DATA.age.mask(DATA.index == 4), p=DATA.p * 4000)
CSV_TEXT = DATA.to_csv(index=False)
SEMICOLON_TEXT = DATA.to_csv(index=False, sep=";", decimal=",")


def assert_matches_frame(source):
    settings = {"predictors": ["exposed", "age", "site", "p"], "by": "site", "metrics": "brier"}
    actual, expected = run_study(source, **settings), run_study(DATA, **settings)
    for name in ("subgroups", "predictions"):
        pd.testing.assert_frame_equal(actual.tables[name], expected.tables[name])
    flow = actual.flow[~actual.flow.stage.str.startswith("skipped")].reset_index(drop=True)
    pd.testing.assert_frame_equal(flow, expected.flow)
    assert actual.provenance == expected.provenance


def write_file(tmp_path, content, name="data.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


TEXT_VARIANTS = {
    "tabs": DATA.to_csv(index=False, sep="\t"),
    "semicolons and decimal commas": SEMICOLON_TEXT,
    "thousands": DATA.assign(p=DATA.p.map("{:,.3f}".format)).to_csv(index=False),
    "byte-order mark": CSV_TEXT.encode("utf-8-sig"),
    "Windows": SEMICOLON_TEXT.replace("\n", "\r\n").encode("cp1252"),
    "UTF-16": CSV_TEXT.encode("utf-16"),
    "padded": CSV_TEXT.replace(",", " , "),
    "blank rows": "\n" + CSV_TEXT.replace("\n", "\n,,,,,\n\n", 3) + "\n \n",
    "title": "Study of y, exported today\ny\n\n" + CSV_TEXT,
    "separator line": "sep=;\n" + SEMICOLON_TEXT,
    "trailing separator": CSV_TEXT.replace("\n", ",\n"),
    "other spaces and accents": CSV_TEXT.replace("o P", "o\u00a0P", 3).replace("ü", "u\u0308", 3),
    "row names": DATA.to_csv(),
    "NA among numbers": DATA.to_csv(index=False, na_rep="NA"),
    "upper-case header": DATA.rename(columns=str.upper).to_csv(index=False),
}


@pytest.mark.parametrize("name", TEXT_VARIANTS)
def test_delimited_text_variant_matches_frame(tmp_path, name):
    assert_matches_frame(write_file(tmp_path, TEXT_VARIANTS[name]))


@pytest.mark.parametrize("last_row", ["+,+++", "-,-"])
def test_last_row_of_plus_or_minus_signs_is_kept(tmp_path, last_row):
    path = write_file(tmp_path, "y,dipstick\n" + "+,+\n-,-\n-,+++\n+,-\n" * 20 + last_row)
    result = run_study(path, event="+", predictors=["dipstick"], metrics="brier")
    assert result.flow.rows[0] == 81


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.xlsx", lambda path: DATA.to_excel(path, index=False, startrow=2, startcol=1)),
        ("a.parquet", lambda path: DATA.to_parquet(path)),
        ("a.dta", lambda path: DATA.astype({"site": "category"}).to_stata(path, version=118)),
        ("a.sav", lambda path: pyreadstat.write_sav(DATA, str(path))),
        ("a.XPT", lambda path: pyreadstat.write_xport(DATA, str(path))),
        ("a.csv.gz", lambda path: path.write_bytes(gzip.compress(CSV_TEXT.encode()))),
    ],
)
def test_binary_format_matches_frame(tmp_path, name, write):
    write(tmp_path / name)
    assert_matches_frame(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (DATA.to_csv(index=False, decimal=","), "`decimal`", {"decimal": ","}),
        (DATA.to_csv(index=False, sep=":"), "`separator`", {"separator": ":"}),
        (
            DATA.to_csv(index=False, na_rep="unknown"),
            "'unknown'.*`missing`",
            {"missing": ["unknown"]},
        ),
        (CSV_TEXT.encode("utf-32"), "`encoding`", {"encoding": "utf-32"}),
    ],
    ids=range(4),
)
def test_ambiguous_file_error_names_the_required_option(tmp_path, content, message, options):
    path = write_file(tmp_path, content)
    with pytest.raises(heldout.DataError, match=message):
        assert_matches_frame(path)
    assert_matches_frame(File(path, **options))


def test_na_in_text_column_is_not_inferred_as_missing(tmp_path):
    def count_analysed_rows(labels, **options):
        text = DATA.assign(site=np.resize(labels, 120)).to_csv(index=False)
        return (
            run_study(File(write_file(tmp_path, text), **options))
            .flow.set_index("stage")
            .rows["analysed"]
        )

    assert count_analysed_rows(["None", "Mild", "Severe"]) == 119
    for marker in ("NA", "[Not Available]"):
        with pytest.raises(heldout.DataError, match=r"which may be a label.*`missing`"):
            count_analysed_rows([marker, "EU", "AS"])
        assert count_analysed_rows([marker, "EU", "AS"], missing=marker) == 79
    assert count_analysed_rows(["NA", "urban", "rural"], missing=[]) == 119


def test_missing_option_accepts_numbers(tmp_path):
    assert_matches_frame(
        File(write_file(tmp_path, DATA.fillna(-99).to_csv(index=False)), missing=[-99])
    )


def test_value_label_in_numeric_column_is_rejected(tmp_path):
    labels = {"age": {999: "refused"}}
    pyreadstat.write_sav(DATA.fillna(999), str(tmp_path / "a.sav"), variable_value_labels=labels)
    with pytest.raises(heldout.DataError, match=r"999 labelled 'refused'.*`missing`"):
        run_study(tmp_path / "a.sav")
    assert_matches_frame(File(tmp_path / "a.sav", missing=["refused"]))


@pytest.mark.parametrize("column", ["age", "site"])
@pytest.mark.parametrize(
    ("cell", "message"), [("#VALUE!", "'#VALUE!'.*`missing`"), ("=1+1", "without a stored value")]
)
def test_workbook_cell_without_a_value_is_rejected_if_used(tmp_path, column, cell, message):
    data = DATA.assign(unused=cell)
    data.to_excel(path := tmp_path / "a.xlsx")
    assert_matches_frame(path)
    data.assign(**{column: data[column].astype(object).mask(data.index == 7, cell)}).to_excel(path)
    with pytest.raises(heldout.DataError, match=f"'{column}'.*{message}"):
        run_study(path)


def test_utf8_in_stata_13_requires_encoding(tmp_path):
    data = DATA.assign(site=DATA.site.str.encode("utf-8").str.decode("latin-1"))
    data.assign(note="あ".encode().decode("latin-1")).to_stata(tmp_path / "a.dta", version=117)
    with pytest.raises(heldout.DataError, match="`encoding`"):
        run_study(tmp_path / "a.dta")
    assert_matches_frame(File(tmp_path / "a.dta", encoding="utf-8"))


def test_sheet_is_inferred_only_if_outcome_column_is_unique(tmp_path):
    def write_workbook(first):
        with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
            first.to_excel(writer, sheet_name="first")
            DATA.to_excel(writer, sheet_name="second")
        return tmp_path / "a.xlsx"

    assert_matches_frame(write_workbook(pd.DataFrame({"notes": ["hello"]})))
    with pytest.raises(heldout.DataError, match=r"`sheet`.*'first', 'second'"):
        run_study(write_workbook(DATA[:9]))
    assert_matches_frame(File(tmp_path / "a.xlsx", sheet="second"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "y,age\n", "no rows"),
        ("a.csv", CSV_TEXT + "1,50,5,c,9,1,120\n", "Row 122 .* more cells"),
        ("a.csv", CSV_TEXT.replace("sbp", "age"), "2 columns named 'age'"),
        ("a.csv", CSV_TEXT + "\ufeff" + CSV_TEXT, "Row 122 .* repeats the header"),
        ("a.xlsx", CSV_TEXT, "Cannot read"),
        ("a.dta", CSV_TEXT, "Cannot read"),
    ],
    ids=range(7),
)
def test_malformed_file_raises_data_error(tmp_path, name, content, message):
    with pytest.raises(heldout.DataError, match=message):
        run_study(write_file(tmp_path, content, name))


def test_codebook_sheet_is_not_taken_for_the_data(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        codebook = pd.DataFrame({"variable": DATA.columns, "meaning": "text"})
        codebook.to_excel(writer, sheet_name="Codebook", index=False)
        DATA.to_excel(writer, sheet_name="Data", index=False)
    assert_matches_frame(tmp_path / "a.xlsx")
