import attrs
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import heldout
from heldout_plugins.learners.adjustment import solver
from heldout_plugins.learners.adjustment.likelihoods import PartialLikelihood
from heldout_plugins.learners.adjustment.procedure import separate_copies
from heldout_plugins.learners.risk_sets import RiskSets
from tests.plugins.regression_data import PREDICTORS, ROLES, simulate_cohort

DATA = simulate_cohort()
BOTH = {"shrinkage": "bootstrap", "selection": "backward"}
COMPETING = {"outcome": "status", "time": "time", "horizon": 5, "event": 1, "competing": [2]}


def fit_model(name, data=DATA, settings=(), **options):
    settings = {"predictors": PREDICTORS, **ROLES[name], **dict(settings)}
    return heldout.fit({"name": name, **options}, data, n_jobs=1, **settings)


def get_estimates(fit):
    return fit.coefficients.set_index("term")["estimate"]


def capture_sample(**settings):
    samples = []

    class Capture(heldout.Learner):
        name, outcomes = "capture", ("survival",)
        takes_weights = takes_counts = True

        def fit(self, sample, seed):
            samples.append(sample)
            return heldout.resolve("learner", "cox", sample.outcome).plugin.fit(sample, seed)

    heldout.fit(Capture(), DATA, predictors=PREDICTORS, n_jobs=1, **ROLES["cox"], **settings)
    return samples[0]


@pytest.mark.parametrize("seed", range(3))
def test_selection_matches_stepwise_aic_under_hierarchy(seed):
    data, terms = simulate_cohort(seed=seed), ["a", "b", "noise", "site", "a:site", "b:noise"]

    def fit_terms(kept):
        return smf.logit(f"event ~ {' + '.join(['1', *kept])}", data).fit(disp=0)

    fit = fit_model("logistic", data, formula=" + ".join(terms), selection="backward")
    while True:
        contained = {name for term in terms if ":" in term for name in term.split(":")}
        options = [[t for t in terms if t != term] for term in terms if term not in contained]
        if (best := min([terms, *options], key=lambda kept: fit_terms(kept).aic)) is terms:
            break
        terms = best
    assert len(terms) < 6
    np.testing.assert_allclose(fit.predict(data).mean, fit_terms(terms).predict(), rtol=1e-6)


@pytest.mark.parametrize("name", ROLES)
@pytest.mark.parametrize("settings", [{}, {"weights": "weight"}])
def test_fixed_factor_multiplies_slopes(name, settings):
    plain, shrunken = (fit_model(name, settings=settings, shrinkage=s) for s in (None, 0.7))
    slopes = [get_estimates(fit).drop("Intercept", errors="ignore") for fit in (plain, shrunken)]
    np.testing.assert_allclose(slopes[1], 0.7 * slopes[0], rtol=1e-6)
    if name != "cox":
        weights = DATA["weight"] if settings else None
        residuals = shrunken.predict(DATA).mean - DATA[ROLES[name]["outcome"]]
        assert np.average(residuals, weights=weights) == pytest.approx(0, abs=1e-8)


def test_factor_of_one_gives_plain_cox_risks():
    fits = [fit_model("cox", settings=COMPETING, shrinkage=factor) for factor in (None, 1)]
    np.testing.assert_allclose(*(fit.predict(DATA).mean for fit in fits), rtol=1e-6)


def test_shrunken_cox_baseline_expects_the_observed_events():
    data = DATA.assign(time=DATA["time"] + np.linspace(0, 0.5, len(DATA)))
    model = fit_model("cox", data, shrinkage=0.5).fitted["died"].model.model.model
    curves = fit_model("cox", data, shrinkage=0.5).predict(data)
    hazards = np.append(0, model.baseline.hazards[0].cumsum())
    cumulative = hazards[np.searchsorted(model.baseline.times, data["time"], side="right")]
    assert np.exp(curves.inputs[:, 0]) @ cumulative == pytest.approx(data["died"].sum())


def test_heuristic_factor_is_from_likelihood_ratio():
    statistic = smf.logit("event ~ a + b + noise + site", DATA).fit(disp=0).llr
    factor = fit_model("logistic", shrinkage="heuristic").coefficients["shrinkage"].max()
    assert factor == pytest.approx(1 - 5 / statistic)


def test_bootstrap_factor_repeats_selection():
    columns = [f"x{j}" for j in range(8)]
    data = DATA.join(pd.DataFrame(np.random.default_rng(1).normal(size=(200, 8)), columns=columns))
    repeated = fit_model("linear", data, {"predictors": ["a", *columns]}, **BOTH).coefficients
    kept = repeated.query("estimate != 0 and term != 'Intercept'")["term"].tolist()
    fixed = fit_model("linear", data, {"predictors": kept}, shrinkage="bootstrap").coefficients
    assert repeated["shrinkage"].max() < fixed["shrinkage"].max() - 0.04


def test_batched_partial_likelihood_matches_resampled_rows():
    sample, rng = capture_sample(weights="weight"), np.random.default_rng(0)
    counts, design = rng.poisson(1, (3, len(sample))), sample.x.design()
    likelihood, predictor = PartialLikelihood(sample, 0 * sample.y, 1), design @ rng.normal(size=5)
    order = likelihood.order
    batch = likelihood.evaluate(
        np.tile(predictor[order], (3, 1)), counts[:, order], design[order].T[None]
    )
    for index, row in enumerate(counts):
        drawn = np.flatnonzero(row)
        rows = attrs.evolve(sample.take(drawn), counts=row[drawn], weights=sample.weights[drawn])
        risk_sets = RiskSets(rows, 1)
        expected = risk_sets.evaluate_likelihood(predictor[drawn][risk_sets.order])
        information = risk_sets.compute_information(design[drawn][risk_sets.order], expected)
        assert batch.values[index] == pytest.approx(expected.log_value)
        np.testing.assert_allclose(batch.information[index], information, rtol=1e-9)


