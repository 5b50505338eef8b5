"""The tree learners on a time to event."""

import numpy as np
import pytest
import xgboost
from statsmodels.duration.survfunc import CumIncidenceRight

import heldout
from heldout_plugins.learners.boosting import Boosting
from heldout_plugins.learners.forest import Forest
from heldout_plugins.learners.tree import Tree
from heldout_plugins.learners.trees.builders import compute_log_rank_scores
from tests.plugins.learners.survival_data import make_survival_sample, simulate_survival
from tests.support import read_real_data, run_study

LEARNERS = [Tree(), Forest(trees=20), Boosting(rounds=20, subsample=1.0)]


@pytest.mark.parametrize("competing", [False, True])
def test_tree_leaves_match_statsmodels_weighted_incidence(competing):
    data = simulate_survival(competing=competing).assign(weight=np.arange(300) % 4 + 1)
    sample = make_survival_sample(data, weights="weight")
    model = Tree(depth=2, min_leaf=40).fit(sample, 0)
    leaves = model.router.find_leaves(model.trees[0], sample.x.values.T.copy())
    assert leaves.max() >= 2
    for leaf in np.unique(leaves):
        rows = data[leaves == leaf]
        expected = CumIncidenceRight(rows.time, rows.status, freq_weights=rows.weight * 1.0)
        copies = np.full(len(expected.times), rows.index[0])
        actual = model.predict(sample.x.take(copies)).cdf(expected.times)
        np.testing.assert_allclose(actual, expected.cinc[0], atol=1e-6)


def test_forest_pools_its_leaves_as_statsmodels_weighted_incidence():
    sample = make_survival_sample(simulate_survival(competing=True))
    model, x = Forest(trees=5).fit(sample, 0), sample.x.take(np.array([7]))
    weights, (starts, exits, shares) = np.zeros(len(model.times)), model.events
    for tree in model.trees:
        (leaf,) = model.router.find_leaves(tree, x.values.T.copy())
        entries = slice(starts[leaf], starts[leaf + 1])
        weights[exits[entries]] += shares[entries]
    assert weights.sum() == pytest.approx(5 + 1)  # with the tree that has no split
    pooled = weights > 0
    status = model.status[pooled].astype(int)
    expected = CumIncidenceRight(model.times[pooled], status, freq_weights=weights[pooled])
    actual = [model.predict(x).cdf(time)[0] for time in expected.times]
    np.testing.assert_allclose(actual, expected.cinc[0], atol=1e-6)


@pytest.mark.parametrize("competing", [False, True])
def test_log_rank_scores_match_their_definition(competing):
    sample = make_survival_sample(simulate_survival(100, competing=competing))
    time, status = sample.time, sample.y
    scores, retained = (status == 1) * 1.0, np.ones(100)
    for u in np.unique(time):
        at_risk = np.where(time >= u, 1.0, (status == 2) * retained)
        scores -= at_risk * ((time == u) & (status == 1)).sum() / at_risk.sum()
        censored = ((time == u) & (status == 0)).sum()
        retained[time <= u] *= 1 - censored / max((time > u).sum() + censored, 1)
    np.testing.assert_allclose(compute_log_rank_scores(sample), scores, atol=1e-12)


@pytest.mark.parametrize("competing", [False, True])
@pytest.mark.parametrize(
    ("learner", "max_error"),
    [
        (Tree(), 0.17),
        (Forest(trees=50), 0.2),  # small leaves are noisy on one continuous predictor
        (Forest(trees=50, node_size=400), 0.06),
        (Boosting(), 0.06),
    ],
)
def test_predictions_are_close_to_true_risks(learner, max_error, competing):
    data = simulate_survival(8000, competing=competing, decimals=6)
    sample = make_survival_sample(data)
    prediction = learner.fit(sample.take(np.arange(6000)), 0).predict(
        sample.x.take(slice(6000, None))
    )
    errors = prediction.mean - data.risk[6000:]
    assert abs(errors.mean()) < 0.015
    assert errors.std() < max_error < data.risk.std()


def test_boosting_ranks_rows_as_xgboost_cox_objective():
    sample = make_survival_sample(simulate_survival(1000, decimals=6))
    options = {"rounds": 30, "subsample": 1.0, "colsample": 1.0}
    actual = Boosting(**options).fit(sample, 0).predict(sample.x).inputs[:, 0]
    reference = xgboost.XGBRegressor(
        objective="survival:cox", n_estimators=30, max_depth=3, learning_rate=0.05, n_jobs=1
    ).set_params(min_child_weight=5)
    reference.fit(sample.x.design(), np.where(sample.y, sample.time, -sample.time))
    expected = reference.predict(sample.x.design(), output_margin=True)
    np.testing.assert_allclose(actual - actual.mean(), expected - expected.mean(), atol=0.15)


@pytest.mark.parametrize("learner", LEARNERS)
def test_counts_are_equivalent_to_repeated_rows(learner):
    sample = make_survival_sample(simulate_survival(competing=True).round({"age": 0}))
    resampled = sample.resample(np.random.default_rng(0).poisson(1, len(sample)) * 1.0)
    counted, repeated = (
        learner.fit(rows, 0).predict(resampled.x).cdf(1.5)
        for rows in (resampled, resampled.repeated())
    )
    np.testing.assert_allclose(counted, repeated, atol=1e-5)


@pytest.mark.parametrize("learner", LEARNERS)
def test_sample_without_events_predicts_zero_with_a_note(learner):
    sample = make_survival_sample(simulate_survival(competing=True))
    model = learner.fit(sample.take(sample.y != 1), 0)
    assert not model.predict(sample.x).mean.any()
    assert "no event of interest" in model.notes()[0]


def test_default_survival_learners():
    data = simulate_survival()
    result = run_study(data, outcome="status", time="time", horizon=1, learners=None)
    assert list(result.metrics.learner.unique()) == ["cox", "tree", "forest", "boosting"]


def test_rotterdam_forest_has_gbsg_brier_score_near_rangers():
    training, test = read_real_data("rotterdam"), read_real_data("gbsg")
    roles = {"outcome": "status", "time": "time", "horizon": 1826}
    fit = heldout.fit("forest", training, predictors=list(training.columns[3:]), **roles)
    test["risk"] = fit.predict(test).mean
    result = heldout.evaluate(test, predictions="risk", metrics="brier", resampler=None, **roles)
    assert result.metrics.estimate[0] <= 0.2200 + 0.003
