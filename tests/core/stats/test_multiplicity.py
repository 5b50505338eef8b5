import numpy as np
import pytest
from statsmodels.stats.multitest import multipletests

from heldout.stats.multiplicity import adjust_holm, combine_simes


def test_holm_skips_nan_and_preserves_shape():
    p_values = np.array([[0.04, np.nan, 0.01], [0.6, 0.011, 0.7]])
    np.testing.assert_allclose(adjust_holm(p_values), [[0.12, np.nan, 0.05], [1, 0.05, 1]])
    assert np.isnan(adjust_holm(np.full(2, np.nan))).all()
    assert adjust_holm(np.empty((0, 2))).shape == (0, 2)


def test_holm_matches_statsmodels():
    p_values = (np.random.default_rng(0).random((5, 8)) ** 4).round(3).T
    expected = multipletests(p_values.ravel(), method="holm")[1].reshape(8, 5)
    np.testing.assert_allclose(adjust_holm(p_values), expected)


@pytest.mark.parametrize(
    ("p_values", "expected"),
    [([0.5, 0.03, np.nan, 0.04], 0.06), ([0.2], 0.2), ([np.nan], np.nan), ([], np.nan)],
)
def test_simes_matches_its_definition(p_values, expected):
    assert combine_simes(np.array(p_values)) == pytest.approx(expected, nan_ok=True)
