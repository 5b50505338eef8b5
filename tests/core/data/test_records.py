"""Dicts and lists of dicts as tables."""

import pandas as pd
import pytest

import heldout

DATA = heldout.datasets.nhanes()[:500]
FIT = heldout.fit("logistic", DATA, outcome="cvd_indicator", predictors=["age_yr", "gender"])
PEOPLE = pd.DataFrame({"age_yr": [50, None, 70, 60], "gender": ["F", "M", "M", "?"]})


@pytest.mark.parametrize("orientation", ["list", "records"])
def test_rows_are_predicted_as_a_frame_is(orientation):
    actual = FIT.predict_table(PEOPLE.to_dict(orientation), interval=0.95)
    pd.testing.assert_frame_equal(actual, FIT.predict_table(PEOPLE, interval=0.95))


def test_one_person():
    expected = FIT.predict(PEOPLE[:1]).mean
    assert FIT.predict({"age_yr": 50, "gender": "F"}).mean == expected
    assert FIT.predict({"age_yr": [50, 60], "gender": "F"}).mean[0] == pytest.approx(expected[0])
    assert FIT.predict_table({"age_yr": None, "gender": "F"})["note"][0] == "age_yr is missing"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"age_yr": [50, 60], "gender": ["F"]}, "'age_yr' has 2, 'gender' has 1"),
        ({"age": 50, "gender": "F"}, "no column 'age_yr'"),
        ([[50, "F"]], "item 0 is of type list"),
        ([], "no rows"),
    ],
)
def test_errors(data, message):
    with pytest.raises(heldout.DataError, match=message):
        FIT.predict_table(data)
