import numpy as np
import pytest
from statsmodels.duration.hazard_regression import PHReg

from heldout_plugins.learners.adaptive.likelihoods import create_likelihood
from tests.support import make_sample, simulate_cohort

DATA = simulate_cohort(60).assign(
    days=lambda frame: (frame.sbp // 4).abs(), status=lambda frame: frame.y + frame.exposed
)
ROLES = {
    "binary": {"outcome": "y"},
    "continuous": {"outcome": "sbp"},
    "multiclass": {"outcome": "site", "outcome_kind": "multiclass"},
    "competing": {"outcome": "status", "time": "days", "horizon": 30, "event": 1},
}


@pytest.mark.parametrize("kind", ROLES)
def test_gradient_matches_finite_differences(kind):
    likelihood = create_likelihood(make_sample(DATA, predictors=["age"], **ROLES[kind]))
    rng = np.random.default_rng(0)
    scores, direction = rng.normal(size=(2, 3, len(likelihood.null_scores), len(DATA)))
    weights = rng.poisson(1, (3, 1, len(DATA))) * 1.0
    upper, lower = (likelihood.compute_loss(scores + h * direction, weights) for h in (1e-6, -1e-6))
    gradient = likelihood.differentiate(scores, weights)[0]
    assert (gradient * direction).sum(axis=(1, 2)) == pytest.approx((upper - lower) / 2e-6, 1e-5)


def test_partial_likelihood_of_a_fold_matches_statsmodels():
    sample = make_sample(DATA, "y", ["age"], time="days", horizon=30)
    is_training = np.arange(len(DATA)) % 3 > 0
    loss = create_likelihood(sample).compute_loss(
        0.03 * DATA.age.to_numpy()[None, None], 1.0 * is_training[None, None]
    )
    rows = DATA[is_training]
    model = PHReg(rows.days.to_numpy(), rows[["age"]].to_numpy(), rows.y, ties="breslow")
    assert loss[0] == pytest.approx(-model.loglike(np.array([0.03])))
