from tests.support import run_study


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
