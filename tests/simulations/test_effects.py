"""Reduced versions of the simulations of effects, for the regular test suite.

A few data sets cannot measure coverage, but they do measure an interval's width and centre, whose
right values are known in closed form.
"""

import pandas as pd
import pytest

from tests.simulations import effects

EXPOSURES = {"mean_unexposed": 0, "mean_exposed": 1}
DATA_SET_COUNT = 5


@pytest.mark.parametrize(
    ("cell", "settings"),
    [
        ("wrong-outcome", {}),
        ("survival-effect", {}),
        ("tree-learners", {"learners": "tree", "refit_count": 10}),
    ],
)
def test_intervals_have_the_asymptotic_width_and_centre(cell, settings):
    """At 0.9 times the asymptotic width an interval covers 92%, and at 1.3 times, 99%."""
    simulate = effects.CELLS[cell][0]
    process, row_count = simulate.args
    settings = simulate.keywords | settings | {"estimands": list(EXPOSURES)}
    table = pd.concat(
        effects.estimate_effects(process, row_count, seed, **settings)
        for seed in range(DATA_SET_COUNT)
    )
    for (_, estimand), rows in table.groupby(["estimator", "estimand"]):
        se = process.compute_asymptotic_se(EXPOSURES[estimand], row_count)
        width = (rows.upper - rows.lower).mean(skipna=False)
        bias = ((rows.lower + rows.upper) / 2 - rows.truth).mean()
        assert 0.9 < width / (3.92 * se) < 1.3
        assert abs(bias) < 3 * se / DATA_SET_COUNT**0.5
