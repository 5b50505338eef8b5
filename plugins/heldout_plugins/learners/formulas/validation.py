"""Checks that no term of a formula is dropped, constant or ambiguous.

They apply once, to all the training rows: a fold may lack a level, and a saved fit is exempt.
"""

import ast
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
lazy from formulaic.parser.types import ASTNode, Token

import heldout
from heldout import Features
from heldout_plugins.learners.formulas.expressions import get_column_identifier
from heldout_plugins.learners.formulas.factors import CategoricalTerm, is_text_factor
from heldout_plugins.learners.formulas.inspection import Inspector, rewrite_powers
from heldout_plugins.learners.formulas.parsing import (
    build_parser,
    list_expression_tokens,
    parse_formula,
    restore_quoted_names,
)

_LOGICAL_OPERATORS = ast.BitAnd, ast.BitOr, ast.BitXor, ast.Invert
_MAX_LISTED_LEVELS = 12


def validate_formula(formula: str, x: Features) -> None:
    """Raise `SettingsError` if a term of `formula` would not have the effect that it suggests."""
    inspector = Inspector.from_formula(rewrite_powers(formula, x), x)
    for problem in _find_problems(inspector):
        cause = restore_quoted_names(problem, inspector.aliases)
        raise heldout.SettingsError(f"Invalid formula {formula[:200]!r}: {cause}")


def _find_problems(inspector: Inspector) -> Iterator[str]:
    yield from _check_operators(build_parser().get_ast(inspector.text), inspector)
    yield from _check_declared_factors(inspector)
    for token in list_expression_tokens(inspector.text):
        term = ast.parse(token.token.strip(), mode="eval").body
        for node in ast.walk(term):
            yield from _check_precedence(node)
            yield from _check_labels(node, inspector)
        yield from _check_variation(term, inspector)
        yield from _check_conditions(term, inspector)


def _check_operators(node: Any, inspector: Inspector) -> Iterator[str]:
    """Find arithmetic outside I(), where the operators combine terms instead."""
    if not isinstance(node, ASTNode):
        return
    for argument in node.args:
        yield from _check_operators(argument, inspector)
    match node.operator.symbol, node.args:
        case "**" | "^", [base, exponent] if len(terms := _list_terms(base)) == 1:
            power = f"{terms[0]}^{exponent}"
            yield f"{power} is only {terms[0]}, since ^ crosses terms. Write I({power})."
        case "-", [*minuend, subtrahend]:
            present = _list_terms(minuend[0]) if minuend else []
            for term in _list_terms(subtrahend):
                if term not in present:
                    yield (
                        f"'- {term}' removes a term, but that term does not precede it. Write a "
                        "difference as I(a - b)."
                    )
        case "*" | ":", _:
            names = [token.token for token in _list_multiplicands(node)]
            for index, token in enumerate(_list_multiplicands(node)):
                if token.kind is Token.Kind.VALUE:
                    yield f"the number {token} is not a term. Write I({token} * x)."
                if token.token in names[:index]:
                    yield f"{token} crossed with itself is only {token}. Write I({token}^2)."
        case "/", [parent, _] if _is_numeric(parent, inspector):
            yield "a / b nests b within a factor a. Write a ratio as I(a / b), or else a + a:b."
        case "in", _:
            yield "%in% is not supported. Write a/b or a:b to nest b within a factor a."


def _list_terms(node: Any) -> list[Any]:
    terms = node.to_terms()
    return list(getattr(terms, "root", terms))


def _list_multiplicands(node: Any) -> list[Any]:
    """Return the tokens of a chain of products, such as a * b:c."""
    if not isinstance(node, ASTNode):
        return [node]
    is_product = node.operator.symbol in ("*", ":")
    return [token for item in node.args if is_product for token in _list_multiplicands(item)]


def _is_numeric(node: Any, inspector: Inspector) -> bool:
    """Return whether any factor of the terms `node` is a number that is not an indicator."""
    for factor in (factor for term in _list_terms(node) for factor in term.factors):
        is_name = factor.token.kind is Token.Kind.NAME
        expression = ast.Name(factor.expr) if is_name else ast.parse(factor.expr, mode="eval").body
        value = inspector.evaluate_node(expression)
        is_float = np.ndim(value) == 1 and pd.api.types.is_float_dtype(value)
        if is_float and not inspector.is_condition(expression):
            return True
    return False


def _check_declared_factors(inspector: Inspector) -> Iterator[str]:
    parsed = parse_formula(inspector.text)
    for name in sorted(parsed.declared_factors & parsed.evaluators.keys()):
        if not is_text_factor(inspector.evaluate_node(ast.Name(name))):
            function = "strata" if name in parsed.stratifiers else "C"
            yield (
                f"{function}({name}) makes {name} a factor in every term, but it also occurs "
                f"without C(). Write C({name}) there too, or I(1 * {name}) for its numeric value."
            )


