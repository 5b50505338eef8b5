import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import logit
from scipy.stats import norm, somersd, t
from typer.testing import CliRunner

import heldout
from heldout import plan_development, plan_validation
from heldout.cli import app
from tests.simulations import planning

BINARY = {"parameters": 24, "prevalence": 0.174}
SURVIVAL = {"parameters": 30, "rate": 0.065, "horizon": 2, "mean_follow_up": 2.07}
CONTINUOUS = {"parameters": 25, "r2": 0.2}


def get_sizes(plan):
    return plan.criteria.set_index("criterion").sample_size


@pytest.mark.parametrize(
    ("kind", "keywords", "expected_size", "expected_events"),
    [
        ("binary", BINARY | {"r2": 0.288}, 662, 116),
        ("binary", BINARY | {"nagelkerke_r2": 0.4774}, 662, 116),
        ("continuous", CONTINUOUS | {"mean": 1.9, "sd": 0.6}, 918, None),
        ("survival", SURVIVAL | {"r2": 0.051}, 5143, 692),
    ],
)
def test_development_size_equals_pmsampsize(kind, keywords, expected_size, expected_events):
    plan = plan_development(kind, **keywords)
    assert (plan.sample_size, plan.events) == (expected_size, expected_events)


def test_development_reports_each_criterion():
    binary = get_sizes(plan_development("binary", **BINARY, r2=0.288))
    assert binary.to_dict() == {"shrinkage": 623, "r2_optimism": 662, "risk_margin": 221}
    continuous = get_sizes(plan_development("continuous", **CONTINUOUS))
    assert continuous.to_dict() == {"shrinkage": 918, "r2_optimism": 401, "residual_sd_margin": 259}


@pytest.mark.parametrize("mean", [0.1, -0.1])
def test_mean_margin_is_first_met_at_its_size(mean):
    plan = plan_development("continuous", **CONTINUOUS, mean=mean, sd=0.6)
    sizes = plan.sample_size - np.arange(2)
    margins = t.ppf(0.975, sizes - 26) * 0.6 * np.sqrt(0.8 / sizes)
    assert margins[0] <= 0.01 < margins[1]


def test_survival_risk_margin_is_met_at_its_size():
    size = get_sizes(plan_development("survival", **SURVIVAL, r2=0.051))["risk_margin"]
    rates = 0.065 + np.array([-1.96, 1.96]) * np.sqrt(0.065 / (size * 2.07))
    assert np.ptp(np.exp(-2 * rates)) / 2 == pytest.approx(0.05, rel=0.005)


def test_continuous_shrinkage_ignores_nearly_saturated_fits():
    """The formula gives 0.755 at 27 rows, and falls below 0.7 before it rises."""
    sizes = np.arange(27, 2000)
    shrinkage = 1 + 23 / (sizes * np.log(0.8 * (sizes - 26) / (sizes - 1)))
    actual = get_sizes(plan_development("continuous", **CONTINUOUS, shrinkage=0.7))["shrinkage"]
    assert shrinkage[0] > 0.7
    assert actual == sizes[shrinkage < 0.7].max() + 1


def test_auc_and_slope_agree_with_a_simulated_logistic_fit():
    row_count = 200_000
    data, _ = planning.simulate_binary(np.random.default_rng(0), row_count, 0.174, 0.8)
    model = sm.Logit(data.y, sm.add_constant(logit(data.prediction))).fit(disp=False)
    expected = plan_development("binary", **BINARY, r2=-np.expm1(-model.llr / row_count))
    actual = plan_development("binary", **BINARY, auc=0.8)
    assert actual.sample_size == pytest.approx(expected.sample_size, rel=0.02)
    slope_size = get_sizes(plan_validation("binary", prevalence=0.174, auc=0.8)).calibration_slope
    assert slope_size == pytest.approx(row_count * (model.bse.iloc[1] * 1.96 / 0.1) ** 2, rel=0.02)


