import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit, logit

import heldout
from heldout.analyses.effects.folds import make_balanced_folds
from heldout.execution.seeds import derive_learner_seed
from tests.support import PREDICTORS, make_bootstrap, make_sample, run_study, simulate_cohort

REPEAT_COUNT = 10


def cross_fit_with_statsmodels(data, seed):
    """Return out-of-fold predictions and weights, and each fold's predictions of all rows."""
    data, by_fold = data.copy(), []
    x = pd.get_dummies(data[PREDICTORS], drop_first=True, dtype=float).assign(intercept=1.0)
    covariates = x.drop(columns="exposed")
    for fold in make_balanced_folds(make_sample(data), data.exposed.to_numpy(), seed):
        outcome = sm.Logit(data.y[fold.train], x.iloc[fold.train]).fit(disp=False)
        by_fold.append([outcome.predict(x.assign(exposed=value)) for value in (0, 1)])
        for value in (0, 1):
            data.loc[fold.test, f"m{value}"] = by_fold[-1][value][fold.test]
        propensity = sm.Logit(data.exposed[fold.train], covariates.iloc[fold.train]).fit(disp=False)
        data.loc[fold.test, "raw"] = propensity.predict(covariates.iloc[fold.test])
    return add_inverse_weights(data), np.array(by_fold)


def fit_propensity_model(data):
    return smf.logit("exposed ~ age + site", data).fit(disp=False)


def add_inverse_weights(data):
    return data.assign(w0=(1 - data.exposed) / (1 - data.raw), w1=data.exposed / data.raw)


@pytest.fixture(scope="module")
def reference_crossfit():
    """Outcome and propensity models cross-fitted with statsmodels on heldout's folds."""
    data = simulate_cohort(800)
    repeats = [
        cross_fit_with_statsmodels(data, derive_learner_seed(1) + repeat)
        for repeat in range(REPEAT_COUNT)
    ]
    result = run_study(data, exposure="exposed", estimators=["aipw", "tmle"], by="site")
    return repeats, result, result.effects.set_index(["estimator", "estimand"])


def compute_reference_aipw(repeats, rows):
    """Return the means in `rows` and their covariance, from the definitions."""
    m, w = (
        np.array([data.loc[rows, columns].T for data, _ in repeats])
        for columns in (["m0", "m1"], ["w0", "w1"])
    )
    corrections, row_count = w * (repeats[0][0].y[rows].to_numpy() - m), rows.sum()
    means, average = (m + corrections).mean(axis=2), m.mean(axis=0)
    influence, terms = np.zeros((2, 2, 800))
    influence[:, rows] = (m + corrections).mean(axis=0) - means.mean(axis=0)[:, None]
    terms[:, rows] = corrections.mean(axis=0)
    model = fit_propensity_model(repeats[0][0])
    scores = model.model.score_obs(model.params)
    influence -= terms @ scores @ model.cov_params().to_numpy() @ scores.T
    sampling = influence @ influence.T / row_count**2 * 800 / 799
    shortfall = w.mean(axis=0) ** 2 * average * (1 - average) - corrections.mean(axis=0) ** 2
    jackknife = [
        4 * np.cov((by_fold[..., rows] * (1 - weights)).mean(axis=2).T, ddof=0)
        for (_, by_fold), weights in zip(repeats, w, strict=True)
    ]
    floor = np.diag(shortfall.mean(axis=1).clip(0) / row_count)
    covariance = sampling + floor + np.mean(jackknife, axis=0) + np.cov(means.T) / REPEAT_COUNT
    return means.mean(axis=0), covariance


def test_aipw_matches_closed_form(reference_crossfit):
    repeats, _, actual = reference_crossfit
    means, covariance = compute_reference_aipw(repeats, np.ones(800, dtype=bool))
    difference, signs = actual.loc["aipw", "risk_difference"], np.array([-1, 1])
    assert [difference.estimate, difference.se] == pytest.approx(
        [signs @ means, (signs @ covariance @ signs) ** 0.5]
    )
    log_se = (signs / means @ covariance @ (signs / means)) ** 0.5
    assert actual.upper["aipw", "risk_ratio"] == pytest.approx(
        means[1] / means[0] * np.exp(1.963 * log_se), rel=1e-4
    )


def test_subgroup_aipw_matches_closed_form(reference_crossfit):
    repeats, result, _ = reference_crossfit
    means, covariance = compute_reference_aipw(repeats, (repeats[0][0].site == "b").to_numpy())
    table = result.subgroup_effects.set_index(["group", "estimator", "estimand"])
    actual = table.loc["b", "aipw", "mean_exposed"]
    assert [actual.estimate, actual.se] == pytest.approx([means[1], covariance[1, 1] ** 0.5])


