import numpy as np
import pandas as pd
import pytest

import heldout
from tests.normative_support import fit_people, simulate_people


@pytest.fixture(scope="module")
def fit():
    return fit_people(simulate_people(300, 0), "m0")


def test_chart_has_the_population_curves_and_points_keep_their_centiles(fit):
    people = simulate_people(3, 1).assign(sex="M").sort_values("age")
    figure = heldout.plot_centiles(fit, people, centiles=[3, 50])
    assert [panel.get_title("left") for panel in figure.axes] == ["sex = F", "sex = M"]
    assert "averaged over site" in figure.get_suptitle()
    ages, actual = figure.axes[0].lines[0].get_data()
    grid = pd.DataFrame({"age": ages, "sex": "F"})
    np.testing.assert_allclose(actual, fit.predict(grid, average_over="site").quantile(0.03))
    points = np.ma.compress_rows(figure.axes[1].collections[0].get_offsets())
    np.testing.assert_allclose(
        fit.predict(people, average_over="site").z(points[:, 1]),
        fit.predict(people).z(people.m0.to_numpy()),
    )


def test_points_are_observations_at_their_own_site(fit):
    person = simulate_people(1, 1).assign(site="a", sex="F")
    (panel,) = heldout.plot_centiles(fit, person, at={"site": "a", "sex": "F"}).axes
    points = np.ma.compress_rows(panel.collections[0].get_offsets())
    np.testing.assert_allclose(points, person[["age", "m0"]])
    assert heldout.plot_centiles(fit).get_supxlabel() == "Lines are predicted centiles."


@pytest.mark.parametrize(
    "options", [{"along": "sex"}, {"by": "age"}, {"at": {"height": 1}}, {"outcome": "m1"}]
)
def test_unsuitable_name_is_refused(fit, options):
    with pytest.raises(heldout.SettingsError, match=f"`{next(iter(options))}` must"):
        heldout.plot_centiles(fit, **options)


def test_small_group_is_shaded_beyond_its_range_and_drawn_like_the_others():
    rng = np.random.default_rng(0)
    age = np.r_[np.linspace(0, 100, 200), np.linspace(43, 100, 10)]
    data = pd.DataFrame({"age": age, "sex": ["F"] * 200 + ["M"] * 10})
    data["y"] = rng.normal(size=210) + 200 * (data.sex == "M")
    learner = {"name": "gaussian", "sd": [], "interactions": []}
    fit = heldout.fit(learner, data, outcome="y", predictors=["age", "sex"])
    figure = heldout.plot_centiles(fit, data)
    (female_points,), (male_points, shading) = (panel.collections for panel in figure.axes)
    (path,) = shading.get_paths()
    assert [path.vertices[:, 0].min(), path.vertices[:, 0].max()] == pytest.approx([0, 40], abs=0.5)
    assert "beyond the group's training range" in figure.get_supxlabel()
    assert female_points.get_sizes() == male_points.get_sizes()
    for panel in figure.axes:
        bottom, top = panel.get_ylim()
        assert len(panel.texts) == 7
        assert all(bottom < label.get_position()[1] < top for label in panel.texts)


def test_other_numeric_predictor_is_at_its_training_median(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"age": rng.uniform(0, 20, 101), "dose": rng.lognormal(size=101).round(2)})
    data["y"] = data.age + data.dose + rng.normal(size=101)
    heldout.fit("linear", data, outcome="y", predictors=["age", "dose"]).save(tmp_path / "fit")
    fit = heldout.load_fit(tmp_path / "fit")
    figure = heldout.plot_centiles(fit, centiles=[50])
    assert f"at dose = {data.dose.median()}." in figure.get_suptitle()
    ages, actual = figure.axes[0].lines[0].get_data()
    grid = pd.DataFrame({"age": ages, "dose": data.dose.median()})
    np.testing.assert_allclose(actual, fit.predict(grid).point)
    with pytest.raises(heldout.HeldoutError, match=r"use heldout\.load_fit"):
        heldout.load(tmp_path / "fit")
