"""The page, the summary and the figures say only what is true of the rows."""

import html
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import heldout
from tests.support import PREDICTORS, make_bootstrap, run_study, simulate_cohort


@pytest.fixture(autouse=True)
def _skip_drawing(monkeypatch):
    """Figures are tested through `plot`, so the page needs only their captions."""
    image = heldout.reporting.blocks.Image
    monkeypatch.setattr(
        heldout.Plot, "_render", lambda self, name, _: image(name, self.caption, b"", 1)
    )


def read_page(container, tmp_path):
    container.to_html(tmp_path / "page.html")
    body = (tmp_path / "page.html").read_text().partition("<main>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", body)).split())


def evaluate(data, **settings):
    return heldout.evaluate(data, outcome="y", predictions="p", **{"resampler": None} | settings)


def add_follow_up(data):
    rng = np.random.default_rng(0)
    times = rng.exponential([3 / data["p"], np.full(len(data), 40), np.full(len(data), 30)])
    return data.assign(time=times.min(axis=0), y=np.array([1, 2, 0])[times.argmin(axis=0)])


def test_summary_counts_the_scored_rows():
    data = simulate_cohort().assign(year=np.resize([1, 2, 3, 4], 400))
    result = run_study(data, splitter={"name": "rolling_origin", "column": "year", "windows": 2})
    scored = data.iloc[result.predictions["row"]]
    assert len(scored) < len(data)
    assert f"Scores are from {len(scored)} rows, with {scored['y'].sum()} events." in str(result)


def test_summary_counts_the_events_by_each_horizon():
    data = add_follow_up(simulate_cohort())
    result = run_study(data, learners="cox", time="time", horizon=[5, 10], splitter="kfold")
    counts = [((data["y"] == 1) & (data["time"] <= horizon)).sum() for horizon in (5, 10)]
    assert "with {} events by horizon 5, {} events by horizon 10.".format(*counts) in " ".join(
        str(result).split()
    )


def test_precision_recall_line_is_the_event_rate():
    data = pd.DataFrame({"y": [1, 1, *[0] * 18], "p": [0.9, 0.7, 0.8, *[0.1] * 17]})
    (line,) = [
        line
        for line in evaluate(data).plot("precision_recall").axes[0].lines
        if line.get_ls() == "--"
    ]
    assert line.get_ydata()[0] == pytest.approx(0.1)


def test_slope_in_a_finding_is_that_of_the_named_rows():
    rng = np.random.default_rng(0)
    pulse, p = rng.normal(70, 12, 6000).round(), expit(rng.normal(0, 1.5, 6000))
    data = pd.DataFrame({"pulse": pulse, "p": p})
    data["y"] = rng.binomial(1, expit(logit(p) * np.where(pulse < 60, 0.4, 1.1)))
    findings = " ".join(evaluate(data, predictors="pulse").reports["p"].findings["finding"])
    limit, slope = re.search(
        r"pulse is (\S+) or less \(calibration slope (\S+)\)", findings
    ).groups()
    rows = data[data["pulse"] <= float(limit)]
    expected = sm.Logit(rows["y"], sm.add_constant(logit(rows["p"]))).fit(disp=0).params["p"]
    assert slope == f"{expected:.2g}"


def test_methods_describe_every_step(tmp_path):
    data = add_follow_up(simulate_cohort())
    data.loc[::7, "age"] = np.nan
    steps = {
        "imputer": "median",
        "optimism_resampler": make_bootstrap(4),
        "splitter": "holdout",
        "censoring_learner": "cox",
        "importance": True,
    }
    settings = {"learners": "cox", "time": "time", "horizon": 5, "metrics": "auc"}
    methods = read_page(run_study(data, **settings, **steps), tmp_path).rpartition(" Methods ")[2]
    for text in ("training rows' median", "4 bootstrap resamples", "competing", "Cox", "shuffled"):
        assert text in methods.partition("TRIPOD")[0]
    assert "Heterogeneity across clusters the author" in methods
    assert "Performance, with confidence intervals the author" in methods


