"""A fit's table of coefficients, and its prediction equation as text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import scipy

from heldout.contracts.equation import Equation
from heldout.data.features import Column, Features
from heldout.errors import SettingsError
from heldout.fitted.calibration_map import CalibrationMap
from heldout.fitted.outcome_model import OutcomeModel
from heldout.imputation.gap_filler import GapFiller
from heldout.imputation.single import MedianImputer
from heldout.messages import join_notes
from heldout.stats.rubin import MissingInformation
from heldout.training.trained import POOLING_REMEDY

_COLUMNS = ["outcome", "term", "estimate", "se", "lower", "upper", "p_value"]
_ALIASED_NOTE = "not identifiable: the term is constant, or collinear with others"
_SPLINE_NOTE = "one term of a spline or polynomial has no ratio of its own"
_OFFSET_NOTE = "an offset, whose coefficient is fixed"
_PARAMETER_NOTE = "a parameter of the distribution, and not a coefficient"
_POWER_COMMENT = "# I(a) is a, in which ^ raises a number to a power."
_MAX_LINE_LENGTH = 400


type Models = Mapping[str, OutcomeModel]


def tabulate_coefficients(models: Models) -> pd.DataFrame:
    """Return `Fit.coefficients`. Raises `SettingsError` if no outcome's model has any."""
    tables = [
        _tabulate_equation(equation, fitted).assign(outcome=name)
        for name, fitted in models.items()
        if (equation := fitted.model.build_equation()) is not None
    ]
    if not tables:
        raise SettingsError(_describe_absent_coefficients(next(iter(models.values()))))
    return order_columns(pd.concat(tables))


def _describe_absent_coefficients(fitted: OutcomeModel) -> str:
    subject = f"The model of learner {fitted.learner.label!r} has no coefficients"
    if note := fitted.model.pooling_note:
        return f"{subject}: {note}. {POOLING_REMEDY}"
    return (
        f"{subject}. Fit a regression learner, such as 'logistic', 'linear', 'poisson' or 'cox'. "
        "A plugin's model supplies them in build_equation()."
    )


class _Equations(dict[str, str]):
    """Equations by outcome, whose `KeyError` says why an outcome has none."""

    def __init__(self) -> None:
        self.reasons: dict[str, str] = {}

    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(self.reasons.get(name, name))


def format_equations(models: Models, *, abbreviate: bool) -> dict[str, str]:
    """Return the equation of each outcome that has one. `abbreviate` truncates very long lines."""
    texts = _Equations()
    for name, fitted in models.items():
        if (equation := fitted.model.build_equation()) is not None:
            lines = _list_lines(name, fitted, equation)
            texts[name] = "\n".join(map(_truncate_line, lines) if abbreviate else lines)
        else:
            texts.reasons[name] = _describe_absent_coefficients(fitted)
    return texts


def order_columns(table: pd.DataFrame) -> pd.DataFrame:
    leading = [n for n in ("learner", "outcome", "class", "cause", *_COLUMNS[1:]) if n in table]
    ratios = [name for name in table.columns if name not in (*leading, "note")]
    return table[[*leading, *ratios, "note"]].reset_index(drop=True)


def _tabulate_equation(equation: Equation, fitted: OutcomeModel) -> pd.DataFrame:
    terms = list(equation.terms) * len(equation.estimates)
    dropped = equation.dropped or [()] * len(equation.estimates)
    is_dropped = np.array([term in names for names in dropped for term in equation.terms], bool)
    is_aliased = np.isin(terms, list(equation.aliased)) & ~is_dropped
    is_offset = np.tile(equation.is_offset, len(equation.estimates))
    lacks_ratio = np.isin(terms, list(equation.spline_terms)) & (equation.ratio is not None)
    is_constant = np.isin(terms, ["Intercept", *equation.thresholds])
    estimate = np.where(is_aliased, np.nan, equation.estimates.ravel())
    se, reason = np.full(len(terms), np.nan), equation.reason
    if equation.df is not None and equation.df <= 0:
        reason = "the sampling design has no degrees of freedom"
    elif equation.se is not None:
        se = np.where(is_aliased | is_offset, np.nan, equation.se.ravel())
    df = np.array([equation.term_df.get(term, equation.df or np.inf) for term in terms], np.float64)
    pooling = {}
    if fitted.model.imputation_count:
        pooling["fmi"] = np.full(len(se), np.nan)
    if equation.imputation_se is not None and not np.isnan(se).all():
        added, count = equation.imputation_se.ravel() ** 2, equation.imputation_count
        for complete_df, rows in [(value, df == value) for value in np.unique(df)]:
            information = MissingInformation.from_variances(added[rows], se[rows] ** 2, count)
            df[rows] = information.compute_df(complete_df)
            fractions = information.compute_fraction(complete_df)
            pooling["fmi"][rows] = np.where(np.isnan(se[rows]), np.nan, fractions)
    distribution: Any = scipy.stats.t(df)
    margin = distribution.ppf(0.975) * se
    table = pd.DataFrame({"term": terms, "estimate": estimate, "se": se})
    table["lower"], table["upper"] = estimate - margin, estimate + margin
    with np.errstate(all="ignore"):  # an exact fit has se = 0, and a ratio may overflow
        table["p_value"] = 2 * distribution.sf(np.abs(estimate / se))
        if equation.ratio is not None:
            for suffix, name in (("", "estimate"), ("_lower", "lower"), ("_upper", "upper")):
                table[equation.ratio + suffix] = np.exp(
                    table[name].mask(lacks_ratio | is_constant | is_offset)
                )
    if equation.labels:
        name = "cause" if equation.ratio == "hazard_ratio" else "class"
        table[name] = np.repeat(equation.labels, len(equation.terms))
    if equation.shrinkage:
        factors = np.repeat(equation.shrinkage, len(equation.terms))
        table["shrinkage"] = np.where(
            is_dropped | is_offset | (table["term"] == "Intercept"), np.nan, factors
        )
    causes = np.select(
        [is_offset, is_dropped, is_aliased, np.isnan(se)],
        [_OFFSET_NOTE, "dropped by selection", _ALIASED_NOTE, reason],
        "",
    )
    notes = zip(causes, np.where(lacks_ratio & ~is_dropped, _SPLINE_NOTE, ""), strict=True)
    stage = "before calibration" if fitted.calibrations else ""
    table = table.assign(**pooling, note=[join_notes(*map(str, parts), stage) for parts in notes])
    if not (parameters := equation.parameters):
        return table
    columns = {"term": list(parameters), "estimate": list(parameters.values())}
    return pd.concat([table, pd.DataFrame(columns).assign(note=join_notes(_PARAMETER_NOTE, stage))])


