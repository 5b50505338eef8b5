import math
import re

import attrs
import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.duration.hazard_regression import PHReg

import heldout
from heldout import state
from heldout.analyses.models.degenerate_fits import describe_averaging
from heldout.fitted.saving.codec import Decoder, Encoder
from heldout_plugins.learners.cox import Cox
from heldout_plugins.learners.elastic_net import ElasticNet
from heldout_plugins.learners.poisson import PoissonRegression
from heldout_plugins.learners.regression import Linear, Logistic
from tests.plugins.learners.survival_data import make_survival_sample, simulate_survival
from tests.support import make_sample

COLUMNS = ["age", "exposed", "site"]
DATA = simulate_survival(competing=True).assign(
    event=lambda d: 1 * (d.status == 1),
    count=lambda d: np.floor(8 * d.time),
    group=lambda d: d.status.map({0: "a", 1: "b", 2: "c"}),
    copy=lambda d: d.exposed,
)
SAMPLES = {
    "binary": make_sample(DATA, "event", COLUMNS),
    "continuous": make_sample(DATA, "count", COLUMNS),
    "multiclass": make_sample(DATA, "group", COLUMNS, outcome_kind="multiclass"),
    "survival": make_survival_sample(DATA, COLUMNS),
}


def assign_column(sample, name, values):
    return attrs.evolve(sample, x=sample.x.assign(name, values))


def impute_age(sample, count=4):
    ages = np.random.default_rng(0).normal(52, 10, (count, len(sample)))
    is_missing = np.arange(len(sample)) % 3 == 0
    return [assign_column(sample, "age", np.where(is_missing, age, DATA.age)) for age in ages]


def apply_rubin_rules(estimates, variances):
    added = (1 + 1 / len(estimates)) * np.var(estimates, axis=0, ddof=1)
    return np.mean(estimates, axis=0), np.sqrt(np.mean(variances, axis=0) + added), np.sqrt(added)


def assert_pooled(equation, estimates, errors):
    expected = apply_rubin_rules(estimates, np.square(errors))
    actual = equation.estimates, equation.se, equation.imputation_se
    np.testing.assert_allclose(np.ravel(actual), np.ravel(expected), rtol=1e-5)
    assert equation.imputation_count == len(estimates)


@pytest.mark.parametrize(
    ("learner", "kind", "reference"),
    [
        (Linear(), "continuous", sm.OLS),
        (Logistic(), "binary", sm.Logit),
        (Logistic(), "multiclass", sm.MNLogit),
    ],
)
def test_coefficients_match_statsmodels_fits_pooled_by_hand(learner, kind, reference):
    samples = impute_age(SAMPLES[kind])
    fits = [reference(s.y, s.x.design(intercept=True)).fit(disp=0) for s in samples]
    equation = learner.fit_imputed(samples, 0).build_equation()
    assert_pooled(equation, [fit.params.T for fit in fits], [fit.bse.T for fit in fits])


def test_total_uncertainty_includes_the_imputation():
    samples = impute_age(SAMPLES["continuous"])
    fits = [sm.OLS(s.y, s.x.design(intercept=True)).fit() for s in samples]
    predictions = [fit.get_prediction(samples[0].x.design(intercept=True)) for fit in fits]
    mean, se, _ = apply_rubin_rules(
        [p.predicted_mean for p in predictions], [p.var_pred_mean for p in predictions]
    )
    actual = Linear().fit_imputed(samples, 0).with_uncertainty().predict(samples[0].x)
    np.testing.assert_allclose(actual.mean, mean)
    np.testing.assert_allclose(actual.sigma**2, se**2 + np.mean([fit.scale for fit in fits]))


def test_poisson_coefficients_are_pooled_with_one_note_on_overdispersion():
    samples, learner = impute_age(SAMPLES["continuous"]), PoissonRegression()
    fits = [sm.Poisson(s.y, s.x.design(intercept=True)).fit(disp=0) for s in samples]
    errors = [learner.fit(sample, 0).build_equation().se[0] for sample in samples]
    model = learner.fit_imputed(samples, 0)
    assert_pooled(model.build_equation(), [fit.params for fit in fits], errors)
    assert [note.partition(":")[0] for note in model.notes()] == ["overdispersion"]


def test_cox_coefficients_are_pooled_for_each_cause():
    samples = impute_age(SAMPLES["survival"])
    fits = [
        [PHReg(s.time, s.x.design(), s.y == cause, ties="efron").fit() for cause in (1, 2)]
        for s in samples
    ]
    estimates, errors = np.array([[(f.params, f.bse) for f in row] for row in fits]).transpose(
        2, 0, 1, 3
    )
    assert_pooled(Cox().fit_imputed(samples, 0).build_equation(), estimates, errors)


@pytest.mark.parametrize("learner", [Cox(), ElasticNet(penalty=0.01)])
def test_cox_baseline_is_the_mean_at_common_values_and_the_equation_predicts(learner):
    single_cause = make_survival_sample(DATA.assign(status=DATA.event), COLUMNS)
    samples = impute_age(single_cause)
    design, model = samples[0].x.design(), learner.fit_imputed(samples, 0)
    log_hazards = [
        np.log(-np.log1p(-learner.fit(s, 0).predict(samples[0].x).cdf(1))) for s in samples
    ]
    risks, equation = model.predict(samples[0].x).cdf(1), model.build_equation()
    at_means = np.exp(np.log(-np.log1p(-risks)).mean())
    assert at_means == pytest.approx(np.exp(np.mean(log_hazards, axis=1)).mean())
    values = {"exp": math.exp, "lp": design[0] @ equation.estimates[0]}
    exec("\n".join(equation.steps).replace("H0(1)", "H0").replace("risk(1)", "risk"), values)
    assert values["risk"] == pytest.approx(risks[0], rel=1e-6)


