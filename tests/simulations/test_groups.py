"""Reduced versions of the simulations of the test of heterogeneity."""

from functools import partial

import pytest

from tests.simulations import groups
from tests.simulations.rates import run_simulations


@pytest.mark.parametrize("cell", ["pooled-uneven", "pooled-high-auc"])
def test_equal_aucs_are_rarely_found_heterogeneous(cell):
    assert run_simulations(groups.CELLS[cell][0], 200).rejected.mean() <= 0.07


def test_unequal_aucs_are_found_beside_small_sites():
    sizes, aucs = [30] * 8 + [1500] * 2, [0.75] * 8 + [0.68, 0.82]
    simulate = partial(groups.simulate_heterogeneity, sizes, 0.3, aucs)
    assert run_simulations(simulate, 40).rejected.mean() >= 0.9