def test_copies_of_a_cluster_become_separate_units():
    sample = capture_sample(cluster="site")
    rows = separate_copies(sample.resample(np.array([2.0, 0, 1])[sample.cluster]))
    sizes = np.bincount(sample.cluster)
    assert np.bincount(rows.units).tolist() == [sizes[0], sizes[0], sizes[2]]


def test_selection_allows_for_design_effect():
    """Ten copies of each person would make the noise significant."""
    data = pd.concat([DATA.assign(person=DATA.index)] * 10, ignore_index=True)
    clustered = fit_model("logistic", data, {"cluster": "person"}, **BOTH).coefficients
    original = fit_model("logistic", **BOTH).coefficients
    assert (original["estimate"] == 0).any()
    assert (clustered["estimate"] == 0).equals(original["estimate"] == 0)
    assert clustered["shrinkage"].max() == pytest.approx(original["shrinkage"].max(), abs=0.03)


@pytest.mark.parametrize("name", ROLES)
def test_imputed_fit_has_one_selection_and_factor(name):
    data = DATA.assign(b=DATA["b"].mask(DATA.index % 5 == 0))
    settings = {"imputer": {"name": "multiple", "imputations": 3}}
    pooled, unit = (fit_model(name, data, settings, shrinkage=s) for s in (None, 1))
    np.testing.assert_allclose(get_estimates(unit), get_estimates(pooled), atol=0.01, rtol=0.01)
    table = fit_model(name, data, settings, **BOTH).coefficients.set_index("term")
    assert table["shrinkage"].nunique() == 1
    assert 0.75 < table.loc["a", "shrinkage"] < 1
    assert (table["estimate"] == 0).any()


def test_fit_reports_adjustment_and_reloads(tmp_path):
    fit = fit_model("cox", settings=COMPETING, formula="rcs(a, 3) + b + noise + site", **BOTH)
    table = fit.coefficients
    assert table[["se", "lower", "p_value", "hazard_ratio_lower"]].isna().all(axis=None)
    event = table[table["cause"] == "event"].set_index("term")
    assert event.loc["noise", ["estimate", "note"]].tolist() == [0, "dropped by selection"]
    assert "not valid after selection and shrinkage" in event.loc["b", "note"]
    assert f"'event' were shrunk by a factor of {event.loc['b', 'shrinkage']:.3f}" in str(fit)
    assert "for the cause 'event' dropped noise" in str(fit)
    fit.save(tmp_path / "fit.heldout", include_fingerprints=True)
    loaded = heldout.load_fit(tmp_path / "fit.heldout")
    pd.testing.assert_frame_equal(loaded.coefficients, table)
    np.testing.assert_array_equal(loaded.predict(DATA).mean, fit.predict(DATA).mean)


@pytest.mark.parametrize("name", ROLES)
def test_degenerate_terms_give_finite_predictions(name):
    data = DATA.assign(copy=2 * DATA["a"], constant=1.0, rare=1.0 * (DATA.index == 3))
    predictors = {"predictors": ["a", "copy", "constant", "rare"]}
    fit = fit_model(name, data, predictors, **BOTH)
    assert get_estimates(fit)[["copy", "constant"]].tolist() == [0, 0]
    assert np.corrcoef(fit.predict(data).mean, data["a"])[0, 1] > 0.9
    null = fit_model(name, data, {"predictors": ["noise"]}, **BOTH).predict(data).mean
    assert np.isfinite(null).all()


def test_spline_terms_have_no_ratios():
    table = fit_model("cox", formula="rcs(a, 3) + b").coefficients
    assert table["hazard_ratio"].isna().tolist() == [True, True, False]
    assert table["se"].notna().all()
    assert "spline" in table.loc[0, "note"]


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, {"shrinkage": 1.2}, "at most 1"),
        ({}, {"shrinkage": True}, "shrinkage"),
        ({}, {"selection": "forward"}, "backward"),
        ({}, {"shrinkage": 0.9, "formula": "0 + a"}, "need an intercept"),
        ({"outcome": "status", "outcome_kind": "multiclass"}, BOTH, "need a binary outcome"),
    ],
)
def test_invalid_options_are_rejected(settings, options, message):
    with pytest.raises(heldout.HeldoutError, match=message):
        fit_model("logistic", settings=settings, **options)


@pytest.mark.parametrize("learner", ["logistic", "linear", "cox"])
@pytest.mark.parametrize("seed", range(3))
def test_skipped_candidates_do_not_change_selection(monkeypatch, learner, seed):
    """Few rows, heavy tails and rare levels make Wald's statistic a poor guide."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.standard_t(2, (80, 8))).add_prefix("x")
    for name in ("f", "g", "h"):
        data[name] = rng.choice(list("abcde"), 80, p=[0.6, 0.2, 0.1, 0.05, 0.05])
    roles = {"outcome": "y", "predictors": list(data)}
    signal = data.x0.clip(-3, 3) + 3 * (data.f == "e")
    data["y"] = signal + rng.logistic(size=80)
    if learner != "linear":
        data["y"], data["time"] = data.y > 0, rng.exponential(np.exp(-signal))
    if learner == "cox":
        roles |= {"time": "time", "horizon": 0.5}
    spec = {"name": learner, "selection": "backward"}
    actual = heldout.fit(spec, data, **roles).coefficients
    monkeypatch.setattr(solver, "_STATISTIC_MARGIN", 0)
    expected = heldout.fit(spec, data, **roles).coefficients
    pd.testing.assert_frame_equal(actual, expected, atol=1e-6)
