"""A term's name, as `Fit.coefficients` spells it, parsed into a function of the predictors."""

import ast
import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd

import heldout
from heldout import Array, Column, Features
from heldout_plugins.learners.formulas.definitions import list_definitions
from heldout_plugins.learners.formulas.expressions import (
    ExpressionCompiler,
    Scope,
    get_column_identifier,
)
from heldout_plugins.learners.formulas.fitted import FittedFormula
from heldout_plugins.learners.formulas.parsing import replace_quoted_names, restore_quoted_names
from heldout_plugins.learners.formulas.transforms import STATEFUL_FUNCTIONS, State
from heldout_plugins.learners.formulas.validation import validate_formula

type Label = str | int | float

INTERCEPT = "Intercept"
_QUOTED = r""""[^"]*"|'[^']*'|`[^`]*`"""
_OPERATOR_PATTERN = re.compile(r"[\^*+/~<>=&|`]")
_COLUMN_WITH_UNIT_PATTERN = re.compile(r"[\w. ]+ \([^()]*\)")
_NUMBER_PATTERN = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_BOOLEANS = {"True": 1, "False": 0}


@attrs.frozen(eq=False)
class Operand:
    """One of the multiplicands of a term: a column or an expression, with an optional subscript.

    Attributes:
        text: The operand as typed.
        column: The column, if the operand is one or is a level's indicator.
        expression: Otherwise, the expression in the syntax of a saved formula.
        subscript: The text in square brackets: a level, or a column of a basis.
        variables: The columns that it reads.
        labels: The pairs of a column and a constant that `expression` tests for equality.
        states: The constants of each stateful call in `expression`.
    """

    text: str
    column: str | None = None
    expression: str = ""
    subscript: str | None = None
    variables: tuple[str, ...] = ()
    labels: tuple[tuple[str, Label], ...] = ()
    states: dict[str, State] = attrs.field(factory=dict)

    def get_level(self, column: Column | None) -> Label:
        """Return the level in `subscript`, as the declared `column` spells it if it has one."""
        assert self.subscript is not None
        levels = {str(level): level for level in (column and column.levels) or ()}
        text = self.subscript if self.subscript in levels else self.subscript.removeprefix("T.")
        if text in levels:
            return levels[text]
        return _parse_label(text)

    def evaluate(self, frame: pd.DataFrame, columns: Mapping[str, Column]) -> Array:
        """Return the operand's value in each row of `frame`."""
        if self.column is None:
            values = _evaluate_expression(self.expression, frame, self.states)
            if self.subscript is not None:
                values = _list_basis_columns(values)[self.subscript]
        elif self.subscript is None:
            values = frame[self.column]
        else:
            values = frame[self.column] == self.get_level(columns[self.column])
        return np.asarray(values, np.float64)

    def list_definitions(self, columns: Mapping[str, Column]) -> list[str]:
        """Return the lines that define it in a printed equation."""
        if self.column is not None and self.subscript is not None:
            level = self.get_level(columns[self.column])
            return [f"{self.text} = 1 if {self.column} == {level!r} else 0"]
        if not self.states:
            return []
        return list_definitions(FittedFormula(self.expression, self.states, {}, ()))


@functools.lru_cache(maxsize=1024)
def parse_term(term: str) -> tuple[Operand, ...]:
    """Return the operands whose product is `term`. Raises `SettingsError` if it is invalid."""
    if term == INTERCEPT:
        return ()
    try:
        return tuple(_parse_operand(*parts) for parts in _split_operands(term))
    except (heldout.HeldoutError, SyntaxError) as error:
        cause = f"{error.msg}." if isinstance(error, SyntaxError) else error
        raise heldout.SettingsError(f"Invalid term {term!r} in `coefficients`: {cause}") from error


def _split_operands(term: str) -> Iterator[tuple[str, str | None]]:
    """Yield each operand's text before its square brackets, and the text within them."""
    depth = start = index = 0
    while token := re.compile(rf"{_QUOTED}|[(){{}}\[:]").search(term, index):
        index = token.end()
        depth += (token[0] in "({") - (token[0] in ")}")
        if depth == 0 and token[0] == ":":
            yield term[start : token.start()].strip(), None
            start = index
        elif depth == 0 and token[0] == "[":
            # A level may itself hold brackets, quotation marks and colons.
            if not (end := re.compile(r"\] *(:|$)").search(term, index)):
                raise heldout.SettingsError("a level in square brackets must end its operand.")
            yield term[start : token.start()].strip(), term[index : end.start()]
            if not end[1]:
                return
            start = index = end.end()
    yield term[start:].strip(), None


