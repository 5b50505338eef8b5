import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_gamma_deviance, mean_poisson_deviance

import heldout

RNG = np.random.default_rng(0)
MEANS = RNG.lognormal(0.5, 1, 80)
DATA = pd.DataFrame(
    {
        "mean": MEANS,
        "count": RNG.poisson(MEANS),
        "amount": RNG.gamma(2, MEANS / 2),
        "weight": RNG.uniform(1, 5, 80),
    }
)


def evaluate_metric(metric, data, outcome, **settings):
    settings |= {"predictions": "mean", "metrics": [metric], "n_jobs": 1, "resampler": None}
    return heldout.evaluate(data, outcome=outcome, **settings).metrics.iloc[0]


@pytest.mark.parametrize(
    ("metric", "outcome", "reference"),
    [
        ("poisson_deviance", "count", mean_poisson_deviance),
        ("gamma_deviance", "amount", mean_gamma_deviance),
    ],
)
def test_deviance_matches_scikit_learn(metric, outcome, reference):
    expected = reference(DATA[outcome], MEANS, sample_weight=DATA["weight"])
    actual = evaluate_metric(metric, DATA, outcome, weights="weight")["estimate"]
    assert actual == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("metric", "data", "reason"),
    [
        ("gamma_deviance", DATA, "the outcome 0"),
        ("poisson_deviance", DATA.assign(count=DATA["count"] - 1), "the outcome -1"),
        ("poisson_deviance", DATA.assign(mean=np.r_[0, MEANS[1:]]), "positive predicted means"),
    ],
)
def test_deviance_outside_its_domain_is_undefined(metric, data, reason):
    row = evaluate_metric(metric, data, "count")
    assert np.isnan(row["estimate"])
    assert reason in row["note"]
