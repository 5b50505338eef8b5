import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss, roc_auc_score
from typer.testing import CliRunner

import heldout
from heldout.cli import app
from heldout.outcomes.multiclass.calibrators import SoftmaxCalibrator
from tests.multiclass_support import (
    CLASSES,
    COLUMNS,
    ROLES,
    SMALL_RFF,
    compute_probabilities,
    evaluate_classes,
    simulate_classes,
)
from tests.support import REFERENCE, assert_same_tables, get_estimates, make_bootstrap, run_study


class FixedModel(heldout.Model):
    def __init__(self, predict):
        self.predict_frame = predict

    def predict(self, x):
        return self.predict_frame(x.frame())


def fit_fixed_model(predict, data=None):
    class FixedLearner(heldout.Learner):
        name = "fixed"
        outcomes = ("multiclass",)

        def fit(self, sample, seed):
            return FixedModel(predict)

    return heldout.fit(FixedLearner(), simulate_classes() if data is None else data, **ROLES)


def run_multiclass_study(data=None, **settings):
    data = simulate_classes() if data is None else data
    return run_study(data, **ROLES | {"learners": [SMALL_RFF]} | settings)


def test_multiclass_kind_is_never_guessed():
    with pytest.raises(heldout.DataError, match="has 3 values"):
        evaluate_classes(simulate_classes(), outcome_kind=None)


def test_classes_are_matched_by_label_in_any_order_and_case():
    data = simulate_classes()
    reordered = data.assign(y=pd.Categorical(data.y, ["mid", "unused", "low", "high"]))
    columns = {label.upper(): COLUMNS[label] for label in reversed(CLASSES)}
    actual = evaluate_classes(reordered, predictions={"model": columns})
    assert_same_tables(actual, evaluate_classes(data))


def test_numeric_labels_match_text_keys_and_survive_saving(tmp_path):
    data = simulate_classes().assign(y=lambda d: d.y.map({"high": 10, "low": 2, "mid": 3}))
    columns = {"10": "p_high", "2": "p_low", "3": "p_mid"}
    result = evaluate_classes(data, predictions={"model": columns}, out=tmp_path / "result")
    assert result.predictions.observed.tolist() == data.y.tolist()
    assert result.predictions.p_10.tolist() == data.p_high.tolist()
    loaded = heldout.load(tmp_path / "result")
    assert loaded.outcome.labels == (2, 3, 10)
    assert_same_tables(loaded, result)


def test_predicted_class_absent_from_the_rows_is_left_out_of_class_averages():
    data = simulate_classes().query("y != 'high'")
    result = evaluate_classes(data, baseline={"high": 0.2, "low": 0.4, "mid": 0.4})
    actual, p = result.metrics.set_index("metric"), data[list(COLUMNS.values())].to_numpy()
    aucs = [roc_auc_score(data.y == label, data[COLUMNS[label]]) for label in ("low", "mid")]
    assert actual.estimate["auc"] == pytest.approx(np.mean(aucs))
    assert "no row has 'high'" in actual.note["auc"]
    assert actual.estimate["log_loss"] == pytest.approx(log_loss(data.y, p, labels=CLASSES))
    assert result.predictions.predicted.tolist() == np.array(CLASSES)[p.argmax(axis=1)].tolist()
    assert result.classes.query("metric == 'auc'").estimate.tolist() == pytest.approx(aucs)


def test_class_absent_from_test_table_is_undefined_with_a_reason():
    result = run_multiclass_study(test=simulate_classes(seed=1).query("y != 'low'"))
    aucs = result.classes.query("metric == 'auc'").set_index("class")
    assert aucs.estimate.isna().to_dict() == {"high": False, "low": True, "mid": False}
    assert "no events" in aucs.note["low"]
    assert result.metrics.estimate.notna().all()
    assert result.reports["rff"].marginal.set_index("class").events["low"] == 0


