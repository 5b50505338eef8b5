"""Agreement with R, and with Hernán and Robins, on public data."""

import numpy as np
import pytest

from heldout.cli.demo import LEARNERS
from heldout_plugins.learners.neural_net import NeuralNet
from tests.plugins.learners.test_neural_net import fit_reference_network
from tests.support import NHANES_PREDICTORS, get_estimates, make_sample, read_real_data, run_study

NHANES = {"outcome": "cvd_indicator", "predictors": NHANES_PREDICTORS}


@pytest.fixture(scope="module")
def cycles():
    return read_real_data("nhanes_2015_2016"), read_real_data("nhanes_2017_2018")


def test_logistic_scores_match_glm(cycles):
    result = run_study(*cycles, **NHANES)
    actual = get_estimates(result.metrics)["logistic"][["brier", "log_loss", "auc"]]
    np.testing.assert_allclose(actual, [0.091143, 0.295736, 0.824200], atol=1e-6)
    assert result.flow.set_index("stage").rows[["training", "test"]].tolist() == [4824, 4463]


def test_means_match_glm_and_rpart(cycles):
    complete = cycles[1].dropna(subset=NHANES["outcome"])  # the rows that R averaged over
    result = run_study(
        complete, **NHANES, learners=["logistic", LEARNERS[2]], exposure="smoker_indicator"
    )
    means = result.joined[["mean_unexposed", "mean_exposed"]]
    np.testing.assert_allclose(
        means, [[0.1005087765, 0.1450978468], [0.1061140554, 0.1371180269]], atol=1e-6
    )


def test_log_loss_over_ten_seeds_matches_r(cycles):
    learners = LEARNERS[1:5]
    losses = [
        run_study(
            *cycles, **NHANES, learners=learners, metrics="log_loss", seed=seed
        ).metrics.estimate
        for seed in range(10)
    ]
    rff, tree, forest, boosting = np.mean(losses, axis=0)
    assert forest <= 0.306
    np.testing.assert_allclose([rff, tree, boosting], [0.3093, 0.326701, 0.2997], atol=0.005)


def test_neural_net_matches_torch_reference_on_nhanes(cycles):
    sample = make_sample(cycles[0], **NHANES)
    expected, losses = fit_reference_network(sample, 1)
    model = NeuralNet(epochs=140).fit(sample, 1)
    np.testing.assert_allclose(model.history(), losses, atol=1e-3)
    assert np.abs(model.predict(sample.x) - expected).mean() < 5e-3


@pytest.mark.parametrize("declared", [True, False])
def test_nhefs_program_13_3(declared):
    factors, numbers = (
        ["education", "exercise", "active"],
        ["age", "smokeintensity", "smokeyrs", "wt71"],
    )
    terms = ["qsmk", "sex", "race", "qsmk:smokeintensity"]
    terms += [name if declared else f"C({name})" for name in factors]
    terms += [f"{name} + I({name}**2)" for name in numbers]
    result = run_study(
        read_real_data("nhefs").dropna(subset="wt82_71"),
        outcome="wt82_71",
        predictors=["qsmk", "sex", "race", *factors, *numbers],
        categorical=factors if declared else None,
        learners=[{"name": "linear", "formula": "wt82_71 ~ " + " + ".join(terms)}],
        exposure="qsmk",
    )
    np.testing.assert_allclose(
        result.effects.estimate, [1.7562131, 5.2735873, 3.5173742], atol=1e-7
    )
