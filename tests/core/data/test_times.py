import numpy as np
import pandas as pd
import pytest

import heldout
from heldout.data.times import read_times

MONTHS = pd.Series(pd.date_range("2018-01-01", periods=30, freq="MS"))
DAYS = pd.Series(pd.date_range("2019-11-20", periods=90))


def count_days(dates):
    return dates.to_numpy("datetime64[D]").astype(float)


@pytest.mark.parametrize(
    "date_format", ["%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y %H:%M", "%d-%b-%Y", "%d%b%Y", "%B %d, %Y"]
)
def test_unambiguous_dates_become_days(date_format):
    times = read_times(DAYS.dt.strftime(date_format))
    np.testing.assert_array_equal(times.values, count_days(DAYS))


def test_typed_dates_durations_and_numbers_keep_their_gaps():
    for series in (DAYS, DAYS.dt.date, DAYS - pd.Timestamp(0), pd.Series(count_days(DAYS))):
        np.testing.assert_array_equal(read_times(series).values, count_days(DAYS))


@pytest.mark.parametrize(
    ("date_format", "dtype"),
    [
        ("%y-%m-%d", str),
        ("%d/%m/%Y", str),
        ("%d-%b-%y", str),
        ("%m.%Y", str),
        ("%m.%Y", float),
        ("%m.%y", str),
        ("%m/%y", str),
        ("%b-%y", str),
        ("%d%m%Y", int),
        ("%m%Y", int),
    ],
)
def test_ambiguous_dates_require_date_format(date_format, dtype):
    series = MONTHS.dt.strftime(date_format).astype(dtype)
    with pytest.raises(heldout.DataError, match="`date_format`"):
        read_times(series)
    np.testing.assert_array_equal(read_times(series, date_format).values, count_days(MONTHS))


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%Q"])
def test_mismatched_date_format_is_rejected(date_format):
    with pytest.raises(heldout.HeldoutError, match="`date_format`"):
        read_times(MONTHS.dt.strftime("%m.%Y"), date_format)
