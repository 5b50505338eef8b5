import numpy as np
import pytest
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

from tests.simulations.effects import POPULATION, SurvivalProcess
from tests.support import read_real_data, run_study

SETTINGS = {"time": "time", "learners": "cox", "metrics": "heldout:auc", "exposure": "exposed"}
PREDICTORS = ["exposed", "a", "b"]


def test_standardization_matches_rotterdam_reference():
    data = read_real_data("rotterdam")
    result = run_study(
        data,
        outcome="status",
        horizon=1826,
        predictors=["age", "meno", "size", "grade3", "nodes", "pgr", "er", "hormon"],
        **SETTINGS | {"exposure": "hormon"},
    )
    expected = [0.440154600929656, 0.403347344272581, -0.0368072566570756, 0.916376526385651]
    np.testing.assert_allclose(result.effects.estimate[:4], expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("competing_hazard", [0, 0.5])
def test_unadjusted_estimates_match_aalen_johansen_within_exposure_groups(competing_hazard):
    data = SurvivalProcess(competing_hazard=competing_hazard).draw_cohort(
        1000, np.random.default_rng(0)
    )
    data["time"] = np.ceil(data.time * 20) / 20  # ties between events and censorings
    result = run_study(
        data,
        horizon=[0.5, 1.5],
        predictors=PREDICTORS,
        adjust=[],
        censoring_learner="kaplan_meier",
        estimators=["aipw", "tmle"],
        estimands=["mean_unexposed", "mean_exposed"],
        **SETTINGS,
    )
    assert len(result.effects) == 8
    for actual in result.effects.itertuples():
        rows = data[data.exposed == (actual.estimand == "mean_exposed")]
        if competing_hazard:
            with np.errstate(all="ignore"):  # statsmodels divides by 0 at the last time
                curve = CumIncidenceRight(rows.time, rows.y)
            times, risks, errors = curve.times, curve.cinc[0], curve.cinc_se[0]
        else:
            curve = SurvfuncRight(rows.time, rows.y)
            times, risks, errors = curve.surv_times, 1 - curve.surv_prob, curve.surv_prob_se
        index = np.searchsorted(times, actual.horizon, "right") - 1
        assert actual.estimate == pytest.approx(risks[index], abs=1e-3)
        assert actual.se == pytest.approx(errors[index], rel=0.025)
    scores = result.metrics.set_index("horizon").estimate
    assert result.joined.auc.tolist() == scores[result.joined.horizon].tolist()


def test_censoring_learner_corrects_censoring_that_depends_on_covariate():
    process = SurvivalProcess(
        compute_signal=lambda d: -1 + 1.5 * d.a,
        compute_exposure_logit=lambda d: 0 * d.a,
        compute_censoring_hazard=lambda d: np.exp(-0.8 * d.a),
    )
    data = process.draw_cohort(3000, np.random.default_rng(0))
    truth = process.compute_true_estimand("mean_exposed", POPULATION)
    settings = SETTINGS | {"learners": [{"name": "cox", "formula": "exposed"}]}
    kaplan_meier, modelled = (
        run_study(
            data,
            horizon=1.0,
            predictors=PREDICTORS,
            estimators="aipw",
            estimands="mean_exposed",
            censoring_learner=learner,
            **settings,
        ).effects.iloc[0]
        for learner in ("kaplan_meier", None)
    )
    assert modelled.lower < truth < modelled.upper
    assert truth < kaplan_meier.lower


def test_exposure_group_not_followed_to_horizon_gives_nan_with_reason():
    data = SurvivalProcess().draw_cohort(400, np.random.default_rng(0))
    data.loc[(data.exposed == 1) & (data.time > 0.7), ["time", "y"]] = 0.7, 0
    result = run_study(
        data, horizon=[0.5, 1], predictors=PREDICTORS, estimators="aipw", by="high", **SETTINGS
    )
    for table in (result.effects, result.subgroup_effects):
        assert table.estimate.notna().tolist() == (table.horizon == 0.5).tolist()
        assert "among the exposed, no row is followed" in table.note.iloc[-1]
