"""Wald tests of groups of coefficients."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

import heldout
from heldout import Array, Equation, Features, Mask
from heldout_plugins.analyses.equations import list_estimated_terms

# On unit-variance terms, a direction with a smaller sd than this is rounding error.
_RANK_TOLERANCE = 1e-7


class TermTest(NamedTuple):
    """A chi-square statistic. With `denominator_df`, the p-value is that of F = statistic / df."""

    statistic: float
    df: int
    denominator_df: float
    p_value: float
    note: str = ""


class Hypothesis(NamedTuple):
    """That some `contrasts` of the coefficients are 0."""

    predictor: str
    test: str
    contrasts: Array
    note: str = ""


def skip_test(df: int, reason: str) -> TermTest:
    return TermTest(np.nan, df, np.nan, np.nan, reason)


def run_wald_test(
    estimates: Array, total: Array, added: Array, imputation_count: int, complete_df: float | None
) -> TermTest:
    """Test that `estimates` are 0, by D1 (Li, Raghunathan and Rubin, 1991) if they are pooled.

    Args:
        estimates: Shape (k,).
        total: Their covariance.
        added: Its part that is due to imputation.
        imputation_count: The number of imputations, or 1.
        complete_df: The degrees of freedom of the covariance in complete data, if finite.
    """
    df, within = len(estimates), total - added
    scale = np.sqrt(within.diagonal().clip(1e-300))
    within, added = (matrix / scale / scale[:, None] for matrix in (within, added))
    if np.linalg.eigvalsh(within)[0] < 1e-13 or (complete_df is not None and complete_df < 1):
        return skip_test(df, "the covariance is singular, as with too few clusters")
    increase = float(np.linalg.solve(within, added).trace()) / df
    statistic = float(estimates / scale @ np.linalg.solve(within, estimates / scale)) / (
        1 + increase
    )
    inverse_df = 0.0 if complete_df is None else (1 + increase) / complete_df
    if increase > 1e-12:
        t = df * (imputation_count - 1)
        inverse_df += 1 / (
            4 + (t - 4) * (1 + (1 - 2 / t) / increase) ** 2
            if t > 4
            else t * (1 + 1 / df) * (1 + 1 / increase) ** 2 / 2
        )
    if inverse_df < 1e-9:
        return TermTest(statistic, df, np.nan, float(scipy.special.chdtrc(df, statistic)))
    p_value = float(scipy.special.fdtrc(df, 1 / inverse_df, statistic / df))
    return TermTest(statistic, df, 1 / inverse_df, p_value)


def run_hypothesis(equation: Equation, index: int, hypothesis: Hypothesis) -> TermTest:
    """Test a hypothesis about the linear predictor at `index`."""
    contrasts, added = hypothesis.contrasts, equation.imputation_covariance
    if reason := explain_untestable(equation, index, contrasts.any(axis=0)):
        return skip_test(len(contrasts), reason)
    assert equation.covariance is not None
    total = contrasts @ equation.covariance[index] @ contrasts.T
    result = run_wald_test(
        contrasts @ equation.estimates[index],
        total,
        0 * total if added is None else contrasts @ added[index] @ contrasts.T,
        equation.imputation_count,
        equation.get_df(contrasts.any(axis=0)),
    )
    return result._replace(note=result.note or hypothesis.note)


def explain_untestable(equation: Equation, index: int, is_tested: Mask) -> str:
    """Return why these terms have no valid test, or ""."""
    if equation.covariance is None or np.isnan(equation.covariance[index]).any():
        return equation.reason
    if (np.isin(equation.terms, list(equation.aliased)) & is_tested).any():
        return "some terms are constant, or collinear with others"
    return ""


def find_terms(equation: Equation, x: Features) -> dict[str, Mask]:
    """Return the terms, other than offsets, that read each predictor which has any."""
    predictors = list_estimated_terms(equation)
    masks = {
        name: np.array([name in predictors.get(term, ()) for term in equation.terms], dtype=bool)
        for name in x.names
    }
    return {name: mask for name, mask in masks.items() if mask.any()}


def list_hypotheses(equation: Equation, x: Features) -> Iterator[Hypothesis]:
    """Yield those of rms::anova, for each predictor in the complete training rows `x`."""
    identity = np.eye(len(equation.terms))
    is_joint = np.array([len(names) > 1 for names in equation.term_predictors or ()])
    numeric = {column.name for column in x.columns if column.levels is None}
    for name, is_read in find_terms(equation, x).items():
        yield Hypothesis(name, "overall", identity[is_read])
        if name in numeric and (is_read & ~is_joint).sum() > 1:
            yield from _build_linearity(equation, x, name, is_read, is_read & ~is_joint)
        if (is_read & is_joint).any():
            yield Hypothesis(name, "interaction", identity[is_read & is_joint])


def _build_linearity(
    equation: Equation, x: Features, name: str, is_read: Mask, is_own: Mask
) -> Iterator[Hypothesis]:
    """Yield the hypothesis that each row lies on the line between the predictor's two extremes.

    So it needs no term that is the predictor itself, which a B-spline lacks. If the terms cannot
    give a straight line, as those of rcs(log(x)) cannot, the line is on the first term's scale.
    """
    if equation.build_design is None:
        return
    values, design = x.values[:, x.names.index(name)], equation.build_design(x)
    low, high, note = values.argmin(), values.argmax(), ""
    try:
        first, last = (equation.build_design(x.assign(name, values[row])) for row in (low, high))
    except heldout.DataError:  # a term such as log(a - b) is undefined there
        return
    scale = np.where((sds := design.std(axis=0)) > 0, sds, 1)
    own, centred = ((design - design.mean(axis=0)) / scale)[:, is_own], values - values.mean()
    residuals = centred - own @ np.linalg.lstsq(own, centred)[0]
    if residuals.std() > _RANK_TOLERANCE * values.std():
        order = np.unique(values, return_index=True)[1]
        if abs(np.sign(np.diff(own[order, 0])).sum()) < len(order) - 1:
            return
        # The first term of a restricted cubic spline is its argument.
        term = re.sub(
            r"^rcs\((\w+\([^()]*\))[,)].*\[1\]$", r"\1", equation.terms[int(is_own.argmax())]
        )
        values, note = own[:, 0], f"against a straight line in {term}"
    if values[high] == values[low]:
        return
    fractions = (values - values[low]) / (values[high] - values[low])
    departures = ((design - first - fractions[:, None] * (last - first)) / scale)[:, is_read]
    _, sizes, directions = np.linalg.svd(departures / len(x) ** 0.5, full_matrices=False)
    if (is_kept := sizes > _RANK_TOLERANCE).any():
        yield Hypothesis(name, "nonlinear", directions[is_kept] @ np.diag(scale)[is_read], note)
