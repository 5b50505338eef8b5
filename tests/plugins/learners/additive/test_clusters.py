import numpy as np
import pandas as pd
import pytest

import heldout
from tests.simulations.normative import simulate_sites, simulate_visits


@pytest.mark.parametrize("name", ["gaussian", "shash"])
def test_nearly_identical_visits_count_as_one_person(name):
    people, new = simulate_visits(120, 1, 0), simulate_visits(300, 1, 1)
    visits, learner = pd.concat([people] * 4, ignore_index=True), {"name": name, "knots": 10}
    visits["y"] += np.random.default_rng(0).normal(0, 0.1, len(visits))

    def compute_z(data, **design):
        fit = heldout.fit(learner, data, outcome="y", predictors=["age", "sex"], **design)
        return fit.predict(new).z(new.y.to_numpy())

    expected = compute_z(people)
    clustered, independent = (
        np.mean((compute_z(visits, **design) - expected) ** 2) ** 0.5
        for design in ({"id": "id"}, {})
    )
    assert clustered < 0.06 < independent


def test_curve_within_large_clusters_is_not_oversmoothed():
    data = simulate_sites(6, 100, 0)
    clustered, independent = (
        heldout.fit("gaussian", data, outcome="y", predictors="age", **design).predict(data).mean
        for design in ({"cluster": "site"}, {})
    )
    assert np.std(clustered - independent) < 0.3
