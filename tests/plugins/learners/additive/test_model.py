import numpy as np
import pytest

import heldout
from tests.simulations.normative import simulate_sites

ROLES = {"outcome": "y", "predictors": ["age", "site"]}


def compute_sd(prediction):
    return np.mean(prediction.at(1.96) - prediction.at(-1.96)) / 3.92


@pytest.mark.parametrize("name", ["gaussian", "shash"])
@pytest.mark.parametrize("offset", [0, 100])
def test_unseen_site_has_the_variance_between_sites_until_it_is_calibrated(name, offset):
    data = simulate_sites(41, 30, 0).eval(f"y = y + {offset}")
    training, new = data[:-30], data[-30:]
    fit = heldout.fit(name, training, **ROLES)
    assert compute_sd(fit.predict(training[::20])) == pytest.approx(5, rel=0.07)
    expected = np.hypot(5, 3.5)
    adapted = heldout.calibrate(fit, new)
    for model in (fit, adapted):
        actual = compute_sd(model.predict(new, average_over="site"))
        assert actual == pytest.approx(expected, rel=0.07)
    assert compute_sd(adapted.predict(new)) < 5.6


def test_leaving_out_sites_gives_z_scores_of_unit_variance():
    data = simulate_sites(30, 12, 1)
    scores = heldout.crossfit("gaussian", data, cluster="site", n_jobs=1, **ROLES).scores
    assert scores.z.var() == pytest.approx(1, abs=0.15)
