import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import heldout
from heldout.analyses.diagnostics.calibration_plot import _compute_group_limits
from heldout.registry.descriptions import get_title
from heldout.registry.registry import get_registry
from heldout.reporting.grids import pivot_estimates
from heldout.reporting.titles import Titles
from tests.support import REFERENCE, make_bootstrap, run_study, simulate_cohort


class LargestRisk(heldout.Metric):
    """The largest predicted risk."""

    name = "largest_risk"
    title = "Peak risk"

    def score(self, rows, weights):
        return np.full(len(weights), rows.prediction.mean.max())


def list_figure_texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def list_titles(figure):
    return [axes.get_title("left") for axes in figure.axes]


@pytest.fixture(scope="module")
def cohort():
    return simulate_cohort(600).assign(clinic=np.arange(600) % 5)


@pytest.fixture(scope="module")
def result(cohort):
    return run_study(
        cohort,
        exposure="exposed",
        by="clinic",
        threshold=[0.2, 0.4],
        final_fit=True,
        resampler=make_bootstrap(20),
    )


@pytest.fixture(scope="module")
def many_outcomes():
    rng = np.random.default_rng(0)
    names = [f"measure_{index}" for index in range(14)]
    data = pd.DataFrame(rng.normal(size=(400, 15)), columns=["age", *names])
    data.loc[200:, "measure_13"] += 2
    fit = heldout.fit("linear", data[:200], outcome=names, predictors=["age"])
    return heldout.assess(fit, data[200:])


def test_every_built_in_plugin_has_a_title():
    entries = [entry for entry in get_registry().entries if entry.distribution == "heldout"]
    assert len(entries) > 50
    assert [entry.full_name for entry in entries if not get_title(entry.plugin)] == []


def test_title_is_not_inherited_under_another_name():
    assert get_title(type("Variant", (LargestRisk,), {})) == "Peak risk"
    assert get_title(type("Other", (LargestRisk,), {"name": "other"})) == ""


def test_titles_are_stored_and_labels_are_kept(cohort):
    untitled = type("Untitled", (LargestRisk,), {"name": "top_risk"})
    metrics = [LargestRisk(), untitled(), "citl", {"name": "auc", "label": "c_index"}]
    result = heldout.evaluate(cohort, outcome="y", predictions="p", metrics=metrics, resampler=None)
    assert result.study["metrics"][0]["title"] == "Peak risk"
    for title in ("Peak risk", "Top risk", "Calibration-in-the-large", "c_index"):
        assert f"\n{title} " in repr(result)


@pytest.mark.encodes_figures
def test_saved_page_has_display_names_and_draws_each_figure_once(result, tmp_path, monkeypatch):
    drawn, draw = [], Figure.draw
    monkeypatch.setattr(Figure, "draw", lambda self, renderer: drawn.append(draw(self, renderer)))
    result.save(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(drawn) == page.count("<img") == len(list(tmp_path.glob("figure_*.svg")))
    assert "Observed risk" in (tmp_path / "figure_calibration.svg").read_text(encoding="utf-8")
    text = re.sub(r"base64,[^\"]*", "", page)
    assert not re.findall(r"`|\bNaN\b|\bnan\b|citl|oe_ratio|calibration_slope|net_benefit", text)
    for expected in ("Net benefit at 20%", "Sensitivity at 40%", "Pooled estimate"):
        assert expected in text
    age = result.coefficients.set_index("term").loc["age"]
    assert f"{age.odds_ratio:.3f} <small>({age.odds_ratio_lower:.3f}, " in text
    assert f"<pre>{result.equations.equation[0][:10]}" in text
    ages = result.characteristics.query("sample == 'test' and variable == 'age'").iloc[0]
    assert f"{ages['mean']:.1f} <small>({ages['sd']:.1f})" in text


def test_figures_print_their_numbers(result):
    difference = 100 * result.effects.set_index("estimand").estimate["risk_difference"]
    texts = list_figure_texts(result.plot("effects"))
    assert "Risk difference (percentage points)" in texts
    assert any(text.startswith(f"{difference:.1f}") for text in texts)
    slope = result.metrics.set_index("metric").loc["calibration_slope"]
    statistics = " ".join(list_figure_texts(result.plot("calibration")))
    assert f"Slope {slope.estimate:.2f} ({slope.lower:.2f}, {slope.upper:.2f})" in statistics
    pooled = result.pooled.set_index("metric").loc["auc"]
    texts = list_figure_texts(result.plot("pooled"))
    assert f"{pooled.estimate:.3f} ({pooled.lower:.3f}, {pooled.upper:.3f})" in texts
    lines = result.plot("decision_curve").axes[0].lines
    assert [line.get_xdata()[0] for line in lines[-2:]] == [0.2, 0.4]


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [(0, "0.000 (-3.314, 6.765)"), (np.nan, "(-3.314, 6.765)"), (2, "2 (-3, 7)")],
)
def test_only_counts_are_rounded_to_integers(estimate, expected):
    row = {"group": "a", "metric": "m", "estimate": estimate, "lower": -3.314, "upper": 6.765}
    grid = pivot_estimates(pd.DataFrame([row]), ["group"], "metric", "metric", Titles({}))
    assert grid.rows == [["a", expected]]


