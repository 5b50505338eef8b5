"""scikit-learn estimators give the predictions of `cross_val_predict` on the same folds."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import ensemble, linear_model
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFECV, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    RandomizedSearchCV,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRegressor

import heldout
from heldout.execution.tasks import limit_threads
from tests.support import PREDICTORS, make_sample, run_study, simulate_cohort

DATA = simulate_cohort(120).assign(w=lambda d: np.exp(2 * d.p), age=lambda d: (d.age - 50) / 10)
FOLDS = list(KFold(2).split(DATA))
TREE = DecisionTreeClassifier(max_depth=2, random_state=0)
XGB = XGBClassifier(n_estimators=3, random_state=0)
DEPTHS = {"max_depth": [1, 2, 4]}
MEMBERS = [("linear", LogisticRegression()), ("tree", TREE)]
ENCODER = make_column_transformer((OneHotEncoder(), ["site"]), remainder=StandardScaler())
ENCODED = make_pipeline(ENCODER, LogisticRegression())

# Each value is an estimator and the keyword by which scikit-learn gives it weights, if it has one.
INDICATOR_ESTIMATORS = {
    "bare": (LogisticRegression(), "sample_weight"),
    "knn": (KNeighborsClassifier(), None),
    "bayes": (GaussianNB(), "sample_weight"),
    "scaled xgboost": (make_pipeline(StandardScaler(), XGB), "xgbclassifier__sample_weight"),
    "union": (
        make_pipeline(make_union(PCA(2), StandardScaler()), GaussianNB()),
        "gaussiannb__sample_weight",
    ),
    "ufunc": (
        make_pipeline(FunctionTransformer(np.tanh), GaussianNB()),
        "gaussiannb__sample_weight",
    ),
    "selection": (make_pipeline(SelectFromModel(TREE), GaussianNB()), "gaussiannb__sample_weight"),
    "rfecv": (RFECV(TREE, cv=2), None),
    "grid": (GridSearchCV(TREE, DEPTHS, cv=2), "sample_weight"),
    "scored grid": (GridSearchCV(TREE, DEPTHS, cv=2, scoring="neg_brier_score"), "sample_weight"),
    "two scores": (
        GridSearchCV(TREE, DEPTHS, cv=2, scoring=["accuracy", "roc_auc"], refit="roc_auc"),
        "sample_weight",
    ),
    "random search": (
        RandomizedSearchCV(TREE, DEPTHS, n_iter=2, cv=2, random_state=0),
        "sample_weight",
    ),
    "stack": (ensemble.StackingClassifier(MEMBERS), "sample_weight"),
    "passthrough": (
        ensemble.StackingClassifier([("x", XGB)], cv=2, passthrough=True),
        "sample_weight",
    ),
    "voting": (ensemble.VotingClassifier([*MEMBERS, ("x", XGB)], voting="soft"), "sample_weight"),
    "calibrated": (CalibratedClassifierCV(LinearSVC(random_state=0), cv=2), "sample_weight"),
    "default calibrated": (
        make_pipeline(PCA(), CalibratedClassifierCV(cv=2)),
        "calibratedclassifiercv__sample_weight",
    ),
    "bagging": (ensemble.BaggingClassifier(TREE, 3, random_state=0), "sample_weight"),
    "bagged knn": (
        ensemble.BaggingClassifier(KNeighborsClassifier(), 3, random_state=0),
        "sample_weight",
    ),
    "adaboost": (
        make_pipeline(PCA(), ensemble.AdaBoostClassifier(n_estimators=3, random_state=0)),
        "adaboostclassifier__sample_weight",
    ),
    "forest": (ensemble.RandomForestClassifier(3, random_state=0, n_jobs=2), "sample_weight"),
    "lasso": (make_pipeline(PCA(), linear_model.LassoCV(cv=2, alphas=5)), "lassocv__sample_weight"),
    "ridge": (make_pipeline(PCA(), linear_model.RidgeCV(cv=2)), "ridgecv__sample_weight"),
    "log target": (
        TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp),
        "sample_weight",
    ),
    "scaled target": (TransformedTargetRegressor(transformer=StandardScaler()), "sample_weight"),
    "regression stack": (ensemble.StackingRegressor([("ridge", Ridge())], cv=2), "sample_weight"),
}
FACTOR_ESTIMATORS = {
    "encoder": (ENCODED, "logisticregression__sample_weight"),
    "imputed encoder": (
        make_pipeline(
            SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"), TREE
        ),
        None,
    ),
    "target encoder": (
        make_pipeline(
            make_column_transformer((TargetEncoder(cv=KFold(2)), ["site"])), GaussianNB()
        ),
        "gaussiannb__sample_weight",
    ),
    "pipeline search": (
        GridSearchCV(ENCODED, {"logisticregression__fit_intercept": [True, False]}, cv=2),
        None,
    ),
    "pipeline stack": (ensemble.StackingClassifier([("a", ENCODED), ("b", XGB)], cv=2), None),
    "xgboost": (XGB, "sample_weight"),
    "xgboost regression": (XGBRegressor(n_estimators=3, random_state=0), "sample_weight"),
    "histogram": (
        make_pipeline(ensemble.HistGradientBoostingClassifier(max_iter=3)),
        "histgradientboostingclassifier__sample_weight",
    ),
}
ESTIMATORS = INDICATOR_ESTIMATORS | FACTOR_ESTIMATORS


@pytest.fixture(autouse=True)
def use_one_thread():
    """As in a study. On tiny data, OpenMP threads only add waiting time."""
    with limit_threads(["xgboost"]):
        yield


def predict_folds(estimator, data=DATA, **roles):
    outcome = "y" if is_classifier(estimator) else "sbp"
    sample = make_sample(data, outcome, **roles)
    learner = heldout.resolve("learner", estimator, sample.outcome).plugin
    parts = [
        heldout.train(learner, sample.take(train), 0).predict(sample.x.take(test)).point
        for train, test in FOLDS
    ]
    return np.concatenate(parts)


def predict_reference(estimator, frame, keywords=()):
    """Each training fold's weights have mean one, as in a study."""
    weights = np.concatenate([DATA.w[test] / DATA.w[test].mean() for _, test in FOLDS])
    options = {"cv": FOLDS, "params": dict.fromkeys(keywords, weights)}
    if is_classifier(estimator):
        return cross_val_predict(estimator, frame, DATA.y, method="predict_proba", **options)[:, 1]
    return cross_val_predict(estimator, frame, DATA.sbp, **options)


