"""A file that is meant to be shared returns nobody's values."""

import attrs
import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, linear_model, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer
from sklearn.isotonic import IsotonicRegression
from sklearn.kernel_approximation import Nystroem
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import heldout

RNG = np.random.default_rng(0)
# 100 is also the default number of alphas, estimators and hidden units.
DATA = pd.DataFrame(RNG.normal(size=(100, 4)), columns=["a", "b", "c", "value"]).assign(
    site=RNG.choice(["e", "w", "n"], 100),
    case=RNG.integers(2, size=100),
    stage=np.arange(100) % 6,
    years=RNG.exponential(size=100),
)
DATA["value"] += DATA.a
DATA["rank"] = DATA.years.rank()
DATA["incomplete"] = DATA.a.mask(DATA.index % 3 > 0)
BINARY = {"outcome": "case"}
MULTICLASS = {"outcome": "stage", "outcome_kind": "multiclass"}
SURVIVAL = {"outcome": "case", "time": "years", "horizon": 1}
NEIGHBORS = KNeighborsRegressor(algorithm="brute")


def fit_model(learner, **roles):
    roles = {"outcome": "value", "predictors": ["a", "b", "c", "site"]} | roles
    return heldout.fit(learner, DATA, n_jobs=1, **roles)


def make_encoded(*steps, **options):
    columns = (OneHotEncoder(), ["site"]), (StandardScaler(), ["a", "b"])
    return make_pipeline(make_column_transformer(*columns, **options), *steps)


def format_case(value):
    return " ".join(str(value).split())[:40]


@pytest.mark.parametrize(
    ("learner", "roles", "message"),
    [
        (PLSRegression(), {}, "PLSRegression holds"),
        (ensemble.BaggingRegressor(PLSRegression(), 2, max_samples=0.5), {}, "PLSRegression holds"),
        (ensemble.ExtraTreesRegressor(2), {}, "min_samples_leaf=5"),
        (ensemble.GradientBoostingRegressor(n_estimators=30), {}, "min_samples_leaf=5"),
        (ensemble.HistGradientBoostingRegressor(max_iter=2, min_samples_leaf=1), {}, "leaf=5"),
        (DecisionTreeClassifier(), BINARY, "min_samples_leaf=5"),
        (
            IsotonicRegression(out_of_bounds="clip"),
            {"outcome": "years", "predictors": "rank"},
            "Iso",
        ),
        (make_encoded(svm.SVR(epsilon=1)), {}, "SVR holds"),
        (make_encoded(Nystroem(n_components=9), linear_model.Ridge()), {}, "Nystroem holds"),
        (CalibratedClassifierCV(make_encoded(PCA(2), svm.SVC()), cv=2), BINARY, "SVC holds"),
        (KNeighborsClassifier(algorithm="brute"), BINARY | {"predictors": "site"}, "KNeighbors"),
        (
            ensemble.StackingRegressor([("a", linear_model.Ridge())], svm.SVR(), passthrough=True),
            {},
            "SVR holds",
        ),
        (
            TransformedTargetRegressor(transformer=QuantileTransformer(n_quantiles=100)),
            {},
            "QuantileTransformer holds",
        ),
        ("linear", {"predictors": ["incomplete", "b"], "imputer": KNNImputer()}, "KNNImputer"),
        ({"name": "best_of", "learners": [NEIGHBORS, svm.SVR()], "folds": 2}, {}, "holds training"),
        (
            heldout.fixed_rule(clone(NEIGHBORS).fit(DATA[["a"]][:9] + 1, DATA.b[:9])),
            {},
            "KNeighbors",
        ),
        ({"name": "forest", "trees": 20}, {}, "min_leaf=5"),
        ({"name": "tree", "min_leaf": 1, "min_split": 2}, {}, "min_leaf=5"),
        ({"name": "forest", "trees": 2}, SURVIVAL, "follow-up time"),
        ("tree", SURVIVAL, "follow-up time"),
    ],
    ids=format_case,
)
def test_model_that_returns_values_needs_the_option(learner, roles, message, tmp_path):
    fit, path = fit_model(learner, **roles), tmp_path / "model.heldout"
    with pytest.raises(heldout.SettingsError, match=f"{message}.*include_fingerprints=True"):
        fit.save(path)
    assert not path.exists()
    fit.save(path, include_fingerprints=True)
    loaded = heldout.load_fit(path)
    np.testing.assert_array_equal(loaded.predict(DATA).mean, fit.predict(DATA).mean)
    with pytest.raises(heldout.SettingsError, match=message):
        loaded.save(path)


