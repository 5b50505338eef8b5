"""An interpreter for the expressions in a formula, such as `I(age**2)`.

Every supported operation is elementwise, and options must be constants, so a row's value cannot
depend on other rows. Arithmetic is in float64, so no operator can allocate without bound.
"""

import ast
import functools
import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd
lazy from formulaic.transforms import contrasts

import heldout
from heldout import Array
from heldout_plugins.learners.formulas import transforms
from heldout_plugins.learners.formulas.diagnostics import make_expression_error, make_option_error
from heldout_plugins.learners.formulas.factors import CategoricalTerm, decode_numeric_factor

_OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Invert: np.logical_not,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.BitXor: np.logical_xor,
}
_COMPARISONS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_BARE_UFUNCS = ("abs", "sqrt", "exp", "exp2", "log", "log2", "log10")
_UFUNCS = (
    *_BARE_UFUNCS,
    *("expm1", "log1p", "square", "cbrt", "power", "sign", "floor", "ceil", "minimum", "maximum"),
    *("sin", "cos", "tan", "tanh", "arcsinh", "logical_and", "logical_or", "logical_not"),
)
# Each function, and how many of its leading arguments may hold columns.
_FUNCTIONS: dict[str, tuple[Any, int]] = {
    "I": (lambda x: x, 1),
    "C": (CategoricalTerm, 1),
    "offset": (lambda x: _to_float(x), 1),
    "np.where": (lambda condition, x, y: _mark_undefined(np.where(condition, x, y), condition), 3),
    "np.clip": (lambda x, a_min, a_max: np.clip(_to_float(x), a_min, a_max), 3),
    "np.round": (lambda x, decimals=0: np.round(_to_float(x), decimals), 1),
    "np.isin": (lambda x, values: pd.Series(x).isin(values).to_numpy(), 1),
    "np.digitize": (lambda x, bins, right=False: np.digitize(_to_float(x), bins, right), 1),
}
_FUNCTION_NAMES = (
    *_FUNCTIONS,
    *transforms.STATEFUL_FUNCTIONS,
    *_BARE_UFUNCS,
    *(f"np.{name}" for name in _UFUNCS),
)
# Elementwise methods of a pandas Series. A saved formula cannot use them.
_METHODS = (
    *("abs", "astype", "between", "clip", "isin", "map", "pow", "replace", "round"),
    *("eq", "ne", "lt", "le", "gt", "ge"),
)
_CONTRASTS = {
    spelling: f"{name}Contrasts"
    for name in ("Treatment", "Sum", "Helmert", "Diff", "Poly")
    for spelling in (name, f"contr.{name.lower()}")
}
_CONSTANTS = {"np.pi": np.pi, "np.e": np.e, "np.inf": np.inf}
_TYPES = {"int": int, "float": float, "bool": bool, "str": str}


@attrs.frozen(eq=False)
class Scope:
    """The columns of some rows, and the state of each stateful call, keyed by its text."""

    columns: Mapping[str, Any]
    states: dict[str, transforms.State]
    is_training: bool


type Evaluator = Callable[[Scope], Any]


