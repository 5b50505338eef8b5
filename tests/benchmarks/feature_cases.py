"""The work that `features` times.

A case takes a table and its predictors, prepares its inputs, and returns the function to time. It
runs in an empty working directory.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import heldout
from tests.benchmarks.harness import MODELS, measure_process, simulate_benchmark_data

SURVIVAL = {"time": "time", "horizon": 1}
COMPETING = {"outcome": "cause", "event": 1, **SURVIVAL}
MULTICLASS = {"outcome": "stage", "outcome_kind": "multiclass"}
ORDINAL = {"outcome": "stage", "outcome_kind": "ordinal"}
TEN_REFITS = {"name": "bootstrap", "replicates": 10}
FOREST = {"name": "forest", "trees": 100}
MEASURES = ["sbp", "p4", "p5"]


def simulate_data(row_count, width):
    """Add other kinds of outcome, design columns and a predictor with missing values."""
    frame, predictors = simulate_benchmark_data(row_count, width)
    rng = np.random.default_rng(8)
    columns = {
        "time": rng.exponential(np.exp(1 - frame.y - frame.x0 / 3)),
        "cause": np.where(rng.random(row_count) < 0.2, 2, frame.y),
        "stage": pd.qcut(frame.sbp, 4, labels=list("abcd")),
        "count": rng.poisson(np.exp(frame.x0 / 2)),
        "cost": np.exp(frame.sbp / 3),
        "incomplete": frame.x1.mask(rng.random(row_count) < 0.2),
        "site": np.char.add("s", rng.integers(20, size=row_count).astype(str)),
        "household": rng.integers(row_count // 4, size=row_count),
        "weight": rng.gamma(4, 1, row_count),
    }
    return frame.assign(**columns), predictors


def select_predictors(predictors, settings):
    if "imputer" not in settings:
        return predictors
    return ["incomplete" if name == "x1" else name for name in predictors]


def prepare_fit(learner, frame, predictors, outcome="y", **roles):
    roles |= {"outcome": outcome, "predictors": select_predictors(predictors, roles)}
    return lambda: heldout.fit(learner, frame, **roles).predict(frame, "conditional").mean


def prepare_splines(frame, predictors):
    splines = {name: f"rcs({name}, 4)" for name in ("x0", "x1", "x2")}
    formula = " + ".join(splines.get(name, name) for name in predictors)
    return prepare_fit({"name": "logistic", "formula": formula}, frame, predictors)


def fit_elsewhere(learner, predictors, outcome="y", **roles):
    """Fit to other people, whose number does not depend on the size that is timed."""
    frame = simulate_data(1001, len(predictors))[0]
    return heldout.fit(learner, frame, outcome=outcome, predictors=predictors, **roles)


def prepare_use(use, frame, predictors, learner="logistic", outcome="y"):
    return partial(use, fit_elsewhere(learner, predictors, outcome), frame)


def prepare_change(frame, predictors):
    first = frame[: len(frame) // 2].reset_index(names="person")
    noise = np.random.default_rng(9).normal(0, 0.3, len(first))
    visits = pd.concat([first.assign(year=0), first.assign(year=2, sbp=first.sbp + noise)])
    fit, is_reference = fit_elsewhere("gaussian", predictors, "sbp"), visits.person % 2 == 0
    tables = {"reference": visits[is_reference], "id": "person", "time": "year"}
    return partial(heldout.score_change, fit, visits[~is_reference], **tables)


def prepare_published(frame, predictors):
    terms = {"Intercept": -1.8} | {name: 0.1 for name in predictors if name.startswith("x")}
    model = heldout.define_fit(terms, outcome="y", outcome_kind="binary")
    return partial(heldout.calibrate, model, frame, add=["exposed"])


def prepare_saving(frame, predictors):
    fit = heldout.fit(FOREST, frame, outcome="y", predictors=predictors)
    return lambda: (fit.save("model.heldout"), heldout.load_fit("model.heldout"))


def prepare_evaluate(frame, predictors, **roles):
    roles = {"outcome": "y", "predictions": "p1", "baseline": 0.25} | roles
    return partial(heldout.evaluate, frame, **roles)


def prepare_study(frame, predictors, **settings):
    settings = {"outcome": "y", "learners": "logistic", "resampler": None} | settings
    study = heldout.Assessment(predictors=select_predictors(predictors, settings), **settings)
    return partial(study.run, frame, n_jobs=1)


def prepare_development(frame, predictors, analyses=(), **settings):
    settings |= {"analyses": analyses, "optimism_resampler": TEN_REFITS}
    return prepare_study(frame, predictors, **settings)


def prepare_effects(estimator, frame, predictors):
    settings = {"exposure": "exposed", "estimators": estimator, "refit_resampler": TEN_REFITS}
    return prepare_study(frame, predictors, **settings)


def prepare_report(method, name, frame, predictors):
    return partial(getattr(prepare_study(frame, predictors)(), method), name)


API_CASES = {
    "logistic": partial(prepare_fit, "logistic"),
    "logistic with splines": prepare_splines,
    "backward selection": partial(prepare_fit, {"name": "logistic", "selection": "backward"}),
    "multinomial": partial(prepare_fit, "logistic", **MULTICLASS),
    "proportional odds": partial(prepare_fit, "logistic", **ORDINAL),
    "poisson": partial(prepare_fit, "poisson", outcome="count"),
    "glm": partial(prepare_fit, {"name": "glm", "family": "gamma"}, outcome="cost"),
    "mixed": partial(prepare_fit, {"name": "mixed", "group": "site"}),
    "elastic_net": partial(prepare_fit, "elastic_net"),
    "rff": partial(prepare_fit, "rff"),
    "tree": partial(prepare_fit, "tree"),
    "forest": partial(prepare_fit, FOREST),
    "boosting": partial(prepare_fit, "boosting"),
    "neural_net": partial(prepare_fit, "neural_net"),
    "auto": partial(prepare_fit, "auto"),
    "stack": partial(prepare_fit, {"name": "stack", "learners": ["logistic", "tree"]}),
    "gaussian": partial(prepare_fit, "gaussian", outcome="sbp"),
    "shash": partial(prepare_fit, "shash", outcome="sbp"),
    "cox": partial(prepare_fit, "cox", **SURVIVAL),
    "cox, competing risks": partial(prepare_fit, "cox", **COMPETING),
    "survival forest": partial(prepare_fit, FOREST, **SURVIVAL),
    "median imputer": partial(prepare_fit, "logistic", imputer="median"),
    "iterative imputer": partial(prepare_fit, "logistic", imputer="iterative"),
    "multiple imputer": partial(prepare_fit, "logistic", imputer="multiple"),
    "assess": partial(prepare_use, partial(heldout.assess, by="f0", allow_in_sample=True)),
    "calibrate": partial(prepare_use, heldout.calibrate, learner="linear", outcome="sbp"),
    "conformal": partial(
        prepare_use, partial(heldout.calibrate, method="conformal"), learner="tree", outcome="sbp"
    ),
    "update a published model": prepare_published,
    "score_deviations": partial(
        prepare_use,
        partial(heldout.score_deviations, by="f0"),
        learner="gaussian",
        outcome=MEASURES,
    ),
    "score_change": prepare_change,
    "harmonize": partial(
        prepare_use,
        partial(heldout.Fit.harmonize, average_over="f0"),
        learner="gaussian",
        outcome="sbp",
    ),
    "evaluate": prepare_evaluate,
    "evaluate, survey": partial(prepare_evaluate, weights="weight", cluster="household"),
    "evaluate, by site": partial(prepare_evaluate, by="site"),
    "evaluate, survival": partial(prepare_evaluate, **SURVIVAL),
    "evaluate, competing risks": partial(prepare_evaluate, **COMPETING),
    "cross-validated study": partial(prepare_study, resampler="bootstrap", splitter="kfold"),
    "continuous study": partial(
        prepare_study, resampler="bootstrap", outcome="sbp", learners=["linear", "tree"]
    ),
    "multiclass study": partial(prepare_study, resampler="bootstrap", **MULTICLASS),
    "ordinal study": partial(prepare_study, resampler="bootstrap", **ORDINAL),
    "multiply imputed study": partial(prepare_study, resampler="bootstrap", imputer="multiple"),
    "importance": partial(prepare_study, importance=True),
    "optimism": prepare_development,
    "optimism, cox": partial(prepare_development, learners="cox", **SURVIVAL),
    "stability": partial(prepare_development, analyses="stability"),
    "partial_effects": partial(prepare_study, analyses="partial_effects"),
    "term_tests": partial(prepare_study, analyses="term_tests", learners="cox", **SURVIVAL),
    "learning_curve": partial(prepare_study, analyses={"name": "learning_curve", "repeats": 2}),
    "standardization": partial(prepare_effects, "standardization"),
    "ipw": partial(prepare_effects, "ipw"),
    "aipw and tmle": partial(prepare_effects, ["aipw", "tmle"]),
    "save a result": partial(prepare_report, "save", "results"),
    "to_docx": partial(prepare_report, "to_docx", "report.docx"),
    "save and load a forest": prepare_saving,
    "predict one row": partial(prepare_use, lambda fit, frame: fit.predict_table(frame[:1])),
}


def prepare_command(arguments, frame, predictors):
    frame[["y", *predictors, *MODELS]].round(6).to_csv("data.csv", index=False)
    fit_elsewhere("logistic", predictors).save("model.heldout")
    settings = {"data": "data.csv", "outcome": "y", "predictors": predictors}
    settings |= {"learners": ["logistic", "tree"]}
    Path("study.toml").write_text("\n".join(f"{k} = {json.dumps(v)}" for k, v in settings.items()))
    arguments = arguments.format(models=",".join(MODELS))
    return partial(measure_process, ["-m", "heldout", *arguments.split()])


COMMAND_CASES = {
    f"heldout {arguments.split()[0]}": partial(prepare_command, arguments)
    for arguments in [
        "evaluate data.csv --outcome y --predictions {models} --baseline .25",
        "run study.toml",
        "fit study.toml --learner logistic --out new.heldout",
        "assess model.heldout data.csv --out validation",
        "calibrate model.heldout data.csv --out new.heldout",
        "predict model.heldout data.csv --out predictions.csv",
    ]
}
