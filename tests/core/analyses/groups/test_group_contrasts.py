"""The display and the range of the differences between groups."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests.core.analyses.groups.test_group_tables import evaluate_sites, simulate_sites


def test_summary_and_page_show_a_difference_in_error_rates(tmp_path):
    data = simulate_sites([0, 0])
    logits = np.random.default_rng(1).normal(3 * data["site"] - 1.5)
    data = data.assign(p=expit(logits), y=1 * (data["time"] - 1 < expit(logits)))
    result = evaluate_sites(data, metrics=None, threshold=0.5)
    specificity = (data["p"] < 0.5)[data["y"] == 0].groupby(data["site"]).mean()
    assert "Scores were compared by site: adjusted p < 0.05 in" in " ".join(str(result).split())
    result.to_html(tmp_path / "page.html")
    section = (tmp_path / "page.html").read_text().partition("By site")[2]
    for value in (*specificity, abs(specificity[0] - specificity[1])):
        assert f"{value:.3f}" in section


def test_net_benefit_limits_are_within_its_range_at_the_threshold():
    small = pd.DataFrame({"site": 1, "p": 0.9, "y": np.repeat([1, 0, 1], [6, 5, 3])})
    data = pd.concat([simulate_sites([0]), small], ignore_index=True)
    data["family"] = [*range(400), *np.repeat([400, 401, 402], [6, 5, 3])]
    result = evaluate_sites(data, metrics=["net_benefit"], threshold=0.2, cluster="family")
    assert result.subgroups["lower"].iloc[1] == pytest.approx(-0.2 / 0.8)
    limits = result.group_contrasts[["lower", "upper"]].iloc[0]
    assert limits.abs().max() == pytest.approx(1 + 0.2 / 0.8)
