"""Coverage of the 95% intervals of effects. A withheld interval counts as not covering."""

from collections.abc import Callable
from functools import partial

import attrs
import numpy as np
import pandas as pd
from scipy.special import expit, exprel, ndtri
from scipy.stats import qmc

from heldout.cli.demo import LEARNERS
from tests.support import make_bootstrap, run_study

POPULATION = pd.DataFrame(ndtri(qmc.Sobol(2, rng=0).random_base2(15)), columns=["a", "b"])
HORIZON = 1.0


@attrs.frozen
class Process:
    """A data-generating process with two normal covariates, `a` and `b`, and a binary outcome."""

    compute_signal: Callable = lambda d: -1.5 + 0.9 * d.a + 0.5 * d.b + 0.6 * d.exposed
    compute_exposure_logit: Callable = lambda d: 0.7 * d.a - 0.3 * d.b

    def compute_mean(self, frame):
        return expit(self.compute_signal(frame))

    def compute_residual_variance(self, frame):
        return self.compute_mean(frame) * (1 - self.compute_mean(frame))

    def compute_asymptotic_se(self, exposed, row_count):
        """Return the se of `aipw`'s mean under one exposure, when its models are right."""
        frame = POPULATION.assign(exposed=exposed)
        propensity = expit((2 * exposed - 1) * self.compute_exposure_logit(frame))
        residual_variance = np.mean(self.compute_residual_variance(frame) / propensity)
        return np.sqrt((residual_variance + self.compute_mean(frame).var()) / row_count)

    def draw_outcomes(self, frame, rng):
        return {"y": rng.binomial(1, self.compute_mean(frame))}

    def draw_cohort(self, row_count, rng):
        frame = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
        frame["exposed"] = rng.binomial(1, expit(self.compute_exposure_logit(frame)))
        return frame.assign(high=1 * (frame.a > 1), **self.draw_outcomes(frame, rng))

    def compute_true_estimand(self, estimand, population):
        unexposed, exposed = (
            self.compute_mean(population.assign(exposed=e)).mean() for e in (0, 1)
        )
        others = {
            "mean_unexposed": unexposed,
            "mean_exposed": exposed,
            "risk_ratio": exposed / unexposed,
        }
        return others.get(estimand, exposed - unexposed)


@attrs.frozen
class SkewedProcess(Process):
    """A continuous outcome with lognormal errors."""

    def compute_mean(self, frame):
        return self.compute_signal(frame) + np.exp(0.5)

    def compute_residual_variance(self, frame):
        return np.e * (np.e - 1)

    def draw_outcomes(self, frame, rng):
        return {"y": self.compute_signal(frame) + rng.lognormal(size=len(frame))}


@attrs.frozen
class SurvivalProcess(Process):
    """Constant cause-specific hazards. By default, the exposed are censored twice as fast."""

    competing_hazard: float = 0.3
    compute_censoring_hazard: Callable = lambda d: 0.5 * 2.0**d.exposed

    def compute_mean(self, frame):
        hazard = np.exp(self.compute_signal(frame))
        total = hazard + self.competing_hazard
        return hazard / total * (1 - np.exp(-total * HORIZON))

    def compute_residual_variance(self, frame):
        """Return the variance of the residual times its true censoring weight."""
        hazard, mean = np.exp(self.compute_signal(frame)), self.compute_mean(frame)
        rate = hazard + self.competing_hazard - self.compute_censoring_hazard(frame)
        duration = HORIZON * exprel(-rate * HORIZON)
        event_free = self.competing_hazard * duration + np.exp(-rate * HORIZON)
        return (1 - mean) ** 2 * hazard * duration + mean**2 * event_free

    def draw_outcomes(self, frame, rng):
        hazards = np.broadcast_arrays(
            self.compute_censoring_hazard(frame),
            np.exp(self.compute_signal(frame)),
            self.competing_hazard,
        )
        with np.errstate(divide="ignore"):
            times = rng.exponential(size=(3, len(frame))) / hazards
        return {"y": times.argmin(axis=0), "time": times.min(axis=0)}


def estimate_effects(process, row_count, seed, refit_count=0, **settings):
    """Return the effects, or with `by` the subgroup effects, beside their true values."""
    frame = process.draw_cohort(row_count, np.random.default_rng([seed, 4]))
    defaults = {
        "predictors": ["exposed", "a", "b"],
        "exposure": "exposed",
        "metrics": "rmse",
        "estimands": "risk_difference",
        "estimators": ["aipw", "tmle"],
        "refit_resampler": make_bootstrap(refit_count) if refit_count else None,
    }
    result = run_study(frame, seed=seed, **defaults | settings)
    table, population = result.effects, POPULATION
    if "by" in settings:
        table = result.subgroup_effects.query("group == '1'")
        population = POPULATION[POPULATION.a > 1]
    truth = {e: process.compute_true_estimand(e, population) for e in table.estimand.unique()}
    return table.assign(truth=table.estimand.map(truth))


def simulate_effects(process, row_count, seed, **settings):
    """Return whether each learner's and estimator's interval covers the true estimand."""
    return {
        f"{row.learner}, {row.estimator}, {row.estimand}": row.lower <= row.truth <= row.upper
        for row in estimate_effects(process, row_count, seed, **settings).itertuples()
    }


def create_cell(process, row_count, data_set_count, band=(0.93, 1), **settings):
    return partial(simulate_effects, process, row_count, **settings), data_set_count, band


NOMINAL = (0.93, 0.975)
BOTH = {"estimators": ["standardization", "aipw"], "refit_count": 100}
SURVIVAL = {"time": "time", "horizon": HORIZON, "learners": "cox", "metrics": "brier"}
MISSPECIFIED = [{"name": "logistic", "formula": "exposed + b", "label": "wrong"}]
CELLS = {
    "robust": create_cell(Process(), 1000, 1000, NOMINAL),
    "wrong-outcome": create_cell(Process(), 1000, 1000, learners=MISSPECIFIED),
    "standardization": create_cell(
        Process(), 1000, 1000, NOMINAL, estimators="standardization", refit_count=1000
    ),
    "smooth-learners": create_cell(
        Process(), 500, 200, NOMINAL, learners=["rff", LEARNERS[5]], **BOTH
    ),
    "tree-learners": create_cell(Process(), 500, 200, learners=LEARNERS[2:5], **BOTH),
    "poor-overlap": create_cell(
        Process(compute_exposure_logit=lambda d: 2.1 * d.a - 0.9 * d.b), 1000, 1000
    ),
    "wrong-propensity": create_cell(
        Process(),
        1000,
        400,
        learners=[LEARNERS[4]],
        propensity_learner={"name": "logistic", "formula": "b"},
    ),
    "rare-exposure": create_cell(
        Process(
            lambda d: -3 + 0.9 * d.a + 0.5 * d.b + 0.3 * d.exposed,
            lambda d: -2.4 + 0.7 * d.a - 0.3 * d.b,
        ),
        1000,
        1000,
    ),
    "subgroup-effect": create_cell(Process(), 600, 1000, by="high"),
    "skewed-effect": create_cell(
        SkewedProcess(), 300, 1000, learners="linear", estimands="mean_difference"
    ),
    "survival-effect": create_cell(SurvivalProcess(), 600, 1000, NOMINAL, **SURVIVAL),
    "dependent-censoring": create_cell(
        SurvivalProcess(compute_censoring_hazard=lambda d: 0.6 * np.exp(0.7 * d.a)),
        600,
        1000,
        censoring_learner="cox",
        **SURVIVAL,
    ),
}