@attrs.frozen(eq=False)
class ExpressionCompiler:
    """Validates syntax trees, and converts them to evaluators.

    Attributes:
        aliases: Maps an identifier to the backtick-quoted column name that it replaced.
        variables: The columns that the compiled expressions read.
        declared_factors: Those that are the argument of C() or strata().
        unsaveable: The functions that they call but that a saved formula cannot use.
    """

    aliases: Mapping[str, str]
    variables: set[str] = attrs.field(factory=set)
    declared_factors: set[str] = attrs.field(factory=set)
    unsaveable: set[str] = attrs.field(factory=set)

    def _compile_column(self, identifier: str) -> Evaluator:
        name = self.aliases.get(identifier, identifier)
        self.variables.add(name)
        return lambda scope: scope.columns[name]

    def compile_node(self, node: ast.expr) -> Evaluator:
        """Return the evaluator of `node`. Raises `SettingsError` for unsupported syntax."""
        if (identifier := get_column_identifier(node)) is not None:
            return self._compile_column(identifier)
        match node:
            case ast.Constant(str() | int() | float() | None as value):
                return lambda scope: value
            case ast.Attribute() if (dotted_name := ast.unparse(node)) in _CONSTANTS:
                return lambda scope: _CONSTANTS[dotted_name]
            case ast.BinOp(left, symbol, right) if type(symbol) in _OPERATORS:
                return self._compile_ufunc(_OPERATORS[type(symbol)], [left, right])
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return self._compile_ufunc(_OPERATORS[type(sign)], [operand])
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _COMPARISONS:
                compare = functools.partial(_compare_values, _COMPARISONS[type(comparison)])
                return self._compile_operation(compare, [left, right])
            case ast.Call():
                return self._compile_call(node)
        raise make_expression_error(node, _FUNCTION_NAMES)

    def _compile_operation(
        self, function: Any, operands: list[ast.expr], *, handles_nan: bool = False
    ) -> Evaluator:
        evaluators = [self.compile_node(operand) for operand in operands]

        def evaluate(scope: Scope) -> Any:
            values = [_require_vector(item(scope)) for item in evaluators]
            result = function(*values)
            # A truth value or an index cannot be NaN, and would hide an undefined operand.
            if not handles_nan and np.asarray(result).dtype.kind in "bi":
                return _mark_undefined(result, *values)
            return result

        return evaluate

    def _compile_ufunc(self, ufunc: Any, operands: list[ast.expr]) -> Evaluator:
        handles_nan = ufunc in (np.logical_and, np.logical_or, np.isnan, np.isfinite)
        if ufunc in (np.logical_and, np.logical_or):
            ufunc = functools.partial(_combine_conditions, ufunc)
        return self._compile_operation(
            lambda *values: ufunc(*map(_to_float, values)), operands, handles_nan=handles_nan
        )

    def _compile_call(self, node: ast.Call) -> Evaluator:
        name = ast.unparse(node.func)
        if name in transforms.STATEFUL_FUNCTIONS and node.args:
            return self._compile_transform(name, node)
        if name in _FUNCTIONS:
            function, data_count = _FUNCTIONS[name]
            _check_arguments(function, node)
            if name == "C" and node.args and (column := get_column_identifier(node.args[0])):
                self.declared_factors.add(self.aliases.get(column, column))
            return self._compile_with_options(function, node.args[:data_count], node, data_count)
        if name in _BARE_UFUNCS or name.startswith("np."):
            ufunc = vars(np).get(name.removeprefix("np."))
            is_elementwise = isinstance(ufunc, np.ufunc) and ufunc.signature is None
            if is_elementwise and len(node.args) == ufunc.nin and not node.keywords:  # type: ignore[union-attr]
                if name.removeprefix("np.") not in _UFUNCS:
                    self.unsaveable.add(name)
                return self._compile_ufunc(ufunc, node.args)
        if isinstance(node.func, ast.Attribute) and (method := node.func.attr) in _METHODS:
            self.unsaveable.add(f".{method}")
            call_method = functools.partial(_call_method, method)
            return self._compile_with_options(call_method, [node.func.value], node, 0)
        raise make_expression_error(node, _FUNCTION_NAMES)

    def _compile_with_options(
        self, function: Any, operands: list[ast.expr], node: ast.Call, first_option: int
    ) -> Evaluator:
        arguments, keywords = _read_options(node, first_option)
        return self._compile_operation(
            lambda *values: function(*values, *arguments, **keywords),
            operands,
            handles_nan=ast.unparse(node.func) in ("C", "np.where"),
        )

    def _compile_transform(self, name: str, node: ast.Call) -> Evaluator:
        arguments, keywords = _read_options(node, 1)
        if name == "rcs":
            _check_arguments(transforms.build_restricted_spline, node)
        transforms.check_basis_size(name, arguments, keywords)
        operand, key = self.compile_node(node.args[0]), ast.unparse(node)

        def evaluate(scope: Scope) -> Any:
            x, stored = _to_float(_require_vector(operand(scope))), scope.states.get(key, {})
            if scope.is_training and (row_count := np.count_nonzero(~np.isfinite(x))):
                raise heldout.DataError(f"its argument is not finite in {row_count} rows.")
            values, state = transforms.apply_transform(name, x, arguments, keywords, stored)
            if scope.is_training:
                scope.states[key] = state
            elif state != stored:  # it would be learned from the rows being predicted
                raise heldout.DataError(f"The stored state of {name}() is incomplete.")
            return values

        return evaluate


