import pickle

import numpy as np
import pandas as pd
import pytest
import scipy
from statsmodels.stats.multitest import multipletests

import heldout
from heldout.fitted.reference import compute_distances
from tests.normative_support import MEASURES, fit_people, simulate_people


@pytest.fixture(scope="module")
def fit():
    return fit_people(simulate_people(1500, 0))


def simulate_patients():
    data = simulate_people(400, 1).assign(diagnosis=["control", "patient"] * 200)
    return data.assign(m2=data.m2 - 1.5 * (data.diagnosis == "patient")).set_axis(range(5, 405))


def test_joint_centile_is_uniform_in_healthy_people(fit):
    deviations = heldout.score_deviations(fit, simulate_people(6000, 2))
    centiles, z = deviations.people.joint_centile, deviations.z.to_numpy()
    assert 0.005 < np.mean(centiles > 0.99) < 0.02
    squares = (z @ np.linalg.inv(0.6 + 0.4 * np.eye(6)) * z).sum(axis=1)
    assert np.abs(centiles - scipy.stats.chi2.cdf(squares, 6)).mean() < 0.03
    assert deviations.people.extremes.tolist() == (np.abs(z) > 1.96).sum(axis=1).tolist()
    assert not deviations.groups[["deviates", "shifted"]].any(axis=None)


def test_only_the_planted_deviation_is_found(fit):
    data = simulate_patients()
    deviations = heldout.score_deviations(fit, data, by="diagnosis")
    groups = deviations.groups
    (found,) = groups[groups.deviates].itertuples()
    assert (found.group, found.outcome) == ("patient", "m2")
    assert found.below == np.mean(deviations.z.m2[data.diagnosis == "patient"] < -1.96)
    np.testing.assert_allclose(groups.q_value, multipletests(groups.p_value, method="fdr_bh")[1])
    assert deviations.people.diagnosis.equals(data.diagnosis)
    assert "too many extremes in 1 of 6 outcomes: m2" in deviations.findings[1]
    assert (found.deviates_below, found.deviates_above) == (True, False)
    assert "calibrat" not in repr(deviations)
    panel = deviations.plot().axes[1]
    assert panel.patches[0].get_width() == -found.below
    assert [panel.patches[index].get_alpha() for index in (0, 6)] == [1, 0.3]
    assert panel.collections[0].get_segments()[0][0, 0] == -found.expected_below


def test_repeated_visits_count_once():
    data = simulate_patients().assign(person=range(1000, 1400))
    fit = fit_people(simulate_people(300, 0).assign(person=range(300)), "m2", id="person")
    once, thrice = (heldout.score_deviations(fit, pd.concat([data] * k)) for k in (1, 3))
    pd.testing.assert_frame_equal(once.groups, thrice.groups)
    expected = 1 - 2 * scipy.stats.norm.sf(once.z.m2.abs())
    np.testing.assert_allclose(once.people.joint_centile, expected)


def test_distance_with_gaps_is_that_of_the_observed_outcomes():
    rng = np.random.default_rng(0)
    correlation, z = np.corrcoef(rng.normal(size=(20, 40))), rng.normal(size=(2, 20))
    z[0, :2] = z[1, :3] = np.nan
    expected = z[0, 2:] @ np.linalg.solve(correlation[2:, 2:], z[0, 2:]) / 18
    np.testing.assert_allclose(compute_distances(z, correlation), [expected, np.nan])


def test_saved_and_pickled_fits_keep_the_reference_and_no_rows(tmp_path):
    training, path = simulate_people(100, 0), tmp_path / "model.heldout"
    fit = fit_people(training, MEASURES[:2])
    pickled = pickle.dumps(fit)
    fit.save(path)
    expected = heldout.score_deviations(fit, simulate_patients()).people
    assert expected.joint_centile.notna().all()
    for content, restored in (
        (pickled, pickle.loads(pickled)),
        (path.read_bytes(), heldout.load_fit(path)),
    ):
        actual = heldout.score_deviations(restored, simulate_patients()).people
        pd.testing.assert_frame_equal(actual, expected)
        assert not any(value.tobytes() in content for value in training.m0.to_numpy())
    assert len(fit.reference.resolve().log_distances) == len(training) // 5


