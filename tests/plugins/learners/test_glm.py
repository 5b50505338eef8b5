import numpy as np
import pandas as pd
import pytest
import scipy
from sklearn.linear_model import TweedieRegressor

import heldout
import heldout.testing
from heldout_plugins.learners.glm.learner import GeneralizedRegression
from tests.core.fitted.test_coefficients import evaluate_rows


def simulate_outcomes(row_count=300, seed=0):
    """Each positive outcome has the mean exp(1 + a / 2) * years."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"a": rng.normal(size=row_count), "years": rng.uniform(0.5, 2, row_count)})
    mean = np.exp(1 + data["a"] / 2) * data["years"]
    return data.assign(
        arm=rng.choice(list("pqr"), row_count),
        gamma=rng.gamma(3, mean / 3),
        negative_binomial=rng.poisson(rng.gamma(2, mean / 2)),
        tweedie=rng.gamma(rng.poisson(mean**0.5 / 1.5), 1.5 * mean**0.5),  # the dispersion is 3
        binomial=1 * (rng.random(row_count) < np.exp(np.minimum(data["a"] - 1, 0))),
        weight=rng.uniform(1, 4, row_count),
        ward=rng.integers(25, size=row_count),
    )


DATA, RATE = simulate_outcomes(), "a + offset(log(years))"


def fit_glm(outcome, data=DATA, roles=None, **options):
    learner = {"name": "glm", "family": outcome, "formula": "a + arm"} | options
    roles = {"outcome": outcome, "predictors": ["a", "arm", "years"]} | (roles or {})
    return heldout.fit(learner, data, n_jobs=1, **roles)


@pytest.mark.parametrize(("family", "power"), [("gamma", 2), ("tweedie", 1.3)])
def test_weighted_rates_match_scikit_learn(family, power):
    options = {"power": power} if family == "tweedie" else {}
    table = fit_glm(family, roles={"weights": "weight"}, formula=RATE, **options).coefficients
    # An offset is equivalent to a rate with these weights.
    rates, weights = DATA[family] / DATA["years"], DATA["weight"] * DATA["years"] ** (2 - power)
    reference = TweedieRegressor(power=power, alpha=0, tol=1e-12, solver="newton-cholesky")
    reference.fit(DATA[["a"]], rates, weights)
    np.testing.assert_allclose(
        table["estimate"][:3], [reference.intercept_, *reference.coef_, 1], 1e-6
    )


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("gamma", {"shape": 3}),
        ("negative_binomial", {"size": 2}),
        ("tweedie", {"dispersion": 3, "power": 1.5}),
    ],
)
def test_predicted_distribution_is_the_true_one(family, expected):
    data = simulate_outcomes(2000, 1)
    fit = fit_glm(family, data, formula=RATE)
    estimates = fit.coefficients.set_index("term")["estimate"]
    assert estimates[list(expected)].to_dict() == pytest.approx(expected, rel=0.1)
    conditional, total = (fit.predict(data, uncertainty=u) for u in ("conditional", "total"))
    np.testing.assert_allclose(total.mean, np.exp(1 + data["a"] / 2) * data["years"], 0.15)
    assert (total.cdf(10 * total.mean) < conditional.cdf(10 * total.mean)).all()


@pytest.mark.parametrize(
    ("name", "family", "outcome"),
    [
        ("logistic", "binomial", "binomial"),
        ("linear", "gaussian", "gamma"),
        ("poisson", "poisson", "negative_binomial"),
    ],
)
def test_default_link_reproduces_the_dedicated_learner(name, family, outcome):
    data = DATA.assign(a=DATA["a"].mask(DATA.index % 8 == 0))
    imputer = {"name": "multiple", "imputations": 3}
    roles = {"outcome": outcome, "cluster": "ward", "weights": "weight", "imputer": imputer}
    actual = fit_glm(family, data, roles, formula=RATE)
    expected = heldout.fit(
        {"name": name, "formula": RATE}, data, predictors=["a", "arm", "years"], **roles
    )
    columns = ["estimate", "se", "lower", "p_value", "fmi"]
    np.testing.assert_allclose(
        actual.coefficients[columns][:2], expected.coefficients[columns][:2], 1e-4
    )
    limits = (fit.predict_table(DATA, interval=0.9)["upper"] for fit in (actual, expected))
    np.testing.assert_allclose(*limits, 1e-4)


def test_probit_limits_and_total_risk_have_closed_forms():
    fit = fit_glm("binomial", link="probit", formula="a")
    (intercept, _), (se, _) = fit.coefficients[["estimate", "se"]].to_numpy().T
    row = DATA[:1].assign(a=0.0)
    upper = fit.predict_table(row, interval=0.95)["upper"]
    np.testing.assert_allclose(upper, scipy.special.ndtr(intercept + 1.959964 * se), 1e-6)
    expected = scipy.special.ndtr(intercept / np.sqrt(1 + se**2))
    np.testing.assert_allclose(fit.predict(row, uncertainty="total").mean, expected)


def test_log_binomial_finds_a_maximum_on_the_boundary():
    fit, design, y = (
        fit_glm("binomial", link="log", formula="a"),
        np.c_[np.ones(300), DATA["a"]],
        DATA["binomial"],
    )

    def compute_loss(coefficients):
        lp = design @ coefficients
        return -np.where(y, lp, np.log(-np.expm1(lp.clip(max=-1e-12)))).mean()

    constraint = scipy.optimize.LinearConstraint(design, ub=0)
    expected = scipy.optimize.minimize(compute_loss, [-2, 0.1], constraints=constraint, tol=1e-13).x
    np.testing.assert_allclose(fit.coefficients["estimate"], expected, 1e-4)
    np.testing.assert_allclose(fit.coefficients["risk_ratio"], [np.nan, np.exp(expected[1])], 1e-4)
    assert fit.coefficients["se"].isna().all()
    assert "on a limit" in str(fit.notes)
    assert fit.predict(DATA.assign(a=9.0)).mean.max() == 1


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("binomial", "probit"),
        ("binomial", "cloglog"),
        ("binomial", "log"),
        ("tweedie", "log"),
        ("negative_binomial", "log"),
    ],
)
def test_level_without_events_is_named(family, link):
    data = DATA.assign(**{family: DATA[family] * (DATA["arm"] != "r")})
    fit = fit_glm(family, data, link=link, formula="arm")
    assert "separation: the outcome is predicted perfectly by the level 'arm[r]'" in str(fit.notes)
    assert fit.coefficients["se"].isna().all()
    means = data.groupby("arm")[family].transform("mean")
    np.testing.assert_allclose(fit.predict(data).mean, means, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "link"),
    [("gamma", "inverse"), ("negative_binomial", "identity"), ("binomial", "cloglog")],
)
def test_saved_fit_and_printed_equation_give_the_predictions(family, link, tmp_path):
    fit = fit_glm(family, link=link)
    fit.save(tmp_path / "fit.heldout")
    expected = heldout.load_fit(tmp_path / "fit.heldout").predict(
        DATA[:5], uncertainty="conditional"
    )
    actual = evaluate_rows(
        fit.equations[family], DATA[:5], "risk" if family == "binomial" else "mean"
    )
    np.testing.assert_allclose(actual, expected.mean, 1e-6)


@pytest.mark.parametrize(
    ("outcome", "options", "message"),
    [
        ("tweedie", {"family": "gamma"}, 'holds 0.*"tweedie"'),
        ("gamma", {"family": "negative_binomial"}, "needs counts"),
        ("gamma", {"family": "binomial"}, "needs a binary outcome"),
        ("binomial", {"family": "poisson"}, "risk ratios"),
        ("gamma", {"link": "probit"}, "`link` must be among"),
        ("gamma", {"power": 1.5}, "`power` needs"),
        ("tweedie", {"power": 2}, "power"),
    ],
)
def test_unsuitable_options_are_refused(outcome, options, message):
    with pytest.raises(heldout.HeldoutError, match=message):
        fit_glm(outcome, **options)


@pytest.mark.parametrize("family", ["gamma", "tweedie", "negative_binomial"])
@pytest.mark.usefixtures("stub_html")
def test_family_passes_the_conformance_checks(family):
    learner = GeneralizedRegression(family=family, power=1.5 if family == "tweedie" else None)
    for check in heldout.testing.checks(learner, DATA[:100], outcome=family, predictors=["a"]):
        check()


def test_poisson_learner_gives_rate_ratios_and_negative_binomial_notes_its_limit():
    data = pd.DataFrame({"x": [0, 1] * 30, "y": [2, 5, 3, 6, 4, 7] * 10})
    roles = {"outcome": "y", "predictors": ["x"], "n_jobs": 1}
    assert heldout.fit("poisson", data, **roles).coefficients.mean_ratio[1] == pytest.approx(2)
    fit = heldout.fit({"name": "glm", "family": "negative_binomial"}, data, **roles)
    assert "at the Poisson limit" in str(fit.notes)
