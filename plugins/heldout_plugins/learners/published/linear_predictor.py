"""A linear predictor from named coefficients, with the encoding of the columns that it reads."""

import difflib
import math
import numbers
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np
import pandas as pd

import heldout
from heldout import Array, Column, Features
from heldout_plugins.learners.published.term_names import Label, Operand, parse_term


@heldout.savable("published_linear_predictor")
@attrs.frozen(eq=False)
class LinearPredictor:
    """The sum of each term times its coefficient.

    Attributes:
        columns: The predictors. A factor has its declared levels, or else those that a term names.
        undeclared_factors: The factors whose levels are not declared.
    """

    coefficients: Mapping[str, float]
    columns: tuple[Column, ...]
    undeclared_factors: tuple[str, ...]

    @classmethod
    def from_coefficients(
        cls, coefficients: Mapping[str, float], levels: Mapping[str, Sequence[Label]]
    ) -> Self:
        """Raises `SettingsError` for an invalid term, or a level that `levels` lacks."""
        coefficients = {str(k).strip(): read_number(v, k) for k, v in coefficients.items()}
        operands = [operand for term in coefficients for operand in parse_term(term)]
        if not (names := dict.fromkeys(name for o in operands for name in o.variables)):
            raise heldout.SettingsError("`coefficients` must have a term that reads a predictor.")
        declared = {name: _declare_factor(name, labels, names) for name, labels in levels.items()}
        named = _collect_levels(operands, declared)
        undeclared = {k: Column(k, tuple(v)) for k, v in named.items() if k not in declared}
        columns = {name: Column(name) for name in names} | declared | undeclared
        for operand in operands:
            if operand.subscript is None and operand.column in declared | undeclared:
                raise heldout.SettingsError(
                    f"{operand.column!r} is a factor, so each of its terms in `coefficients` must "
                    f"name a level, as in {operand.column}[level]. For the numeric value of its "
                    f"levels, write I(1 * {operand.column})."
                )
        _check_distinct(list(coefficients), columns)
        return cls(coefficients, tuple(columns.values()), tuple(undeclared))

    def evaluate(self, x: Features) -> Array:
        return np.asarray(self.build_design(x) @ list(self.coefficients.values()))

    def build_design(self, x: Features) -> Array:
        """Return the terms' values, shape (rows, terms)."""
        design = np.ones((len(x), len(self.coefficients)), order="F")
        if len(x) == 0:
            return design
        frame, columns = self.encode_columns(x), {column.name: column for column in self.columns}
        for values, term in zip(design.T, self.coefficients, strict=True):
            for operand in parse_term(term):
                values *= operand.evaluate(frame, columns)
            if row_count := np.count_nonzero(~np.isfinite(values)):
                raise heldout.DataError(
                    f"Term {term!r} of `coefficients` is not finite in {row_count} rows. Correct "
                    "the values outside its domain, such as 0 in a logarithm or a divisor."
                )
        return design

    def encode_columns(self, x: Features) -> pd.DataFrame:
        """Return the predictors as `columns` spells them. Raises for an undeclared level."""
        frame = x.select([column.name for column in self.columns]).frame()
        for column in self.columns:
            if column.name not in self.undeclared_factors:
                values = column.encode(frame[column.name])[:, None]
                frame[column.name] = Features((column,), values).frame()[column.name]
        return frame

    def list_definitions(self) -> list[str]:
        """Return the lines that define the terms in a printed equation."""
        columns = {column.name: column for column in self.columns}
        terms = list(map(parse_term, self.coefficients))
        operands = [operand for term in terms for operand in term]
        lines = [line for operand in operands for line in operand.list_definitions(columns)]
        for name, named in _collect_levels(operands, columns).items():
            if others := [repr(k) for k in columns[name].levels or () if k not in named]:
                lines.append(f"# The reference level of {name} is {' or '.join(others)}.")
        if any(len(term) > 1 for term in terms):
            lines.append("# a:b is the product of a and b.")
        return list(dict.fromkeys(lines))


def read_number(value: Any, key: object) -> float:
    """Return the finite number given for `key`, or raise `SettingsError`."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
        return float(value)
    hint = ' In TOML, quote a key that has a period, as in "ph.ecog".' * isinstance(value, Mapping)
    raise heldout.SettingsError(
        f"The value of {key!r} must be a finite number; got {value!r}.{hint}"
    )


def _declare_factor(name: str, labels: Sequence[Label], predictors: Mapping[str, None]) -> Column:
    if name not in predictors:
        raise heldout.SettingsError(
            f"`levels` names {name!r}, which no term of `coefficients` reads. The predictors are "
            f"{list(predictors)}. Write a level's term as {name}[level]."
        )
    is_list = isinstance(labels, Iterable) and not isinstance(labels, str)
    labels = [np.asarray(label).item() for label in labels] if is_list else []
    if len(labels) < 2 or len(set(labels)) < len(labels):
        raise heldout.SettingsError(
            f"`levels` must give {name!r} a list of two or more distinct levels, including the "
            "reference level."
        )
    return Column(name, tuple(int(k) if isinstance(k, bool) else k for k in labels))


def _collect_levels(
    operands: Sequence[Operand], declared: Mapping[str, Column]
) -> dict[str, dict[Label, None]]:
    """Return the levels that the operands name, by factor, after checking the declared ones."""
    named = defaultdict[str, dict[Label, None]](dict)
    for operand in operands:
        if operand.column is not None and operand.subscript is not None:
            named[operand.column][operand.get_level(declared.get(operand.column))] = None
        for name, label in operand.labels:
            if isinstance(label, str):
                named[name][label] = None
    # A comparison with a number names a level only if the column is a factor for another reason.
    for name, label in (pair for operand in operands for pair in operand.labels):
        if name in named or (name in declared and declared[name].levels):
            named[name][label] = None
    for name, labels in named.items():
        levels = declared[name].levels if name in declared else None
        if levels is not None and (unknown := [k for k in labels if k not in levels]):
            closest = difflib.get_close_matches(str(unknown[0]), list(map(str, levels)), n=1)
            raise heldout.SettingsError(
                f"`coefficients` names the level {unknown[0]!r} of {name!r}, but its `levels` are "
                f"{list(levels)}.{f' Did you mean {closest[0]!r}?' if closest else ''}"
            )
    return named


def _check_distinct(terms: Sequence[str], columns: Mapping[str, Column]) -> None:
    """Raise `SettingsError` if two names spell one term, which would be counted twice."""

    def identify(operand: Operand) -> str:
        if operand.column is None or operand.subscript is None:
            return repr((operand.column, operand.expression, operand.subscript))
        return repr((operand.column, operand.get_level(columns[operand.column])))

    spellings: dict[tuple[str, ...], str] = {}
    for term in terms:
        first = spellings.setdefault(tuple(sorted(map(identify, parse_term(term)))), term)
        if first != term:
            raise heldout.SettingsError(
                f"{first!r} and {term!r} in `coefficients` are the same term. Keep one of them."
            )
