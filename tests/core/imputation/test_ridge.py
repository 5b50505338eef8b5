import numpy as np
import pytest
from sklearn.linear_model import BayesianRidge, RidgeCV

from heldout.imputation.ridge import CentredTable


def simulate_table(row_count):
    """Return 8 correlated numbers, a constant, and the 3 collinear indicators of a factor."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(row_count, 8)) + rng.normal(size=(row_count, 1))
    levels = np.digitize(numbers[:, 0] + rng.normal(size=row_count), [-1, 1])
    return np.column_stack([numbers, np.full(row_count, 0.1), np.eye(3)[levels]])


@pytest.mark.parametrize("row_count", [9, 200])
def test_bayesian_ridges_match_scikit_learn(row_count):
    values = simulate_table(row_count)
    slopes = CentredTable.from_values(values).fit_bayesian_ridges(np.arange(9))
    for target, actual in enumerate(slopes):
        expected = BayesianRidge().fit(np.delete(values, target, axis=1), values[:, target]).coef_
        np.testing.assert_allclose(actual, np.insert(expected, target, 0), atol=1e-6)


@pytest.mark.parametrize("row_count", [9, 200])
def test_joint_ridge_matches_scikit_learn(row_count):
    values = simulate_table(row_count)
    scales = values[:, :8].std(axis=0)
    expected = RidgeCV(np.logspace(-1, 6, 8)).fit(values[:, :8] / scales, values[:, 9:]).coef_
    actual = CentredTable.from_values(values).fit_joint_ridge(np.arange(9, 12))
    np.testing.assert_allclose(actual, np.pad(expected / scales, [(0, 0), (0, 4)]), atol=1e-9)
