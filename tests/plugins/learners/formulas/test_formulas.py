import json

import formulaic
import numpy as np
import pytest
import statsmodels.formula.api as smf

import heldout
from heldout.stats import build_natural_spline
from heldout_plugins.learners.formulas.factors import FactorSchema
from heldout_plugins.learners.formulas.fitted import FittedFormula
from heldout_plugins.learners.regression import Logistic
from heldout_plugins.learners.terms import Terms
from tests.support import make_sample, run_study, simulate_cohort

DATA = simulate_cohort().assign(grade=lambda d: d.index % 4)
PREDICTORS = ["exposed", "age", "site", "grade"]
SAMPLE = make_sample(DATA, predictors=PREDICTORS)
SAVEABLE = [
    "age * site + exposed",
    "0 + site:exposed + 2:age",
    "(age + site + exposed)**2",
    "center(age) + scale(grade) + standardize(exposed)",
    "I(center(age)**2) + abs(age - 50) + np.log(age) + {age / 10}",
    "poly(age, 3) + poly(grade, degree=2, raw=True)",
    "bs(age, df=5, extrapolation='extend'):exposed",
    "cr(age, df=4, constraints='center') + cc(grade, df=2, constraints='center')",
    "C(grade) * exposed + C(site, Treatment(reference='b'))",
    "C(grade, contr.sum) + C(site, contr.treatment('c'), levels=['c', 'b', 'a'])",
    "I((site == 'b') & (age > 50)) + np.where(age > 60, age, 0) + np.clip(age, None, 55)",
    "C(np.digitize(age, [-np.inf, 40, 60])) + np.isin(site, ['a']) + Q('exposed')",
]


def run_formula(formula, data=DATA, **settings):
    learners = [{"name": "logistic", "formula": formula}]
    return run_study(data, learners=learners, **{"predictors": PREDICTORS} | settings)


def fit_formula(formula, data=DATA):
    return FittedFormula.from_sample(formula, make_sample(data, predictors=PREDICTORS))


@pytest.mark.parametrize("formula", [*SAVEABLE, "I(age.clip(40, 60)) + np.arctan(age)"])
def test_design_matches_formulaic_and_is_independent_of_other_rows(formula):
    fitted = fit_formula(formula)
    expected = formulaic.Formula(formula).get_model_matrix(SAMPLE.x.frame()).to_numpy(float)
    np.testing.assert_allclose(fitted.build_design(SAMPLE.x), expected, atol=1e-12)
    np.testing.assert_allclose(fitted.build_design(SAMPLE.x.take([7])), expected[[7]], atol=1e-12)


def test_refit_with_the_same_levels_does_not_run_formulaic(monkeypatch):
    formula = "rcs(age, 4) * C(site, Sum) + exposed"
    expected = fit_formula(formula).names
    monkeypatch.delattr(formulaic.SimpleFormula, "get_model_matrix")
    refitted = fit_formula(formula, DATA[:200])
    assert refitted.build_design(SAMPLE.x).shape == (len(DATA), len(expected))


def test_cached_layout_follows_the_levels_and_their_types():
    def list_names(levels):
        return fit_formula("C(site)", DATA.assign(site=np.resize(levels, len(DATA)))).names[1:]

    assert list_names(["a", "b", "c"]) == ("C(site)[T.b]", "C(site)[T.c]")
    assert list_names(["a", "c"]) == ("C(site)[T.c]",)
    assert FactorSchema([0, 1]) != FactorSchema([False, True])


@pytest.mark.parametrize(
    "term",
    [
        *("I(age - age.mean())", "I(age.rank())", "I(age.shift())", "np.cumsum(age)", "lag(age)"),
        *("I(age / np.std(age))", "I(age > age.quantile(0.999))", "I(age[::-1])", "I(age @ age)"),
        *("np.isin(age, grade)", "I(age.isin(grade))", "I(age / len(age))", "I(site.cat.codes)"),
        *("bs(age, knots=grade)", "np.add.accumulate(age)", "np.vecdot(age, age)"),
    ],
)
def test_row_dependent_term_is_rejected_before_fitting(term):
    with pytest.raises(heldout.SettingsError, match="must not depend on other rows"):
        run_formula(f"exposed + {term}")


def test_level_that_formulaic_would_merge_with_the_reference_is_rejected():
    data = DATA.assign(site=DATA.site.replace({"a": "A", "b": "__other"}))
    with pytest.raises(heldout.DataError, match=r"Rename \['__other'\]"):
        fit_formula("site", data)


def test_spline_extrapolates_beyond_training_range():
    data = DATA.assign(sbp=(DATA.age / 10) ** 3)
    learner = {"name": "linear", "formula": "bs(age, df=4)"}
    fit = heldout.fit(learner, data, outcome="sbp", predictors=["age"])
    np.testing.assert_allclose(fit.predict(data[:2].assign(age=[0, 100])).mean, [0, 1e3], atol=1e-6)


@pytest.mark.parametrize("term", ["center(exposed)", "scale(exposed)", "C(exposed)"])
def test_transformed_exposure_gives_the_same_effects(term):
    actual, expected = (
        run_formula(f"{name} + age", exposure="exposed").effects for name in (term, "exposed")
    )
    np.testing.assert_allclose(actual.estimate, expected.estimate, atol=1e-8)


