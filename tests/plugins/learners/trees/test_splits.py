import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

from heldout_plugins.learners.forest import Forest
from heldout_plugins.learners.tree import Tree
from tests.support import make_sample


@pytest.mark.parametrize("seed", range(5))
def test_factor_split_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    code = rng.integers(7, size=200)
    y = rng.normal(size=7)[code] + rng.normal(size=200)
    sample = make_sample(pd.DataFrame({"f": code, "y": y}), predictors="f", categorical="f")
    actual = ((y - Tree(depth=1, min_leaf=1).fit(sample, 0).predict(sample.x)) ** 2).sum()
    sides = [np.isin(code, s) for k in (1, 2, 3) for s in itertools.combinations(range(7), k)]
    best = min(y[s].var() * s.sum() + y[~s].var() * (~s).sum() for s in sides)
    assert actual == pytest.approx(best)


@pytest.mark.parametrize("levels", [65, 3000])
def test_high_cardinality_factor_is_split_correctly(levels):
    code = np.arange(levels * 6) % levels
    y = np.random.default_rng(0).integers(2, size=levels)[code]
    sample = make_sample(pd.DataFrame({"f": code, "y": y}), predictors="f", categorical="f")
    np.testing.assert_array_equal(Tree(depth=1).fit_encoded(sample, 0).predict(sample.x), y)
    assert np.abs(Forest(trees=30).fit_encoded(sample, 0).predict(sample.x) - y).max() < 0.3


def test_split_separates_adjacent_floats():
    x = np.repeat([1 + 2**-52, 1 + 2**-51], 20)
    sample = make_sample(pd.DataFrame({"x": x, "y": np.repeat([0, 1], 20)}), predictors="x")
    np.testing.assert_array_equal(Tree().fit(sample, 0).predict(sample.x), sample.y)


@pytest.mark.parametrize("distinct_count", [5, 40, 300, 10**9])
def test_deep_tree_matches_sklearn_for_dense_and_sparse_histograms(distinct_count):
    rng = np.random.default_rng(0)
    x = rng.integers(distinct_count, size=(9000, 2))
    x = np.column_stack([np.unique(column, return_inverse=True)[1] for column in x.T])
    data = pd.DataFrame(x, columns=["a", "b"]).assign(y=rng.normal(size=len(x)))
    sample = make_sample(data, predictors=["a", "b"])
    actual = Tree(depth=200, min_split=8, min_leaf=3, prune=False).fit(sample, 0).predict(sample.x)
    reference = DecisionTreeRegressor(min_samples_split=8, min_samples_leaf=3).fit(x, data.y)
    np.testing.assert_allclose(actual, reference.predict(x), atol=1e-9)
