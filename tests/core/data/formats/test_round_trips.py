import csv

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import heldout
from heldout.data.features import read_column
from heldout.data.table import get_column, read_table

WRITERS = {
    "csv": pd.DataFrame.to_csv,
    "parquet": pd.DataFrame.to_parquet,
    "xlsx": pd.DataFrame.to_excel,
}
LABELS = ["north", "São Paulo", "東京", "a,b", "a;b", 'size "L"', "two\nlines", " padded ", "None"]
CELL_STRATEGIES = {
    "count": st.none() | st.integers(-(10**12), 10**12),
    # openpyxl writes 16 significant digits, and an exact float64 round trip needs 17.
    "measurement": st.none() | st.floats(-1e30, 1e30).map(lambda value: float(f"{value:.15g}")),
    "flag": st.booleans(),
    "site": st.none() | st.sampled_from(LABELS),
}


@st.composite
def generate_frame(draw):
    rows = st.fixed_dictionaries({"y": st.integers(0, 1), **CELL_STRATEGIES})
    frame = pd.DataFrame(draw(st.lists(rows, min_size=1, max_size=12)))
    return frame[draw(st.permutations(list(frame.columns)))]


@pytest.mark.parametrize("suffix", WRITERS)
@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(frame=generate_frame())
def test_file_round_trip_preserves_encoded_values(tmp_path_factory, suffix, frame):
    path = tmp_path_factory.mktemp("round_trip") / f"data.{suffix}"
    WRITERS[suffix](frame, path, index=False)
    table = read_table(path, "y")
    assert table.columns.tolist() == frame.columns.tolist()
    for name in frame.columns:
        actual_column, actual = read_column(get_column(table, name), categorical=False)
        expected_column, expected = read_column(frame[name], categorical=False)
        assert actual_column == expected_column
        np.testing.assert_array_equal(actual, expected)


# Short decimals and integers below 10,000 include the cells that either decimal mark can read.
NUMBER_STRATEGY = st.integers(-9999, 9999) | st.integers(0, 99_999).map(lambda value: value / 1000)
UNUSED_CELLS = ["1,2", "1.250", "950", '"', "NA", "y", "a;b c", "---", "", "7"]
BINARY_WRITERS = {
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
}


@st.composite
def generate_padded_frame(draw):
    """Generate the used columns y, x and site, shuffled among up to three unused columns."""
    cells = {"y": st.integers(0, 1), "x": NUMBER_STRATEGY, "site": st.sampled_from(LABELS[:6])}
    cells |= {f"u{i}": st.sampled_from(UNUSED_CELLS) for i in range(draw(st.integers(0, 3)))}
    frame = pd.DataFrame(draw(st.lists(st.fixed_dictionaries(cells), min_size=2, max_size=15)))
    return frame[draw(st.permutations(list(frame.columns)))]


def assert_same_values(source, frame):
    table = read_table(source, "y")
    for name in ("y", "x", "site"):
        actual_column, actual = read_column(get_column(table, name), categorical=False)
        expected_column, expected = read_column(frame[name], categorical=False)
        assert actual_column == expected_column
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("suffix", BINARY_WRITERS)
@settings(derandomize=True, database=None, deadline=None, max_examples=10)
@given(frame=generate_padded_frame())
def test_binary_format_ignores_unused_columns(tmp_path_factory, suffix, frame):
    path = str(tmp_path_factory.mktemp("round_trip") / f"data.{suffix}")
    BINARY_WRITERS[suffix](frame, path)
    assert_same_values(path, frame)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    frame=generate_padded_frame(),
    dialect=st.fixed_dictionaries(
        {
            "sep": st.sampled_from(",;\t| "),
            "decimal": st.sampled_from(".,"),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            "float_format": st.sampled_from([None, "%.3f", "%g"]),
            "lineterminator": st.sampled_from(["\n", "\r\n"]),
            "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
            "index": st.booleans(),
        }
    ),
)
def test_text_dialect_gives_frame_values_or_names_decimal(tmp_path_factory, frame, dialect):
    path = tmp_path_factory.mktemp("round_trip") / "data.csv"
    frame.to_csv(path, **dialect)
    try:
        assert_same_values(path, frame)
    except heldout.DataError as error:
        if "`decimal`" not in str(error):
            raise
        assert_same_values(heldout.File(path, decimal=dialect["decimal"]), frame)