@pytest.mark.parametrize("name", ["age.yr", "class", "scale", "np", "âge (it's years)", "1"])
def test_quoted_name_works_alone_and_in_functions(name):
    formula = "`{0}` + abs(`{0}` - 50) + center(`{0}`):exposed"
    data = DATA.rename(columns={"age": name})
    actual = run_formula(formula.format(name), data, predictors=[name, "exposed"])
    expected = run_formula(formula.format("age"))
    np.testing.assert_allclose(actual.predictions.predicted, expected.predictions.predicted)


@pytest.mark.parametrize("term", ["C(grade)", "C(grade, Treatment(9))"])
def test_level_absent_from_one_fold_does_not_abort_run(term):
    data = DATA.assign(grade=DATA.grade.mask(DATA.index == 5, 9))
    result = run_formula(f"age + {term}", data, splitter="kfold")
    assert result.failures.empty
    assert result.predictions.predicted.notna().sum() == len(data)


def test_absent_level_gets_weighted_mean_encoding():
    x = SAMPLE.x.take([0] * 5).assign("grade", np.array([0, 1, 2, 3, 9.0]))
    design = fit_formula("C(grade) * age", DATA[:10]).build_design(x)
    np.testing.assert_allclose(design[4], [0.3, 0.3, 0.2, 0.2] @ design[:4])


@pytest.mark.parametrize(
    "probabilities",
    [[0.1, 0.5, 0.9], [0.05, 0.35, 0.65, 0.95], np.linspace(0.025, 0.975, 7)],
)
def test_rcs_spans_natural_spline_at_harrell_quantiles(probabilities):
    knots = np.quantile(DATA.age, probabilities)
    x = SAMPLE.x.assign("age", np.linspace(0, 100, len(DATA)))
    design = fit_formula(f"rcs(age, {len(knots)})").build_design(x)
    expected = build_natural_spline(np.linspace(0, 100, len(DATA)), knots)
    assert design.shape == expected.shape
    np.testing.assert_allclose(design @ np.linalg.lstsq(design, expected)[0], expected, atol=1e-8)


def test_rcs_uses_harrell_parameterization():
    fitted = fit_formula("rcs(age, [0, 1, 3, 4])")
    design = fitted.build_design(SAMPLE.x.take([0, 0]).assign("age", np.array([2.0, 5.0])))
    np.testing.assert_allclose(design, [[1, 2, 8 / 16, 1 / 16], [1, 5, 96 / 16, 42 / 16]])
    assert fitted.names[1:] == tuple(f"rcs(age, [0, 1, 3, 4])[{index}]" for index in (1, 2, 3))


def test_rcs_knots_for_small_samples_and_ties():
    (state,) = fit_formula("rcs(age, 3)", DATA[:50]).transforms.values()
    ages = np.sort(DATA.age[:50])
    assert state["knots"] == pytest.approx([ages[4], np.median(ages), ages[-5]])
    (state,) = fit_formula("rcs(age, 4)", DATA.assign(age=DATA.age.clip(68))).transforms.values()
    assert len(set(state["knots"])) == 4
    with pytest.raises(heldout.DataError, match="3 or more distinct knots"):
        fit_formula("rcs(exposed, 4)")


def test_terms_name_their_raw_columns():
    terms, _ = Terms.from_sample(SAMPLE, None)
    assert terms.names == ("Intercept", "exposed", "age", "site[b]", "site[c]", "grade")
    terms, _ = Terms.from_sample(SAMPLE, "site + age * exposed")
    assert list(terms.names) == smf.ols("y ~ site + age * exposed", DATA).exog_names


@pytest.mark.parametrize("formula", ["rcs(age, 4) * site", "cr(age, df=4) + I(age^2)", *SAVEABLE])
def test_state_round_trips_through_json(formula):
    fitted = FittedFormula.from_sample(formula, SAMPLE.take(np.arange(200)))
    loaded = FittedFormula.from_state(json.loads(json.dumps(fitted.get_state(), allow_nan=False)))
    np.testing.assert_array_equal(loaded.build_design(SAMPLE.x), fitted.build_design(SAMPLE.x))
    assert loaded.names == fitted.names


def test_series_method_cannot_be_saved():
    with pytest.raises(heldout.SettingsError, match=r"cannot use \['.clip'\]"):
        fit_formula("I(age.clip(0, 80))").get_state()


