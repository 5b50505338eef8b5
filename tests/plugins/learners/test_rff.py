import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax

from heldout_plugins.learners.rff import RandomFourierFeatures
from tests.multiclass_support import ROLES, simulate_classes
from tests.plugins.learners.support import standardize_design
from tests.support import make_sample, simulate_cohort


def test_rff_minimises_documented_objective():
    sample = make_sample(simulate_cohort())
    model = RandomFourierFeatures(features=40).fit(sample, 0)
    features = model.features(sample.x.design()).astype(float)

    def compute_objective(beta):
        eta = beta[0] + features @ beta[1:]
        return np.mean(np.logaddexp(0, eta) - sample.y * eta) + 0.001 / 2 * beta[1:] @ beta[1:]

    optimum = minimize(compute_objective, np.zeros(41), tol=1e-9).x
    np.testing.assert_allclose(
        model.predict(sample.x), expit(optimum[0] + features @ optimum[1:]), atol=2e-3
    )


def test_rff_features_approximate_the_gaussian_kernel():
    sample = make_sample(simulate_cohort(40))
    features = RandomFourierFeatures(features=20_000).fit(sample, 0).features(sample.x.design())
    z = standardize_design(sample)
    kernel = np.exp(-((z[:, None] - z) ** 2).sum(axis=2) / z.shape[1])
    np.testing.assert_allclose(features @ features.T, kernel, atol=0.04)


def test_multiclass_rff_minimises_penalised_multinomial_log_loss():
    sample = make_sample(simulate_classes(), **ROLES)
    model = RandomFourierFeatures(features=12).fit(sample, 0)
    features = np.column_stack([np.ones(len(sample)), model.features(sample.x.design())])

    def compute_objective(beta):
        log_p = log_softmax(features @ beta.reshape(-1, 3), axis=1)
        loss = -log_p[np.arange(len(sample)), sample.y.astype(int)].mean()
        return loss + 0.001 / 2 * beta[3:] @ beta[3:]

    optimum = minimize(compute_objective, np.zeros(39), tol=1e-9).x.reshape(-1, 3)
    expected = softmax(features @ optimum, axis=1)
    np.testing.assert_allclose(model.predict(sample.x).p, expected, atol=2e-3)