def _parse_operand(body: str, subscript: str | None) -> Operand:
    text = body if subscript is None else f"{body}[{subscript}]"
    if quoted := re.fullmatch("`([^`]+)`", body):
        return Operand(text, quoted[1], subscript=subscript, variables=(quoted[1],))
    if body == f"({INTERCEPT})":
        raise heldout.SettingsError(f"the constant is {INTERCEPT!r}.")
    if level := re.fullmatch(r"([\w.]+)=([\w. -]+)", body):  # as rms prints it
        raise heldout.SettingsError(f"write a level as {level[1]}[{level[2]}].")
    if spline := re.fullmatch(r"([\w.]+)('+)", body):  # as rms prints it
        raise heldout.SettingsError(
            f"write this column of a spline as rcs({spline[1]}, [knots])[{len(spline[2]) + 1}], "
            "with the model's knots, or a column of that name within `backticks`."
        )
    if _COLUMN_WITH_UNIT_PATTERN.fullmatch(body):
        return Operand(text, body, subscript=subscript, variables=(body,))
    if not body or (_OPERATOR_PATTERN.search(body) and not re.match(r"[\w.]+\(|\{", body)):
        raise heldout.SettingsError(
            "write arithmetic and conditions within I(), as in I(age^2) or I(age > 60); an "
            "interaction as a:b; and a column whose name has symbols within `backticks`."
        )
    if not re.search("[({]", body):
        return Operand(text, body, subscript=subscript, variables=(body,))
    source, aliases = replace_quoted_names(re.sub(r"^\{(.*)\}$", r"I(\1)", body))
    node = _parse_expression(source, aliases)
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "C" and node.args:
        return _parse_indicator(text, node, subscript, aliases)
    return _build_expression_operand(text, node, subscript, aliases)


def _parse_expression(source: str, aliases: Mapping[str, str]) -> ast.expr:
    """Read `^` as a power. Between two columns a fitted formula may mean exclusive or by it."""
    rewritten = re.sub(rf"{_QUOTED}|\^", lambda m: "**" if m[0] == "^" else m[0], source)
    tree = ast.parse(rewritten, mode="eval").body
    for node in ast.walk(tree) if rewritten != source else ():
        match node:
            case ast.BinOp(left, ast.Pow(), right):
                if _list_variables(left, aliases) and _list_variables(right, aliases):
                    raise heldout.SettingsError(
                        "^ between two columns is ambiguous. Write ** for a power, or != for "
                        "exclusive or."
                    )
    return tree


def _parse_indicator(
    text: str, call: ast.Call, subscript: str | None, aliases: Mapping[str, str]
) -> Operand:
    """Parse a level of C(), which under treatment contrasts is that level's indicator."""
    values, *options = call.args
    options += [keyword.value for keyword in call.keywords if keyword.arg == "contrasts"]
    is_treatment = all(re.match(r"Treatment|contr\.treatment", ast.unparse(o)) for o in options)
    if subscript is None or not is_treatment:
        raise heldout.SettingsError(
            "C() must have treatment contrasts and name a level, as in C(stage)[T.2]."
        )
    if (identifier := get_column_identifier(values)) is not None:
        column = aliases.get(identifier, identifier)
        return Operand(text, column, subscript=subscript, variables=(column,))
    if isinstance(level := _parse_label(subscript.removeprefix("T.")), str):
        raise heldout.SettingsError("write a level of a computed factor as a condition within I().")
    condition = ast.Compare(values, [ast.Eq()], [ast.Constant(level)])
    return _build_expression_operand(text, ast.Call(ast.Name("I"), [condition]), None, aliases)


