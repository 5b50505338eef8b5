"""New sites, the population's curve, harmonization and plain reference intervals."""

import numpy as np
import pandas as pd
import pytest
import scipy
import statsmodels.formula.api as smf
from typer.testing import CliRunner

import heldout
from heldout.cli import app
from tests.normative_support import fit_people, simulate_people, simulate_visits

NEW_SHIFTS = {"x": 3, "y": -2, "z": 1}


@pytest.mark.parametrize("predictors", [["age", "site"], ["age"]])
def test_sites_are_added_one_at_a_time(predictors):
    fit = original = fit_people(simulate_people(300, 0), "m0", predictors=predictors)
    new, expected = simulate_people(300, 9, NEW_SHIFTS), {}
    for seed, (site, shift) in enumerate(NEW_SHIFTS.items(), start=1):
        rows = simulate_people(60, seed, {site: shift})
        fit = heldout.calibrate(fit, rows, by="site" if seed < 3 else None)
        expected[site] = heldout.calibrate(original, rows, by="site")
    z = fit.predict_table(new).z
    for site, alone in expected.items():
        np.testing.assert_allclose(
            z[new.site == site], alone.predict_table(new[new.site == site]).z
        )
    assert z.groupby(new.site).mean().abs().max() < 0.5  # three standard errors
    assert len(fit.fitted["m0"].calibrations) == 1
    with pytest.raises(heldout.DataError, match=r"calibrate.*by='site'.*average_over='site'"):
        fit.predict(new.assign(site="other"))
    again = (
        heldout.calibrate(fit, simulate_people(200, 5, {"x": 4}), by="site").predict_table(new).z
    )
    np.testing.assert_allclose(again[new.site != "x"], z[new.site != "x"])
    assert again[new.site == "x"].mean() == pytest.approx(-1, abs=0.3)


def test_calibrating_one_training_site_leaves_the_others():
    fit, new = (
        fit_people(simulate_people(300, 0), "m0"),
        simulate_people(50, 2).query("site != 'a'"),
    )
    adapted = heldout.calibrate(fit, simulate_people(40, 1, {"a": 2}), by="site")
    np.testing.assert_allclose(adapted.predict(new).mean, fit.predict(new).mean)


def test_commands_add_sites_and_average_over_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit_people(simulate_people(300, 0), "m0").save("model.heldout")
    new = simulate_people(60, 9, {"a": -1, "x": 3, "y": -2})
    new.to_csv("new.csv", index=False)
    for seed, site in enumerate("xy", start=1):
        simulate_people(40, seed, {site: NEW_SHIFTS[site]}).to_csv(f"{site}.csv", index=False)
    for command in (
        "predict model.heldout new.csv --average-over site --out population.csv",
        "calibrate model.heldout x.csv --by site --out model.heldout",
        "calibrate model.heldout y.csv --by site --out model.heldout",
        "predict model.heldout new.csv",
    ):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert pd.read_csv("predictions.csv").z.groupby(new.site).mean().abs().max() < 0.6
    assert pd.read_csv("population.csv").z[new.site == "x"].mean() > 1.5


@pytest.mark.parametrize("roles", [{"id": "person"}, {"id": "person", "cluster": "site"}])
def test_calibration_counts_people_and_not_visits(roles):
    training = simulate_visits(300, 0).assign(site=lambda rows: rows.person % 30)
    fit = heldout.fit("linear", training, outcome="y", predictors="age", **roles)
    people = simulate_visits(12, 1, [0]).eval("y = y + 0.5").assign(site=99)
    visits = pd.concat([people.assign(y=people.y + 1e-3 * visit) for visit in range(10)])
    once, repeated = (heldout.calibrate(fit, rows).predict(people) for rows in (people, visits))
    for level in (0.025, 0.5, 0.975):
        np.testing.assert_allclose(repeated.quantile(level), once.quantile(level), atol=0.05)


def test_assess_averages_over_sites_and_keeps_their_labels():
    training, new = simulate_people(300, 0), simulate_people(120, 1, {"a": -1, "x": 3})
    fit = fit_people(training, "m0")
    report = heldout.assess(fit, new, by="site", average_over="site", n_jobs=1)
    expected = fit.predict_table(new, average_over="site").z
    np.testing.assert_allclose(report.scores.z, expected)
    assert report.scores.site.tolist() == new.site.tolist()
    tails = report.tail.query("tail_level == 0.05").set_index("group").observed
    is_extreme = expected.abs() > 1.959964
    assert tails.to_dict() == pytest.approx(
        {"": is_extreme.mean(), **is_extreme.groupby(new.site).mean()}
    )
    assert "metrics" in report.tables
    unlabelled = heldout.assess(fit, new.drop(columns="site"), average_over="site", n_jobs=1)
    np.testing.assert_allclose(unlabelled.scores.z, expected)
    with pytest.raises(heldout.ReuseError):
        heldout.assess(fit, training[:100], average_over="site")


def test_harmonized_values_keep_age_and_lose_the_site():
    fit = fit_people(simulate_people(6000, 0), ["m0", "m1"])
    new = simulate_people(400, 1).set_axis(range(400, 0, -1))
    new.loc[7, "m0"] = new.loc[8, "age"] = np.nan
    harmonized = fit.harmonize(new, average_over="site")
    pd.testing.assert_frame_equal(*(t.drop(columns=["m0", "m1"]) for t in (harmonized, new)))
    assert harmonized.index[harmonized.m0.isna()].tolist() == [8, 7]
    before, after = (smf.ols("m0 ~ age + site", table).fit() for table in (new, harmonized))
    p_values = [r.wald_test_terms(scalar=True).table.pvalue["site"] for r in (before, after)]
    assert p_values[0] < 1e-10
    assert p_values[1] > 0.05
    assert after.params["age"] == pytest.approx(1 / 20, abs=0.015)
    np.testing.assert_allclose(
        fit.predict_table(harmonized, average_over="site").z, fit.predict_table(new).z, atol=1e-6
    )