def _check_precedence(node: ast.AST) -> Iterator[str]:
    if not isinstance(node, ast.Compare):
        return
    left, right = node.left, node.comparators[-1]
    # An operand's span excludes its parentheses, whereas the comparison's includes them.
    is_left_bare = (left.lineno, left.col_offset) == (node.lineno, node.col_offset)
    is_right_bare = (right.end_lineno, right.end_col_offset) == (
        node.end_lineno,
        node.end_col_offset,
    )
    for operand, is_bare in ((left, is_left_bare), (right, is_right_bare)):
        if is_bare and isinstance(getattr(operand, "op", None), _LOGICAL_OPERATORS):
            yield (
                f"in {ast.unparse(node)!r}, {ast.unparse(operand)!r} would be evaluated first. Put "
                "each comparison in parentheses, as in (age > 50) & smoker."
            )


def _check_labels(node: ast.AST, inspector: Inspector) -> Iterator[str]:
    """Find a label that no row has, in a comparison or as a reference level."""
    match node:
        case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
            operand, literal = (right, left) if isinstance(left, ast.Constant) else (left, right)
            labels = _list_constants(literal)
        case ast.Call(ast.Attribute(ast.Name("np"), "isin"), [operand, literal]) | ast.Call(
            ast.Attribute(operand, "isin" | "eq" | "ne"), [literal]
        ):
            labels = _list_constants(literal)
        case ast.Call(ast.Name("C")):
            term = inspector.evaluate_node(node)
            if term is not None and term.lacks_reference(levels := _list_levels(term.values)):
                yield _describe_absent_label(term.contrasts.base, node.args[0], levels)
            return
        case _:
            return
    values = inspector.evaluate_node(operand)
    if np.ndim(values) == 1 and len(values):
        is_numeric = pd.api.types.is_numeric_dtype(values)
        for label in labels:
            if is_numeric and isinstance(label, str):
                yield f"{ast.unparse(operand)} holds numbers, but {label!r} is text."
            elif not is_numeric and label not in (levels := _list_levels(values)):
                yield _describe_absent_label(label, operand, levels)


def _list_constants(node: ast.expr) -> list[Any]:
    items = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
    return [item.value for item in items if isinstance(item, ast.Constant)]


def _list_levels(values: Any) -> list[Any]:
    return pd.Categorical(values).remove_unused_categories().categories.tolist()


def _describe_absent_label(label: Any, operand: ast.expr, levels: list[Any]) -> str:
    listed = ", ".join(map(repr, levels[:_MAX_LISTED_LEVELS]))
    return (
        f"no training row of {ast.unparse(operand)} has the level {label!r}. Its levels "
        f"{'are' if len(levels) <= _MAX_LISTED_LEVELS else 'include'} {listed}."
    )


def _check_variation(term: ast.expr, inspector: Inspector) -> Iterator[str]:
    if (value := _find_constant_value(term, inspector)) is not None:
        yield (
            f"the term {ast.unparse(term)} is {value} in every training row, so it has no "
            "effect to estimate. Correct or remove it."
        )


def _check_conditions(term: ast.expr, inspector: Inspector) -> Iterator[str]:
    """Find a constant condition within `term`.

    An inequality is valid if the rest of the term reads a column of it: it may end a range, as in
    (a >= 18) & (a < 40), or guard a function for new rows.
    """
    for node in ast.walk(term):
        match node:
            case ast.Compare(ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()]) if _count_names(
                node
            ) & (_count_names(term) - _count_names(node)):
                continue
            case ast.Compare() | ast.Call(ast.Attribute(attr="isin")):
                if (value := _find_constant_value(node, inspector)) is not None:
                    yield (
                        f"in the term {ast.unparse(term)}, the condition {ast.unparse(node)} is "
                        f"{value} in every training row. Correct or remove it."
                    )


def _count_names(node: ast.expr) -> Counter[str | None]:
    """Count the uses of each column in `node`."""
    nodes = [item for item in ast.walk(node) if isinstance(item, ast.expr)]
    callees = [item.func for item in nodes if isinstance(item, ast.Call)]
    counts = Counter(get_column_identifier(item) for item in nodes if item not in callees)
    del counts[None], counts["np"]
    return counts


def _find_constant_value(node: ast.expr, inspector: Inspector) -> Any:
    """Return the only value of `node`, or None. The fit's notes report a constant column."""
    value = inspector.evaluate_node(node)
    value = value.values if isinstance(value, CategoricalTerm) else value
    if value is None or isinstance(value, dict) or np.ndim(value) > 1:
        return None
    distinct = pd.unique(pd.Series(value))
    is_constant = len(distinct) == 1 and not pd.isna(distinct[0])
    return (
        distinct[0] if is_constant and (inspector.read_columns(node).nunique() > 1).all() else None
    )
