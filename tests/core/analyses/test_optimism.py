import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import heldout
from tests.support import (
    PREDICTORS,
    REFERENCE,
    make_bootstrap,
    read_real_data,
    run_study,
    simulate_cohort,
)

RMS = json.loads((REFERENCE / "optimism.json").read_text())


@pytest.mark.parametrize("model", ["full", "reduced"])
def test_corrected_scores_match_rms(model):
    reference, replicate_count = RMS["models"][model], 500
    columns = ["cvd_indicator", *RMS["models"]["full"]["predictors"]]
    names = list(reference["metrics"]) if model == "reduced" else ["auc", "brier"]
    table = run_study(
        read_real_data("nhanes_2017_2018").dropna(subset=columns).head(600),
        outcome="cvd_indicator",
        predictors=reference["predictors"],
        metrics=names,
        optimism_resampler=make_bootstrap(replicate_count),
    ).optimism
    assert set(table.method) == {"Harrell"}
    for row in table.itertuples():
        se = reference["monte_carlo_se"][row.metric]
        assert row.apparent == pytest.approx(reference["apparent"][row.metric], abs=1e-4)
        assert row.monte_carlo_se == pytest.approx(2 * se, rel=0.2)
        assert abs(row.estimate - reference["metrics"][row.metric]) < 3 * 5**0.5 * se


def test_a_learner_that_memorises_noise_is_scored_out_of_bag():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(600, 8))).add_prefix("x")
    table = run_study(
        data.assign(y=rng.binomial(1, 0.5, 600)),
        predictors=list(data),
        learners=["logistic", {"name": "forest", "trees": 20}],
        metrics=["auc", "true_positives"],
        optimism_resampler=make_bootstrap(30),
    ).optimism.set_index(["learner", "metric"])
    assert set(table.method) == {"out-of-bag"}
    assert table.apparent["forest", "auc"] > 0.85
    np.testing.assert_allclose(table.estimate[:, "auc"], 0.5, atol=0.05)
    np.testing.assert_allclose(table.estimate[:, "true_positives"], 150, rtol=0.2)


@pytest.mark.parametrize(
    ("settings", "metric"),
    [
        ({"outcome": "sbp", "learners": ["linear", "tree"]}, "crps"),
        ({"outcome": "site", "outcome_kind": "multiclass", "predictors": ["sbp"]}, "log_loss"),
        ({"time": "sbp", "horizon": [120, 125], "learners": "cox"}, "brier"),
        ({"weights": "p", "cluster": "clinic", "imputer": "median"}, "brier"),
        ({"learners": LogisticRegression(), "threshold": [0.2, 0.3]}, "brier"),
    ],
)
def test_every_default_metric_is_corrected(settings, metric):
    data = simulate_cohort().assign(clinic=np.arange(400) % 40)
    result = run_study(data, optimism_resampler=make_bootstrap(20), **settings)
    table = result.optimism
    assert result.failures.empty
    assert sorted(table.metric) == sorted(result.metrics.metric)
    assert (table.estimate.notna() | (table.note != "")).all()
    rows = table[table.metric == metric]
    assert (rows.estimate > rows.apparent).all()


def test_final_fits_are_those_of_fit_and_guard_their_rows():
    data = simulate_cohort()
    learner = {"name": "forest", "trees": 10}
    fitted = run_study(data, learners=learner, final_fit=True, seed=3).fits["forest"]
    expected = heldout.fit(learner, data, outcome="y", predictors=PREDICTORS, seed=3)
    np.testing.assert_array_equal(fitted.predict(data).mean, expected.predict(data).mean)
    with pytest.raises(heldout.ReuseError):
        heldout.assess(fitted, data)
    assert not run_study(data).fits


def test_a_fit_is_not_fitted_again():
    fit = heldout.fit("logistic", simulate_cohort(seed=1), outcome="y", predictors=PREDICTORS)
    result = run_study(learners=[fit], optimism_resampler=make_bootstrap(5))
    assert not result.fits
    assert "It holds a Fit, which is not fitted again." in set(result.notes.note)


def test_final_fits_have_coefficient_tables():
    result = run_study(learners=["logistic", "tree"], final_fit=True)
    expected = result.fits["logistic"].coefficients
    pd.testing.assert_frame_equal(result.coefficients.drop(columns="learner"), expected)
    assert result.equations.learner.tolist() == ["logistic"]


