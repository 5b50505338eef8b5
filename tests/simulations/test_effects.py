"""Reduced versions of the simulations of effects, for the regular test suite."""

from functools import partial

import pytest

from tests.simulations import effects
from tests.simulations.rates import run_simulations

MEANS = ["mean_unexposed", "mean_exposed"]


@pytest.mark.parametrize(
    ("cell", "settings"),
    [
        ("wrong-outcome", {}),
        ("survival-effect", {}),
        ("tree-learners", {"learners": "tree", "refit_count": 10}),
    ],
)
def test_effect_intervals_cover_both_scenario_means(cell, settings):
    """Detect gross undercoverage only: 10 independent intervals cannot tell 95% from 90%."""
    simulate = partial(effects.CELLS[cell][0], estimands=MEANS, **settings)
    assert run_simulations(simulate, 5).to_numpy().mean() >= 0.8
