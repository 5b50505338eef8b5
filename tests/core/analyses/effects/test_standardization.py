import attrs
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import heldout
from tests.support import get_estimates, make_bootstrap, run_study, simulate_cohort


class LookupLearner(heldout.Learner, heldout.Model):
    """Predicts 0.5 if `old` is 1; otherwise 0.1, or 0.3 if `exposed` is 1."""

    name = "lookup"

    def fit(self, sample, seed):
        return self

    def predict(self, x):
        frame = x.frame()
        return np.where(frame.old == 1, 0.5, 0.1 + 0.2 * frame.exposed)


def test_ratio_estimands_use_marginal_means():
    data = simulate_cohort().assign(old=np.arange(400) % 2)
    result = run_study(
        data, predictors=["exposed", "old"], learners=LookupLearner(), exposure="exposed"
    )
    np.testing.assert_allclose(result.effects.estimate, [0.3, 0.4, 0.1, 4 / 3, (4 / 6) / (3 / 7)])
    standard_deviations = result.joined[["sd_unexposed", "sd_exposed", "sd_difference"]].iloc[0]
    np.testing.assert_allclose(standard_deviations, np.array([0.2, 0.1, 0.1]) * (400 / 399) ** 0.5)
    assert result.joined.auc[0] == get_estimates(result.metrics)["lookup", "auc"]


def test_exposure_interactions_are_recomputed_and_refit_se_matches_sandwich():
    data, terms = simulate_cohort(800), "exposed * age + site"
    result = run_study(
        data,
        learners=[{"name": "logistic", "formula": terms}],
        exposure="exposed",
        estimands="risk_difference",
    )
    reference_fit = smf.logit(f"y ~ {terms}", data).fit(disp=False)
    expected = (
        reference_fit.predict(data.assign(exposed=1))
        - reference_fit.predict(data.assign(exposed=0))
    ).mean()
    assert result.effects.estimate[0] == pytest.approx(expected)

    actual = run_study(
        data,
        outcome="sbp",
        learners="linear",
        exposure="exposed",
        refit_resampler=make_bootstrap(600),
    ).effects.iloc[-1]
    reference_fit = smf.ols("sbp ~ exposed + age + site", data).fit(cov_type="HC0")
    assert actual.estimate == pytest.approx(reference_fit.params["exposed"])
    assert actual.se == pytest.approx(reference_fit.bse["exposed"], rel=0.08)


def test_text_exposure_requires_exposed_level():
    data = simulate_cohort().assign(exposed=lambda d: d.exposed.map({0: "never", 1: "ever"}))
    with pytest.raises(heldout.DataError, match="`exposed`"):
        run_study(data, exposure="exposed")
    actual = run_study(data, exposure="exposed", exposed="ever").effects
    expected = run_study(exposure="exposed").effects.assign(level="ever")
    pd.testing.assert_frame_equal(actual, expected)


def test_adjust_selects_covariates():
    data = simulate_cohort()
    result = run_study(data, predictors=["age", "site"], exposure="exposed", adjust=[])
    np.testing.assert_allclose(result.effects.estimate[:2], data.groupby("exposed").y.mean())
    assert "over no covariates" in " ".join(result.notes.note)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"predictors": ["age"]}, "not among the predictors"),
        ({"learners": [{"name": "logistic", "formula": "age"}]}, "not among the terms"),
        ({"exposure": "site"}, "name the reference level in `unexposed`"),
        ({"predictors": ["exposed", "status"]}, "determined by 'status"),
        ({"estimators": ["standardisation"]}, "Did you mean 'standardization'"),
    ],
)
def test_invalid_effect_settings_raise_error(settings, message):
    data = simulate_cohort().assign(status=lambda d: d.site.where(d.exposed == 1, "never"))
    with pytest.raises(heldout.HeldoutError, match=message):
        run_study(data, **{"exposure": "exposed"} | settings)


