import numpy as np

from tests.support import run_study, simulate_cohort


def test_summary_gives_every_estimand_and_subgroup_once():
    result = run_study(exposure="exposed", by="site", estimators="ipw")
    summary = " ".join(repr(result).split())
    estimates = result.effects.set_index("estimand").estimate
    assert f"Risk ratio {estimates['risk_ratio']:.3f}" in summary
    for name in ("mean_unexposed", "mean_exposed"):
        assert f" {estimates[name]:.3f} " in summary
    for row in result.subgroup_effects.query("estimand == 'risk_difference'").itertuples():
        assert f"site = {row.group} {100 * row.estimate:.2f}" in summary.replace("\u2212", "-")
    assert "by IPW" not in summary
    assert result._get_title() == "Effect of exposed on y"


def test_shortest_summary_keeps_every_level_and_subgroup(monkeypatch):
    monkeypatch.setattr("heldout.reporting.terminal._MAX_LINES", 1)
    data = simulate_cohort().assign(ward=np.arange(400) % 7, dose=[*"abcd"] * 100)
    settings = {"estimators": "ipw", "estimands": "risk_difference"}
    by_level = run_study(data, exposure="dose", unexposed="a", adjust=["age"], **settings)
    by_group = run_study(data, exposure="exposed", by="ward", **settings)
    assert len(by_level.effects) == 3
    assert "These are the first" not in repr(by_level)
    assert all(f"ward = {ward}" in repr(by_group) for ward in range(7))
