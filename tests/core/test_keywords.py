"""Unknown keywords of public functions, constructors and methods."""

import inspect
import pickle

import pandas as pd
import pytest

import heldout
from heldout.registry.resolution import resolve

FIT = heldout.define_fit({"Intercept": -4.0, "age": 0.05}, outcome="died", outcome_kind="binary")


@pytest.mark.parametrize(
    ("function", "keyword", "expected"),
    [
        (heldout.Assessment, "predictor", r"^Assessment\(\) has no .* Did you mean 'predictors'"),
        (heldout.Assessment, "cv", "Did you mean 'splitter'"),
        (heldout.Assessment(outcome="y").run, "cores", r"Assessment.run\(\).*'n_jobs'"),
        (heldout.Assessment, "class_weight", "miscalibrated risks. Set `threshold`"),
        (heldout.Assessment, "n_jobs", r"keyword of Assessment.run\(\)"),
        (heldout.Assessment, "sensitive_features", "Did you mean 'by'"),
        (heldout.crossfit, "cv", "Did you mean 'folds'"),
        (heldout.fit, "sample_weight", "Did you mean 'weights'"),
        (heldout.fit, "formula", "an option of a learner"),
        (heldout.evaluate, "y_pred", "Did you mean 'predictions'"),
        (heldout.load, "qq", "Its keywords are: "),
        (heldout.datasets.nhanes, "qq", "Its keywords are: none"),
        (heldout.File, "sep", "Did you mean 'separator'"),
        (heldout.HeldoutRegressor, "seed", "Did you mean 'random_state'"),
        (FIT.predict_table, "newdata", "Did you mean 'data'"),
        (FIT.predict({"age": 60}).take, "qq", r"Bernoulli.take\(\)"),
    ],
)
def test_unknown_keyword_has_a_suggestion(function, keyword, expected):
    with pytest.raises(heldout.SettingsError, match=expected) as caught:
        function(**{keyword: 1})
    assert isinstance(caught.value, TypeError)


@pytest.mark.parametrize(
    ("kind", "spec", "expected"),
    [
        ("splitter", 5, "'kfold', 'folds': 5"),
        ("splitter", {"name": "kfold", "n_splits": 5}, "Did you mean 'folds'"),
        ("learner", {"name": "forest", "n_estimators": 5}, "Did you mean 'trees'"),
        ("learner", "lasso", "'elastic_net', 'l1_ratio': 1"),
        ("learner", "RandomForestClassifier", r"itself, RandomForestClassifier\(\)"),
        ("learner", {"mine": "logistic"}, "got the keys 'mine'.*'label': 'mine'"),
        ("learner", ("mine", "logistic"), "'label': 'mine'"),
    ],
)
def test_scikit_learn_specification_has_a_suggestion(kind, spec, expected):
    with pytest.raises(heldout.SettingsError, match=expected):
        resolve(kind, spec, "binary")


def test_scikit_learn_call_has_a_suggestion():
    x, y = pd.DataFrame({"age": [50, 60]}), pd.Series([0, 1])
    with pytest.raises(heldout.SettingsError, match=r"takes: learner, data\..*no separate `y`"):
        heldout.fit("logistic", x, y)
    with pytest.raises(heldout.DataError, match=r"`test` must be.*no separate `y`"):
        heldout.Assessment(outcome="y").run(x, y)
    with pytest.raises(AttributeError, match=r"Call run\(data\)"):
        heldout.Assessment(outcome="y").fit(x, y)
    with pytest.raises(AttributeError, match="Call predict_table"):
        FIT.predict_proba(x)
    assert not hasattr(FIT, "classes_")


def test_signatures_and_pickling_are_intact():
    assert "outcome" in inspect.signature(heldout.fit).parameters
    assert "exclude" in inspect.signature(heldout.Assessment).parameters
    for value in (heldout.fit, heldout.load, heldout.Fit.predict, heldout.Assessment(outcome="y")):
        assert pickle.loads(pickle.dumps(value)) == value
