import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep

import heldout
from heldout.analyses.groups.pooling import pool_estimates
from tests.support import REFERENCE, make_bootstrap, run_study, simulate_cohort

SITES = json.loads((REFERENCE / "sites.json").read_text())


def simulate_sites(shifts, row_count=400):
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(len(shifts)), row_count + 10 * np.arange(len(shifts)))
    logit = rng.normal(-1, 1, len(site))
    y = rng.binomial(1, expit(logit + np.take(shifts, site)))
    return pd.DataFrame({"site": site, "p": expit(logit), "y": y, "time": 1.0 + rng.random(len(y))})


def evaluate_sites(data, **settings):
    defaults = {"metrics": ["auc", "oe_ratio", "ici", "brier"], "resampler": make_bootstrap(200)}
    return heldout.evaluate(data, outcome="y", predictions="p", by="site", **defaults | settings)


@pytest.mark.parametrize("reference", [SITES, SITES["homogeneous"]])
def test_pooling_matches_metafor(reference):
    sites = pd.DataFrame(reference["sites"])
    limits = sites.auc - 2 * sites.se, sites.auc + 2 * sites.se
    row = pool_estimates(np.array([sites.auc, sites.se, *limits, sites.se**-2]), (0, 1))
    logit, variants = reference["logit"], reference["variants"]
    limits = np.array([variants["lower_truncated"], variants["upper_truncated"]])
    t = stats.t.ppf(0.975, len(sites) - 1)
    se = np.ptp(np.log(limits / (1 - limits))) / (2 * t)
    prediction = expit(logit["estimate"] + np.array([-t, t]) * np.sqrt(logit["tau2"] + se**2))
    expected = {"estimate": reference["auc"]["estimate"], "lower": limits[0], "upper": limits[1]}
    expected |= {"prediction_lower": prediction[0], "prediction_upper": prediction[1]}
    df = len(sites) - 1
    i2 = max(1 - df / stats.chi2.isf(logit["q_p"], df), 0)
    expected |= {"tau2": logit["tau2"], "i2": i2, "p_value": logit["q_p"]}
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_i2_follows_q_where_reml_finds_no_variance():
    estimates, se = np.array([0, 0, 0, 0, 2, -2]), np.array([0.1] * 4 + [1] * 2)
    groups = np.array([estimates, se, estimates - 2 * se, estimates + 2 * se, 100 / se**2])
    row = pool_estimates(groups, (-np.inf, np.inf))
    assert (row["tau2"], row["i2"]) == pytest.approx((0, (8 - 5) / 8))
    assert row["p_value"] == pytest.approx(stats.chi2.sf(8, 5))


def test_groups_without_a_score_are_counted_and_too_many_leave_no_estimate():
    aucs = np.nan, np.nan, 0.7, 0.8, 0.75
    groups = np.array([[auc, 0.05, auc - 0.1, auc + 0.1, 100] for auc in aucs]).T
    row = pool_estimates(groups[:, 1:], (0, 1))
    assert (row["group_count"], row["note"]) == (3, "1 of 4 groups have too few events or no se")
    assert "estimate" not in pool_estimates(groups, (0, 1))


def simulate_small_site(row_count, event_count):
    """Return five sites of about 400 rows, and one whose predicted risks are all low."""
    p, y = np.linspace(0.05, 0.1, row_count), 1 * (np.arange(row_count) % 9 == 4)
    y[y.cumsum() > event_count] = 0
    small = pd.DataFrame({"site": 5, "p": p, "y": y})
    return pd.concat([simulate_sites([0] * 5), small], ignore_index=True)


@pytest.mark.parametrize(
    ("row_count", "event_count", "expected_counts"),
    [(3, 0, [5, 5]), (12, 0, [5, 6]), (30, 3, [5, 6])],
)
def test_small_site_is_pooled_by_its_size_and_events(row_count, event_count, expected_counts):
    data = simulate_small_site(row_count, event_count)
    for seed in range(4):
        settings = {"metrics": ["auc", "brier"], "resampler": make_bootstrap(60), "seed": seed}
        pooled = evaluate_sites(data, **settings).pooled
        assert pooled.group_count.tolist() == expected_counts
        assert pooled.estimate[1] == pytest.approx(((data.y - data.p) ** 2).mean(), rel=0.02)


@pytest.mark.parametrize("bounds", [(0, np.inf), (-np.inf, np.inf)])
def test_weights_of_sparse_groups_are_as_the_note_says(bounds):
    estimates, sizes = np.array([2.6, 0.4, 0.7]), np.array([160, 400, 20])
    se = 4 / np.sqrt(sizes)
    groups = np.array([estimates, se, estimates - se, estimates + se, sizes])
    row = pool_estimates(groups, bounds, sizes < 50)
    assert "1 / (tau2 + a constant / the group's rows)" in row["note"]
    mean = np.average(estimates, weights=sizes)
    slope = 1 / mean if bounds[0] == 0 else 1
    expected = np.average(estimates, weights=1 / (row["tau2"] + (4 * slope) ** 2 / sizes))
    expected = mean * np.exp(expected / mean - 1) if bounds[0] == 0 else expected
    assert row["estimate"] == pytest.approx(expected)


