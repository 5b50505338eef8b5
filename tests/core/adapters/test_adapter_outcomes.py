"""Estimators, fixed rules and function metrics under each kind of outcome and over folds."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import heldout
from tests.support import make_bootstrap, make_sample, run_study, simulate_cohort

NUMERIC = ["exposed", "age"]
DATA = simulate_cohort(150).assign(
    grade=lambda d: pd.qcut(d.sbp, 3, ["low", "mid", "high"]).astype(str),
    time=lambda d: np.random.default_rng(1).exponential(10 - 8 * d.p),
    status=np.random.default_rng(2).binomial(1, 0.7, 150),
)
SURVIVAL = {"outcome": "status", "time": "time", "horizon": 4}


def train_model(spec, sample):
    return heldout.train(heldout.resolve("learner", spec, sample.outcome).plugin, sample, 0)


@pytest.mark.parametrize("absent", [None, "low"])
def test_classifier_probabilities_are_matched_by_label(absent):
    sample = make_sample(DATA, "grade", NUMERIC, outcome_kind="multiclass")
    kept = (DATA.grade != absent).to_numpy()
    codes, labels = pd.factorize(DATA.grade[kept], sort=True)
    estimator = XGBClassifier(n_estimators=2)
    actual = train_model(estimator, sample.take(kept)).predict(sample.x).probabilities
    probabilities = estimator.fit(DATA[NUMERIC][kept], codes).predict_proba(DATA[NUMERIC])
    expected = pd.DataFrame(probabilities, columns=labels)
    np.testing.assert_allclose(actual, expected.reindex(columns=actual.columns, fill_value=0))


def test_multiclass_rules_are_matched_by_label():
    sample = make_sample(DATA, "grade", NUMERIC, outcome_kind="multiclass")
    fitted = LogisticRegression(max_iter=1000).fit(DATA[NUMERIC], DATA.grade)

    def predict_frame(frame):
        return pd.DataFrame(fitted.predict_proba(frame), columns=fitted.classes_).iloc[:, ::-1]

    expected = predict_frame(DATA[NUMERIC])
    for rule in (fitted, predict_frame):
        actual = train_model(heldout.fixed_rule(rule), sample).predict(sample.x).probabilities
        np.testing.assert_allclose(actual[expected.columns], expected)


@pytest.mark.parametrize(
    ("classes", "labels", "event", "column"),
    [
        ((1, 2), (1, 2), 2, 1),
        ((1, 2), (1, 2), 1, 0),
        ((0, 1), (1, 2), 2, 1),
        ((0, 1), (0, 1), 0, 0),
        ((False, True), ("No", "Yes"), "No", 0),
        (("no", "yes"), (0, 1), 1, 1),
        ((1, 2), (0, 1), 1, None),
        ((1, 2), ("well", "ill"), "ill", None),
    ],
)
def test_binary_rule_is_matched_by_label_or_rejected(classes, labels, event, column):
    fitted = LogisticRegression().fit(DATA[NUMERIC], np.array(classes)[DATA.y])
    data, rule = DATA.assign(y=np.array(labels)[DATA.y]), heldout.fixed_rule(fitted)
    if column is None:
        with pytest.raises(heldout.SettingsError, match=r"classes, \[1, 2\], do not match"):
            run_study(data, learners=rule, event=event)
        return
    sample = make_sample(data, event=event)
    expected = fitted.predict_proba(DATA[NUMERIC])[:, column]
    np.testing.assert_allclose(train_model(rule, sample).predict(sample.x).point, expected)


@pytest.mark.parametrize("codes", [("01", "02", "3A"), ("0", "1", "2+")])
def test_estimators_and_rules_get_text_codes_unchanged(codes):
    data = DATA.assign(site=DATA.site.map(dict(zip("abc", codes, strict=True))))
    encoder = make_column_transformer((OneHotEncoder(categories=[list(codes)]), ["site"]))
    pipeline = make_pipeline(encoder, LogisticRegression()).fit(data[["site"]], data.y)
    sample = make_sample(data, predictors=["site"], categorical="site")
    for spec in (pipeline, heldout.fixed_rule(pipeline)):
        actual = train_model(spec, sample).predict(sample.x).point
        np.testing.assert_allclose(actual, pipeline.predict_proba(data[["site"]])[:, 1])


class StepFunction:
    """Like scikit-survival's, it has its first value from time 0 and ends at its last time."""

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __call__(self, time):
        assert 0 <= time <= self.x[-1]
        return self.y[max(np.searchsorted(self.x, time, "right") - 1, 0)]


