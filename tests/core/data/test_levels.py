import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf

import heldout
from heldout.data.features import Column
from heldout.labels import LabelledCode
from tests.support import run_study, simulate_cohort

GRADES = ["low", "mid", "high"]
DATA = simulate_cohort(150).assign(
    grade=lambda d: pd.qcut(d.sbp, 3, labels=GRADES),
    arm=lambda d: pd.Categorical.from_codes(d.exposed, ["placebo", "drug"], ordered=True),
)
CODINGS = {"digits": [0, 1], "words": ["No", "Yes"], "booleans": [False, True]}


@pytest.fixture(params=["pandas", "polars", "pandas.parquet", "polars.parquet"])
def ordered_table(request, tmp_path):
    frame = DATA.sort_values("grade", ascending=False)
    enums = {name: pl.Enum(frame[name].cat.categories.tolist()) for name in ("grade", "arm")}
    table = pl.from_pandas(frame).cast(enums)
    frame.to_parquet(tmp_path / "pandas.parquet", row_group_size=40)
    table.write_parquet(tmp_path / "polars.parquet", row_group_size=40)
    return {"pandas": frame, "polars": table}.get(request.param, tmp_path / request.param)


def test_ordered_predictor_has_its_own_contrasts(ordered_table):
    for formula in ("grade", "C(grade, Poly)"):
        learner = {"name": "linear", "formula": formula.replace("Poly", "contr.poly")}
        fit = heldout.fit(learner, ordered_table, outcome="age", predictors="grade")
        expected = smf.ols(f"age ~ {formula}", DATA).fit()
        np.testing.assert_allclose(fit.coefficients.estimate[:3], expected.params)
    predicted = fit.predict(DATA.astype({"grade": str})).mean
    np.testing.assert_allclose(predicted, expected.fittedvalues)


def test_ordered_groups_and_exposure_keep_their_order():
    settings = {"predictors": ["arm", "age"], "exposure": "arm", "by": "grade", "metrics": "brier"}
    result = run_study(DATA, exposed="drug", **settings)
    assert result.subgroups.group.unique().tolist() == [*GRADES, "placebo", "drug"]
    expected = run_study(DATA.assign(arm=DATA.exposed), **settings)
    np.testing.assert_allclose(result.effects.estimate, expected.effects.estimate)


def test_ordered_outcome_keeps_its_order():
    roles = {"outcome": "grade", "outcome_kind": "multiclass"}
    fit = heldout.fit("logistic", DATA, predictors="age", **roles)
    prediction = fit.predict(DATA, uncertainty="conditional")
    assert list(prediction.labels) == GRADES
    expected = smf.mnlogit("code ~ age", DATA.assign(code=DATA.grade.cat.codes)).fit(disp=0)
    np.testing.assert_allclose(prediction.p, expected.predict(), atol=1e-5)
    result = heldout.evaluate(
        DATA.assign(**dict(zip(GRADES, prediction.p.T, strict=True))),
        predictions={"model": {grade: grade for grade in sorted(GRADES)}},
        resampler=None,
        **roles,
    )
    assert result.confusion.observed.unique().tolist() == GRADES
    assert result.metrics.set_index("metric").estimate["log_loss"] == pytest.approx(
        -expected.llf / len(DATA)
    )


def recode(frame, coding):
    return frame.assign(
        **{name: np.take(CODINGS[coding], frame[name]) for name in ("y", "exposed")}
    )


@pytest.mark.parametrize(("fitted", "new"), list(itertools.permutations(CODINGS, 2)))
def test_yes_no_codings_are_interchangeable(fitted, new, tmp_path):
    fit = heldout.fit("logistic", recode(DATA, fitted), outcome="y", predictors=["exposed", "age"])
    fit.save(tmp_path / "fit")
    fit, rows = heldout.load_fit(tmp_path / "fit"), simulate_cohort(60, seed=1)
    recode(rows, new).to_csv(tmp_path / "new.csv")
    expected = smf.logit("y ~ exposed + age", DATA).fit(disp=0).predict(rows)
    for table in (recode(rows, new), tmp_path / "new.csv"):
        actual = fit.predict_table(table, uncertainty="conditional").predicted
        np.testing.assert_allclose(actual, expected, atol=1e-6)
    report = heldout.assess(fit, recode(rows, new), resampler=None)
    assert report.scores.observed.tolist() == rows.y.tolist()


def test_codes_1_and_2_are_not_taken_for_yes_no():
    fit = heldout.fit("logistic", recode(DATA, "words"), outcome="y", predictors="exposed")
    with pytest.raises(heldout.DataError, match="not fitted on: 2"):
        fit.predict_table(DATA.assign(exposed=DATA.exposed + 1))


def test_other_columns_do_not_accept_yes_no():
    fit = heldout.fit("logistic", DATA, outcome="y", predictors="age")
    with pytest.raises(heldout.DataError, match="should hold numbers"):
        fit.predict(DATA.assign(age="yes"))
    labelled = tuple(LabelledCode.from_value_labels({1: "no", 2: "yes"}).values())
    for levels in (("no", "unknown", "yes"), labelled):
        with pytest.raises(heldout.DataError, match="not fitted on"):
            Column("x", levels).encode(pd.Series([0, 1]))


def test_polynomial_contrasts_need_the_order_of_text():
    def fit_formula(formula, data):
        learner = {"name": "linear", "formula": formula}
        return heldout.fit(learner, data, outcome="age", predictors="grade").coefficients.estimate

    text = DATA.astype({"grade": str})
    with pytest.raises(heldout.HeldoutError, match=r"levels=\[\.\.\.\]"):
        fit_formula("C(grade, Poly)", text)
    expected = smf.ols("age ~ C(grade, Poly)", DATA).fit().params
    levels = DATA.grade.cat.categories.tolist()
    np.testing.assert_allclose(fit_formula(f"C(grade, Poly, levels={levels})", text), expected)
    np.testing.assert_allclose(
        fit_formula("C(grade, Poly)", DATA.assign(grade=DATA.grade.cat.codes)), expected
    )
