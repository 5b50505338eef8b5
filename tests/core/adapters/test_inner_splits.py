"""An estimator's inner splits keep copies of a row, and clusters, on one side."""

import attrs
import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, linear_model, model_selection, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

import heldout
from heldout.adapters.estimators import inner_splits
from tests.support import make_sample


class LeakDetector(KNeighborsClassifier):
    """Raises if it predicts a unit that it was fitted to. The first column identifies the unit."""

    def fit(self, x, y):
        self.units_ = set(np.asarray(x)[:, 0])
        return super().fit(x, y)

    def predict_proba(self, x):
        assert self.units_.isdisjoint(np.asarray(x)[:, 0])
        return super().predict_proba(x)


def make_units(design, outcome="y"):
    """Rows are sorted by outcome, so that stratified folds have equal outcome sequences."""
    rng = np.random.default_rng(0)
    unit = rng.permutation(120) // (1 if design == "copies" else 4)
    frame = pd.DataFrame({"unit": unit + 0.5, "x": rng.normal(size=120), "id": unit})
    frame = frame.assign(y=np.arange(120) // 60, value=rng.uniform(1, 2, 120))
    if design == "clusters":
        return make_sample(frame, outcome, ["unit", "x"], cluster="id")
    return make_sample(frame, outcome, ["unit", "x"]).resample(np.full(120, 2.0))


def fit_estimator(estimator, sample):
    learner = heldout.resolve("learner", estimator, sample.outcome).plugin
    return heldout.train(learner, sample, 0).model.fitted.estimator


def make_search(estimator, cv=2):
    return GridSearchCV(estimator, {}, cv=cv, scoring="neg_brier_score", error_score="raise")


TO_ARRAY = FunctionTransformer(np.positive, validate=True)
SHUFFLED = KFold(3, shuffle=True)


@pytest.mark.parametrize("design", ["copies", "clusters"])
@pytest.mark.parametrize(
    "estimator",
    [
        make_search(LeakDetector(), SHUFFLED),
        make_search(LeakDetector(), GroupKFold(3)),
        make_search(LeakDetector(), model_selection.StratifiedShuffleSplit(2)),
        make_pipeline(TO_ARRAY, CalibratedClassifierCV(LeakDetector(), cv=SHUFFLED)),
        make_search(make_pipeline(TO_ARRAY, CalibratedClassifierCV(LeakDetector(), cv=SHUFFLED))),
        ensemble.StackingClassifier([("a", make_search(LeakDetector(), SHUFFLED))], cv=2),
        make_search(ensemble.StackingClassifier([("a", LeakDetector())], cv=GroupKFold(3))),
    ],
)
def test_inner_folds_share_no_unit(estimator, design):
    sample = make_units(design)
    fit_estimator(estimator, sample)
    rows = sample.repeated()
    shuffled = rows.take(np.random.default_rng(0).permutation(len(rows)))
    with pytest.raises(AssertionError):  # the control: the same rows without their units
        fit_estimator(estimator, attrs.evolve(shuffled, cluster=None))


def test_search_on_copies_of_noise_selects_many_neighbours():
    search = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 50]}, cv=SHUFFLED)
    inverted = TransformedTargetRegressor(search, func=np.reciprocal, inverse_func=np.reciprocal)
    fitted = fit_estimator(inverted, make_units("copies", "value"))
    assert fitted.regressor_.best_params_ == {"n_neighbors": 50}


def test_group_splitter_gets_the_clusters():
    sample = make_units("clusters")
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 9]}, cv=GroupKFold(3))
    actual = fit_estimator(search, sample).cv_results_["mean_test_score"]
    search.fit(sample.x.frame(), sample.y, groups=sample.cluster)
    np.testing.assert_allclose(actual, search.cv_results_["mean_test_score"])


def test_inner_folds_given_as_indices_are_rejected():
    search = make_search(KNeighborsClassifier(), [(np.arange(20), np.arange(20, 30))])
    with pytest.raises(heldout.SettingsError, match="lists row indices"):
        fit_estimator(search, make_units("clusters"))


