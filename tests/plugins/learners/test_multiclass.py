"""The logistic and tree learners on several classes."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xgboost
from scipy.special import softmax
from sklearn.tree import DecisionTreeClassifier

from heldout_plugins.learners.boosting import Boosting
from heldout_plugins.learners.forest import Forest
from heldout_plugins.learners.regression import Logistic
from heldout_plugins.learners.tree import Tree
from tests.plugins.learners.support import fit_predict
from tests.support import PREDICTORS, make_sample, simulate_cohort

LEARNERS = [Logistic(), Tree(), Forest(trees=20, node_size=40), Boosting(rounds=20, subsample=1.0)]


def simulate_stages(row_count=400):
    data = simulate_cohort(row_count).round({"age": 0})
    return data.assign(stage=np.digitize(data.sbp, [115, 125, 135]))


def make_stage_sample(data, predictors=PREDICTORS, **roles):
    return make_sample(data, "stage", predictors, outcome_kind="multiclass", **roles)


def get_raw_covariance(model):
    rotation = np.kron(np.eye(len(model.coefficients)), model.terms.rotation)
    is_slope = np.arange(len(rotation)) % len(model.terms.rotation) > 0
    return rotation[is_slope] @ model.covariance @ rotation[is_slope].T


@pytest.mark.parametrize("terms", [None, "age * exposed + I(age**2)", "0 + age + exposed"])
def test_multinomial_probabilities_match_statsmodels(terms):
    data = simulate_stages()
    expected = smf.mnlogit(f"stage ~ {terms or 'exposed + age + site'}", data).fit(disp=False)
    actual = fit_predict(Logistic(terms), make_stage_sample(data))
    np.testing.assert_allclose(actual, expected.predict(), atol=1e-7)


@pytest.mark.parametrize("clustered", [False, True])
def test_multinomial_covariance_matches_statsmodels(clustered):
    data = simulate_stages().assign(clinic=np.arange(400) % 20)
    sample = make_stage_sample(data, ["exposed", "age"], cluster="clinic" if clustered else None)
    fit = smf.mnlogit("stage ~ exposed + age", data).fit(disp=False)
    expected = fit.cov_params().to_numpy()
    if clustered:
        scores = pd.DataFrame(fit.model.score_obs(fit.params.to_numpy().ravel("F")))
        expected = expected @ (20 * scores.groupby(data.clinic).sum().cov().to_numpy()) @ expected
    is_slope = np.arange(9) % 3 > 0
    actual = get_raw_covariance(Logistic().fit(sample, 0))
    np.testing.assert_allclose(actual, expected[np.ix_(is_slope, is_slope)], rtol=1e-5)


def test_multinomial_total_uncertainty_matches_monte_carlo():
    sample = make_stage_sample(simulate_stages(150), ["exposed", "age"])
    model, x = Logistic().fit(sample, 0), sample.x.take(slice(20))
    draws = np.random.default_rng(1).multivariate_normal(
        model.coefficients.ravel(), model.covariance, 40_000
    )
    log_odds = draws.reshape(-1, 3, 3) @ model.terms.rotate(model.terms.build_design(x)).T
    expected = softmax(np.pad(log_odds, [(0, 0), (1, 0), (0, 0)]), axis=1).mean(axis=0).T
    error = np.abs(model.with_uncertainty().predict(x) - expected).max()
    assert error < np.abs(model.predict(x) - expected).max() / 4


def test_multinomial_separation_is_reported():
    data = simulate_stages()
    assert not Logistic().fit(make_stage_sample(data), 0).notes()
    data["stage"] = data.stage.where(data.site != "c", data.stage.clip(upper=2))
    assert "separation" in Logistic().fit(make_stage_sample(data), 0).notes()[0]


def test_tree_matches_scikit_learn_gini_splits():
    rng, row_count = np.random.default_rng(0), 5000
    frame = pd.DataFrame(rng.integers(2**22, size=(row_count, 3)), columns=["a", "b", "c"])
    frame["stage"] = (frame.a // 10**6 + frame.b // 2**21 + rng.integers(2, size=row_count)) % 5
    frame["w"] = rng.gamma(2, size=row_count)
    sample = make_stage_sample(frame, ["a", "b", "c"], weights="w")
    reference = DecisionTreeClassifier(max_depth=6, min_samples_split=30, min_samples_leaf=15)
    expected = reference.fit(sample.x.values, sample.y, frame.w).predict_proba(sample.x.values)
    np.testing.assert_allclose(fit_predict(Tree(prune=False), sample), expected, atol=1e-9)
    pruned = fit_predict(Tree(prune=True), sample)
    np.testing.assert_array_equal(pruned.argmax(axis=1), expected.argmax(axis=1))
    assert len(np.unique(pruned, axis=0)) < len(np.unique(expected, axis=0))


@pytest.mark.parametrize("seed", range(5))
def test_factor_split_is_close_to_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    code = rng.integers(7, size=600)
    stage = (rng.normal(size=(7, 4))[code] + rng.gumbel(size=(600, 4))).argmax(axis=1)
    sample = make_stage_sample(pd.DataFrame({"f": code, "stage": stage}), "f", categorical="f")
    y = np.eye(4)[stage]
    actual = ((y - fit_predict(Tree(depth=1, prune=False), sample)) ** 2).sum()
    sides = [np.isin(code, s) for k in (1, 2, 3) for s in itertools.combinations(range(7), k)]
    best = min(sum(y[s].var(axis=0).sum() * s.sum() for s in (side, ~side)) for side in sides)
    total = 600 * y.var(axis=0).sum()
    assert total - actual >= 0.95 * (total - best)


def test_boosting_matches_xgboost():
    sample = make_stage_sample(simulate_stages())
    reference = xgboost.XGBClassifier(
        n_estimators=20,
        max_depth=3,
        learning_rate=0.05,
        subsample=0.8,
        colsample_bytree=0.8,
        min_child_weight=5,
        random_state=3,
        n_jobs=1,
    ).fit(sample.x.design(), sample.y)
    expected = reference.predict_proba(sample.x.design())
    np.testing.assert_allclose(fit_predict(Boosting(rounds=20), sample), expected, atol=1e-5)


@pytest.mark.parametrize("present", [[0, 2, 3], [1, 3], [2]])
@pytest.mark.parametrize("learner", LEARNERS)
def test_absent_classes_have_probability_zero(learner, present):
    sample = make_stage_sample(simulate_stages())
    training = sample.take(np.isin(sample.y, present))
    actual = fit_predict(learner, training).mean(axis=0)
    expected = np.bincount(training.y.astype(int), minlength=4) / len(training)
    np.testing.assert_array_equal(actual > 0, expected > 0)
    np.testing.assert_allclose(actual, expected, atol=0.03)


@pytest.mark.parametrize("learner", LEARNERS)
def test_counts_are_equivalent_to_repeated_rows(learner):
    sample = make_stage_sample(simulate_stages())
    resampled = sample.resample(np.random.default_rng(0).poisson(1, len(sample)) * 1.0)
    expected = fit_predict(learner, resampled.repeated(), resampled.x)
    np.testing.assert_allclose(fit_predict(learner, resampled), expected, atol=1e-5)
