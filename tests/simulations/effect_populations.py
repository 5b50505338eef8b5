"""Coverage of the effects in each population, and misses at each degree of overlap.

For speed, the estimators run without the rest of a study, with two cross-fittings in place of ten,
and the four populations share their fits.
"""

from collections.abc import Callable
from functools import cache, partial

import attrs
import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from heldout.analyses.effects.limits import estimate_effect
from heldout.analyses.effects.outcome_regression import OutcomeRegression
from heldout.analyses.effects.weighting import MAX_UNREPRESENTED, build_weighting
from heldout.data.cohort import read_cohort
from heldout.data.roles import Roles
from heldout.execution.context import RunContext
from heldout.outcomes import detect_outcome
from heldout.registry.resolution import resolve_all
from tests.simulations.effects import HORIZON, POPULATION, SurvivalProcess

POPULATIONS = ("all", "exposed", "unexposed", "overlap")
RIGHT_FORMULA, WRONG_FORMULA = "exposed * a + b", "exposed + b"


@attrs.frozen
class Process:
    """Two normal covariates, an exposure with a level for each logit, and a modified effect."""

    kind: str = "continuous"
    compute_logits: Callable = lambda d: [-0.3 + 0.7 * d.a - 0.3 * d.b]
    compute_response_logit: Callable = lambda d: np.inf + d.a
    compute_signal: Callable = lambda d: 0.7 * d.a + 0.5 * d.b + d.exposed * (0.5 + 0.4 * d.a) - 1
    is_survey: bool = False

    @property
    def survival(self):
        return SurvivalProcess(self.compute_signal, competing_hazard=0)

    def compute_propensities(self, frame):
        return softmax([np.zeros(len(frame)), *self.compute_logits(frame)], axis=0)

    def compute_mean(self, frame):
        if self.kind == "survival":
            return self.survival.compute_mean(frame)
        signal = self.compute_signal(frame)
        return expit(signal) if self.kind == "binary" else signal

    def draw_cohort(self, row_count, rng):
        frame = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
        if self.is_survey:  # 60 clusters in 6 strata, which oversample b > 0
            frame["psu"] = psu = np.arange(row_count) % 60
            frame["a"] = 0.9**0.5 * frame.a + 0.1**0.5 * rng.normal(size=60)[psu]
            frame = frame.assign(stratum=psu // 10, weight=np.where(frame.b > 0, 1.0, 2.0))
            frame = frame[rng.random(row_count) < 1 / frame.weight].reset_index(drop=True)
        draws = rng.random(len(frame))
        frame["exposed"] = (self.compute_propensities(frame).cumsum(axis=0) < draws).sum(axis=0)
        if self.kind == "survival":
            frame = frame.assign(**self.survival.draw_outcomes(frame, rng))
        elif self.kind == "binary":
            frame["y"] = rng.binomial(1, self.compute_mean(frame))
        else:
            frame["y"] = rng.normal(self.compute_mean(frame))
        is_known = rng.random(len(frame)) < expit(self.compute_response_logit(frame))
        return frame.assign(y=frame.y.where(is_known), high=1 * (frame.a > 0.2))


@cache
def compute_true_effect(process, population, level, group=None):
    """Return the difference in means, weighted by the tilting function, by quadrature."""
    frame = POPULATION if group is None else POPULATION[(POPULATION.a > 0.2) == int(group)]
    e = process.compute_propensities(frame)
    tilts = {"all": None, "exposed": e[level], "unexposed": e[0], "overlap": 1 / (1 / e).sum(0)}
    unexposed, exposed = (process.compute_mean(frame.assign(exposed=k)) for k in (0, level))
    return np.average(exposed - unexposed, weights=tilts[population])


def plan_estimation(process, frame, formulas, estimators, propensity_formula=None, by=()):
    """Return the stage that estimates the effects, with a learner for each of `formulas`."""
    keywords = {"time": "time", "horizon": HORIZON} if process.kind == "survival" else {}
    if process.is_survey:
        keywords |= {"weights": "weight", "cluster": "psu", "strata": "stratum"}
    roles = Roles(outcome="y", predictors=["exposed", "a", "b"], categorical="exposed", **keywords)
    cohort = read_cohort(frame, roles, detect_outcome(frame, roles), keep_missing_outcomes=True)
    name = {"continuous": "linear", "binary": "logistic", "survival": "cox"}[process.kind]
    specs = [{"name": name, "label": label, "formula": f} for label, f in formulas.items()]
    return OutcomeRegression.create(
        resolve_all("learner", specs, cohort.sample.outcome),
        cohort,
        RunContext.create(1, 1),
        exposure="exposed",
        exposed=None,
        unexposed=0,
        population="all",
        estimands="mean_difference" if process.kind == "continuous" else "risk_difference",
        estimators=estimators,
        propensity_learner={"name": "logistic", "formula": propensity_formula},
        refit_resampler=None,
        by=by,
        regressors=roles.predictors,
    )


def estimate_intervals(process, row_count, seed, populations=POPULATIONS, **settings):
    """Yield the name, the effect, its true value and its unrepresented proportion."""
    frame = process.draw_cohort(row_count, np.random.default_rng([seed, 26]))
    stage = plan_estimation(process, frame, **settings)
    problem, targets = stage.build_problem(0)
    for population in populations:
        fits = {k: fit for k, fit in problem._cache.items() if k[0] is not build_weighting}
        problem = attrs.evolve(problem, population=population, is_bias_only=True)
        problem._cache.update(fits)
        entries, contrasts = stage.estimate_means(problem, targets)[:2]
        compute_truth = partial(compute_true_effect, process, population)
        for entry in contrasts or entries:
            level, learner = entry.target.level, entry.learner
            truth = compute_truth(level, entry.target.keys.get("group"))
            if contrasts:
                truth -= compute_truth(level, entry.target.reference.keys["group"])
            effect = estimate_effect(stage.estimands[0].plugin, entry.means, problem.design)
            name = "ipw" if entry.estimator == "ipw" else f"{entry.estimator}, {learner}"
            yield f"{population}, level {level}, {name}", effect, truth, entry.means.unrepresented


def simulate_coverage(process, row_count, seed, **settings):
    """Return whether each interval covers its true value. A withheld one does not."""
    intervals = estimate_intervals(process, row_count, seed, **settings)
    return {
        name: effect.lower <= truth <= effect.upper and unrepresented <= MAX_UNREPRESENTED
        for name, effect, truth, unrepresented in intervals
    }


def simulate_misses(process, row_count, seed, **settings):
    """Return whether each interval is reported and excludes its true value."""
    intervals = estimate_intervals(process, row_count, seed, **settings)
    return {
        name: (truth < effect.lower or truth > effect.upper) and unrepresented <= MAX_UNREPRESENTED
        for name, effect, truth, unrepresented in intervals
    }


def create_cell(process, row_count, band=(0.93, 0.97), simulate=simulate_coverage, **settings):
    settings = {"formulas": BOTH_FORMULAS, "estimators": ["ipw", "aipw", "tmle"]} | settings
    return partial(simulate, process, row_count, **settings), 1000, band


def create_overlap_cell(strength):
    """The exposure's log odds have an sd of `strength`."""
    process = Process(compute_logits=lambda d: [-1 + strength * (0.92 * d.a + 0.39 * d.b)])
    settings = {"formulas": {"wrong": WRONG_FORMULA}, "estimators": ["ipw", "aipw"]}
    return create_cell(process, 600, (0, 0.08), simulate_misses, **settings)


BOTH_FORMULAS = {"right": RIGHT_FORMULA, "wrong": WRONG_FORMULA}
DROPOUT = Process(compute_response_logit=lambda d: 1.2 - 0.6 * d.a - 0.4 * d.exposed)
THREE_LEVELS = Process("binary", lambda d: [0.4 * d.a - 0.3 * d.b, 0.2 + 0.7 * d.a])
CELLS = {
    "populations": create_cell(Process(), 800),
    # The overlap population is defined by the propensities, so it needs the right ones.
    "populations-wrong-propensity": create_cell(
        DROPOUT,
        800,
        populations=POPULATIONS[:3],
        formulas={"right": RIGHT_FORMULA},
        estimators=["aipw", "tmle"],
        propensity_formula="b",
    ),
    "missing-outcomes": create_cell(DROPOUT, 1000),
    "three-levels": create_cell(THREE_LEVELS, 1200),
    "survey-survival": create_cell(attrs.evolve(DROPOUT, kind="survival", is_survey=True), 1600),
    "effect-contrasts": create_cell(Process(), 1000, by=["high"]),
} | {f"overlap-{strength}": create_overlap_cell(strength) for strength in (1, 1.5, 2, 2.5, 3, 4, 6)}
