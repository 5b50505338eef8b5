import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit

import heldout
from tests.support import PREDICTORS, simulate_cohort


def fit_model(learner, outcome, data=None):
    data = simulate_cohort() if data is None else data
    return heldout.fit(learner, data, outcome=outcome, predictors=PREDICTORS)


@pytest.mark.parametrize("method", ["logistic", "intercept"])
def test_recalibration_matches_statsmodels(method):
    model, calibration_data, new_data = (
        fit_model("boosting", "y"),
        simulate_cohort(seed=1),
        simulate_cohort(20, seed=2),
    )
    calibration_logits, new_logits = (
        logit(model.predict(data).mean) for data in (calibration_data, new_data)
    )
    terms = slice(2 if method == "logistic" else 1)
    reference_fit = sm.GLM(
        calibration_data.y,
        sm.add_constant(calibration_logits)[:, terms],
        sm.families.Binomial(),
        offset=calibration_logits,
    ).fit()
    expected = expit(new_logits + sm.add_constant(new_logits)[:, terms] @ reference_fit.params)
    np.testing.assert_allclose(
        heldout.calibrate(model, calibration_data, method=method).predict(new_data).mean,
        expected,
        atol=1e-6,
    )
    assert model.predict(new_data).mean.tolist() == pytest.approx(expit(new_logits).tolist())


def test_isotonic_calibration_is_monotone_and_excludes_zero_and_one():
    model, new_data = fit_model("neural_net", "y"), simulate_cohort(3000, seed=2)
    calibrated = heldout.calibrate(model, simulate_cohort(3000, seed=1), method="isotonic")
    p = calibrated.predict(new_data).mean[np.argsort(model.predict(new_data).mean)]
    assert (np.diff(p) >= -1e-12).all()
    assert 0 < p.min() < p.max() < 1
    assert heldout.assess(calibrated, new_data).marginal.ici[0] < 0.025


def test_group_calibration_corrects_shifted_site_scores():
    def simulate_shifted_cohort(seed):
        data = simulate_cohort(2000, seed).assign(scanner=np.repeat(["old", "new"], 1000))
        noise = np.random.default_rng(seed + 9).gamma(2, 6, 2000)
        return data.assign(sbp=data.sbp + noise * (data.scanner == "new"))

    model = fit_model("linear", "sbp", simulate_cohort(3000))
    calibrated = heldout.calibrate(model, simulate_shifted_cohort(1), by="scanner")
    before, after = (
        heldout.assess(candidate, simulate_shifted_cohort(2), by="scanner")
        for candidate in (model, calibrated)
    )
    assert after.marginal.mean_z.abs().max() < 0.1 < 1 < before.marginal.mean_z.max()
    assert after.marginal.var_z.tolist() == pytest.approx([1, 1], abs=0.15)
    assert after.overall.crps[0] < 0.8 * before.overall.crps[0]
    np.testing.assert_allclose(after.scores.z[:1000], before.scores.z[:1000], atol=0.3)
    with pytest.raises(heldout.DataError, match="'third'"):
        calibrated.predict(simulate_shifted_cohort(2).assign(scanner="third"))


def test_calibration_preserves_correctly_specified_model():
    model = fit_model("linear", "sbp", simulate_cohort(3000))
    report = heldout.assess(
        heldout.calibrate(model, simulate_cohort(seed=1)), simulate_cohort(seed=2)
    )
    change = report.scores.z - heldout.assess(model, simulate_cohort(seed=2)).scores.z
    assert change.abs().mean() < 2 / np.sqrt(400)
    assert "multiplied their spread by" in report.notes.note.str.cat()


def test_calibration_on_training_rows_uses_out_of_fold_predictions():
    train, new_data = simulate_cohort(600), simulate_cohort(3000, seed=1)
    model = fit_model(
        {"name": "boosting", "depth": 6, "eta": 0.4, "min_child_weight": 1}, "y", train
    )
    assert heldout.assess(model, new_data).marginal.calibration_slope[0] < 0.5
    slope = heldout.assess(heldout.calibrate(model, train), new_data).marginal.calibration_slope[0]
    assert slope == pytest.approx(1, abs=0.3)
    with pytest.raises(heldout.ReuseError, match="whole training table"):
        heldout.calibrate(model, train[:300])


