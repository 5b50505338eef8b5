"""The equations of a study's final regressions."""

from typing import NamedTuple

import numpy as np

import heldout
from heldout import Array, Equation, Features, Index
from heldout_plugins.learners.separation import format_terms

NO_EQUATION_REASON = "it is not a regression with one equation"


class Design(NamedTuple):
    """An equation's terms in some rows, with each row's total offset and its stratum."""

    values: Array
    offset: Array
    strata: Index


def evaluate_design(equation: Equation, x: Features) -> Design:
    """Evaluate an equation that has `build_design`, for `x` from `prepare_features`."""
    assert equation.build_design is not None
    values, assign = equation.build_design(x), equation.assign_strata
    strata = np.zeros(len(x), np.intp) if assign is None else assign(x)
    return Design(values, values[:, equation.is_offset].sum(axis=1), strata)


def list_estimated_terms(equation: Equation) -> dict[str, tuple[str, ...]]:
    """Map each term that has an estimated slope to the predictors that it reads."""
    pairs = zip(equation.terms, equation.term_predictors or (), strict=False)
    return {term: tuple(names) for term, names in pairs if names and term not in equation.offsets}


def build_final_equation(context: heldout.AnalysisContext, learner: str) -> Equation | None:
    """Return the equation that `learner` fitted to the study's rows, if its terms are described."""
    if context.training_sample is None or context.get_learner(learner).is_fixed:
        return None
    equation = context.get_model(learner).build_equation()
    return None if equation is None or equation.term_predictors is None else equation


def describe_separation(equation: Equation | None) -> str:
    """Return a clause that names the terms whose coefficients diverge, or "" if none does."""
    if equation is None or not equation.separated:
        return ""
    return (
        f"separation leaves no finite coefficient for {format_terms(equation.separated)}; merge "
        "rare levels, remove the predictor, or use the learner 'elastic_net'"
    )


def prepare_features(model: heldout.Trained, x: Features) -> Features:
    """Return `x` as `Equation.build_design` takes it. A level absent from training becomes -1."""
    x = model.select_inputs(x)
    return model.levels.recode(x if model.imputer is None else model.imputer.transform(x))


def label_model(learner: object, cause: object) -> str:
    """Name a learner's model or, if it has several, the one for a cause or class."""
    return f"{learner} ({cause})" if isinstance(cause, str) and cause else str(learner)
