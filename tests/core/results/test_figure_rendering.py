import io

import matplotlib
import matplotlib.image
import numpy as np
import pytest

import heldout
from heldout.reporting import add_legend, create_panels
from heldout.reporting.encoding import encode_figure
from heldout.results import page
from tests.support import run_study

pytestmark = pytest.mark.encodes_figures


def draw_panel(y_max):
    figure, (axes,) = create_panels(["Title"], size=(1.5, 1.5))
    axes.plot([0, y_max])
    axes.set_xlabel("x")
    add_legend(figure, {"model": {"color": "black"}})
    return figure


@pytest.mark.parametrize("y_max", [1, 1e9], ids=["plain", "offset_text"])
def test_image_equals_that_of_savefig(y_max):
    figure = draw_panel(y_max)
    figure.set_dpi(240)
    figure.savefig(expected := io.BytesIO(), format="png", dpi=240)
    actual = io.BytesIO(encode_figure(draw_panel(y_max), "png"))
    expected.seek(0)
    np.testing.assert_array_equal(*map(matplotlib.image.imread, (actual, expected)))


def test_workers_draw_the_same_figures_with_the_users_settings(monkeypatch):
    collect_figures, render_in_workers, rendered = page.collect_figures, page.render_in_workers, {}

    def record_images(*arguments):
        rendered.update(render_in_workers(*arguments))
        return rendered

    def select_figures(sections, label):
        return {name: collect_figures(sections, label)[name] for name in ("roc", "risks")}

    monkeypatch.setattr(page, "collect_figures", select_figures)
    monkeypatch.setattr(page, "render_in_workers", record_images)
    result = run_study(learners=["logistic", {"name": "logistic", "label": "other"}], n_jobs=2)
    with matplotlib.rc_context({"axes.facecolor": "#abcdef"}):
        actual = list(result._build_document())
        expected = list(heldout.Result._from_view(result._view)._build_document())
    assert actual == expected
    assert set(rendered) == {"roc", "risks"}
    assert b"#abcdef" in rendered["roc"].content
