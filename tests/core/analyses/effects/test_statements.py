"""What the summary, the report and the figures say about an effect."""

import numpy as np
import pytest

from tests.support import make_bootstrap, run_study, simulate_cohort


def format_summary(result):
    return " ".join(repr(result).split())


def read_report(result, directory):
    result.save(directory)
    return (directory / "report.html").read_text(encoding="utf-8")


def test_adjustment_names_only_the_covariates_of_the_formula():
    learner = {"name": "logistic", "formula": "exposed + age"}
    result = run_study(learners=[learner], exposure="exposed")
    assert result.study["adjust"] == ["age"]
    assert "standardized over age. " in " ".join(result.notes.note)
    assert "'logistic' does not adjust the effect for site" in format_summary(result)


def test_report_names_the_population_and_the_rows_of_the_effects(tmp_path):
    data = simulate_cohort()
    data.loc[:9, "y"] = data.loc[5:44, "age"] = np.nan
    result = run_study(data, exposure="exposed", population="exposed", estimators="ipw")
    report = read_report(result, tmp_path)
    assert "IPW, in the exposed" in report
    assert "Propensity only" in report
    assert report.count("These counts are for the scores. The effects use 360 rows.") == 2
    assert "keeps a row with a missing covariate in effects" in " ".join(result.notes.note)
    legend = result.plot("effects").legends[0]
    assert legend.get_title().get_text() == "Population: the exposed."


def test_summary_opens_with_the_effect_of_every_level():
    result = run_study(exposure="site", unexposed="a", estimators=["standardization", "ipw"])
    opening = repr(result).split("\n- ")[0]
    estimates = result.effects.query("estimand == 'risk_difference'").estimate
    assert len(estimates) == 4
    for estimate in estimates:
        assert f"{abs(100 * estimate):.2f}" in opening


def test_finding_states_the_direction_of_the_comparison():
    assert "for exposed = 0 against 1 in" in format_summary(
        run_study(exposure="exposed", exposed=0)
    )


@pytest.mark.parametrize("population", ["all", "exposed"])
def test_bounded_counts_the_weights_of_each_group(population):
    data = simulate_cohort()
    data["exposed"] = 1 * (data.age + np.random.default_rng(0).logistic(0, 3, 400) > 50)
    data.loc[data.age.idxmax(), "exposed"] = 0
    result = run_study(data, exposure="exposed", estimators="ipw", population=population)
    assert f"{result.overlap.bounded.sum()} of the weights reached" in result.effects.note[0]
    assert population == "all" or result.overlap.bounded[1] == 0


def test_few_refits_give_a_note_and_constant_difference_has_zero_sd():
    result = run_study(
        outcome="sbp", learners="linear", exposure="exposed", refit_resampler=make_bootstrap(10)
    )
    assert "only 10 refits" in " ".join(result.notes.note)
    assert result.joined.sd_difference[0] == 0
