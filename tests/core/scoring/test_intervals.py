import re

import attrs
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import heldout
from heldout.registry.registry import get_registry
from heldout.scoring.limits import (
    MeanShape,
    compute_bounded_interval,
    compute_proportion_interval,
    compute_skewed_interval,
)
from tests.support import make_bootstrap, run_study, score_predictions, simulate_cohort

UNBOUNDED = (-np.inf, np.inf)


@attrs.frozen
class Misclassification(heldout.MeanLoss):
    name = "misclassification"
    bounds = (0, 1)

    def loss(self, y, prediction):
        return (prediction.mean > 0.5) != y


def get_limits(interval):
    return [interval.lower, interval.upper]


@pytest.mark.parametrize(("count", "size"), [(0, 53), (53, 53), (30, 80), (200, 1000)])
def test_proportion_limits_match_wilson(count, size):
    p = count / size
    actual = compute_proportion_interval(p, p * (1 - p) / size, size, np.inf)
    assert get_limits(actual) == pytest.approx(proportion_confint(count, size, method="wilson"))


def test_two_failures_get_exact_upper_limit():
    actual = compute_proportion_interval(51 / 53, 51 * 2 / 53**3, 53, np.inf)
    assert actual.upper == pytest.approx(proportion_confint(51, 53, 0.1, "beta")[1])


def test_proportions_at_a_bound_have_intervals():
    y = np.repeat([0, 1], [47, 53])
    metrics = ["sensitivity", "false_positive_rate", "auc", Misclassification()]
    actual = score_predictions(
        y, 0.2 + 0.6 * y, metrics=metrics, threshold=0.5, resampler=make_bootstrap(50)
    )
    for name, count, size in [
        ("sensitivity", 53, 53),
        ("false_positive_rate", 0, 47),
        ("misclassification", 0, 100),
    ]:
        expected = proportion_confint(count, size, method="wilson")
        assert get_limits(actual.loc[name]) == pytest.approx(expected)
    assert 0.9 < actual.lower["auc"] < actual.upper["auc"] == 1


def test_event_rate_fixed_by_design_has_no_interval():
    data = simulate_cohort()
    actual = score_predictions(
        data.y, data.p, metrics="event_rate", resampler="stratified_bootstrap"
    ).iloc[0]
    assert np.isnan(actual.lower)
    assert "do not vary" in actual.note


def test_case_control_weights_keep_precise_event_rate():
    y = np.repeat([0, 1], 500)
    actual = score_predictions(
        y,
        np.full(1000, 0.01),
        columns={"w": np.where(y, 1, 99)},
        weights="w",
        metrics="event_rate",
        resampler="bootstrap",
    ).iloc[0]
    se = 0.01 * 0.99 * (4 / 1000) ** 0.5
    assert actual.upper - actual.lower == pytest.approx(2 * 1.96 * se, rel=0.05)


def test_bounded_limits_use_logit_and_log_scales():
    margins = stats.t.ppf(0.975, 20) * np.array([-1, 1]) * 0.05
    for bounds, expected in {
        (-1, 1): np.tanh(np.arctanh(0.8) + margins / (1 - 0.8**2)),
        (0, np.inf): 0.8 * np.exp(margins / 0.8),
        (-np.inf, 1): 1 - 0.2 * np.exp(-margins / 0.2),
    }.items():
        actual = compute_bounded_interval(0.8, 0.05, 20, bounds)
        assert get_limits(actual) == pytest.approx(expected)
    assert compute_bounded_interval(0.8, 0.05, 20, UNBOUNDED) is None
    assert compute_bounded_interval(0.01, 0.05, 20, (0, 1)) is None


def test_skewed_limits_approximate_exact_gamma_interval():
    actual = compute_skewed_interval(1, 0.1, np.inf, 0.2, UNBOUNDED)
    expected = 100 / stats.gamma.ppf([0.975, 0.025], 100)
    assert get_limits(actual) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("skewness", [-0.8, 0, 0.1, 0.8])
def test_p_value_is_five_percent_where_a_limit_is_zero(skewness):
    for limit in get_limits(compute_skewed_interval(0, 2, 7, skewness, UNBOUNDED)):
        actual = compute_skewed_interval(-limit, 2, 7, skewness, UNBOUNDED)
        assert actual.p_value == pytest.approx(0.05)


def test_shape_of_unweighted_mean_matches_sample_moments():
    values = np.random.default_rng(0).exponential(size=400)
    actual = attrs.astuple(MeanShape.from_values(values, np.ones(400), None))
    assert actual == pytest.approx((stats.skew(values) / 20, stats.kurtosis(values) / 400, 1))


def test_rmse_limits_are_roots_of_mse_limits():
    y = np.random.default_rng(0).lognormal(size=200)
    actual = score_predictions(y, np.ones(200), metrics=["rmse", "mse"], resampler="bootstrap")
    mse = actual.loc["mse"]
    assert np.square(get_limits(actual.loc["rmse"])) == pytest.approx(get_limits(mse))
    assert mse.upper - mse.estimate > mse.estimate - mse.lower > 0


@pytest.mark.parametrize("outcome", ["y", "sbp"])
def test_every_contrast_is_antisymmetric_and_agrees_with_its_p_value(outcome):
    data = simulate_cohort(150)
    if outcome == "sbp":
        data["p"] = 110 + 40 * data.p
    data["q"] = data.p * np.random.default_rng(0).uniform(0.9, 1, 150)
    settings = {"outcome": outcome, "resampler": make_bootstrap(400)}
    settings |= {"threshold": 0.3} if outcome == "y" else {}
    forward, reverse = (
        heldout.evaluate(data, predictions=order, **settings).contrasts.dropna(subset="lower")
        for order in (["p", "q"], ["q", "p"])
    )
    assert len(forward) > 5
    np.testing.assert_allclose(forward[["lower", "upper"]], -reverse[["upper", "lower"]])
    np.testing.assert_allclose(forward.p_value, reverse.p_value)
    assert ((forward.p_value < 0.05) == (forward.lower * forward.upper > 0)).all()


