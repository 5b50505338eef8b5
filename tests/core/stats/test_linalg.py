import numpy as np
import pytest

from heldout.stats import compute_row_products, compute_weighted_gram, compute_weighted_product


@pytest.mark.parametrize("row_count", [0, 1, 2048, 5000])
def test_blocked_products_match_einsum(row_count):
    rng = np.random.default_rng(row_count)
    x, z, w = (
        rng.normal(size=(row_count, 4)),
        rng.normal(size=(row_count, 3)),
        rng.random(row_count),
    )
    middle = rng.normal(size=(4, 3))
    for actual, expected in [
        (compute_weighted_gram(x, w), np.einsum("ra,r,rb->ab", x, w, x)),
        (compute_weighted_product(x, w, z), np.einsum("ra,r,rb->ab", x, w, z)),
        (compute_row_products(x, middle, z), np.einsum("ra,ab,rb->r", x, middle, z)),
    ]:
        np.testing.assert_allclose(actual, expected, atol=1e-9)
