"""Simulated healthy people, for the tests of normative models."""

import numpy as np
import pandas as pd

import heldout

SITE_SHIFTS = dict(zip("abcdef", np.linspace(-1, 1, 6), strict=True))
MEASURES = [f"m{index}" for index in range(6)]


def simulate_people(count, seed, shifts=SITE_SHIFTS):
    """The measures rise with age, and have unit sds and correlations of 0.6."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"age": rng.uniform(20, 80, count), "sex": rng.choice(["F", "M"], count)})
    data["site"] = rng.choice(list(shifts), count)
    mean = (data.age / 20 + data.site.map(shifts)).to_numpy()[:, None]
    shared, own = rng.normal(size=(count, 1)), rng.normal(size=(count, len(MEASURES)))
    data[MEASURES] = mean + 0.6**0.5 * shared + 0.4**0.5 * own
    return data


def fit_people(data, outcome=MEASURES, learner="linear", **options):
    options = {"predictors": ["age", "sex", "site"], "n_jobs": 1} | options
    return heldout.fit(learner, data, outcome=outcome, **options)


def compute_true_correlation(lag):
    return 0.5 + 0.45 * np.exp(-np.abs(lag) / 3)


def simulate_visits(count, seed, times=(0, 1, 3, 7)):
    rng, times = np.random.default_rng(seed), np.array(times, float)
    correlation = compute_true_correlation(times - times[:, None]) + 0.05 * np.eye(len(times))
    z = rng.multivariate_normal(np.zeros(len(times)), correlation, count).ravel()
    ages = (rng.uniform(20, 70, (count, 1)) + times).ravel()
    people = np.arange(count).repeat(len(times)) + seed * 100_000
    return pd.DataFrame({"person": people, "age": ages, "y": ages / 20 + z})
