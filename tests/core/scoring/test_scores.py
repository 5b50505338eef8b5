import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_curve

import heldout
from heldout.execution.seeds import Stream, make_generator
from tests.support import make_bootstrap, run_study, score_predictions, simulate_cohort


def evaluate_predictions(data, predictions="p", **settings):
    return heldout.evaluate(data, outcome="y", predictions=predictions, **settings)


def test_bootstrap_interval_of_mean_matches_normal_interval():
    data = simulate_cohort(2000)
    actual = score_predictions(data.y, data.p, metrics="brier", resampler="bootstrap").loc["brier"]
    se = ((data.y - data.p) ** 2).sem()
    assert actual.se == pytest.approx(se, rel=0.05)
    assert (actual.upper - actual.lower) / 2 == pytest.approx(1.96 * se, rel=0.07)


def test_contrasts_are_paired_and_antisymmetric():
    data = simulate_cohort(1000).assign(q=lambda d: d.p**1.2)
    forward, reverse = (
        evaluate_predictions(data, order, metrics="brier").contrasts.iloc[0]
        for order in (["p", "q"], ["q", "p"])
    )
    difference = (data.y - data.q) ** 2 - (data.y - data.p) ** 2
    assert (forward.learner, forward.reference) == ("q", "p")
    assert forward.estimate == pytest.approx(difference.mean())
    assert forward.se == pytest.approx(difference.sem(), rel=0.05)
    expected = [-reverse.estimate, -reverse.upper, -reverse.lower, reverse.p_value]
    assert forward[["estimate", "lower", "upper", "p_value"]].tolist() == pytest.approx(expected)


def test_single_class_subgroup_retains_defined_metrics():
    data = pd.DataFrame({"y": [0, 0, 0, 1], "p": [0.1, 0.3, 0.2, 0.6], "g": list("aabb")})
    actual = evaluate_predictions(data, by="g").subgroups.query("group == 'a'").set_index("metric")
    assert np.isnan(actual.estimate["auc"])
    assert actual.note["auc"] == "there are no events"
    assert actual.n["auc"] == 2
    assert actual.estimate["brier"] == pytest.approx(0.05)


def test_missing_group_values_form_one_subgroup():
    data = simulate_cohort().assign(g=lambda d: d.site.where(d.site != "c"))
    actual = evaluate_predictions(data, by="g", metrics="brier", resampler=None).subgroups
    assert actual.group.tolist() == ["a", "b", "(missing)"]
    assert actual.n.sum() == 400


@pytest.mark.parametrize(
    ("resampler", "reason"),
    [("bootstrap", "of 2,000 replicates"), ("stratified_bootstrap", "do not vary")],
)
def test_single_event_gives_no_degenerate_interval(resampler, reason):
    actual = score_predictions(
        [0] * 9 + [1], np.linspace(0.05, 0.9, 10), resampler=resampler, threshold=0.5
    )
    assert actual.estimate["auc"] == 1
    assert np.isnan(actual.lower["auc"])
    assert reason in actual.note["auc"]
    assert not (actual.lower == actual.upper).any()
    assert not (actual.upper[["auc", "sensitivity", "specificity", "npv"]] > 1).any()


def test_adjacent_seeds_give_distinct_replicates():
    first_draws = {
        make_generator(seed, stream, index).integers(2**62)
        for seed in (1, 2)
        for stream in Stream
        for index in range(200)
    }
    assert len(first_draws) == 2 * len(Stream) * 200


def test_small_cluster_count_uses_t_intervals():
    data = simulate_cohort(900).assign(clinic=np.arange(900) % 9)
    actual = evaluate_predictions(data, metrics="brier", cluster="clinic").metrics.iloc[0]
    cluster_means = ((data.y - data.p) ** 2).groupby(data.clinic).mean()
    assert actual.se == pytest.approx(cluster_means.sem(), rel=0.05)
    assert actual.upper - actual.lower == pytest.approx(2 * 2.306 * actual.se, rel=0.05)


def test_tied_predictions_share_calibration_group():
    data = pd.DataFrame({"y": [0, 1] * 5, "p": [0.1] * 8 + [0.6] * 2})
    assert evaluate_predictions(data, resampler=None).calibration.n.tolist() == [8, 2]


@pytest.mark.parametrize("n", [3, 11, 57, 200])
def test_calibration_groups_use_type_8_deciles(n):
    data = simulate_cohort(n).assign(p=lambda d: d.p.round(2))
    cuts = np.unique(np.quantile(data.p, np.arange(11) / 10, method="median_unbiased").round(12))
    expected = data.groupby(pd.cut(data.p, cuts, include_lowest=True), observed=True).size()
    assert evaluate_predictions(data, resampler=None).calibration.n.tolist() == expected.tolist()


def test_roc_and_decision_curves_match_definitions():
    data = simulate_cohort().assign(p=lambda d: d.p.round(2))
    result = evaluate_predictions(data, resampler=None, threshold=0.25)
    false_positive_rate, sensitivity, _ = roc_curve(data.y, data.p, drop_intermediate=False)
    np.testing.assert_allclose(
        result.roc[["false_positive_rate", "sensitivity"]].T, [false_positive_rate, sensitivity]
    )
    point = result.decision_curve.set_index("threshold").loc[0.25]
    flagged_outcomes = data.y[data.p >= 0.25]
    assert point.net_benefit == pytest.approx(
        (flagged_outcomes.sum() - (1 - flagged_outcomes).sum() / 3) / 400
    )
    assert point.treat_all == pytest.approx(data.y.mean() - (1 - data.y.mean()) / 3)


def test_threshold_and_baseline_default_to_training_prevalence():
    train, test = simulate_cohort(500), simulate_cohort(500, seed=1).query("y == 1 or age > 55")
    result = run_study(train, test, resampler=make_bootstrap(20))
    p, y, prevalence = result.predictions.predicted, result.predictions.observed, train.y.mean()
    actual = result.metrics.set_index("metric").estimate
    assert actual["predicted_positive_fraction"] == pytest.approx((p >= prevalence).mean())
    assert actual["brier_skill"] == pytest.approx(
        1 - actual["brier"] / ((y - prevalence) ** 2).mean()
    )
    assert f"training prevalence, {prevalence:.4g}" in " ".join(result.notes.note)
