"""unknown_levels="average", against predictions made under each training level."""

import attrs
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import heldout
from heldout.cli import app

COUNTS = r"In 90 of 300 rows.*in 'site', 'x' \(60 rows\), 'y' \(30 rows\)"
KINDS = {
    "binary": ("logistic", {"outcome": "died"}),
    "continuous": ("linear", {"outcome": "size"}),
    "survival": ("cox", {"outcome": "died", "time": "days", "horizon": 1}),
    "multiclass": ("logistic", {"outcome": "grade", "outcome_kind": "multiclass"}),
    "ordinal": ("logistic", {"outcome": "grade", "outcome_kind": "ordinal"}),
}


def simulate(sites, seed):
    rng = np.random.default_rng(seed)
    site = np.repeat(list(sites), list(sites.values()))
    age = rng.normal(size=len(site))
    size = age + (site == "b") * 2.0 - (site == "c") + rng.logistic(size=len(site))
    days = rng.exponential(2, len(site))
    columns = {"died": (size > 0) * 1, "grade": np.digitize(size, [-1, 1]), "days": days}
    return pd.DataFrame({"site": site, "age": age, "size": size, **columns})


TRAINING = simulate({"a": 240, "b": 120, "c": 40}, 0)
LATER = simulate({"a": 110, "b": 100, "x": 60, "y": 30}, 1)


def fit_kind(kind="binary", data=TRAINING, **options):
    learner, roles = KINDS[kind]
    return heldout.fit(learner, data, predictors=["age", "site"], n_jobs=1, **roles, **options)


def average_by_hand(predict, weights=(0.6, 0.3, 0.1)):
    is_new = LATER["site"].isin(["x", "y"])
    tables = (LATER.assign(site=LATER["site"].mask(is_new, level)) for level in "abc")
    return sum(weight * predict(table) for weight, table in zip(weights, tables, strict=False))


@pytest.mark.parametrize("kind", KINDS)
def test_prediction_is_the_frequency_weighted_average(kind, tmp_path):
    fit_kind(kind).save(tmp_path / "fit.heldout")
    fit = heldout.load_fit(tmp_path / "fit.heldout")
    with pytest.raises(heldout.DataError, match="unknown_levels='average'"):
        fit.predict(LATER)
    with pytest.warns(heldout.DataWarning, match=COUNTS) as caught:
        table = fit.predict_table(LATER, uncertainty="conditional", unknown_levels="average")
    assert caught[0].filename == __file__
    columns = list(table.filter(regex="^p_")) or ["predicted"]
    expected = average_by_hand(lambda t: fit.predict_table(t, (), "conditional")[columns])
    np.testing.assert_allclose(table[columns], expected, atol=1e-9)
    assert (table["note"] != "").tolist() == [False] * 210 + [True] * 90


def test_frequencies_are_weighted_and_omit_excluded_rows():
    data = TRAINING.assign(w=TRAINING["site"].map({"a": 1, "b": 6, "c": 0}))
    fit = fit_kind(data=data, weights="w")
    later = LATER.assign(site=LATER["site"].replace("y", "c"))
    with pytest.warns(heldout.DataWarning, match=r"'c' \(30 rows\), 'x' \(60 rows\)"):
        actual = fit.predict(later, unknown_levels="average").mean
    expected = average_by_hand(lambda table: fit.predict(table).mean, (0.25, 0.75))
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("kind", ["binary", "continuous", "survival"])
def test_every_validation_gives_the_same_predictions_and_counts(kind):
    fit, (learner, roles) = fit_kind(kind), KINDS[kind]
    expected = average_by_hand(lambda t: fit.predict_table(t, (), "conditional")["predicted"])
    study = heldout.Assessment(predictors=["age", "site"], resampler=None, **roles)
    with pytest.raises(heldout.DataError, match="unknown_levels='average'"):
        attrs.evolve(study, learners=learner).run(TRAINING, LATER)
    study = attrs.evolve(study, unknown_levels="average")
    for result in (
        attrs.evolve(study, learners=learner).run(TRAINING, LATER, n_jobs=1),
        attrs.evolve(study, learners=[{"name": fit, "label": "old"}]).run(LATER, n_jobs=1),
    ):
        np.testing.assert_allclose(result.predictions["predicted"], expected)
        assert result.notes["note"].str.contains(COUNTS).sum() == 1
        assert "In 90 of 300 rows" in " ".join(str(result).split())
    report = heldout.assess(fit, LATER, uncertainty="conditional", unknown_levels="average")
    assert report.notes["note"].str.contains(COUNTS).sum() == 1
    assert "In 90 of 300 rows" in " ".join(str(report).split())


