import numpy as np

from tests.support import score_predictions


def test_zero_denominator_gives_nan_with_reason():
    actual = score_predictions([0, 1], [0.1, 0.2], threshold=0.5)
    assert np.isnan(actual.estimate["ppv"])
    assert actual.note["ppv"] == "no row is called positive"