def test_linearizations_match_numerical_derivatives():
    rng, checked_count = np.random.default_rng(0), 0
    mean = rng.normal(size=2000)
    risk = stats.norm.cdf(mean)
    by_kind = {
        "binary": heldout.Scored(
            rng.binomial(1, risk).astype(float),
            heldout.Bernoulli(risk),
            threshold=np.full(2000, 0.4),
            baseline=heldout.Bernoulli(np.full(2000, 0.4)),
        ),
        "continuous": heldout.Scored(
            rng.normal(mean),
            heldout.Normal(mean, np.ones(2000)),
            baseline=heldout.Normal(np.zeros(2000), np.ones(2000)),
        ),
    }
    step = rng.normal(size=2000) * 1e-4
    step -= step.mean()
    for entry in get_registry().entries:
        if entry.distribution == "heldout" and issubclass(entry.plugin, heldout.Metric):
            metric = entry.plugin()
            for rows in (by_kind[kind] for kind in by_kind if kind in metric.outcomes):
                # A deviance is undefined for these outcomes, some of which are negative.
                if (values := metric.linearize(rows)) is not None and not np.isnan(values).any():
                    after, before = metric.score(rows, heldout.Weights([1 + step, 1 - step]))
                    expected = pytest.approx((after - before) / 2, rel=2e-3)
                    assert (step * values).mean() == expected, metric.name
                    checked_count += 1
    assert checked_count > 30


def test_invalid_linearization_is_a_metric_failure():
    class Invalid(Misclassification):
        def linearize(self, rows):
            return np.zeros(3)

    data = pd.DataFrame({"y": [0, 1] * 10, "p": np.linspace(0.1, 0.9, 20)})
    with pytest.warns(heldout.PluginWarning, match=r"linearize\(\) must return shape \(20,\)"):
        actual = score_predictions(
            data.y, data.p, metrics=["brier", Invalid()], resampler=make_bootstrap(50)
        )
    assert actual.lower.notna().tolist() == [True, False]


def test_contrast_of_a_metric_that_is_not_resampled_has_its_note():
    settings = {"outcome": "sbp", "metrics": "shapiro_w", "resampler": make_bootstrap(40)}
    result = run_study(learners=["linear", "tree"], **settings)
    assert result.contrasts.lower.isna().all()
    assert result.contrasts.note[0] == result.metrics.note[1] != ""


def test_one_well_predicted_outlier_keeps_r2_limits_from_one():
    rng = np.random.default_rng(0)
    p = np.append(rng.normal(0, 0.4, 199), 14)
    r2 = score_predictions(p + rng.normal(size=200), p, metrics="r2", resampler=make_bootstrap(500))
    # 0.95 would need an outcome variance of 20, about ten times that of the sample.
    assert 0.75 < r2.upper["r2"] < 0.95


def test_oe_limits_of_four_events_approximate_poisson_mid_p_limits():
    y = 1 * (np.arange(400) < 4)
    actual = score_predictions(
        y, np.full(400, 0.01), metrics="oe_ratio", resampler=make_bootstrap(1000)
    )
    counts = 4 * np.array(get_limits(actual.loc["oe_ratio"]))
    assert counts == pytest.approx([1.271, 9.648], rel=0.12)


def test_limits_of_ratios_are_possible_under_heavy_censoring():
    time = np.linspace(0.01, 1.2, 50)
    y = 1 * np.isin(np.arange(50), [5, 15, 30, 39])
    data = pd.DataFrame({"time": time, "y": y, "p": 0.15 + 0.1 * y + 0.05 * np.sin(np.arange(50))})
    settings = {"time": "time", "horizon": 1, "censoring_learner": "kaplan_meier"}
    settings |= {"metrics": ["oe_ratio", "ipa", "event_rate"], "resampler": make_bootstrap(400)}
    table = heldout.evaluate(data, outcome="y", predictions="p", **settings).metrics
    oe, ipa, rate = table.itertuples()
    assert oe.upper == pytest.approx(rate.upper / data.p.mean(), rel=0.2)
    assert ipa.lower > -3


def test_denominator_near_zero_in_a_few_replicates_does_not_set_the_limits():
    p = np.repeat([0.3, 1e-13], [5, 45])
    y = 1 * np.isin(np.arange(50), [0, 10, 11])
    oe = score_predictions(y, p, metrics="oe_ratio", resampler=make_bootstrap(1000)).iloc[0]
    assert oe.se > 1e6
    assert oe.upper < 1 / p.mean()


def test_note_gives_the_factor_by_which_uneven_weights_raise_se():
    rng = np.random.default_rng(0)
    y = rng.binomial(1, 0.05, 2000)
    data = pd.DataFrame({"y": y, "p": 0.01, "w": rng.lognormal(-2 * y, 1.5)})
    settings = {"weights": "w", "metrics": "brier", "resampler": make_bootstrap(200)}
    row = heldout.evaluate(data, outcome="y", predictions="p", **settings).metrics.iloc[0]
    factor = float(re.match(r"inference uses (\S+) times `se`", row.note)[1])
    assert factor > 1.5
    assert row.upper - row.lower == pytest.approx(3.92 * factor * row.se, rel=0.15)
