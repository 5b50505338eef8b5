import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import heldout
from tests.multiclass_support import ROLES, SMALL_RFF, simulate_classes
from tests.support import PREDICTORS, get_estimates, make_bootstrap, run_study, simulate_cohort

OVERFITTED_TREE = {"name": "tree", "depth": 30, "min_split": 2, "min_leaf": 1, "prune": False}


def test_best_of_refits_selected_learner_to_all_training_rows():
    best = {"name": "best_of", "learners": [OVERFITTED_TREE, "logistic"]}
    result = run_study(learners=[best, "logistic"], uncertainty="total")
    actual = get_estimates(result.metrics)
    assert actual["best_of"].equals(actual["logistic"])
    assert "it chose logistic" in result.notes.note.tolist()


def test_best_of_selects_from_grid():
    best = {
        "name": "best_of",
        "learners": [OVERFITTED_TREE],
        "grid": {"depth": [30, 2]},
        "metric": "brier",
    }
    assert "depth=2" in run_study(learners=[best]).metrics.note[0]


def test_folds_with_different_distribution_families_are_pooled():
    best = {"name": "best_of", "learners": ["linear", "gaussian"]}
    data = simulate_cohort(150).assign(sbp=lambda d: d.sbp + 0.011 * (d.age - 50) ** 2)
    result = run_study(data, outcome="sbp", learners=[best], splitter="kfold", uncertainty="total")
    assert result.notes.note.str.contains("folds, it chose").sum() > 1
    assert get_estimates(result.metrics)["best_of", "cover_95"] == pytest.approx(0.95, abs=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learners": ["forrest"]}, "Did you mean 'forest'"),
        ({"learners": ["tree"], "grid": {"dept": [1]}}, "Did you mean 'depth'"),
        ({"learners": ["tree"], "grid": {"depth": 1}}, "Option 'grid'.*Sequence"),
        ({"learners": ["tree"], "grid": {"depth": list(range(2000))}}, "the limit is 1,000"),
        ({"learners": ["tree"], "metric": "event_rate"}, "no best value"),
        ({}, "needs the option 'learners'"),
    ],
)
def test_candidates_are_validated_before_fitting(options, message):
    with pytest.raises(heldout.SettingsError, match=message):
        run_study(learners=[{"name": "best_of"} | options])


def test_stack_weights_minimise_out_of_fold_error():
    def make_linear_spec(column):
        return {"name": "linear", "formula": column, "label": column}

    rng = np.random.default_rng(0)
    data = simulate_cohort(2000).assign(a=rng.normal(size=2000), b=rng.normal(size=2000))
    data["sbp"] = 2 * data.a + data.b + 3 * rng.normal(size=2000)
    stack = {
        "name": "stack",
        "learners": [make_linear_spec("a"), make_linear_spec("b"), OVERFITTED_TREE],
    }
    (note,) = heldout.fit(stack, data, outcome="sbp", predictors=["a", "b"]).notes["sbp"]
    weights = dict(part.split() for part in note.removeprefix("its weights are ").split(", "))
    assert float(weights["a"]) == pytest.approx(4 / 5, abs=0.1)
    assert float(weights.get("tree", 0)) < 0.12


@pytest.mark.parametrize("name", ["best_of", "stack"])
def test_inner_folds_exclude_test_rows_and_group_duplicate_rows(name):
    leaks, training_ages = [], []

    class Spy(heldout.Learner):
        name = "spy"

        def fit(self, sample, seed):
            training_ages.append(set(sample.x.frame().age))
            return LeakDetector(training_ages[-1])

    class LeakDetector(heldout.Model):
        def __init__(self, ages):
            self.ages = ages

        def predict(self, x):
            if len(x) < 100:  # an inner fold's test rows
                leaks.append(self.ages & set(x.frame().age))
            return np.full(len(x), 0.3)

    settings = {
        "exposure": "exposed",
        "refit_resampler": make_bootstrap(2),
        "predictors": PREDICTORS,
    }
    result = run_study(learners=[{"name": name, "learners": [Spy()]}], **settings)
    assert len(leaks) == (4 + 10) * 5  # holdout, full, two refits and ten cross-fitted fits
    assert not any(leaks)
    assert not set().union(*training_ages[:6]) & set(simulate_cohort().age[result.predictions.row])