def test_resampling_before_an_inner_split_keeps_copies_and_rejects_clusters():
    bagging = ensemble.BaggingClassifier(make_search(LeakDetector(), SHUFFLED), 2)
    fit_estimator(bagging, make_units("copies"))
    with pytest.raises(heldout.SettingsError, match="clusters cannot be kept"):
        fit_estimator(bagging, make_units("clusters"))


@pytest.mark.parametrize("design", ["copies", "clusters"])
@pytest.mark.parametrize(
    ("estimator", "outcome"),
    [
        (linear_model.RidgeCV(), "value"),
        (linear_model.LassoCV(alphas=3), "value"),
        (make_pipeline(TargetEncoder(target_type="continuous"), linear_model.Ridge()), "value"),
        (
            make_pipeline(SequentialFeatureSelector(linear_model.Ridge()), linear_model.Ridge()),
            "value",
        ),
        (ensemble.HistGradientBoostingClassifier(max_iter=2, early_stopping=True), "y"),
        (model_selection.TunedThresholdClassifierCV(KNeighborsClassifier(), cv=0.3), "y"),
    ],
)
def test_built_in_validation_splits_by_unit(estimator, outcome, design, monkeypatch):
    splits, split_rows = [], inner_splits._UnitSplitter.split
    sample = make_units(design, outcome).repeated()

    def record_splits(self, x, y, groups=None):
        for split in split_rows(self, x, y):
            splits.extend([split] if len(y) == len(sample) else [])
            yield split

    monkeypatch.setattr(inner_splits._UnitSplitter, "split", record_splits)
    fit_estimator(estimator, sample)
    assert splits
    assert all(set(sample.units[train]).isdisjoint(sample.units[test]) for train, test in splits)


STOPS_EARLY = ensemble.GradientBoostingClassifier(n_estimators=40, n_iter_no_change=2)
PRIVATE_SPLITS = [
    (STOPS_EARLY, "n_iter_no_change=None"),
    (make_pipeline(TO_ARRAY, MLPClassifier(2, max_iter=2, early_stopping=True)), "stopping=False"),
    (linear_model.SGDClassifier("log_loss", early_stopping=True), "early_stopping=False"),
    (
        GridSearchCV(MLPClassifier(2, max_iter=2), {"early_stopping": [False, True]}, cv=2),
        "early_stopping=False",
    ),
]


@pytest.mark.parametrize(("estimator", "remedy"), PRIVATE_SPLITS)
def test_early_stopping_rejects_clusters_and_accepts_copies(estimator, remedy):
    with pytest.raises(heldout.SettingsError, match=remedy):
        fit_estimator(estimator, make_units("clusters"))
    assert list(fit_estimator(estimator, make_units("copies")).classes_) == [0, 1]


def test_early_stopping_gets_copies_as_weights():
    counts = np.random.default_rng(0).integers(1, 6, 120)
    sample = attrs.evolve(make_units("copies"), counts=counts)
    actual = fit_estimator(STOPS_EARLY, sample)
    frame = sample.x.frame()
    expected = clone(STOPS_EARLY).set_params(random_state=0).fit(frame, sample.y, counts)
    np.testing.assert_allclose(actual.predict_proba(frame), expected.predict_proba(frame))


def test_scikit_learn_is_unmodified_during_a_fit():
    class ChecksModules(ensemble.GradientBoostingClassifier):
        def _fit_stages(self, *arguments):
            observed.append(ensemble._gb.train_test_split)
            return super()._fit_stages(*arguments)

    observed = []
    fit_estimator(ChecksModules(n_estimators=2, n_iter_no_change=1), make_units("copies"))
    assert observed == [model_selection.train_test_split]


@pytest.mark.parametrize("is_exact", [True, False])
def test_svc_probabilities_reject_repeated_ids(is_exact):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"id": range(40), "x": rng.normal(size=40), "y": np.arange(40) % 2})
    visits = pd.concat([people, people.assign(x=people.x + (0 if is_exact else 0.01))])
    with pytest.raises(heldout.SettingsError, match="CalibratedClassifierCV"):
        heldout.fit(svm.SVC(probability=True), visits, outcome="y", predictors="x", id="id")
