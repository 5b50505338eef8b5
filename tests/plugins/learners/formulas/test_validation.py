import re

import numpy as np
import pytest

import heldout
from heldout_plugins.learners.regression import Logistic
from tests.support import make_sample, run_study, simulate_cohort

DATA = simulate_cohort().assign(grade=lambda d: d.index % 4, constant=1.0)
DATA["age"] = DATA.age.mask(DATA.index < 5)
PREDICTORS = ["exposed", "age", "site", "grade", "constant"]
SAMPLE = make_sample(DATA, predictors=PREDICTORS, imputer="median")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("age + age^2", "I(age^2)"),
        ("log(age)**2", "I(log(age)^2)"),
        ("age * site * age", "I(age^2)"),
        ("age - grade", "I(a - b)"),
        ("age:(site - 1)", "removes a term"),
        ("age / grade", "I(a / b)"),
        ("age / 10", "within I()"),
        ("2:age", "I(2 * x)"),
        ("age %in% site", "a/b"),
        ("age > 50", "within I()"),
        ("I(age > 50 & exposed)", "(age > 50) & smoker"),
        ("I(exposed | grade == 0)", "in parentheses"),
        ("I(~age > 50)", "in parentheses"),
        ("I(age > 50 & grade < 2)", "its own parentheses"),
        ("I(age > 50 and exposed)", "write &, | and ~"),
        ("I(site == 'A')", "level 'A'. Its levels are 'a', 'b', 'c'"),
        ("I(exposed | ('A' != site))", "level 'A'"),
        ("np.isin(site, ['a', 'B'])", "level 'B'"),
        ("C(site, Treatment('B'))", "level 'B'"),
        ("I(grade == '2')", "grade holds numbers"),
        ("I(age > 500)", "False in every training row"),
        ("I((grade == 7) | exposed)", "condition grade == 7 is False in every training row"),
        ("I((grade == 7) | (grade == 1))", "condition grade == 7"),
        ("I(np.isin(grade, [7, 8]) | exposed)", "condition np.isin(grade, [7, 8])"),
        ("np.where(log(age) > 500, 0, log(1 + grade))", "condition log(age) > 500"),
        ("C(age > 500)", "in every training row"),
        ("C(grade) + grade:age", "I(1 * grade)"),
        ("factor(grade)", "C(x)"),
        ("as.factor(grade)", "C(x)"),
        ("ns(age, 3)", "rcs(x, 4)"),
        ("splines::ns(age, 3)", "package prefix"),
        ("y ~ .", "Omit `formula`"),
        ("log(y) ~ age", "left side"),
        ("age + (1 | site)", "random effects"),
        ("ifelse(age > 50, 1, 0)", "np.where"),
        ("I(site %in% c('a', 'b'))", "np.isin"),
        ("I(!exposed)", "I(~("),
        ("I(exposed == TRUE)", "Write True"),
        ("poly(age, 2, raw=TRUE)", "write True"),
        ("rcs(age, c(30, 50, 70))", "[30, 50, 70]"),
        ("rcs(age, nk=4)", "are x, knots"),
        ("cr(age, df=2)", "3 or more"),
        ("log(age, 10)", "log10(x)"),
        ("log1p(age)", "np.log1p()"),
        ("log(age.yr)", "`age.yr`"),
        ("spline(age)", "The functions are I, C,"),
    ],
)
def test_mistake_is_refused_with_its_cause(formula, message):
    with pytest.raises(heldout.SettingsError, match=re.escape(message)) as caught:
        Logistic(formula).uses(SAMPLE)
    assert "other rows" not in str(caught.value)


@pytest.mark.parametrize(
    "formula",
    [
        *("y ~ 0 + age", "~ age - 1", "-1 + age", "age * site - site:age", "site / age"),
        *("exposed / age", "(age + site) * (age + grade)", "(age + site)^2", "age + I(age^2)"),
        *("I((age > 50) & exposed)", "I(((age > 50) & exposed) == 0)", "age + log(constant)"),
        *("C(site) + site:age", "C(grade) + I(1 * grade):age", "np.where(age > 500, 500, age)"),
        "I((age > 0) & (age < 50))",
    ],
)
def test_valid_formula_is_accepted(formula):
    assert "age" in Logistic(formula).uses(SAMPLE)


@pytest.mark.parametrize(
    "term",
    [
        *("I(log(x) > 0)", "I(~(log(x) > 0))", "I((log(x) > 0) | (x > 2))", "I(log(x).gt(0))"),
        *("np.where(log(x) > 0, 1, 2)", "C(np.digitize(log(x), [0]))", "C(log(x) > 0)"),
        "np.where(log(x) > 0, 'a', 'b')",
    ],
)
def test_condition_on_an_undefined_value_is_an_error(term):
    data = simulate_cohort().assign(x=lambda d: d.index % 4 + 0.5)
    valid = make_sample(data, predictors=["x"])
    invalid = make_sample(data.assign(x=data.x.mask(data.index < 3, -1)), predictors=["x"])
    learner = Logistic(term)
    with pytest.raises(heldout.DataError, match="in 3 rows"):
        learner.fit(invalid, 0)
    with pytest.raises(heldout.DataError, match="in 3 rows"):
        learner.fit(valid, 0).predict(invalid.x)


@pytest.mark.parametrize(
    "term",
    ["I((x > 0) & (log(x) > 0))", "I(~((x < 0) | (log(x) < 0)))", "np.where(x > 0, log(x) > 0, 0)"],
)
def test_guarded_undefined_value_is_valid(term):
    sample = make_sample(simulate_cohort().assign(x=lambda d: d.index % 4 - 0.5), predictors=["x"])
    actual, expected = (Logistic(t).fit(sample, 0).predict(sample.x) for t in (term, "I(x > 1)"))
    np.testing.assert_allclose(actual, expected)


def test_condition_that_one_fold_lacks_does_not_abort_the_study():
    data = simulate_cohort().assign(site=lambda d: d.site.mask(d.index == 7, "rare"))
    learner = {"name": "linear", "formula": "age + I(site == 'rare')"}
    assert run_study(data, outcome="sbp", learners=learner, splitter="kfold").failures.empty