@pytest.mark.parametrize(
    ("name", "weights"),
    [(name, w) for name, (_, key) in ESTIMATORS.items() for w in ([None, "w"] if key else [None])],
)
def test_predictions_match_cross_val_predict(name, weights):
    estimator, keyword = ESTIMATORS[name]
    frame = DATA[PREDICTORS].astype({"site": "category", "exposed": float})
    if name in INDICATOR_ESTIMATORS:
        frame = pd.get_dummies(frame, drop_first=True, dtype=float)
    reference = clone(estimator)
    if isinstance(reference, ensemble.StackingClassifier):
        reference.final_estimator = LogisticRegression()  # the default, but with predict_proba
    elif isinstance(reference, ensemble.StackingRegressor):
        reference.final_estimator = linear_model.RidgeCV()
    expected = predict_reference(reference, frame, [keyword] if weights else [])
    np.testing.assert_allclose(predict_folds(estimator, weights=weights), expected, atol=1e-6)


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda pipeline: GridSearchCV(pipeline, {"logisticregression__alpha": [1e-3, 0.1]}, cv=2),
        lambda pipeline: CalibratedClassifierCV(pipeline, cv=2),
        lambda pipeline: ensemble.VotingClassifier([("a", pipeline)], voting="soft"),
    ],
)
def test_weights_reach_nested_pipelines(wrap, is_routed):
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=is_routed)
        final = LogisticRegression().set_fit_request(sample_weight=True)
        final.set_score_request(sample_weight=True)
        encoder = make_column_transformer((OneHotEncoder(), ["site"]), remainder=scaler)
        routed = wrap(make_pipeline(encoder, final))
        expected = predict_reference(routed, DATA[PREDICTORS], ["sample_weight"])
    with sklearn.config_context(enable_metadata_routing=is_routed):
        actual = predict_folds(routed if is_routed else wrap(ENCODED), weights="w")
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_weight_alias_is_honoured():
    expected = predict_folds(ENCODED, weights="w")
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        encoder = make_column_transformer((OneHotEncoder(), ["site"]), remainder=scaler)
        final = LogisticRegression().set_fit_request(sample_weight="survey")
        final.set_score_request(sample_weight=False)
        actual = predict_folds(make_pipeline(encoder, final), weights="w")
    np.testing.assert_allclose(actual, expected)


