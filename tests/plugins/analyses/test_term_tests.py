import numpy as np
import pytest
import statsmodels.formula.api as smf

import heldout
from heldout_plugins.analyses.term_tests.wald import run_wald_test
from tests.plugins.regression_data import PREDICTORS, ROLES, simulate_cohort

DATA = simulate_cohort()


def run_study(name, data=DATA, settings=(), **options):
    settings = {"predictors": PREDICTORS, **ROLES.get(name, ROLES["logistic"]), **dict(settings)}
    study = heldout.Assessment(
        learners={"name": name, **options}, analyses=["term_tests"], resampler=None, **settings
    )
    result = study.run(data, n_jobs=1)
    assert result.failures.empty
    return result


def index_tests(result):
    return result.term_tests.set_index(["predictor", "test"]).sort_index()


def test_linear_tests_are_f_tests_of_nested_models():
    """A B-spline has no linear term, so its test of linearity needs contrasts."""
    tests = index_tests(run_study("linear", formula="bs(a, df=4) * b + site"))
    full = smf.ols("value ~ bs(a, df=4) * b + site", DATA).fit()
    for key, formula in {
        ("a", "overall"): "b + site",
        ("a", "nonlinear"): "a * b + site",
        ("a", "interaction"): "bs(a, df=4) + b + site",
        ("site", "overall"): "bs(a, df=4) * b",
    }.items():
        f, p_value, df = full.compare_f_test(smf.ols(f"value ~ {formula}", DATA).fit())
        actual = tests.loc[key, ["statistic", "df", "p_value"]].tolist()
        assert actual == pytest.approx([f * df, df, p_value])
    assert len(tests) == 6


def test_proportional_hazards_match_cox_zph():
    tests = run_study("cox").term_tests.query("test == 'proportional_hazards'")
    assert tests["predictor"].tolist() == [*PREDICTORS, "(global)"]
    expected = [2.817644, 0.1447506, 0.3682764, 0.5186369, 3.32805]  # from R's survival
    assert tests["statistic"].tolist() == pytest.approx(expected, rel=1e-6)


def test_crossing_hazards_are_a_finding_on_the_page():
    shapes = np.where(DATA["site"] == "x", 0.5, 3)
    data = DATA.assign(time=5 * np.random.default_rng(0).weibull(shapes))
    result = run_study("cox", data)
    assert "has nonproportional hazards for site" in " ".join(str(result).split())
    assert len(result.plot("term_tests").axes[0].get_yticks()) == 4


def test_clustered_tests_use_robust_covariance():
    data = DATA.assign(person=DATA.index).loc[DATA.index.repeat(4)].reset_index(drop=True)
    data["time"] += data["person"] / 1000  # only copies are tied
    settings = {"predictors": ["a", "noise"]}
    clustered = run_study("cox", data, settings | {"cluster": "person"}).term_tests
    original = run_study("cox", data[::4], settings).term_tests
    assert (clustered["denominator_df"] == 199).all()
    np.testing.assert_allclose(clustered["statistic"], original["statistic"], rtol=0.4, atol=0.3)


def test_pooled_test_matches_d1():
    added = np.array([[0.3, 0.1], [0.1, 0.2]])
    result = run_wald_test(np.array([1.0, 2.0]), np.eye(2) + added, added, 5, None)
    assert (result.statistic, result.denominator_df) == pytest.approx((5 / 1.25, 4 + 4 * 4**2))


def test_imputation_decides_whether_tests_are_valid():
    data = DATA.assign(b=DATA["b"].mask(DATA.index % 3 == 0))
    settings = {"imputer": {"name": "multiple", "imputations": 5}, "final_fit": True}
    result = run_study("cox", data, settings)
    tests, row = index_tests(result), result.coefficients.set_index("term").loc["b"]
    assert tests.loc[("b", "overall"), "statistic"] == pytest.approx(
        (row["estimate"] / row["se"]) ** 2
    )
    assert tests["denominator_df"].notna().all()
    single = run_study("cox", data, {"imputer": "median"}, shrinkage=0.9).term_tests
    assert single["p_value"].isna().all()
    assert single["note"].str.contains("single imputation").all()


def test_selected_model_is_tested_before_selection():
    plain, selected = (run_study("logistic", selection=s).term_tests for s in (None, "backward"))
    np.testing.assert_allclose(selected["statistic"], plain["statistic"])
    assert selected["note"].str.contains("full model").all()


def test_learner_without_equation_gives_no_rows():
    assert run_study("tree").term_tests.empty
