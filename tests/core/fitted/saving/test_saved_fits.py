import json
import os
import sys
import zipfile

import attrs
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LassoCV, LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold, RepeatedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import heldout
import heldout.testing
from heldout import state
from heldout.fitted.saving import archive, estimators
from heldout.fitted.saving.codec import Decoder, Encoder
from heldout.labels import LabelledCode
from heldout.registry import registry
from tests.support import PREDICTORS, run_study, simulate_cohort

TRAIN, NEW = simulate_cohort(200), simulate_cohort(150, seed=1)
PLUGIN = """
    import numpy as np
    import heldout

    class Rate(heldout.Model):
        def __init__(self, value):
            self.value = value
        def predict(self, x):
            return np.full(len(x), self.value)
        def get_state(self):
            return {"value": self.value}
        @classmethod
        def from_state(cls, state):
            return cls(state["value"])

    class Prevalence(heldout.Learner):
        name = "prevalence"
        def fit(self, sample, seed):
            return Rate(sample.y.mean())

    @heldout.hookimpl
    def heldout_learners():
        return [Prevalence]
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.heldout"


def fit_model(learner="logistic", data=TRAIN, **roles):
    return heldout.fit(learner, data, **{"outcome": "y", "predictors": PREDICTORS} | roles)


def fit_survival(learner, **roles):
    return fit_model(learner, time="sbp", horizon=120, **roles)


def reload_fit(fit, path, **options):
    fit.save(path, **options)
    return heldout.load_fit(path)


def replace_text(path, old, new):
    """Edit the state and recompute the checksums, as a faulty writer would."""
    contents = archive.read_archive(path)
    assert old.encode() in contents.state
    edited = contents.state.replace(old.encode(), new.encode())
    archive.write_archive(path, contents._replace(state=edited))


def copy_through_codec(value):
    encoder = Encoder()
    data = json.loads(json.dumps(encoder.encode(value), allow_nan=False))
    return Decoder(encoder.buffer, state.find_savable_class).decode(data)


def test_codec_keeps_types_and_memory_order():
    value = {1: (np.float32(0.1), -np.inf, b"\0"), "class": [None, True, 2**70, {"array": "é"}]}
    assert repr(copy_through_codec(value)) == repr(value)
    matrix = copy_through_codec(np.arange(6, dtype=">i2").reshape(2, 3).T)
    assert matrix.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert matrix.flags.f_contiguous
    assert matrix.flags.writeable
    label = copy_through_codec(LabelledCode.from_value_labels({2: "female"})[2])
    assert (label, label.code) == ("female", 2)


@pytest.mark.parametrize("value", [np.array([None]), np.ma.array([1.0]), len, {1}, pd.Series([1])])
def test_codec_refuses_other_values(value):
    with pytest.raises(heldout.SettingsError, match="savable"):
        Encoder().encode([value])


def test_loaded_fit_accepts_one_level_and_reordered_columns(path):
    fit = fit_model({"name": "logistic", "formula": "age * site"})
    rows = NEW[NEW.site == "c"]
    actual = reload_fit(fit, path).predict(rows[["site", "exposed", "age"]]).mean
    np.testing.assert_allclose(actual, fit.predict(NEW).mean[NEW.site == "c"], rtol=1e-12)


def test_loaded_fit_gives_the_same_report_and_saves_the_same_bytes(path):
    with pytest.warns(heldout.PluginWarning, match="sbp"):
        fit = fit_model(outcome=["y", "sbp"])
    loaded, content = reload_fit(fit, path), path.read_bytes()
    assert loaded.failures == fit.failures
    assert repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(
        heldout.assess(loaded, NEW).overall, heldout.assess(fit, NEW).overall
    )
    loaded.save(path)
    assert path.read_bytes() == content


def test_fit_that_was_adapted_to_a_new_site_round_trips(path):
    rows = NEW.assign(site="d", sbp=NEW.sbp + 10)
    fit = heldout.calibrate(fit_model("linear", outcome="sbp"), rows[:50], by="site")
    expected = fit.predict_table(rows[50:], quantiles=0.97)
    assert expected.z.count() == 100
    actual = reload_fit(fit, path).predict_table(rows[50:], quantiles=0.97)
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_default_file_holds_no_hash_or_value_of_a_row(path):
    data = TRAIN.assign(person=np.arange(200), age=TRAIN.age.mask(TRAIN.index % 9 == 0))
    fit = fit_model(data=data, id="person", imputer="iterative")
    fingerprints = fit.fitted["y"].guards[0].fingerprints
    ages = data.age.dropna().sort_values().to_numpy()
    values = [*fingerprints.rows, *fingerprints.ids, *ages[1:-1]]
    fit.save(path)
    assert sum(value.tobytes() in path.read_bytes() for value in values) <= 1  # the median
    fit.save(path, include_fingerprints=True)
    assert all(value.tobytes() in path.read_bytes() for value in fingerprints.rows)


def test_digest_refuses_the_whole_training_table(path, tmp_path):
    loaded = reload_fit(fit_model(), path)
    TRAIN.sample(frac=1, random_state=0).to_csv(tmp_path / "train.csv")
    with pytest.raises(heldout.ReuseError, match="200 of the 200 rows"):
        heldout.assess(loaded, tmp_path / "train.csv")
    with pytest.raises(heldout.ReuseError, match="200 of the 200 rows"):
        run_study(TRAIN, learners=[loaded])
    assert heldout.assess(loaded, TRAIN, allow_in_sample=True).label == "in-sample"
    assert "saved without fingerprints" in " ".join(repr(heldout.assess(loaded, NEW)).split())
    with pytest.raises(heldout.HeldoutError, match="Calibrate it before saving"):
        heldout.calibrate(loaded, TRAIN)


def test_digest_refuses_a_calibration_table_with_a_missing_group(path):
    rows = NEW.assign(ward=np.where(NEW.index == 0, None, np.tile(["e", "w"], 75)))
    loaded = reload_fit(heldout.calibrate(fit_model(), rows, by="ward"), path)
    with pytest.raises(heldout.ReuseError, match="used to calibrate"):
        heldout.assess(loaded, rows)


def test_digest_refuses_a_table_whose_study_excluded_more_rows(path):
    data = TRAIN.assign(weight=1.0 * (TRAIN.index >= 5))
    result = run_study(data, weights="weight", final_fit=True)
    loaded = reload_fit(result.fits["logistic"], path)
    for table in (TRAIN, TRAIN[5:]):
        with pytest.raises(heldout.ReuseError):
            heldout.assess(loaded, table)


def test_fingerprints_refuse_part_of_the_training_table(path):
    loaded = reload_fit(fit_model(), path, include_fingerprints=True)
    with pytest.raises(heldout.ReuseError, match="60 of the 60 rows"):
        heldout.assess(loaded, TRAIN[:60])


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(
            make_column_transformer((OneHotEncoder(), ["site"]), remainder=StandardScaler()),
            LogisticRegression(),
        ),
        CalibratedClassifierCV(RandomForestClassifier(2, min_samples_leaf=5), cv=2),
        HistGradientBoostingClassifier(max_iter=2),
        GridSearchCV(LogisticRegression(), {"alpha": [0.1, 1]}, cv=2, scoring="roc_auc"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_estimator_round_trip(path, estimator):
    fit = fit_model(estimator, imputer=SimpleImputer())
    rows = NEW.assign(age=NEW.age.mask(NEW.index % 5 == 0))
    np.testing.assert_array_equal(reload_fit(fit, path).predict(rows).mean, fit.predict(rows).mean)


SCALED = make_pipeline(StandardScaler(), LogisticRegression())


@pytest.mark.parametrize("design", [["weights"], ["cluster"], ["weights", "cluster"]], ids="-".join)
@pytest.mark.parametrize(
    ("estimator", "outcome"),
    [
        (SCALED, "y"),
        (GridSearchCV(SCALED, {"logisticregression__alpha": [1]}, cv=2, scoring="roc_auc"), "y"),
        (GridSearchCV(CalibratedClassifierCV(SCALED, cv=2), {}, cv=GroupKFold(2)), "y"),
        (LassoCV(alphas=3, cv=RepeatedKFold(n_splits=2, n_repeats=1)), "sbp"),
        (make_pipeline(StandardScaler(), RidgeCV()), "sbp"),
    ],
)
def test_estimator_with_weights_or_clusters_round_trip(path, estimator, outcome, design):
    data = TRAIN.assign(weights=1 + TRAIN.index % 3, cluster=TRAIN.index // 4)
    fit = fit_model(estimator, data, outcome=outcome, **{name: name for name in design})
    np.testing.assert_array_equal(reload_fit(fit, path).predict(NEW).mean, fit.predict(NEW).mean)


def test_other_scikit_learn_version_is_named(path, monkeypatch):
    fit = fit_model(SCALED)
    with monkeypatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", "1.2.3")
        patch.setattr(sklearn, "__version__", "1.2.3")
        fit.save(path)
    message = rf"scikit-learn 1\.2\.3, but scikit-learn {sklearn.__version__} is installed"
    with pytest.warns(heldout.PluginWarning, match=message):
        heldout.load_fit(path)
    monkeypatch.delattr(StandardScaler, "transform")
    with pytest.raises(heldout.DataError, match=message):
        heldout.load_fit(path)


def test_estimator_tree_indices_are_checked():
    forest = RandomForestClassifier(1, random_state=0).fit(TRAIN[["age"]], TRAIN.y)
    forest.estimators_[0].tree_.children_left[0] = 10**6
    with pytest.raises(ValueError, match="index out of range"):
        estimators.load_estimator(estimators.dump_estimator(forest))


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (heldout.fixed_rule(lambda x: np.full(len(x), 0.3)), "not savable"),
        (make_pipeline(FunctionTransformer(lambda x: x), LogisticRegression()), "lambda"),
        ({"name": "logistic", "formula": "I(age.clip(0, 60))"}, "saved formula cannot use"),
    ],
)
def test_code_is_refused_and_the_earlier_file_is_kept(path, learner, message):
    fit_model().save(path)
    content = path.read_bytes()
    with pytest.raises(heldout.SettingsError, match=message):
        fit_model(learner).save(path)
    assert path.read_bytes() == content


def test_failed_write_leaves_the_earlier_file_alone(path, monkeypatch):
    fit_model().save(path)
    content = path.read_bytes()

    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(heldout.HeldoutError, match="No space left"):
        fit_model(data=NEW).save(path)
    assert path.read_bytes() == content
    assert list(path.parent.iterdir()) == [path]


def test_data_file_is_not_overwritten(path):
    TRAIN.to_csv(path)
    with pytest.raises(heldout.HeldoutError, match="is not a saved fit"):
        fit_model().save(path)
    with pytest.raises(heldout.DataError, match="is not a saved fit"):
        heldout.load_fit(path)


def test_damage_gives_an_error_or_the_same_predictions(path):
    fit = fit_model()
    fit.save(path)
    content, expected, error_count = path.read_bytes(), fit.predict(NEW).mean, 0
    indices = range(0, len(content), 13)
    for index in indices:
        path.write_bytes(content[:index])
        with pytest.raises(heldout.DataError):
            heldout.load_fit(path)
        path.write_bytes(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        try:
            np.testing.assert_array_equal(heldout.load_fit(path).predict(NEW).mean, expected)
        except heldout.DataError:
            error_count += 1
    assert error_count > 0.9 * len(indices)


def test_compressed_and_oversized_files_are_refused(path, monkeypatch):
    fit_model().save(path)
    compressed = path.with_name("compressed.heldout")
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(compressed, "w") as output:
        for name in source.namelist():
            output.writestr(name, source.read(name), zipfile.ZIP_DEFLATED)
    with pytest.raises(heldout.DataError, match="compressed member"):
        heldout.load_fit(compressed)
    monkeypatch.setitem(archive._MAX_MEMBER_SIZES, "arrays.bin", 100)
    with pytest.raises(heldout.DataError, match="the limit of a saved fit is 100"):
        heldout.load_fit(path)
    with pytest.raises(heldout.DataError, match="the limit of a saved fit is 100"):
        fit_model().save(path)


def test_newer_format_names_both_versions(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 99)
        fit_model().save(path)
    with pytest.raises(heldout.DataError, match=rf"version 99 .* up to {archive.FORMAT_VERSION}"):
        heldout.load_fit(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("heldout:column", "wave:Wave_read", "No installed code declares"),
        ('"<f8",[1]', '"<f8",[1000000000000]', "needs 8,000,000,000,000 bytes"),
        ('"<f8"', '"|O"', "dtype='|O'"),
        ('"censoring_learner":"cox"', '"censoring_learner":"wave.open"', "installed learner"),
        ('"times":{"array":["<f8"', '"times":{"array":["<i8"', "does not reproduce"),
    ],
)
def test_invalid_state_is_refused_without_an_import(path, old, new, message):
    fit_survival("cox", censoring_learner="cox").save(path)
    replace_text(path, old, new)
    with pytest.raises(heldout.HeldoutError, match=message):
        heldout.load_fit(path)
    assert "wave" not in sys.modules


@pytest.mark.parametrize(
    ("field", "value"),
    [("predictor", 3), ("predictor", -2), ("left", 0), ("left", 10**6), ("subsets", 200)],
)
def test_tree_indices_are_checked(field, value):
    model = fit_survival({"name": "forest", "trees": 1}, predictors="site").fitted["y"].model.model
    copy_through_codec(model)
    getattr(model.trees[0], field)[1 if field == "subsets" else 0] = value
    with pytest.raises(ValueError, match=f"'{field}' has an index out of range"):
        copy_through_codec(model)


def test_leaf_indices_and_input_codes_are_checked():
    fitted = fit_survival("tree").fitted["y"]
    model, x = fitted.model.model, fitted.schema.encode_features(NEW)
    with pytest.raises(ValueError, match="columns and levels"):
        model.predict(x.assign("site", 3))
    model.events.exits[0] = len(model.status)
    with pytest.raises(ValueError, match="'exits' has an index out of range"):
        copy_through_codec(model)


def test_booster_indices_are_checked():
    trees = fit_model({"name": "boosting", "rounds": 1}).fitted["y"].model.model.trees
    model = json.loads(trees.get_state()["model"])
    model["learner"]["gradient_booster"]["model"]["trees"][0]["split_indices"][0] = 99
    with pytest.raises(ValueError, match="index out of range"):
        type(trees).from_state({"model": json.dumps(model).encode()})


def test_plugin_round_trip_and_missing_distribution(path, install, monkeypatch):
    install("riverside_rates", PLUGIN)
    assert reload_fit(fit_model("prevalence"), path).predict(NEW).mean[0] == TRAIN.y.mean()
    monkeypatch.setattr(registry, "_find_entry_points", list)
    registry.load_entry_points.cache_clear()
    del state._CLASSES["riverside_rates:Rate"]
    with pytest.raises(heldout.PluginError, match=r"Install riverside_rates 1\.0"):
        heldout.load_fit(path)


def test_class_is_found_after_moving_within_its_package(path):
    fit_model().save(path)
    replace_text(path, "heldout:column", "heldout.columns:Column")
    assert heldout.load_fit(path).predict(NEW).mean.shape == (150,)


@attrs.frozen
class LossyModel(heldout.Model):
    rate: float = 0.5

    def predict(self, x):
        return np.full(len(x), self.rate)

    def get_state(self):
        return {}

    @classmethod
    def from_state(cls, state):
        return cls()


class LossyLearner(heldout.Learner):
    name = "lossy"
    outcomes = ("binary",)

    def fit(self, sample, seed):
        return LossyModel(sample.y.mean())


def test_incomplete_state_fails_saving_and_the_kit(path):
    with pytest.raises(heldout.SettingsError, match="does not reproduce"):
        fit_model(LossyLearner).save(path)
    (check,) = (c for c in heldout.testing.checks(LossyLearner) if c.name.endswith("-saving"))
    with pytest.raises(AssertionError, match="change after saving"):
        check()