def _list_lines(outcome: str, fitted: OutcomeModel, equation: Equation) -> list[str]:
    has_uncertainty = fitted.model.with_uncertainty() is not None
    setting = ', as predict(uncertainty="conditional") applies it' if has_uncertainty else ""
    # A calibrator acts on the risk at each horizon, or else on the probability of each class.
    outputs = [line.partition(" = ")[0] for line in equation.steps if line.startswith("risk")]
    outputs = outputs or [f"P({label})" for label in fitted.schema.outcome.labels or ()]
    return [
        f"# The equation of {outcome}{setting}:",
        *_describe_imputation(fitted),
        *_define_indicators(fitted.model.levels.columns, equation),
        *equation.definitions,
        *[_POWER_COMMENT] * any(re.search(r"\bI\(.*\^", term) for term in equation.terms),
        *_format_linear_predictors(equation),
        *equation.steps,
        *(line for step in fitted.calibrations for line in _describe_calibration(step, outputs)),
    ]


def _describe_imputation(fitted: OutcomeModel) -> list[str]:
    imputer, columns = fitted.model.imputer, fitted.schema.columns
    if imputer is None:
        return []
    if isinstance(imputer, GapFiller):
        return ["# For a person with every predictor. predict() averages over a missing one."]
    if not isinstance(imputer, MedianImputer):
        return ["# The terms are the output of the fit's imputer, which this text does not give."]
    names = imputer.transform(Features(columns, np.empty((0, len(columns))))).names
    lines = [
        f"{indicator} = 1 if {names[j]} is missing else 0"
        for indicator, j in zip(names[len(columns) :], imputer.flagged, strict=True)
    ]
    for column, value in zip(columns, imputer.fill_values, strict=True):
        if not np.isnan(value):
            text = f"{value:.10g}" if column.levels is None else repr(column.get_label(value))
            lines.append(f"{column.name} = {text} if {column.name} is missing else {column.name}")
    return lines


def _define_indicators(columns: Sequence[Column], equation: Equation) -> list[str]:
    undefined = set(equation.terms) - {line.partition(" = ")[0] for line in equation.definitions}
    lines = []
    for column in columns:
        if column.levels is not None and undefined.intersection(column.terms):
            reference, *levels = column.levels
            for term, level in zip(column.terms, levels, strict=True):
                lines.append(f"{term} = 1 if {column.name} == {level!r} else 0")
            lines.append(f"# The reference level of {column.name} is {reference!r}.")
    return lines


def _format_linear_predictors(equation: Equation) -> list[str]:
    lines = []
    for index, estimates in enumerate(equation.estimates):
        name = f"lp{index + 1}" if len(equation.estimates) > 1 else "lp"
        summands = [
            Equation.format_summand(value) + ("" if term == "Intercept" else f" * {term}")
            for term, value in zip(equation.terms, estimates, strict=True)
            if value != 0 and term not in equation.thresholds
        ]
        first, *others = summands or ["0"]
        lines += [f"# {name} is for {label!r}." for label in equation.labels[index : index + 1]]
        lines.append(f"{name} = {first.removeprefix('+ ')}")
        lines += [" " * (len(name) + 1) + summand for summand in others]
    return lines


def _describe_calibration(step: CalibrationMap, outputs: Sequence[str]) -> list[str]:
    lines = []
    for code, calibrator in enumerate(step.calibrators["conditional"]):
        by = step.by
        scope = "" if by is None else f", only if {by.name} == {by.get_label(code)!r}"
        if steps := calibrator.format_equation(outputs):
            lines += [f"# Calibration{scope}:", *steps]
    return lines


def _truncate_line(line: str) -> str:
    if len(line) <= _MAX_LINE_LENGTH:
        return line
    return f"{line[:_MAX_LINE_LENGTH].rpartition(' ')[0]} ...  # the rest is in Fit.equations"
