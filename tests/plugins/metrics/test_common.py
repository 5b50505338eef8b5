import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import logit
from sklearn import metrics as sk

import heldout
from tests.support import REFERENCE, run_study, score_predictions, simulate_cohort

EXPECTED = json.loads((REFERENCE / "binary.json").read_text())


@pytest.fixture(scope="module")
def reference_result():
    return heldout.evaluate(
        REFERENCE / "binary.csv",
        outcome="y",
        predictions=list(EXPECTED["models"]),
        threshold=EXPECTED["threshold"],
        baseline=EXPECTED["training_prevalence"],
        by="exposed",
        resampler=None,
    )


@pytest.mark.parametrize("model", EXPECTED["models"])
def test_metrics_match_r_reference_values(reference_result, model):
    expected = EXPECTED["models"][model]
    tables = {
        k: t[t.learner == model] for k, t in reference_result.tables.items() if "learner" in t
    }
    actual = tables["metrics"].set_index("metric").estimate
    assert actual[list(expected["metrics"])].to_dict() == pytest.approx(
        expected["metrics"], abs=1e-6
    )
    assert len(tables["roc"]) == expected["roc_points"]
    groups = pd.DataFrame(expected["calibration_groups"])
    actual_groups = tables["calibration"][groups.columns]
    if model == "p_extreme":  # R's cut() merges 0 and 0.05, which each hold over a tenth of rows
        assert actual_groups.predicted[:2].tolist() == pytest.approx([0, 0.05])
        assert actual_groups[["n", "events"]][:2].sum().tolist() == groups.iloc[0, :2].tolist()
        actual_groups, groups = actual_groups[2:], groups[1:]
    np.testing.assert_allclose(actual_groups, groups, atol=1e-6)
    by_group = tables["subgroups"].set_index(["group", "metric"]).estimate
    for group, values in expected["by_exposed"].items():
        assert by_group[group][list(values)].to_dict() == pytest.approx(values, abs=1e-6)


def test_weighted_metrics_match_references_and_ignore_weight_scale():
    data, w = simulate_cohort(), np.random.default_rng(1).gamma(2, size=400)
    p = data.p.round(2).clip(0.01, 0.99)
    line = sm.GLM(data.y, sm.add_constant(logit(p)), sm.families.Binomial(), var_weights=w).fit()
    expected = {
        "auc": sk.roc_auc_score(data.y, p, sample_weight=w),
        "log_loss": sk.log_loss(data.y, p, sample_weight=w),
        "f1": sk.f1_score(data.y, p >= 0.3, sample_weight=w),
        "calibration_slope": line.params.iloc[1],
    }
    actual, rescaled = (
        score_predictions(data.y, p, threshold=0.3, weights="w", columns={"w": w * k}).estimate
        for k in (1, 1e6)
    )
    assert actual[list(expected)].to_dict() == pytest.approx(expected, abs=1e-6)
    pd.testing.assert_series_equal(actual, rescaled)


def test_weighted_quantiles_match_repeated_rows():
    rng = np.random.default_rng(0)
    values, counts, q = (
        rng.normal(size=(6, 40)),
        rng.poisson(1, (6, 40)),
        np.array([0, 0.5, 0.9, 1]),
    )
    expected = [np.quantile(v.repeat(c), q) for v, c in zip(values, counts, strict=True)]
    np.testing.assert_allclose(heldout.Weights(counts).quantiles(values, q), expected)


def test_threshold_and_baseline_are_not_estimated_from_test_rows():
    actual = score_predictions([0, 1, 0], [0.1, 0.2, 0.4])
    assert actual.estimate[["sensitivity", "net_benefit", "brier_skill"]].isna().all()
    assert "threshold" in actual.note["sensitivity"]
    assert "baseline" in actual.note["brier_skill"]


def test_pooling_folds_does_not_bias_metrics_of_constant_predictor():
    stump = {"name": "tree", "min_split": 1000}
    actual = run_study(
        simulate_cohort(203), learners=[stump], splitter={"name": "kfold", "folds": 10}
    ).metrics
    actual = actual.set_index("metric")
    assert actual.estimate["auc"] == 0.5
    assert "constant in each fold" in actual.note["calibration_slope"]
    assert actual.estimate["ici"] < 0.001
