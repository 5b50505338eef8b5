"""imputer="multiple" through every entry point."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import heldout
from heldout.data.imputer_spec import bind_imputer
from heldout.execution.seeds import derive_learner_seed
from heldout.imputation.multiple import impute_sample
from tests.support import PREDICTORS, make_bootstrap, make_sample, run_study, simulate_cohort

FEW = {"name": "multiple", "imputations": 3}
ROLES = {
    "binary": {"outcome": "y"},
    "continuous": {"outcome": "sbp"},
    "survival": {"outcome": "y", "time": "time", "horizon": 1},
    "multiclass": {"outcome": "grade", "outcome_kind": "multiclass"},
}


def simulate_gaps(n=300, seed=0):
    """Age is missing at random given the outcome, and site completely at random."""
    data, rng = simulate_cohort(n, seed), np.random.default_rng(seed + 100)
    return data.assign(
        age=data.age.mask(rng.random(n) < 0.2 + 0.4 * data.y),
        site=data.site.mask(rng.random(n) < 0.2),
        time=rng.exponential(2 - data.y),
        grade=pd.qcut(data.sbp, 3, ["low", "middle", "high"]).astype(str),
    )


def compute_true_risk(x):
    return expit((x.age - 50) / 10 + 0.7 * x.exposed + 0.6 * (x.site == "b") - 1.3)


@pytest.mark.parametrize(
    ("incomplete_count", "expected"), [(0, 20), (38, 20), (90, 45), (200, 100)]
)
def test_default_count_follows_the_incomplete_rows(incomplete_count, expected):
    x = make_sample(simulate_cohort(200)).x
    x.values[:incomplete_count, 1] = np.nan
    assert bind_imputer("multiple", x).count == expected


@pytest.mark.parametrize(
    ("imputer", "message"),
    [
        ({"name": "multiple", "imputations": 1}, "from 2 to 1,000; got 1"),
        ({"name": "multiple", "m": 5}, "no option 'm'"),
        ({"name": "median", "imputations": 5}, "no option 'imputations'"),
        ("mice", "must be 'multiple'"),
    ],
)
def test_invalid_imputer_is_refused(imputer, message):
    with pytest.raises(heldout.SettingsError, match=message):
        run_study(imputer=imputer)


def test_coefficients_follow_rubins_rules():
    data = simulate_gaps()
    table = heldout.fit(
        "logistic", data, outcome="y", predictors=PREDICTORS, imputer=FEW
    ).coefficients
    imputations = impute_sample(make_sample(data, imputer=FEW), derive_learner_seed(1))
    frames = (imputations.complete(index).frame().assign(y=data.y) for index in range(3))
    fits = [smf.logit("y ~ exposed + age + site", frame).fit(disp=0) for frame in frames]
    estimates = np.array([fit.params["age"] for fit in fits])
    added = (1 + 1 / 3) * estimates.var(ddof=1)
    total = np.mean([fit.bse["age"] ** 2 for fit in fits]) + added
    row = table.set_index("term").loc["age"]
    assert (row.estimate, row.se) == pytest.approx((estimates.mean(), total**0.5), rel=1e-6)
    assert added / total < row.fmi < 1


def test_true_rule_is_calibrated_and_median_imputation_is_not():
    data, rule = simulate_gaps(4000), heldout.fixed_rule(compute_true_risk)
    roles = {"outcome": "y", "predictors": PREDICTORS}
    complete = heldout.evaluate(data, outcome="y", predictions="p", resampler=None).metrics
    expected = complete.set_index("metric").estimate
    report = heldout.assess(
        heldout.fit(rule, data, **roles), data, imputer=FEW, resampler=make_bootstrap(6)
    )
    scores = report.metrics.set_index("metric").estimate
    for name, tolerance in {"oe_ratio": 0.02, "auc": 0.015, "calibration_slope": 0.08}.items():
        assert scores[name] == pytest.approx(expected[name], abs=tolerance)
    single = heldout.assess(heldout.fit(rule, data, **roles, imputer="median"), data)
    assert single.marginal.oe_ratio.item() > expected["oe_ratio"] + 0.05


def test_scores_are_pooled_from_the_predictions():
    result = run_study(simulate_gaps(), imputer=FEW, metrics=["auc", "brier"], by="site")
    parts = [rows for _, rows in result.predictions.groupby("imputation")]
    areas = np.array([roc_auc_score(rows.observed, rows.predicted) for rows in parts])
    assert len(set(areas)) == 3
    assert result.metrics.estimate[0] == pytest.approx(expit(logit(areas).mean()))
    assert np.trapezoid(result.roc.sensitivity, result.roc.false_positive_rate) == pytest.approx(
        areas.mean()
    )
    assert result.reports["logistic"].overall.auc.item() == pytest.approx(
        result.metrics.estimate[0]
    )
    sizes = result.subgroups.groupby("group").n.first()
    assert list(sizes.index) == ["a", "b", "c"]
    assert abs(sizes.sum() - len(parts[0])) <= 1


def test_training_and_test_rows_are_imputed_apart():
    """Training outcomes act only through the model, which test outcomes never reach."""
    data, test = simulate_gaps(), simulate_gaps(seed=1)
    rule = {"learners": heldout.fixed_rule(compute_true_risk), "imputer": FEW}
    shuffled = data.assign(y=data.y.sample(frac=1, random_state=0).to_numpy())
    first, second = (run_study(table, test, **rule).predictions for table in (data, shuffled))
    pd.testing.assert_series_equal(first.predicted, second.predicted)
    first, second = (
        run_study(data, table, imputer=FEW).predictions
        for table in (test, test.assign(y=1 - test.y))
    )
    is_complete = first.row.isin(np.flatnonzero(test[PREDICTORS].notna().all(axis=1)))
    assert first.predicted[is_complete].equals(second.predicted[is_complete])
    assert not first.predicted.equals(second.predicted)


def test_complete_table_gives_the_numbers_of_no_imputer():
    settings = {
        "resampler": make_bootstrap(50),
        "exposure": "exposed",
        "refit_resampler": make_bootstrap(10),
    }
    plain, pooled = run_study(**settings), run_study(imputer="multiple", **settings)
    for name in ("metrics", "effects"):
        pd.testing.assert_frame_equal(pooled.tables[name].drop(columns="fmi"), plain.tables[name])
        assert (pooled.tables[name].fmi.dropna() == 0).all()


@pytest.mark.parametrize(
    ("kind", "learner"),
    [
        *(
            ("binary", "logistic"),
            ("binary", "tree"),
            ("continuous", "linear"),
            ("continuous", "gaussian"),
        ),
        *(
            ("survival", "cox"),
            ("survival", "logistic"),
            ("survival", "tree"),
            ("multiclass", "logistic"),
        ),
    ],
)
def test_fit_predicts_for_gaps_and_saves(kind, learner, tmp_path):
    data, new = simulate_gaps(), simulate_gaps(100, seed=1)
    fit = heldout.fit(learner, data, predictors=PREDICTORS, imputer=FEW, **ROLES[kind])
    predicted = fit.predict(new[PREDICTORS]).mean
    assert np.isfinite(predicted).all()
    np.testing.assert_allclose(fit.predict(new[PREDICTORS][:7]).mean, predicted[:7])
    fit.save(tmp_path / "fit", include_fingerprints=(kind, learner) == ("survival", "tree"))
    loaded = heldout.load_fit(tmp_path / "fit")
    np.testing.assert_allclose(loaded.predict(new).mean, predicted)
    assert "3 imputations" in str(loaded)
    assert heldout.assess(loaded, new).scores.imputation.nunique() == 3
    assert np.isfinite(heldout.calibrate(loaded, new).predict(new).mean).all()


def test_gap_widens_a_prediction_interval():
    fit = heldout.fit(
        "linear", simulate_gaps(2000), outcome="sbp", predictors=PREDICTORS, imputer=FEW
    )
    new = simulate_cohort(4000, seed=1)
    for rows in (new, new.assign(age=np.nan)):
        prediction = fit.predict(rows)
        is_covered = (prediction.quantile(0.05) < new.sbp) & (new.sbp < prediction.quantile(0.95))
        assert is_covered.mean() == pytest.approx(0.9, abs=0.025)


def test_effect_uses_all_rows_and_is_unbiased():
    complete, data = simulate_cohort(3000), simulate_gaps(3000)
    settings = {
        "exposure": "exposed",
        "estimands": "mean_exposed",
        "estimators": ["standardization", "aipw"],
    }
    expected = run_study(complete, **settings).effects
    effects = run_study(data, imputer=FEW, **settings).effects
    np.testing.assert_allclose(effects.estimate, expected.estimate, atol=0.015)
    assert (run_study(data, **settings).effects.estimate < expected.estimate - 0.05).all()
    assert 0 < effects.fmi[1] < 1


@pytest.mark.usefixtures("stub_html")
@pytest.mark.parametrize("kind", ROLES)
def test_study_with_a_design_folds_and_optimism_is_saved(kind, tmp_path):
    data = simulate_gaps(150).assign(ward=np.arange(150) // 5, w=1 + np.arange(150) % 3)
    result = run_study(
        data,
        **ROLES[kind],
        learners="linear" if kind == "continuous" else "logistic",
        imputer={"name": "multiple", "imputations": 2},
        weights="w",
        cluster="ward",
        by="site",
        splitter={"name": "kfold", "folds": 3, "repeats": 2},
        resampler=make_bootstrap(20),
        optimism_resampler=make_bootstrap(3),
    )
    assert result.failures.empty
    assert result.metrics.fmi.dropna().between(0, 1).all()
    assert result.optimism.estimate.notna().any()
    result.save(tmp_path / "result")
    assert "who have every predictor" in " ".join(str(heldout.load(tmp_path / "result")).split())


@pytest.mark.parametrize("imputer", [FEW, "median"])
def test_patterns_and_values_describe_the_rows(imputer):
    data = simulate_gaps()
    result = run_study(data, imputer=imputer)
    expected = data[["age", "site"]].isna().value_counts()
    assert result.missing_patterns.drop_duplicates("pattern").rows.tolist() == expected.tolist()
    age = result.imputed_values.set_index(["variable", "source"]).sort_index().loc["age"]
    assert age.n.to_dict() == {"imputed": data.age.isna().sum(), "observed": data.age.count()}
    assert age["mean"]["observed"] == pytest.approx(data.age.mean())
    # The people without an age have more events, and so are older.
    assert (age["mean"]["imputed"] > age["mean"]["observed"] + 1) == (imputer == FEW)
    assert ("gaps like these" in " ".join(str(result).split())) == (imputer == "median")


def test_wholly_missing_column_is_named():
    data = simulate_gaps().assign(age=np.nan)
    with pytest.raises(heldout.DataError, match=r"from the analysed rows .*'age' has none"):
        run_study(data, imputer=FEW)
    with pytest.raises(heldout.DataError, match=r"from the test rows .*'age' has none"):
        run_study(simulate_gaps(seed=1), data, imputer=FEW)
    with pytest.raises(heldout.DataError, match="Every cell is empty in 'age'"):
        run_study(data)
    assert run_study(data, imputer="median").notes.note.str.contains("a value of 'age'").any()


@pytest.mark.parametrize("complete_count", [0, 1])
def test_error_for_too_few_complete_rows_names_the_worst_columns(complete_count):
    data = simulate_cohort(100)
    data.loc[complete_count:69, "age"], data.loc[70:, "site"] = np.nan, None
    message = rf"are 'age' \({70 - complete_count}\), 'site' \(30\).*`imputer`"
    with pytest.raises(heldout.DataError, match=message):
        run_study(data)
    with pytest.raises(heldout.DataError, match=message):
        heldout.fit("logistic", data, outcome="y", predictors=PREDICTORS)


def test_predictor_with_a_few_donors_is_refused():
    data = simulate_cohort(300)
    with pytest.raises(heldout.DataError, match="too few values are observed: 'age' has 10"):
        run_study(data.assign(age=data.age[:10]), imputer=FEW)


def test_by_a_group_without_donors_leaves_the_overall_scores():
    data = simulate_gaps().assign(has_age=lambda table: table.age.notna())
    plain, grouped = (run_study(data, imputer=FEW, by=by).metrics for by in (None, "has_age"))
    pd.testing.assert_frame_equal(grouped, plain)


def test_missing_level_follows_the_predictor_that_determines_it():
    rng = np.random.default_rng(1)
    level = pd.Series(rng.choice(list("abc"), 3000))
    y, u = rng.binomial(1, np.where(level == "b", 0.8, 0.1)), rng.normal(4 * (level == "b"))
    data = pd.DataFrame({"level": level.mask(level.index % 5 == 0), "u": u, "y": y})
    fit = heldout.fit("logistic", data, outcome="y", predictors=["level", "u"], imputer=FEW)
    risks = fit.predict(pd.DataFrame({"level": [None, None], "u": [0, 4]})).mean
    np.testing.assert_allclose(risks, [0.1, 0.8], atol=0.08)  # the copula narrows the gap in u


def test_reports_say_what_was_imputed():
    complete, data = simulate_cohort(seed=1), simulate_gaps()
    values = run_study(complete, data, imputer=FEW).imputed_values
    assert (
        values.query("variable == 'age' and source == 'imputed'").n.item() == data.age.isna().sum()
    )
    report = heldout.crossfit("logistic", data, outcome="y", predictors=PREDICTORS, imputer=FEW)
    assert "pooled over 3 imputations" in str(report)