class ExponentialSurvival(BaseEstimator):
    """The hazard is the crude event rate, doubled where the first column is positive."""

    def fit(self, x, y):
        event, time = (y[name] for name in y.dtype.names)
        assert event.dtype == bool
        self.rate_, self.times_ = event.sum() / time.sum(), np.unique(time)
        return self

    def score(self, x, y):
        return 0.0

    def predict_survival_function(self, x):
        rates = self.rate_ * (1 + (np.asarray(x)[:, 0] > 0))
        return [StepFunction(self.times_, np.exp(-rate * self.times_)) for rate in rates]


@pytest.mark.parametrize(
    "estimator",
    [
        ExponentialSurvival(),
        GridSearchCV(make_pipeline(StandardScaler(), ExponentialSurvival()), {}, cv=2),
    ],
)
def test_survival_estimator_predicts_curves(estimator):
    sample = make_sample(DATA, **SURVIVAL)
    prediction = train_model(estimator, sample).predict(sample.x)
    rates = DATA.status.sum() / DATA.time.sum() * (1 + DATA.exposed)
    for time in (0, 4, 7, 1e6):
        last_time = np.max(DATA.time[DATA.time <= time].to_numpy(), initial=0)
        np.testing.assert_allclose(prediction.cdf(time), 1 - np.exp(-rates * last_time))


def test_fixed_rules_serve_a_time_to_event():
    sample = make_sample(DATA, predictors=NUMERIC, **SURVIVAL)
    target = np.rec.fromarrays([DATA.status == 1, DATA.time])
    fitted = ExponentialSurvival().fit(DATA[NUMERIC], target)
    expected = [1 - curve(4) for curve in fitted.predict_survival_function(DATA[NUMERIC])]
    for rule in (fitted, lambda frame: np.array(expected)):
        prediction = train_model(heldout.fixed_rule(rule), sample).predict(sample.x)
        np.testing.assert_allclose(prediction.point, expected)


def test_unsuitable_survival_estimators_are_rejected():
    competing = DATA.assign(status=np.arange(150) % 3)
    with pytest.raises(heldout.SettingsError, match=r"ExponentialSurvival .* 50 rows .* competing"):
        run_study(competing, learners=ExponentialSurvival(), event=1, **SURVIVAL)
    namespace = {"__module__": "sksurv.svm", "fit": ExponentialSurvival.fit}
    with pytest.raises(heldout.SettingsError, match=r"SurvivalSVM .* predict_survival_function"):
        run_study(DATA, learners=type("SurvivalSVM", (BaseEstimator,), namespace)(), **SURVIVAL)


SITES = {"splitter": {"name": "leave_group_out", "column": "site"}, "predictors": NUMERIC}
AUC = heldout.function_metric(metrics.roc_auc_score, bounds=(0, 1))
BINARY_EQUIVALENTS = {
    "auc": AUC,
    "brier": metrics.brier_score_loss,
    "log_loss": metrics.log_loss,
}


@pytest.mark.parametrize(
    ("settings", "equivalents"),
    [
        (SITES, BINARY_EQUIVALENTS),
        (SITES | {"weights": "age"}, BINARY_EQUIVALENTS),
        ({"splitter": {"name": "kfold", "folds": 3}}, BINARY_EQUIVALENTS),
        (SITES | {"outcome": "sbp"}, {"rmse": metrics.root_mean_squared_error}),
        (
            SITES | SURVIVAL | {"learners": ExponentialSurvival()},
            BINARY_EQUIVALENTS | {"brier": heldout.loss_metric(lambda y, p: (y - p) ** 2)},
        ),
    ],
)
def test_function_metrics_match_built_in_metrics_over_folds(settings, equivalents):
    specs = [*equivalents, *({"name": f, "label": f"f_{k}"} for k, f in equivalents.items())]
    learners = {"learners": "linear"} if settings.get("outcome") == "sbp" else {}
    table = run_study(
        DATA, metrics=specs, resampler=make_bootstrap(5), **learners | settings
    ).metrics
    expected, actual = np.split(table[["estimate", "se"]].to_numpy(), 2)
    np.testing.assert_allclose(actual, expected, equal_nan=False)


@pytest.mark.filterwarnings("ignore:Only one class")
def test_mean_keeps_folds_with_one_class_and_pooling_is_declared():
    data = DATA.assign(y=DATA.y * (DATA.site != "c"))
    pooled = heldout.function_metric(metrics.roc_auc_score, name="pooled", pooled=True)
    result = run_study(data, metrics=[metrics.log_loss, pooled, AUC, "auc"], **SITES)
    y, p = result.predictions.observed, result.predictions.predicted
    log_loss, pooled_auc, within_auc, auc = result.metrics.estimate
    assert log_loss == pytest.approx(metrics.log_loss(y, p))
    assert pooled_auc == pytest.approx(metrics.roc_auc_score(y, p))
    assert pooled_auc != pytest.approx(auc)
    assert within_auc == pytest.approx(auc)
