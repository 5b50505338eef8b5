"""A formula's expressions as typed, and their values in the training rows."""

import ast
import re
from typing import Any, Self

import attrs
import numpy as np
import pandas as pd

from heldout import Features
from heldout_plugins.learners.formulas.expressions import ExpressionCompiler, Scope
from heldout_plugins.learners.formulas.parsing import (
    list_expression_tokens,
    replace_quoted_names,
    restore_quoted_names,
)

_POWER_PATTERN = re.compile(r""""[^"]*"|'[^']*'|(\^|\*\*)""")


@attrs.frozen(eq=False)
class Inspector:
    """Evaluates any part of a formula.

    Attributes:
        text: The formula, with an identifier for each name in backticks.
        aliases: Maps those identifiers to the names.
        x: The training rows, which may have missing values.
    """

    text: str
    aliases: dict[str, str]
    x: Features

    @classmethod
    def from_formula(cls, formula: str, x: Features) -> Self:
        return cls(*replace_quoted_names(formula), x)

    def read_columns(self, node: ast.expr) -> pd.DataFrame:
        """Return the columns that `node` reads, in the rows in which none of them is missing."""
        compiler = ExpressionCompiler(self.aliases)
        compiler.compile_node(node)
        return self.x.select(sorted(compiler.variables)).frame().dropna().reset_index(drop=True)

    def evaluate_node(self, node: ast.expr) -> Any:
        """Return the value of `node` in those rows, or None for an error, which fitting reports."""
        try:
            scope = Scope(dict(self.read_columns(node).items()), {}, is_training=True)  # type: ignore[arg-type]
            with np.errstate(all="ignore"):
                return ExpressionCompiler(self.aliases).compile_node(node)(scope)
        except Exception:
            return None

    def is_condition(self, node: ast.expr) -> bool:
        """Return whether `node` reads a column, and has no values but 0 and 1."""
        value = self.evaluate_node(node)
        return np.ndim(value) == 1 and bool(np.isin(value, (0, 1)).all())


def rewrite_powers(formula: str, x: Features) -> str:
    """Replace each `^` within an expression by `**`, unless it is between two conditions.

    In the result, as in every saved formula, `^` is exclusive or.
    """
    if "^" not in formula:
        return formula
    inspector = Inspector.from_formula(formula, x)
    text = inspector.text
    for token in reversed(list_expression_tokens(text)):
        start = text.index(token.token, token.source_start)
        rewritten = _rewrite_expression(token.token, inspector)
        text = text[:start] + rewritten + text[start + len(token.token) :]
    return restore_quoted_names(text, inspector.aliases)


def _rewrite_expression(expression: str, inspector: Inspector) -> str:
    tree = ast.parse(_POWER_PATTERN.sub(lambda m: "**" if m[1] else m[0], expression).strip())
    powers = [n for n in ast.walk(tree) if isinstance(n, ast.BinOp) and isinstance(n.op, ast.Pow)]
    # Each operator follows its base, so this is the order of the operators in the text.
    powers.sort(key=lambda node: (node.left.end_lineno, node.left.end_col_offset))

    def replace_operator(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        node = powers.pop(0)
        is_logical = inspector.is_condition(node.right) and inspector.is_condition(node.left)
        return match[0] if is_logical else "**"

    return _POWER_PATTERN.sub(replace_operator, expression)