@pytest.mark.parametrize(
    "text",
    [
        *("I(open('marker', 'w'))", "{open('marker', 'w').close()()} ~ age", "I(age.__class__)"),
        *("center(open('marker', 'w'))", "np.save('marker', age)", "I(age.clip(0, 1))"),
        *("np.zeros(10**12)", "I([0] * 10**12)", "poly(age, 1000000000)", "bs(age, df=1e9)"),
        *("age**1000000000", "*".join("abcdefghijklmnopqrstuvwxyz"), "I(lambda: 0)", 7),
        *("center(age, _state={})", "np.add(age, age, age)", "age | site", "I(f'{age}')"),
        pytest.param("age + " * 5000 + "age", id="long"),
    ],
)
def test_unsupported_text_is_rejected_on_loading(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(heldout.HeldoutError):
        FittedFormula.from_state(fit_formula("age").get_state() | {"text": text})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("term", ["I(age * 9**9**9**9)", "I('a' * 10**12)", "I(site * 10**12)"])
def test_oversized_arithmetic_fails_without_allocating(term):
    with pytest.raises(heldout.DataError, match=r"not finite|cannot be computed"):
        fit_formula(term).build_design(SAMPLE.x)


@pytest.mark.parametrize(
    "changes",
    [
        {"transforms": {}},
        {"transforms": {"rcs(age, 4)": {"knots": list(range(1000))}}},
        {"transforms": {"rcs(age, 4)": {"knots": [1, 2, 3]}}},
        {"factors": {}},
        {"factors": {"site": {"levels": ["a", "b", "c"], "proportions": [1]}}},
        {"names": None},
    ],
)
def test_corrupt_state_raises_data_error(changes):
    state = fit_formula("rcs(age, 4) + site").get_state() | changes
    with pytest.raises(heldout.DataError):
        FittedFormula.from_state(state).build_design(SAMPLE.x)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(age^2)", DATA.age**2),
        ("I(1 - 2 * age^2 / 3 + exposed**2)", 1 - 2 * DATA.age**2 / 3 + DATA.exposed),
        ("I(-age^-0.5)", -(DATA.age**-0.5)),
        ("I(2^grade^2)", 2 ** (DATA.grade**2)),
        ("I(age^exposed)", DATA.age**DATA.exposed),
        ("{ (age > 50)^2 }", DATA.age > 50),
        ("center(`age`^2)", DATA.age**2 - (DATA.age**2).mean()),
        ("I((age^2 > 2500) ^ (site == 'b'))", (DATA.age > 50) != (DATA.site == "b")),
        ("I(exposed ^ (grade > 1) ^ (site != '^'))", DATA.exposed == (DATA.grade > 1)),
    ],
)
def test_caret_is_a_power_except_between_conditions(term, expected):
    design = fit_formula(f"(age + exposed)^2 + {term}").build_design(SAMPLE.x)
    np.testing.assert_allclose(design[:, 3], expected.astype(float), atol=1e-9)


def test_state_from_an_earlier_release_keeps_its_meaning():
    spline = {"lower_bound": 20, "upper_bound": 80, "constraints": None, "cyclic": False}
    state = {
        "text": "I(grade^2) + cr(age, df=3)",
        "transforms": {"cr(age, df=3)": spline | {"knots": [20, 50, 80]}},
        "factors": {},
        "names": ["Intercept", "I(grade ^ 2)", *(f"cr(age, df=3)[{j}]" for j in (1, 2, 3))],
    }
    x = SAMPLE.x.take([0, 1, 2]).assign("age", np.array([20.0, 50.0, 80.0]))
    design = FittedFormula.from_state(state).build_design(x)
    np.testing.assert_array_equal(design[:, 1], [1, 0, 0])  # exclusive or, of grades 0, 1 and 2
    np.testing.assert_allclose(design[:, 2:], np.eye(3), atol=1e-12)


@pytest.mark.parametrize("formula", ["cr(age, df=4)", "cc(age, df=4) * site", "0 + cr(age, df=4)"])
def test_cubic_spline_has_estimates(formula):
    learner = {"name": "linear", "formula": formula}
    fit = heldout.fit(learner, DATA, outcome="sbp", predictors=PREDICTORS)
    assert fit.coefficients[["estimate", "se"]].notna().all(axis=None)
    constrained = formula.removeprefix("0 + ").replace("df=4", "df=3, constraints='center'")
    expected = smf.ols(f"sbp ~ {constrained}", DATA).fit().predict()
    np.testing.assert_allclose(fit.predict(DATA).mean, expected)


def test_only_a_column_within_c_is_declared_a_factor():
    formula = "C(`a b`, Sum):age + C(Q('c')) + C(age > 50) + rcs(d, 3)"
    assert Logistic(formula).list_factors() == ["a b", "c"]


def test_declared_factor_is_imputed_by_level_and_keeps_its_numeric_values():
    data = DATA.assign(grade=DATA.grade.mask(DATA.index < 40))
    learner = {"name": "logistic", "formula": "C(grade) + I(grade > 1):age"}
    fit = heldout.fit(learner, data, outcome="y", predictors=PREDICTORS, imputer="iterative")
    levels = [f"C(grade)[T.{level}]" for level in (1, 2, 3)]
    assert list(fit.coefficients.term) == ["Intercept", *levels, "I(grade > 1):age"]
    with pytest.raises(heldout.DataError, match="not fitted on"):
        fit.predict(DATA.assign(grade=9))


@pytest.mark.parametrize("term", ["log(grade)", "rcs(log(grade), 3)"])
def test_non_finite_term_is_named(term):
    with pytest.raises(heldout.DataError, match=r"log\(grade\).* not finite in 100 rows"):
        fit_formula(f"age + {term}").build_design(SAMPLE.x)