@pytest.mark.parametrize("kind", SAMPLES)
def test_elastic_net_has_the_mean_coefficients_and_no_errors(kind):
    samples, learner = impute_age(SAMPLES[kind], 2), ElasticNet(penalty=0.01)
    expected = np.mean([learner.fit(s, 0).build_equation().estimates for s in samples], axis=0)
    equation = learner.fit_imputed(samples, 0).build_equation()
    np.testing.assert_allclose(equation.estimates, expected, atol=1e-10)
    assert (equation.se, equation.imputation_se, equation.imputation_count) == (None, None, 2)


def test_every_imputation_uses_the_knots_of_the_first():
    samples = impute_age(SAMPLES["continuous"])
    model = Linear("rcs(age, 4) + C(site)").fit_imputed(samples, 0)
    fits = [sm.OLS(s.y, model.terms.formula.build_design(s.x)).fit() for s in samples]
    assert_pooled(model.build_equation(), [f.params for f in fits], [f.bse for f in fits])
    first = Linear("rcs(age, 4) + C(site)").fit(samples[0], 0)
    assert model.terms.formula.transforms == first.terms.formula.transforms


def test_terms_that_are_aliased_in_every_imputation_change_no_prediction():
    samples = impute_age(make_sample(DATA, "event", [*COLUMNS, "copy"]))
    model = Logistic().fit_imputed(samples, 0)
    expected = Logistic("age + exposed + site").fit_imputed(samples, 0)
    assert model.build_equation().aliased == ("exposed", "copy")
    np.testing.assert_allclose(
        *(m.with_uncertainty().predict(samples[0].x) for m in (model, expected)), rtol=1e-6
    )


@pytest.mark.parametrize(("learner", "kind"), [(Logistic(), "binary"), (Cox(), "survival")])
@pytest.mark.parametrize("is_reference", [False, True])
def test_level_without_events_in_most_imputations_is_pooled(learner, kind, is_reference):
    is_rare = ((DATA.status != 1) & (np.arange(len(DATA)) % 3 == 0)).to_numpy()
    has_one_event = is_rare | (np.arange(len(DATA)) == DATA.event.argmax())
    samples = [
        assign_column(SAMPLES[kind], "exposed", 1 * (values != is_reference))
        for values in (is_rare, has_one_event, is_rare, is_rare)
    ]
    pooled, x = learner.fit_imputed(samples, 0), samples[0].x
    assert list(pooled.build_equation().separated) == ["exposed"]
    assert pooled.notes()[0].startswith("in 3 of 4 imputations, ")
    risks = [model.predict(x) for model in (pooled, *(learner.fit(s, 0) for s in samples))]
    actual, *parts = (risk.mean if kind == "survival" else risk for risk in risks)
    np.testing.assert_allclose(actual[~is_rare], np.mean(parts, axis=0)[~is_rare], atol=1e-3)


def test_unpooled_model_gives_its_reason_in_notes_errors_findings_and_methods(monkeypatch):
    def refuse_pooling(*arguments):
        raise heldout.PoolingError("a term diverges")

    monkeypatch.setattr(Logistic, "fit_imputed", refuse_pooling)
    result = heldout.Assessment(
        outcome="event",
        predictors=["age", "exposed"],
        learners="logistic",
        imputer={"name": "multiple", "imputations": 2},
        optimism_resampler={"name": "bootstrap", "replicates": 2},
        metrics=["brier"],
    ).run(DATA.assign(age=DATA.age.mask(DATA.index % 9 == 0)), n_jobs=1)
    fit, reason = result.fits["logistic"], "of 2 fits and has no equation, .*: a term diverges"
    for call in (
        lambda: fit.coefficients,
        lambda: fit.equations["event"],
        lambda: fit.predict_table(DATA[:1], interval=0.95),
    ):
        with pytest.raises((heldout.SettingsError, KeyError), match=reason):
            call()
    assert re.search(reason, str(fit))
    assert "averaged over 2 imputations" in str(fit)
    assert "final model of logistic: it averages the predictions" in " ".join(str(result).split())
    assert re.search(reason, *describe_averaging(result.study))
    assert "not a regression" not in result.notes.to_csv()


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("learner", "kind", "values"),
    [
        (Logistic(), "binary", 0),
        (Logistic(), "binary", DATA.event),
        (Cox(), "survival", DATA.event),
        (Linear("C(exposed)"), "continuous", np.arange(len(DATA)) % 3),
    ],
)
def test_coefficient_that_only_some_imputations_estimate_is_not_pooled(
    learner, kind, values, order
):
    samples = [SAMPLES[kind], assign_column(SAMPLES[kind], "exposed", values)]
    with pytest.raises(heldout.PoolingError, match=r"exposed|a level in `formula`"):
        learner.fit_imputed(samples[::order], 0)


@pytest.mark.parametrize(
    ("learner", "kind"),
    [(Logistic(), "multiclass"), (PoissonRegression(), "continuous"), (Cox(), "survival")],
)
def test_pooled_model_is_savable(learner, kind):
    model, encoder = learner.fit_imputed(impute_age(SAMPLES[kind]), 0), Encoder()
    data = encoder.encode(model)
    loaded = Decoder(bytes(encoder.buffer), state.find_savable_class).decode(data)
    np.testing.assert_array_equal(
        loaded.build_equation().imputation_se, model.build_equation().imputation_se
    )
