"""Type I error and power of the diagnostic tests in the four tables."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import heldout
from heldout.analyses.diagnostics.conditional import run_conditional_tests
from heldout.distributions.discrete import randomize_jitter
from tests.support import make_sample


def simulate_covariates(rng, n):
    site = np.where(np.arange(n) < 10, "ten", "rest")
    return pd.DataFrame(
        {"even": rng.uniform(size=n), "skewed": rng.lognormal(0, 1.5, n), "site": site}
    )


def simulate_null_model(kind, n, seed):
    """Return whether each `conditional` and `tail` p-value of a correct model is below 0.05."""
    rng = np.random.default_rng([seed, n])
    frame = simulate_covariates(rng, n)
    signal = 0.4 * np.log(frame.skewed.to_numpy()) + 0.8 * rng.normal(size=n)
    if kind == "binary":
        prediction = heldout.Bernoulli(expit(signal - 3.37))  # 5% have the event
        frame["y"] = rng.binomial(1, prediction.p)
    else:
        prediction = heldout.Normal(signal, np.exp(frame.even))
        frame["y"] = rng.normal(prediction.mu, prediction.sigma)
    sample = make_sample(frame, predictors=["even", "skewed", "site"])
    rows, p_values = heldout.Scored.from_sample(sample, prediction), {}
    calibration_tests = sample.outcome.calibration_tests
    for test in run_conditional_tests(sample.x, [], np.ones(n), [(rows, calibration_tests)])[0]:
        p_values[f"location, {test.level or test.covariate}"] = test.result.location.p
        p_values[f"scale, {test.level or test.covariate}"] = test.result.scale.p
    for row in calibration_tests.test_tails(rows):
        for name in row.keys() & {"p_value", "lower_p", "upper_p"}:
            p_values[f"tail {row.get('side', name)} {row['tail_level']}"] = row[name]
    return {name: np.nan if np.isnan(p) else p < 0.05 for name, p in sorted(p_values.items())}


def simulate_tied_covariates(rng, n):
    """Return mostly-zero, few-valued, heavily tied and heavy-tailed covariates."""
    return pd.DataFrame(
        {
            "admissions": rng.negative_binomial(0.35, 0.54, n),  # 80% are 0
            "pack_years": rng.lognormal(2, 1, n) * (rng.uniform(size=n) < 0.3),
            "rare_dose": rng.geometric(0.4, n) * (rng.uniform(size=n) < 0.03),
            "five_values": rng.choice(5, n, p=[0.02, 0.08, 0.8, 0.08, 0.02]),
            "ceiling": rng.normal(32, 3, n).round().clip(max=30),
            "cauchy": rng.standard_cauchy(n),
        }
    )


def compute_tied_p_values(kind, n, seed):
    """Return each `conditional` p-value of a correct model, along tied covariates."""
    rng = np.random.default_rng([seed, n])
    frame = simulate_tied_covariates(rng, n)
    roles = {"predictors": list(frame)}
    signal = 0.3 * np.log1p(frame.admissions.to_numpy()) + 0.8 * rng.normal(size=n)
    if kind == "binary":
        prediction = heldout.Bernoulli(expit(signal - 1.5))
        frame["y"] = rng.binomial(1, prediction.p)
    elif kind == "survival":
        hazards = 0.4 * np.exp(signal)
        times = np.array([rng.exponential(2, n), rng.exponential(1 / hazards)])
        prediction = heldout.Incidence.from_risks(-np.expm1(-hazards)[:, None], [1.0])
        frame["y"], frame["time"] = times.argmin(axis=0), times.min(axis=0)
        roles |= {"time": "time", "horizon": 1, "censoring_learner": "kaplan_meier"}
    elif kind == "count":
        prediction = randomize_jitter(heldout.Poisson(np.exp(signal)))
        frame["y"] = rng.poisson(prediction.mu)
    else:
        prediction = heldout.Normal(signal, np.ones(n))
        frame["y"] = rng.normal(signal)
    if kind == "weighted":
        frame["weight"], roles["weights"] = rng.lognormal(0, 0.5, n), "weight"
    sample = make_sample(frame, **roles)
    rows, p_values = heldout.Scored.from_sample(sample, prediction), {}
    subjects = [(rows, sample.outcome.calibration_tests)]
    for test in run_conditional_tests(sample.x, [], sample.case_weights, subjects)[0]:
        name, result = f"{test.covariate} {test.level}".strip(), test.result
        p_values |= {f"location, {name}": result.location.p, f"scale, {name}": result.scale.p}
    return p_values


def simulate_tied_null_model(kind, n, seed):
    """Return whether each covariate's tests reject a correct model at the 5% level."""
    p_values = compute_tied_p_values(kind, n, seed)
    # A covariate's levels vary between data sets, so only its last level is kept.
    by_covariate = {" ".join(name.split()[:2]): p for name, p in p_values.items()}
    return {name: np.nan if np.isnan(p) else p < 0.05 for name, p in by_covariate.items()}


def simulate_misspecification(seed):
    """Return whether each injected misspecification is detected by its corresponding test."""
    rng = np.random.default_rng(seed)
    frame, z = simulate_covariates(rng, 1000).assign(mean=0.0, sd=1.0), rng.normal(size=1000)

    def evaluate_report(y):
        predictions = {"m": {"mean": "mean", "sd": "sd"}}
        settings = {"predictors": ["even", "skewed", "site"], "metrics": "mae", "resampler": None}
        return heldout.evaluate(
            frame.assign(y=y), outcome="y", predictions=predictions, **settings
        ).reports["m"]

    shifted = evaluate_report(z + 0.8 * (frame.even - 0.5)).conditional.iloc[0]
    widened = evaluate_report(z * np.exp(0.7 * (frame.even - 0.5))).conditional.iloc[0]
    heavy_tailed = evaluate_report(rng.standard_t(3, 1000) / 1.5).tail.iloc[0]
    return {
        "location drift": shifted.location_p_holm < 0.05 and not shifted.scale_p_holm < 0.01,
        "scale drift": widened.scale_p_holm < 0.05 and not widened.location_p_holm < 0.01,
        "heavy tail": heavy_tailed.p_value < 0.05 and heavy_tailed.observed > heavy_tailed.expected,
    }


def simulate_small_training_set(seed):
    """Return the coverage of 95% prediction intervals fitted to 30 training rows."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(130, 3)), columns=["a", "b", "y"])
    frame["y"] += frame.a
    coverages = {}
    for learner in ("linear", "gaussian", "shash"):
        fit = heldout.fit(learner, frame[:30], outcome="y", predictors=["a", "b"])
        for uncertainty in ("conditional", "total"):
            z = fit.predict(frame[30:], uncertainty).z(frame.y[30:].to_numpy())
            coverages[f"{learner}, {uncertainty}"] = np.mean(np.abs(z) < 1.959964)
    return coverages


CELLS = {
    **{
        f"{kind}-{n}": (partial(simulate_null_model, kind, n), 4000, (0, 0.07))
        for n in (50, 200, 1000, 5000)
        for kind in ("continuous", "binary")
    },
    **{
        f"tied-{kind}": (partial(simulate_tied_null_model, kind, 1000), 1000, (0, 0.075))
        for kind in ("continuous", "weighted", "count", "binary", "survival")
    },
    "planted": (simulate_misspecification, 200, (0.9, 1)),
    "thirty-rows": (simulate_small_training_set, 400, (0, 1)),
}
