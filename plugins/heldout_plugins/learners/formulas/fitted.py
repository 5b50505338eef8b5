"""A formula with what it learned from the training rows, held as JSON-compatible values."""

import contextlib
import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np
import pandas as pd

import heldout
from heldout import Array, Features, Index, Sample
from heldout_plugins.learners.formulas.expressions import Evaluator, Scope
from heldout_plugins.learners.formulas.factors import CategoricalTerm, FactorColumns, FactorSchema
from heldout_plugins.learners.formulas.inspection import rewrite_powers
from heldout_plugins.learners.formulas.layout import get_layout
from heldout_plugins.learners.formulas.parsing import MAX_COLUMN_COUNT, parse_formula, split_call
from heldout_plugins.learners.formulas.transforms import BASIS_FUNCTIONS, MAX_BASIS_SIZE, State

# The knots of a B-spline are padded by its degree at both ends.
_MAX_STATE_SIZE = 4 * MAX_BASIS_SIZE


@heldout.savable("fitted_formula")
@attrs.frozen(eq=False)
class FittedFormula:
    """Builds a formula's design matrix for any rows.

    Attributes:
        text: The formula, in which a power is `**`, and `^` within an expression is exclusive or.
        transforms: The state of each stateful call, such as its knots.
        factors: The levels of each categorical term, and their training proportions.
        names: The design matrix's column names.
        term_predictors: The predictors that each column reads. Empty if that was not recorded.
        strata: For each stratum of the training rows, the level of each argument of strata().
    """

    text: str
    transforms: dict[str, State]
    factors: dict[str, State]
    names: tuple[str, ...]
    term_predictors: tuple[tuple[str, ...], ...] = attrs.field(default=(), kw_only=True)
    strata: tuple[tuple[Any, ...], ...] = attrs.field(default=(), kw_only=True)

    @classmethod
    def from_sample(cls, text: str, sample: Sample) -> Self:
        """Learn knots, centres and levels. A row with a count acts as repeated rows."""
        parse_formula(text)  # `rewrite_powers` requires valid syntax
        rows, formula = sample.repeated(), cls(rewrite_powers(text, sample.x), {}, {}, ())
        layout = get_layout(formula.text, formula._evaluate_factors(rows.x, rows.case_weights))
        names = rows.x.names
        predictors = tuple(tuple(n for n in names if n in read) for read in layout.variables)
        formula.build_offsets(rows.x, is_training=True)
        strata = formula._list_strata(rows.x, is_training=True)[0]
        return attrs.evolve(formula, names=layout.names, term_predictors=predictors, strata=strata)

    def list_spline_terms(self) -> list[str]:
        """Return the columns that hold part of a spline's or a polynomial's basis."""
        calls = (split_call(expression, self.text) for expression in self.transforms)
        bases = [call for call, function, _ in calls if function in BASIS_FUNCTIONS]
        return [name for name in self.names if any(f"{basis}[" in name for basis in bases)]

    def has_levels_of(self, sample: Sample) -> bool:
        """Return whether `sample` has exactly the learned strata and levels of each term."""
        if set(self._list_strata(sample.x)[0]) != set(self.strata):
            return False
        factors = self.factors and self.from_sample(self.text, sample).factors
        return all(state["levels"] == factors[key]["levels"] for key, state in self.factors.items())

    def build_design(self, x: Features) -> Array:
        """Return a new column-major design matrix, shape (rows, len(names))."""
        layout = get_layout(self.text, factors := self._evaluate_factors(x))
        if (names := layout.names) != self.names:
            raise heldout.DataError(
                f"The formula {self.text!r} gives the columns {names}, but was fitted with "
                f"{self.names}."
            )
        with np.errstate(all="ignore"):
            matrix = layout.build_matrix(factors, len(x))
        return _require_finite(matrix, names)

    def build_offsets(self, x: Features, *, is_training: bool = False) -> Array:
        """Return the value of each call of offset(), shape (rows, offsets)."""
        offsets = parse_formula(self.text).offsets
        matrix = np.empty((len(x), len(offsets)))
        for j, value in enumerate(self._evaluate_expressions(offsets, x, is_training)):
            matrix[:, j] = value
        return _require_finite(matrix, list(offsets))

    def assign_strata(self, x: Features) -> Index:
        """Return each row's index in `strata`, or -1 if no training row is in its stratum."""
        strata, codes = self._list_strata(x)
        indices = {levels: index for index, levels in enumerate(self.strata)}
        return np.array([indices.get(levels, -1) for levels in strata], np.intp)[codes]

    def get_state(self) -> State:
        """Return JSON-compatible values. Raises `SettingsError` if they could not be loaded."""
        _check_saveable(self.text)
        state = attrs.asdict(self, recurse=False) | {"names": list(self.names)}
        state["strata"] = list(map(list, self.strata))
        return copy.deepcopy(state | {"term_predictors": list(map(list, self.term_predictors))})

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Rebuild the formula from `get_state`. Raises `HeldoutError` if `state` is invalid."""
        try:
            formula = cls(
                state["text"],
                state["transforms"],
                state["factors"],
                tuple(state["names"]),
                term_predictors=tuple(map(tuple, state.get("term_predictors", ()))),
                strata=tuple(map(tuple, state.get("strata", ()))),
            )
            _check_saveable(formula.text)
            formula._check_states()
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise heldout.DataError(f"The saved formula is invalid: {error!r}.") from error
        return formula

    def _check_states(self) -> None:
        for key, state in self.transforms.items():
            for name, value in state.items():
                array = np.array(0 if value is None else value)
                is_numeric = array.dtype.kind in "bif" and np.isfinite(array).all()
                if not is_numeric or array.size > _MAX_STATE_SIZE:
                    raise ValueError(f"{name} of {key} must be at most {_MAX_STATE_SIZE} numbers")
        for key, state in self.factors.items():
            proportions = np.array(state["proportions"], dtype=np.float64)
            is_aligned = (
                proportions.shape == (len(set(state["levels"])),) == (len(state["levels"]),)
            )
            if not is_aligned or not math.isclose(proportions.sum(), 1):
                raise ValueError(f"{key} must have distinct levels whose proportions sum to 1")

    def _list_strata(
        self, x: Features, *, is_training: bool = False
    ) -> tuple[tuple[tuple[Any, ...], ...], Index]:
        """Return the distinct strata of `x`, and each row's index among them."""
        if not (stratifiers := parse_formula(self.text).stratifiers):
            return (), np.zeros(len(x), np.intp)
        terms = []
        values = self._evaluate_expressions(stratifiers, x, is_training)
        for name, value in zip(stratifiers, values, strict=True):
            with _explain_errors(f"strata({name})"):
                is_term = isinstance(value, CategoricalTerm)
                terms.append(_require_levels(value if is_term else CategoricalTerm(value)).values)
        cells, codes = np.unique([term.codes for term in terms], axis=1, return_inverse=True)
        labels = (t.categories[row].tolist() for t, row in zip(terms, cells, strict=True))
        return tuple(zip(*labels, strict=True)), codes.ravel()

    def _evaluate_expressions(
        self, evaluators: Mapping[str, Evaluator], x: Features, is_training: bool
    ) -> Iterator[Any]:
        variables = parse_formula(self.text).factor_variables
        required = {variable for name in evaluators for variable in variables[name]}
        columns = {
            column.name: column.decode(values)
            for column, values in zip(x.columns, x.values.T, strict=True)
            if column.name in required
        }
        scope = Scope(columns, self.transforms, is_training)
        for name, evaluate in evaluators.items():
            with _explain_errors(name):
                value = evaluate(scope)
            yield value

    def _evaluate_factors(
        self, x: Features, weights: Array | None = None
    ) -> dict[str, FactorColumns]:
        """Return the columns of each factor. Given training `weights`, first learn the states."""
        parsed = parse_formula(self.text)
        expressions = self._evaluate_expressions(parsed.evaluators, x, weights is not None)
        values, widths = {}, {}
        for name, expression in zip(parsed.evaluators, expressions, strict=True):
            with _explain_errors(name):
                value = _convert_value(expression, len(x))
                if isinstance(value, CategoricalTerm):
                    if weights is not None:
                        value.check_order(x.columns)
                        self.factors[name] = value.learn_levels(weights)
                    widths[name] = max(len(self.factors[name]["levels"]), 2)
                    value = value.encode(self.factors[name])
                else:
                    widths[name] = len(value.columns)
            values[name] = value
            _check_column_count(sum(widths.values()))
        _check_column_count(
            sum(math.prod(widths.get(f.expr, 1) for f in term.factors) for term in parsed.terms)
        )
        return values


