"""`evaluate(imputation=)`."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import heldout
from tests.support import make_bootstrap, simulate_cohort


def stack_imputations(count=5, n=300):
    """Return mice's long form, with the original rows."""
    data, rng = simulate_cohort(n)[["y", "age", "site"]], np.random.default_rng(1)
    is_missing = np.arange(n) % 3 == 0
    original = data.assign(age=data.age.mask(is_missing), site=data.site.mask(is_missing))
    tables = [original] + [
        original.fillna(
            {
                "age": pd.Series(rng.normal(rng.normal(50, 3), 10, n)),
                "site": pd.Series(rng.choice(list("abc"), n)),
            }
        )
        for _ in range(count)
    ]
    stacked = pd.concat(tables, keys=range(count + 1), names=[".imp", ".id"]).reset_index()
    return stacked.assign(p=expit((stacked.age - 58) / 10))


def evaluate(table, imputation=".imp", **settings):
    defaults = {"metrics": ["auc", "mean_error"], "resampler": make_bootstrap(50), "n_jobs": 1}
    return heldout.evaluate(
        table, outcome="y", predictions="p", imputation=imputation, **defaults | settings
    )


def test_error_of_a_mean_follows_rubins_rules():
    stacked = stack_imputations()
    errors = (stacked.y - stacked.p)[stacked[".imp"] > 0].groupby(stacked[".imp"])
    added = 1.2 * errors.mean().var()
    total = (errors.sem() ** 2).mean() + added
    row = evaluate(stacked, resampler=make_bootstrap(5000)).metrics.iloc[1]
    assert (row.estimate, row.n) == (pytest.approx(errors.mean().mean()), 300)
    assert row.se == pytest.approx(total**0.5, rel=0.03)
    df = 1 / ((added / total) ** 2 / 4 + 302 / (300 * 299 * (1 - added / total)))
    assert row.fmi == pytest.approx(added / total + 2 / (df + 3) * (1 - added / total), rel=0.06)


def test_every_long_form_gives_the_same_tables():
    stacked = stack_imputations()
    stata = stacked.rename(columns={".imp": "_mi_m", ".id": "_mi_id"})
    forms = [
        (stacked[stacked[".imp"] > 0], ".imp"),
        (stacked.drop(columns=".id"), ".imp"),
        (stacked.sort_values([".id", ".imp"]), ".imp"),
        (stata[(stata._mi_m == 0) | (stata._mi_id % 3 == 0)], "_mi_m"),
    ]
    expected = evaluate(stacked, by="site", predictors="age")
    assert list(expected.subgroups.group.unique()) == ["a", "b", "c"]
    for table, name in forms:
        actual = evaluate(table, name, by="site", predictors="age")
        for key in ("metrics", "subgroups", "calibration"):
            pd.testing.assert_frame_equal(actual.tables[key], expected.tables[key])


def test_imputed_outcome_is_not_scored():
    stacked = stack_imputations()
    stacked.loc[(stacked[".imp"] == 0) & (stacked[".id"] < 10), "y"] = np.nan
    result = evaluate(stacked)
    assert result.flow.set_index("stage").rows["missing outcome"] == 10
    assert result.metrics.n.tolist() == [290, 290]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table[:-1], "1 row of 300 .* absent"),
        (lambda table: table[table[".imp"] < 2], "must number 2 to"),
        (lambda table: table.drop(columns=".id").sample(frac=1, random_state=0), "'y' differs"),
    ],
)
def test_inconsistent_table_is_refused(change, message):
    with pytest.raises(heldout.DataError, match=message):
        evaluate(change(stack_imputations()))


def test_stacked_table_is_not_read_as_independent_rows():
    with pytest.raises(heldout.DataError, match=r"pass imputation='\.imp'"):
        evaluate(stack_imputations(), None)
    with pytest.raises(heldout.DataError, match="stacks several imputations"):
        heldout.fit("logistic", stack_imputations(), outcome="y", predictors="age")