def test_group_limits_are_wilson_limits():
    groups = pd.DataFrame({"observed": [0.2, 0], "se": [(0.16 / 50) ** 0.5, 0], "n": 50})
    expected = [[0.1124, 0], [0.3304, 0.0713]]
    np.testing.assert_allclose(_compute_group_limits(groups), expected, atol=1e-4)


def test_each_horizon_has_its_own_panels(cohort):
    data = cohort.assign(time=np.random.default_rng(0).exponential(10 / cohort.p))
    result = run_study(data, learners="cox", time="time", horizon=[5, 10])
    for kind in ("roc", "decision_curve", "calibration", "incidence"):
        assert [title.split("Horizon ")[1] for title in list_titles(result.plot(kind))] == [
            "5",
            "10",
        ]
    expected = result.roc.query("horizon == 10").sensitivity
    np.testing.assert_array_equal(result.plot("roc").axes[1].lines[0].get_ydata(), expected)
    assert list_titles(result.plot("over_time")) == ["AUC", "Brier score"]


def test_each_class_has_its_own_panel(cohort):
    result = run_study(cohort, outcome="site", outcome_kind="multiclass", predictors=["sbp"])
    assert list_titles(result.plot("roc")) == ["Class a", "Class b", "Class c"]
    cells = result.plot("confusion").axes[0].texts
    assert [cell.get_text().removesuffix("%") for cell in cells] == [
        f"{100 * proportion:.0f}" for proportion in result.confusion.proportion
    ]


def test_summary_fits_one_screen(cohort, many_outcomes, monkeypatch):
    monkeypatch.setenv("COLUMNS", "70")
    columns = {f"p{index}": cohort.p ** (1 + index / 10) for index in range(20)}
    result = heldout.evaluate(
        cohort.assign(**columns), outcome="y", predictions=list(columns), resampler=None
    )
    assert "of 20 models" in repr(result)
    for container in (result, result.reports["p9"], many_outcomes):
        assert len(repr(container).splitlines()) <= 58


def test_many_outcomes_are_shown_worst_first(many_outcomes):
    assert re.findall(r"measure_\d+", repr(many_outcomes))[0] == "measure_13"
    figure = many_outcomes.plot("worm")
    assert list_titles(figure)[0] == "measure_13"
    assert "The worst 12 of 14 outcomes." in list_figure_texts(figure)
    assert not many_outcomes.plot("worm", "measure_0").get_suptitle()


def test_printing_does_not_import_matplotlib():
    script = (
        "import heldout, sys; repr(heldout.load(sys.argv[1])); exit('matplotlib' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, REFERENCE / "format_1"], check=True)


def test_summary_gives_corrected_scores_and_an_estimand_that_is_no_contrast():
    result = run_study(
        metrics="auc",
        optimism_resampler=make_bootstrap(5),
        exposure="exposed",
        estimators="aipw",
        estimands="number_needed_to_treat",
    )
    text = " ".join(repr(result).split())
    assert f"- AUC is {result.optimism.estimate[0]:.3f} " in text
    assert f"correction for optimism, AUC is {result.optimism.apparent[0]:.3f} for logistic" in text
    assert result.effects.note[0] in text