@contextlib.contextmanager
def _explain_errors(term: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # `_require_finite` reports non-finite values
            yield
    except Exception as error:
        raise heldout.DataError(
            f"The term {term} of `formula` cannot be computed: {error}"
        ) from error


def _require_finite(matrix: Array, names: Sequence[str]) -> Array:
    if not (is_finite := np.isfinite(matrix)).all():
        index = int(is_finite.all(axis=0).argmin())
        raise heldout.DataError(
            f"Term {names[index]!r} of `formula` is not finite in "
            f"{np.count_nonzero(~is_finite[:, index])} rows. Correct the values outside its "
            "domain, such as 0 in a logarithm or a divisor, or change the term."
        )
    return matrix


def _convert_value(value: Any, row_count: int) -> CategoricalTerm | FactorColumns:
    """Return a categorical term, or the columns of a basis or a vector."""
    if isinstance(value, dict) or (isinstance(value, np.ndarray) and value.ndim == 2):
        return FactorColumns.from_basis(value)
    if not isinstance(value, CategoricalTerm):
        value = value if np.ndim(value) else np.full(row_count, value)
        if pd.api.types.is_numeric_dtype(value.dtype):
            return FactorColumns(FactorSchema(), np.asarray(value, np.float64)[None])
    return _require_levels(value if isinstance(value, CategoricalTerm) else CategoricalTerm(value))


def _require_levels(term: CategoricalTerm) -> CategoricalTerm:
    if missing_count := (term.values.codes < 0).sum():
        raise ValueError(f"it has no level in {missing_count} rows.")
    return term


def _check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise heldout.SettingsError(
            f"`formula` expands to more than {MAX_COLUMN_COUNT:,} columns. Use fewer interactions."
        )


def _check_saveable(text: str) -> None:
    if unsaveable := sorted(parse_formula(text).unsaveable):
        raise heldout.SettingsError(
            f"A saved formula cannot use {unsaveable}, as {text!r} does. Use the functions that "
            "docs/formulas.md lists, such as np.clip(x, 0, 80) for x.clip(0, 80)."
        )