def test_tmle_matches_weighted_fluctuation_model(reference_crossfit):
    repeats, _, actual = reference_crossfit
    expected = []
    for data, _ in repeats:
        offset, is_exposed = logit(data.m1), data.exposed == 1
        fluctuation_model = sm.GLM(
            data.y[is_exposed],
            np.ones(is_exposed.sum()),
            sm.families.Binomial(),
            offset=offset[is_exposed],
            var_weights=data.w1[is_exposed],
        )
        expected.append(expit(offset + fluctuation_model.fit().params.iloc[0]).mean())
    assert actual.estimate["tmle", "mean_exposed"] == pytest.approx(np.mean(expected), abs=1e-7)


def test_overlap_diagnostics_match_definitions(reference_crossfit):
    repeats, result, _ = reference_crossfit
    data = add_inverse_weights(
        repeats[0][0].assign(raw=lambda d: fit_propensity_model(d).predict())
    )
    exposed, unexposed = data[data.exposed == 1], data[data.exposed == 0]
    actual = result.overlap.set_index("group").loc["exposed"]
    assert [actual.n, actual["median"]] == pytest.approx([len(exposed), exposed.raw.median()])
    assert actual.effective_n == pytest.approx(data.w1.sum() ** 2 / (data.w1**2).sum())
    age = result.balance.set_index("term").loc["age"]
    sd = np.sqrt((exposed.age.var(ddof=0) + unexposed.age.var(ddof=0)) / 2)
    assert age.unweighted == pytest.approx((exposed.age.mean() - unexposed.age.mean()) / sd)
    assert abs(age.weighted) < 0.1 < age.unweighted


@pytest.mark.parametrize("estimator", ["aipw", "tmle"])
def test_propensity_model_corrects_misspecified_outcome_model(estimator):
    result = run_study(
        simulate_cohort(5000),
        outcome="sbp",
        learners=[{"name": "linear", "formula": "exposed"}],
        exposure="exposed",
        estimands="mean_difference",
        estimators=["standardization", estimator],
    )
    plug_in, robust = result.effects.itertuples()
    assert robust.lower < 8 * 0.7 < robust.upper < plug_in.estimate


def test_seed_moves_estimate_by_small_fraction_of_se():
    settings = {"outcome": "sbp", "learners": "tree", "estimands": "mean_difference"}
    effects = pd.concat(
        run_study(exposure="exposed", estimators="aipw", seed=seed, **settings).effects
        for seed in range(5)
    )
    assert 0 < effects.estimate.std() < 0.15 * effects.se.mean()


def test_exposure_enables_aipw_and_exposure_subgroups_by_default():
    study = heldout.Assessment(
        outcome="y",
        predictors=PREDICTORS,
        learners="logistic",
        exposure="exposed",
        refit_resampler=None,
    )
    result = study.run(simulate_cohort(), n_jobs=1)
    assert result.effects.estimator.unique().tolist() == ["standardization", "aipw"]
    assert set(result.subgroups.by) == {"exposed"}


def test_insufficient_exposed_rows_give_nan_with_note():
    result = run_study(
        simulate_cohort().assign(exposed=np.arange(400) == 0), exposure="exposed", estimators="aipw"
    )
    assert result.effects.estimate.isna().all()
    assert "too few exposed" in result.effects.note[0]


def test_instability_matches_variance_of_fitted_values():
    data = simulate_cohort(600)
    result = run_study(
        data,
        outcome="sbp",
        learners="linear",
        exposure="exposed",
        refit_resampler=make_bootstrap(400),
    )
    reference_fit = smf.ols("sbp ~ exposed + age + site", data).fit(cov_type="HC0")
    np.testing.assert_allclose(result.instability.fitted, reference_fit.fittedvalues)
    np.testing.assert_allclose(
        result.instability.variance, reference_fit.get_prediction().var_pred_mean, rtol=0.25
    )


@pytest.mark.usefixtures("two_cross_fittings")
def test_aipw_adjusts_for_a_covariate_that_is_the_cluster():
    rng = np.random.default_rng(0)
    centre = np.arange(600) % 12
    exposed = rng.binomial(1, 0.3 + 0.4 * (centre % 2))
    y = rng.normal(exposed + 5 * (centre % 2))
    result = run_study(
        pd.DataFrame({"y": y, "exposed": exposed, "centre": centre}),
        predictors=["exposed", "centre"],
        categorical="centre",
        cluster="centre",
        learners="linear",
        exposure="exposed",
        estimators="aipw",
        estimands="mean_difference",
    )
    (actual,) = result.effects.itertuples()
    assert actual.estimate == pytest.approx(1, abs=0.25)
    assert "absent" not in actual.note


@pytest.mark.usefixtures("two_cross_fittings")
def test_notes_of_the_folds_are_truncated_with_a_count():
    data = simulate_cohort()
    data.loc[:9, "site"] = list("defghijklm")
    result = run_study(
        data, outcome="sbp", learners="linear", exposure="exposed", estimators="aipw"
    )
    assert result.effects.note[0].count("was absent") <= 6
    assert "more notes" in result.effects.note[0]
