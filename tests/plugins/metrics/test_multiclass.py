import itertools
import json

import numpy as np
import pytest
from sklearn import metrics as sk

import heldout
from tests.multiclass_support import CLASSES, COLUMNS, OUTCOME, evaluate_classes, simulate_classes
from tests.support import REFERENCE, get_estimates

EXPECTED = json.loads((REFERENCE / "multiclass.json").read_text())
MULTICLASS_METRICS = [
    *("log_loss", "brier", "accuracy", "ipa", "auc", "hand_till_m", "pdi", "balanced_accuracy"),
    "f1",
]
CLASS_METRICS = ["event_rate", "mean_prediction", "oe_ratio", "citl", "calibration_slope"]


def evaluate_reference(**settings):
    predictions = {
        label: dict(zip(EXPECTED["classes"], model["columns"], strict=True))
        for label, model in EXPECTED["models"].items()
    }
    return heldout.evaluate(
        REFERENCE / "multiclass.csv", predictions=predictions, **OUTCOME, **settings
    )


@pytest.mark.parametrize("model", EXPECTED["models"])
def test_metrics_match_r_reference_values(model):
    metrics = [*MULTICLASS_METRICS, *CLASS_METRICS, "sensitivity"]
    result, expected = (
        evaluate_reference(metrics=metrics, resampler=None),
        EXPECTED["models"][model],
    )
    actual = get_estimates(result.metrics)[model].to_dict()
    classes = result.classes.query("learner == @model").set_index(["class", "metric"]).estimate
    classes = classes.unstack().rename(columns={"sensitivity": "recall"})
    actual["null_brier"] = actual["brier"] / (1 - actual["ipa"])
    actual["auc_weighted"] = classes.auc @ classes.event_rate
    assert actual == pytest.approx(expected["metrics"], abs=1e-6)
    for label, name in itertools.product(
        classes.index, [*CLASS_METRICS, "auc", "brier", "recall", "f1"]
    ):
        assert classes[name][label] == pytest.approx(expected["classes"][label][name], abs=1e-6)
    counts = result.confusion.query("learner == @model").n.to_numpy().reshape(4, 4)
    assert counts.tolist() == expected["confusion"]


def test_bootstrap_standard_errors_are_within_10_percent_of_analytic_ones():
    result = evaluate_reference(metrics=["log_loss", "brier", "accuracy"])
    actual = result.metrics.set_index(["learner", "metric"]).se
    for label, model in EXPECTED["models"].items():
        assert actual[label].to_dict() == pytest.approx(model["se"], rel=0.1)
    contrasts = result.contrasts.set_index("metric")
    for expected in EXPECTED["contrasts"]:
        row = contrasts.loc[expected["metric"]]
        assert row.estimate == pytest.approx(expected["difference"], abs=1e-6)
        assert row.se == pytest.approx(expected["se"], rel=0.1)


def test_weighted_metrics_match_scikit_learn():
    data = simulate_classes().assign(w=np.random.default_rng(1).gamma(2, size=300))
    p, options = data[list(COLUMNS.values())].to_numpy(), {"sample_weight": data.w}
    predicted = np.array(CLASSES)[p.argmax(axis=1)]
    expected = {
        "auc": sk.roc_auc_score(data.y, p, multi_class="ovr", **options),
        "log_loss": sk.log_loss(data.y, p, **options),
        "brier": sk.brier_score_loss(data.y, p, **options),
        "accuracy": sk.accuracy_score(data.y, predicted, **options),
        "balanced_accuracy": sk.balanced_accuracy_score(data.y, predicted, **options),
        "f1": sk.f1_score(data.y, predicted, average="macro", **options),
    }
    result = evaluate_classes(data, weights="w", metrics=list(expected))
    assert get_estimates(result.metrics)["model"].to_dict() == pytest.approx(expected)
    confusion = sk.confusion_matrix(data.y, predicted, normalize="true", **options)
    np.testing.assert_allclose(result.confusion.proportion, confusion.ravel())