def test_best_of_selects_by_multiclass_score_and_refuses_binary_metric():
    data, best = simulate_classes(), {"name": "best_of", "learners": [SMALL_RFF]}
    fit = heldout.fit(best | {"grid": {"penalty": [100.0, 0.001]}}, data, **ROLES)
    expected = heldout.fit(SMALL_RFF, data, **ROLES).predict(data).p
    np.testing.assert_array_equal(fit.predict(data).p, expected)
    with pytest.raises(heldout.SettingsError, match="'citl', which scores one class"):
        heldout.fit(best | {"metric": "citl"}, data, **ROLES)


class FixedPrediction(heldout.Learner, heldout.Model):
    """Predicts `function(a)` from the predictor `a`, whatever the training rows."""

    name = "fixed"
    outcomes = ("multiclass", "survival")

    def __init__(self, function):
        self.function = function

    def fit(self, sample, seed):
        return self

    def predict(self, x):
        return self.function(x.frame().a.to_numpy())


def test_stack_recovers_mixture_of_class_probabilities():
    parts = [
        lambda a: softmax(np.outer(a, [3, 0, -3]), 1),
        lambda a: softmax(np.outer(a, [0, 3, 0]), 1),
    ]
    rng = np.random.default_rng(0)
    a = rng.normal(size=4000)
    p = 0.7 * parts[0](a) + 0.3 * parts[1](a)
    data = pd.DataFrame({"a": a, "y": rng.multinomial(1, p).argmax(axis=1)})
    stack = {"name": "stack", "learners": list(map(FixedPrediction, parts))}
    fit = heldout.fit(stack, data, outcome="y", outcome_kind="multiclass", predictors="a")
    np.testing.assert_allclose(fit.predict(data).p, p, atol=0.03)


class ExponentialIncidence(heldout.IncidenceFunction):
    def compute_risks(self, inputs, times):
        return -np.expm1(-inputs[:, 0] * times)

    def list_times(self):
        return np.linspace(0, 3, 31)


def make_exponential_learner(slope):
    return FixedPrediction(
        lambda a: heldout.Incidence.from_function(
            ExponentialIncidence(), np.exp(slope * a)[:, None], 1
        )
    )


@pytest.mark.parametrize(("name", "first_weight"), [("stack", 0.75), ("best_of", 1)])
def test_meta_learners_predict_curves_under_censoring(name, first_weight):
    rng = np.random.default_rng(0)
    a, censoring_time = rng.normal(size=6000), rng.exponential(1.5, 6000)
    time = rng.exponential(np.exp(np.where(rng.random(6000) < 0.75, -2, 2) * a))
    data = pd.DataFrame(
        {"a": a, "y": time <= censoring_time, "time": np.minimum(time, censoring_time)}
    )
    learner = {"name": name, "learners": [make_exponential_learner(slope) for slope in (2, -2)]}
    fit = heldout.fit(learner, data, outcome="y", time="time", horizon=1, predictors="a")
    risks = -np.expm1(-0.4 * np.exp(np.outer([2, -2], a)))
    expected = [first_weight, 1 - first_weight] @ risks
    np.testing.assert_allclose(fit.predict(data).cdf(0.4), expected, atol=0.03)


def test_best_of_has_the_coefficients_of_its_choice():
    data, roles = simulate_cohort(), {"outcome": "y", "predictors": ["age", "site"]}
    learners = [{"name": "logistic", "formula": "1"}, "logistic"]
    fit = heldout.fit({"name": "best_of", "learners": learners}, data, **roles)
    assert fit.coefficients.equals(heldout.fit("logistic", data, **roles).coefficients)
    assert "# best_of chose logistic." in fit.equations["y"]


def test_wrappers_list_the_factors_of_their_candidates():
    tuned = {"name": "best_of", "learners": ["cox"], "grid": {"formula": ["C(a)", "b + C(c)"]}}
    spec = {"name": "stack", "learners": [tuned, {"name": "elastic_net", "formula": "C(d)"}]}
    assert heldout.resolve("learner", spec, "survival").plugin.list_factors() == ["a", "c", "d"]
