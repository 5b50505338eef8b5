"""The values at which predictors are shown, and a regression's terms at those values."""

import numpy as np

import heldout
from heldout import Array, Features, Sample
from heldout.stats import compute_weighted_quantiles
from heldout_plugins.analyses.equations import prepare_features


def compute_quantiles(sample: Sample, name: str, probabilities: Array) -> Array:
    """Return weighted quantiles of a predictor's observed values."""
    values = sample.x.values[:, sample.x.names.index(name)]
    is_observed = ~np.isnan(values)
    weights = sample.case_weights[is_observed]
    quantiles = compute_weighted_quantiles(
        values[is_observed], weights / weights.mean(), probabilities
    )
    return quantiles.ravel()


def count_values(sample: Sample, name: str) -> tuple[Array, Array]:
    """Return a predictor's distinct observed values, and the total weight of each."""
    values = sample.x.values[:, sample.x.names.index(name)]
    is_observed = ~np.isnan(values)
    distinct, codes = np.unique(values[is_observed], return_inverse=True)
    return distinct, np.bincount(codes, sample.case_weights[is_observed])


def list_varying_columns(context: heldout.AnalysisContext, learner: str) -> list[heldout.Column]:
    """Return the predictors that the learner uses, and that have several values."""
    sample = context.training_sample
    assert sample is not None
    plugin = context.get_learner(learner)
    used = set(plugin.uses(sample.adapt_outcome(plugin.outcomes)))
    used &= set(context.get_model(learner).select_inputs(sample.x).names)
    return [
        column
        for column, values in zip(sample.x.columns, sample.x.values.T, strict=True)
        if column.name in used and np.fmin.reduce(values) < np.fmax.reduce(values)
    ]


def find_typical_row(sample: Sample) -> Features:
    """Return one row of medians, and of the most frequent level of each factor or indicator."""
    row = np.full(len(sample.x.columns), np.nan)
    for j, column in enumerate(sample.x.columns):
        distinct, totals = count_values(sample, column.name)
        if len(distinct) > 2 and column.levels is None:
            (row[j],) = compute_quantiles(sample, column.name, np.array([0.5]))
        elif len(distinct):
            row[j] = distinct[totals.argmax()]
    return Features(sample.x.columns, row[None])


def build_design(
    model: heldout.Trained, equation: heldout.Equation, row: Features, name: str, values: Array
) -> Array:
    """Return the equation's terms for copies of `row`, with the predictor `name` at `values`."""
    assert equation.build_design is not None
    x = row.take(np.zeros(len(values), np.intp)).assign(name, values)
    return equation.build_design(prepare_features(model, x))


def format_values(column: heldout.Column, values: Array) -> list[str]:
    is_exact = (values % 1 == 0) | (column.levels is not None)
    pairs = zip(values, is_exact, strict=True)
    return [str(column.get_label(value)) if exact else f"{value:.6g}" for value, exact in pairs]


def describe_values(column: heldout.Column, values: Array) -> list[dict[str, object]]:
    """Return rows with `predictor`, `value` (as text) and `number` (NaN for a level)."""
    return [
        {"predictor": column.name, "value": text, "number": np.nan if column.levels else number}
        for text, number in zip(format_values(column, values), values, strict=True)
    ]


def list_aliased_predictors(equation: heldout.Equation) -> set[str]:
    """Return the predictors of the terms whose coefficients are arbitrary."""
    pairs = zip(equation.terms, equation.term_predictors or (), strict=False)
    return {name for term, names in pairs if term in equation.aliased for name in names}
