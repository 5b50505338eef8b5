import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

import heldout
import heldout.testing
from heldout.registry import registry
from tests.support import get_estimates, make_bootstrap, run_study, simulate_cohort


@heldout.loss_metric
def squared_error(y, predicted):
    return (y - predicted) ** 2


@heldout.fixed_rule
def published_score(frame):
    return expit((frame["age"] - 60) / 10)


def unweighted_auc(y, predicted):
    return roc_auc_score(y, predicted)


@pytest.mark.parametrize(
    "design", [{}, {"weights": "age"}, {"cluster": "clinic", "splitter": "holdout"}]
)
def test_function_metrics_match_built_in_metrics(design):
    auc = roc_auc_score if "weights" in design else unweighted_auc
    equivalents = {"brier": squared_error, "auc": heldout.function_metric(auc, bounds=(0, 1))}
    settings = {
        "learners": ["logistic", "tree"],
        "by": "site",
        "resampler": make_bootstrap(8),
    } | design
    data = simulate_cohort().assign(clinic=np.arange(400) % 24)
    expected, actual = (
        run_study(data, metrics=list(specs), **settings)
        for specs in (equivalents, equivalents.values())
    )
    for name in ("metrics", "contrasts", "subgroups"):
        columns = ["estimate", "se"]
        np.testing.assert_allclose(
            actual.tables[name][columns], expected.tables[name][columns], atol=1e-12
        )
    assert actual.metrics.lower.notna().all()


@pytest.mark.parametrize("design", [{}, {"strata": "region"}])
def test_unweighted_function_supports_rescaled_cluster_draws(design):
    """Rescaled cluster draws have non-integer counts; strata have two or three clusters."""
    data = simulate_cohort().assign(clinic=np.arange(400) % 7, region=lambda d: d.clinic % 3)
    table = heldout.evaluate(
        data,
        outcome="y",
        predictions="p",
        metrics=["auc", unweighted_auc],
        cluster="clinic",
        resampler=make_bootstrap(40),
        **design,
    ).metrics
    assert table.se[1] == pytest.approx(table.se[0])


def test_unweighted_function_is_rejected_under_weights():
    with pytest.raises(heldout.SettingsError, match="'unweighted_auc' cannot use sampling weights"):
        run_study(metrics=unweighted_auc, weights="age")


@pytest.mark.parametrize("weights", [None, "p"])
def test_factors_are_encoded_only_for_estimators_without_encoder(weights):
    def make_unpenalised():
        return LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10)

    encoder = make_column_transformer(
        (OneHotEncoder(drop="first"), ["site"]), remainder="passthrough"
    )
    learners = {
        "logistic": "logistic",
        "by name": make_pipeline(encoder, make_unpenalised()),
        "scaled": make_pipeline(StandardScaler(), make_unpenalised()),
        "bare": make_unpenalised(),
    }
    data = simulate_cohort().assign(site=lambda d: d.site.map({"a": 1, "b": 2, "c": 3}))
    specs = [{"name": spec, "label": label} for label, spec in learners.items()]
    result = run_study(
        data, learners=specs, categorical="site", weights=weights, metrics="log_loss"
    )
    np.testing.assert_allclose(result.metrics.estimate, result.metrics.estimate[0])


def test_estimators_are_seeded_and_left_unfitted():
    forest = RandomForestClassifier(5)
    learners = [forest, XGBClassifier(n_estimators=5), HistGradientBoostingClassifier(max_iter=5)]
    first, second = (run_study(learners=learners, metrics="auc").metrics for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    assert (first.estimate > 0.6).all()
    assert not hasattr(forest, "estimators_")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learners": SVC()}, "gives no probabilities"),
        ({"learners": KNeighborsClassifier(), "weights": "p"}, "cannot use sampling weights"),
        ({"learners": LogisticRegression(), "outcome": "sbp"}, "is for a binary or multiclass"),
    ],
)
def test_incompatible_estimator_is_rejected(settings, message):
    with pytest.raises(heldout.SettingsError, match=message):
        run_study(**settings)


def test_fixed_rule_is_scored_without_refitting():
    data = simulate_cohort().assign(y=lambda d: d.y.map({0: "well", 1: "ill"}))
    trained = LogisticRegression().fit(data[["age", "exposed"]], data.y)
    result = run_study(
        data, learners=[published_score, heldout.fixed_rule(trained)], event="ill", splitter="kfold"
    )
    rule, model = (rows.predicted for _, rows in result.predictions.groupby("learner", sort=False))
    np.testing.assert_allclose(rule, expit((data.age - 60) / 10))
    np.testing.assert_allclose(model, trained.predict_proba(data[["age", "exposed"]])[:, 0])


def test_register_adds_and_replaces_names(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    for power in (1, 2):
        heldout.register(heldout.loss_metric(lambda y, p, k=power: abs(y - p) ** k, name="custom"))
    heldout.register(published_score)
    estimates = get_estimates(
        run_study(
            learners=["published_score", "tree"], metrics=["custom", "brier"], n_jobs=2
        ).metrics
    )
    assert estimates["published_score", "custom"] == pytest.approx(
        estimates["published_score", "brier"]
    )
    with pytest.raises(heldout.PluginError, match="not the class of"):
        heldout.register(print)


@heldout.testing.conformance(
    squared_error,
    published_score,
    heldout.function_metric(roc_auc_score, outcomes=("binary",), better="higher"),
)
@pytest.mark.filterwarnings("ignore:Only one class")
def test_adapter_conformance(check):
    check()