def test_harrell_c_agrees_with_a_simulated_exponential_fit():
    rng, row_count = np.random.default_rng(0), 50_000
    x = rng.normal(0, 0.6, row_count)
    event_time = rng.exponential(np.exp(-x))
    time, y = np.minimum(event_time, 0.3), (event_time < 0.3).astype(float)
    model = sm.GLM(y, sm.add_constant(x), sm.families.Poisson(), exposure=time).fit()
    keywords = SURVIVAL | {"rate": y.sum() / time.sum(), "mean_follow_up": time.mean()}
    keywords["horizon"] = 0.3
    r2 = -np.expm1((model.deviance - model.null_deviance) / row_count)
    harrell_c = (1 - somersd(time.round(2), x.round(1)).statistic) / 2
    actual = plan_development("survival", **keywords, harrell_c=harrell_c).sample_size
    expected = plan_development("survival", **keywords, r2=r2).sample_size
    assert expected <= actual <= 1.25 * expected  # the published approximation is conservative


def test_continuous_validation_matches_closed_forms():
    plan = plan_validation("continuous", r2=0.5, sd=12, widths={"mean_error": 2})
    expected = {"r2": 769, "mean_error": 277, "calibration_slope": 385, "error_variance": 235}
    assert get_sizes(plan).to_dict() == expected


def test_net_benefit_size_matches_the_formula_of_sensitivity_and_specificity():
    prevalence, threshold, separation = 0.1, 0.2, 2**0.5 * norm.ppf(0.8)
    cutoff = (logit(threshold) - logit(prevalence)) / separation
    sensitivity, false_rate = norm.sf(cutoff - separation / 2), norm.sf(cutoff + separation / 2)
    weight = (1 - prevalence) / prevalence * threshold / (1 - threshold)
    variance = sensitivity * (1 - sensitivity) / prevalence + weight**2 * (
        false_rate * (1 - false_rate) + false_rate**2 / prevalence
    ) / (1 - prevalence)
    plan = plan_validation("binary", prevalence=prevalence, auc=0.8, threshold=threshold)
    actual = plan.criteria.iloc[-1]
    assert actual.value == pytest.approx(sensitivity - weight * false_rate, rel=1e-3)
    assert actual.sample_size == pytest.approx(variance * (1.96 / 0.1) ** 2, rel=0.005)


def test_censored_net_benefit_width_matches_the_sampling_distribution():
    """The reference is 3.92 sd of the Kaplan-Meier estimates in 1,500 samples of 5,580 rows."""
    kind, keywords = planning.SCENARIOS["survival-heavy"]
    size = get_sizes(plan_validation(kind, **keywords)).standardized_net_benefit
    assert 0.2 * (size / 5580) ** 0.5 == pytest.approx(0.0659, rel=0.025)


def test_survival_without_censoring_equals_binary():
    actual = plan_validation("survival", risk=0.1, auc=0.8, censored_fraction=0, threshold=0.2)
    expected = plan_validation("binary", prevalence=0.1, auc=0.8, threshold=0.2)
    pd.testing.assert_frame_equal(actual.criteria, expected.criteria)
    assert actual.events == expected.events == 420


def test_expected_events_exclude_censored_rows():
    keywords = {"risk": 0.4, "auc": 0.85, "censored_fraction": 0.6}
    plan = plan_validation("survival", **keywords)
    data, _ = planning.simulate_survival(np.random.default_rng(0), 200_000, **keywords)
    expected = data.y[data.time <= 1].sum() / len(data)
    assert plan.events / plan.sample_size == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("scenario", ["binary-strong", "continuous", "survival-heavy"])
def test_validation_of_the_planned_size_has_the_planned_widths(scenario):
    kind, keywords = planning.SCENARIOS[scenario]
    plan = plan_validation(kind, **keywords)
    expected = plan.criteria.set_index("criterion").planned_width
    actual = planning.estimate_widths(scenario, plan.sample_size, expected.index, 6, 400)
    assert actual.to_dict() == pytest.approx(expected.to_dict(), rel=0.1)


