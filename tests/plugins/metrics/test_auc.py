import numpy as np
import pytest

from tests.support import score_predictions


def test_auc_below_half_is_not_inverted():
    assert score_predictions([0, 0, 1, 1], [0.9, 0.8, 0.2, 0.1]).estimate["auc"] == 0


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0], [1, 2, 0], [2, 0, 1]])
def test_ties_count_half_in_any_row_order(order):
    assert (
        score_predictions(np.array([0, 1, 1])[order], np.array([0.5, 0.9, 0.5])[order]).estimate[
            "auc"
        ]
        == 0.75
    )