@pytest.mark.parametrize("imputer", ["median", "iterative", {"name": "multiple", "imputations": 2}])
def test_a_row_may_have_both_a_gap_and_an_unknown_level(imputer):
    training, later = (t.assign(age=t["age"].mask(t.index % 25 == 0)) for t in (TRAINING, LATER))
    with pytest.warns(heldout.DataWarning, match=COUNTS):
        prediction = fit_kind(data=training, imputer=imputer).predict(
            later, unknown_levels="average"
        )
    assert np.isfinite(prediction.mean).all()
    result = heldout.Assessment(
        outcome="died", predictors=["age", "site"], learners="logistic", imputer=imputer,
        resampler=None, unknown_levels="average",
    ).run(training, later, n_jobs=1)  # fmt: skip
    assert result.predictions["row"].nunique() == len(later)
    assert result.failures.empty


def test_calibration_uses_the_rows_and_keeps_the_default_an_error():
    calibrated = heldout.calibrate(fit_kind(), LATER, method="intercept", unknown_levels="average")
    assert any("In 90 of 300 rows" in note for note in calibrated.notes["died"])
    with pytest.raises(heldout.DataError, match="not fitted on"):
        calibrated.predict(LATER)
    with pytest.warns(heldout.DataWarning):
        risks = calibrated.predict(LATER, unknown_levels="average").mean
    assert risks.mean() == pytest.approx(LATER["died"].mean(), abs=1e-6)
    with pytest.raises(heldout.ReuseError):
        heldout.assess(calibrated, LATER, unknown_levels="average")


def test_a_fit_that_cannot_average_says_why():
    fit = fit_kind()
    model = attrs.evolve(fit.fitted["died"], level_proportions={})
    with pytest.raises(heldout.DataError, match="saved by an earlier release"):
        attrs.evolve(fit, fitted={"died": model}).predict(LATER, unknown_levels="average")
    by_site = heldout.calibrate(fit, LATER[:210], by="site")
    with pytest.raises(heldout.DataError, match="no calibration for 'x', 'y'"):
        by_site.predict(LATER, unknown_levels="average")
    with pytest.raises(heldout.SettingsError, match="'error' or 'average'; got 'mean'"):
        fit.predict(LATER, unknown_levels="mean")


def test_estimator_averages():
    estimator = heldout.HeldoutClassifier(unknown_levels="average")
    estimator.fit(TRAINING[["age", "site"]], TRAINING["died"])
    with pytest.warns(heldout.DataWarning, match=COUNTS):
        actual = estimator.predict_proba(LATER[["age", "site"]])
    expected = average_by_hand(lambda table: estimator.predict_proba(table[["age", "site"]]))
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("command", ["predict", "calibrate"])
def test_commands_count_the_rows(command, tmp_path):
    fit_kind().save(model := tmp_path / "fit.heldout")
    LATER.to_csv(file := tmp_path / "later.csv", index=False)
    arguments = [command, model, file, "--unknown-levels", "average", "--out", tmp_path / "out"]
    assert "In 90 of 300 rows" in CliRunner().invoke(app, list(map(str, arguments))).output


@pytest.mark.parametrize("setting", ["error", "average"])
def test_nested_cell_invalidates_only_its_row(setting):
    fit, record = fit_kind(), {"age": 0.5, "site": "a"}
    records = [record, record | {"age": [3]}, record | {"site": {"name": "a"}}]
    table = fit.predict_table(records, unknown_levels=setting)
    np.testing.assert_allclose(table["predicted"], [*fit.predict(record).mean, np.nan, np.nan])
    assert table["note"][1] == "age is '[3]', which is not a finite number"
    assert table["note"][2].endswith("which is not a level of the fit")


def test_level_of_only_excluded_training_rows_is_counted_in_the_test_table():
    training = TRAINING.assign(age=TRAINING["age"].mask(TRAINING["site"] == "c"))
    later = LATER.assign(site=LATER["site"].replace(["x", "y"], "c"))
    study = heldout.Assessment(
        outcome="died", predictors=["age", "site"], learners="logistic", resampler=None
    )
    result = study.run(training, later, n_jobs=1)
    assert result.notes["note"].str.startswith("Test table: In 90 of 300 rows").sum() == 1