@pytest.mark.parametrize("settings", [{}, {"time": "time", "horizon": 5}])
def test_reversed_predictions_are_named(settings):
    data = add_follow_up(simulate_cohort(1500)) if settings else simulate_cohort()
    findings = evaluate(data.assign(p=1 - data["p"]), by="site", **settings).reports["p"].findings
    (finding,) = findings.query("kind == 'miscalibration'")["finding"]
    assert "seem reversed" in finding


def test_prediction_interval_is_a_finding_only_for_sites(tmp_path):
    rng = np.random.default_rng(0)
    data = simulate_cohort(3000).assign(group=rng.integers(6, size=3000))
    data["age"] = data["age"].where(data["group"] < 3, rng.permutation(data["age"]))
    settings = {"metrics": "auc", "resampler": make_bootstrap(50)}
    categories = read_page(run_study(data, by="group", **settings), tmp_path)
    assert "varies by group" in categories
    assert "new group" not in categories
    assert "In a new site" not in categories
    sites = run_study(data, splitter={"name": "leave_group_out", "column": "group"}, **settings)
    (row,) = sites.pooled.to_dict("records")
    limits = row["prediction_lower"], row["prediction_upper"]
    assert "In a new group, expect {:.3g} to {:.3g}".format(*limits) in read_page(sites, tmp_path)
    texts = [text.get_text() for text in sites.plot("pooled").axes[0].texts]
    assert "({:.3f}, {:.3f})".format(*limits) in texts


@pytest.mark.parametrize("kind", ["number", "factor", "missingness"])
def test_leaked_predictor_is_named(kind):
    data, rng = simulate_cohort(), np.random.default_rng(1)
    leaked = data["y"] + rng.normal(0, 0.27, 400)
    data["stay"] = {
        "number": leaked,
        "factor": pd.cut(leaked, [-9, 0.3, 0.5, 0.7, 9], labels=list("bdac")).astype(str),
        "missingness": pd.Series(rng.normal(size=400)).where(data["y"] == 1),
    }[kind]
    result = run_study(data, predictors=["age", "stay"], imputer="median", splitter="kfold")
    assert result.leakage["predictor"].tolist() == ["stay"]
    if kind == "number":
        assert f"stay alone gives an AUC of {roc_auc_score(data['y'], leaked):.3f}" in str(result)
    assert run_study(data).leakage.empty


def test_assess_has_the_page_of_a_validation(tmp_path):
    fit = heldout.fit("logistic", simulate_cohort(seed=1), outcome="y", predictors=PREDICTORS)
    data = simulate_cohort()
    report = heldout.assess(fit, data, threshold=0.3)
    page = read_page(report, tmp_path)
    for text in ("threshold is 0.3", "ROC curves", "Decision curves", "Participants", "TRIPOD+AI"):
        assert text in page
    expected = evaluate(data.assign(p=fit.predict(data).mean))
    np.testing.assert_allclose(report.roc["sensitivity"], expected.roc["sensitivity"])
    report.save(tmp_path / "saved")
    assert read_page(heldout.load(tmp_path / "saved"), tmp_path) == page


def test_estimate_is_printed_without_its_interval():
    fit = heldout.fit("linear", simulate_cohort(seed=1), outcome="sbp", predictors=PREDICTORS)
    report = heldout.assess(fit, simulate_cohort(), resampler=make_bootstrap(20))
    (row,) = report.metrics.query("metric == 'shapiro_w'").to_dict("records")
    assert np.isnan(row["lower"])
    assert re.search(
        rf"Shapiro-Wilk W +{row['estimate']:.3f}", str(report).rpartition("intervals")[2]
    )


def test_each_outcome_keeps_its_significant_digits():
    data = simulate_cohort().assign(large=lambda d: d["sbp"] * 1e4, small=lambda d: d["sbp"] / 1e4)
    report = heldout.crossfit("linear", data, outcome=["large", "small"], predictors=PREDICTORS)
    assert f"{report.overall['rmse'].iloc[1]:.5f}" in str(report)


def test_result_set_has_its_settings(tmp_path, stub_html):
    results = run_study(outcome=["y", "sbp"], learners="tree")
    results.save(tmp_path)
    for container in (results, heldout.load(tmp_path)):
        assert container.study["sbp"]["predictors"] == PREDICTORS
        assert container.provenance["data_sha256"]["y"] == results["y"].provenance["data_sha256"]


