import numpy as np
import pytest

from heldout.imputation.matching import match_means


def test_donors_are_the_five_nearest():
    rng = np.random.default_rng(0)
    donors = rng.integers(-9000, 9000, (2, 30))
    recipients = np.array([[-10_000, 100, 10_000], [500, -1000, 2000]])
    matches = match_means(donors.repeat(200, axis=0), recipients.repeat(200, axis=0), rng)
    for chain, recipient in np.ndindex(recipients.shape):
        nearest = np.abs(donors[chain] - recipients[chain, recipient]).argsort()[:5]
        assert set(matches.reshape(2, 200, 3)[chain, :, recipient]) == set(nearest)


def test_tied_donors_follow_the_bayesian_bootstrap():
    donors = np.tile(np.arange(100) % 2 * 10, (2000, 1))
    matches = match_means(donors, np.full((2000, 50), 9), np.random.default_rng(0))
    values = np.arange(1, 100, 2)
    assert set(matches.ravel()) == set(values)
    # The Dirichlet-multinomial variance of the mean of 50 draws from 50 donors.
    assert matches.mean(axis=1).var() == pytest.approx(values.var() / 50 * 100 / 51, rel=0.1)
