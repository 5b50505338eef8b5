"""Multiple imputation, with 30 to 50% of two predictors missing at random given the outcome."""

import functools

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import heldout
from tests.support import make_bootstrap

SLOPES = {"a": 0.5, "b": 0.7, "c": -0.6, "exposed": 0.5}
FOLLOW_UP = {"time": "time", "horizon": 1}
IMPUTER = {"name": "multiple", "imputations": 20}


def draw_people(rng, row_count):
    a = rng.normal(size=row_count)
    b, c = 0.5 * a + rng.normal(size=row_count), 1.0 * (rng.random(row_count) < expit(0.5 * a))
    exposed = 1.0 * (rng.random(row_count) < expit(0.3 * a + 0.5 * b))
    return pd.DataFrame({"a": a, "b": b, "c": c, "exposed": exposed})


def get_slopes(kind):
    return SLOPES | ({"b": 0.4, "c": -0.4} if kind == "censored" else {})


def compute_risks(people, kind):
    predictor = people[list(SLOPES)].to_numpy() @ list(get_slopes(kind).values()) - 0.8
    return expit(predictor) if kind == "binary" else -np.expm1(-np.exp(predictor.clip(max=3)))


def draw_table(rng, row_count, kind):
    table = draw_people(rng, row_count)
    risks = compute_risks(table, kind)
    if kind == "binary":
        table["y"] = 1 * (rng.random(row_count) < risks)
    else:
        event, censoring = rng.exponential(-1 / np.log1p(-risks)), rng.uniform(0, 3, row_count)
        table = table.assign(y=1 * (event <= censoring), time=np.minimum(event, censoring))
    for name, intercept in (("b", -0.6), ("c", -1.2)):
        is_missing = rng.random(row_count) < expit(intercept + 0.9 * table.y + 0.4 * table.a)
        table[name] = table[name].mask(is_missing)
    return table


@functools.cache
def build_population(kind):
    people = draw_people(np.random.default_rng(10**6), 400_000)
    exposed, unexposed = (compute_risks(people.assign(exposed=e), kind).mean() for e in (1, 0))
    return people[:20_000], exposed - unexposed


def score_in_population(predicted, risks):
    predicted = predicted.clip(1e-9, 1 - 1e-9)
    weights, y = np.r_[risks, 1 - risks], np.repeat([1, 0], len(risks))
    line = sm.GLM(risks, sm.add_constant(logit(predicted)), sm.families.Binomial()).fit()
    return {
        "auc": roc_auc_score(y, np.tile(predicted, 2), sample_weight=weights),
        "oe_ratio": risks.mean() / predicted.mean(),
        "calibration_slope": line.params[1],
    }


def simulate_coverage(kind, seed):
    rng, learner = np.random.default_rng(seed), "logistic" if kind == "binary" else "cox"
    result = heldout.Assessment(
        outcome="y",
        predictors=list(SLOPES),
        learners=learner,
        metrics=["auc", "oe_ratio", "calibration_slope"],
        resampler=make_bootstrap(480),
        imputer=IMPUTER,
        exposure="exposed",
        estimands="risk_difference",
        estimators="standardization",
        refit_resampler=make_bootstrap(300),
        final_fit=True,
        seed=seed,
        **({} if kind == "binary" else FOLLOW_UP),
    ).run(draw_table(rng, 500, kind), test=draw_table(rng, 500, kind), n_jobs=1)
    people, difference = build_population(kind)
    fit = result.fits[learner]
    truth = score_in_population(fit.predict(people).mean, compute_risks(people, kind))
    truth |= get_slopes(kind) | {"risk_difference": difference}
    limits = pd.concat(
        table.set_index(key)[["lower", "upper"]]
        for table, key in (
            (fit.coefficients, "term"),
            (result.metrics, "metric"),
            (result.effects, "estimand"),
        )
    )
    return {k: limits.lower[k] <= value <= limits.upper[k] for k, value in truth.items()}


def simulate_noise(seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(200, 6))).add_prefix("x")
    table = x.mask((rng.random(x.shape) < 0.4) & (np.arange(6) < 4))
    result = heldout.Assessment(
        outcome="y",
        predictors=list(x),
        learners=["logistic", {"name": "forest", "trees": 30}],
        metrics="auc",
        splitter="kfold",
        resampler=None,
        imputer={"name": "multiple", "imputations": 5},
        seed=seed,
    ).run(table.assign(y=rng.binomial(1, 0.4, 200)), n_jobs=1)
    return result.metrics.set_index("learner").estimate.to_dict()


def simulate_false_findings(seed):
    """The model is the true one, so each test of the four tables is of a true hypothesis."""
    table = draw_table(np.random.default_rng(seed), 500, "binary")
    rule = heldout.fixed_rule(functools.partial(compute_risks, kind="binary"))
    fit = heldout.fit(rule, table, outcome="y", predictors=list(SLOPES), imputer=IMPUTER)
    report = heldout.assess(fit, table, seed=seed)
    tests = report.conditional.set_index("covariate")
    return {
        "along b": tests.location_p["b"] < 0.05,
        "within a level of c": tests.location_p["c"].iloc[0] < 0.05,
        "highest tail": report.tail.p_value.iloc[-1] < 0.05,
    }


CELLS = {
    "imputed_binary": (functools.partial(simulate_coverage, "binary"), 1000, (0.93, 0.97)),
    "imputed_censored": (functools.partial(simulate_coverage, "censored"), 600, (0.93, 0.97)),
    "imputed_strong_hazards": (
        functools.partial(simulate_coverage, "censored_strong"),
        600,
        (0.93, 0.97),
    ),
    "imputed_noise": (simulate_noise, 200, (0.49, 0.51)),
    "imputed_false_findings": (simulate_false_findings, 400, (0, 0.06)),
}
