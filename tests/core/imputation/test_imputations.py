import numpy as np
import pytest

from heldout.data.features import Column, Features
from heldout.imputation.imputations import Imputations

X = Features((Column("a"), Column("b")), np.array([[np.nan, np.nan], [1, 2], [3, np.nan]]))
IMPUTATIONS = Imputations(X, np.array([[10.0, 11, 12], [20, 21, 22]]))


def test_complete_fills_a_copy():
    assert len(IMPUTATIONS) == 2
    assert IMPUTATIONS.complete(1).values.tolist() == [[20, 21], [1, 2], [3, 22]]
    assert IMPUTATIONS.get_column(1).tolist() == [[11, 12], [21, 22]]
    assert np.isnan(X.values).sum() == 3


@pytest.mark.parametrize(
    "rows", [np.array([2, 0, 2, 1]), np.array([False, True, True]), slice(1, 2), slice(0)]
)
def test_take_commutes_with_complete(rows):
    expected = IMPUTATIONS.complete(1).values[rows]
    np.testing.assert_array_equal(IMPUTATIONS.take(rows).complete(1).values, expected)


def test_concatenate_joins_rows():
    joined = Imputations.concatenate([IMPUTATIONS.take(np.array([row])) for row in (2, 1, 0)])
    assert joined.complete(0).values.tolist() == [[3, 12], [1, 2], [10, 11]]
