"""The share of new people beyond ±1.96, after repeated visits and at sites that were not fitted."""

from functools import partial

import numpy as np
import pandas as pd

import heldout

LEARNERS = ("gaussian", "shash")


def compute_curve(age):
    return 10 * np.sin(age / 15) - age / 5


def simulate_visits(person_count, visit_count, seed, correlation=0.9):
    """Simulate yearly visits with errors of sd 5."""
    rng = np.random.default_rng(seed)
    person = np.arange(person_count).repeat(visit_count)
    age = rng.uniform(20, 80, person_count)[person] + np.tile(range(visit_count), person_count)
    errors = correlation**0.5 * rng.normal(size=person_count)[person]
    errors += (1 - correlation) ** 0.5 * rng.normal(size=len(person))
    sex = rng.choice(["F", "M"], person_count)[person]
    y = compute_curve(age) + 3 * (sex == "M") + 5 * errors
    return pd.DataFrame({"id": person, "age": age, "sex": sex, "y": y})


def simulate_sites(site_count, rows_per_site, seed):
    """Simulate sites whose effects have sd 3.5, and errors of sd 5."""
    rng = np.random.default_rng(seed)
    site = np.arange(site_count).repeat(rows_per_site)
    age = rng.uniform(20, 80, len(site))
    y = compute_curve(age) + rng.normal(0, 3.5, site_count)[site] + rng.normal(0, 5, len(site))
    return pd.DataFrame({"site": [f"site {code}" for code in site], "age": age, "y": y})


def compute_extreme_share(prediction, new):
    return np.mean(np.abs(prediction.z(new.y.to_numpy())) > 1.96)


def simulate_repeated_visits(seed, correlation):
    data, new = simulate_visits(80, 4, [seed, 0], correlation), simulate_visits(1000, 1, [seed, 1])
    fit = partial(heldout.fit, data=data, outcome="y", predictors=["age", "sex"], id="id")
    return {name: compute_extreme_share(fit(name).predict(new), new) for name in LEARNERS}


def simulate_unseen_sites(seed, site_count):
    data, new = simulate_sites(site_count, 40, [seed, 0]), simulate_sites(300, 1, [seed, 1])
    fit = partial(heldout.fit, data=data, outcome="y", predictors=["age", "site"])
    return {
        name: compute_extreme_share(fit(name).predict(new, average_over="site"), new)
        for name in LEARNERS
    }


CELLS = {
    "normative-visits": (partial(simulate_repeated_visits, correlation=0.9), 200, (0.04, 0.065)),
    "normative-visits-weak": (
        partial(simulate_repeated_visits, correlation=0.5),
        200,
        (0.04, 0.065),
    ),
    "normative-sites": (partial(simulate_unseen_sites, site_count=12), 200, (0.04, 0.065)),
    "normative-few-sites": (partial(simulate_unseen_sites, site_count=4), 200, (0.04, 0.075)),
}
