"""The report states how rows were split, resampled, imputed and excluded."""

import attrs
import numpy as np
import pytest

import heldout
from heldout.registry.resolution import resolve
from heldout.reporting.blocks import Details
from heldout.results.page import collect_sections, prepare_view
from heldout_plugins.analyses.term_tests.analysis import TermTests
from tests.support import PREDICTORS, make_bootstrap, run_study, simulate_cohort

DATA = simulate_cohort()
MULTIPLE = {"name": "multiple", "imputations": 2}


@attrs.frozen
class BayesianBootstrap(heldout.Resampler):
    name, title = "bb", "Rubin's Bayesian bootstrap"
    replicates: int = 4

    def prepare(self, sample, cohort):
        return lambda rng, count: rng.exponential(size=(count, len(sample)))


@attrs.frozen
class UnweightedLearner(heldout.Learner):
    name, parametric = "unweighted", True

    def fit(self, sample, seed):
        return resolve("learner", "logistic", sample.outcome).plugin.fit(sample, seed)


def get_sections(result):
    return collect_sections(prepare_view(result._view)[0])


def get_methods(result):
    return " ".join(text for section in get_sections(result).values() for text in section.methods)


def remove_values(name, row_count):
    return DATA.assign(**{name: DATA[name].mask(DATA.index < row_count)})


def test_corrected_slope_is_not_labelled_as_apparent():
    noise = {f"x{j}": np.random.default_rng(j).normal(size=len(DATA)) for j in range(40)}
    result = run_study(
        DATA.assign(**noise),
        predictors=[*PREDICTORS, *noise],
        optimism_resampler=make_bootstrap(20),
        analyses=[],
    )
    slope = result.metrics.set_index("metric").loc["calibration_slope"]
    assert slope.upper < 1
    (finding,) = (t for t in get_sections(result)["diagnostics"].findings if "excludes 1" in t)
    assert f"(corrected for optimism): Calibration slope is {slope.estimate:.3g}," in finding
    assert not result.reports["logistic"].findings.finding.str.contains("excludes").any()


def test_development_methods_state_the_second_set_of_imputations():
    settings = {"imputer": MULTIPLE, "optimism_resampler": make_bootstrap(2), "analyses": []}
    methods = get_methods(run_study(remove_values("age", 40), **settings))
    assert "drawn independently of those for fitting" in methods


@pytest.mark.parametrize(
    ("outcome", "learner", "expected"), [("y", "logistic", True), ("sbp", "linear", False)]
)
def test_methods_state_stratification(outcome, learner, expected):
    methods = get_methods(run_study(outcome=outcome, learners=learner, resampler=make_bootstrap(5)))
    assert ("(train_share = 0.7), stratified by outcome." in methods) == expected
    assert ("drawn partly within outcome classes" in methods) == expected


def test_methods_use_the_title_of_a_resampler():
    methods = get_methods(run_study(resampler=BayesianBootstrap()))
    assert "4 Rubin's Bayesian bootstrap resamples" in methods
    assert "within outcome classes" not in methods


def test_refit_failure_names_the_fractional_counts():
    with pytest.warns(match="'bb' drew fractional counts"):
        run_study(learners=UnweightedLearner(), optimism_resampler=BayesianBootstrap(), analyses=[])


def test_regression_on_noise_names_the_missing_out_of_bag_rows():
    data = DATA.assign(noise=DATA.groupby("y").cumcount() % 2)
    result = run_study(
        data, predictors=["noise"], optimism_resampler=BayesianBootstrap(20), analyses=[]
    )
    assert "leaves no row out" in result.optimism.set_index("metric").note["brier"]


def test_imputed_covariates_of_an_effect_are_reported():
    result = run_study(
        remove_values("age", 100),
        predictors=["site"],
        exposure="exposed",
        adjust=["age"],
        estimators=["ipw"],
        imputer=MULTIPLE,
    )
    assert result.flow.set_index("stage").rows["missing in age"] == 100
    expected = "imputed 2 times, assuming that they are missing at random: age in 100 rows (25.0%)."
    assert expected in get_methods(result)
    assert expected in " ".join(str(result).split())
    assert "nothing was imputed" not in get_methods(result)


def test_evaluate_reports_excluded_rows():
    data = remove_values("y", 30).assign(old=np.linspace(0.2, 0.6, len(DATA)))
    data["new"] = data.old.mask(data.index < 50)
    result = heldout.evaluate(data, outcome="y", predictions=["old", "new"], resampler=None)
    text = " ".join(str(result).split())
    assert "Set aside: missing outcome (30 rows), missing prediction (20 rows)." in text
    assert "Predictions are missing (new in 50 rows)" in text
    assert result.flow.set_index("stage").rows["missing in new"] == 50


def test_assess_uses_the_title_of_the_learner():
    fit = heldout.fit("logistic", DATA, outcome="y", predictors=PREDICTORS)
    report = heldout.assess(fit, simulate_cohort(seed=1))
    assert prepare_view(report._view.get_value())[0].learners == ["Logistic regression"]


def test_term_tests_show_titles_and_bounded_degrees_of_freedom():
    view = run_study(analyses=["term_tests"], final_fit=True)._view
    table = view.tables["term_tests"].assign(test="proportional_hazards", denominator_df=2.5e7)
    section = TermTests.present(attrs.evolve(view, tables={"term_tests": table}))
    (details,) = (block for block in section.blocks if isinstance(block, Details))
    assert {"proportional hazards", "> 10,000"} <= set(details.blocks[0].rows[0])


def test_out_of_bag_correction_needs_rows_left_out():
    with pytest.raises(heldout.SettingsError, match="resampler 'bb' leaves no row out"):
        run_study(learners="forest", optimism_resampler=BayesianBootstrap())


def test_events_of_rows_without_an_outcome_are_unknown():
    flow = run_study(remove_values("y", 30)).flow.set_index("stage")
    assert np.isnan(flow.events["missing outcome"])
    assert flow.events["analysed"] == DATA.y[30:].sum()
