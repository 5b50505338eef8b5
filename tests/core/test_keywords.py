"""Unknown keywords of public functions, constructors and methods."""

import inspect
import pickle

import pytest

import heldout

FIT = heldout.define_fit({"Intercept": -4.0, "age": 0.05}, outcome="died", outcome_kind="binary")


@pytest.mark.parametrize(
    ("function", "keyword", "expected"),
    [
        (heldout.Assessment, "predictor", r"^Assessment\(\) has no .* Did you mean 'predictors'"),
        (heldout.Assessment, "cv", "Did you mean 'splitter'"),
        (heldout.Assessment(outcome="y").run, "cores", r"Assessment.run\(\).*'n_jobs'"),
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


def test_signatures_and_pickling_are_intact():
    assert "outcome" in inspect.signature(heldout.fit).parameters
    assert "exclude" in inspect.signature(heldout.Assessment).parameters
    for value in (heldout.fit, heldout.load, heldout.Fit.predict, heldout.Assessment(outcome="y")):
        assert pickle.loads(pickle.dumps(value)) == value
