"""Property tests of CSV serialization and of `Result.save` and `load`."""

import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from hypothesis import example, given, settings
from hypothesis import strategies as st

import heldout
from heldout.results.storage.csv_tables import describe_table, read_csv_table, write_csv_table
from tests.support import assert_same_tables, simulate_cohort

DETERMINISTIC = settings(derandomize=True, database=None, deadline=None)
LABELS = st.one_of(
    st.text(),
    st.text("=+-@'\",\\ \t\r\n\ufeff1.e", max_size=4),
    st.sampled_from(["", "NA", "nan", "null", "-1", "007", "True"]),
)
ELEMENTS_BY_DTYPE = {
    "float64": st.floats() | st.sampled_from([np.nan, np.inf, -np.inf]),
    "int64": st.integers(-(2**63), 2**63 - 1),
    "str": LABELS | st.none(),
}


@st.composite
def generate_parts(draw):
    """Generate tables with common dtypes, keyed by learner label."""
    dtypes = st.sampled_from([*ELEMENTS_BY_DTYPE, "category"])
    names = LABELS.filter(lambda name: name != "learner")
    schema = draw(st.dictionaries(names, dtypes, min_size=1, max_size=4))

    def draw_column(dtype, row_count):
        if dtype == "category":
            categories = draw(st.lists(LABELS, min_size=1, max_size=4, unique=True))
            elements, dtype = st.sampled_from([*categories, None]), pd.CategoricalDtype(categories)
        else:
            elements = ELEMENTS_BY_DTYPE[dtype]
        return pd.Series([draw(elements) for _ in range(row_count)], dtype=dtype)

    row_counts = draw(st.dictionaries(LABELS, st.integers(0, 5), min_size=1, max_size=3))
    return {
        key: pd.DataFrame({name: draw_column(dtype, row_count) for name, dtype in schema.items()})
        for key, row_count in row_counts.items()
    }


@settings(DETERMINISTIC, max_examples=100)
@given(parts=generate_parts(), by_learner=st.booleans())
@example(parts={"": pd.DataFrame({"estimate": [np.nan, 1.0, np.nan]})}, by_learner=False)
def test_csv_round_trip_preserves_tables(parts, by_learner):
    descriptions = json.dumps({key: describe_table(table) for key, table in parts.items()})
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        write_csv_table(path, parts, by_learner)
        actual = read_csv_table(path, json.loads(descriptions), by_learner)
    assert list(actual) == list(parts)
    for key, expected in parts.items():
        pd.testing.assert_frame_equal(actual[key], expected, check_exact=True)


@settings(DETERMINISTIC, max_examples=6)
@given(labels=st.lists(LABELS.filter(str.strip), min_size=4, max_size=4, unique=True))
def test_save_and_load_preserve_generated_labels(labels):
    data = simulate_cohort(40).assign(site=labels[:2] * 20, q=lambda d: d.p**2)
    predictions = dict(zip(labels[2:], ["p", "q"], strict=True))
    expected = heldout.evaluate(
        data, outcome="y", predictions=predictions, by="site", metrics="brier", resampler=None
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.object(
            heldout.Result,
            "_write_report",
            lambda self, path: (path / "report.html").write_text("page"),
        ),
    ):
        expected.save(directory)
        actual = heldout.load(directory)
    assert list(actual.reports) == labels[2:]
    assert actual.study == expected.study
    assert_same_tables(actual, expected)