def test_small_training_table_has_no_joint_centile():
    fit = fit_people(simulate_people(40, 0), MEASURES[:2], predictors="age")
    people = heldout.score_deviations(fit, simulate_patients()).people
    assert people.joint_centile.isna().all()
    assert people.note.str.contains("needs 50 training rows").all()


def test_training_rows_and_other_outcomes_are_refused(fit):
    rows = simulate_people(1500, 0)[:200]
    with pytest.raises(heldout.ReuseError, match="allow_in_sample"):
        heldout.score_deviations(fit, rows)
    assert "used to fit" in heldout.score_deviations(fit, rows, allow_in_sample=True).notes[0]
    binary = fit_people(rows, "sex", "logistic", predictors="age", event="F")
    with pytest.raises(heldout.SettingsError, match="needs a continuous outcome"):
        heldout.score_deviations(binary, rows)


def test_shifted_mean_is_reported_without_an_excess_of_extremes(fit):
    deviations = heldout.score_deviations(fit, simulate_people(40, 3).eval("m1 = -0.8 + m1"))
    assert deviations.groups.query("shifted").outcome.tolist() == ["m1"]
    assert "shifted mean z-score in 1 of 6 outcomes: m1 (-" in deviations.findings[0]
    z, row = deviations.z.m1, deviations.groups.iloc[1]
    # The fit's error adds little, since it has 1,500 rows.
    expected = z.mean() * 40**0.5 / max(z.std(), 1)
    assert scipy.stats.norm.ppf(row.mean_p_value / 2) == pytest.approx(expected, rel=0.05)


def test_unseen_site_is_scored_on_the_population_curve(fit):
    data = simulate_people(30, 4, {"x": 2})
    expected = fit.predict_table(data, average_over="site").query("outcome == 'm0'").z
    for table in (data, data.drop(columns="site")):
        deviations = heldout.score_deviations(fit, table, average_over="site")
        np.testing.assert_allclose(deviations.z.m0, expected)
        assert deviations.groups[["p_value", "mean_p_value"]].isna().all(axis=None)
        assert "No group is tested" in deviations.notes[0]
    with pytest.raises(heldout.ReuseError):
        heldout.score_deviations(fit, simulate_people(1500, 0)[:200], average_over="site")
    with pytest.raises(heldout.DataError, match=r"harmonize\(\) requires.*--average-over"):
        fit.harmonize(data, average_over="site")


def test_extrapolation_and_small_groups_are_noted(fit):
    data = simulate_people(3, 5).assign(age=[95, 50, np.nan])
    deviations = heldout.score_deviations(fit, data, by="age")
    assert deviations.people.support.tolist() == ["outside", "inside", "unknown"]
    assert "outside its training range in 1 row" in deviations.notes[0]
    assert "3 of the 3 groups have fewer than 5 rows" in deviations.notes[1]


def test_rows_that_match_in_one_outcome_only_are_not_reused(fit):
    training = simulate_people(1500, 0)
    others = training[:20].assign(**simulate_people(20, 6)[MEASURES[1:]])
    assert not heldout.score_deviations(fit, others).notes
    with pytest.raises(heldout.ReuseError, match="30 of the 50 rows"):
        heldout.score_deviations(fit, pd.concat([others, training[20:50]]))


def test_p_value_of_extremes_keeps_its_precision():
    people = pd.DataFrame({"age": np.arange(30.0), "y": np.arange(30.0) + 9})
    fit = heldout.define_fit({"Intercept": 0, "age": 1}, outcome="y", sd=1)
    (p_value,) = heldout.score_deviations(fit, people).groups.p_value
    assert p_value == pytest.approx(2 * 0.025**30, rel=0.01, abs=0)