@pytest.mark.parametrize("learner", [SMALL_RFF, {"name": "neural_net", "epochs": 5}])
@pytest.mark.parametrize("rare_class", ["a rare class", "low"])
def test_class_absent_from_one_training_fold_has_probability_zero(learner, rare_class):
    data = simulate_classes().query("y != @rare_class").reset_index(drop=True)
    data.loc[0, "y"] = rare_class
    result = run_multiclass_study(data, learners=[learner], splitter="kfold")
    predictions = result.predictions
    is_zero = predictions[f"p_{rare_class}"] == 0
    assert is_zero.equals(predictions.fold == predictions.fold[0])
    assert result.metrics.estimate.notna().all()


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda p: 0.9 * p, r"does not sum to 1 in 300 rows: the furthest sum is 0\.9"),
        (lambda p: (0.9 * p).round(2), "does not sum to 1"),
        (lambda p: 1.01 * p.clip(0, 0.99), "does not sum to 1"),
        (lambda p: 100 * p, "percentages"),
        (np.log, "logits"),
    ],
)
def test_invalid_probabilities_raise_data_error(transform, message):
    data, names = simulate_classes(), list(COLUMNS.values())
    data[names] = transform(data[names])
    with pytest.raises(heldout.DataError, match=f"'p_high'.*{message}"):
        evaluate_classes(data)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_probabilities_rounded_to_two_decimals_keep_their_ties(dtype):
    data, names = simulate_classes(), list(COLUMNS.values())
    data[names] = data[names].round(2).astype(dtype)
    assert np.ptp(data[names].sum(axis=1)) > 0.015
    expected = np.mean([roc_auc_score(data.y == k, data[name]) for k, name in COLUMNS.items()])
    assert evaluate_classes(data, metrics="auc").metrics.estimate[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 0.3}, "`threshold` is not supported"),
        ({"event": "low"}, "`event` is not supported"),
        ({"metrics": "net_benefit"}, "'net_benefit' needs a `threshold`"),
        ({"metrics": "crps"}, "'crps' is for a continuous outcome"),
        ({"baseline": 0.3}, "`baseline` must map each class"),
        ({"baseline": {"high": 0.5, "low": 0.5, "mid": 0.5}}, "`baseline` does not sum to 1"),
        ({"predictions": "p_low"}, "maps each class to its column"),
        ({"predictions": {"m": {"low": "p_low", "mid": "p_mid"}}}, "no probability.*'high'"),
        ({"predictions": {"m": COLUMNS | {"LOW": "a"}}}, "'low' twice"),
        ({"outcome": "a"}, "300 classes; the limit is 50"),
    ],
)
def test_unsupported_settings_are_refused_by_name(settings, message):
    with pytest.raises(heldout.HeldoutError, match=message):
        evaluate_classes(simulate_classes(), **settings)


def test_effects_are_refused():
    with pytest.raises(heldout.SettingsError, match=r"Effects are not supported.*`exposure`"):
        run_multiclass_study(exposure="site", exposed="v")


def test_class_tables_equal_those_of_the_recoded_binary_outcome():
    class AbsoluteError(heldout.MeanLoss):
        name = "absolute_error"

        def loss(self, y, prediction):
            return np.abs(y - prediction.mean)

    data = simulate_classes().assign(psu=np.arange(300) % 30, w=lambda d: 1.0 + (d.a > 0))
    settings = {"metrics": ["auc", "citl", AbsoluteError()], "resampler": make_bootstrap(50)}
    settings |= {"predictors": ["a"], "by": "site", "cluster": "psu", "weights": "w"}
    result = evaluate_classes(data, **settings)
    binary = heldout.evaluate(
        data.assign(y=data.y == "mid"), outcome="y", predictions={"model": "p_mid"}, **settings
    )
    assert result.metrics.metric.tolist() == ["auc"]
    assert result.subgroups.group.tolist() == ["u", "v"]
    report, binary_report = result.reports["model"], binary.reports["model"]
    pairs = [(result.classes, binary.metrics), (result.calibration, binary.calibration)]
    pairs += [
        (report.tables[k], binary_report.tables[k]) for k in ("marginal", "conditional", "tail")
    ]
    for table, expected in pairs:
        actual = table.loc[table["class"] == "mid", expected.columns].reset_index(drop=True)
        pd.testing.assert_frame_equal(actual, expected)


def test_importance_ranks_signal_above_noise():
    result = run_multiclass_study(simulate_classes(1000), importance=True)
    importance = result.importance.set_index("predictor")
    assert importance.lower["a"] > importance.upper["site"]


def test_study_file_runs_from_the_command_line(tmp_path):
    simulate_classes().to_csv(tmp_path / "data.csv", index=False)
    settings = ROLES | {"data": "data.csv", "learners": ["rff"], "metrics": ["pdi"]}
    lines = (f"{key} = {json.dumps(value)}" for key, value in settings.items())
    (tmp_path / "study.toml").write_text("\n".join(lines))
    arguments = ["run", tmp_path / "study.toml", "--out", tmp_path / "result", "--jobs", 1]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    expected = run_multiclass_study(learners=["rff"], metrics=["pdi"]).metrics.estimate[0]
    assert heldout.load(tmp_path / "result").metrics.estimate[0] == pytest.approx(expected)


