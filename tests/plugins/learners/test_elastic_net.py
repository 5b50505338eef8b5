import attrs
import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from statsmodels.duration.hazard_regression import PHReg

import heldout
from heldout_plugins.learners import penalized_path
from heldout_plugins.learners.elastic_net import ElasticNet
from tests.plugins.learners.support import build_reference_table
from tests.support import make_sample

ROLES = {
    "level": {},
    "event": {},
    "stage": {"outcome_kind": "multiclass"},
    "status": {"time": "days", "horizon": 0.5},
}


def simulate_table(row_count=200, column_count=8, seed=0):
    """Only x0 and x1 carry signal."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, column_count))
    signal = 1.5 * x[:, 0] - x[:, 1]
    predictors = pd.DataFrame(5 + x * rng.uniform(0.1, 10, column_count)).add_prefix("x")
    outcomes = {
        "level": 100 + 7 * (signal + rng.normal(size=row_count)),
        "event": (signal + rng.logistic(size=row_count) > 0).astype(int),
        "stage": np.digitize(signal + rng.logistic(size=row_count), [-1, 1]),
        "days": rng.exponential(np.exp(-signal)),
        "status": rng.binomial(1, 0.8, row_count),
        "weight": rng.uniform(1, 5, row_count),
    }
    return predictors.join(pd.DataFrame(outcomes)), list(predictors)


DATA, NAMES = simulate_table()


def fit_net(outcome, data=DATA, predictors=NAMES, weights=None, **options):
    learner, roles = ElasticNet(**options), ROLES[outcome]
    return heldout.fit(
        learner, data, outcome=outcome, predictors=predictors, weights=weights, **roles
    )


def standardize(values):
    centred = values - np.average(values, axis=0, weights=DATA.weight)
    return centred / np.average(centred**2, axis=0, weights=DATA.weight) ** 0.5


@pytest.mark.parametrize("l1_ratio", [0.1, 1.0])
def test_continuous_fit_matches_scikit_learn(l1_ratio):
    x, y = standardize(DATA[NAMES]), standardize(DATA.level)
    reference = linear_model.ElasticNet(0.05, l1_ratio=l1_ratio, tol=1e-12).fit(x, y, DATA.weight)
    fit = fit_net("level", weights="weight", penalty=0.05, l1_ratio=l1_ratio)
    expected = np.polyval(np.polyfit(y, DATA.level, 1), reference.predict(x))
    np.testing.assert_allclose(fit.predict(DATA).mean, expected, rtol=1e-7)
    np.testing.assert_array_equal(fit.coefficients.estimate[1:] == 0, reference.coef_ == 0)


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
@pytest.mark.parametrize("outcome", ["event", "stage"])
def test_probabilities_match_scikit_learn(outcome, l1_ratio):
    x = standardize(DATA[NAMES])
    reference = linear_model.LogisticRegression(
        alpha=0.03 * DATA.weight.sum(),
        l1_ratio=l1_ratio,
        solver="saga",
        tol=1e-9,
        max_iter=5000,
        random_state=0,
    ).fit(x, DATA[outcome], DATA.weight)
    prediction = fit_net(outcome, weights="weight", penalty=0.03, l1_ratio=l1_ratio).predict(DATA)
    actual = prediction.mean if outcome == "event" else prediction.probabilities[2]
    np.testing.assert_allclose(actual, reference.predict_proba(x)[:, -1], atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
def test_proximal_gradients_match_coordinate_descent(l1_ratio, monkeypatch):
    def predict_probabilities():
        fit = fit_net("stage", weights="weight", penalty=0.01, l1_ratio=l1_ratio)
        return fit.predict(DATA).mean

    expected = predict_probabilities()
    monkeypatch.setattr(penalized_path, "_MAX_DENSE_COEFFICIENTS", 0)
    np.testing.assert_allclose(predict_probabilities(), expected, atol=1e-6)


def test_cox_fit_satisfies_the_optimality_conditions():
    sd = DATA[NAMES].std(ddof=0).to_numpy()
    beta = fit_net("status", penalty=0.1).coefficients.estimate.to_numpy() * sd
    score = PHReg(DATA.days, DATA[NAMES] / sd, DATA.status).score(beta) / len(DATA)
    is_zero = beta == 0
    assert 0 < is_zero.sum() < len(beta)
    np.testing.assert_allclose(score[~is_zero], 0.05 * (np.sign(beta) + beta)[~is_zero], atol=1e-7)
    assert (np.abs(score[is_zero]) <= 0.05).all()


def test_negligible_penalty_gives_the_curves_of_cox():
    data = DATA.assign(status=DATA.status * (1 + DATA.index % 2))
    options = {"outcome": "status", "predictors": NAMES, "event": 1, **ROLES["status"]}
    actual, expected = (
        heldout.fit(learner, data, **options).predict(data).mean
        for learner in (ElasticNet(penalty=1e-10), "cox")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("outcome", ROLES)
def test_search_finds_signal_among_more_predictors_than_rows(outcome):
    data, names = simulate_table(120, 150)
    table = fit_net(outcome, data, names).coefficients
    slopes = table.drop_duplicates("term", keep="last").set_index("term").estimate[names]
    assert slopes["x0"] > 0 > slopes["x1"]
    assert (slopes == 0).mean() > 0.6
    assert table.se.isna().all()
    assert table.note.str.contains("no valid standard errors").all()


def test_selected_penalty_matches_scikit_learn_on_the_same_folds():
    sample = make_sample(DATA, "level", NAMES)
    model = ElasticNet(l1_ratio=1).fit(sample, 0)
    x, y = ((v - v.mean(axis=0)) / v.std(axis=0) for v in (sample.x.values, sample.y))
    folds = heldout.draw_inner_folds(sample, 5, np.random.default_rng(0))
    reference = linear_model.LassoCV(
        alphas=model.penalties[0] * 10 ** (np.arange(-8, 9) / 8),
        cv=[(fold.train, fold.test) for fold in folds],
        tol=1e-10,
    ).fit(x, y)
    assert model.penalties[0] == pytest.approx(reference.alpha_)
    expected_sd = sample.y.std() * reference.mse_path_.mean(axis=1).min() ** 0.5
    assert model.sd == pytest.approx(expected_sd, rel=1e-4)


def test_copies_of_a_person_do_not_lower_the_penalty():
    sample = make_sample(simulate_table(60, 30)[0], "level", [f"x{j}" for j in range(2, 30)])
    counted = sample.resample(np.full(60, 4.0))
    leaking = attrs.evolve(counted.repeated(), cluster=None)
    penalties = [
        ElasticNet().fit(s, 0).penalties[0] for s in (counted, counted.repeated(), leaking)
    ]
    assert min(penalties[:2]) > 5 * penalties[2]


@pytest.mark.parametrize("outcome", ROLES)
def test_saved_fit_keeps_its_equation(outcome, tmp_path):
    fit = fit_net(outcome, formula="rcs(x0, 3) + x1", penalty=0.05)
    fit.save(tmp_path / "model.heldout")
    assert heldout.load_fit(tmp_path / "model.heldout").equations == fit.equations


def test_cox_matches_glmnet_without_ties_and_efron_with_them():
    def fit_coefficients(data, penalty):
        learner = {"name": "elastic_net", "penalty": penalty}
        roles = {"outcome": "status", "time": "days", "horizon": 2, "predictors": ["x", "z"]}
        return heldout.fit(learner, data, **roles).coefficients.estimate

    data = build_reference_table()
    np.testing.assert_allclose(fit_coefficients(data, 0.02), [0, 0.7040963], atol=1e-6)
    # These are coxph's. With ties = "breslow" it gives 0.0128301 and 0.5228635, as glmnet does.
    tied = data.assign(days=np.ceil(data.days))
    np.testing.assert_allclose(fit_coefficients(tied, 1e-9), [0.0089024, 0.6314415], atol=1e-6)
