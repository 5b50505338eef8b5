import math
import re

import attrs
import numpy as np
import pandas as pd
import pytest
import scipy
import statsmodels.formula.api as smf

import heldout
from heldout.analyses.models.analysis import _build_coefficient_tables

PREDICTORS = ["age", "dose", "site"]
SURVIVAL = {"time": "days", "horizon": [0.4, 0.8]}
MULTICLASS = {"outcome_kind": "multiclass"}
FUNCTIONS = {
    **{name: getattr(math, name) for name in ("exp", "sinh", "asinh", "prod")},
    **{name: getattr(np, name) for name in ("clip", "interp", "log")},
    "logit": scipy.special.logit,
}


def simulate_cohort(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    age, dose = rng.normal(60, 12, row_count), rng.normal(2e-3, 1e-3, row_count)
    site = rng.choice(["a", "b", "c"], row_count)
    signal = (age - 60) / 15 + 300 * dose - (site == "b")
    data = pd.DataFrame({"age": age, "dose": dose, "site": site})
    return data.assign(
        level=100 + 5 * (signal + rng.normal(size=row_count)),
        event=(signal + rng.logistic(size=row_count) > 0).astype(int),
        stage=np.array(["I", "II", "III"])[
            np.digitize(signal + rng.logistic(size=row_count), [0, 1])
        ],
        days=np.ceil(20 * rng.exponential(np.exp(-signal))) / 20,
        status=rng.choice(2, row_count, p=[0.3, 0.7]),
        cause=rng.choice(3, row_count),
        weight=rng.uniform(1, 4, row_count),
        clinic=np.arange(row_count) % 24,
        region=np.arange(row_count) % 3,
    )


DATA, NEW = simulate_cohort(), simulate_cohort(seed=1)


def fit_model(learner, outcome, formula=None, data=DATA, predictors=PREDICTORS, **roles):
    spec = {"name": learner} | ({"formula": formula} if formula else {})
    return heldout.fit(spec, data, outcome=outcome, predictors=predictors, **roles)


def evaluate_equation(text, row, **inputs):
    """Execute the printed lines in order, as a reader would, and return the values by name."""
    values = {name: None if pd.isna(value) else value for name, value in row.items()} | inputs
    text = re.sub(r"\n +", " ", text[text.index("# The equation") :]).replace(
        "missing else", "None else"
    )
    is_applicable = True
    for line in text.splitlines():
        if line.startswith("# Calibration"):
            condition = line.removesuffix(":").partition("only if ")[2]
            is_applicable = eval(condition or "True", dict(values))
        if is_applicable and not line.startswith("#"):
            name, expression = line.split(" = ", 1)
            compound = sorted((k for k in values if not k.isidentifier()), key=len, reverse=True)
            for index, key in enumerate(compound):
                expression = expression.replace(key, f"_terms[{index}]")
            expression = expression.replace("]:", "]*")
            scope = FUNCTIONS | values | {"_terms": [values[key] for key in compound]}
            values[name] = eval(expression, scope)
            if name == "quantile(z)":  # a calibration step calls the preceding definition
                values["quantile"] = eval(f"lambda z: {expression}", scope)
    return values


def evaluate_rows(text, rows, name):
    return [evaluate_equation(text, row, z=1.0)[name] for _, row in rows.iterrows()]


def assert_matches(table, estimates, se, limits, p_values):
    expected = np.column_stack([estimates, se, limits, p_values])
    np.testing.assert_allclose(table.loc[:, "estimate":"p_value"], expected, rtol=1e-6)


@pytest.mark.parametrize("formula", ["site + age + dose + age:dose", "0 + site + age + I(age**2)"])
@pytest.mark.parametrize(("learner", "outcome"), [("linear", "level"), ("logistic", "event")])
def test_coefficients_match_statsmodels(learner, outcome, formula):
    model = (smf.ols if learner == "linear" else smf.logit)(f"{outcome} ~ {formula}", DATA)
    expected = model.fit(**({} if learner == "linear" else {"disp": False}))
    table = fit_model(learner, outcome, formula).coefficients
    assert list(table.columns[:2]) == ["outcome", "term"]
    assert list(table.term) == model.exog_names
    assert_matches(table, expected.params, expected.bse, expected.conf_int(), expected.pvalues)
    if learner == "logistic":
        ratios = table[["odds_ratio_lower", "odds_ratio_upper"]]
        np.testing.assert_allclose(np.log(ratios[3:4]), expected.conf_int()[3:4], rtol=1e-6)


def test_multinomial_coefficients_match_statsmodels():
    coded = DATA.assign(stage=DATA.stage.str.len())
    expected = smf.mnlogit("stage ~ age + dose", coded).fit(disp=False)
    table = fit_model("logistic", "stage", predictors=["age", "dose"], **MULTICLASS).coefficients
    assert list(table["class"]) == ["II"] * 3 + ["III"] * 3
    estimates, se, p = (np.ravel(v.T) for v in (expected.params, expected.bse, expected.pvalues))
    assert_matches(table, estimates, se, expected.conf_int(), p)


@pytest.mark.parametrize(("code", "cause"), [(1, "event"), (2, "competing")])
def test_cox_coefficients_match_statsmodels(code, cause):
    expected = smf.phreg("days ~ site + age + dose", DATA, DATA.cause == code, ties="efron").fit()
    fit = fit_model("cox", "cause", predictors=["site", "age", "dose"], event=1, **SURVIVAL)
    table = fit.coefficients.loc[lambda table: table.cause == cause]
    assert list(table.term) == ["site[b]", "site[c]", "age", "dose"]
    assert_matches(table, expected.params, expected.bse, expected.conf_int(), expected.pvalues)
    np.testing.assert_allclose(np.log(table.hazard_ratio), expected.params, rtol=1e-6)


@pytest.mark.parametrize(("learner", "outcome"), [("linear", "level"), ("logistic", "event")])
def test_survey_errors_match_taylor_linearization(learner, outcome):
    roles = {"weights": "weight", "cluster": "clinic", "strata": "region"}
    fit = fit_model(learner, outcome, predictors=["age", "dose"], **roles)
    table, x = fit.coefficients, np.column_stack([np.ones(300), DATA.age, DATA.dose])
    mean = fit.predict(DATA, uncertainty="conditional").mean
    variance = mean * (1 - mean) if learner == "logistic" else 1
    scores = pd.DataFrame(x).mul(DATA.weight * (DATA[outcome] - mean), axis=0)
    np.testing.assert_allclose(scores.sum(), 0, atol=1e-6)
    totals = scores.groupby([DATA.region, DATA.clinic]).sum()
    meat = sum(8 * stratum.cov().to_numpy() for _, stratum in totals.groupby("region"))
    bread = np.linalg.inv(x.T * (DATA.weight * variance).to_numpy() @ x)
    se = np.sqrt(np.diag(bread @ meat @ bread))
    np.testing.assert_allclose(table.se, se, rtol=1e-6)
    np.testing.assert_allclose(
        table.upper - table.estimate, scipy.stats.t.ppf(0.975, 21) * se, 1e-6
    )


def test_collinear_terms_are_undefined_and_the_others_are_kept():
    data = DATA.assign(months=12 * DATA.age)
    fit = fit_model("linear", "level", data=data, predictors=["age", "months", "dose"])
    table = fit.coefficients.set_index("term")
    assert table.loc[["age", "months"], "estimate":"p_value"].isna().all(axis=None)
    assert table.note["age"].startswith("not identifiable")
    expected = smf.ols("level ~ age + dose", DATA).fit().bse[["Intercept", "dose"]]
    np.testing.assert_allclose(table.se[expected.index], expected)


def test_cox_levels_without_a_reference_are_undefined():
    table = fit_model("cox", "status", "0 + site + age", **SURVIVAL).coefficients
    assert list(table.dropna(subset="estimate").term) == ["age"]


@pytest.mark.parametrize("imputer", ["median", "iterative"])
def test_imputed_values_leave_no_limits_or_p_values(imputer):
    data = DATA.assign(dose=DATA.dose.mask(DATA.index < 30))
    table = fit_model("logistic", "event", data=data, imputer=imputer).coefficients
    assert ("dose_missing" in set(table.term)) == (imputer == "median")
    assert table.estimate.notna().all()
    assert table[["se", "lower", "upper", "p_value", "odds_ratio_lower"]].isna().all(axis=None)
    assert table.note.str.contains("'dose' were imputed.*multiple").all()


def test_imputer_that_fills_no_term_keeps_the_errors():
    data = DATA.assign(dose=DATA.dose.mask(DATA.index < 30))
    for table, formula in ((DATA, None), (data, "age + site")):
        actual = fit_model("linear", "level", formula, data=table, imputer="median").coefficients
        pd.testing.assert_frame_equal(actual, fit_model("linear", "level", formula).coefficients)


def test_separation_leaves_no_standard_errors():
    table = fit_model(
        "logistic", "event", data=DATA.assign(event=DATA.event | (DATA.site == "c"))
    ).coefficients
    assert table.se.isna().all()
    assert table.note.str.startswith("separation").all()


@pytest.mark.parametrize(
    "formula",
    [
        None,
        "rcs(age, 4) + scale(dose) * site",
        "rcs(log(age), 3) + C(site, Treatment('b')) + center(dose)",
        "0 + site + standardize(dose)",
    ],
)
@pytest.mark.parametrize(
    ("learner", "outcome", "roles", "name", "select"),
    [
        ("logistic", "event", {}, "risk", lambda p: p.mean),
        ("linear", "level", {}, "quantile(z)", lambda p: p.quantile(scipy.stats.norm.cdf(1))),
        ("logistic", "stage", MULTICLASS, "P(III)", lambda p: p.probabilities["III"]),
        ("cox", "status", SURVIVAL, "risk(0.8)", lambda p: p.cdf(0.8)),
        ("cox", "cause", SURVIVAL | {"event": 1}, "risk(0.8)", lambda p: p.cdf(0.8)),
    ],
)
def test_printed_equation_reproduces_predictions(
    learner, outcome, roles, name, select, formula, tmp_path
):
    data = DATA.copy()
    data.loc[::7, "dose"], data.loc[::9, "site"] = np.nan, None
    fit = fit_model(learner, outcome, formula, data, imputer="median", **roles)
    rows = data[:10].assign(age=[np.nan, *NEW.age[:9]])
    expected = select(fit.predict(rows, uncertainty="conditional"))
    if outcome == "cause":  # the equation has the pooled baseline hazards of the saved fit
        fit.save(tmp_path / "fit.heldout")
        original, expected = (
            expected,
            select(heldout.load_fit(tmp_path / "fit.heldout").predict(rows)),
        )
        np.testing.assert_allclose(expected, original, atol=2e-3)
    np.testing.assert_allclose(evaluate_rows(repr(fit), rows, name), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("outcome", "roles", "name"), [("event", {}, "risk"), ("status", SURVIVAL, "risk(0.4)")]
)
def test_printed_equation_reproduces_an_elastic_net(outcome, roles, name):
    fit = fit_model("elastic_net", outcome, **roles)
    expected = fit.predict(NEW[:5]).mean
    np.testing.assert_allclose(evaluate_rows(repr(fit), NEW[:5], name), expected, rtol=1e-5)


@pytest.mark.parametrize("method", ["logistic", "isotonic"])
def test_printed_equation_includes_calibration(method):
    fit = heldout.calibrate(fit_model("logistic", "event"), NEW, method=method, by="site")
    expected = fit.predict(NEW[:10], uncertainty="conditional").mean
    np.testing.assert_allclose(evaluate_rows(repr(fit), NEW[:10], "risk"), expected, rtol=1e-5)
    assert (fit.coefficients.note == "before calibration").all()


@pytest.mark.parametrize("method", ["logistic", "isotonic"])
def test_printed_equation_includes_multiclass_calibration(method):
    fit = heldout.calibrate(fit_model("logistic", "stage", **MULTICLASS), NEW, method=method)
    expected = fit.predict(NEW[:5], uncertainty="conditional").probabilities["II"]
    np.testing.assert_allclose(evaluate_rows(repr(fit), NEW[:5], "P(II)"), expected, rtol=1e-5)


def test_printed_equation_includes_continuous_calibration():
    fit = heldout.calibrate(fit_model("linear", "level"), NEW.assign(level=1.5 * NEW.level - 45))
    expected = fit.predict(NEW[:5], uncertainty="conditional").quantile(scipy.stats.norm.cdf(1))
    np.testing.assert_allclose(evaluate_rows(repr(fit), NEW[:5], "quantile(z)"), expected, 1e-6)


def test_printed_equation_includes_survival_calibration():
    fit = heldout.calibrate(fit_model("cox", "status", **SURVIVAL), NEW)
    expected = fit.predict(NEW[:5]).cdf(0.8)
    np.testing.assert_allclose(evaluate_rows(repr(fit), NEW[:5], "risk(0.8)"), expected, rtol=1e-5)


@attrs.frozen
class ConstantModel(heldout.Model):
    def predict(self, x):
        return np.full(len(x), 0.5)


class ConstantLearner(heldout.Learner):
    name = "constant"

    def fit(self, sample, seed):
        return ConstantModel()


def test_tables_omit_a_model_without_coefficients():
    constant = heldout.fit(ConstantLearner(), DATA, outcome="event", predictors=["age"])
    with pytest.raises(heldout.SettingsError, match="'constant' has no coefficients"):
        _ = constant.coefficients
    assert _build_coefficient_tables({"a": constant}) == {}
    fit = fit_model("logistic", "event")
    tables = _build_coefficient_tables({"a": constant, "b": fit})
    assert tables["coefficients"].columns[0] == "learner"
    pd.testing.assert_frame_equal(tables["coefficients"].drop(columns="learner"), fit.coefficients)
    assert tables["equations"].to_numpy().tolist() == [["b", fit.equations["event"]]]


def test_third_party_model_supplies_coefficients(monkeypatch):
    equation = heldout.Equation(["Intercept"], [0], ["risk = 1 / (1 + exp(-lp))"], se=[2])
    monkeypatch.setattr(ConstantModel, "build_equation", lambda self: equation)
    fit = heldout.fit(ConstantLearner(), DATA, outcome="event", predictors=["age"])
    assert fit.coefficients.upper.item() == pytest.approx(3.919928)
    assert evaluate_rows(repr(fit), DATA[:1], "risk") == [0.5]
    with pytest.raises(heldout.PluginError, match=r"shape \(1, 1\); got \(1, 2\)"):
        heldout.Equation(["Intercept"], [0, 1], [])