def get_column_identifier(node: ast.expr) -> str | None:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
            return name
    return None


def _check_arguments(function: Any, node: ast.Call) -> None:
    parameters = inspect.signature(function).parameters
    public = [parameter for name, parameter in parameters.items() if not name.startswith("_")]
    try:
        inspect.Signature(public).bind(*node.args, **{str(k.arg): k.value for k in node.keywords})
    except TypeError as error:
        raise heldout.SettingsError(
            f"{ast.unparse(node)!r} has invalid arguments: {error}. The parameters of "
            f"{ast.unparse(node.func)}() are {', '.join(parameter.name for parameter in public)}."
        ) from error


def _read_options(node: ast.Call, first_option: int) -> tuple[list[Any], dict[str, Any]]:
    if any(keyword.arg is None or keyword.arg.startswith("_") for keyword in node.keywords):
        raise make_expression_error(node, _FUNCTION_NAMES)
    keywords = {str(keyword.arg): _read_option(keyword.value) for keyword in node.keywords}
    return [_read_option(argument) for argument in node.args[first_option:]], keywords


def _read_option(node: ast.expr) -> Any:
    match node:
        case ast.Constant(str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(ast.USub(), operand):
            return -_read_option(operand)
        case ast.List(items) | ast.Tuple(items):
            return [_read_option(item) for item in items]
        case ast.Dict():
            return ast.literal_eval(node)
        case ast.Call(function) if (name := ast.unparse(function)) in _CONTRASTS:
            arguments, keywords = _read_options(node, 0)
            keywords = {key.replace("reference", "base"): item for key, item in keywords.items()}
            return getattr(contrasts, _CONTRASTS[name])(*arguments, **keywords)
    if (name := ast.unparse(node)) in _CONTRASTS:
        return getattr(contrasts, _CONTRASTS[name])()
    if name in _CONSTANTS | _TYPES:
        return (_CONSTANTS | _TYPES)[name]
    raise make_option_error(node)


def _compare_values(comparison: Any, left: Any, right: Any) -> Any:
    try:
        return comparison(decode_numeric_factor(left), decode_numeric_factor(right))
    except TypeError as error:
        raise heldout.DataError(
            "text can only be tested for equality with a level. Write x == 'a', or "
            "np.isin(x, ['a', 'b'])."
        ) from error


def _combine_conditions(ufunc: Any, left: Array, right: Array) -> Any:
    """Apply "and" or "or" as R does: the result is NaN only if a NaN operand could change it."""
    result, alternative = (
        ufunc(np.nan_to_num(left, nan=fill), np.nan_to_num(right, nan=fill)) for fill in (0, 1)
    )
    return _mark_undefined(result, np.where(result == alternative, 0, np.nan))


def _mark_undefined(result: Any, *operands: Any) -> Any:
    """Return `result`, with NaN in the rows in which any of `operands` is NaN."""
    is_undefined = np.any(np.broadcast_arrays(*(pd.isna(value) for value in operands)), axis=0)
    if not is_undefined.any():
        return result
    values = np.asarray(result)
    return np.where(
        is_undefined, np.nan, values.astype(object) if values.dtype.kind == "U" else values
    )


def _call_method(method: str, values: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return getattr(pd.Series(decode_numeric_factor(values)), method)(*arguments, **keywords)


def _require_vector(value: Any) -> Any:
    if isinstance(value, dict | CategoricalTerm) or np.ndim(value) > 1:
        raise heldout.SettingsError("C(), poly() and splines cannot be inside another function.")
    return value


def _to_float(value: Any) -> Array:
    try:
        return np.asarray(value, dtype=np.float64)
    except ValueError as error:
        raise heldout.DataError(
            f"it applies arithmetic to text ({error}). Compare a factor with a level, as in "
            'I(x == "a").'
        ) from error