@pytest.mark.usefixtures("stub_html")
def test_optimism_resumes_and_does_not_depend_on_workers(tmp_path):
    def run(replicate_count, **arguments):
        study = heldout.Assessment(
            outcome="y",
            predictors=PREDICTORS,
            learners="logistic",
            metrics=["auc", "calibration_slope"],
            resampler=None,
            optimism_resampler=make_bootstrap(replicate_count),
        )
        return study.run(simulate_cohort(), **arguments).optimism

    run(12, n_jobs=1, out=tmp_path)
    pd.testing.assert_frame_equal(run(24, n_jobs=2, out=tmp_path), run(24, n_jobs=1))
    pd.testing.assert_frame_equal(heldout.load(tmp_path).optimism, run(24, n_jobs=1))


def run_development(data=None, **settings):
    defaults = {"metrics": ["auc", "calibration_slope"], "analyses": []}
    return run_study(data, optimism_resampler=make_bootstrap(30), **defaults | settings)


def test_development_study_headlines_the_corrected_scores_of_all_rows():
    data = simulate_cohort()
    result = run_development(data, by="site")
    columns = ["estimate", "lower", "upper"]
    pd.testing.assert_frame_equal(result.metrics[columns], result.optimism[columns])
    assert (result.metrics.lower < result.metrics.estimate).all()
    assert (result.optimism.estimate < result.optimism.apparent).all()
    assert set(result.metrics.n) == {400}
    assert "split" not in set(result.flow.kind)
    np.testing.assert_allclose(
        result.predictions.predicted, result.fits["logistic"].predict(data).mean
    )
    scopes = {name: set(table.scope) for name, table in result.tables.items() if "scope" in table}
    assert scopes["metrics"] == scopes["subgroups"] == {"corrected"}
    assert scopes["roc"] == scopes["predictions"] == {"apparent"}
    apparent = data.groupby("site").apply(
        lambda rows: roc_auc_score(rows.y, result.predictions.predicted[rows.index])
    )
    corrected = result.subgroups.query("metric == 'auc'").set_index("group").estimate
    assert 0 < (apparent - corrected).mean() < 0.03


def test_flexible_learner_has_cross_validated_curves_and_a_published_rule_no_correction():
    data, rule = simulate_cohort(), heldout.fixed_rule(lambda x: x.age / 100, name="rule")
    result = run_development(data, learners=[{"name": "forest", "trees": 20}, rule])
    assert set(result.roc.scope) == {"cross-validated"}
    table = result.optimism.query("metric == 'auc'").set_index("learner")
    assert table.method.tolist() == ["out-of-bag", "none"]
    assert table.estimate["rule"] == pytest.approx(roc_auc_score(data.y, data.age))
    contrast = result.contrasts.iloc[0]
    assert contrast.estimate == pytest.approx(table.estimate.diff().iloc[1])
    assert contrast.se < np.hypot(*table.se)  # the refits pair the two scores


def test_corrected_calibration_curve_has_the_corrected_slope():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(200, 20))).add_prefix("x")
    settings = {"predictors": list(x), "learners": "linear", "metrics": "calibration_slope"}
    result = run_development(x.assign(y=x.x0 + rng.normal(0, 1.3, 200)), **settings)
    curve, row = result.corrected_calibration, result.optimism.iloc[0]
    apparent, corrected = np.polyfit(curve.predicted, curve[["apparent", "corrected"]], 1)[0]
    assert row.apparent == pytest.approx(1)
    assert row.optimism > 0.1
    assert apparent - corrected == pytest.approx(row.optimism, abs=0.05)


def test_event_rate_is_not_corrected():
    table = run_development(metrics="event_rate").metrics
    assert table.estimate.item() == pytest.approx(simulate_cohort().y.mean())
    assert table.lower.item() < table.estimate.item()


def test_study_of_fixed_models_scores_all_rows():
    data = simulate_cohort()
    fit = heldout.fit("logistic", simulate_cohort(seed=1), outcome="y", predictors=PREDICTORS)
    row = run_study(data, learners=[fit], metrics="auc").metrics.iloc[0]
    assert (row.n, row.estimate) == (
        400,
        pytest.approx(roc_auc_score(data.y, fit.predict(data, uncertainty="conditional").mean)),
    )
    assert run_study(data, learners=[fit]).study["default_thresholds"][0] == pytest.approx(
        simulate_cohort(seed=1).y.mean()
    )
    assert run_study(data, learners=[fit], splitter="holdout").metrics.n[0] < 130


@pytest.mark.encodes_figures
def test_every_figure_of_a_development_study_is_encoded(tmp_path):
    data = simulate_cohort(150).assign(age=lambda table: table.age.mask(table.index % 5 == 0))
    analyses = ["stability", "partial_effects", "term_tests", "nomogram"]
    imputer = {"name": "multiple", "imputations": 2}
    run_development(data, imputer=imputer, analyses=analyses).save(tmp_path)
    for name in (*analyses, "corrected_calibration", "missing_patterns", "imputed_values"):
        assert (tmp_path / f"figure_{name}.svg").read_text().count("<text") > 3, name