@pytest.mark.parametrize(
    ("learner", "roles"),
    [
        (linear_model.LassoCV(cv=5), {}),
        (make_encoded(PCA(3), linear_model.Ridge()), {}),
        (make_encoded(linear_model.LogisticRegression()), MULTICLASS),
        (MLPRegressor(max_iter=2), {}),
        (ensemble.ExtraTreesRegressor(2, min_samples_leaf=5), {}),
        (ensemble.HistGradientBoostingRegressor(max_iter=2), {}),
        (ensemble.StackingRegressor([("a", linear_model.Ridge())], passthrough=True), {}),
        ({"name": "forest", "trees": 20}, BINARY),
        ({"name": "forest", "trees": 20}, MULTICLASS),
        ("tree", {}),
    ],
    ids=format_case,
)
def test_model_of_summaries_is_saved(learner, roles, tmp_path):
    fit = fit_model(learner, **roles)
    fit.save(tmp_path / "model.heldout")
    actual = heldout.load_fit(tmp_path / "model.heldout").predict_table(DATA)
    pd.testing.assert_frame_equal(actual, fit.predict_table(DATA))


def test_sparse_rows_are_detected(tmp_path):
    fit = fit_model(make_encoded(svm.SVR(epsilon=1), sparse_threshold=1))
    with pytest.raises(heldout.SettingsError, match="SVR holds training rows"):
        fit.save(tmp_path / "model.heldout")


def count_returned_outcomes(fit):
    model = fit.fitted["value"].model.model
    leaves = np.concatenate([tree.value[tree.predictor == -1] for tree in model.trees])
    values = model.y_min + model.y_range * leaves
    return (np.abs(values - DATA.value.to_numpy()[:, None]) < 1e-9).any(axis=1).sum()


def test_min_leaf_makes_a_forest_shareable_despite_bootstrap_copies(tmp_path):
    assert count_returned_outcomes(fit_model("forest")) > 20
    fit_model({"name": "forest", "min_leaf": 5, "node_size": 1}).save(tmp_path / "model.heldout")
    assert count_returned_outcomes(heldout.load_fit(tmp_path / "model.heldout")) == 0


@heldout.savable
@attrs.frozen(eq=False)
class ModelWithExtras(heldout.Model):
    extras: object

    def predict(self, x):
        return np.zeros(len(x))


@pytest.mark.parametrize(
    "extract",
    [
        lambda sample: {"w": (sample.y * 3 + 1).tolist()},
        lambda sample: np.sort(sample.y)[::2],
        lambda sample: sample.x.design()[::-9].astype(np.float32),
        lambda sample: (sample.x.values - 5).T / 2,
    ],
)
def test_plugin_that_declares_nothing_is_detected(extract, tmp_path):
    class KeepsRows(heldout.Learner):
        name, outcomes = "keeps_rows", ("continuous",)

        def fit(self, sample, seed):
            return ModelWithExtras(extract(sample))

    with pytest.raises(heldout.SettingsError, match="ModelWithExtras holds training rows"):
        fit_model(KeepsRows).save(tmp_path / "model.heldout")


def test_fit_from_a_file_without_the_check_is_judged_by_its_shapes(tmp_path):
    def save_unchecked(learner):
        fit = fit_model(learner)
        fitted = {"value": attrs.evolve(fit.fitted["value"], disclosures=None)}
        attrs.evolve(fit, fitted=fitted).save(tmp_path / "model.heldout")

    save_unchecked(make_encoded(PCA(3), linear_model.Ridge()))
    with pytest.raises(heldout.SettingsError, match="PLSRegression holds"):
        save_unchecked(PLSRegression())
