import numpy as np
import pytest

from tests.support import score_predictions


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("p", [0, 1])
def test_log_loss_clipping_is_independent_of_dtype(dtype, p):
    actual = score_predictions([1, 0], np.full(2, p, dtype))
    assert actual.estimate["log_loss"] == pytest.approx(8.059, abs=1e-3)
    assert "2 of 2 predictions clipped" in actual.note["log_loss"]
