import base64
import html
import os
import re
import shutil
import subprocess

import attrs
import numpy as np
import pandas as pd
import pytest

import heldout
from heldout.analyses.performance.blocks import mark_best
from tests.support import ROOT, make_bootstrap, run_study, simulate_cohort

MARKUP = "<script>document.title='ran'</script><b>$x^$</b>"


def render_html(result, tmp_path):
    result.to_html(tmp_path / "report.html")
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def list_section_titles(page):
    return re.findall(r"<h2[^>]*>(.*?)</h2>", page)


@pytest.mark.encodes_figures
def test_page_loads_in_browser_with_markup_escaped(tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("needs Chromium on the PATH")
    data = simulate_cohort().rename(columns={"age": MARKUP}).replace({"site": {"a": MARKUP}})
    learners = [
        {"name": "logistic", "label": MARKUP},
        {"name": "neural_net", "epochs": 5, "label": "_n"},
    ]
    settings = {"exposure": "exposed", "estimators": "aipw", "by": "site", "importance": True}
    page = render_html(
        run_study(data, predictors=["exposed", MARKUP], learners=learners, **settings), tmp_path
    )
    assert not re.search(r"""(src|href)=["'](?!data:|#)""", page)
    # The Content-Security-Policy blocks scripts, so the probe runs on a copy without it.
    probe = (
        '<body onload="document.body.id = [...document.images].filter(i => i.naturalWidth).length">'
    )
    (tmp_path / "probe.html").write_text(
        re.sub("<meta http-equiv.*", "", page).replace("<body>", probe)
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [
        browser,
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "probe.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=100, check=True).stdout
    assert 'id="11"' in dom
    assert "<title>Effect of exposed on y</title>" in dom
    assert f'<td class="key">{html.escape(MARKUP, quote=False)}</td>' in dom
    figures = "".join(
        base64.b64decode(encoded).decode() for encoded in re.findall(r"base64,([^\"]*)", page)
    )
    assert "&lt;b&gt;$x^$&lt;/b&gt;" in figures
    assert ">_n<" in figures


def test_inapplicable_sections_are_omitted(tmp_path):
    result = heldout.evaluate(
        simulate_cohort(), outcome="y", predictions="p", resampler=make_bootstrap(20)
    )
    page = render_html(result, tmp_path)
    assert list_section_titles(page) == [
        *("Findings", "Performance", "Discrimination", "Calibration", "Net benefit"),
        *("Diagnostics", "Participants", "Methods", "TRIPOD+AI"),
    ]
    assert "20 bootstrap resamples" in page
    assert "At the threshold" not in page
    assert page.count("<tr") < 100
    continuous_titles = list_section_titles(
        render_html(run_study(outcome="sbp", learners="gaussian"), tmp_path)
    )
    assert "Outcomes against predictions" in continuous_titles
    assert not {"Discrimination", "Net benefit"} & set(continuous_titles)


@pytest.mark.parametrize(
    "columns",
    [
        {"y": [0, 0, 0], "p": [0.0, 0.0, 0.0]},
        {"y": [1], "p": [0.5]},
        {"y": [0, 0, 1, 1], "p": [0.0, 0.2, 0.8, 1.0]},
        {"y": [1.5, 2.5, 9.1], "p": [2.0, 2.0, 2.0]},
    ],
)
def test_degenerate_data_renders_page(tmp_path, columns):
    data = pd.DataFrame(columns).assign(q=lambda d: d.p)
    settings = {"predictions": ["p", "q"], "resampler": make_bootstrap(20), "out": tmp_path}
    assert re.search("RMSE|Brier score", repr(heldout.evaluate(data, outcome="y", **settings)))
    assert "Findings" in list_section_titles((tmp_path / "report.html").read_text())


def test_mark_best_respects_metric_direction_and_ties():
    table = pd.DataFrame(
        {
            "metric": np.repeat(list("hlin"), 3),
            "estimate": [1, 3, 3, 1, 3, np.nan, 0.5, 1.2, 0.8, 1, 2, 3],
        }
    )
    better = {"h": "higher", "l": "lower", "i": 1.0, "n": None}
    best = mark_best(
        table, {name: {"better": direction} for name, direction in better.items()}
    ).best
    assert best.astype(int).tolist() == [0, 1, 1, 1, 0, 0, 0, 1, 1, 0, 0, 0]


def test_learner_colour_is_consistent_and_result_renders_in_notebook():
    result = heldout.load(ROOT / "tests/reference/format_1")
    expected_colour = result.plot("roc").axes[0].lines[1].get_color()
    assert result.plot("history").axes[0].lines[0].get_color() == expected_colour
    assert result.plot("calibration").axes[1].lines[0].get_color() == expected_colour
    assert "<table" in result._repr_html_()
    with pytest.raises(heldout.SettingsError, match="Did you mean 'calibration'"):
        result.plot("calibraton")


def test_definitions_give_a_metrics_options(tmp_path):
    @attrs.frozen
    class ScaledError(heldout.MeanLoss):
        """The absolute error times `scale`."""

        name = "scaled_error"
        scale: float = 1.0

        def loss(self, y, prediction):
            return self.scale * abs(y - prediction.point)

    run_study(metrics=ScaledError(2.5)).to_html(tmp_path / "page.html")
    assert "Here scale = 2.5." in (tmp_path / "page.html").read_text()