def test_exposure_independent_model_gives_zero_effect_with_note_and_aipw_interval():
    stump = {"name": "tree", "min_split": 1000}
    result = run_study(
        learners=[stump],
        exposure="exposed",
        estimands="risk_difference",
        estimators=["standardization", "aipw"],
        refit_resampler=make_bootstrap(20),
    )
    actual, aipw = result.effects.itertuples()
    assert actual.estimate == 0
    assert (actual.lower, actual.upper) == (min(aipw.lower, 0), aipw.upper)
    assert np.isnan([actual.percentile_lower, actual.percentile_upper]).all()
    assert "does not depend on the exposure" in actual.note
    assert "no interval" not in actual.note


@pytest.mark.usefixtures("two_cross_fittings")
def test_only_parametric_learner_keeps_percentile_limits():
    settings = {
        "learners": ["logistic", {"name": "tree", "prune": False}],
        "exposure": "exposed",
        "estimands": "risk_ratio",
    }
    logistic, tree = run_study(refit_resampler=make_bootstrap(40), **settings).effects.itertuples()
    aipw = run_study(estimators="aipw", **settings).effects.iloc[1]
    assert logistic.lower == logistic.percentile_lower
    assert logistic.upper == logistic.percentile_upper
    assert tree.lower == min(tree.percentile_lower, aipw.lower)
    assert tree.upper == aipw.upper > tree.percentile_upper
    assert run_study(**settings).effects.lower.isna().all()


def test_flexible_learner_has_only_percentiles_when_propensity_model_fails():
    class RaisingLearner(heldout.Learner):
        name = "raising"

        def fit(self, sample, seed):
            raise ValueError("singular")

    with pytest.warns(heldout.PluginWarning, match="the propensity model"):
        result = run_study(
            learners=[{"name": "tree", "prune": False}],
            exposure="exposed",
            propensity_learner=RaisingLearner(),
            refit_resampler=make_bootstrap(20),
        )
    assert result.effects.lower.isna().all()
    assert result.effects.percentile_lower.notna().all()
    assert result.effects.note.str.contains("singular").all()


def test_multiclass_outcome_is_refused():
    class MulticlassLearner(LookupLearner):
        outcomes = ("multiclass",)

    with pytest.raises(heldout.SettingsError, match="not supported for the multiclass outcome"):
        run_study(
            outcome="site",
            outcome_kind="multiclass",
            learners=MulticlassLearner(),
            predictors=["exposed", "age"],
            exposure="exposed",
        )


def test_replicates_without_exposed_rows_are_undefined():
    data = simulate_cohort(100).assign(exposed=np.arange(100) < 1)
    result = run_study(
        data,
        outcome="sbp",
        learners="linear",
        exposure="exposed",
        adjust=[],
        refit_resampler=make_bootstrap(50),
    )
    assert result.effects.lower.isna().all()
    assert "of 50 replicates" in result.effects.note[2]


def test_refits_share_seed_and_duplicated_rows_share_cluster():
    fit_calls = []

    @attrs.frozen
    class RecordingLearner(heldout.Learner):
        name = "recording"
        parametric = True

        def fit(self, sample, seed):
            fit_calls.append((seed, sample))
            return LookupLearner()

    run_study(
        simulate_cohort().assign(old=np.arange(400) % 2),
        predictors=["exposed", "old", "age"],
        learners=RecordingLearner(),
        exposure="exposed",
        refit_resampler=make_bootstrap(3),
    )
    assert len(fit_calls) == 5
    assert len({seed for seed, _ in fit_calls}) == 1
    refit = fit_calls[-1][1]
    assert (len(refit), refit.counts.max()) == (400, 1)
    assert (refit.x.frame().groupby(refit.cluster).age.nunique() == 1).all()
    assert len(set(refit.cluster)) == refit.x.frame().age.nunique() < 300


def test_group_of_mixed_learner_does_not_determine_a_group_level_exposure():
    data = simulate_cohort().assign(clinic=np.arange(400) % 20, exposed=np.arange(400) % 2)
    result = run_study(
        data,
        outcome="sbp",
        predictors=["exposed", "age"],
        learners=[{"name": "mixed", "group": "clinic"}],
        exposure="exposed",
        estimators="ipw",
    )
    assert result.effects.lower.notna().all()
    assert result.balance.term.tolist() == result.study["adjust"] == ["age"]
