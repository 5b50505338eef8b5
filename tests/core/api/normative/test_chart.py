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