def test_finding_quotes_no_prediction_interval_from_three_sites():
    result = heldout.Assessment(
        outcome="y",
        predictors=["p"],
        learners=["logistic"],
        splitter={"name": "leave_group_out", "column": "site"},
        metrics="oe_ratio",
        resampler=make_bootstrap(50),
    ).run(simulate_sites([-0.8, 0, 0.8]), n_jobs=1)
    summary = " ".join(str(result).split())
    assert "varies by site" in summary
    assert "too few to predict its range" in summary
    assert "expect" not in summary


def test_many_small_sites_do_not_bias_the_pooled_ratio():
    """With three events a site, inverse-variance weights give a ratio about 15% too high."""
    rng = np.random.default_rng(0)
    p = expit(rng.normal(-2.5, 0.8, 3200))
    data = pd.DataFrame({"site": np.arange(3200) % 100, "p": p, "y": rng.binomial(1, p)})
    row = evaluate_sites(data, metrics="oe_ratio").pooled.iloc[0]
    assert row.group_count == 100
    assert row.estimate == pytest.approx(data.y.sum() / p.sum(), rel=0.02)
    assert row.p_value > 0.05


@pytest.mark.parametrize("survival", [{}, {"time": "time", "horizon": 1.8}])
def test_heterogeneity_is_a_finding(survival):
    result = evaluate_sites(simulate_sites([-0.8, -0.4, 0, 0.4, 0.8]), **survival)
    pooled = result.pooled.set_index("metric")
    assert pooled.index.tolist() == ["auc", "oe_ratio", "brier"]
    assert pooled.i2["oe_ratio"] > 0.8
    assert (pooled.prediction_lower <= pooled.lower).all()
    assert " ".join(str(result).split()).count("varies by site") == 1


