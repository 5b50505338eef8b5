import numpy as np
import pytest

from heldout_plugins.learners.forest import Forest
from tests.support import make_sample, simulate_cohort


def test_votes_are_proportions_of_trees():
    sample = make_sample(simulate_cohort())
    votes = Forest(trees=10, votes=True).fit(sample, 0).predict(sample.x)
    np.testing.assert_allclose(votes * 20, np.round(votes * 20))  # a tied leaf gives half a vote
    assert np.corrcoef(votes, Forest(trees=10).fit(sample, 0).predict(sample.x))[0, 1] > 0.9


@pytest.mark.parametrize(("row_count", "splits"), [(15, False), (16, True)])
def test_forest_splits_only_nodes_larger_than_node_size(row_count, splits):
    sample = make_sample(simulate_cohort(row_count), "sbp", ["age"])
    assert (np.ptp(Forest(trees=5).fit(sample, 0).predict(sample.x)) > 0) == splits
