"""Models that are defined by their coefficients."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import heldout
from tests.support import run_study, simulate_cohort

DATA = simulate_cohort(300).assign(stage=np.arange(300) % 3 + 1)
TERMS = {"Intercept": -6.3, "age": 0.1, "exposed": 0.7, "site[b]": 0.6}
SITES = {"site": ["a", "b", "c"]}


def define_binary(terms=TERMS, levels=SITES, **keywords):
    return heldout.define_fit(terms, outcome="y", outcome_kind="binary", levels=levels, **keywords)


def simulate_follow_up(row_count=300, seed=0):
    data, rng = simulate_cohort(row_count, seed), np.random.default_rng(seed + 100)
    event_time = rng.exponential(1500 * np.exp(-(data.age - 50) / 20 - 0.5 * data.exposed))
    censoring_time = rng.uniform(200, 3000, row_count)
    days = np.ceil(np.minimum(event_time, censoring_time) / 30) * 30
    return data.assign(days=days, status=1 * (event_time < censoring_time))


def define_cox(**keywords):
    settings = {"baseline_survival": {365: 0.8, 1095: 0.5}, "centre": 2.5} | keywords
    return heldout.define_fit({"age": 0.05}, outcome="status", time="days", **settings)


def test_terms_follow_their_closed_forms():
    terms = {
        "Intercept": -3,
        "log(age)": 0.5,
        "I(age^2)": 1e-4,
        "age:site[b]": 0.01,
        'I((site == "c") & (age > 50))': 0.3,
        "C(stage)[T.3]": -0.2,
        "scale(age, center=50, scale=10)": 0.1,
        "rcs(age, [40, 50, 60])[2]": 0.02,
    }
    age, site = DATA.age, DATA.site
    cubics = [np.maximum(age - knot, 0) ** 3 for knot in (40, 50, 60)]
    expected = (
        *(-3, 0.5 * np.log(age), 1e-4 * age**2, 0.01 * age * (site == "b")),
        *(0.3 * ((site == "c") & (age > 50)), -0.2 * (DATA.stage == 3), 0.01 * (age - 50)),
        0.02 * (cubics[0] - 2 * cubics[1] + cubics[2]) / 400,
    )
    fit = define_binary(terms, SITES | {"stage": [1, 2, 3]})
    np.testing.assert_allclose(fit.predict(DATA).mean, expit(sum(expected)))
    np.testing.assert_allclose(fit.predict(DATA[:1]).mean, expit(sum(expected))[:1])


@pytest.mark.parametrize(
    "formula",
    [
        None,
        "site * np.log(age) + C(stage, Treatment(2)) + I(age^2):exposed",
        "rcs(age, [40, 50, 60]) + C(age > 55) + `blood pressure`",
        "bs(age, knots=[50], lower_bound=15, upper_bound=85) + site:exposed",
        "poly(age, 2, raw=True) + site",
        "cr(`blood pressure`, knots=[120], lower_bound=90, upper_bound=160)",
    ],
)
def test_own_coefficient_table_defines_the_same_model(formula):
    labels = {"a": "(40, 50]", "b": "it's: b", "c": "T.c"}
    data = DATA.assign(site=DATA.site.map(labels)).rename(columns={"sbp": "blood pressure"})
    data["dose (mg/kg)"] = data.index % 7
    predictors = ["age", "site", "exposed", "stage", "blood pressure", "dose (mg/kg)"]
    learner = {"name": "logistic", "formula": formula}
    fit = heldout.fit(learner, data, outcome="y", predictors=predictors, n_jobs=1)
    has_site = formula is None or "site" in formula
    defined = define_binary(fit.coefficients, {"site": list(labels.values())} if has_site else None)
    expected = fit.predict(data, "conditional").mean
    np.testing.assert_allclose(defined.predict(data).mean, expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("site[B]", "level 'B' of 'site'"),
        ('I(site == "d")', "level 'd' of 'site'"),
        ("site", "is a factor"),
        ("site[T.b]", "same term"),
        ("age^2", r"within I\(\)"),
        ("lgo(age)", "lgo"),
        ("(Intercept)", "the constant is"),
        ("center(age)", "constants"),
        ("rcs(age, 4)[2]", "constants"),
        ("poly(age, 2)[1]", "constants"),
        ("bs(age, knots=[50])[1]", "constants"),
        ("cr(age, df=4, lower_bound=20, upper_bound=80)[2]", "constants"),
        ("rcs(age, [40, 50, 60])", "one column of the basis"),
        ("rcs(age, [40, 50, 60])[3]", "one column of the basis"),
        ("C(site, Sum)[S.b]", "treatment contrasts"),
        ("I(age > 50 & exposed)", "parentheses"),
        ("I(age ^ exposed)", "ambiguous"),
    ],
)
def test_invalid_term_is_refused(term, message):
    with pytest.raises(heldout.SettingsError, match=message):
        define_binary(TERMS | {term: 1})


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "outcome_kind='binary'"),
        ({"outcome_kind": "continuous"}, "needs `sd`"),
        ({"sd": -1}, "positive"),
        ({"outcome_kind": "binary", "centre": 1}, "`centre`"),
        ({"outcome_kind": "binary", "levels": {"sight": ["a", "b"]}}, "'sight'"),
        ({"outcome_kind": "binary", "levels": {"site": 3}}, "a list"),
        ({"time": "days"}, "baseline_survival"),
        ({"time": "days", "baseline_survival": {365: 91}}, "between 0 and 1"),
        ({"time": "days", "baseline_survival": {365: 0.1, 730: 0.2}}, "do not rise"),
        ({"time": "days", "baseline_survival": {365: 0.9}}, "needs `centre`"),
        (
            {"time": "days", "baseline_survival": {365: 0.9}, "centre": 0, "horizon": 730},
            "horizon=730",
        ),
        ({"time": "days", "baseline_survival": {365: 0.9}, "centre": {"age": 50}}, "each term"),
    ],
)
def test_invalid_keywords_are_refused(keywords, message):
    with pytest.raises(heldout.SettingsError, match=message):
        heldout.define_fit(TERMS, outcome="y", **keywords)


def test_absent_intercept_is_refused():
    with pytest.raises(heldout.SettingsError, match="'Intercept'"):
        define_binary({"age": 0.1}, None)


def test_misspelt_column_or_cell_is_an_error():
    with pytest.raises(heldout.DataError, match="Did you mean 'age'"):
        define_binary(TERMS | {"agee": 1}).predict(DATA)
    with pytest.raises(heldout.DataError, match="'B'"):
        define_binary().predict(DATA.replace({"b": "B"}))


def test_table_gives_the_reference_level_only_beside_every_named_level():
    fit = define_binary(TERMS | {"site[c]": 0}, None)
    np.testing.assert_allclose(fit.predict(DATA).mean, DATA.p)
    np.testing.assert_allclose(fit.predict_table(DATA).predicted, DATA.p)
    np.testing.assert_allclose(fit.predict(DATA[DATA.site == "b"]).mean, DATA.p[DATA.site == "b"])
    notes = heldout.assess(fit, DATA, n_jobs=1).notes.note
    assert notes.str.contains("reference level of 'site' is 'a'").any()
    for rows in (DATA[DATA.site != "b"], DATA.replace({"b": "B"})):
        with pytest.raises(heldout.DataError, match="reference level of 'site' is unknown"):
            fit.predict_table(rows)
    calibrated = heldout.calibrate(fit, DATA)
    assert calibrated.predict(DATA[DATA.site == "a"]).mean.min() > 0


def test_nothing_claims_training_rows():
    fit, metrics = define_binary(), ["brier_skill", "sensitivity"]
    assert set(fit.predict_table(DATA).support) == {"unknown"}
    assert fit.coefficients.se.isna().all()
    resampler = {"name": "bootstrap", "replicates": 50}
    report = heldout.assess(fit, DATA, metrics=metrics, resampler=resampler, n_jobs=1)
    undefined = report.metrics.set_index("metric").loc[metrics]
    assert undefined.estimate.isna().all()
    assert undefined.note.str.contains("`baseline`").all()
    assert set(report.scores.support) == {"unknown"}
    overall = heldout.assess(define_binary(baseline=0.3), DATA, metrics=metrics, n_jobs=1).overall
    skill = 1 - ((DATA.y - DATA.p) ** 2).mean() / ((DATA.y - 0.3) ** 2).mean()
    assert overall.brier_skill[0] == pytest.approx(skill)
    assert overall.sensitivity[0] == pytest.approx((DATA.p[DATA.y == 1] >= 0.3).mean())


def test_rows_without_a_prediction_get_nan():
    fit = define_binary({"Intercept": 0, "log(age)": 0.1}, None)
    assert np.isnan(fit.predict(pd.DataFrame({"age": [np.nan]})).mean).all()
    table = fit.predict_table(pd.DataFrame({"age": [50, -1]}))
    assert table.predicted.isna().tolist() == [False, True]
    assert "'log(age)'" in table.note[1]


@pytest.mark.parametrize(("labels", "event"), [(("no", "yes"), None), (("alive", "dead"), "dead")])
def test_each_table_gives_the_coding_of_the_outcome(labels, event):
    data, fit = DATA.assign(y=np.take(labels, DATA.y)), define_binary(event=event)
    np.testing.assert_array_equal(heldout.assess(fit, data, n_jobs=1).scores.observed, DATA.y)
    predictions = run_study(data, learners=[fit], event=event).predictions
    np.testing.assert_allclose(predictions.predicted, DATA.p[predictions.row])
    with pytest.raises(heldout.SettingsError, match="The fit predicts"):
        run_study(data, learners=[fit], event=labels[0])


def test_multiple_imputation_keeps_incomplete_rows():
    data = DATA.assign(age=DATA.age.mask(DATA.index % 9 == 0), site=DATA.site.mask(DATA.index < 9))
    fit, imputer = (
        define_binary(TERMS | {"site[c]": 0}, None),
        {"name": "multiple", "imputations": 2},
    )
    report = heldout.assess(fit, data, imputer=imputer, n_jobs=1)
    assert report.scores.row.nunique() == len(data)
    predictions = run_study(data, learners=[fit], imputer=imputer).predictions
    is_complete = data.notna().all(axis=1).to_numpy()[predictions.row]
    assert predictions.predicted.notna().all()
    assert not is_complete.all()
    np.testing.assert_allclose(
        predictions.predicted[is_complete], DATA.p[predictions.row[is_complete]]
    )


def test_linear_model_predicts_a_normal_distribution():
    fit = heldout.define_fit({"Intercept": 80, "age": 0.8}, outcome="sbp", sd=7)
    expected = (DATA.sbp - 80 - 0.8 * DATA.age) / 7
    np.testing.assert_allclose(heldout.assess(fit, DATA, n_jobs=1).scores.z, expected)


def test_cox_model_predicts_at_its_horizons_alone():
    data = simulate_follow_up()
    prediction, ratios = define_cox().predict(data), np.exp(0.05 * data.age - 2.5)
    np.testing.assert_allclose(prediction.cdf(1095), 1 - 0.5**ratios)
    assert np.isnan(prediction.cdf(700)).all()
    np.testing.assert_allclose(define_cox(centre={"age": 50}).predict(data).mean, 1 - 0.8**ratios)
    assert "risk(1095) = 1 - S0(1095) ** hr" in repr(define_cox())
    report = heldout.assess(define_cox(), data, n_jobs=1)
    np.testing.assert_allclose(report.scores.predicted[: len(data)], 1 - 0.8**ratios)
    roles = {"outcome": "status", "time": "days", "horizon": 1095}
    predictions = run_study(data, learners=[define_cox()], **roles).predictions
    np.testing.assert_allclose(predictions.predicted, 1 - 0.5 ** ratios[predictions.row])
    with pytest.raises(heldout.SettingsError, match="The fit predicts"):
        run_study(data.assign(t=data.days), learners=[define_cox()], **roles | {"time": "t"})


def test_horizons_may_be_durations():
    data = simulate_follow_up()
    fit = define_cox(baseline_survival={"365 days": 0.8})
    report = heldout.assess(fit, data.assign(days=pd.to_timedelta(data.days, "D")), n_jobs=1)
    np.testing.assert_allclose(report.scores.predicted, define_cox().predict(data).mean)


def test_saved_fit_predicts_and_prints_the_same(tmp_path):
    data = simulate_follow_up()
    fits = (
        define_binary(TERMS | {"site[c]": 0.1, "rcs(age, [40, 50, 60])[2]": 0.01}, None),
        heldout.define_fit({"Intercept": 80, "log(age - 5)": 10}, outcome="sbp", sd=7),
        define_cox(baseline={365: 0.2, 1095: 0.5}),
        heldout.calibrate(define_cox(), data),
    )
    for fit in fits:
        fit.save(tmp_path / "model.heldout")
        loaded = heldout.load_fit(tmp_path / "model.heldout")
        pd.testing.assert_frame_equal(loaded.predict_table(data), fit.predict_table(data))
        assert repr(loaded) == repr(fit)