def simulate_sites(shifts, row_count, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"site": np.repeat(list(shifts), row_count)})
    data["age"] = rng.uniform(20, 80, len(data))
    return data.assign(y=data.age / 20 + data.site.map(shifts) + rng.normal(size=len(data)))


SITE_SHIFTS = dict(zip("abcdef", np.linspace(-1, 1, 6), strict=True))


def test_ten_rows_correct_a_shift_without_distorting_the_spread():
    fit = heldout.fit("linear", simulate_sites({"a": 0}, 2000, 0), outcome="y", predictors="age")
    new = simulate_sites({"b": 1}, 1000, 1)
    z = np.array(
        [
            heldout.calibrate(fit, simulate_sites({"b": 1}, 10, seed)).predict(new).z(new.y.values)
            for seed in range(2, 32)
        ]
    )
    assert abs(z.mean()) < 0.2
    assert 0.7 < z.std(axis=1).min() < z.std(axis=1).max() < 1.25
    assert np.mean(np.abs(z) > 1.96) < 0.065


@pytest.mark.parametrize("by", [None, "site"])
@pytest.mark.parametrize("is_categorical", [False, True])
def test_calibration_adapts_a_site_predictor_to_a_new_site(by, is_categorical):
    data = simulate_sites(SITE_SHIFTS | {"new": 3}, 200, 0)
    data = data.astype({"site": "category"}) if is_categorical else data
    fit = heldout.fit("gaussian", data[:1200], outcome="y", predictors=["age", "site"])
    with pytest.raises(heldout.DataError, match="'new'"):
        fit.predict(data)
    adapted = heldout.calibrate(fit, data[1200:1250], by=by)
    assert adapted.notes["y"][0].startswith("calibration where site is new moved")
    marginal = heldout.assess(adapted, data[1250:]).marginal
    assert marginal.loc[0, ["mean_z", "var_z"]].tolist() == pytest.approx([0, 1], abs=0.35)
    np.testing.assert_allclose(adapted.predict(data).point[:1200], fit.predict(data[:1200]).point)
    assert adapted.predict_table(data)["predicted"].notna().all()
    with pytest.raises(heldout.ReuseError):
        heldout.assess(adapted, data[1200:1250])
    with pytest.raises(heldout.ReuseError):
        heldout.assess(adapted, data[:1200])


def test_average_over_gives_the_population_curve():
    data, grid = simulate_sites(SITE_SHIFTS, 200, 0), pd.DataFrame({"age": [30.0, 60.0]})
    fit = heldout.fit("gaussian", data, outcome="y", predictors=["age", "site"])
    expected = np.mean([fit.predict(grid.assign(site=s)).mean for s in SITE_SHIFTS], axis=0)
    adapted = heldout.calibrate(fit, simulate_sites({"new": 3}, 20, 1))
    for model, new in ((fit, grid), (fit, grid.assign(site="other")), (adapted, grid)):
        np.testing.assert_allclose(model.predict(new, average_over="site").mean, expected)
    table = fit.predict_table(grid, average_over="site")
    np.testing.assert_allclose(table["predicted"], grid.age / 20, atol=0.15)
    with pytest.raises(heldout.SettingsError, match="must name a factor"):
        fit.predict(grid, average_over="age")


def test_recoded_factor_is_not_taken_for_a_new_site():
    with pytest.raises(heldout.DataError, match="not fitted on"):
        heldout.calibrate(fit_model("linear", "sbp"), simulate_cohort(seed=1).assign(site=1))


def test_training_table_with_a_missing_group_is_calibrated():
    train = simulate_cohort().assign(scanner=["old", "new"] * 199 + ["old", None])
    calibrated = heldout.calibrate(fit_model("linear", "sbp", train), train, by="scanner")
    assert np.isnan(calibrated.predict(train).mean).tolist() == [False] * 399 + [True]


