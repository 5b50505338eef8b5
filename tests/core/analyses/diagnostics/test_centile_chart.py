import numpy as np
import pandas as pd
import pytest
import scipy

import heldout


def simulate_growth(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"age": rng.uniform(0, 20, 400), "sex": ["F", "M"] * 200})
    data["dose"] = data.age / 10 + rng.normal(size=400)
    return data.assign(y=data.age + 5 * (data.sex == "M") + 2 * data.dose + rng.normal(size=400))


def assess_model(predictors, **settings):
    fit = heldout.fit("linear", simulate_growth(0), outcome="y", predictors=predictors)
    return fit, heldout.assess(fit, simulate_growth(1), **settings)


@pytest.mark.parametrize("by", [None, "sex"])
def test_each_group_has_its_own_curves_and_real_observations(by):
    fit, report = assess_model(["age", "sex"], by=by)
    figure, data = report.plot("centiles", centiles=[5, 50, 98]), simulate_growth(1)
    for panel, sex in zip(figure.axes, "FM", strict=True):
        rows = data[data.sex == sex].sort_values("age")
        assert panel.get_title("left") == f"sex = {sex}"
        assert [text.get_text() for text in panel.texts] == ["P5", "P50", "P98"]
        np.testing.assert_array_equal(panel.collections[0].get_offsets(), rows[["age", "y"]])
        expected = fit.predict(rows).quantile(0.98)
        curve = np.interp(panel.collections[0].get_offsets()[:, 0], *panel.lines[2].get_data())
        np.testing.assert_allclose(curve, expected, atol=1e-3)
    assert "Adjusted" not in figure.get_supxlabel()


def test_adjustment_is_stated_and_holds_other_predictors_at_their_means():
    fit, report = assess_model(["age", "sex", "dose"])
    assert "Adjusted for dose" in report.plot("centiles").get_supxlabel()
    table, data = report.centiles.query("group == 'sex = F'"), simulate_growth(1)[::2]
    grid = pd.DataFrame({"age": table["value"], "sex": "F", "dose": data.dose.mean()})
    np.testing.assert_allclose(table["centile_50"], fit.predict(grid).point, atol=0.05)
    below_count = (report.centiles["observed"] < report.centiles["centile_10"]).sum()
    assert below_count == (report.scores["centile"] < 0.1).sum()


@pytest.mark.parametrize("centiles", [[0.03, 0.97], [0.25, 0.5], [100], [], ["a"]])
def test_invalid_centiles_raise(centiles):
    with pytest.raises(heldout.SettingsError, match="must be percentages"):
        assess_model(["age"])[1].plot("centiles", centiles=centiles)


def test_adjusted_centiles_do_not_depend_on_the_reference_level():
    def compute_medians(levels):
        training, test = (
            simulate_growth(seed).assign(site=pd.Categorical([*"abcde"] * 80, levels, ordered=True))
            for seed in (0, 1)
        )
        training["y"] += 4 * (training.site == "a")
        fit = heldout.fit("linear", training, outcome="y", predictors=["age", "site"])
        return heldout.assess(fit, test[:60]).centiles["centile_50"]

    np.testing.assert_allclose(compute_medians([*"abcde"]), compute_medians([*"edcba"]))


@pytest.mark.parametrize(
    ("options", "invert", "tolerance"),
    [
        ({"transform": "log"}, np.exp, 0.05),
        ({"transform": "sqrt"}, lambda latent: (latent + 6) ** 2, 0.05),
        ({"transform": "logit", "bounds": [0, 1]}, scipy.special.expit, 0.3),
    ],
)
def test_adjusted_centiles_are_the_predictions_on_any_scale(options, invert, tolerance):
    training, test = (
        data.assign(y=invert(data.y / 3 - 4)) for data in map(simulate_growth, (0, 1))
    )
    learner = {"name": "gaussian", "sd": [], "knots": 2, **options}
    fit = heldout.fit(learner, training, outcome="y", predictors=["age", "dose"])
    report = heldout.assess(fit, test, n_jobs=1)
    table = report.centiles
    assert set(table["covariate"]) == {"age"}
    expected = fit.predict(pd.DataFrame({"age": table["value"], "dose": test.dose.mean()}))
    for centile in (3, 50, 97):
        z = expected.z(table[f"centile_{centile}"].to_numpy())
        np.testing.assert_allclose(z, scipy.special.ndtri(centile / 100), atol=tolerance)
    assert np.isfinite(expected.z(table["observed"].to_numpy())).all()  # within the support
    below_count = (table["observed"] < table["centile_10"]).sum()
    assert below_count == (report.scores["centile"] < 0.1).sum()
