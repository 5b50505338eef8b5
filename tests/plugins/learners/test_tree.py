import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

from heldout_plugins.learners.tree import Tree
from tests.support import make_sample


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("row_count", "depth"), [(500, 4), (20_000, 11)])
def test_regression_tree_matches_scikit_learn(row_count, depth, weighted):
    rng = np.random.default_rng(row_count)
    # Integers below 2**22 are exact in scikit-learn's float32; nearly all are distinct.
    frame = pd.DataFrame(rng.integers(2**22, size=(row_count, 3)), columns=["a", "b", "c"])
    frame["y"] = np.sin(frame.a / 3e5) + frame.b / 2e6 + rng.normal(size=row_count)
    frame["w"] = rng.gamma(2, size=row_count) if weighted else 1.0
    sample = make_sample(frame, predictors=["a", "b", "c"], weights="w")
    reference = DecisionTreeRegressor(max_depth=depth, min_samples_split=30, min_samples_leaf=15)
    reference.fit(sample.x.values, sample.y, frame.w)
    new = sample.x.assign("a", rng.integers(2**22, size=row_count) * 1.0)
    actual = Tree(depth=depth, prune=False).fit(sample, 0).predict(new)
    np.testing.assert_allclose(actual, reference.predict(new.values), atol=1e-9)


def test_pruning_removes_splits_that_change_no_classification():
    x = np.repeat([0, 1], 100)
    y = np.r_[np.arange(100) < 5, np.arange(100) < 30]
    sample = make_sample(pd.DataFrame({"x": x, "y": y}), predictors="x")
    pruned = Tree(prune=True).fit(sample, 0)
    np.testing.assert_allclose(pruned.predict(sample.x), 0.175)
    assert "only its root" in pruned.notes()[0]
    np.testing.assert_allclose(Tree(prune=False).fit(sample, 0).predict(sample.x), 0.05 + 0.25 * x)
