import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit

import heldout
from heldout.registry.resolution import resolve_all
from tests.support import make_bootstrap, score_predictions, simulate_cohort


def test_calibration_curve_matches_a_statsmodels_spline():
    data = simulate_cohort(1500)
    p = expit(1.4 * logit(data.p) + 0.2)
    x = logit(p)
    k = np.quantile(x, [0.05, 0.35, 0.65, 0.95])
    terms = sm.formula.logit(
        f"y ~ cr(x, knots={k[1:3].tolist()}, lower_bound={k[0]}, upper_bound={k[3]}) - 1",
        data.assign(x=x),
    )
    errors = np.abs(terms.fit(disp=False).predict() - p)
    actual = score_predictions(data.y, p).estimate[["ici", "e50", "e90"]]
    np.testing.assert_allclose(
        actual, [errors.mean(), errors.median(), errors.quantile(0.9)], atol=1e-6
    )


def test_slope_is_undefined_for_constant_prediction():
    actual = score_predictions([0, 1, 1], [0.3] * 3)
    assert actual.estimate["auc"] == 0.5
    assert actual.estimate["ici"] == pytest.approx(2 / 3 - 0.3)
    assert np.isnan(actual.estimate["calibration_slope"])
    assert "constant" in actual.note["calibration_slope"]


@pytest.mark.parametrize("p", [[0.1, 0.2, 0.8, 0.9], [0.9, 0.8, 0.2, 0.1], [0.1, 0.5, 0.5, 0.9]])
def test_slope_is_undefined_under_separation(p):
    actual = score_predictions([0, 0, 1, 1], p)
    assert actual.estimate[["calibration_slope", "joint_intercept"]].isna().all()
    assert "separation" in actual.note["calibration_slope"]


def test_citl_is_finite_with_predictions_of_one():
    actual = score_predictions([0, 1, 0, 0, 0, 0], [1, 0.5, 0.8, 0.8, 0.5, 1])
    assert actual.estimate["citl"] == pytest.approx(-16.118, abs=1e-3)


def test_ici_interval_includes_zero_only_for_calibrated_model():
    def compute_lower_limit(data, p):
        return score_predictions(
            data.y, p, metrics="ici", resampler=make_bootstrap(200), n_jobs=1
        ).lower["ici"]

    samples = [simulate_cohort(600, seed) for seed in range(20)]
    assert sum(compute_lower_limit(data, data.p) == 0 for data in samples) >= 18
    assert sum(compute_lower_limit(data, data.p**2) > 0.03 for data in samples) == 20


@pytest.mark.parametrize("n", [2000, 30_000])
def test_thinned_replicates_approximate_exact_replicates(n):
    data = simulate_cohort(n)
    rows = heldout.Scored(data.y.to_numpy(float), heldout.Bernoulli(data.p**1.3))
    counts = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), size=12)
    for metric in resolve_all("metric", ["citl", "calibration_slope", "ici", "e90"], "binary"):
        repeated = (rows.take(np.arange(n).repeat(vector)) for vector in counts)
        expected = np.array([metric.plugin.score(sample, sample.weights)[0] for sample in repeated])
        actual = metric.plugin.score(rows, heldout.Weights(counts))
        assert np.std(actual - expected) < 0.12 * expected.std(), metric.label