@pytest.mark.parametrize("design", ["rows", "people", "copies", "survival"])
def test_sites_that_are_clusters_are_resampled_within(design):
    data = simulate_sites([-0.8, -0.4, 0, 0.4, 0.8], row_count=100)
    data = pd.concat([data, data], ignore_index=True) if design == "copies" else data
    settings = {"metrics": ["auc", "oe_ratio"], "resampler": make_bootstrap(50), "n_jobs": 1}
    if design == "people":
        data, settings["id"] = data.assign(person=np.arange(len(data)) // 2), "person"
    if design == "survival":
        settings |= {"time": "time", "horizon": 1.8}
    actual = evaluate_sites(data, cluster="site", **settings)
    expected = evaluate_sites(data, **settings)
    for name in ("subgroups", "group_contrasts", "pooled"):
        pd.testing.assert_frame_equal(getattr(actual, name), getattr(expected, name))
    assert actual.pooled.prediction_lower.notna().all()
    overall = heldout.evaluate(data, outcome="y", predictions="p", cluster="site", **settings)
    pd.testing.assert_frame_equal(actual.metrics, overall.metrics)


def test_held_out_clusters_have_binomial_standard_errors():
    data = simulate_sites([-0.8, -0.4, 0, 0.4, 0.8])
    result = heldout.Assessment(
        outcome="y",
        predictors=["p"],
        learners=["logistic"],
        cluster="site",
        splitter={"name": "leave_group_out", "column": "site"},
        metrics=["event_rate", "oe_ratio"],
        resampler=make_bootstrap(400),
    ).run(data, n_jobs=1)
    rates = result.subgroups.query("metric == 'event_rate'")
    np.testing.assert_allclose(rates.se, data.groupby("site").y.sem(), rtol=0.12)
    assert "In a new group, expect" in " ".join(str(result).split())


def test_few_groups_are_pooled_only_when_they_are_held_out():
    assert evaluate_sites(simulate_sites([0, 0, 0, 0])).pooled.empty
    result = run_study(
        predictors=["age"],
        splitter={"name": "leave_group_out", "column": "site"},
        metrics="auc",
        resampler=make_bootstrap(50),
    )
    assert result.pooled.group_count.tolist() == [3]


def test_missing_values_are_not_a_pooled_group():
    data = simulate_sites([0, 0, 0, 0, 0, 2], row_count=150)
    settings = {"metrics": "oe_ratio", "resampler": make_bootstrap(50)}
    data["site"] = data["site"].where(data["site"] < 5)
    result = evaluate_sites(data, **settings)
    assert "(missing)" in result.subgroups.group.tolist()
    (row,) = result.pooled.itertuples()
    known = data.dropna()
    assert row.group_count == 5
    assert row.estimate == pytest.approx(known.y.sum() / known.p.sum(), rel=0.05)
    assert evaluate_sites(data[data["site"] != 0], **settings).pooled.empty


def test_contrasts_are_against_the_largest_group():
    data = simulate_sites([0, 0, 0.8])
    contrasts = evaluate_sites(data).group_contrasts
    assert set(contrasts.reference) == {"2"}
    auc = [roc_auc_score(rows.y, rows.p) for _, rows in data.groupby("site")]
    rows = contrasts.query("metric == 'auc'")
    np.testing.assert_allclose(rows.estimate, np.subtract(auc[:2], auc[2]))
    np.testing.assert_allclose(rows.p_adjusted, multipletests(rows.p_value, method="holm")[1])
    assert (contrasts.query("metric == 'oe_ratio'").upper < 0).all()


def test_characteristics_describe_training_test_and_excluded_rows():
    data = simulate_cohort()
    data.loc[:29, "age"] = np.nan
    result = run_study(data)
    table = result.characteristics.set_index(["sample", "variable", "level"])
    test = data.loc[result.predictions.row]
    training = data.drop(test.index).dropna()
    for name, rows in {"training": training, "test": test}.items():
        actual = table.loc[(name, "age", ""), ["n", "mean", "sd", "q25", "median", "q75"]]
        expected = rows.age.describe()[["count", "mean", "std", "25%", "50%", "75%"]]
        np.testing.assert_allclose(actual.astype(float), expected)
        assert table.loc[(name, "site", "b"), "proportion"] == (rows.site == "b").mean()
        assert table.loc[(name, "y", "1"), "count"] == rows.y.sum()
    assert table.loc[("excluded", "age", ""), "missing"] == 30
    imputed = run_study(data, imputer="median", splitter="kfold").characteristics
    assert imputed.query("variable == 'age'")[["sample", "missing"]].to_numpy().tolist() == [
        ["training and test", 30]
    ]


@pytest.mark.parametrize(("se", "bounds"), [([1e-12, 1], (-np.inf, np.inf)), ([1, 1], (0, np.inf))])
def test_extreme_groups_are_pooled_without_a_warning(se, bounds):
    estimates, se = np.array([1e-30, 1e30] if bounds[0] == 0 else [0.0, 1.0]), np.array(se)
    se = se * (estimates / 100 if bounds[0] == 0 else 1)
    pooled = pool_estimates(
        np.array([estimates, se, estimates - se, estimates + se, [9, 9]]), bounds
    )
    assert pooled["lower"] <= pooled["estimate"] <= pooled["upper"]
    assert 0 <= pooled["i2"] <= 1


@pytest.mark.parametrize("event_count", [0, 3])
def test_contrasts_of_a_group_with_few_events_count_its_error(event_count):
    data = simulate_small_site(30, event_count).query("site >= 4")
    metrics = ["oe_ratio", "brier", "log_loss", "event_rate", "mean_prediction"]
    table = evaluate_sites(data, metrics=metrics).group_contrasts.set_index("metric")
    assert table.loc[metrics[:3], ["se", "lower", "upper", "p_value"]].isna().all(axis=None)
    assert set(table.note[:3]) == {"no interval: the group has under 4 events or non-events"}
    assert table.p_value["mean_prediction"] < 1e-6
    reference = data.y[data.site == 4]
    expected = confint_proportions_2indep(event_count, 30, reference.sum(), len(reference))
    assert list(table.loc["event_rate", ["lower", "upper"]]) == pytest.approx(expected, abs=0.015)


def test_contrast_with_constant_replicates_has_no_interval():
    data = simulate_sites([0, 0])
    data.loc[data.site == 0, "p"] = 0.5
    row = evaluate_sites(data, metrics=["brier"]).group_contrasts.iloc[0]
    assert np.isnan(row.p_value)
    assert row.note == "no interval: the replicates do not vary in the group"


def test_predictions_near_zero_in_a_small_group_do_not_dominate_pooling():
    data = simulate_sites([0] * 5)
    expected = evaluate_sites(data, metrics=["oe_ratio"]).pooled.iloc[0]
    small = pd.DataFrame(
        {"site": np.repeat([5, 6], 8), "p": [0.8] + [1e-13] * 15, "y": 1 * (np.arange(16) == 1)}
    )
    pooled = evaluate_sites(pd.concat([data, small], ignore_index=True)).pooled.set_index("metric")
    limits = ["lower", "upper"]
    assert list(pooled.loc["oe_ratio", limits]) == pytest.approx(list(expected[limits]), abs=0.03)
    assert pooled.p_value["brier"] > 0.001
