"""A regression's ratios or differences between two values of each predictor, as rms::summary."""

from collections.abc import Iterator, Sequence

import numpy as np

import heldout
from heldout import Array, Sample
from heldout.stats import compute_margins
from heldout_plugins.analyses import predictor_values
from heldout_plugins.analyses.equations import list_estimated_terms

COLUMNS = "learner predictor low high measure estimate lower upper note"
ALIASED_NOTE = "not identifiable: its terms are constant, or collinear with others"
_MEASURES = {"identity": "difference", "log": "mean_ratio"}
_MAX_DISCRETE_VALUES = 3


def list_contrasts(
    model: heldout.Trained, sample: Sample, columns: Sequence[heldout.Column]
) -> Iterator[dict[str, object]]:
    """Yield the table's rows. A model that is not a regression has none."""
    equation = model.build_equation()
    if equation is None or equation.build_design is None:
        return
    if (measure := equation.ratio or _MEASURES.get(equation.link or "")) is None:
        return
    typical = predictor_values.find_typical_row(sample)
    is_aliased = np.isin(equation.terms, equation.aliased)
    key = "cause" if measure == "hazard_ratio" else "class"
    labels = [{key: label} for label in equation.labels] or [{}]
    reason = equation.reason or "the sampling design has no degrees of freedom"
    estimated = {name for names in list_estimated_terms(equation).values() for name in names}
    for column in columns:
        # A stratum or a group has a baseline of its own, and an offset has no estimate.
        if column.name in equation.groups or (equation.offsets and column.name not in estimated):
            continue
        values = _select_values(sample, column)
        try:
            design = predictor_values.build_design(model, equation, typical, column.name, values)
        except heldout.DataError:  # the note of the predictor's curve has the cause
            continue
        differences = (design[1:] - design[0]) * ~equation.is_offset
        is_arbitrary = differences[:, is_aliased].any(axis=1)
        estimates = np.where(is_arbitrary[:, None], np.nan, differences @ equation.estimates.T)
        margins = _compute_margins(equation, differences)
        limits = np.dstack([estimates, estimates - margins, estimates + margins])
        with np.errstate(over="ignore"):
            limits = limits if measure == "difference" else np.exp(limits)
        low, *high = predictor_values.format_values(column, values)
        for i, j in np.ndindex(estimates.shape):
            estimate, lower, upper = limits[i, j]
            yield {
                **labels[j],
                "predictor": column.name,
                "low": low,
                "high": high[i],
                "measure": measure,
                "estimate": estimate,
                "lower": lower,
                "upper": upper,
                "note": ALIASED_NOTE if is_arbitrary[i] else reason if np.isnan(lower) else "",
            }


def _select_values(sample: Sample, column: heldout.Column) -> Array:
    """Return the levels, or the quartiles. A number with few values gives its extremes."""
    distinct = predictor_values.count_values(sample, column.name)[0]
    if column.levels is not None:
        return distinct
    quartiles = predictor_values.compute_quantiles(sample, column.name, np.array([0.25, 0.75]))
    is_discrete = len(distinct) <= _MAX_DISCRETE_VALUES or quartiles[0] == quartiles[1]
    return distinct[[0, -1]] if is_discrete else quartiles


def _compute_margins(equation: heldout.Equation, differences: Array) -> Array:
    """Return the half-widths, shape (contrasts, linear predictors)."""
    if equation.covariance is None:
        return np.full((len(differences), len(equation.estimates)), np.nan)
    return compute_margins(
        differences[:, None].repeat(len(equation.estimates), axis=1),
        equation.covariance,
        df=equation.get_df(differences.any(axis=0)),
        imputation_covariance=equation.imputation_covariance,
        imputation_count=equation.imputation_count,
    )