def test_no_predictors_give_the_textbook_prediction_interval(tmp_path):
    data, new = simulate_people(40, 0), simulate_people(30, 1)
    fit_people(data, "m0", predictors=[]).save(tmp_path / "model.heldout")
    fit = heldout.load_fit(tmp_path / "model.heldout")
    margin = scipy.stats.t.ppf(0.975, 39) * data.m0.std() * (1 + 1 / 40) ** 0.5
    table = fit.predict_table(new, quantiles=0.975)
    np.testing.assert_allclose(table["q0.975"], data.m0.mean() + margin)
    np.testing.assert_allclose(heldout.assess(fit, new, n_jobs=1).scores.z, table.z)
    assert "on no predictors" in repr(fit)


@pytest.mark.parametrize("columns", [["m0"], ["m0", "age"]])
@pytest.mark.parametrize("row_count", [150, 300])
def test_no_predictors_accept_rounded_values(columns, row_count):
    data, new = (simulate_people(row_count, seed).eval("m0 = 5 * m0") for seed in (0, 1))
    data, new = (table.round({"m0": 1})[columns] for table in (data, new))
    fit = fit_people(data, "m0", predictors=[])
    table = fit.predict_table(new)
    np.testing.assert_allclose(table.predicted, data.m0.mean())
    assert (table.support == "inside").all()
    assert not heldout.score_deviations(fit, new).notes
    with pytest.raises(heldout.SettingsError, match="needs a numeric predictor"):
        heldout.plot_centiles(fit)


def test_calibration_rows_are_not_counted_twice(tmp_path):
    rows = simulate_people(25, 1, {"x": 3})
    fit = heldout.calibrate(fit_people(simulate_people(300, 0), "m0"), rows, by="site")
    fit.save(tmp_path / "model.heldout")
    for adapted, repeated in (
        (fit, rows[:15]),
        (heldout.load_fit(tmp_path / "model.heldout"), rows),
    ):
        with pytest.raises(heldout.ReuseError, match="count them twice"):
            heldout.calibrate(adapted, repeated, by="site")
    assert fit.notes["m0"][-1].endswith("from 25 people or clusters")


def test_calibration_on_few_people_is_noted():
    fit = fit_people(simulate_people(300, 0), "m0")
    adapted = heldout.calibrate(fit, simulate_people(1, 1, {"x": 3}), by="site")
    assert "from 1 person or cluster. That is too few" in adapted.notes["m0"][-1]


def test_numeric_site_codes_are_pointed_to_categorical():
    fit = fit_people(simulate_people(300, 0, {1: 0, 2: 1, 7: -1}), "m0")
    rows = simulate_people(20, 1, {5: 3})
    assert "`categorical`" in heldout.calibrate(fit, rows, by="site").notes["m0"][0]
    with pytest.raises(heldout.SettingsError, match="`categorical`"):
        fit.predict(rows, average_over="site")


def test_knots_that_equal_outcomes_do_not_prevent_saving(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"age": rng.integers(20, 70, 145), "y": rng.integers(15, 75, 145)})
    fit = fit_people(data, "y", "gaussian", predictors="age")
    fit.save(tmp_path / "model.heldout")
    loaded = heldout.load_fit(tmp_path / "model.heldout")
    np.testing.assert_allclose(loaded.predict(data).point, fit.predict(data).point)


def test_averaged_site_does_not_count_towards_support():
    training, new = simulate_people(300, 0), simulate_people(60, 1, NEW_SHIFTS)
    new.loc[:1, "age"] = 95
    report = heldout.assess(fit_people(training, "m0"), new, average_over="site", n_jobs=1)
    is_inside = new.age.between(training.age.min(), training.age.max())
    assert report.scores.support.tolist() == np.where(is_inside, "inside", "outside").tolist()


def test_assess_clusters_by_new_averaged_sites():
    fit = fit_people(simulate_people(300, 0), "m0")
    new = simulate_people(240, 1, {f"new{index}": index / 4 - 1 for index in range(8)})
    new["sex"] = np.where(new.site < "new4", "F", "M")

    def compute_se(rows, **options):
        report = heldout.assess(fit, rows, n_jobs=1, **{"average_over": "site"} | options)
        return report.conditional.set_index("level").location_se["F"], report.scores.z

    se, z = compute_se(new)
    women = new.assign(z=z).query("sex == 'F'")
    expected = smf.ols("z ~ 1", women).fit("pinv", "cluster", {"groups": women.site.factorize()[0]})
    assert se == pytest.approx(compute_se(new, cluster="site")[0])
    assert se == pytest.approx(expected.bse.iloc[0], rel=0.1)
    assert compute_se(new, cluster=False)[0] == pytest.approx(women.z.sem())
    assert compute_se(new.assign(site="new0"))[0] == pytest.approx(women.z.sem())
    se, z = compute_se(known := simulate_people(100, 2), average_over="sex")
    assert se == pytest.approx(z[known.sex == "F"].sem())
