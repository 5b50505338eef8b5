import numpy as np
import pytest

import heldout
from heldout_plugins.learners.formulas.knots import choose_knots


@pytest.mark.parametrize(
    ("x", "knot_count", "expected"),
    [
        (np.r_[[0] * 100, 1:202], 3, [1, 101.5, 181.1]),
        (np.r_[1:202, [300] * 100], 5, [10.95, 70.65, 130.35, 190.05, 201]),
        (np.r_[[0] * 100, 1:202, [300] * 100], 4, [1, 101, 190.1, 201]),
        (np.r_[[0] * 100, 1:202, [50] * 100], 4, [0, 41, 61, 181]),
        (np.r_[[0] * 20, 1:42], 4, [1, 3.95, 21.5, 37]),
        (np.r_[1:101, [101] * 700, 102:202], 5, [45.95, 101, 156.05]),
        (np.r_[1:12], 4, [4.5, 5, 7, 7.5]),
        (np.r_[1:8].repeat(50), 5, [2, 3, 4, 5, 6]),
    ],
)
def test_knots_match_hmisc(x, knot_count, expected):
    np.testing.assert_allclose(choose_knots(x, knot_count), expected)


def test_knots_of_top_coded_ages_match_hmisc():
    ages = heldout.datasets.nhanes().age_yr.dropna().to_numpy()
    assert choose_knots(ages, 4).tolist() == [23, 50, 74, 79]


@pytest.mark.parametrize("knot_count", [3, 4, 5])
def test_few_distinct_values_give_no_more_knots_than_values(knot_count):
    assert len(choose_knots(np.r_[1:5].repeat(50), knot_count)) == min(knot_count, 4)