def _build_expression_operand(
    text: str, node: ast.expr, subscript: str | None, aliases: Mapping[str, str]
) -> Operand:
    if not isinstance(node, ast.Call):
        raise heldout.SettingsError("write arithmetic within I(), as in I(log(bili) - 0.57).")
    if not (variables := _list_variables(node, aliases)):
        raise heldout.SettingsError(f"it reads no column. The constant is {INTERCEPT!r}.")
    expression = restore_quoted_names(ast.unparse(node), aliases)
    no_rows = Features(tuple(map(Column, variables)), np.empty((0, len(variables))))
    validate_formula(expression, no_rows)
    states, basis_columns = {}, []
    for call in ast.walk(node):
        if isinstance(call, ast.Call) and ast.unparse(call.func) in STATEFUL_FUNCTIONS:
            values, states[ast.unparse(call)] = _read_constants(call)
            if (names := list(_list_basis_columns(values))) and call is not node:
                raise heldout.SettingsError("a spline or poly() cannot be inside another function.")
            basis_columns += names
    if subscript not in basis_columns and (basis_columns or subscript is not None):
        raise heldout.SettingsError(
            f"name one column of the basis in square brackets: {', '.join(basis_columns)}."
            if basis_columns
            else f"{expression} is one number, so it takes no square brackets."
        )
    labels = tuple(_list_compared_labels(node, aliases))
    return Operand(text, None, expression, subscript, variables, labels, states)


def _list_variables(node: ast.expr, aliases: Mapping[str, str]) -> tuple[str, ...]:
    compiler = ExpressionCompiler(aliases)
    compiler.compile_node(node)
    if compiler.unsaveable:
        raise heldout.SettingsError(
            f"it cannot use {sorted(compiler.unsaveable)}. Use the functions that "
            "docs/formulas.md lists, such as np.clip(x, 0, 80) for x.clip(0, 80)."
        )
    return tuple(sorted(compiler.variables))


def _read_constants(call: ast.Call) -> tuple[Any, State]:
    """Return a stateful call's values on synthetic rows, and its state if no rows can change it."""
    evaluate = ExpressionCompiler({}).compile_node(
        ast.Call(call.func, [ast.Name("x"), *call.args[1:]], call.keywords)
    )
    scopes, values = [], None
    for exponent in (6, 7):  # each grid has points within any bounds that the call gives
        grid = np.logspace(-exponent, exponent, 1000)
        scopes.append(Scope({"x": np.r_[-grid[:-9], grid]}, {}, is_training=True))
        try:
            with np.errstate(all="ignore"):
                values = evaluate(scopes[-1])
        except (TypeError, ValueError) as error:
            raise heldout.SettingsError(f"it cannot be computed: {error}") from error
    if scopes[0].states != scopes[1].states:
        raise heldout.SettingsError(
            f"{ast.unparse(call.func)}() would take its constants from the rows being predicted. "
            "Give the model's own, as in I((age - 50) / 10), I(age^2), rcs(age, [35, 50, 70])[2] "
            "or bs(age, knots=[50], lower_bound=20, upper_bound=80)[1]."
        )
    return values, scopes[0].states.popitem()[1]


def _list_basis_columns(values: Any) -> dict[str, Any]:
    """Return the columns of a basis by their subscripts. A vector has none."""
    if isinstance(values, dict):
        return {str(key): column for key, column in values.items()}
    if np.ndim(values) < 2:
        return {}
    return {str(index): column for index, column in enumerate(np.asarray(values).T)}


def _evaluate_expression(expression: str, frame: pd.DataFrame, states: dict[str, State]) -> Any:
    source, aliases = replace_quoted_names(expression)
    evaluate = ExpressionCompiler(aliases).compile_node(ast.parse(source, mode="eval").body)
    with np.errstate(all="ignore"):  # the model reports non-finite values
        return evaluate(Scope({str(name): frame[name] for name in frame}, states, False))


def _list_compared_labels(
    tree: ast.expr, aliases: Mapping[str, str]
) -> Iterator[tuple[str, Label]]:
    for node in ast.walk(tree):
        match node:
            case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
                operand, literal = (
                    (right, left) if isinstance(left, ast.Constant) else (left, right)
                )
            case ast.Call(ast.Attribute(ast.Name("np"), "isin"), [operand, literal]) | ast.Call(
                ast.Attribute(ast.Name("np"), "isin"), [operand], [ast.keyword(value=literal)]
            ):
                pass
            case _:
                continue
        identifier = get_column_identifier(operand)
        for item in literal.elts if isinstance(literal, ast.List | ast.Tuple) else [literal]:
            if isinstance(item, ast.Constant) and isinstance(item.value, str | int | float):
                if identifier is not None:
                    yield aliases.get(identifier, identifier), item.value
                elif isinstance(item.value, str):
                    raise heldout.SettingsError(
                        f"compare the level {item.value!r} with a column, and not with "
                        f"{ast.unparse(operand)}."
                    )


def _parse_label(text: str) -> Label:
    if _NUMBER_PATTERN.fullmatch(text):
        return int(float(text)) if float(text).is_integer() else float(text)
    return _BOOLEANS.get(text, text)