@pytest.mark.parametrize("learner", ["gaussian", "shash"])
def test_adapted_fit_is_savable(learner, tmp_path):
    data = simulate_sites(SITE_SHIFTS | {"new": 3}, 40, 0).assign(sex=["F", "M"] * 140)
    fit = heldout.fit(learner, data[:240], outcome="y", predictors=["age", "sex", "site"])
    adapted = heldout.calibrate(fit, data[240:])
    adapted.save(tmp_path / "model.heldout")
    actual = heldout.load_fit(tmp_path / "model.heldout").predict_table(data)
    pd.testing.assert_frame_equal(actual, adapted.predict_table(data), check_exact=True)


def sample_cases_and_controls(seed):
    """Keep every case and a quarter of the controls, with their sampling weights in `w`."""
    data = simulate_cohort(1200, seed)
    return data[(data.y == 1) | (data.index % 4 == 0)].assign(w=lambda rows: 4 - 3 * rows.y)


@pytest.mark.parametrize("fit_weights", [None, "w"])
def test_weighted_calibration_matches_the_weighted_event_rate(fit_weights):
    train, rows = sample_cases_and_controls(0), sample_cases_and_controls(1)
    fit = heldout.fit("logistic", train, outcome="y", predictors=PREDICTORS, weights=fit_weights)
    renamed = rows.rename(columns={"w": "v"})
    for weights, expected in ("v", np.average(rows.y, weights=rows.w)), (False, rows.y.mean()):
        risks = heldout.calibrate(fit, renamed, weights=weights).predict(rows).mean
        actual = np.average(risks, weights=rows.w if weights else None)
        assert actual == pytest.approx(expected, abs=1e-6)
    risks = heldout.calibrate(fit, train, weights="w").predict(train).mean
    expected = np.average(train.y, weights=train.w)
    assert np.average(risks, weights=train.w) == pytest.approx(expected, abs=0.01)
    if fit_weights:
        with pytest.raises(heldout.DataError, match=r"weights='w'.*weights=False"):
            heldout.calibrate(fit, renamed)


@pytest.mark.parametrize("method", ["logistic", "isotonic"])
@pytest.mark.parametrize(
    "roles",
    [
        {"outcome": "y"},
        {"outcome": "y", "time": "t", "horizon": 200},
        {"outcome": "site", "outcome_kind": "multiclass"},
    ],
)
def test_notes_say_what_calibration_changed(roles, method):
    train, rows = (simulate_cohort(seed=seed).assign(t=np.arange(1, 401)) for seed in (0, 1))
    fit = heldout.fit("logistic", train, predictors="age", **roles)
    calibrated = heldout.calibrate(fit, rows, method=method)
    (note,) = calibrated.notes[roles["outcome"]]
    if method == "isotonic":
        assert note.startswith("calibration applied an isotonic map")
    elif roles["outcome"] == "y":
        slope, intercept = np.polyfit(*(logit(f.predict(rows).mean) for f in (fit, calibrated)), 1)
        assert note.endswith(f"by {slope:.2f} (1 is no change), and added {intercept:+.2f}")
    else:
        assert note.startswith("calibration multiplied the log probabilities by")


def test_intercept_method_adds_the_mean_error_to_a_linear_model():
    data = simulate_cohort()
    fit = heldout.define_fit({"Intercept": 70, "age": 0.8}, outcome="sbp", sd=7)
    before, after = (
        f.predict(data) for f in (fit, heldout.calibrate(fit, data, method="intercept"))
    )
    shift = (data.sbp - before.mean).mean()
    for level in (0.05, 0.5, 0.9):
        np.testing.assert_allclose(after.quantile(level), before.quantile(level) + shift)
    with pytest.raises(heldout.DataError, match="no shift within 16 sd"):
        heldout.calibrate(fit, data.assign(sbp=10 * data.sbp), method="intercept")


def test_intercept_method_matches_the_weighted_mean_of_counts():
    train, rows = (simulate_cohort(seed=seed) for seed in (0, 1))
    rng = np.random.default_rng(0)
    train["count"], rows["count"] = rng.poisson(5 * train.p), rng.poisson(8 * rows.p)
    fit = heldout.fit("poisson", train, outcome="count", predictors=["age"])
    calibrated = heldout.calibrate(fit, rows.assign(w=rows.p), method="intercept", weights="w")
    errors = calibrated.predict(rows).mean - rows["count"]
    assert np.average(errors, weights=rows.p) == pytest.approx(0, abs=1e-6)
