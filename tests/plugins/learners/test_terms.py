import numpy as np
import pandas as pd
import pytest

import heldout
from heldout.training.trained import train
from heldout_plugins.learners.regression import Logistic
from tests.plugins.learners.support import fit_predict
from tests.support import QUICK_LEARNERS, make_sample, run_study, simulate_cohort


def test_regression_is_invariant_to_scale_and_collinearity():
    data = simulate_cohort().assign(
        timestamp=lambda d: 1.7e9 + d.age, double_age=lambda d: 2 * d.age, constant=7.1
    )
    trained = train(
        Logistic(), make_sample(data, predictors=["timestamp", "exposed", "constant"]), 0
    )
    expected = fit_predict(Logistic(), make_sample(data, predictors=["age", "exposed"]))
    actual = fit_predict(
        Logistic(), make_sample(data, predictors=["timestamp", "exposed", "constant"])
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert "of the model's terms" in trained.notes()[0]
    actual = fit_predict(Logistic(), make_sample(data, predictors=["age", "double_age", "exposed"]))
    np.testing.assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("age + weight", r"uses \['weight'\]"),
        ("sbp ~ age", "left side"),
        ("age + y", r"uses \['y'\]"),
        ("age +", r"Operator `\+` .* misplaced"),
    ],
)
def test_invalid_formula_raises_settings_error(formula, message):
    with pytest.raises(heldout.SettingsError, match=f"'logistic'.*{message}"):
        run_study(learners=[{"name": "logistic", "formula": formula}])


def test_column_names_accept_special_characters():
    names = {"age": "lh_G&S_thickness", "site": "<b>x</b>", "exposed": "a b"}
    formula = {"name": "logistic", "formula": "`a b` + `lh_G&S_thickness` + `<b>x</b>`"}
    renamed = run_study(
        simulate_cohort().rename(columns=names),
        predictors=["a b", "lh_G&S_thickness", "<b>x</b>"],
        learners=[formula, *QUICK_LEARNERS],
        exposure="a b",
        by="<b>x</b>",
    )
    original = run_study(learners=["logistic", *QUICK_LEARNERS], exposure="exposed")
    pd.testing.assert_frame_equal(renamed.effects, original.effects)
    assert "<b>x</b>" in set(renamed.subgroups.by)