def test_assess_guards_training_rows_and_new_classes():
    data, test = simulate_classes(), simulate_classes(seed=1)
    fit = heldout.fit(SMALL_RFF, data, **ROLES)
    p = fit.predict(test).probabilities
    assert list(p) == CLASSES
    assert heldout.assess(fit, test).overall.log_loss[0] == pytest.approx(log_loss(test.y, p))
    with pytest.raises(heldout.ReuseError):
        heldout.assess(fit, data[::-1])
    with pytest.raises(heldout.DataError, match="'medium'"):
        heldout.assess(fit, test.replace({"mid": "medium"}))


def test_crossfit_has_a_probability_column_for_each_class():
    report = heldout.crossfit(SMALL_RFF, simulate_classes(), n_jobs=1, **ROLES)
    expected = log_loss(report.scores.observed, report.scores[list(COLUMNS.values())])
    assert report.overall.log_loss[0] == pytest.approx(expected)
    assert report.overall.brier_skill[0] > 0.1


def test_model_predictions_are_matched_by_label():
    data = simulate_classes()
    fit = fit_fixed_model(
        lambda x: heldout.Categorical(compute_probabilities(x)[:, ::-1], tuple(CLASSES[::-1]))
    )
    np.testing.assert_allclose(fit.predict(data).p, data[list(COLUMNS.values())])


@pytest.mark.parametrize(
    ("predict", "message"),
    [
        (lambda x: np.full(len(x), 0.5), "each of the 3 classes"),
        (lambda x: np.full((len(x), 3), 0.3), "do not sum to 1"),
        (
            lambda x: heldout.Categorical(compute_probabilities(x), (0, 1, 2)),
            "returned the classes",
        ),
        (lambda x: heldout.Bernoulli(np.full(len(x), 0.5)), "Bernoulli for the multiclass"),
    ],
)
def test_invalid_model_predictions_raise_plugin_error(predict, message):
    with pytest.raises(heldout.PluginError, match=message):
        fit_fixed_model(predict).predict(simulate_classes())


@pytest.mark.parametrize(
    ("method", "scale", "tolerance"),
    [("logistic", 2, 0.015), ("intercept", 1, 0.015), ("isotonic", 2, 0.05)],
)
def test_calibration_recovers_true_probabilities(method, scale, tolerance):
    fit = fit_fixed_model(
        lambda x: softmax(scale * np.log(compute_probabilities(x)) + [1, 0, -0.5], axis=1)
    )
    data = simulate_classes(seed=2)
    calibrated = heldout.calibrate(fit, simulate_classes(4000, seed=1), method=method)
    before, after = (
        np.abs(f.predict(data).p - compute_probabilities(data)).mean() for f in (fit, calibrated)
    )
    assert after < tolerance < before / 2


def test_intercept_calibration_matches_r_multinomial_offset_model():
    data = pd.read_csv(REFERENCE / "multiclass.csv")
    reference = json.loads((REFERENCE / "multiclass.json").read_text())
    labels, model = reference["classes"], reference["models"]["a"]
    prediction = heldout.Categorical(data[model["columns"]], tuple(labels))
    rows = heldout.Scored(data.y.map(labels.index).to_numpy(float), prediction)
    intercepts = SoftmaxCalibrator.fit(rows, fit_slope=False).intercepts
    expected = [model["classes"][label]["multinomial_citl"] for label in labels[1:]]
    np.testing.assert_allclose(intercepts[1:] - intercepts[0], expected, atol=1e-6)


def test_calibration_refuses_absent_class_separation_and_constant_predictions():
    fit, data = fit_fixed_model(compute_probabilities), simulate_classes(seed=1)
    with pytest.raises(heldout.DataError, match="none has the class 'low'"):
        heldout.calibrate(fit, data.query("y != 'low'"))
    separated = data.assign(y=np.array(CLASSES)[compute_probabilities(data).argmax(axis=1)])
    with pytest.raises(heldout.DataError, match="give no slope"):
        heldout.calibrate(fit, separated)
    with pytest.raises(heldout.DataError, match="give no slope"):
        heldout.calibrate(fit_fixed_model(lambda x: np.tile([0.2, 0.3, 0.5], (len(x), 1))), data)


def test_first_class_in_sorted_order_wins_a_tie():
    data = simulate_classes().assign(p_high=0.2, p_low=0.4, p_mid=0.4)
    result = evaluate_classes(data, predictions={"model": dict(reversed(COLUMNS.items()))})
    assert set(result.predictions.predicted) == {"low"}
    assert get_estimates(result.metrics)["model", "accuracy"] == pytest.approx(
        (data.y == "low").mean()
    )
    assert result.classes.query("metric == 'sensitivity'").estimate.tolist() == [0, 1, 0]