@pytest.mark.parametrize(
    ("kind", "keywords", "message"),
    [
        ("binary", BINARY | {"r2": 0.7}, "maximum is 0.603.*nagelkerke_r2"),
        ("survival", SURVIVAL | {"r2": 0.6}, "maximum is 0.555"),
        ("binary", BINARY | {"r2": 0.2, "prevalence": 17}, "`prevalence`.*17.*percentage"),
        ("binary", BINARY | {"r2": 0.2, "auc": 0.8}, "exactly one.*r2=0.2 and auc=0.8"),
        ("binary", BINARY, "exactly one.*got none"),
        ("binary", BINARY | {"auc": 0.5}, "`auc` must be between 0.5 and 1"),
        ("binary", BINARY | {"r2": np.nan}, "`r2` must be a finite number"),
        ("binary", BINARY | {"r2": "0.2"}, "`r2` must be a finite number"),
        ("binary", BINARY | {"r2": 1e-15}, "'shrinkage' needs over"),
        ("binary", BINARY | {"r2": 0.2, "parameters": 2.5}, "`parameters` must be an integer"),
        ("binary", BINARY | {"r2": 0.5, "shrinkage": 0.1}, "`shrinkage` must exceed"),
        ("survival", SURVIVAL | {"auc": 0.8}, "`auc` does not apply.*harrell_c"),
        ("survival", SURVIVAL | {"r2": 0.05, "rate": 6.5}, "events per person"),
        ("survival", CONTINUOUS, "needs `rate`, `horizon`, `mean_follow_up`"),
        ("continuous", CONTINUOUS | {"mean": 0, "sd": 1}, "nonzero `mean`"),
        ("continuous", CONTINUOUS | {"mean": 2}, "both `sd`"),
        ("multiclass", BINARY, "`outcome_kind` must be one of"),
    ],
)
def test_invalid_development_keywords_are_rejected(kind, keywords, message):
    with pytest.raises(heldout.SettingsError, match=message):
        plan_development(kind, **keywords)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"censored_fraction": None}, "needs `censored_fraction`"),
        ({"censored_fraction": 0.999}, "almost no row is followed"),
        ({"threshold": 10}, "`threshold` must be between 0 and 1"),
        ({"widths": {"slope": 0.3}}, "'slope'.*calibration_slope"),
        ({"widths": {"auc": 0}}, "auc.*must be positive"),
        ({"widths": 0.1}, "`widths` must map"),
    ],
)
def test_invalid_validation_keywords_are_rejected(keywords, message):
    with pytest.raises(heldout.SettingsError, match=message):
        plan_validation(
            "survival", **{"risk": 0.2, "auc": 0.8, "censored_fraction": 0.3} | keywords
        )


def test_command_prints_the_plan():
    def invoke_plan(arguments):
        return CliRunner().invoke(app, ["plan", *arguments.split()], catch_exceptions=False).output

    output = invoke_plan("development binary --parameters 24 --prevalence 0.174 --r2 0.288")
    assert output.startswith("Minimum sample size: 662. Expected events: 116.")
    assert ["shrinkage", "0.900", "623"] in [line.split() for line in output.splitlines()]
    arguments = "validation continuous --r2 0.5 --sd 12 --widths"
    expected = plan_validation("continuous", r2=0.5, sd=12, widths={"r2": 0.2, "mean_error": 1})
    assert invoke_plan(f"{arguments} r2=0.2,mean_error=1") == f"{expected}\n"
    with pytest.raises(heldout.SettingsError, match="CRITERION=WIDTH"):
        invoke_plan(f"{arguments} 0.2")


def test_horizon_in_another_unit_is_refused():
    settings = {"parameters": 8, "rate": 0.0236, "mean_follow_up": 10.25, "r2": 0.25}
    with pytest.raises(heldout.SettingsError, match=r"`horizon` is 3650.*`mean_follow_up`"):
        heldout.plan_development("survival", horizon=3650, **settings)