@pytest.mark.parametrize("outcome", ["y", "sbp"])
def test_small_groups_are_not_published(outcome, tmp_path):
    data = simulate_cohort().assign(ward=["Lone ward", *np.resize(list("abcde"), 399)])
    data.loc[0, "sbp"] = 500
    learner = {"y": "logistic", "sbp": "linear"}[outcome]
    settings = {"by": "ward", "resampler": make_bootstrap(20)}
    result = run_study(
        data, outcome=outcome, learners=learner, splitter="kfold", exposure="exposed", **settings
    )
    fit = heldout.fit(learner, simulate_cohort(seed=1), outcome=outcome, predictors=PREDICTORS)
    for container in (result, heldout.assess(fit, data, **settings)):
        assert "Lone ward" in set(container.subgroups["group"])
        page = read_page(container, tmp_path)
        assert "Groups of under 5 rows are not shown" in page
        assert re.findall(r"Lone ward(?!, n \(%\))", page) == []
        for kind in ["pooled", *["centiles"] * (outcome == "sbp")]:
            texts = container.plot(kind).findobj(lambda artist: hasattr(artist, "get_text"))
            assert not any("Lone ward" in text.get_text() for text in texts)


def test_note_of_some_folds_counts_them_and_is_shown_once(tmp_path):
    data = simulate_cohort()
    data["rare"] = 1.0 * (data["site"] == "a") * data["age"]  # constant without that site
    splitter = {"name": "leave_group_out", "column": "site"}
    result = run_study(data, predictors=["age", "rare"], splitter=splitter, metrics=None)
    (note,) = result.notes.query("kind == 'fit'")["note"]
    assert note.startswith("in 1 of 3 folds, ")
    assert " ".join(str(result).split()).count("in 1 of 3 folds") == 1
    assert read_page(result, tmp_path).count("in 1 of 3 folds") == 1


def test_methods_describe_clustered_limits(tmp_path):
    settings = {"metrics": "brier", "resampler": make_bootstrap(50)}
    result = evaluate(simulate_cohort(), cluster="site", by="site", **settings)
    page = read_page(result, tmp_path)
    assert "corrected for the skewness of the clusters' totals" in page
    assert "The intervals for each site are from resamples within it." in page


def test_methods_omit_a_group_that_is_no_predictor(tmp_path):
    learners = ["logistic", {"name": "mixed", "group": "site"}]
    page = read_page(run_study(predictors=["age"], learners=learners), tmp_path)
    assert "The predictors were age." in page
    assert "group = site" in page


@pytest.mark.parametrize(
    ("roles", "expected"),
    [
        ({"outcome": "stage", "outcome_kind": "ordinal"}, "was a proportional-odds model."),
        ({"time": "years", "horizon": 1}, "was fitted to the event by the horizon, under"),
    ],
)
def test_methods_name_the_model_of_the_outcome_kind(roles, expected, tmp_path):
    data = simulate_cohort().assign(stage=np.arange(400) % 3, years=np.linspace(0.1, 3, 400))
    result = run_study(data, predictors=["age"], learners=["logistic"], metrics="brier", **roles)
    assert re.search(f"Logistic( regression)? {expected}", read_page(result, tmp_path))


@pytest.mark.parametrize("row_count", [9, 30])
def test_few_continuous_rows_are_a_finding(row_count):
    test = simulate_cohort(row_count, seed=1)
    result = run_study(test=test, outcome="sbp", learners=["linear"])
    summary = " ".join(str(result).split())
    assert (f"With only {row_count} rows, this validation is imprecise" in summary) == (
        row_count < 30
    )


def test_separation_with_ties_is_not_called_complete():
    data = pd.DataFrame({"y": [0, 1] * 7 + [1] * 9, "p": [0.4] * 14 + [0.9] * 9})
    (note,) = evaluate(data, metrics="calibration_slope").metrics["note"]
    assert note.endswith("do not overlap, except in ties")


def test_diagnostics_footnote_names_the_covariates(tmp_path):
    data = simulate_cohort()
    data.loc[data["site"] == "c", "y"] = 0
    page = read_page(run_study(data, predictors=["age"], by="site"), tmp_path)
    assert "site = c, age where site = c: a slope needs" in page