def test_ensemble_with_unweighted_member_is_rejected_under_weights():
    voting = ensemble.VotingClassifier([*MEMBERS, ("knn", KNeighborsClassifier())], voting="soft")
    with pytest.raises(heldout.SettingsError, match="cannot use sampling weights"):
        run_study(DATA, learners=voting, weights="w")


@pytest.mark.parametrize("dtype", [object, "str", ["object", "string"], "category"])
def test_dtype_selectors_find_factors(dtype):
    encoder = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_include=dtype)),
        (StandardScaler(), make_column_selector(dtype_exclude=dtype)),
    )
    actual = predict_folds(make_pipeline(encoder, LogisticRegression()))
    np.testing.assert_allclose(actual, predict_folds(ENCODED))


def test_indicator_names_are_valid_and_distinct():
    data = DATA.assign(site=DATA.site.map({"a": "0", "b": "<5", "c": "[5"}))
    estimator = ensemble.VotingClassifier([*MEMBERS, ("x", XGB)], voting="soft")
    np.testing.assert_allclose(predict_folds(estimator, data), predict_folds(estimator))


def test_custom_numeric_transformer_gets_indicators():
    doubled = make_pipeline(FunctionTransformer(lambda x: 2 * np.asarray(x, float)), TREE)
    np.testing.assert_allclose(predict_folds(doubled), predict_folds(TREE))


class Wrapper(ClassifierMixin, BaseEstimator):
    """Predicts with a function, whatever the training rows."""

    def __init__(self, function=None):
        self.function = function

    def fit(self, x, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, x):
        return self.function(np.asarray(x)[:, :2].astype(float))


class ModelWrapper(Wrapper):
    """`function` is a fitted classifier."""

    def predict_proba(self, x):
        return self.function.predict_proba(x)


FITTED = KNeighborsClassifier(1).fit(DATA[["exposed", "age"]].to_numpy(), DATA.y)


@pytest.mark.parametrize(
    "estimator",
    [
        FrozenEstimator(FITTED),
        make_pipeline(StandardScaler(), FrozenEstimator(FITTED)),
        make_pipeline(FrozenEstimator(PCA().fit(np.eye(2))), TREE),
        make_pipeline(FunctionTransformer(FITTED.predict_proba), TREE),
        CalibratedClassifierCV(FrozenEstimator(FITTED)),
        ensemble.StackingClassifier([("knn", FITTED)], cv="prefit"),
        GridSearchCV(make_pipeline(TREE), {"decisiontreeclassifier": [FrozenEstimator(FITTED)]}),
        ModelWrapper(FITTED),
        Wrapper(lambda x: FITTED.predict_proba(x)),
        ensemble.VotingClassifier(
            [*MEMBERS, ("rule", Wrapper(lambda x: FITTED.predict_proba(x)))], voting="soft"
        ),
    ],
)
def test_estimator_that_is_not_refitted_is_rejected(estimator):
    with pytest.raises(heldout.SettingsError, match=r"not refitted.*fixed_rule"):
        run_study(DATA, learners=estimator)


def test_custom_estimator_that_learns_is_accepted():
    class Bayes(GaussianNB):
        pass

    result = run_study(DATA, learners=[Bayes(), GaussianNB()], predictors="age", metrics="brier")
    assert result.metrics.estimate.nunique() == 1


def test_config_and_inner_seeds_are_independent_of_workers():
    by_name = make_column_transformer((TargetEncoder(), ["exposed"]), (PCA(), ["age"]))
    pipeline = make_pipeline(SimpleImputer(), by_name, KNeighborsClassifier())
    grid = {"kneighborsclassifier__n_neighbors": [3, 4, 5, 6]}
    search = GridSearchCV(pipeline, grid, cv=KFold(2, shuffle=True))
    with sklearn.config_context(transform_output="pandas"):  # `by_name` requires it
        serial, parallel = (
            run_study(DATA, learners=[search, "logistic"], metrics="brier", n_jobs=n_jobs)
            for n_jobs in (1, 2)
        )
    assert serial.predictions.learner.nunique() == 2
    pd.testing.assert_frame_equal(serial.predictions, parallel.predictions, check_exact=True)


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        (XGB, True),
        (LogisticRegression(), False),
        (make_pipeline(StandardScaler(), XGB), True),
        (make_pipeline(PCA(), XGB), False),
        (make_pipeline(SimpleImputer(), LogisticRegression()), True),
    ],
)
def test_takes_missing_follows_tags(estimator, expected):
    assert heldout.resolve("learner", estimator, "binary").plugin.takes_missing is expected
