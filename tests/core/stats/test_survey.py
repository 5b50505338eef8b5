"""Two-phase designs: samples of a cohort that were drawn within strata of the outcome."""

import numpy as np
import pytest

import heldout
from tests.support import make_bootstrap, make_sample, run_study, simulate_cohort

COHORT_SIZE, CONTROL_STEP = 3000, 3
DESIGN = {"weights": "weight", "strata": "case"}


def simulate_case_control():
    """Return every case of a cohort, and every third other row."""
    cohort = simulate_cohort(COHORT_SIZE).assign(case=lambda d: d.y, time=lambda d: 2.0 - d.y)
    rows = cohort[(cohort.y == 1) | (cohort.index % CONTROL_STEP == 0)]
    control_weight = (cohort.y == 0).sum() / (rows.y == 0).sum()
    return rows.assign(weight=np.where(rows.y == 1, 10, 10 * control_weight))


def compute_cohort_se(data):
    rate = np.average(data.y, weights=data.weight)
    return np.sqrt(rate * (1 - rate) / COHORT_SIZE)


def test_variance_is_the_sum_over_both_phases():
    data = simulate_case_control()
    proportions = data.weight / data.weight.sum()
    deviations = data.age - proportions @ data.age
    controls = data.age[data.y == 0]
    share = proportions[data.y == 0].sum()
    second_phase = share**2 * controls.var() * (1 / len(controls) - 1 / (share * COHORT_SIZE))
    expected = proportions @ deviations**2 / COHORT_SIZE + second_phase
    design = make_sample(data, **DESIGN).design
    actual = design.estimate_variance((proportions * deviations).to_numpy())
    assert actual == pytest.approx(expected, rel=2e-3)


def test_a_small_stratum_without_events_is_not_a_second_phase():
    data = simulate_cohort().assign(stratum=np.arange(400) // 10)
    assert (data.groupby("stratum").y.sum() == 0).any()
    assert make_sample(data, strata="stratum").design.cohort_sizes is None


def test_one_stratum_of_non_cases_is_a_second_phase():
    data = simulate_case_control().assign(y=lambda d: d.y * (d.age > 55))
    sizes = make_sample(data, **DESIGN).design.cohort_sizes
    assert sizes.sum() == pytest.approx(COHORT_SIZE)


@pytest.mark.parametrize("survival", [{}, {"time": "time", "horizon": 1.5}])
def test_event_rate_has_the_variance_of_the_cohort(survival):
    data = simulate_case_control()
    settings = {"metrics": "event_rate", "resampler": make_bootstrap(1000)} | DESIGN | survival
    result = heldout.evaluate(data, outcome="y", predictions="p", **settings)
    assert result.metrics.se.item() == pytest.approx(compute_cohort_se(data), rel=0.07)


@pytest.mark.parametrize("splitter", ["holdout", "kfold"])
def test_a_split_keeps_the_variance_of_the_cohort(splitter):
    data = simulate_case_control()
    settings = {"metrics": "event_rate", "resampler": make_bootstrap(1000), "splitter": splitter}
    result = run_study(data, **settings, **DESIGN)
    assert result.metrics.se.item() == pytest.approx(compute_cohort_se(data), rel=0.07)


def test_an_intercept_has_the_variance_of_the_cohort():
    data = simulate_case_control()
    fit = heldout.fit("logistic", data.assign(zero=0), outcome="y", predictors="zero", **DESIGN)
    rate = np.average(data.y, weights=data.weight)
    expected = compute_cohort_se(data) / (rate * (1 - rate))
    assert fit.coefficients.se.iloc[0] == pytest.approx(expected, rel=1e-3)


def test_effects_have_the_variance_of_the_cohort():
    """With no effect of any covariate, the mean of the two risks is the event rate."""
    data = simulate_case_control()
    data["exposed"] = np.random.default_rng(1).permutation(len(data)) % 2
    result = run_study(
        data,
        predictors=["exposed"],
        exposure="exposed",
        estimands=["mean_unexposed", "mean_exposed", "risk_difference"],
        estimators=["standardization", "aipw"],
        refit_resampler=make_bootstrap(200),
        metrics="brier",
        **DESIGN,
    )
    variances = result.effects.pivot(index="estimator", columns="estimand", values="se") ** 2
    variance = (variances.mean_unexposed + variances.mean_exposed) / 2
    variance -= variances.risk_difference / 4
    # The floor on the variance of `aipw` errs on the wide side when the weights depend on y.
    assert (np.sqrt(variance) / compute_cohort_se(data)).between(0.95, 1.3).all()
    assert result.notes.note.str.contains("two-phase").any()
