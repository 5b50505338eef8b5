import attrs
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

import heldout
from heldout_plugins.learners.adaptive.boosted import TreeStyle, boost_trees
from heldout_plugins.learners.adaptive.validation import InnerValidation
from tests.support import PREDICTORS, make_sample, run_study, simulate_cohort

ADAPTIVE = ["boosting", "neural_net", "auto"]


def fit_learner(learner, frame, outcome="y", predictors=PREDICTORS, **roles):
    return heldout.fit(learner, frame, outcome=outcome, predictors=predictors, n_jobs=1, **roles)


def simulate_interaction(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.uniform(-1, 1, (row_count, 3)), columns=["a", "b", "c"])
    frame["mean"] = 4 * frame.a * frame.b + np.sin(3 * frame.a) + frame.b
    return frame.assign(y=frame["mean"] + rng.normal(0, 0.3, row_count))


@pytest.mark.parametrize("learner", ADAPTIVE)
def test_interaction_is_learned_with_calibrated_intervals(learner):
    test = simulate_interaction(2000, 1)
    fit = fit_learner(learner, simulate_interaction(500, 0), predictors=["a", "b", "c"])
    prediction = fit.predict(test)
    assert np.std(prediction.mean - test["mean"]) < 0.22  # an additive model has 1.33
    assert np.mean(abs(prediction.z(test.y.to_numpy())) < 1.645) == pytest.approx(0.91, abs=0.04)


@pytest.mark.parametrize("learner", ADAPTIVE)
def test_repeated_people_are_not_memorized(learner):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("abcd"))
    people = people.assign(y=rng.integers(2, size=400), id=people.index)
    visits = pd.concat([people[:100]] * 4, ignore_index=True)
    visits[list("abcd")] += rng.normal(0, 0.01, (400, 4))
    fit = fit_learner(learner, visits, predictors=list("abcd"), id="id")
    assert log_loss(people.y[100:], fit.predict(people[100:]).mean) < 0.73  # chance is 0.693


def test_auto_recovers_a_cumulative_incidence_with_competing_events():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=3100)})
    rates = np.column_stack([np.full(3100, 0.3), 0.5 * np.exp(frame.x), 0.4 * np.exp(-frame.x)])
    times = rng.exponential(1 / rates)
    frame = frame.assign(days=times.min(axis=1), status=times.argmin(axis=1))
    fit = fit_learner("auto", frame, "status", ["x"], time="days", horizon=1, event=1)
    total = rates[:, 1:].sum(axis=1)
    expected = rates[:, 1] / total * -np.expm1(-total)
    assert np.abs(fit.predict(frame).mean - expected).mean() < 0.02


def test_wide_table_of_noise_gives_risks_near_the_event_rate():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(160, 620))).add_prefix("x")
    names, frame = list(frame), frame.assign(y=np.arange(160) % 2)
    assert (
        fit_learner("neural_net", frame[:60], predictors=names).predict(frame[60:]).mean.std()
        < 0.15
    )


def test_tree_scores_match_the_training_kernel_and_leaves_hide_rows():
    frame = simulate_cohort(200)
    frame.loc[::7, "age"] = frame.loc[::9, "site"] = np.nan
    sample = make_sample(frame, "sbp", imputer="native")
    validation = InnerValidation(sample, 0, max_rows=200)
    (scorer,), scores = boost_trees(validation, validation.null, 0, TreeStyle(6, 1.0, 1.0))
    np.testing.assert_allclose(scorer.compute_scores(sample.x).T, scores[0], atol=1e-5)
    first = attrs.evolve(scorer, splits=scorer.splits[:1], values=scorer.values[:1])
    counts = np.unique_counts(first.compute_scores(sample.x)).counts
    assert len(counts) > 8
    assert counts.min() >= 5
    with pytest.raises(ValueError, match="out of range"):
        attrs.evolve(scorer, splits=scorer.splits + 9).check_state()


@pytest.fixture(scope="module")
def cohort():
    rng, frame = np.random.default_rng(1), simulate_cohort(5000)
    noise, clinic = rng.integers(400, size=5000), rng.integers(40, size=5000)
    logits = np.log(frame.p / (1 - frame.p)) + rng.normal(0, 1.5, 40)[clinic]
    return frame.assign(
        noise=[f"n{k}" for k in noise],
        clinic=[f"c{k}" for k in clinic],
        clinic_y=rng.binomial(1, expit(logits)),
    )


def compute_auc(learner, cohort, outcome, predictors):
    sample = make_sample(cohort, outcome, predictors)
    plugin = heldout.resolve("learner", learner, "binary").plugin
    training, test = (sample.take(rows) for rows in np.split(np.arange(5000), [2000]))
    return roc_auc_score(test.y, heldout.train(plugin, training, 1).predict(test.x).mean)


@pytest.mark.parametrize("learner", ["tree", {"name": "forest", "trees": 100}, "rff", "boosting"])
def test_factor_of_many_levels_costs_nothing_if_noise_and_helps_if_not(learner, cohort):
    plain, noisy = (compute_auc(learner, cohort, "y", PREDICTORS + k) for k in ([], ["noise"]))
    assert noisy > plain - 0.01
    plain, informed = (
        compute_auc(learner, cohort, "clinic_y", PREDICTORS + k) for k in ([], ["clinic"])
    )
    assert informed > plain + 0.05


def test_level_of_one_person_is_predicted_as_any_rare_level(cohort):
    frame = cohort[:1000].copy()
    frame.loc[:1, "clinic"], frame.loc[:1, "clinic_y"] = ["first", "second"], [0, 1]
    fit = fit_learner("rff", frame, "clinic_y", ["clinic"])
    risks = fit.predict(frame[:20]).mean
    assert risks[0] == pytest.approx(risks[1])
    assert np.ptp(risks) > 0.3


def test_finding_names_a_sparse_factor_of_a_regression(cohort):
    frame = cohort[:600].assign(ward=lambda rows: "w" + (rows.index % 30).astype(str))
    result = run_study(frame, predictors=[*PREDICTORS, "ward"], learners=["logistic", "tree"])
    assert "ward has 30 levels, and logistic fitted each" in " ".join(str(result).split())


def test_default_tree_keeps_splits_of_a_rare_outcome_and_drops_those_of_noise():
    rng, frame = np.random.default_rng(0), simulate_cohort(3000)
    frame["rare"] = rng.binomial(1, np.where(frame.age > 55, 0.15, 0.02))
    risks = fit_learner("tree", frame, "rare").predict(frame).mean
    assert np.abs(risks - np.where(frame.age > 55, 0.15, 0.02)).mean() < 0.015
    frame["noise"] = rng.normal(size=3000)
    assert np.ptp(fit_learner("tree", frame, "noise").predict(frame).mean) == 0


@pytest.mark.parametrize(
    "roles", [{}, {"outcome_kind": "multiclass"}, {"time": "sbp", "horizon": 135}]
)
def test_forest_predicts_no_risk_of_zero(roles):
    frame = simulate_cohort().assign(y=lambda rows: 1 * (rows.age > 55))
    prediction = fit_learner({"name": "forest", "trees": 50}, frame, **roles).predict(frame)
    risks = prediction.p if "outcome_kind" in roles else prediction.mean
    assert 0 < risks.min() < 0.02