def enumerate_rank_metrics(y, p, weights, fold):
    """Compute the three rank metrics from every pair and every tuple of rows of one fold."""
    classes = range(p.shape[1])
    pairs = np.outer(weights, weights) * (fold[:, None] == fold)
    wins = [(p[:, None, k] > p[:, k]) + 0.5 * (p[:, None, k] == p[:, k]) for k in classes]

    def compute_auc(k, is_control):
        return np.average(wins[k], weights=pairs * np.outer(y == k, is_control))

    scores, sizes = [], []
    for index in np.unique(fold):
        members = [np.flatnonzero((y == k) & (fold == index) & (weights > 0)) for k in classes]
        if len(tuples := np.array(list(itertools.product(*members)))):
            is_top = p[tuples] == p[tuples].max(axis=1, keepdims=True)
            credit = (np.einsum("tkk->tk", is_top) / is_top.sum(axis=1)).mean(axis=1)
            scores.append(np.average(credit, weights=weights[tuples].prod(axis=1)))
            sizes.append(weights[fold == index].sum())
    return {
        "auc": np.mean([compute_auc(k, y != k) for k in classes]),
        "hand_till_m": np.mean(
            [compute_auc(k, y == j) for k, j in itertools.permutations(classes, 2)]
        ),
        "pdi": np.average(scores, weights=sizes),
    }


@pytest.mark.parametrize("class_count", [2, 4, 5])
def test_rank_metrics_match_enumeration_with_ties_weights_and_folds(class_count):
    rng = np.random.default_rng(class_count)
    y, fold = np.arange(60) % class_count, np.arange(60) // 20
    y[(fold == 2) & (y == 0)] = 1  # the last fold lacks a class
    p = rng.multinomial(4, np.full(class_count, 1 / class_count), 60) / 4
    block = heldout.Weights(rng.poisson(2, (3, 60)), rng.gamma(2, size=60))
    rows = heldout.Scored(1.0 * y, heldout.Categorical(p, tuple(range(class_count))), fold=fold)
    expected = [enumerate_rank_metrics(y, p, weights, fold) for weights in block.matrix]
    for name in expected[0]:
        actual = heldout.resolve("metric", name, "multiclass").plugin.score(rows, block)
        np.testing.assert_allclose(actual, [values[name] for values in expected])


def test_rank_metrics_of_one_class_are_undefined_with_a_reason():
    actual = evaluate_classes(simulate_classes().query("y == 'low'")).metrics.set_index("metric")
    assert actual.estimate[["auc", "hand_till_m", "pdi"]].isna().all()
    assert set(actual.note[["auc", "hand_till_m", "pdi"]]) == {"only one class occurs"}


def test_zero_probability_of_observed_class_is_clipped_and_counted():
    data = simulate_classes(20).assign(p_high=0.0, p_low=0.5, p_mid=0.5)
    (row,), count = (
        evaluate_classes(data, metrics="log_loss").metrics.itertuples(),
        sum(data.y == "high"),
    )
    assert row.estimate == pytest.approx(-(count * np.log(1e-7) + (20 - count) * np.log(0.5)) / 20)
    assert row.note.startswith(f"{count} of 20 predictions clipped")


def test_skill_scores_use_the_given_baseline():
    data, baseline = simulate_classes(), {"mid": 0.2, "low": 0.3, "high": 0.5}
    names = ["brier", "log_loss", "brier_skill", "standardized_log_score"]
    actual = get_estimates(evaluate_classes(data, baseline=baseline, metrics=names).metrics)[
        "model"
    ]
    constant = np.tile([0.5, 0.3, 0.2], (len(data), 1))
    assert actual.brier_skill == pytest.approx(
        1 - actual.brier / sk.brier_score_loss(data.y, constant)
    )
    assert actual.standardized_log_score == pytest.approx(
        sk.log_loss(data.y, constant) - actual.log_loss
    )
